//! The verifier of exports and proofs.
//!
//! It trusts only its [`Policy`]. What a trail says of its own voters can raise the number of
//! signatures that it needs, but never make a key trusted. It reads an export once, in memory that
//! grows only with the number of subscriptions.

mod content;
mod export;
mod proof;
mod signers;
mod tally;
mod voters;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

pub use content::Payload;
pub use export::verify_export;
pub use proof::verify_proof;

use super::{Checkpoint, Keys, Numbers, Parent, SignedCheckpoint, VerifierKey};
use crate::{Name, PublicKey, Timestamp};

/// How the problem begins when all is well, except that the policy's payload is not there.
pub const NO_SUCH_PAYLOAD: &str = "no event here has this payload";

/// What the auditor brings.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The repositories' keys.
    pub keys: Keys,
    /// The voters that must have signed the checkpoint. By default a majority, and at least 2 unless
    /// there is only one key.
    pub threshold: Option<usize>,
    /// Every ACK of a subscription that is named here must be signed with one of its keys.
    pub signers: Vec<(Name, PublicKey)>,
    /// Every ACK must be signed.
    pub require_signed: bool,
    /// An older checkpoint, which the trail must extend.
    pub since: Option<SignedCheckpoint>,
    /// Some event must have this payload.
    pub payload: Option<Payload>,
}

/// What was proved.
#[derive(Clone, Debug)]
pub struct Verified {
    pub checkpoint: Checkpoint,
    /// The voters that signed it.
    pub signers: Vec<VerifierKey>,
    pub threshold: usize,
    /// How many voters count. A receipt may not say.
    pub voters: Option<usize>,
    /// Changes of voters that a majority of the previous ones signed.
    pub voter_changes: u64,
    /// Records that were pruned before the export's first.
    pub pruned: u64,
    /// Where the generation before ended, on the word of this one's voters.
    pub parent: Option<Parent>,
    /// The times of the first and the last record that were checked.
    pub times: (Timestamp, Timestamp),
    /// The events that the records show to be stored. Of a proof, only its own.
    pub stored: Numbers,
    /// The events whose content was at hand, and is what was stored.
    pub content: Numbers,
    /// The events that have the policy's payload, up to `MAX_PAYLOAD_MATCHES`.
    pub matches: Vec<u64>,
    /// How many events each key has signed as their publisher.
    pub publishers: BTreeMap<PublicKey, u64>,
    pub subscriptions: BTreeMap<Name, Acknowledged>,
    /// Whether the trail ends with the topic's removal.
    pub removed: bool,
}

/// One subscription's ACKs, counted in events. An event that it acknowledged twice counts twice.
#[derive(Clone, Debug, Default)]
pub struct Acknowledged {
    pub signed: u64,
    /// Those among the signed ones whose hashes are pruned or in an earlier generation, so that only
    /// the signature was checked.
    pub unmatched: u64,
    /// On the cluster's word alone.
    pub unsigned: u64,
    pub keys: BTreeSet<PublicKey>,
    /// Whether the policy named its keys. Otherwise only the cluster says whose they are.
    pub pinned: bool,
    pub last: Timestamp,
    /// The first event with the policy's payload that it acknowledged, other than in an unmatched ACK.
    pub matched: Option<u64>,
}

/// Why nothing was proved.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot read `{file}`: {cause}")]
    Unreadable { file: &'static str, cause: io::Error },
    #[error("{}{what}", place(*record, *line))]
    Flaw {
        /// The index of the record at which it showed.
        record: Option<u64>,
        /// That record's line in an export.
        line: Option<u64>,
        what: String,
    },
}

fn place(record: Option<u64>, line: Option<u64>) -> String {
    let line = line.map(|line| format!(" (line {line} of records.jsonl)")).unwrap_or_default();
    record.map(|record| format!("record {record}{line}: ")).unwrap_or_default()
}

pub(super) fn flaw(what: impl Into<String>) -> Problem {
    Problem::Flaw { record: None, line: None, what: what.into() }
}

impl Problem {
    /// The same problem, found at this record and line.
    pub fn at(self, record: u64, line: Option<u64>) -> Self {
        match self {
            Self::Flaw { what, .. } => Self::Flaw { record: Some(record), line, what },
            unreadable => unreadable,
        }
    }
}

/// Fails with this text unless the condition holds.
macro_rules! require {
    ($holds:expr, $($what:tt)+) => {
        if !$holds {
            return Err($crate::trail::verify::flaw(format!($($what)+)));
        }
    };
}
use require;
