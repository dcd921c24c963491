//! The fate of a batch, shared by the confirmations of its events.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::Result;

/// An event is on a majority's disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// Its number in the topic. The topic may no longer know that of an old duplicate.
    pub seq: Option<u64>,
    /// Whether it had been stored before, under the same counter or id.
    pub duplicate: bool,
}

/// What became of a batch's first event, and so of the others.
#[derive(Debug, Default)]
pub(super) struct Ticket {
    fate: OnceLock<Result<Stored>>,
    waiting: Mutex<Vec<Waker>>,
}

impl Ticket {
    pub fn decide(&self, fate: Result<Stored>) {
        let _ = self.fate.set(fate);
        std::mem::take(&mut *self.waiting.lock()).into_iter().for_each(Waker::wake);
    }
}

/// Resolves when an event is stored or has failed. Dropping it does not withdraw the event.
#[derive(Debug)]
pub struct Confirmation(Inner);

#[derive(Debug)]
enum Inner {
    Known(Stored),
    Waiting {
        ticket: Arc<Ticket>,
        position: u64,
        duplicate: bool,
        /// Where its waker is in the ticket.
        slot: Option<usize>,
    },
}

impl Confirmation {
    pub(super) fn known(stored: Stored) -> Self {
        Self(Inner::Known(stored))
    }

    /// For the event at `position` in a batch, or for a `duplicate` of it.
    pub(super) fn waiting(ticket: &Arc<Ticket>, position: u64, duplicate: bool) -> Self {
        Self(Inner::Waiting { ticket: ticket.clone(), position, duplicate, slot: None })
    }
}

impl Future for Confirmation {
    type Output = Result<Stored>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (ticket, position, duplicate, slot) = match &mut self.0 {
            Inner::Known(stored) => return Poll::Ready(Ok(*stored)),
            Inner::Waiting { ticket, position, duplicate, slot } => (ticket, *position, *duplicate, slot),
        };
        loop {
            if let Some(fate) = ticket.fate.get() {
                return Poll::Ready(fate.clone().map(|first| Stored {
                    seq: first.seq.and_then(|seq| seq.checked_add(position)),
                    duplicate: first.duplicate || duplicate,
                }));
            }
            // The fate is set before the wakers are taken, so looking again under the lock misses nothing.
            let mut waiting = ticket.waiting.lock();
            if ticket.fate.get().is_none() {
                match *slot {
                    Some(slot) => waiting[slot].clone_from(context.waker()),
                    None => {
                        *slot = Some(waiting.len());
                        waiting.push(context.waker().clone());
                    }
                }
                return Poll::Pending;
            }
        }
    }
}
