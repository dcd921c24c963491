//! This client's claim on a publisher or an exclusive subscription.

use restante_protocol::wire::Claim;
use uuid::Uuid;

use crate::{Error, ErrorKind, Result};

/// It takes the session over from whoever held it before, and never takes it back.
pub(crate) struct Claimant {
    claim: Claim,
    has_held: bool,
}

impl Claimant {
    pub fn new(instance: Uuid) -> Self {
        Self { claim: Claim { instance, attempt: 0, epoch: 0 }, has_held: false }
    }

    pub fn current(&self) -> Claim {
        self.claim
    }

    /// The claim for one more open.
    pub fn next(&mut self) -> Claim {
        self.claim.attempt += 1;
        self.claim
    }

    pub fn won(&mut self, epoch: u64) {
        self.claim.epoch = epoch;
        self.has_held = true;
    }

    /// Another instance holds `what` at `epoch`. Unless this fails, the next claim takes it over.
    pub fn lost(&mut self, epoch: u64, what: &str) -> Result<()> {
        if self.has_held {
            return Err(Error::new(
                ErrorKind::Fenced,
                format!("another process has taken over this {what}: run one at a time under one name"),
            ));
        }
        self.claim.epoch = epoch;
        Ok(())
    }
}
