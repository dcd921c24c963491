//! Arithmetic on ranges of event numbers.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use restante_protocol::wire::Seqs;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub(crate) fn count(seqs: &Range<u64>) -> u64 {
    seqs.end.saturating_sub(seqs.start)
}

/// The part of `seqs` within `bounds`, which may be empty.
pub(crate) fn clip(seqs: &Range<u64>, bounds: &Range<u64>) -> Range<u64> {
    seqs.start.max(bounds.start)..seqs.end.min(bounds.end)
}

/// The same numbers in order, each once. No range may be empty.
///
/// Lists from a client go through this, because repeats would multiply the work that they cause.
pub(crate) fn merged(seqs: &[Range<u64>]) -> Seqs {
    seqs.iter().cloned().collect::<RangeSet<u64>>().into_iter().collect()
}

/// Cuts `seqs` wherever `map` changes, and gives each piece with its value.
pub(crate) fn pieces<V: Eq + Clone>(
    map: &RangeMap<u64, V>,
    mut seqs: Range<u64>,
) -> impl Iterator<Item = (Range<u64>, Option<&V>)> {
    let mut entries = map.overlapping(seqs.clone()).peekable();
    std::iter::from_fn(move || {
        if seqs.is_empty() {
            return None;
        }
        let (end, value) = match entries.next_if(|(entry, _)| entry.start <= seqs.start) {
            Some((entry, value)) => (entry.end.min(seqs.end), Some(value)),
            None => (entries.peek().map_or(seqs.end, |(entry, _)| entry.start), None),
        };
        Some((std::mem::replace(&mut seqs.start, end)..end, value))
    })
}

/// For `#[serde(deserialize_with)]`: rangemap's own decoder panics at an empty range.
pub(crate) fn decode_set<'de, K, D>(from: D) -> Result<RangeSet<K>, D::Error>
where
    K: Deserialize<'de> + Ord + Clone,
    D: Deserializer<'de>,
{
    Vec::<(K, K)>::deserialize(from)?.into_iter().map(filled).collect()
}

/// The same for a map.
pub(crate) fn decode_map<'de, V, D>(from: D) -> Result<RangeMap<u64, V>, D::Error>
where
    V: Deserialize<'de> + Eq + Clone,
    D: Deserializer<'de>,
{
    let entries = Vec::<((u64, u64), V)>::deserialize(from)?;
    entries.into_iter().map(|(ends, value)| filled(ends).map(|range| (range, value))).collect()
}

fn filled<K: Ord, E: Error>((start, end): (K, K)) -> Result<Range<K>, E> {
    if start < end { Ok(start..end) } else { Err(E::custom("a range is empty")) }
}
