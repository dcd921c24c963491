//! Anybody can make a key and complete a handshake. Until the key is a user's, its connection gets
//! only what it takes to accept an invitation or to be told no.

use std::sync::Arc;

use restante_protocol::{Code, Failure};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::limits::{STRANGER_BYTES, STRANGER_TIME};

pub(super) struct Probation {
    pub ends: Instant,
    pub bytes_left: usize,
    _place: OwnedSemaphorePermit,
}

impl Probation {
    pub fn begin(places: &Arc<Semaphore>) -> Result<Self, Failure> {
        let place = places.clone().try_acquire_owned().map_err(|_| {
            Code::Unavailable.because("too many connections have keys that are no user's; try again")
        })?;
        Ok(Self { ends: Instant::now() + STRANGER_TIME, bytes_left: STRANGER_BYTES, _place: place })
    }
}

pub(super) fn used_up() -> Failure {
    Code::Denied.because("this key is no user's, and has had the time and bytes that such a key gets")
}
