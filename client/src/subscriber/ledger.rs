//! What the program has taken and settled, and how much of that the cluster has confirmed.
//!
//! A take or an ACK only extends a list of ranges. The lists are folded into sets once for each
//! `Settle`. An event is *held* from when it is taken until the program ACKs or NAKs it, and a
//! reconnecting client names it until that is confirmed, so it is never handed out twice.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use rangemap::RangeSet;
use restante_protocol::limits::{MAX_HELD_RANGES, MAX_SETTLE_RANGES, MAX_SETTLES_IN_FLIGHT};
use restante_protocol::trail::{KnownHashes, RunHashes};
use restante_protocol::wire::{Seqs, Settle};

use super::Signer;
use crate::limits::{EAGER_SETTLES, NOTED_RANGES};

#[derive(Default)]
pub(super) struct Ledger {
    noted_taken: Seqs,
    noted_acks: Seqs,
    held: RangeSet<u64>,
    /// Numbers that are accounted for without an event: gaps handed out, and what was skipped.
    absent: RangeSet<u64>,
    unsent_taken: RangeSet<u64>,
    unsent_acks: RangeSet<u64>,
    unsent_naks: VecDeque<(Range<u64>, Option<Duration>)>,
    in_flight: VecDeque<Flight>,
    /// On a subscription that signs.
    signer: Option<Signer>,
    last_id: u64,
    last_nak_id: u64,
    /// ACKs and NAKs so far, and how many of them are confirmed.
    changes: u64,
    confirmed: u64,
}

struct Flight {
    settle: Settle,
    /// The number of changes that its confirmation completes.
    completes: u64,
    /// What it signs, in case that must be signed again with other ACKs.
    hashes: KnownHashes,
}

impl Ledger {
    pub fn new(signer: Option<Signer>) -> Self {
        Self { signer, ..Self::default() }
    }

    pub fn signs(&self) -> bool {
        self.signer.is_some()
    }

    /// Takes an event, whose hashes are known if the subscription signs.
    pub fn take_event(&mut self, seq: u64, hashes: Option<&RunHashes>) {
        self.signer.iter_mut().zip(hashes).for_each(|(signer, hashes)| signer.take(seq, hashes));
        self.take(seq);
    }

    /// Acknowledges an event with its hashes, or a gap.
    pub fn ack_delivered(&mut self, seqs: Range<u64>, hashes: Option<&RunHashes>) {
        self.signer.iter_mut().zip(hashes).for_each(|(signer, hashes)| signer.ack(seqs.clone(), hashes));
        self.ack(seqs);
    }

    fn unhold(&mut self, seqs: Range<u64>) {
        self.signer.iter_mut().for_each(|signer| signer.release(&seqs));
        self.held.remove(seqs);
    }

    fn take(&mut self, seq: u64) {
        note(&mut self.noted_taken, seq..seq + 1);
        self.fold_if_long();
    }

    /// Undoes a `take` of an event that the program never saw.
    pub fn release(&mut self, seq: u64) {
        self.fold();
        self.unhold(seq..seq + 1);
        self.unsent_taken.remove(seq..seq + 1);
    }

    /// Takes the first part of a gap that the program has neither acknowledged nor been told of.
    pub fn take_gap(&mut self, gap: Range<u64>) -> Option<Range<u64>> {
        self.fold();
        // An event that is held or NAKed comes as a gap only if it was dropped before its redelivery.
        let acks =
            self.in_flight.iter().flat_map(|flight| &flight.settle.acks).chain(self.unsent_acks.iter());
        let known: RangeSet<u64> = acks.chain(self.absent.iter()).cloned().collect();
        let part = known.gaps(&gap).next()?;
        self.held.insert(part.clone());
        self.absent.insert(part.clone());
        Some(part)
    }

    /// Acknowledges numbers that were never handed out.
    pub fn skip(&mut self, seqs: Range<u64>) {
        self.absent.insert(seqs.clone());
        self.ack(seqs);
    }

    fn ack(&mut self, seqs: Range<u64>) {
        self.changes += 1;
        note(&mut self.noted_acks, seqs);
        self.fold_if_long();
    }

    /// Acknowledges everything that is held up to `last`, but for `except`.
    pub fn ack_through(&mut self, last: u64, except: Option<u64>) {
        self.fold();
        let end = last.saturating_add(1);
        let held = self.held.iter().take_while(|range| range.start < end);
        for range in held.map(|range| range.start..range.end.min(end)).collect::<Seqs>() {
            let parts = match except.filter(|seq| range.contains(seq)) {
                Some(seq) => [range.start..seq, seq + 1..range.end],
                None => [range, 0..0],
            };
            for part in parts.into_iter().filter(|part| !part.is_empty()) {
                self.signer.iter_mut().for_each(|signer| signer.ack_held(&part));
                self.ack(part);
            }
        }
    }

