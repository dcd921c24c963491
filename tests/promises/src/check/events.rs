//! The topic, as far as confirmations and deliveries show it.

use std::collections::{BTreeMap, BTreeSet};

use restante_client::Timestamp;

use super::{Broken, Verdict, require};
use crate::event::{Id, matches_filter};
use crate::history::{Fact, History, Outcome, Seen};

#[derive(Default)]
pub(super) struct Events {
    ids: BTreeMap<u64, Id>,
    seqs: BTreeMap<Id, u64>,
    /// Also those that were confirmed without a number.
    stored: BTreeSet<Id>,
    times: BTreeMap<u64, Timestamp>,
}

impl Events {
    pub fn merge(history: &History) -> Result<Self, Broken> {
        let (mut events, mut sent, mut fresh) = (Self::default(), BTreeMap::new(), BTreeSet::new());
        for (session, fact) in history {
            match *fact {
                Fact::Sent(id, counter) => drop(sent.insert(id, counter)),
                Fact::Answered(id, Outcome::Stored { seq, duplicate }) => {
                    require!(2, duplicate || fresh.insert(id), "id {id} was confirmed as new twice");
                    events.stored.insert(id);
                    seq.map_or(Ok(()), |seq| events.place(id, seq))?;
                }
                Fact::Got(Seen { seq, id, time, counter }) => {
                    let id = id.filter(|id| sent.get(id) == Some(&counter));
                    require!(2, id.is_some(), "session {session} got an event {seq} that nobody sent so");
                    id.map_or(Ok(()), |id| events.place(id, seq))?;
                    require!(
                        2,
                        *events.times.entry(seq).or_insert(time) == time,
                        "event {seq} has two times"
                    );
                }
                _ => {}
            }
        }
        require!(2, events.times.values().is_sorted(), "the events' times run backwards");
        Ok(events)
    }

    fn place(&mut self, id: Id, seq: u64) -> Verdict {
        let (other_seq, other_id) = (*self.seqs.entry(id).or_insert(seq), *self.ids.entry(seq).or_insert(id));
        require!(2, other_seq == seq, "id {id} is stored twice, as events {other_seq} and {seq}");
        require!(1, other_id == id, "event {seq} was id {other_id}, and then id {id}");
        self.stored.insert(id);
        Ok(())
    }

    pub fn is_stored(&self, id: Id) -> bool {
        self.stored.contains(&id)
    }

    pub fn seq_of(&self, id: Id) -> Option<u64> {
        self.seqs.get(&id).copied()
    }

    pub fn last_seq(&self) -> u64 {
        self.ids.keys().next_back().copied().unwrap_or(0)
    }

    /// Whether a reader or a subscription is known to be owed this event.
    pub fn is_owed(&self, seq: u64, filtered: bool) -> bool {
        !filtered || self.ids.get(&seq).is_some_and(|id| matches_filter(*id))
    }
}
