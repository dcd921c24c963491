//! The one reader of a topic's new events, on behalf of all its filtered sessions.
//!
//! It looks each subject up in a trie, notes the match for the sessions that want it, and wakes only
//! those. It runs while the topic has such a session, and sleeps while nothing is stored.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use restante_protocol::Filter;
use restante_protocol::wire::Run;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::finder::{Found, changed};
use crate::bundle::Member;
use crate::index::Trie;
use crate::limits::{DELIVERY_BYTES, MAX_TAIL_HITS, POSITION_SWEEP_INTERVAL};
use crate::ranges::clip;
use crate::topic::Topic;

/// A position below this number should be moved up, even if nothing matched. Otherwise retention
/// will soon pass it, and the next session would report a gap that held nothing for it.
pub(super) fn horizon(topic: &Topic) -> u64 {
    let settings = topic.settings();
    if settings.max_age.is_none() && settings.max_bytes.is_none() {
        0
    } else if settings.until_acked {
        topic.first_seq()
    } else {
        topic.first_seq().midpoint(topic.last_seq() + 1)
    }
}

pub(super) struct Tail {
    matches: Arc<Mutex<Matches>>,
    _reader: AbortOnDropHandle<()>,
}

impl Tail {
    pub fn start(member: Arc<Member>) -> Self {
        let matches = Arc::new(Mutex::new(Matches::new(member.progress().borrow().last_seq + 1)));
        Self { _reader: AbortOnDropHandle::new(tokio::spawn(follow(member, matches.clone()))), matches }
    }

    /// Starts noting matches for a session.
    pub fn watch(self: Arc<Self>, filters: &[Filter]) -> Watcher {
        let (id, wake) = self.matches.lock().add(filters);
        Watcher { tail: self, id, filters: filters.to_vec(), wake }
    }
}

async fn follow(member: Arc<Member>, matches: Arc<Mutex<Matches>>) {
    let mut progress = member.progress();
    let mut sweep_at = None;
    loop {
        let unread = matches.lock().next..progress.borrow_and_update().last_seq + 1;
        if !unread.is_empty() {
            // After a failure each session turns to the index, and reports its own error.
            let runs = member.read(unread.clone(), DELIVERY_BYTES).await.unwrap_or_default();
            matches.lock().advance(&runs, unread.end);
            tokio::task::coop::consume_budget().await;
            progress.mark_changed();
        }
        let horizon = member.state(horizon);
        if horizon > 0 {
            sweep_at.get_or_insert_with(|| Instant::now() + POSITION_SWEEP_INTERVAL);
        }
        if let Some(due) = sweep_at {
            tokio::select! {
                biased;
                () = sleep_until(due) => matches.lock().wake_behind(horizon),
                () = changed(&mut progress) => continue,
            }
            sweep_at = None;
        }
        changed(&mut progress).await;
    }
}

/// One session's place in the trie.
pub(super) struct Watcher {
    tail: Arc<Tail>,
    id: u64,
    filters: Vec<Filter>,
    wake: Arc<Notify>,
}

impl Watcher {
    /// The matches from `from` on, unless the tail has not seen or kept them all.
    pub fn found(&self, from: u64) -> Option<Found> {
        self.tail.matches.lock().found(self.id, from)
    }

    /// Waits for a match, or until the [`horizon`] has passed `position`.
    pub async fn woken(&self, position: u64) {
        self.tail.matches.lock().park(self.id, position);
        self.wake.notified().await;
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.tail.matches.lock().remove(self.id, &self.filters);
    }
}

struct Matches {
    /// The first number that has not been looked at.
    next: u64,
    trie: Trie<u64>,
    watches: BTreeMap<u64, Watch>,
    last_id: u64,
}

struct Watch {
    /// `hits` holds every match from this number on.
    known_from: u64,
    hits: VecDeque<Range<u64>>,
    /// The number that a successor of the session would start from.
    position: u64,
    wake: Arc<Notify>,
}

impl Watch {
    fn hit(&mut self, seqs: Range<u64>) {
        match self.hits.back_mut() {
            Some(last) if last.end >= seqs.start => last.end = seqs.end,
            _ => self.hits.push_back(seqs),
        }
        if self.hits.len() > MAX_TAIL_HITS {
            self.known_from = self.hits.pop_front().map_or(self.known_from, |oldest| oldest.end);
        }
    }
}

impl Matches {
    fn new(next: u64) -> Self {
        Self { next, trie: Trie::default(), watches: BTreeMap::new(), last_id: 0 }
    }

