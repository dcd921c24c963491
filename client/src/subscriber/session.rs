//! A subscriber's state, between the program and the channel. Nothing here does I/O.
//!
//! Prefetched events belong to the repository until the program takes them, so they can be
//! dropped at any time: at a `Rewind`, and whenever the channel ends. Credit is granted only while
//! the program polls. With a delivery limit, an event is *staged*: it is reported as taken, and
//! handed out only once that report is in the socket, so that a crash counts as an attempt.

use std::ops::Range;
use std::time::Duration;

use restante_protocol::wire::{Deliver, Request, Response, Resume, Subscribed};
use tokio::time::Instant;

use super::ledger::Ledger;
use crate::pace::{Next, Schedule};
use crate::prefetch::{Amount, Prefetch};
use crate::{Delivery, Error, ErrorKind, Gap, Message, OnNak, Pace, Result, SubscriptionSettings};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Flowing,
    /// `Close` goes out once every `Settle` has.
    Leaving,
    Left,
    Disconnected,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Report {
    Unsent,
    Sent,
    Written,
}

/// Who has to look again. The owner of the session wakes them.
#[derive(Default)]
pub(super) struct Wake {
    pub driver: bool,
    pub program: bool,
}

pub(super) struct Session {
    pub wake: Wake,
    pub revision: u64,
    settings: SubscriptionSettings,
    prefetch: Prefetch,
    schedule: Schedule,
    ledger: Ledger,
    staged: Option<(Message, Report)>,
    /// Acknowledged by position, and never to be handed out.
    skipped: Range<u64>,
    flow: Flow,
    round: u32,
    next_number: u64,
    is_rewind_due: bool,
    /// Whether the driver already knows that the ledger has something to send.
    is_settle_due: bool,
    is_at_end: bool,
    is_closed: bool,
    /// Whether an unconfirmed ACK or NAK was on a channel that broke.
    has_doubt: bool,
    failure: Option<Error>,
    is_failure_reported: bool,
}

/// The program's side.
impl Session {
    pub fn new(window: Amount, pace: Pace, subscribed: &Subscribed) -> Self {
        Self {
            wake: Wake::default(),
            revision: subscribed.revision,
            settings: subscribed.info.settings.clone(),
            prefetch: Prefetch::new(window),
            schedule: Schedule::new(pace),
            ledger: Ledger::default(),
            staged: None,
            skipped: 0..0,
            flow: Flow::Flowing,
            round: 0,
            next_number: 0,
            is_rewind_due: false,
            is_settle_due: false,
            is_at_end: false,
            is_closed: false,
            has_doubt: false,
            failure: None,
            is_failure_reported: false,
        }
    }

    pub fn next(&mut self, now: impl Fn() -> Instant) -> Next {
        if let Some(failure) = &self.failure {
            let is_reported = std::mem::replace(&mut self.is_failure_reported, true);
            return Next::Ready((!is_reported).then(|| Err(failure.clone())));
        }
        if let Some((message, _)) = self.staged.take_if(|(_, report)| *report == Report::Written) {
            return Next::Ready(Some(Ok(Delivery::Message(message))));
        }
        while self.flow == Flow::Flowing && self.staged.is_none() {
            self.wake.driver |= self.prefetch.grant();
            match self.prefetch.front() {
                None if self.is_at_end => return Next::Ready(None),
                None => break,
                Some(Delivery::Message(message)) if self.skipped.contains(&message.seq) => {
                    drop(self.prefetch.pop())
                }
                Some(front) => match self.schedule.admit(front, &now).map(|()| self.take()) {
                    Ok(Some(delivery)) => return Next::Ready(Some(Ok(delivery))),
                    Ok(None) => {}
                    Err(due) => return Next::At(due),
                },
            }
        }
        Next::Later
    }

