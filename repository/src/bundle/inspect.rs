//! What a member reports about itself, so that a bundle can be listed and compared.

use std::ops::Range;

use restante_protocol::{Failure, codec};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Member;
use crate::limits::{APPEND_BYTES, BRIEF_BARRIER, DIGEST_BYTES};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub term: u64,
    pub leading: bool,
    /// Whether it has everything that was confirmed before it was asked.
    pub current: bool,
    pub first_seq: u64,
    pub last_seq: u64,
    /// The applied index and a hash of the state there, if that was asked for.
    pub fingerprint: Option<(Option<u64>, [u8; 32])>,
    /// The damage that it runs with.
    pub scars: Vec<String>,
}

/// A hash of whole batches, with their numbers, times and publishers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub seqs: Range<u64>,
    pub hash: [u8; 32],
}

impl Member {
    pub async fn status(&self, with_fingerprint: bool) -> Status {
        let patience = if with_fingerprint { 4 * BRIEF_BARRIER } else { BRIEF_BARRIER };
        let current =
            self.group.has_quorum() && matches!(timeout(patience, self.barrier()).await, Ok(Ok(())));
        let progress = *self.progress().borrow();
        Status {
            term: self.group.view().borrow().term,
            leading: self.group.is_leading() && self.group.has_quorum(),
            current,
            first_seq: progress.first_seq,
            last_seq: progress.last_seq,
            fingerprint: with_fingerprint.then(|| self.group.replica().fingerprint()),
            scars: Vec::new(),
        }
    }

    /// Reads and hashes the start of `seqs`. Members with equal content stop at the same place.
    pub async fn digest(&self, seqs: Range<u64>) -> Result<Digest, Failure> {
        let (mut hasher, mut covered) = (blake3::Hasher::new(), None::<Range<u64>>);
        'reading: loop {
            let next = covered.as_ref().map_or(seqs.start, |covered| covered.end);
            let runs = self.read(next..seqs.end, APPEND_BYTES).await?;
            if runs.is_empty() || covered.as_ref().is_some_and(|covered| runs[0].seq != covered.end) {
                break;
            }
            for run in runs {
                hasher.update(&codec::encode(&(run.seq, run.time, &run.publisher, run.counter)));
                hasher.update(run.batch.as_bytes());
                covered = Some(covered.map_or(run.seq, |covered| covered.start)..run.seqs().end);
                if hasher.count() >= DIGEST_BYTES as u64 {
                    break 'reading;
                }
            }
        }
        Ok(Digest { seqs: covered.unwrap_or(seqs.end..seqs.end), hash: hasher.finalize().into() })
    }
}
