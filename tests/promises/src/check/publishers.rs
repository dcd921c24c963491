//! What publishers were told, against what is stored.

use std::collections::BTreeMap;

use super::{Checker, Verdict, members, require};
use crate::event::Id;
use crate::history::{Fact, Outcome, Role, Session};

/// One try at storing an event.
struct Attempt {
    session: Session,
    counter: Option<u64>,
    outcome: Outcome,
}

impl Checker<'_> {
    /// A counter names one event for ever, and never goes back.
    pub(super) fn counters(&self) -> Verdict {
        let (mut sent, mut stored) = (BTreeMap::new(), BTreeMap::new());
        let (mut highest, mut at_opening) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
        for (_, session, fact) in self.facts_of(|role| matches!(role, Role::Named(_))) {
            let Role::Named(name) = self.sessions[&session].role else { continue };
            let highest = highest.entry(name).or_default();
            match *fact {
                Fact::Opening(_) => drop(at_opening.insert(session, *highest)),
                Fact::Opened(counter) => {
                    let before = at_opening[&session];
                    require!(1, counter >= before, "{name}'s counter went back from {before} to {counter}");
                    *highest = counter.max(*highest);
                }
                Fact::Sent(id, Some(counter)) => {
                    sent.insert(id, counter);
                    if self.events.is_stored(id) {
                        let other = *stored.entry((name, counter)).or_insert(id);
                        require!(
                            2,
                            other == id,
                            "{name} stored ids {other} and {id} under counter {counter}"
                        );
                    }
                }
                Fact::Answered(id, Outcome::Stored { .. }) => *highest = sent[&id].max(*highest),
                _ => {}
            }
        }
        for (name, highest) in highest {
            let theirs = stored.range((name, 0)..=(name, u64::MAX));
            let seqs = theirs.filter_map(|(_, id)| self.events.seq_of(*id));
            require!(2, seqs.is_sorted(), "{name}'s events are not in the order of their counters");
            for member in members(self.history) {
                let kept = member.counters.iter().find(|(row, _)| row == name).map_or(0, |row| row.1);
                require!(1, kept >= highest, "{} has {name} at {kept}, not {highest}", member.repository);
            }
        }
        Ok(())
    }

    /// An anonymous publisher's events are stored in order, and none after one that was refused.
    pub(super) fn order(&self) -> Verdict {
        let mut streams = BTreeMap::<Session, (Option<u64>, Option<Id>)>::new();
        for (_, session, fact) in self.facts_of(|role| role == Role::Anonymous) {
            let Fact::Answered(id, outcome) = *fact else { continue };
            let (last, refused) = streams.entry(session).or_default();
            if let Some(seq) = self.events.seq_of(id) {
                require!(
                    2,
                    last.replace(seq) < Some(seq),
                    "id {id} overtook an earlier one of its publisher"
                );
                require!(2, refused.is_none(), "id {id} is stored behind {refused:?}, which was refused");
            } else if outcome == Outcome::NotStored {
                *refused = Some(id);
            }
        }
        Ok(())
    }

    /// An event is not stored if each attempt was refused, or a later epoch reported a lower counter.
    pub(super) fn refusals(&self) -> Verdict {
        let (mut attempts, mut epochs) = (BTreeMap::<Id, Vec<Attempt>>::new(), Vec::new());
        for (_, session, fact) in self.facts_of(|_| true) {
            match *fact {
                Fact::Opened(counter) => epochs.push((session, counter)),
                Fact::Sent(id, counter) => {
                    attempts.entry(id).or_default().push(Attempt {
                        session,
                        counter,
                        outcome: Outcome::Unknown,
                    });
                }
                Fact::Answered(id, outcome) => {
                    attempts.get_mut(&id).and_then(|all| all.last_mut()).expect("it was sent").outcome =
                        outcome;
                }
                _ => {}
            }
        }
        let is_fenced = |attempt: &Attempt| {
            let settles = |(later, counter): &(Session, u64)| {
                Some(*counter) < attempt.counter && self.succeeds(*later, attempt.session)
            };
            epochs.iter().any(settles)
        };
        for (id, attempts) in attempts.iter().filter(|(id, _)| self.events.is_stored(**id)) {
            let mut open = attempts.iter().filter(|attempt| attempt.outcome != Outcome::NotStored).peekable();
            require!(6, open.peek().is_some(), "id {id} was refused as not stored, and is stored");
            require!(
                6,
                !open.all(is_fenced),
                "id {id} was stored by a publisher that a new epoch had fenced"
            );
        }
        Ok(())
    }
}
