//! The event ids of the topic's id window. Only hashes are kept, so every entry has one size.

use std::collections::BTreeMap;

use restante_protocol::Timestamp;
use restante_protocol::batch::EventHash;
use restante_protocol::wire::Published;
use serde::{Deserialize, Serialize};

use crate::limits::{MAX_EXPIRED_PER_COMMAND, MAX_IDS};

/// Half of a BLAKE3 hash.
type Digest = [u8; 16];

fn digest(hash: &EventHash) -> Digest {
    std::array::from_fn(|at| hash[at])
}

/// An event's id and content, hashed.
pub(super) struct Identity {
    id: Digest,
    content: Digest,
}

impl Identity {
    pub fn new(id: &str, event: &EventHash) -> Self {
        Self { id: digest(blake3::hash(id.as_bytes()).as_bytes()), content: digest(event) }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    content: Digest,
    seq: u64,
    time: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Saved")]
pub(super) struct Ids {
    stored: BTreeMap<Digest, Stored>,
    /// By number, which is also by age.
    #[serde(skip)]
    order: BTreeMap<u64, Digest>,
}

#[derive(Deserialize)]
struct Saved(BTreeMap<Digest, Stored>);

impl From<Saved> for Ids {
    fn from(Saved(stored): Saved) -> Self {
        Self { order: stored.iter().map(|(id, stored)| (stored.seq, *id)).collect(), stored }
    }
}

impl Ids {
    /// The answer to an event whose id was stored at or after `horizon`.
    pub fn answer(&self, event: &Identity, horizon: Timestamp) -> Option<Published> {
        let &Stored { content, seq, .. } = self.stored.get(&event.id).filter(|old| old.time >= horizon)?;
        Some(if content == event.content {
            Published::DuplicateId { seq }
        } else {
            Published::ConflictingId { seq }
        })
    }

    pub fn is_full(&self) -> bool {
        self.stored.len() >= MAX_IDS
    }

    pub fn insert(&mut self, event: &Identity, seq: u64, time: Timestamp) {
        if let Some(expired) = self.stored.insert(event.id, Stored { content: event.content, seq, time }) {
            self.order.remove(&expired.seq);
        }
        self.order.insert(seq, event.id);
    }

    /// Frees some of the ids from before `horizon`.
    pub fn expire(&mut self, horizon: Timestamp) {
        for _ in 0..MAX_EXPIRED_PER_COMMAND {
            let Some(oldest) = self.order.first_entry() else { return };
            if self.stored.get(oldest.get()).is_some_and(|stored| stored.time >= horizon) {
                return;
            }
            self.stored.remove(&oldest.remove());
        }
    }
}
