//! Times to acknowledge, to two digits. It stays small enough to keep for each of many subscriptions.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Waits {
    /// Events by microseconds, rounded up.
    counts: BTreeMap<u64, u64>,
    longest: Duration,
}

impl Waits {
    pub fn add(&mut self, wait: Duration, events: u64) {
        let micros = u64::try_from(wait.as_micros()).unwrap_or(u64::MAX);
        let step = 10u64.pow(micros.max(10).ilog10() - 1);
        let count = self.counts.entry(micros.div_ceil(step).saturating_mul(step)).or_default();
        (*count, self.longest) = (count.saturating_add(events), self.longest.max(wait));
    }

    /// The time within which this many of a hundred were acknowledged.
    pub fn percentile(&self, percent: u8) -> Option<Duration> {
        let total: u128 = self.counts.values().copied().map(u128::from).sum();
        let mut seen = 0;
        let (micros, _) = self.counts.iter().find(|(_, count)| {
            seen += u128::from(**count);
            seen * 100 >= total * u128::from(percent)
        })?;
        Some(Duration::from_micros(*micros).min(self.longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_rounded_up_and_the_longest_is_exact() {
        let mut waits = Waits::default();
        assert_eq!(waits.percentile(50), None);
        for (micros, events) in [(0, 1), (1234, 49), (20_000, 49), (987_654, 1)] {
            waits.add(Duration::from_micros(micros), events);
        }
        assert_eq!(
            [1, 50, 99, 100].map(|percent| waits.percentile(percent).unwrap().as_micros()),
            [0, 1300, 20_000, 987_654]
        );
    }
}
