//! The checksummed, versioned wrapping of everything on disk but log records.
//!
//! ```text
//! envelope = "RSTN"  kind:4  version:u32le  length:u64le  body  crc32(all before):u32le
//! ```
//!
//! This layout is the same in every version, so damage is never taken for a newer format.

use std::io;
use std::path::Path;

use bytes::{Buf, Bytes};
use restante_protocol::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::damage;

const VERSION: u32 = 1;
const HEAD_BYTES: usize = 20;
const CHECKSUM_BYTES: usize = 4;

/// What an envelope holds.
#[derive(Clone, Copy)]
pub(super) struct Kind([u8; 8]);

pub(super) const IDENTITY: Kind = Kind(*b"RSTNiden");
pub(super) const KEYS: Kind = Kind(*b"RSTNkeys");
pub(super) const TRUST: Kind = Kind(*b"RSTNtrst");
pub(super) const VOTE: Kind = Kind(*b"RSTNvote");
pub(super) const CHECKPOINT: Kind = Kind(*b"RSTNckpt");
pub(super) const SEGMENT: Kind = Kind(*b"RSTNsegm");
pub(super) const TRAIL: Kind = Kind(*b"RSTNtrai");
pub(super) const TABLE: Kind = Kind(*b"RSTNtabl");

impl Kind {
    /// What goes before and after `body`.
    pub fn around(self, body: &[u8]) -> (Vec<u8>, [u8; CHECKSUM_BYTES]) {
        let head = [&self.0[..], &VERSION.to_le_bytes(), &(body.len() as u64).to_le_bytes()].concat();
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&head);
        hasher.update(body);
        (head, hasher.finalize().to_le_bytes())
    }

    pub fn encode(self, value: &impl Serialize) -> Vec<u8> {
        let body = codec::encode(value);
        let (head, checksum) = self.around(&body);
        [&head[..], &body, &checksum].concat()
    }

    /// The body of the envelope that `bytes` begins with.
    pub fn body(self, file: &Path, bytes: &Bytes) -> io::Result<Bytes> {
        let Some((version, end)) = self.check(bytes) else {
            return Err(damage(file, "a checksum does not match"));
        };
        if version != VERSION {
            return Err(newer(file, version.into(), VERSION.into()));
        }
        Ok(bytes.slice(HEAD_BYTES..end))
    }

    /// The value in the envelope that `bytes` begins with, and the envelope's length.
    pub fn decode<T: DeserializeOwned>(self, file: &Path, bytes: &Bytes) -> io::Result<(T, usize)> {
        let body = self.body(file, bytes)?;
        let value = codec::decode(&body).map_err(|error| damage(file, error))?;
        Ok((value, HEAD_BYTES + body.len() + CHECKSUM_BYTES))
    }

    /// The version, and where the body ends.
    fn check(self, bytes: &[u8]) -> Option<(u32, usize)> {
        let mut head = bytes.get(..HEAD_BYTES)?.strip_prefix(&self.0)?;
        let version = head.get_u32_le();
        let end = usize::try_from(head.get_u64_le()).ok()?.checked_add(HEAD_BYTES)?;
        let (covered, rest) = bytes.split_at_checked(end)?;
        rest.starts_with(&crc32fast::hash(covered).to_le_bytes()).then_some((version, end))
    }
}

pub(super) fn newer(path: &Path, found: u64, known: u64) -> io::Error {
    io::Error::new(
        io::ErrorKind::Unsupported,
        format!("{path:?} has format {found}, and this restante reads format {known}: run a newer restante"),
    )
}
