//! The keys of a cluster, and how a repository shows that one of them is its own.

use std::collections::BTreeMap;
use std::fmt;

use restante_protocol::limits::MAX_PINS;
use restante_protocol::{PublicKey, SecretKey, Signature};
use serde::{Deserialize, Serialize};

use crate::ids::RepositoryId;

/// The part of the catalog that decides whom to believe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// Rises with each change.
    pub version: u64,
    pub members: BTreeMap<RepositoryId, PublicKey>,
    /// The highest id that was ever given.
    pub last: RepositoryId,
    /// Oldest first. An open cluster has none.
    pub pins: Vec<PublicKey>,
}

/// What the other repository has proved on one connection.
#[derive(Clone, Debug)]
pub(crate) struct Badge {
    pub key: PublicKey,
    /// Unchecked. They serve a roster that is older than a rotation.
    pub successions: Vec<Succession>,
    /// The id of the join token that it has.
    pub token: Option<PublicKey>,
}

/// An earlier key's word for a repository's present one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Succession {
    earlier: PublicKey,
    signature: Signature,
}

impl Succession {
    pub(super) fn new(earlier: &SecretKey, present: &PublicKey) -> Self {
        Self { earlier: earlier.public(), signature: earlier.sign(&succession_statement(present)) }
    }
}

fn succession_statement(present: &PublicKey) -> Vec<u8> {
    format!("restante link key succession 1\n{present}\n").into_bytes()
}

impl Roster {
    pub fn member(&self, badge: &Badge) -> Option<RepositoryId> {
        let owner = |key| self.members.iter().find(|(_, listed)| **listed == key).map(|(id, _)| *id);
        let predecessor = |it: &Succession| {
            owner(it.earlier)
                .filter(|_| it.earlier.verifies(&succession_statement(&badge.key), &it.signature))
        };
        owner(badge.key).or_else(|| badge.successions.iter().find_map(predecessor))
    }

    pub fn has_removed(&self, repository: RepositoryId) -> bool {
        repository <= self.last && !self.members.contains_key(&repository)
    }
}

/// A roster, and the secrets of pins.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Knowledge {
    pub roster: Roster,
    /// Oldest first. A secret is saved before the catalog is asked to take its pin.
    secrets: Vec<(PublicKey, [u8; 32])>,
}

impl Knowledge {
    pub fn of_roster(roster: Roster) -> Self {
        Self { roster, secrets: Vec::new() }
    }

    pub fn of_cluster_key(key: &SecretKey) -> Self {
        Self { roster: Roster::default(), secrets: vec![(key.public(), *key.seed())] }
    }

    pub fn secret_of(&self, pin: &PublicKey) -> Option<SecretKey> {
        let (_, seed) = self.secrets.iter().find(|(public, _)| public == pin)?;
        Some(SecretKey::from_seed(seed)).filter(|secret| secret.public() == *pin)
    }

    pub(super) fn held_pins(&self) -> impl Iterator<Item = PublicKey> {
        self.roster.pins.iter().copied().filter(|pin| self.holds(pin))
    }

    fn holds(&self, pin: &PublicKey) -> bool {
        self.secrets.iter().any(|(public, _)| public == pin)
    }

    /// Without the secrets of pins that the roster lacks: those who may have them are not known yet.
    pub(super) fn published(&self) -> Self {
        let mut published = self.clone();
        published.secrets.retain(|(pin, _)| self.roster.pins.contains(pin));
        published
    }

    /// Returns whether anything was new.
    pub(super) fn merge(&mut self, news: Self) -> bool {
        let mut changed = news.roster.version > self.roster.version;
        if changed {
            self.roster = news.roster;
        }
        for secret in news.secrets {
            if !self.holds(&secret.0) {
                self.secrets.push(secret);
                changed = true;
            }
        }
        while self.secrets.len() > 2 * MAX_PINS
            && let Some(unused) = self.secrets.iter().position(|(pin, _)| !self.roster.pins.contains(pin))
        {
            self.secrets.remove(unused);
        }
        changed
    }
}

impl fmt::Debug for Knowledge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Knowledge").field("roster", &self.roster).finish_non_exhaustive()
    }
}
