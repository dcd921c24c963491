//! Turning chosen numbers into the items of one delivery.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use restante_protocol::batch::BatchBuilder;
use restante_protocol::limits::MAX_NAME_BYTES;
use restante_protocol::trail::Digest;
use restante_protocol::wire::{Item, Provenance, Run};
use restante_protocol::{Code, Failure};

use crate::bundle::Member;
use crate::limits::{MAX_DELIVERY_ITEMS, MAX_DELIVERY_READS};
use crate::ranges::{clip, count};
use crate::topic::Topic;

/// The attempt of numbers that are delivered as a gap.
pub(super) const GAP: u32 = 0;

/// Numbers that are to be delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pick {
    pub seqs: Range<u64>,
    /// Which delivery this is, from 1, or [`GAP`].
    pub attempt: u32,
}

/// The items for a prefix of `picks`, which are in order, closed at `max_bytes`.
///
/// It stops before events that were trimmed after they were picked, so it may give nothing.
pub(super) async fn fetch(member: &Member, picks: Vec<Pick>, max_bytes: usize) -> Result<Vec<Item>, Failure> {
    let mut parcel = Parcel::new(picks, max_bytes);
    for _ in 0..MAX_DELIVERY_READS {
        let Some(seqs) = parcel.wanted() else { break };
        let runs = match member.state(|topic| topic.kept(seqs.start).cloned()) {
            Some(kept) => vec![kept],
            None => match member.read(seqs.clone(), parcel.room).await {
                // What comes before damage is delivered first.
                Err(_) if !parcel.items.is_empty() => break,
                runs => runs?,
            },
        };
        if !runs.first().is_some_and(|run| run.seqs().contains(&seqs.start)) {
            if seqs.start < member.state(Topic::first_seq) {
                break;
            }
            return Err(
                Code::Unavailable.because(format!("this repository cannot read event {}", seqs.start))
            );
        }
        runs.iter().for_each(|run| parcel.add(run));
    }
    Ok(parcel.items)
}

/// Readies `items` for sending. If `provenance` is wanted, each signed batch shows it once, and a
/// whole one without the hashes that the client can work out.
pub(super) fn strip(items: &mut [Item], provenance: bool) {
    let mut shown = None;
    for item in items {
        let Item::Events { run, .. } = item else { continue };
        run.hashes = Bytes::new();
        run.provenance.take_if(|it| !provenance || shown.replace(it.signed) == Some(it.signed));
        let whole = run.batch.count() as usize * std::mem::size_of::<Digest>();
        run.provenance
            .iter_mut()
            .filter(|it| it.hashes.len() == whole)
            .for_each(|it| it.hashes = Bytes::new());
    }
}

/// The numbers that `item` stands for.
pub(super) fn seqs_of(item: &Item) -> Range<u64> {
    match item {
        Item::Events { run, .. } => run.seqs(),
        Item::Gap(seqs) => seqs.clone(),
    }
}

/// About the memory that `items` take while they wait to be written.
pub(super) fn size_of(items: &[Item]) -> usize {
    let size = |item: &Item| match item {
        Item::Events { run, .. } => {
            run.batch.size() + run.provenance.as_deref().map_or(0, Provenance::size) + MAX_NAME_BYTES
        }
        Item::Gap(_) => MAX_NAME_BYTES,
    };
    items.iter().map(size).sum()
}

/// A delivery in the making.
pub(super) struct Parcel {
    picks: VecDeque<Pick>,
    room: usize,
    pub items: Vec<Item>,
}

impl Parcel {
    pub fn new(picks: Vec<Pick>, room: usize) -> Self {
        Self { picks: picks.into(), room, items: Vec::new() }
    }

    /// The next events that it needs, unless it is complete.
    pub fn wanted(&mut self) -> Option<Range<u64>> {
        while self.room > 0 && self.items.len() < MAX_DELIVERY_ITEMS {
            match self.picks.pop_front_if(|pick| pick.attempt == GAP) {
                Some(gap) => self.items.push(Item::Gap(gap.seqs)),
                None => return self.picks.front().map(|pick| pick.seqs.clone()),
            }
        }
        None
    }

    /// Takes what it wants of a stored batch, in one pass. A whole batch is not copied.
    pub fn add(&mut self, stored: &Run) {
        let (mut events, mut at) = (stored.batch.events(), stored.seq);
        let mut provenance_bytes = stored.provenance.as_deref().map_or(0, Provenance::size);
        while let Some(wanted) = self.wanted().filter(|wanted| stored.seqs().contains(&wanted.start)) {
            let seqs = clip(&wanted, &stored.seqs());
            let batch = if seqs == stored.seqs() {
                stored.batch.clone()
            } else {
                let mut part = BatchBuilder::default();
                let chosen = events.by_ref().skip((seqs.start - at) as usize).take(count(&seqs) as usize);
                chosen.for_each(|event| part.push_encoded(&event));
                part.finish()
            };
            at = seqs.end;
            self.room = self.room.saturating_sub(batch.size());
            self.room = self.room.saturating_sub(std::mem::take(&mut provenance_bytes));
            let run = stored.part(seqs.start - stored.seq, batch);
            self.items.push(Item::Events { run, attempt: self.picks[0].attempt });
            self.picks[0].seqs.start = seqs.end;
            self.picks.pop_front_if(|pick| pick.seqs.is_empty());
        }
    }
}
