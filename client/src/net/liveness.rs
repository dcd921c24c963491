//! Whether a connection is alive, and how far away its other end is.
//!
//! Silence is counted in ticks, not by the clock, so a stall of this process costs one tick.

use std::time::Duration;

use restante_protocol::limits::PING_INTERVAL;

use crate::limits::{BUSY_BYTES, ROUND_TRIP_SAMPLES, SILENCE};

pub(super) struct Liveness {
    silence: Duration,
    samples: [Duration; ROUND_TRIP_SAMPLES],
    /// Bytes moved in the last tick, and in this one.
    traffic: [usize; 2],
}

impl Liveness {
    pub fn new(round_trip: Duration) -> Self {
        Self { silence: Duration::ZERO, samples: [round_trip; ROUND_TRIP_SAMPLES], traffic: [0; 2] }
    }

    pub fn round_trip(&self) -> Duration {
        self.samples.into_iter().min().unwrap_or_default()
    }

    /// The other end sent bytes, or took bytes that had to wait for it.
    pub fn heard(&mut self) {
        self.silence = Duration::ZERO;
    }

    pub fn moved(&mut self, bytes: usize) {
        self.traffic[1] = self.traffic[1].saturating_add(bytes);
    }

    /// A busy connection must not look distant, or its sessions would chase idle ones in circles.
    pub fn sample(&mut self, round_trip: Duration) {
        let is_busy = self.traffic.iter().any(|&bytes| bytes > BUSY_BYTES);
        if !is_busy || round_trip < self.round_trip() {
            self.samples.rotate_right(1);
            self.samples[0] = round_trip;
        }
    }

    /// One ping interval has passed. Returns whether the connection still counts as alive.
    pub fn tick(&mut self) -> bool {
        self.traffic = [self.traffic[1], 0];
        self.silence += PING_INTERVAL;
        self.silence <= SILENCE + 4 * self.samples.into_iter().max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks_survived(round_trip: Duration) -> usize {
        let mut liveness = Liveness::new(round_trip);
        (0..100).take_while(|_| liveness.tick()).count()
    }

    #[test]
    fn a_slow_link_is_given_longer() {
        assert_eq!(ticks_survived(Duration::from_millis(1)), 2);
        assert_eq!(ticks_survived(Duration::from_secs(1)), 6);
    }

    #[test]
    fn only_quiet_pings_make_a_repository_look_further_away() {
        let (near, far) = (Duration::from_millis(1), Duration::from_millis(300));
        for (traffic, expected) in [(BUSY_BYTES + 1, near), (100, far)] {
            let mut liveness = Liveness::new(near);
            for _ in 0..ROUND_TRIP_SAMPLES {
                assert_eq!(liveness.round_trip(), near);
                liveness.moved(traffic);
                liveness.tick();
                liveness.sample(far);
            }
            assert_eq!(liveness.round_trip(), expected);
        }
    }
}
