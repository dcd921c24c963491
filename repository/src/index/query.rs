//! Questions to one member's index. One that memory can answer takes no other thread.
//!
//! After a crash the index may know committed batches that the log has yet to get again, so callers
//! keep to the events that they have applied.

use std::io;
use std::ops::Range;

use restante_protocol::wire::Seqs;
use restante_protocol::{Filter, Timestamp};

use super::block::{Location, Summary};
use super::topic::{Chain, Shared, TopicIndex};
use crate::limits::{SEARCH_COMPARISONS, SEARCH_PAGE_BYTES, SEARCH_SEEKS};

impl TopicIndex {
    /// Consecutive batches that overlap `seqs`, until they reach `max_bytes`, and at least one.
    pub async fn locate(&self, seqs: Range<u64>, max_bytes: usize) -> io::Result<Vec<Location>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let mut take = move |found: &mut Vec<Location>, location: &Location| {
            // A trim during the search can leave a hole.
            if found.last().is_some_and(|last| last.seqs().end != location.seq) {
                return false;
            }
            found.push(*location);
            bytes += location.size as usize;
            bytes < max_bytes
        };
        if self.0.chain.lock().visit(&seqs, |location| take(&mut found, location)).is_none() {
            return Ok(found);
        }
        self.blocking(move |shared| shared.visit(seqs, |location| take(&mut found, location)).map(|()| found))
            .await
    }

    pub async fn first_at_or_after(&self, time: Timestamp) -> io::Result<Option<Location>> {
        self.first(move |location| location.time >= time).await
    }

    /// The first batch that begins at or after `offset`.
    pub async fn first_at_offset(&self, offset: u64) -> io::Result<Option<Location>> {
        self.first(move |location| location.offset >= offset).await
    }

    /// The number after the last event that the log holds before `entry`, if the index gets that far.
    pub async fn end_before_entry(&self, entry: u64) -> io::Result<Option<u64>> {
        let next = self.first(move |location| location.entry >= entry).await?;
        let end = (self.covered() >= entry.checked_sub(1)).then(|| self.0.chain.lock().stored_end());
        Ok(next.map(|location| location.seq).or(end))
    }

    /// The first batch that passes a test which all later ones pass too.
    async fn first(
        &self,
        passes: impl Fn(&Location) -> bool + Send + 'static,
    ) -> io::Result<Option<Location>> {
        let mut found = None;
        let seqs = {
            let chain = self.0.chain.lock();
            let failing = chain.stored.partition_point(|block| !passes(&block.last));
            failing.checked_sub(1).map_or(0, |last| chain.stored[last].end())..u64::MAX
        };
        let look = move |found: &mut Option<Location>, location: &Location| {
            *found = Some(*location).filter(&passes);
            found.is_none()
        };
        if self.0.chain.lock().visit(&seqs, |location| look(&mut found, location)).is_none() {
            return Ok(found);
        }
        self.blocking(move |shared| shared.visit(seqs, |location| look(&mut found, location)).map(|()| found))
            .await
    }

    /// The events in `seqs` that match any filter, or all if there is none, and the end of what was
    /// searched. It may stop early, but it advances if the index holds any event of `seqs`.
    pub async fn matching(&self, filters: &[Filter], seqs: Range<u64>) -> io::Result<(Seqs, u64)> {
        if let Ok(answer) = self.0.chain.lock().matching(filters, &seqs) {
            return Ok(answer);
        }
        let filters = filters.to_vec();
        self.blocking(move |shared| shared.matching(&filters, seqs)).await
    }
}

impl Chain {
    /// Visits the batches that overlap `seqs` while `visit` says to go on. If the first is stored it
    /// visits none, and returns the stored part of `seqs`.
    fn visit(&self, seqs: &Range<u64>, mut visit: impl FnMut(&Location) -> bool) -> Option<Range<u64>> {
        let seqs = self.clamp(seqs.clone());
        if seqs.is_empty() {
            return None;
        }
        if seqs.start < self.stored_end() {
            return Some(seqs.start..seqs.end.min(self.stored_end()));
        }
        let locations = self.in_memory().flat_map(|block| {
            &block.locations[block.locations.partition_point(|location| location.seqs().end <= seqs.start)..]
        });
        locations.take_while(|location| location.seq < seqs.end).find(|location| !visit(location));
        None
    }

    /// The answer from memory, or else the stored blocks to search and the clamped range.
    fn matching(
        &self,
        filters: &[Filter],
        seqs: &Range<u64>,
    ) -> Result<(Seqs, u64), (Vec<Summary>, Range<u64>)> {
        let (asked, seqs) = (seqs, self.clamp(seqs.clone()));
        if seqs.is_empty() {
            return Ok((Vec::new(), seqs.start.min(asked.end).max(asked.start)));
        }
        if filters.is_empty() {
            return Ok((vec![seqs.clone()], seqs.end));
        }
        if seqs.start < self.stored_end() {
            let blocks = self.stored[self.stored.partition_point(|block| block.end() <= seqs.start)..].iter();
            let blocks =
                blocks.take_while(|block| block.start < seqs.end).take(SEARCH_SEEKS.div_ceil(filters.len()));
            return Err((blocks.copied().collect(), seqs));
        }
        let filters: Vec<_> = filters.iter().map(|filter| (filter.prefix(), filter)).collect();
        let runs = self.in_memory().flat_map(|block| block.runs_from(seqs.start));
        let (mut found, mut end) = (Vec::new(), seqs.start);
        for (subject, run) in runs.take(SEARCH_COMPARISONS.div_ceil(filters.len())) {
            end = run.end.min(seqs.end);
            if filters.iter().any(|(prefix, filter)| subject.starts_with(prefix) && filter.matches(subject)) {
                found.push(run.start.max(seqs.start)..end);
            }
            if end == seqs.end {
                break;
            }
        }
        Ok((merged(found), end))
    }
}

impl Shared {
    fn visit(&self, mut seqs: Range<u64>, mut visit: impl FnMut(&Location) -> bool) -> io::Result<()> {
        let _reading = self.reading.read();
        let mut goes_on = true;
        while goes_on {
            let Some(stored) = self.chain.lock().visit(&seqs, &mut visit) else { break };
            seqs.start = stored.end;
            self.rows.locations(stored, |location| {
                goes_on = visit(location);
                goes_on
            })?;
        }
        Ok(())
    }

    fn matching(&self, filters: &[Filter], seqs: Range<u64>) -> io::Result<(Seqs, u64)> {
        let _reading = self.reading.read();
        let (blocks, seqs) = match self.chain.lock().matching(filters, &seqs) {
            Ok(answer) => return Ok(answer),
            Err(stored) => stored,
        };
        let (mut found, mut end, mut bytes) = (Vec::new(), seqs.start, 0);
        for block in &blocks {
            for filter in filters {
                bytes += self.rows.search(block, filter, |run| {
                    found.extend(
                        Some(run.start.max(seqs.start)..run.end.min(seqs.end)).filter(|run| !run.is_empty()),
                    );
                })?;
            }
            end = block.end().min(seqs.end);
            if bytes >= SEARCH_PAGE_BYTES {
                break;
            }
        }
        Ok((merged(found), end))
    }
}

fn merged(mut ranges: Seqs) -> Seqs {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}
