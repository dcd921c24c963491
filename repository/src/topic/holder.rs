//! Who holds a publisher or an exclusive subscription, by the rule on [`Claim`].

use restante_protocol::Code;
use restante_protocol::wire::Claim;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Outcome;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Holder {
    pub instance: Uuid,
    attempt: u64,
    pub epoch: u64,
    /// Whether the end of its session is still to be recorded.
    pub is_present: bool,
}

impl Holder {
    pub fn new(claim: &Claim, epoch: u64) -> Self {
        Self { instance: claim.instance, attempt: claim.attempt, epoch, is_present: true }
    }

    /// The answer to `claim` if it loses.
    pub fn refusal(&self, claim: &Claim) -> Option<Outcome> {
        if claim.instance != self.instance {
            return (claim.epoch != self.epoch).then_some(Outcome::Held { epoch: self.epoch });
        }
        // `Held` would tell the client that it is fenced, and only a late request of its own lost.
        let late =
            || Outcome::Failed(Code::Unavailable.because("a later open overtook this one; open again"));
        (claim.attempt <= self.attempt).then(late)
    }
}
