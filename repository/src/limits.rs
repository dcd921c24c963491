//! The limits and intervals inside a repository, each with its reason.

pub(crate) const KIB: usize = 1024;
pub(crate) const MIB: usize = 1024 * KIB;

// Storage and index

// Topics and delivery

// Gateway

// Peers, consensus and bundles

/// Bytes that may wait unsent in a socket. A heartbeat is never behind more than this.
pub(crate) const SOCKET_UNSENT_BYTES: u32 = 256 * KIB as u32;
/// Leaves most of a disk and a link to the writes that clients wait for.
pub(crate) const DEFAULT_CATCH_UP_RATE: u64 = 64 * MIB as u64;
/// A restart reads about this much of each topic, and retention frees the disk in these steps.
pub(crate) const DEFAULT_SEGMENT_BYTES: u64 = 32 * MIB as u64;
