//! One user's row.

use std::collections::BTreeSet;

use restante_protocol::limits::{MAX_GROUPS, MAX_INVITE_LIFETIME, MAX_TOKENS};
use restante_protocol::{
    Code, Failure, Name, PasswordHash, PublicKey, Timestamp, TokenHash, UserInfo, UserSetting,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::limits::MAX_RETIRED_KEYS;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub name: Name,
    /// The request that made it, so that a repeat is not taken for a second user.
    pub(super) request: Uuid,
    pub key: Option<PublicKey>,
    pub retired_keys: Vec<PublicKey>,
    pub password: Option<PasswordHash>,
    pub tokens: BTreeSet<TokenHash>,
    pub invite: Option<Invite>,
    pub groups: BTreeSet<Name>,
    pub admin: bool,
    pub allowance: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invite {
    pub secret: TokenHash,
    pub expires: Timestamp,
    /// The key that took it up. That key may show it again.
    pub used_by: Option<PublicKey>,
}

impl User {
    /// The row with `settings` applied.
    pub(super) fn with(mut self, settings: &[UserSetting], now: Timestamp) -> Result<Self, Failure> {
        settings.iter().try_for_each(|setting| self.set(setting, now))?;
        let name = &self.name;
        if self.groups.len() > MAX_GROUPS {
            return Err(Code::OverLimit.because(format!("user {name} may be in at most {MAX_GROUPS} groups")));
        }
        if self.tokens.len() > MAX_TOKENS {
            return Err(Code::OverLimit.because(format!(
                "a user has at most {MAX_TOKENS} tokens; `restante user edit {name} --no-tokens` revokes them"
            )));
        }
        Ok(self)
    }

    fn set(&mut self, setting: &UserSetting, now: Timestamp) -> Result<(), Failure> {
        match setting {
            UserSetting::Key(key) => self.set_key(*key)?,
            UserSetting::Password(hash) => self.password.clone_from(hash),
            UserSetting::Token(hash) => drop(self.tokens.insert(*hash)),
            UserSetting::NoTokens => self.tokens.clear(),
            UserSetting::Invite(Some((_, lifetime))) if *lifetime > MAX_INVITE_LIFETIME => {
                let days = MAX_INVITE_LIFETIME.as_secs() / (24 * 60 * 60);
                return Err(Code::OverLimit.because(format!("an invitation lasts at most {days} days")));
            }
            // A repeat must not open it again.
            UserSetting::Invite(Some((secret, _)))
                if self.invite.is_some_and(|old| old.secret == *secret) => {}
            UserSetting::Invite(invite) => {
                self.invite = invite.map(|(secret, lifetime)| Invite {
                    secret,
                    expires: now.plus(lifetime),
                    used_by: None,
                });
            }
            UserSetting::Join(group) => drop(self.groups.insert(group.clone())),
            UserSetting::Leave(group) => drop(self.groups.remove(group)),
            UserSetting::Admin(admin) => self.admin = *admin,
            UserSetting::Allowance(Some(0)) => {
                return Err(Code::Invalid.because("an allowance must be above zero"));
            }
            UserSetting::Allowance(bytes) => self.allowance = *bytes,
            _ => return Err(Code::Invalid.because("this repository does not know that setting; upgrade it")),
        }
        Ok(())
    }

    pub(super) fn set_key(&mut self, key: Option<PublicKey>) -> Result<(), Failure> {
        if key.is_some_and(|key| self.retired_keys.contains(&key)) {
            let name = &self.name;
            return Err(Code::Refused.because(format!("user {name} has retired that key; use a new one")));
        }
        if key != self.key {
            self.retired_keys.extend(std::mem::replace(&mut self.key, key));
            self.retired_keys.drain(..self.retired_keys.len().saturating_sub(MAX_RETIRED_KEYS));
        }
        Ok(())
    }

    /// The row once `key` has taken up its invitation.
    pub fn accept(mut self, secret: TokenHash, key: PublicKey, now: Timestamp) -> Result<Self, Failure> {
        let why = match self.invite.as_mut().filter(|invite| invite.secret == secret) {
            None => "was withdrawn",
            Some(invite) if invite.used_by == Some(key) && self.key == Some(key) => return Ok(self),
            Some(invite) if invite.used_by.is_some() => "has been used",
            Some(invite) if invite.expires < now => "has expired",
            Some(invite) => {
                invite.used_by = Some(key);
                return self.set_key(Some(key)).map(|()| self);
            }
        };
        Err(Code::Denied.because(format!("the invitation {why}; ask an admin for another")))
    }

    pub(super) fn all_keys(&self) -> impl Iterator<Item = &PublicKey> {
        self.key.iter().chain(&self.retired_keys)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &TokenHash> {
        self.tokens.iter().chain(self.invite.iter().map(|invite| &invite.secret))
    }

    /// Whether it is an admin that has a way to sign in.
    pub(super) fn can_administer(&self) -> bool {
        self.admin && (self.key.is_some() || self.password.is_some() || !self.tokens.is_empty())
    }

    pub fn info(&self) -> UserInfo {
        let mut info = UserInfo::default();
        info.name = self.name.clone();
        info.key = self.key;
        info.retired_keys = self.retired_keys.clone();
        info.password = self.password.is_some();
        info.tokens = self.tokens.len() as u64;
        info.invited_until =
            self.invite.filter(|invite| invite.used_by.is_none()).map(|invite| invite.expires);
        info.groups = self.groups.iter().cloned().collect();
        info.admin = self.admin;
        info.allowance = self.allowance;
        info
    }
}
