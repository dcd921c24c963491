//! Events that have arrived before the program asked for them, and the credit that brings more.
//!
//! What is buffered and what the repository may still send add up to at most the window, plus the
//! one batch that it may overdraw. Events stay encoded until their run is next.

use std::collections::VecDeque;
use std::sync::Arc;

use restante_protocol::wire::{Item, Request};

use crate::examine::Findings;
use crate::limits::MAX_PREFETCH_EVENTS;
use crate::{Delivery, Error, ErrorKind, Gap, Message, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    events: i64,
    bytes: i64,
}

impl Amount {
    pub fn window(events: u32, bytes: u32) -> Result<Self> {
        if !(1..=MAX_PREFETCH_EVENTS).contains(&events) || bytes == 0 {
            let message = format!("prefetch 1 to {MAX_PREFETCH_EVENTS} events, and at least one byte");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Self { events: events.into(), bytes: bytes.into() })
    }

    fn of(item: &Item) -> Self {
        match item {
            Item::Events { run, .. } => {
                Self { events: run.batch.count().into(), bytes: run.batch.size() as i64 }
            }
            Item::Gap(_) => Self::default(),
        }
    }

    fn add(&mut self, other: Self, sign: i64) {
        self.events += sign * other.events;
        self.bytes += sign * other.bytes;
    }
}

#[derive(Default)]
pub(crate) struct Prefetch {
    window: Amount,
    items: VecDeque<(Item, Option<Arc<Findings>>)>,
    /// What is left of the item that was last taken from `items`, and that item's bytes.
    decoded: VecDeque<Delivery>,
    decoded_bytes: i64,
    buffered: Amount,
    /// Credit that the repository has not used. It includes `unsent`.
    granted: Amount,
    unsent: Amount,
}

impl Prefetch {
    pub fn new(window: Amount) -> Self {
        Self { window, ..Self::default() }
    }

    /// Checks an item that has arrived, and counts it against the credit.
    pub fn receive(&mut self, item: &Item) -> Result<()> {
        let is_sound = match item {
            Item::Gap(seqs) => seqs.start > 0 && !seqs.is_empty(),
            Item::Events { run, .. } => {
                let count = run.batch.count();
                let fits = |first: u64| first.checked_add(count.into()).is_some();
                run.seq > 0
                    && fits(run.seq)
                    && fits(run.counter)
                    && run.batch.events().count() == count as usize
            }
        };
        self.granted.add(Amount::of(item), -1);
        if is_sound && self.granted.events >= 0 { Ok(()) } else { Err(Error::unexpected()) }
    }

    pub fn push(&mut self, item: Item, findings: Option<Arc<Findings>>) {
        self.buffered.add(Amount::of(&item), 1);
        match (self.items.back_mut(), item) {
            (Some((Item::Gap(last), _)), Item::Gap(gap)) if last.end == gap.start => last.end = gap.end,
            (_, item) => self.items.push_back((item, findings)),
        }
    }

    pub fn front(&mut self) -> Option<&mut Delivery> {
        while self.decoded.is_empty() {
            self.buffered.bytes -= std::mem::take(&mut self.decoded_bytes);
            let (item, findings) = self.items.pop_front()?;
            self.decoded_bytes = Amount::of(&item).bytes;
            match item {
                Item::Gap(seqs) => self.decoded.push_back(Delivery::Gap(Gap::new(seqs))),
                Item::Events { run, attempt } => {
                    self.decoded.extend(Message::all_of(&run, attempt, findings).map(Delivery::Message));
                }
            }
        }
        self.decoded.front_mut()
    }

    /// Takes what `front` has shown.
    pub fn pop(&mut self) -> Option<Delivery> {
        let delivery = self.decoded.pop_front()?;
        self.buffered.events -= i64::from(matches!(delivery, Delivery::Message(_)));
        if self.decoded.is_empty() {
            self.buffered.bytes -= std::mem::take(&mut self.decoded_bytes);
        }
        Some(delivery)
    }

    /// Grants the free part of the window once that is half of it. Returns whether it did.
    pub fn grant(&mut self) -> bool {
        let mut room = self.window;
        room.add(self.buffered, -1);
        room.add(self.granted, -1);
        if room.events * 2 < self.window.events && room.bytes * 2 < self.window.bytes {
            return false;
        }
        let room = Amount { events: room.events.max(0), bytes: room.bytes.max(0) };
        self.granted.add(room, 1);
        self.unsent.add(room, 1);
        true
    }

    /// Changes the window's size. Credit that is already granted stays.
    pub fn resize(&mut self, events: u32) {
        self.window.events = events.into();
    }

    /// The request for what was granted since the last one.
    pub fn credit(&mut self) -> Option<Request> {
        let clamp = |amount: i64| u32::try_from(amount).unwrap_or(u32::MAX);
        let (events, bytes) = (clamp(self.unsent.events), clamp(self.unsent.bytes));
        self.unsent.add(Amount { events: events.into(), bytes: bytes.into() }, -1);
        (events > 0 || bytes > 0).then_some(Request::Credit { events, bytes })
    }

    /// The repository's credit is zero again. What is buffered stays.
    pub fn forget_credit(&mut self) {
        (self.granted, self.unsent) = Default::default();
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.window);
    }
}
