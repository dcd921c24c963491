//! The users of a secured cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Name, PasswordHash, PublicKey, Timestamp, TokenHash};

/// One change to a user. A new user has no way to sign in, no group and no right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum UserSetting {
    /// Replaces or removes its key. The old one is retired for good.
    Key(Option<PublicKey>),
    /// Replaces or removes its password.
    Password(Option<PasswordHash>),
    /// Adds a bearer token.
    Token(TokenHash),
    /// Revokes all its bearer tokens.
    NoTokens,
    /// For this long, the first to show the secret makes its own key the user's. `None` withdraws that.
    Invite(Option<(TokenHash, Duration)>),
    /// Puts it into a group.
    Join(Name),
    /// Takes it out of a group.
    Leave(Name),
    /// Whether it administers the cluster and every topic.
    Admin(bool),
    /// Lets it add topics, whose quotas must fit into this many bytes together.
    Allowance(Option<u64>),
}

/// One user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct UserInfo {
    /// Its name.
    pub name: Name,
    /// The key that it signs in with.
    pub key: Option<PublicKey>,
    /// Its earlier keys, oldest first.
    pub retired_keys: Vec<PublicKey>,
    /// Whether it has a password.
    pub password: bool,
    /// How many bearer tokens it has.
    pub tokens: u64,
    /// When its unused invitation expires.
    pub invited_until: Option<Timestamp>,
    /// Its groups, sorted.
    pub groups: Vec<Name>,
    /// Whether it administers the cluster and every topic.
    pub admin: bool,
    /// What its topics may store together. Without one, only an admin may add topics.
    pub allowance: Option<u64>,
}

/// What a user's next key signs, so that nobody can take a key that is somebody else's.
#[doc(hidden)]
pub fn rotation_statement(old: &PublicKey, new: &PublicKey) -> Vec<u8> {
    format!("restante user key rotation 1\n{old}\n{new}\n").into_bytes()
}
