//! Dropping the oldest events. The leader plans a trim outside apply; this checks and records it.
//!
//! A lossy trim leaves the dropped numbers owed, and sessions report them as a gap. A trim of
//! acknowledged events settles exactly the numbers that it drops, so it neither causes a gap nor
//! hides an earlier one.

use restante_protocol::trail::{Fact, TrimReason};
use restante_protocol::{Code, Failure};

use super::{Actor, Outcome, Topic, Trim};

impl Topic {
    pub(super) fn trim(&mut self, actor: &Actor, trim: &Trim) -> Result<Outcome, Failure> {
        if trim.first_seq > self.last_seq + 1 || trim.dropped_bytes > self.stored_bytes {
            return Err(Code::Invalid.because("a trim cannot pass the topic's end"));
        }
        if trim.acked.is_some_and(|version| version != self.subscriptions_version) {
            return Err(Code::Conflict.because("the subscriptions have changed since the trim was planned"));
        }
        let dropped = self.first_seq()..trim.first_seq;
        if dropped.is_empty() {
            return Ok(Outcome::Done);
        }
        if trim.acked.is_some() {
            self.subscriptions.values_mut().for_each(|row| row.settle(dropped.clone()));
        }
        self.keep(trim.kept.iter().filter(|run| run.batch.count() == 1 && dropped.contains(&run.seq)));
        let reason = match (trim.acked, self.settings.max_bytes) {
            (Some(_), _) => TrimReason::Acked,
            (None, Some(max_bytes)) if self.bytes() > max_bytes => TrimReason::MaxBytes,
            (None, _) => TrimReason::MaxAge,
        };
        self.record(actor, Fact::Trimmed { seqs: dropped.into(), reason });
        self.trimmed = trim.first_seq - 1;
        self.dropped_bytes = self.dropped_bytes.max(trim.dropped_bytes);
        Ok(Outcome::Done)
    }
}
