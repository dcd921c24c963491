//! Proofs about one event. Finding their records takes binary searches, and no pass over the trail.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use restante_protocol::limits::MAX_PAGE_BYTES;
use restante_protocol::trail::merkle::inclusion_path;
use restante_protocol::trail::{EventHashes, Fact, Included, Numbers, Proof, Record, Stored};
use restante_protocol::{Code, Failure, Name};

use super::overtaken;
use super::records::about;
use crate::bundle::{Certified, Member};
use crate::storage::TrailFiles;

pub(super) async fn proof(
    member: &Member,
    seq: u64,
    subscription: Option<Name>,
    disclose: bool,
) -> Result<Proof, Failure> {
    let Certified { note, roll, .. } = member.checkpoint().await?;
    let size = note.checkpoint.size;
    let (index, stored, events) = storing(member, seq).await?;
    if index >= size {
        return Err(Code::Unavailable.because(format!("event {seq} is only now being stored")));
    }
    let mut records = vec![(roll, Vec::new()), (index, events)];
    if let Some(name) = &subscription {
        records.push(acknowledging(member, index..size, name, seq).await?);
    }
    let mut proof = Proof::new(seq, subscription);
    for (index, events) in records {
        proof.add(&included(member, index, size).await.map_err(overtaken)?, &note, &events)?;
    }
    if disclose && !stored.has_event_hashes() {
        let runs = member.read(stored.seqs(), 0).await?;
        runs.iter().filter(|run| run.seqs() == stored.seqs()).for_each(|run| proof.disclose(&run.batch));
    }
    Ok(proof)
}

pub(super) async fn included(member: &Member, index: u64, size: u64) -> Result<Included, Failure> {
    let read = member.read_trail(move |files| {
        let line = String::from_utf8(files.line(index)?.into()).map_err(io::Error::other)?;
        let path = inclusion_path(index, size, |level, position| files.subtree(level, position))?;
        Ok(Included { index, line, path })
    });
    let record = read.await?;
    if record.line.len() > MAX_PAGE_BYTES {
        return Err(
            Code::OverLimit.because(format!("record {index} is too long for a proof; export the trail"))
        );
    }
    Ok(record)
}

type Storing = (u64, Stored, Vec<EventHashes>);

/// The `stored` record of `seq`: its index, what it says, and the hashes beside it.
pub(in crate::delivery) async fn storing(member: &Member, seq: u64) -> Result<Storing, Failure> {
    let (name, last_seq) = (member.name(), member.state(|topic| topic.last_seq()));
    if !(1..=last_seq).contains(&seq) {
        return Err(
            Code::NotFound.because(format!("topic {name} has no event {seq}: it has stored {last_seq}"))
        );
    }
    let found = member.read_trail(move |files| find_storing(files, seq)).await?;
    found.ok_or_else(|| {
        Code::NotFound.because(format!("the record of event {seq} is pruned from the trail of {name}"))
    })
}

fn find_storing(files: &TrailFiles, seq: u64) -> io::Result<Option<Storing>> {
    let index = files.first_storing(seq)?;
    let indexes = index..files.held().end.min(index + 1);
    let Some((line, hashes)) = files.lines_and_hashes(indexes, 0)?.pop() else { return Ok(None) };
    Ok(match Record::parse(&line).map_err(io::Error::other)?.fact {
        Fact::Stored(stored) if stored.seqs().contains(&seq) => {
            Some((index, stored, EventHashes::from_bytes(&hashes).collect()))
        }
        _ => None,
    })
}

/// The first `ack` of `seq` among `indexes`, and the hashes that it is signed over.
async fn acknowledging(
    member: &Member,
    mut indexes: Range<u64>,
    name: &Name,
    seq: u64,
) -> Result<(u64, Vec<EventHashes>), Failure> {
    while !indexes.is_empty() {
        let (rest, own) = (indexes.clone(), name.clone());
        let (entries, next) = member.read_trail(move |files| about(files, rest, &own, Some(seq))).await?;
        for entry in entries {
            if let Fact::Ack { seqs, signed, .. } = Record::parse(&entry.line)?.fact {
                let events = if signed.is_some() { hashes_of(member, seqs).await? } else { Vec::new() };
                return Ok((entry.index, events));
            }
        }
        indexes.start = next;
    }
    Err(Code::NotFound.because(format!(
        "the trail has no ACK of event {seq} by subscription {name}; `restante audit log {} --subscription {name}` \
         shows what it has",
        member.name()
    )))
}

async fn hashes_of(member: &Member, seqs: Numbers) -> Result<Vec<EventHashes>, Failure> {
    let read = member.read_trail(move |files| {
        let (mut hashes, mut batches) = (Vec::new(), VecDeque::<(Range<u64>, Bytes)>::new());
        for seq in seqs.ranges().iter().cloned().flatten() {
            batches.drain(..batches.partition_point(|(stored, _)| stored.end <= seq));
            if batches.is_empty() {
                batches = files.hashes_from(seq)?.into();
            }
            let event = batches.front().and_then(|(stored, events)| {
                let offset = seq.checked_sub(stored.start)? as usize * EventHashes::BYTES;
                EventHashes::from_bytes(events.get(offset..)?).next()
            });
            let Some(event) = event else { return Ok(Err(seq)) };
            hashes.push(event);
        }
        Ok(Ok(hashes))
    });
    let pruned =
        |seq| Code::NotFound.because(format!("the ACK also covers event {seq}, whose hashes are pruned"));
    read.await?.map_err(pruned)
}
