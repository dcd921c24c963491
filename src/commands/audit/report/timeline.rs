//! What happened when, in bounded memory: the slots grow wider as the trail goes on.

use std::collections::VecDeque;
use std::time::Duration;

use restante_protocol::trail::{Fact, Record};
use restante_protocol::{Name, Timestamp};

use super::super::describe;
use crate::limits::{TIMELINE_LANES, TIMELINE_MOMENTS, TIMELINE_SLOTS};

#[derive(Clone, Copy, Default)]
pub struct Slot {
    /// Stored, or acknowledged.
    pub events: u64,
    /// Records of something that went wrong.
    pub troubles: u64,
}

pub struct Lane {
    /// A subscription, or else the publishers.
    pub name: Option<Name>,
    pub slots: Vec<Slot>,
}

pub struct Moment {
    pub time: Timestamp,
    pub is_trouble: bool,
    pub text: String,
}

#[derive(Default)]
pub struct Timeline {
    start: Option<Timestamp>,
    /// A slot is a millisecond, doubled this often.
    doublings: u32,
    pub slots: usize,
    pub lanes: Vec<Lane>,
    pub has_more_lanes: bool,
    /// The latest records that are not everyday traffic.
    pub moments: VecDeque<Moment>,
    pub earlier_moments: u64,
}

fn is_trouble(fact: &Fact) -> bool {
    matches!(
        fact,
        Fact::Nak { .. }
            | Fact::Gap { .. }
            | Fact::DeadLetter { .. }
            | Fact::AckRefused { .. }
            | Fact::PublishNak { .. }
            | Fact::Closed { clean: false, .. }
    )
}

impl Timeline {
    pub fn take(&mut self, record: &Record) {
        let (at, is_trouble) = (self.slot_of(record.time), is_trouble(&record.fact));
        let events = match &record.fact {
            Fact::Stored(stored) => stored.count.into(),
            Fact::Ack { seqs, .. } => seqs.count(),
            // Each `pub` without a name is a session, and would crowd out the rest.
            Fact::Opened { session, .. } | Fact::Closed { session, clean: true }
                if session.name.is_none() =>
            {
                0
            }
            _ => {
                self.note(Moment { time: record.time, is_trouble, text: describe::record(record) });
                0
            }
        };
        if let Some(lane) = self.lane(record.fact.subscription()) {
            lane.slots[at] = lane.slots[at].plus(Slot { events, troubles: is_trouble.into() });
        }
    }

    /// When this slot begins.
    pub fn time_of(&self, slot: usize) -> Timestamp {
        let width = Duration::from_millis(1 << self.doublings);
        self.start.unwrap_or_default().plus(width * slot as u32)
    }

    fn slot_of(&mut self, time: Timestamp) -> usize {
        let millis = time.since(*self.start.get_or_insert(time)).as_millis();
        while millis >> self.doublings >= TIMELINE_SLOTS as u128 {
            (self.doublings, self.slots) = (self.doublings + 1, self.slots.div_ceil(2));
            for lane in &mut self.lanes {
                lane.slots = lane.slots.chunks(2).map(|pair| pair[0].plus(pair[1])).collect();
                lane.slots.resize(TIMELINE_SLOTS, Slot::default());
            }
        }
        let at = (millis >> self.doublings) as usize;
        self.slots = self.slots.max(at + 1);
        at
    }

    fn lane(&mut self, name: Option<&Name>) -> Option<&mut Lane> {
        let at = self.lanes.iter().position(|lane| lane.name.as_ref() == name).unwrap_or(self.lanes.len());
        if at == self.lanes.len() {
            if at >= TIMELINE_LANES && name.is_some() {
                self.has_more_lanes = true;
                return None;
            }
            self.lanes.push(Lane { name: name.cloned(), slots: vec![Slot::default(); TIMELINE_SLOTS] });
        }
        self.lanes.get_mut(at)
    }

    fn note(&mut self, moment: Moment) {
        if self.moments.len() == TIMELINE_MOMENTS {
            self.moments.pop_front();
            self.earlier_moments += 1;
        }
        self.moments.push_back(moment);
    }
}

impl Slot {
    fn plus(self, other: Self) -> Self {
        Self { events: self.events.saturating_add(other.events), troubles: self.troubles + other.troubles }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_widen_without_losing_events_and_everything_is_bounded() {
        let mut timeline = Timeline::default();
        for step in 0..1000u64 {
            let subscription = Name::new(&format!("s{}", step % 100)).unwrap();
            let acked = Fact::Ack {
                subscription: subscription.clone(),
                seqs: (1..3).into(),
                through: None,
                signed: None,
            };
            for fact in [acked, Fact::Gap { subscription, seqs: (3..4).into() }] {
                timeline.take(&Record {
                    time: Timestamp::from_micros(step.pow(6)),
                    fact,
                    user: None,
                    key: None,
                });
            }
        }
        let total =
            timeline.lanes[0].slots[..timeline.slots].iter().copied().fold(Slot::default(), Slot::plus);
        assert_eq!((total.events, total.troubles), (20, 10));
        assert_eq!((timeline.lanes.len(), timeline.has_more_lanes), (TIMELINE_LANES, true));
        assert_eq!(timeline.moments.len() as u64 + timeline.earlier_moments, 1000);
    }
}
