//! Which time to believe when the repositories' clocks differ.

use restante_protocol::Timestamp;

use crate::limits::MAX_CLOCK_SKEW;

/// `own`, unless it is far from the median. Of two middle clocks the earlier counts, because a
/// topic's time never runs backwards and a late stamp expires nothing.
pub(super) fn agreed(own: Timestamp, mut others: Vec<Timestamp>) -> Timestamp {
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
