//! Checks of events' hashes and content against the `stored` records.

use bytes::Bytes;

use super::{Problem, require};
use crate::Event;
use crate::batch::Batch;
use crate::trail::{Digest, EventHashes, Stored, digest_of};

/// A payload to look for.
#[derive(Clone, Debug)]
pub struct Payload {
    bytes: Bytes,
    hash: Digest,
    /// The hash of a batch that holds nothing else, not even a subject.
    alone: Digest,
    /// That batch's digest.
    alone_digest: Digest,
}

impl Payload {
    pub fn new(bytes: Bytes) -> Self {
        let alone = Batch::from_iter([&Event::new(bytes.clone())]);
        let alone_digest = digest_of(EventHashes::of_batch(&alone).map(|event| event.event()));
        Self { hash: Digest::of(&bytes), alone: Digest::of(alone.as_bytes()), alone_digest, bytes }
    }

    pub fn is(&self, payload: &[u8]) -> bool {
        self.bytes == payload
    }

    pub fn has_hashes(&self, event: &EventHashes) -> bool {
        self.hash == event.payload
    }

    /// Whether the batch is one event with only this payload, which an ordinary trail can tell.
    ///
    /// Signatures are over the digest, so a record whose two hashes disagree holds no such batch.
    pub fn is_all_of(&self, stored: &Stored) -> bool {
        stored.batch_hash == Some(self.alone)
            && stored.count == 1
            && stored.digest.is_none_or(|digest| digest == self.alone_digest)
    }
}

pub(super) fn check_hashes(stored: &Stored, events: impl Iterator<Item = Digest>) -> Result<(), Problem> {
    require!(stored.digest == Some(digest_of(events)), "its digest is not that of its events' hashes");
    Ok(())
}

pub(super) fn check_batch(stored: &Stored, batch: &Batch) -> Result<(), Problem> {
    let is_same = stored.count == batch.count() && stored.batch_hash == Some(Digest::of(batch.as_bytes()));
    require!(is_same, "events {} to {} are not the ones that were stored", stored.seq, stored.seqs().end - 1);
    match stored.digest {
        Some(_) => check_hashes(stored, EventHashes::of_batch(batch).map(|event| event.event())),
        None => Ok(()),
    }
}
