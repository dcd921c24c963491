//! What a machine keeps beside its state, and a snapshot is no use without.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::BoxFuture;

/// A list that only grows, and is the same on every member. It may be too large to send whole, so a
/// member that needs a snapshot first gets the entries that it lacks, in parts.
pub(crate) trait Annex: Send + Sync {
    fn length(&self) -> u64;
    /// Its length when the machine had this state.
    fn needed_by(&self, state: &Bytes) -> io::Result<u64>;
    /// A part that brings a member of length `wanted.start` further.
    fn part(&self, wanted: Range<u64>) -> BoxFuture<'_, io::Result<Bytes>>;
    /// Takes what fits of another member's part.
    fn take(&self, part: Bytes) -> BoxFuture<'_, io::Result<()>>;
    /// Checks that it agrees with the state after the record at `index`, and makes it durable.
    fn secure(&self, index: u64, state: Bytes) -> BoxFuture<'_, io::Result<()>>;
}
