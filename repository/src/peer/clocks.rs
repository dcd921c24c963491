//! Which time to believe when the repositories' clocks differ.

use restante_protocol::Timestamp;
use tokio::time::Instant;

use crate::limits::{CLOCK_LEAP_DOUBT, MAX_CLOCK_LEAP, MAX_CLOCK_SKEW};

/// The last time that was compared with another clock. It stands in for the others while none is in
/// reach, because what a leader stamps just after it is cut off may still be committed later.
#[derive(Default)]
pub(super) struct Agreement(Option<(Timestamp, Instant)>);

impl Agreement {
    pub fn read(&mut self, own: Timestamp, others: Vec<Timestamp>, now: Instant) -> Timestamp {
        if others.is_empty() {
            return agreed(own, Vec::from_iter(self.0.map(|(time, then)| time.plus(now - then))));
        }
        self.0.insert((agreed(own, others), now)).0
    }
}

/// `own`, unless it is far from the median. Of two middle clocks the earlier counts, because a
/// topic's time never runs backwards and a late stamp expires nothing.
fn agreed(own: Timestamp, mut others: Vec<Timestamp>) -> Timestamp {
    others.push(own);
    others.sort_unstable();
    let median = others[(others.len() - 1) / 2];
    if own.since(median).max(median.since(own)) > MAX_CLOCK_SKEW { median } else { own }
}

/// The time by which events expire. A lone repository has no other clock to outvote its own, so it
/// checks it against monotonic time, and does not follow a leap ahead until that has lasted.
pub(super) struct ExpiryClock {
    believed: (Timestamp, Instant),
    doubted_since: Option<Instant>,
}

impl ExpiryClock {
    pub fn new(wall: Timestamp, now: Instant) -> Self {
        Self { believed: (wall, now), doubted_since: None }
    }

    pub fn read(&mut self, wall: Timestamp, now: Instant, is_alone: bool) -> Timestamp {
        let steady = self.believed.0.plus(now - self.believed.1);
        let leap = wall.since(steady);
        if is_alone && leap > MAX_CLOCK_LEAP {
            let since = self.doubted_since.get_or_insert_with(|| {
                let (leap, minutes) = (leap.as_secs(), CLOCK_LEAP_DOUBT.as_secs() / 60);
                tracing::warn!(
                    "the clock has leapt {leap} s ahead; if that is wrong, set it back within {minutes} \
                     minutes, or --max-age drops events by it"
                );
                now
            });
            if now - *since < CLOCK_LEAP_DOUBT {
                return steady;
            }
        }
        *self = Self::new(wall, now);
        wall
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_lone_clock_that_leaps_is_believed_only_once_the_leap_has_lasted() {
        const YEAR: u64 = 31_536_000;
        let (start, doubt) = (Instant::now(), CLOCK_LEAP_DOUBT.as_secs());
        let at = |seconds: u64| Timestamp::from_micros(seconds * 1_000_000);
        let mut clock = ExpiryClock::new(at(0), start);
        let mut read =
            |wall, elapsed, is_alone| clock.read(at(wall), start + Duration::from_secs(elapsed), is_alone);
        assert_eq!(read(30, 10, true), at(30), "a small step");
        assert_eq!(read(YEAR, 20, true), at(40));
        assert_eq!(read(50, 30, true), at(50), "it is set back");
        assert_eq!(read(YEAR, 40, true), at(60));
        assert_eq!(read(YEAR + doubt - 1, 39 + doubt, true), at(59 + doubt));
        assert_eq!(read(YEAR + doubt, 40 + doubt, true), at(YEAR + doubt));
        assert_eq!(read(2 * YEAR, 41 + doubt, false), at(2 * YEAR), "others agree");
    }

    #[test]
    fn one_wrong_clock_is_outvoted() {
        let at = |seconds: u64| Timestamp::from_micros(seconds * 1_000_000);
        assert_eq!(agreed(at(100), vec![]), at(100));
        assert_eq!(agreed(at(100), vec![at(101), at(102)]), at(100));
        assert_eq!(agreed(at(100), vec![at(9000), at(101)]), at(100));
        assert_eq!(agreed(at(9000), vec![at(100), at(101)]), at(101));
        assert_eq!(agreed(at(1), vec![at(100), at(101)]), at(100));
        assert_eq!(agreed(at(9000), vec![at(100)]), at(100));
    }
}
