//! How long to keep trying, and how long to pause between tries.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::limits::{MAX_BACKOFF, MIN_BACKOFF, PATIENCE_STEP};

/// A timeout that does not count the time in which this process stood still.
pub(crate) struct Patience {
    timeout: Duration,
    left: Duration,
    charged: Instant,
}

impl Patience {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, left: timeout, charged: Instant::now() }
    }

    pub fn renew(&mut self) {
        *self = Self::new(self.timeout);
    }

    /// Waits until the time is used up. It is safe to cancel.
    pub async fn run_out(&mut self) {
        while !self.left.is_zero() {
            let step = self.left.min(PATIENCE_STEP);
            sleep_until(self.charged + step).await;
            self.left -= step;
            self.charged = Instant::now();
        }
    }
}

/// Pauses of up to a quarter of the outage so far: a short outage is not made much longer, and a
/// long one is met with exponentially fewer tries.
#[derive(Default)]
pub(crate) struct Backoff {
    since: Option<Instant>,
}

impl Backoff {
    /// The pause after a failure at `now`. `jitter` is random, from 0 to 1.
    pub fn pause(&mut self, now: Instant, jitter: f64) -> Duration {
        let Some(since) = self.since else {
            self.since = Some(now);
            return Duration::ZERO;
        };
        ((now - since) / 4).clamp(MIN_BACKOFF, MAX_BACKOFF).mul_f64(0.5 + jitter / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_start_at_nothing_and_grow_with_the_outage() {
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        let mut pause =
            |millis, jitter| backoff.pause(start + Duration::from_millis(millis), jitter).as_millis();
        assert_eq!([0, 1, 400, 4000, 60_000].map(|millis| pause(millis, 1.0)), [0, 10, 100, 1000, 2000]);
        assert_eq!(pause(4000, 0.0), 500);
    }
}
