//! The hashes of events that were delivered, which both ends keep until they are acknowledged.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;

use super::{Digest, EventHashes};
use crate::wire::Run;

/// The event hashes of one run. Clones share them, and only clones are equal.
#[derive(Clone, Debug)]
pub struct RunHashes {
    seq: u64,
    hashes: Arc<[Digest]>,
    _charge: Option<Arc<dyn Debug + Send + Sync>>,
}

impl RunHashes {
    /// It hashes payloads only if the run does not bring their hashes from intake.
    pub fn of(run: &Run) -> Self {
        let mut hashes = Vec::with_capacity(run.hashes.len() / EventHashes::BYTES);
        if run.hashes.is_empty() {
            hashes.extend(EventHashes::of_batch(&run.batch).map(|event| event.event()));
        } else {
            hashes.extend(EventHashes::from_bytes(&run.hashes).map(|event| event.event()));
        }
        Self::new(run.seq, hashes)
    }

    /// For the events from `seq` on.
    pub fn new(seq: u64, hashes: Vec<Digest>) -> Self {
        Self { seq, hashes: hashes.into(), _charge: None }
    }

    /// Keeps `charge`, which stands for their memory, until the last clone is gone.
    pub fn charged(self, charge: impl Debug + Send + Sync + 'static) -> Self {
        Self { _charge: Some(Arc::new(charge)), ..self }
    }

    /// A copy of those within `seqs`, which keeps no others in memory.
    pub fn copied(&self, seqs: &Range<u64>) -> Self {
        let seqs = clip(seqs, &self.seqs());
        Self::new(seqs.start, seqs.map(|seq| self.hashes[(seq - self.seq) as usize]).collect())
    }

    pub fn seqs(&self) -> Range<u64> {
        self.seq..self.seq.saturating_add(self.hashes.len() as u64)
    }

    pub fn as_slice(&self) -> &[Digest] {
        &self.hashes
    }
}

impl PartialEq for RunHashes {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.hashes, &other.hashes)
    }
}

impl Eq for RunHashes {}

/// Event hashes by number. The work is by the run, not by the event.
#[derive(Default)]
pub struct KnownHashes {
    runs: RangeMap<u64, RunHashes>,
    added_since_shed: u64,
}

fn clip(seqs: &Range<u64>, bounds: &Range<u64>) -> Range<u64> {
    seqs.start.max(bounds.start)..seqs.end.min(bounds.end)
}

impl KnownHashes {
    /// Learns those of `seqs` that `run` has.
    pub fn insert(&mut self, seqs: &Range<u64>, run: RunHashes) {
        let seqs = clip(seqs, &run.seqs());
        if !seqs.is_empty() {
            self.added_since_shed += seqs.end - seqs.start;
            self.runs.insert(seqs, run);
        }
    }

    pub fn remove(&mut self, seqs: &Range<u64>) {
        if !seqs.is_empty() {
            self.runs.remove(seqs.clone());
        }
    }

    /// What it knows within `seqs`, in order.
    pub fn within(&self, seqs: Range<u64>) -> impl Iterator<Item = (Range<u64>, &RunHashes)> {
        self.runs.overlapping(seqs.clone()).map(move |(known, run)| (clip(known, &seqs), run))
    }

    /// Learns what `other` knows within `seqs`.
    pub fn copy(&mut self, other: &Self, seqs: &Range<u64>) {
        other.within(seqs.clone()).for_each(|(seqs, run)| self.insert(&seqs, run.clone()));
    }

    /// The first stretch of `seqs` that it does not know.
    pub fn first_unknown(&self, seqs: &Range<u64>) -> Option<Range<u64>> {
        self.runs.gaps(seqs).next()
    }

    /// The digest of what it knows within `ranges`, which rise.
    pub fn digest(&self, ranges: &[Range<u64>]) -> Digest {
        let mut hashes = Vec::new();
        for (seqs, run) in ranges.iter().flat_map(|seqs| self.within(seqs.clone())) {
            hashes.extend(&run.hashes[(seqs.start - run.seq) as usize..(seqs.end - run.seq) as usize]);
        }
        super::digest_of(hashes)
    }

    /// Forgets the lowest numbers beyond `most`. It looks only now and then, so it may know half
    /// as many again.
    pub fn shed(&mut self, most: u64) {
        if self.added_since_shed < most / 2 {
            return;
        }
        self.added_since_shed = 0;
        let mut room = most;
        for (seqs, _) in self.runs.iter().rev() {
            match room.checked_sub(seqs.end - seqs.start) {
                Some(left) => room = left,
                None => return self.runs.remove(0..seqs.end - room),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trail::digest_of;

    fn hash(seq: u64) -> Digest {
        Digest::of(&seq.to_le_bytes())
    }

    fn learn(known: &mut KnownHashes, seqs: Range<u64>) {
        known.insert(&(0..u64::MAX), RunHashes::new(seqs.start, seqs.map(hash).collect()));
    }

    #[test]
    fn a_digest_spans_runs_that_overlap() {
        let mut known = KnownHashes::default();
        [1..6, 8..12, 4..9].into_iter().for_each(|seqs| learn(&mut known, seqs));
        assert_eq!(known.digest(&[2..5, 7..11]), digest_of([2, 3, 4, 7, 8, 9, 10].map(hash)));
        known.remove(&(3..5));
        assert_eq!(known.first_unknown(&(1..20)), Some(3..5));
    }

    #[test]
    fn a_copy_holds_only_its_part() {
        let run = RunHashes::new(3, (3..9).map(hash).collect());
        assert_eq!(
            (run.copied(&(7..20)).seqs(), run.copied(&(1..5)).as_slice()),
            (7..9, &[3, 4].map(hash)[..])
        );
    }

    #[test]
    fn the_lowest_numbers_are_shed() {
        let mut known = KnownHashes::default();
        for start in (1..100).step_by(10) {
            learn(&mut known, start..start + 10);
            known.shed(25);
        }
        assert_eq!(known.first_unknown(&(1..101)), Some(1..76));
    }
}
