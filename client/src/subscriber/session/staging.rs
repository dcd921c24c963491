//! The event that is reported as taken, but not yet handed out.
//!
//! With a delivery limit, an event is handed out only once its report is in the socket, so that a
//! crash counts as an attempt. Its ACK deadline runs from the report. If the program gives up that
//! poll, the event must not go overdue unseen: it is handed back, or its deadline is extended.

use tokio::time::Instant;

use super::Session;
use crate::Message;
use crate::limits::{STAGED_CHECKS, STAGED_SLACK};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Report {
    Unsent,
    Sent,
    Written,
}

pub(super) struct Staged {
    pub message: Message,
    pub report: Report,
    /// When its deadline last began.
    since: Instant,
    /// Checks since the program last extended a deadline of its own.
    pub idle_checks: u32,
}

impl Session {
    pub(super) fn stage(&mut self, message: Message, now: Instant) {
        self.staged = Some(Staged { message, report: Report::Unsent, since: now, idle_checks: 0 });
        self.wake.driver = true;
    }

    /// The staged event, if it may be handed out. The program gets its whole deadline.
    pub(super) fn unstage(&mut self, now: impl Fn() -> Instant) -> Option<Message> {
        let Staged { message, since, .. } = self.staged.take_if(|staged| staged.report == Report::Written)?;
        if now() - since > self.settings.ack_wait / STAGED_SLACK {
            self.extend(message.seq);
        }
        Some(message)
    }

    /// Gives up the staged event. Only a clean close undoes a report without counting an attempt.
    pub(super) fn hand_back_staged(&mut self) {
        if let Some(Staged { message, report, .. }) = self.staged.take() {
            self.ledger.release(message.seq);
            if report != Report::Unsent {
                self.leave();
            }
        }
    }

    /// When [`Session::check_staged`] is next due.
    pub fn staged_check(&self) -> Option<Instant> {
        let staged = self.staged.as_ref().filter(|staged| staged.report == Report::Written)?;
        staged.since.checked_add(self.settings.ack_wait / STAGED_CHECKS)
    }

    /// A close would also give other workers what the program holds. So on a shared subscription
    /// it waits until the program holds nothing else, or has let its own deadlines pass.
    pub fn check_staged(&mut self, now: Instant) {
        let is_due = self.staged_check().is_some_and(|due| due <= now);
        let Some(staged) = self.staged.as_mut().filter(|_| is_due) else { return };
        let seq = staged.message.seq;
        if self.settings.shared && staged.idle_checks < STAGED_CHECKS && !self.ledger.holds_only(Some(seq)) {
            (staged.since, staged.idle_checks) = (now, staged.idle_checks + 1);
            self.ledger.extend(seq);
        } else {
            self.hand_back_staged();
        }
    }
}
