//! Sets of event numbers.

use std::fmt;
use std::ops::Range;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Event numbers, as rising ranges that neither touch nor overlap, so that a set has one spelling.
/// Written down, a range includes both its ends: `[[1,5],[7,7]]` in JSON, and `1-5,7` as text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Numbers(Vec<Range<u64>>);

impl Numbers {
    /// The ranges, which here exclude their end.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|seqs| seqs.end - seqs.start).sum()
    }

    /// How many numbers come before `seq`, if it is one of them.
    pub fn position(&self, seq: u64) -> Option<u64> {
        let at = self.0.iter().position(|seqs| seqs.contains(&seq))?;
        Some(self.0[..at].iter().map(|seqs| seqs.end - seqs.start).sum::<u64>() + (seq - self.0[at].start))
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.0.iter().any(|seqs| seqs.contains(&seq))
    }
}

/// Takes ranges in any order, and leaves out the number 0.
impl FromIterator<Range<u64>> for Numbers {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let ranges = ranges.into_iter().map(|seqs| seqs.start.max(1)..seqs.end);
        let mut ranges: Vec<_> = ranges.filter(|seqs| !seqs.is_empty()).collect();
        ranges.sort_by_key(|seqs| seqs.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl From<Range<u64>> for Numbers {
    fn from(seqs: Range<u64>) -> Self {
        std::iter::once(seqs).collect()
    }
}

impl From<&[Range<u64>]> for Numbers {
    fn from(ranges: &[Range<u64>]) -> Self {
        ranges.iter().cloned().collect()
    }
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, seqs) in self.0.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { "," }, seqs.start)?;
            if seqs.end - seqs.start > 1 {
                write!(f, "-{}", seqs.end - 1)?;
            }
        }
        Ok(())
    }
}

impl Serialize for Numbers {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.iter().map(|seqs| (seqs.start, seqs.end - 1)))
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let pairs = Vec::<(u64, u64)>::deserialize(from)?;
        let numbers: Self = pairs.iter().map(|&(first, last)| first..last.saturating_add(1)).collect();
        if !numbers.0.iter().map(|seqs| (seqs.start, seqs.end - 1)).eq(pairs) {
            return Err(D::Error::custom("ranges of events must rise from 1, and neither touch nor overlap"));
        }
        Ok(numbers)
    }
}