    /// Returns false, and does nothing, if the event is no longer held.
    pub fn nak(&mut self, seq: u64, delay: Option<Duration>) -> bool {
        if !self.holds(seq) {
            return false;
        }
        self.changes += 1;
        self.unhold(seq..seq + 1);
        match self.unsent_naks.back_mut() {
            Some((last, same)) if last.end == seq && *same == delay => last.end += 1,
            _ => self.unsent_naks.push_back((seq..seq + 1, delay)),
        }
        true
    }

    pub fn extend(&mut self, seq: u64) {
        if self.holds(seq) {
            self.unsent_taken.insert(seq..seq + 1);
        }
    }

    fn holds(&mut self, seq: u64) -> bool {
        self.fold();
        self.held.contains(&seq)
    }

    pub fn holds_only(&mut self, seq: Option<u64>) -> bool {
        self.fold();
        self.held.iter().all(|range| seq.is_some_and(|seq| *range == (seq..seq + 1)))
    }

    fn fold_if_long(&mut self) {
        if self.noted_taken.len() + self.noted_acks.len() > NOTED_RANGES {
            self.fold();
        }
    }

    fn fold(&mut self) {
        for range in self.noted_taken.drain(..) {
            // A dead letter can come again from within a gap.
            self.absent.remove(range.clone());
            self.held.insert(range.clone());
            self.unsent_taken.insert(range);
        }
        for range in self.noted_acks.drain(..) {
            self.signer.iter_mut().for_each(|signer| signer.release(&range));
            self.held.remove(range.clone());
            self.unsent_acks.insert(range);
        }
        // No session holds more, so the oldest have long passed their deadline and been taken back.
        for set in [&mut self.held, &mut self.absent] {
            while let Some(oldest) = set.first().filter(|_| set.len() > MAX_HELD_RANGES).cloned() {
                set.remove(oldest);
            }
        }
    }

    pub fn has_unsent(&self) -> bool {
        !(self.noted_taken.is_empty()
            && self.noted_acks.is_empty()
            && self.unsent_taken.is_empty()
            && self.unsent_acks.is_empty()
            && self.unsent_naks.is_empty())
    }

    /// The next `Settle` that should go out now. Unless `is_urgent`, or its signature is full, few
    /// are kept in flight.
    pub fn cut(&mut self, is_urgent: bool) -> Option<Settle> {
        if !self.has_unsent() || self.in_flight.len() >= MAX_SETTLES_IN_FLIGHT {
            return None;
        }
        let signed_end = self.signer.as_mut().and_then(Signer::limit);
        if !is_urgent && signed_end.is_none() && self.in_flight.len() >= EAGER_SETTLES {
            return None;
        }
        self.fold();
        let taken = split_off(&mut self.unsent_taken, MAX_SETTLE_RANGES, u64::MAX);
        let acks =
            split_off(&mut self.unsent_acks, MAX_SETTLE_RANGES - taken.len(), signed_end.unwrap_or(u64::MAX));
        let naks = self.unsent_naks.len().min(MAX_SETTLE_RANGES - taken.len() - acks.len());
        let (signed, hashes) = self.signer.as_mut().map(|signer| signer.sign(&acks)).unwrap_or_default();
        let mut settle = Settle { acks, naks: self.unsent_naks.drain(..naks).collect(), ..Settle::default() };
        if !settle.acks.is_empty() || !settle.naks.is_empty() {
            self.last_id += 1;
            settle.id = self.last_id;
            if !settle.naks.is_empty() {
                self.last_nak_id = settle.id;
            }
            let completes = if self.has_unsent() { self.confirmed } else { self.changes };
            self.in_flight.push_back(Flight { settle: settle.clone(), completes, hashes });
        }
        Some(Settle { taken, signed, ..settle })
    }

    pub fn settled(&mut self, id: u64) {
        while let Some(flight) = self.in_flight.pop_front_if(|flight| flight.settle.id <= id) {
            self.confirmed = self.confirmed.max(flight.completes);
        }
    }

    pub fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn has_confirmed(&self, changes: u64) -> bool {
        self.confirmed >= changes
    }

    /// Whether there is a NAK that the repository had not seen as of the `Settle` with this id.
    pub fn has_nak_after(&self, id: u64) -> bool {
        self.last_nak_id > id || !self.unsent_naks.is_empty()
    }

    /// The channel is gone. What it left unconfirmed is sent again on the next.
    pub fn requeue(&mut self) {
        for Flight { settle, hashes, .. } in self.in_flight.drain(..).rev() {
            self.signer.iter_mut().for_each(|signer| signer.requeue(&hashes));
            self.unsent_acks.extend(settle.acks);
            settle.naks.into_iter().rev().for_each(|nak| self.unsent_naks.push_front(nak));
        }
        (self.last_id, self.last_nak_id) = (0, 0);
    }

