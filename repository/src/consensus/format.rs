//! What the records of a group's log and its checkpoints hold.

use std::collections::BTreeSet;
use std::io;

use bytes::Bytes;
use restante_protocol::{Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::Members;
use crate::ids::MemberId;
use crate::storage::{CheckpointId, Founding, Record, RecordId};

/// Bytes that are decoded without a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Blob(#[serde(with = "codec::shared")] pub Bytes);

/// The body of a record.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Body {
    /// Everything that was waiting at the leader, under one stamp.
    Commands {
        time: Timestamp,
        commands: Vec<Blob>,
    },
    /// A new leader's first record.
    Blank,
    Members(Members),
}

impl Body {
    pub fn encode(&self) -> Bytes {
        let size = if let Self::Commands { commands, .. } = self { size_of_all(commands) } else { 0 };
        encode_sized(self, size)
    }

    /// Whether `encoded` holds commands, without decoding them.
    pub fn has_commands(encoded: &[u8]) -> bool {
        encoded.first() == Some(&0)
    }
}

/// At least the encoded size of `blobs`.
pub(super) fn size_of_all<'a>(blobs: impl IntoIterator<Item = &'a Blob>) -> usize {
    blobs.into_iter().map(|blob| blob.0.len() + 5).sum()
}

/// Encodes into one allocation, given the size of the value's bulk.
pub(super) fn encode_sized(value: &impl Serialize, bulk: usize) -> Bytes {
    let mut out = Vec::with_capacity(bulk + 96);
    codec::encode_into(value, &mut out);
    out.into()
}

pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a Bytes) -> io::Result<T> {
    codec::decode(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// The commands in a record, in order.
pub(crate) fn commands_of(record: &Record) -> io::Result<Vec<Bytes>> {
    Ok(match decode(&record.body)? {
        Body::Commands { commands, .. } => commands.into_iter().map(|blob| blob.0).collect(),
        Body::Blank | Body::Members(_) => Vec::new(),
    })
}

/// The start of a group's log. Every founder writes the same records, so no leader is needed for it.
pub(crate) fn founding(founders: BTreeSet<MemberId>, time: Timestamp, first_command: Bytes) -> Founding {
    let members = Body::Members(Members { voters: vec![founders.clone()], all: founders });
    let commands = Body::Commands { time, commands: vec![Blob(first_command)] };
    let record = |(body, index): (Body, u64)| Record { index, term: 0, leader: 0, body: body.encode() };
    Founding {
        records: [members, commands].into_iter().zip(0..).map(record).collect(),
        ..Founding::default()
    }
}

/// How far a replica has applied its log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub record: Option<RecordId>,
    pub members_record: Option<RecordId>,
    pub members: Members,
    /// The size of all commands up to here.
    pub log_bytes: u64,
}

/// A checkpoint file, which is also what a snapshot sends.
#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub position: Position,
    pub last_seq: u64,
    /// `log_bytes` at the newest checkpoint that began a segment, which may be this one.
    pub boundary_bytes: u64,
    pub state: Blob,
}

impl Checkpoint {
    pub fn id(&self) -> CheckpointId {
        CheckpointId { index: self.position.record.map_or(0, |record| record.index), last_seq: self.last_seq }
    }
}
