//! The size of a shared subscriber's window, which follows the speed of its program.
//!
//! A small window costs a fast worker a round trip every few events. A large one lets a slow worker
//! sit on events that others could take.

use tokio::time::Instant;

use crate::limits::{MAX_SHARED_PREFETCH_EVENTS, SHARED_PREFETCH_EVENTS, SHARED_PREFETCH_TIME};

pub(super) struct Appetite {
    window: u32,
    /// Events taken since the window was last fitted, and when the first of them was.
    taken: u32,
    since: Option<Instant>,
}

impl Appetite {
    pub fn new() -> Self {
        Self { window: SHARED_PREFETCH_EVENTS, taken: 0, since: None }
    }

    /// Counts one event, and returns the window. That is fitted each time half of it is taken.
    pub fn take(&mut self, now: impl Fn() -> Instant) -> u32 {
        let since = *self.since.get_or_insert_with(&now);
        self.taken += 1;
        if self.taken >= self.window / 2 {
            let now = now();
            let wanted =
                SHARED_PREFETCH_TIME.as_micros() * u128::from(self.taken) / (now - since).as_micros().max(1);
            let most = (2 * self.window).min(MAX_SHARED_PREFETCH_EVENTS);
            let window = wanted.clamp(SHARED_PREFETCH_EVENTS.into(), most.into()) as u32;
            *self = Self { window, taken: 0, since: Some(now) };
        }
        self.window
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_window_holds_a_tenth_of_a_second_within_its_limits() {
        let (mut appetite, mut now) = (Appetite::new(), Instant::now());
        for (micros_each, expected) in [(0, 8192), (1000, 100), (1_000_000, 32), (100, 1000)] {
            let windows = (0..20_000).map(|_| {
                now += Duration::from_micros(micros_each);
                appetite.take(|| now)
            });
            assert_eq!(windows.fold(0, |_, window| window), expected);
        }
    }
}