    /// For `Resume`: the events that were taken, with no confirmed ACK or NAK.
    pub fn holding(&mut self) -> Seqs {
        let mut holding = self.unconfirmed();
        // `Resume` reports them as taken. A later report could be of one that has been NAKed.
        self.unsent_taken.clear();
        self.absent.iter().for_each(|range| holding.remove(range.clone()));
        let excess = holding.len().saturating_sub(MAX_HELD_RANGES);
        holding.into_iter().skip(excess).collect()
    }

    fn unconfirmed(&mut self) -> RangeSet<u64> {
        self.fold();
        let settles = || self.in_flight.iter().map(|flight| &flight.settle);
        let acks = settles().flat_map(|settle| &settle.acks).chain(self.unsent_acks.iter());
        let naks = settles().flat_map(|settle| &settle.naks).chain(&self.unsent_naks).map(|(seqs, _)| seqs);
        self.held.iter().chain(acks).chain(naks).cloned().collect()
    }

    /// A seek has made everything void.
    pub fn forget(&mut self) {
        self.signer.iter_mut().for_each(Signer::forget);
        *self = Self { changes: self.changes, confirmed: self.changes, ..Self::new(self.signer.take()) };
    }
}

fn note(list: &mut Seqs, seqs: Range<u64>) {
    match list.last_mut() {
        Some(last) if last.end == seqs.start => last.end = seqs.end,
        _ => list.push(seqs),
    }
}

fn split_off(set: &mut RangeSet<u64>, most: usize, end: u64) -> Seqs {
    let below = set.iter().take_while(|seqs| seqs.start < end).map(|seqs| seqs.start..seqs.end.min(end));
    let lowest: Seqs = below.take(most).collect();
    if let Some(last) = lowest.last() {
        set.remove(0..last.end);
    }
    lowest
}

#[cfg(test)]
mod tests {
    use restante_protocol::wire::{Claim, Request, Resume, Subscribe, TopicRef};
    use restante_protocol::{Name, frame};

    use super::*;

    #[test]
    fn long_lists_are_split_and_confirmed_only_as_a_whole() {
        let mut ledger = Ledger::default();
        let seqs = || (1..=50_000).map(|half| 2 * half);
        for seq in seqs() {
            ledger.take(seq);
            ledger.ack(seq..seq + 1);
        }
        let settles: Vec<_> = std::iter::from_fn(|| ledger.cut(true)).collect();
        assert!(settles.iter().all(|settle| settle.taken.len() + settle.acks.len() <= MAX_SETTLE_RANGES));
        assert!(settles.iter().flat_map(|settle| settle.acks.clone()).flatten().eq(seqs()));

        let last = settles.last().unwrap().id;
        ledger.settled(last - 1);
        assert!(!ledger.has_confirmed(ledger.changes()));
        ledger.settled(last);
        assert!(ledger.has_confirmed(ledger.changes()) && ledger.holding().is_empty());
    }

    #[test]
    fn settles_in_flight_are_bounded() {
        let mut ledger = Ledger::default();
        let mut cut = |seq: u64, is_urgent| {
            ledger.ack(seq..seq + 1);
            ledger.cut(is_urgent)
        };
        assert_eq!((1..10).filter_map(|seq| cut(seq, false)).count(), EAGER_SETTLES);
        assert_eq!((10..99).filter_map(|seq| cut(seq, true)).count(), MAX_SETTLES_IN_FLIGHT - EAGER_SETTLES);
    }

    #[test]
    fn the_longest_resume_fits_a_frame() {
        let mut ledger = Ledger::default();
        (1..=MAX_HELD_RANGES as u64 + 9).for_each(|step| ledger.take(u64::MAX - 2 * step));
        let resume = Resume { revision: u64::MAX, holding: ledger.holding() };
        assert_eq!(resume.holding.len(), MAX_HELD_RANGES);
        let subscribe = Subscribe {
            topic: TopicRef { name: Name::default(), known: None },
            name: Name::default(),
            create_from: None,
            settings: Vec::new(),
            claim: Claim { instance: uuid::Uuid::nil(), attempt: 1, epoch: 1 },
            to: None,
            resume: Some(resume),
            provenance: true,
        };
        frame::encode(&(1u32, Request::Subscribe(Box::new(subscribe))), &mut Vec::new()).unwrap();
    }

    #[test]
    fn an_event_that_is_dropped_before_its_redelivery_is_reported_once() {
        let mut ledger = Ledger::default();
        (1..=3).for_each(|seq| ledger.take(seq));
        assert!(ledger.nak(2, None));
        ledger.ack(3..4);
        assert_eq!(ledger.take_gap(1..4), Some(1..3));
        assert_eq!(ledger.take_gap(1..4), None);
    }
}
