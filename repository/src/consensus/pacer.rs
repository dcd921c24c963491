//! A rate in bytes, shared by many senders.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) struct Pacer {
    bytes_per_second: u64,
    free_at: Mutex<Instant>,
}

impl Pacer {
    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1), free_at: Mutex::new(Instant::now()) }
    }

    /// Waits for the turn to send `bytes`.
    pub(super) async fn admit(&self, bytes: usize) {
        let now = Instant::now();
        let turn = {
            let mut free_at = self.free_at.lock();
            let turn = now.max(*free_at);
            *free_at = turn + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
            turn
        };
        if turn > now {
            tokio::time::sleep_until(turn).await;
        }
    }
}