    /// Takes the front of the prefetch, and returns it if it can be handed out now.
    fn take(&mut self) -> Option<Delivery> {
        if let Delivery::Gap(gap) = self.prefetch.front()? {
            let part = self.ledger.take_gap(gap.from..gap.to + 1);
            match &part {
                Some(part) if part.end <= gap.to => gap.from = part.end,
                _ => drop(self.prefetch.pop()),
            }
            return part.map(|part| Delivery::Gap(Gap::new(part)));
        }
        let Delivery::Message(message) = self.prefetch.pop()? else { return None };
        self.ledger.take(message.seq);
        self.note_settle();
        if self.settings.max_deliveries.is_none() {
            return Some(Delivery::Message(message));
        }
        (self.staged, self.wake.driver) = (Some((message, Report::Unsent)), true);
        None
    }

    fn note_settle(&mut self) {
        self.wake.driver |= !std::mem::replace(&mut self.is_settle_due, true);
    }

    /// Whether what was handed out under `revision` can still be settled.
    pub fn accepts(&self, revision: u64) -> bool {
        revision == self.revision && !self.is_closed
    }

    pub fn ack(&mut self, seqs: Range<u64>) {
        self.ledger.ack(seqs);
        self.note_settle();
    }

    pub fn ack_through(&mut self, last: u64) {
        self.ledger.ack_through(last, self.staged.as_ref().map(|(message, _)| message.seq));
        self.note_settle();
    }

    pub fn skip(&mut self, seqs: Range<u64>) {
        self.skipped = seqs.clone();
        self.ledger.skip(seqs);
        self.note_settle();
    }

    pub fn extend(&mut self, seq: u64) {
        self.ledger.extend(seq);
        self.note_settle();
    }

    pub fn nak(&mut self, seq: u64, delay: Option<Duration>) {
        if !self.ledger.nak(seq, delay) {
            return;
        }
        self.is_at_end = false;
        self.note_settle();
        if self.settings.on_nak == OnNak::Block {
            self.rewind();
            if let Some((staged, report)) = self.staged.take() {
                self.ledger.release(staged.seq);
                // Only a clean close hands back an event that was reported as taken.
                if report != Report::Unsent {
                    self.leave();
                }
            }
        }
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.wake.driver = true;
        self.leave();
    }

    /// A mark for [`Session::verdict`] that covers every ACK and NAK so far.
    pub fn mark(&self) -> u64 {
        self.ledger.changes()
    }

    /// Whether everything up to `mark` is stored, once that is decided.
    pub fn verdict(&self, mark: u64) -> Option<Result<()>> {
        if self.ledger.has_confirmed(mark) {
            return Some(Ok(()));
        }
        let cause = self.failure.as_ref()?;
        Some(Err(match self.has_doubt {
            true => cause.leaving_unknown("the last ACKs and NAKs"),
            false => cause.preventing("the last ACKs and NAKs are not stored"),
        }))
    }
}

/// The channel's side.
impl Session {
    fn drop_prefetched(&mut self) {
        self.prefetch.clear();
        self.is_at_end = false;
        // A program that is waiting polls again, which grants new credit.
        self.wake.program = true;
    }

    fn rewind(&mut self) {
        self.drop_prefetched();
        if !std::mem::replace(&mut self.is_rewind_due, true) {
            (self.round, self.next_number) = (self.round.wrapping_add(1), 0);
        }
        self.wake.driver = true;
    }

    fn leave(&mut self) {
        if self.flow == Flow::Flowing {
            self.flow = Flow::Leaving;
            self.drop_prefetched();
        }
    }

    /// Leaves the channel unless the program holds an event, which another worker would then get.
    pub fn leave_if_free(&mut self) {
        if self.ledger.holds_nothing() {
            self.leave();
        }
    }

    pub fn is_shared(&self) -> bool {
        self.settings.shared
    }

    pub fn is_waiting_for_answer(&self) -> bool {
        self.ledger.has_in_flight() || self.flow == Flow::Left
    }

    pub fn is_finished(&self) -> bool {
        self.is_closed && self.ledger.has_confirmed(self.mark())
    }

