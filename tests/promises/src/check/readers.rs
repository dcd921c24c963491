//! Replays and live reads: in order, with no hole but a reported gap, and not ending early.

use std::collections::BTreeMap;

use super::{Checker, Verdict, require};
use crate::history::{Fact, Outcome, Role, Session};

impl Checker<'_> {
    pub(super) fn readers(&self) -> Verdict {
        // For each reader, the newest event that anyone knew of before it opened, and its next number.
        let (mut newest, mut readers) = (0, BTreeMap::<Session, (u64, u64)>::new());
        for (_, session, fact) in self.facts_of(|_| true) {
            match fact {
                Fact::Answered(_, Outcome::Stored { seq, .. }) => newest = newest.max(seq.unwrap_or(0)),
                Fact::Got(seen) => newest = newest.max(seen.seq),
                _ => {}
            }
            let Role::Reader { filtered, stale } = self.sessions[&session].role else { continue };
            let (known, next) = readers.entry(session).or_insert((newest, 0));
            let (from, to) = match *fact {
                Fact::Opened(first) => {
                    *next = first;
                    continue;
                }
                Fact::Got(ref seen) => {
                    require!(2, self.events.is_owed(seen.seq, filtered), "event {} does not match", seen.seq);
                    (seen.seq, seen.seq)
                }
                Fact::Gap(ref gap) => {
                    require!(1, self.plan.retention.drops_events(), "reader {session} lost events {gap:?}");
                    (*gap.start(), *gap.end())
                }
                Fact::Ended(last) => {
                    require!(
                        1,
                        stale || last >= *known,
                        "reader {session} ended at {last}, before event {known}"
                    );
                    (last.max(next.saturating_sub(1)) + 1, last)
                }
                _ => continue,
            };
            require!(2, from >= *next, "reader {session} went back to event {from}, from {next}");
            let skipped = (*next..from).find(|seq| self.events.is_owed(*seq, filtered));
            require!(3, skipped.is_none(), "reader {session} was not given event {skipped:?}");
            *next = to + 1;
        }
        Ok(())
    }
}