    fn add(&mut self, filters: &[Filter]) -> (u64, Arc<Notify>) {
        self.last_id += 1;
        let wake = Arc::new(Notify::new());
        let watch =
            Watch { known_from: self.next, hits: VecDeque::new(), position: u64::MAX, wake: wake.clone() };
        self.watches.insert(self.last_id, watch);
        for filter in filters {
            self.trie.insert(filter, self.last_id);
        }
        (self.last_id, wake)
    }

    fn remove(&mut self, id: u64, filters: &[Filter]) {
        self.watches.remove(&id);
        for filter in filters {
            self.trie.remove(filter, &id);
        }
    }

    fn park(&mut self, id: u64, position: u64) {
        self.watches.entry(id).and_modify(|watch| watch.position = position);
    }

    fn found(&mut self, id: u64, from: u64) -> Option<Found> {
        let watch = self.watches.get_mut(&id).filter(|watch| watch.known_from <= from)?;
        while watch.hits.pop_front_if(|hit| hit.end <= from).is_some() {}
        let searched = from..self.next.max(from);
        Some(Found { seqs: watch.hits.iter().map(|hit| clip(hit, &searched)).collect(), end: searched.end })
    }

    /// Takes in what a read from `next` gave. If that is nothing, all up to `end` is unknown.
    fn advance(&mut self, runs: &[Run], end: u64) {
        let start = runs.first().map_or(end, |run| run.seq);
        if start > self.next {
            self.next = start;
            for watch in self.watches.values_mut() {
                watch.known_from = start;
                watch.hits.clear();
                watch.wake.notify_one();
            }
        }
        for run in runs {
            if run.batch.has_subjects() {
                for (seq, event) in run.seqs().zip(run.batch.events()) {
                    self.note(event.subject, seq..seq + 1, run.seq);
                }
            } else {
                self.note("", run.seqs(), run.seq);
            }
            self.next = run.seqs().end;
        }
    }

    /// Notes a match within the batch that starts at `batch`. A batch wakes a session once.
    fn note(&mut self, subject: &str, seqs: Range<u64>, batch: u64) {
        self.trie.for_each_match(subject, |id| {
            let Some(watch) = self.watches.get_mut(id) else { return };
            if watch.hits.back().is_none_or(|last| last.end <= batch) {
                watch.wake.notify_one();
            }
            watch.hit(seqs.clone());
        });
    }

    fn wake_behind(&mut self, horizon: u64) {
        for watch in self.watches.values_mut().filter(|watch| watch.position < horizon) {
            watch.position = u64::MAX;
            watch.wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use restante_protocol::{Event, Timestamp};

    use super::*;

    fn store(matches: &mut Matches, seq: u64, subjects: &[&str]) {
        let events: Vec<_> = subjects.iter().map(|subject| Event::new("").with_subject(*subject)).collect();
        let run = Run::new(seq, Timestamp::default(), None, 1, events.iter().collect());
        matches.advance(std::slice::from_ref(&run), run.seqs().end);
    }

    fn watch(matches: &mut Matches, filters: &[&str]) -> (u64, impl Fn() -> bool + use<>) {
        let filters: Vec<Filter> = filters.iter().map(|filter| filter.parse().unwrap()).collect();
        let (id, wake) = matches.add(&filters);
        (id, move || wake.notified().now_or_never().is_some())
    }

    #[test]
    fn a_batch_wakes_only_the_sessions_that_match() {
        let mut matches = Matches::new(1);
        let (eu, eu_woken) = watch(&mut matches, &["eu/#", "+/paris"]);
        let (us, us_woken) = watch(&mut matches, &["us/#"]);
        store(&mut matches, 1, &["eu/paris", "eu/rome", "asia", "eu/oslo"]);
        assert_eq!((eu_woken(), us_woken()), (true, false));
        assert_eq!(matches.found(eu, 2).unwrap().seqs, [2..3, 4..5]);
        assert!(matches.found(us, 1).is_some_and(|found| found.seqs.is_empty() && found.end == 5));
        store(&mut matches, 5, &["eu/bern"]);
        assert!(eu_woken());

        matches.park(us, 3);
        matches.wake_behind(3);
        assert!(!us_woken());
        matches.wake_behind(4);
        assert!(us_woken());
    }

    #[test]
    fn what_the_tail_missed_or_forgot_is_left_to_the_index() {
        let mut matches = Matches::new(1);
        let (id, woken) = watch(&mut matches, &["a"]);
        store(&mut matches, 10, &["b"]);
        assert!(woken() && matches.found(id, 9).is_none() && matches.found(id, 10).is_some());
        store(&mut matches, 11, &["a", "b"].repeat(MAX_TAIL_HITS + 1));
        assert!(matches.found(id, 11).is_none());
        assert_eq!(matches.found(id, 12).unwrap().seqs.len(), MAX_TAIL_HITS);
    }
}
