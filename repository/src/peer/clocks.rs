//! Which time to believe when the repositories' clocks differ.

use restante_protocol::Timestamp;
use tokio::time::Instant;

use crate::limits::MAX_CLOCK_SKEW;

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

#[cfg(test)]
mod tests {
    use super::*;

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
