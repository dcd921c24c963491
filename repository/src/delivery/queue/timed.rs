//! Ranges of numbers, each with a value and a time, that can be found by either number or time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rangemap::RangeMap;
use tokio::time::Instant;

use crate::ranges::clip;

#[derive(Default)]
pub(super) struct Timed<V> {
    entries: RangeMap<u64, (Instant, V)>,
    /// A time with a range's start and end. It may also name ranges that have left or moved.
    schedule: BinaryHeap<Reverse<(Instant, u64, u64)>>,
}

impl<V: Copy + Eq> Timed<V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The lowest number.
    pub fn first(&self) -> Option<u64> {
        self.entries.first_range_value().map(|(seqs, _)| seqs.start)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, V)> {
        self.entries.iter().map(|(seqs, (_, value))| (seqs.clone(), *value))
    }

    pub fn insert(&mut self, seqs: Range<u64>, time: Instant, value: V) {
        const TOLERATED: usize = 64;
        self.schedule.push(Reverse((time, seqs.start, seqs.end)));
        self.entries.insert(seqs, (time, value));
        if self.schedule.len() > 2 * self.entries.len() + TOLERATED {
            let live = self.entries.iter().map(|(seqs, (time, _))| Reverse((*time, seqs.start, seqs.end)));
            self.schedule = live.collect();
        }
    }

    pub fn within(&self, seqs: &Range<u64>) -> impl Iterator<Item = (Range<u64>, V)> {
        self.entries.overlapping(seqs).map(|(entry, (_, value))| (clip(entry, seqs), *value))
    }

    /// Removes and returns what it holds within `seqs`.
    pub fn take(&mut self, seqs: &Range<u64>) -> Vec<(Range<u64>, V)> {
        let taken: Vec<_> = self.within(seqs).collect();
        if !taken.is_empty() {
            self.entries.remove(seqs.clone());
        }
        taken
    }

    pub fn earliest(&mut self) -> Option<Instant> {
        loop {
            let &Reverse((time, start, end)) = self.schedule.peek()?;
            if self.entries.overlapping(start..end).any(|(_, entry)| entry.0 == time) {
                return Some(time);
            }
            self.schedule.pop();
        }
    }

    /// Removes and returns everything whose time has come.
    pub fn take_due(&mut self, now: Instant) -> Vec<(Range<u64>, V)> {
        let mut due = Vec::new();
        while let Some(&Reverse((_, start, end))) = self.schedule.peek().filter(|next| next.0.0 <= now) {
            self.schedule.pop();
            let known = due.len();
            let entries = self.entries.overlapping(start..end).filter(|(_, (time, _))| *time <= now);
            due.extend(entries.map(|(seqs, (_, value))| (seqs.clone(), *value)));
            due[known..].iter().for_each(|(seqs, _)| self.entries.remove(seqs.clone()));
        }
        due
    }
}
