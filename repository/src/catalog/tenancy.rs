//! What a topic takes of its owner's allowance, and who may see that it exists.

use std::collections::BTreeSet;

use restante_protocol::{Code, Failure, Grantee, TopicSetting};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Catalog, Outcome, TopicEntry};
use crate::ids::UserId;
use crate::topic::{Owner, Principal};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tenancy {
    /// A topic that an admin added has none.
    pub reservation: Option<Reservation>,
    /// Whoever has a grant. This copy follows the topic's log, so that a listing wakes no topic.
    pub audience: BTreeSet<Principal>,
    /// The topic's access version that `audience` shows.
    pub audience_version: u64,
}

/// Bytes of the owner's allowance. They are never fewer than the topic's quota, or than it holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub bytes: u64,
    pub serial: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum TenancyChange {
    /// Comes before the quota changes to `bytes`. An admin may overdraw the allowance.
    Reserve { serial: u64, bytes: u64, by_admin: bool },
    /// Comes after, and leaves only `bytes` reserved, unless another change has begun.
    Release { serial: u64, bytes: u64 },
    /// Brings the audience from version `base` to `version`.
    Audience { base: u64, version: u64, added: Vec<Principal>, removed: Vec<Principal> },
}

/// The quota that `settings` leave, if they name one.
pub(crate) fn quota_in(settings: &[TopicSetting]) -> Option<Option<u64>> {
    settings.iter().rev().find_map(|setting| match setting {
        TopicSetting::Quota(quota) => Some(*quota),
        _ => None,
    })
}

impl TopicEntry {
    pub fn is_owned_by(&self, user: UserId) -> bool {
        self.bundle.owner().is_some_and(|(owner, _)| *owner == user)
    }
}

impl Catalog {
    /// Whether `id` has some right on `topic`, as far as the catalog has heard.
    pub fn shows(&self, topic: &TopicEntry, id: UserId) -> bool {
        let Some(user) = self.users.get(id) else { return false };
        let groups = user.groups.iter().map(|group| (Grantee::Group(group.clone()), None));
        let mut principals = groups.chain([(Grantee::User(user.name.clone()), Some(id))]);
        user.admin || topic.is_owned_by(id) || principals.any(|it| topic.tenancy.audience.contains(&it))
    }

    /// What a new topic of `owner` takes. Without a quota in `settings`, it gets all that is left.
    pub(super) fn new_tenancy(
        &self,
        owner: Option<&Owner>,
        settings: &mut Vec<TopicSetting>,
    ) -> Result<Tenancy, Failure> {
        let is_admin = |id| self.users.get(id).is_some_and(|user| user.admin);
        let mut reservation = None;
        if let Some(owner) = owner.filter(|(id, _)| !is_admin(*id)) {
            let bytes = quota_in(settings).flatten().unwrap_or_else(|| self.allowance_left(owner.0).max(1));
            self.check_allowance(owner, 0, bytes)?;
            settings.retain(|setting| !matches!(setting, TopicSetting::Quota(_)));
            settings.push(TopicSetting::Quota(Some(bytes)));
            reservation = Some(Reservation { bytes, serial: 0 });
        }
        Ok(Tenancy { reservation, ..Tenancy::default() })
    }

    fn allowance_left(&self, user: UserId) -> u64 {
        let owned = self.topics.values().filter(|topic| topic.is_owned_by(user) && !topic.is_removed);
        let allowance = self.users.get(user).and_then(|user| user.allowance).unwrap_or(0);
        owned
            .filter_map(|topic| topic.tenancy.reservation)
            .fold(allowance, |left, it| left.saturating_sub(it.bytes))
    }

    fn check_allowance(&self, (user, name): &Owner, reserved: u64, wanted: u64) -> Result<(), Failure> {
        let most = self.allowance_left(*user).saturating_add(reserved);
        if wanted > most {
            return Err(Code::Quota.because(format!(
                "the allowance of user {name} leaves this topic a quota of at most {most} bytes; lower \
                 the quota of another topic, or ask an admin for a larger allowance"
            )));
        }
        Ok(())
    }

    pub(super) fn change_tenancy(&mut self, topic: Uuid, change: TenancyChange) -> Option<Outcome> {
        let TopicEntry { bundle, tenancy, .. } = self.topics.get(&topic)?;
        if let TenancyChange::Reserve { bytes, by_admin: false, .. } = change
            && let Err(failure) = self.check_allowance(bundle.owner()?, tenancy.reservation?.bytes, bytes)
        {
            return Some(Outcome::Failed(failure));
        }
        let tenancy = &mut self.topics.get_mut(&topic)?.tenancy;
        match change {
            TenancyChange::Reserve { serial, bytes, .. } => {
                let old = tenancy.reservation.as_mut().filter(|old| old.serial + 1 == serial)?;
                *old = Reservation { bytes: old.bytes.max(bytes), serial };
            }
            TenancyChange::Release { serial, bytes } => {
                tenancy.reservation.as_mut().filter(|old| old.serial == serial)?.bytes = bytes;
            }
            TenancyChange::Audience { base, .. } if base != tenancy.audience_version => return None,
            TenancyChange::Audience { version, added, removed, .. } => {
                for principal in &removed {
                    tenancy.audience.remove(principal);
                }
                tenancy.audience.extend(added);
                tenancy.audience_version = version;
            }
        }
        Some(Outcome::Done)
    }
}
