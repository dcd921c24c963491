//! Why a request failed, sorted by what the caller can do about it.

use serde::{Deserialize, Serialize};

/// The kind of a [`Failure`]. Only [`Code::Unknown`] leaves open whether the request took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Code {
    /// A name, setting or event is malformed.
    Invalid,
    /// An input or a count is past a named limit.
    OverLimit,
    /// The other end broke the protocol.
    Protocol,
    /// No topic has this name.
    NoSuchTopic,
    /// The topic was removed or restored. A topic of the same name holds other events.
    TopicGone,
    /// No subscription, publisher, repository or member has this name.
    NotFound,
    /// The name is taken.
    Exists,
    /// The request contradicts what is stored, such as another filter or other content under one id.
    Conflict,
    /// Another instance took the session over. This is final.
    Fenced,
    /// The topic's quota is used up.
    Quota,
    /// The request would endanger data or break a rule that an admin set.
    Refused,
    /// This repository cannot serve now. Try again, here or elsewhere.
    Unavailable,
    /// The request may or may not have taken effect.
    Unknown,
    /// A repository's disk is full, failing or damaged.
    Storage,
    /// The caller is not a user, or lacks the right. Trying again does not help.
    Denied,
    /// An event does not bear the signature that its reader asked for.
    Unverified,
    /// A disk that the events need has only its reserve left. Trying again helps once there is room.
    DiskFull,
}

/// A failed request: its kind, and a sentence that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// What the caller can do about it.
    pub code: Code,
    /// The cause and, where there is one, the next step.
    pub message: String,
}

impl Failure {
    /// A failure of the given kind.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl Code {
    /// A failure of this kind.
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure::new(self, message)
    }
}
