//! The catalog's users. Their grants are in the topics.
//!
//! - An id is never used again, so a user that is made anew under an old name inherits nothing.
//! - A key, even a retired one, and a secret each belong to one user.
//! - Once there is an admin that can sign in, there always is one.
//! - A refused change changes nothing.

#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::ops::Bound;

use restante_protocol::access::Credential;
use restante_protocol::{Code, Failure, Name, PublicKey, Timestamp, TokenHash, UserSetting};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::user::User;
use crate::ids::UserId;
use crate::limits::MAX_USERS;

/// `now` is the cluster's time when the change was proposed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum UserChange {
    /// Adds all of them or none.
    Add {
        request: Uuid,
        users: Vec<(Name, Vec<UserSetting>)>,
        now: Timestamp,
    },
    Edit {
        user: UserId,
        settings: Vec<UserSetting>,
        now: Timestamp,
    },
    Remove {
        user: UserId,
    },
    /// Takes up an invitation.
    Accept {
        user: UserId,
        secret: TokenHash,
        key: PublicKey,
        now: Timestamp,
    },
    /// Replaces the key, unless it has been replaced meanwhile.
    Rotate {
        user: UserId,
        old: PublicKey,
        new: PublicKey,
    },
    /// Adds users from a backup under their old ids, but for those whose name or key is taken.
    Restore(Vec<(UserId, User)>),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Saved")]
pub(crate) struct Users {
    last_id: u64,
    rows: BTreeMap<UserId, User>,
    #[serde(skip)]
    names: BTreeMap<Name, UserId>,
    #[serde(skip)]
    keys: BTreeMap<PublicKey, UserId>,
    #[serde(skip)]
    secrets: BTreeMap<TokenHash, UserId>,
}

#[derive(Deserialize)]
struct Saved(u64, BTreeMap<UserId, User>);

impl From<Saved> for Users {
    fn from(Saved(last_id, rows): Saved) -> Self {
        let mut users = Self { last_id, ..Self::default() };
        rows.into_iter().for_each(|(id, user)| users.insert(id, user));
        users
    }
}

impl Users {
    pub fn get(&self, id: UserId) -> Option<&User> {
        self.rows.get(&id)
    }

    pub fn named(&self, name: &Name) -> Result<(UserId, &User), Failure> {
        self.row(self.names.get(name)).ok_or_else(|| {
            Code::NotFound.because(format!("no user is named {name}; `restante user ls` lists them"))
        })
    }

    /// The failure of anything about users in a cluster that has none.
    pub fn absent() -> Failure {
        Code::Refused.because(
            "this cluster is open, so it has no users and no grants; `restante cluster secure` changes that",
        )
    }

    /// The user whose `credential` is, now.
    pub fn holding(&self, credential: &Credential) -> Result<(UserId, &User), Failure> {
        let found = match credential {
            Credential::Key(key) => self.with_key(key),
            Credential::Token(hash) => self.with_secret(hash).filter(|(_, user)| user.tokens.contains(hash)),
            Credential::Password { user, salt } => self
                .named(user)
                .ok()
                .filter(|(_, user)| user.password.as_ref().is_some_and(|it| it.salt() == *salt)),
        };
        found.ok_or_else(|| {
            let why = match credential {
                Credential::Key(key) if self.ever_with_key(key).is_some() => {
                    format!("the key {key} was replaced; use the new one")
                }
                Credential::Key(key) => {
                    format!("the key {key} is no user's; ask an admin for `restante user invite`")
                }
                Credential::Token(_) => {
                    "the token is unknown or revoked; ask an admin for `restante user token`".into()
                }
                Credential::Password { user, .. } => {
                    format!("user {user} was removed, or has another password")
                }
            };
            Code::Denied.because(format!("permission denied: {why}"))
        })
    }

    /// The user who may sign in with `key`.
    pub fn with_key(&self, key: &PublicKey) -> Option<(UserId, &User)> {
        self.ever_with_key(key).filter(|(_, user)| user.key == Some(*key))
    }

    /// The user who has `key`, or has retired it.
    pub fn ever_with_key(&self, key: &PublicKey) -> Option<(UserId, &User)> {
        self.row(self.keys.get(key))
    }

    /// The user who has `secret` as a token or as an invitation.
    pub fn with_secret(&self, secret: &TokenHash) -> Option<(UserId, &User)> {
        self.row(self.secrets.get(secret))
    }

