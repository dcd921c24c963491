//! Pages of records.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use restante_protocol::limits::MAX_PAGE_BYTES;
use restante_protocol::trail::Record;
use restante_protocol::trail::call::{Entry, Selection, TrailReply};
use restante_protocol::{Failure, Name};

use super::{catch_up, check};
use crate::bundle::Member;
use crate::limits::DELIVERY_BYTES;
use crate::storage::{Tag, TrailFiles};

pub(super) async fn page(member: &Member, selection: Selection) -> Result<TrailReply, Failure> {
    let Selection { from, end, subscription, seq, hashes } = selection;
    check(seq.is_none() || subscription.is_some(), "records are found by event only within a subscription")?;
    match end {
        Some(end) => member.reach_trail(end).await?,
        None => catch_up(member).await?,
    }
    let (first, size) = member.state(|topic| (topic.trail().first(), topic.trail().size()));
    let end = end.unwrap_or(size);
    let (entries, next) = member
        .read_trail(move |files| {
            let indexes = from.unwrap_or(first.max(files.held().start))..end;
            match &subscription {
                Some(name) => about(files, indexes, name, seq),
                None => all(files, indexes, hashes),
            }
        })
        .await?;
    Ok(TrailReply::Page { entries: entries.into_iter().map(cut).collect(), next, end })
}

pub(super) async fn rest(member: &Member, index: u64, offset: u64) -> Result<Bytes, Failure> {
    member.reach_trail(index.saturating_add(1)).await?;
    let line = member.read_trail(move |files| files.line(index)).await?;
    let start = offset.min(line.len() as u64) as usize;
    Ok(line.slice(start..line.len().min(start + MAX_PAGE_BYTES)))
}

fn entry(index: u64, line: Bytes, hashes: Bytes) -> Entry {
    Entry { index, length: line.len() as u64, line, hashes }
}

fn cut(mut entry: Entry) -> Entry {
    entry.line.truncate(MAX_PAGE_BYTES);
    entry
}

fn all(files: &TrailFiles, indexes: Range<u64>, hashes: bool) -> io::Result<(Vec<Entry>, u64)> {
    let records = if hashes {
        files.lines_and_hashes(indexes.clone(), DELIVERY_BYTES)?
    } else {
        files.lines(indexes.clone(), DELIVERY_BYTES)?.into_iter().map(|line| (line, Bytes::new())).collect()
    };
    let next = indexes.start + records.len() as u64;
    Ok((indexes.zip(records).map(|(index, (line, hashes))| entry(index, line, hashes)).collect(), next))
}

/// The first records of `indexes` about a subscription that name `seq`, and where to go on.
pub(super) fn about(
    files: &TrailFiles,
    indexes: Range<u64>,
    name: &Name,
    seq: Option<u64>,
) -> io::Result<(Vec<Entry>, u64)> {
    let (found, next) = files.search(indexes, Tag::of(name), seq)?;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for index in found {
        if bytes >= DELIVERY_BYTES {
            return Ok((entries, index));
        }
        let line = files.line(index)?;
        bytes += line.len();
        let fact = Record::parse(&line).map_err(io::Error::other)?.fact;
        let names = |seq| fact.seqs().is_some_and(|seqs| seqs.contains(seq));
        if fact.subscription() == Some(name) && seq.is_none_or(names) {
            entries.push(entry(index, line, Bytes::new()));
        }
    }
    Ok((entries, next))
}