    /// What should go out now, in order.
    pub fn requests(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        if self.flow == Flow::Left {
            return requests;
        }
        let unsent =
            self.staged.as_mut().map(|(_, report)| report).filter(|report| **report == Report::Unsent);
        let is_urgent = self.is_rewind_due || self.flow == Flow::Leaving || unsent.is_some();
        requests.extend(std::iter::from_fn(|| self.ledger.cut(is_urgent)).map(Request::Settle));
        if !self.ledger.has_unsent() {
            self.is_settle_due = false;
            unsent.into_iter().for_each(|report| *report = Report::Sent);
            if self.flow == Flow::Leaving {
                self.flow = Flow::Left;
                requests.push(Request::Close);
            } else if std::mem::take(&mut self.is_rewind_due) {
                requests.push(Request::Rewind);
            }
        }
        if !self.is_rewind_due {
            requests.extend(self.prefetch.credit());
        }
        requests
    }

    /// Everything from `requests` is in the socket.
    pub fn written(&mut self) {
        if let Some((_, report @ Report::Sent)) = &mut self.staged {
            (*report, self.wake.program) = (Report::Written, true);
        }
    }

    pub fn receive(&mut self, response: Response) -> Result<()> {
        let is_current = |round| self.flow == Flow::Flowing && round == self.round;
        match response {
            Response::Settled { id } => {
                self.ledger.settled(id);
                self.has_doubt &= self.ledger.has_in_flight() || self.ledger.has_unsent();
            }
            Response::Deliver(deliver) if is_current(deliver.round) => self.deliver(deliver)?,
            Response::Recall { round } if is_current(round) => self.rewind(),
            Response::End { round, after } if is_current(round) && !self.ledger.has_nak_after(after) => {
                (self.is_at_end, self.wake.program) = (true, true);
            }
            Response::Deliver(_) | Response::Recall { .. } | Response::End { .. } => {}
            _ => return Err(Error::unexpected()),
        }
        Ok(())
    }

    fn deliver(&mut self, deliver: Deliver) -> Result<()> {
        if deliver.number != self.next_number {
            self.rewind();
            return Ok(());
        }
        self.next_number += 1;
        for item in deliver.items {
            self.prefetch.receive(&item)?;
            self.prefetch.push(item);
        }
        (self.is_at_end, self.wake.program) = (false, true);
        Ok(())
    }

    /// The channel is gone. Unless it ended with a refusal, what was in flight may be stored.
    pub fn disconnected(&mut self, was_refused: bool) {
        self.has_doubt |= self.ledger.has_in_flight() && !was_refused;
        self.flow = Flow::Disconnected;
        self.ledger.requeue();
        self.drop_prefetched();
    }

    pub fn resume(&mut self) -> Resume {
        Resume { revision: self.revision, holding: self.ledger.holding() }
    }

    pub fn reopened(&mut self, subscribed: &Subscribed) {
        if subscribed.revision != self.revision {
            (self.revision, self.staged, self.skipped) = (subscribed.revision, None, 0..0);
            self.has_doubt = false;
            self.ledger.forget();
        }
        if let Some((_, report)) = &mut self.staged {
            *report = Report::Written;
        }
        self.settings = subscribed.info.settings.clone();
        self.flow = if self.is_closed { Flow::Leaving } else { Flow::Flowing };
        (self.round, self.next_number, self.is_rewind_due, self.wake.program) = (0, 0, false, true);
        if self.settings.on_nak == OnNak::Block && self.ledger.has_nak_after(0) {
            self.rewind();
        }
    }

    /// The driver has ended, for `cause` or else with its runtime.
    pub fn end(&mut self, cause: Option<Error>) {
        self.disconnected(false);
        self.is_closed = true;
        let stopped = || Error::new(ErrorKind::Unavailable, "the subscriber has stopped");
        self.failure.get_or_insert_with(|| cause.unwrap_or_else(stopped));
    }
}