    /// Users in the order of their names.
    pub fn after(&self, after: Option<&Name>) -> impl Iterator<Item = &User> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.names.range::<Name, _>((start, Bound::Unbounded)).map(|(_, id)| &self.rows[id])
    }

    fn row(&self, id: Option<&UserId>) -> Option<(UserId, &User)> {
        id.map(|id| (*id, &self.rows[id]))
    }

    /// Makes this cluster's ids differ from any other's, so that a restored grant reaches no stranger.
    pub(super) fn number_from(&mut self, pin: &PublicKey) {
        let hash = blake3::hash(pin.to_string().as_bytes());
        self.last_id = u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])) >> 2;
    }

    /// Adds the admin of a cluster that is being secured. It does nothing once there is a user.
    pub(super) fn add_first_admin(&mut self, name: Name, key: PublicKey) {
        if self.rows.is_empty() {
            self.last_id += 1;
            self.insert(UserId(self.last_id), User { name, key: Some(key), admin: true, ..User::default() });
        }
    }

    pub(super) fn apply(&mut self, change: UserChange) -> Result<(), Failure> {
        match change {
            UserChange::Add { request, users, now } => self.add(request, &users, now),
            UserChange::Restore(users) => self.restore(users),
            UserChange::Edit { user, settings, now } => self.edit(user, |user| user.with(&settings, now)),
            UserChange::Remove { user } => self.check_admins(user, None).map(|()| self.remove(user)),
            UserChange::Accept { user, secret, key, now } => {
                self.edit(user, |user| user.accept(secret, key, now))
            }
            UserChange::Rotate { user, old, new } => self.edit(user, |mut user| {
                if user.key != Some(old) && user.key != Some(new) {
                    return Err(Code::Denied.because("your key has been replaced meanwhile"));
                }
                user.set_key(Some(new)).map(|()| user)
            }),
        }
    }

    fn add(
        &mut self,
        request: Uuid,
        users: &[(Name, Vec<UserSetting>)],
        now: Timestamp,
    ) -> Result<(), Failure> {
        let is_repeat =
            |(name, _): &(Name, _)| self.named(name).is_ok_and(|(_, user)| user.request == request);
        if !request.is_nil() && users.iter().any(is_repeat) {
            return Ok(());
        }
        self.check_room(users.len())?;
        let last_id = self.last_id;
        let added = users.iter().try_for_each(|(name, settings)| {
            let user = User { name: name.clone(), request, ..User::default() }.with(settings, now)?;
            self.last_id += 1;
            self.check_unique(UserId(self.last_id), &user).map(|()| self.insert(UserId(self.last_id), user))
        });
        if added.is_err() {
            (last_id + 1..=self.last_id).for_each(|id| self.remove(UserId(id)));
            self.last_id = last_id;
        }
        added
    }

    /// A user's row in a backup.
    pub fn row_of(&self, name: &Name) -> Option<Vec<u8>> {
        self.named(name).ok().map(|row| restante_protocol::codec::encode(&row))
    }

    fn restore(&mut self, users: Vec<(UserId, User)>) -> Result<(), Failure> {
        self.check_room(users.len())?;
        for (id, user) in users {
            if self.get(id).is_none() && self.check_unique(id, &user).is_ok() {
                self.insert(id, user);
            }
        }
        Ok(())
    }

    fn check_room(&self, newcomers: usize) -> Result<(), Failure> {
        if self.rows.len() + newcomers > MAX_USERS {
            return Err(Code::OverLimit.because(format!("a cluster has at most {MAX_USERS} users")));
        }
        Ok(())
    }

    fn edit(&mut self, id: UserId, edit: impl FnOnce(User) -> Result<User, Failure>) -> Result<(), Failure> {
        let user = edit(self.get(id).ok_or_else(|| Code::NotFound.because("the user was removed"))?.clone())?;
        self.check_unique(id, &user)?;
        self.check_admins(id, Some(&user))?;
        self.remove(id);
        self.insert(id, user);
        Ok(())
    }

    fn check_unique(&self, id: UserId, user: &User) -> Result<(), Failure> {
        let (name, is_other) = (&user.name, |other: &UserId| *other != id);
        let why = if self.names.get(name).is_some_and(is_other) {
            format!("user {name} exists already")
        } else if user.all_keys().filter_map(|key| self.keys.get(key)).any(is_other) {
            format!(
                "user {name} cannot have a key that is or was another user's; `restante key new` makes one"
            )
        } else if user.secrets().filter_map(|secret| self.secrets.get(secret)).any(is_other) {
            format!("user {name} cannot have another user's token")
        } else {
            return Ok(());
        };
        Err(Code::Exists.because(why))
    }

    /// Refuses to turn the last admin into `new`, or to remove it.
    fn check_admins(&self, id: UserId, new: Option<&User>) -> Result<(), Failure> {
        let Some(old) = self.get(id).filter(|old| old.can_administer()) else { return Ok(()) };
        let another = || self.rows.iter().any(|(other, user)| *other != id && user.can_administer());
        if new.is_some_and(User::can_administer) || another() {
            return Ok(());
        }
        let name = &old.name;
        Err(Code::Refused
            .because(format!("{name} is the last admin who can sign in; make another one first")))
    }

    fn insert(&mut self, id: UserId, user: User) {
        self.names.insert(user.name.clone(), id);
        self.keys.extend(user.all_keys().map(|key| (*key, id)));
        self.secrets.extend(user.secrets().map(|secret| (*secret, id)));
        self.rows.insert(id, user);
    }

    fn remove(&mut self, id: UserId) {
        let Some(user) = self.rows.remove(&id) else { return };
        self.names.remove(&user.name);
        for key in user.all_keys() {
            self.keys.remove(key);
        }
        for secret in user.secrets() {
            self.secrets.remove(secret);
        }
    }
}
