use std::time::Duration;

use restante_protocol::limits::MAX_GROUPS;
use restante_protocol::{BearerToken, SecretKey, codec};

use super::*;
use crate::limits::MAX_RETIRED_KEYS;

const NOW: Timestamp = Timestamp::from_micros(1);
const ROOT: UserId = UserId(1);
const ALICE: UserId = UserId(2);

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn key(seed: u8) -> PublicKey {
    SecretKey::from_seed(&[seed; 32]).public()
}

fn add(request: u128, rows: &[(&str, u8)]) -> UserChange {
    let users =
        rows.iter().map(|(text, seed)| (name(text), vec![UserSetting::Key(Some(key(*seed)))])).collect();
    UserChange::Add { request: Uuid::from_u128(request), users, now: NOW }
}

fn edit(user: UserId, setting: UserSetting) -> UserChange {
    UserChange::Edit { user, settings: vec![setting], now: NOW }
}

fn users() -> Users {
    let mut users = Users::default();
    users.add_first_admin(name("root"), key(1));
    accepted(&mut users, add(1, &[("alice", 2)]));
    users
}

fn copy(users: &Users) -> Users {
    codec::decode(&codec::encode(users).into()).unwrap()
}

fn accepted(users: &mut Users, change: UserChange) {
    users.apply(change).unwrap();
    assert_eq!(*users, copy(users), "the indexes follow the rows");
}

fn refused(users: &mut Users, change: UserChange) -> Code {
    let before = copy(users);
    let code = users.apply(change).unwrap_err().code;
    assert_eq!(*users, before);
    code
}

#[test]
fn users_are_added_all_or_none_and_once() {
    let users = &mut users();
    for clash in [("alice", 9), ("bob", 9), ("carol", 2), ("carol", 3)] {
        assert_eq!(refused(users, add(2, &[("bob", 3), clash])), Code::Exists, "{clash:?}");
    }
    accepted(users, add(2, &[("bob", 3), ("carol", 4)]));
    accepted(users, add(2, &[("bob", 3), ("carol", 4)]));
    assert_eq!(users.after(None).count(), 4);
}

#[test]
fn a_user_that_is_made_again_has_a_new_id() {
    let users = &mut users();
    accepted(users, UserChange::Remove { user: ALICE });
    assert!(users.with_key(&key(2)).is_none());
    accepted(users, add(2, &[("alice", 2)]));
    assert_eq!(users.with_key(&key(2)).unwrap().0, UserId(3));
}

#[test]
fn the_last_admin_stays() {
    let users = &mut users();
    let changes = || {
        [
            edit(ROOT, UserSetting::Admin(false)),
            edit(ROOT, UserSetting::Key(None)),
            UserChange::Remove { user: ROOT },
        ]
    };
    let locked_out = vec![(name("bob"), vec![UserSetting::Admin(true)])];
    accepted(users, UserChange::Add { request: Uuid::max(), users: locked_out, now: NOW });
    for change in changes() {
        assert_eq!(refused(users, change), Code::Refused);
    }
    accepted(users, edit(ALICE, UserSetting::Admin(true)));
    changes().into_iter().for_each(|change| accepted(users, change));
}

#[test]
fn a_retired_key_is_nobodys() {
    let users = &mut users();
    let rotate = |old, new| UserChange::Rotate { user: ALICE, old: key(old), new: key(new) };
    accepted(users, rotate(2, 3));
    accepted(users, rotate(2, 3));
    assert!(users.with_key(&key(2)).is_none());
    assert_eq!(users.with_key(&key(3)).unwrap().1.retired_keys, [key(2)]);
    assert_eq!(refused(users, rotate(2, 4)), Code::Denied);
    assert_eq!(refused(users, rotate(3, 2)), Code::Refused);
    assert_eq!(refused(users, rotate(3, 1)), Code::Exists);
    assert_eq!(refused(users, add(2, &[("bob", 2)])), Code::Exists);
    (3..100).for_each(|old| accepted(users, rotate(old, old + 1)));
    assert_eq!(users.get(ALICE).unwrap().retired_keys.len(), MAX_RETIRED_KEYS);
}

#[test]
fn an_invitation_serves_one_key_for_a_while() {
    let users = &mut users();
    let (secret, hour) = (BearerToken::from_secret([1; 32]).hash(), Duration::from_secs(3600));
    let invite = || edit(ALICE, UserSetting::Invite(Some((secret, hour))));
    let accept = |seed, now| UserChange::Accept { user: ALICE, secret, key: key(seed), now };
    assert_eq!(refused(users, accept(5, NOW)), Code::Denied);
    accepted(users, invite());
    assert_eq!(refused(users, accept(5, NOW.plus(2 * hour))), Code::Denied);
    assert_eq!(refused(users, accept(1, NOW)), Code::Exists);
    accepted(users, accept(5, NOW));
    accepted(users, accept(5, NOW.plus(2 * hour)));
    accepted(users, invite());
    assert_eq!(refused(users, accept(6, NOW)), Code::Denied);
    assert_eq!(users.with_key(&key(5)).unwrap().0, ALICE);
    assert_eq!(
        refused(users, edit(ALICE, UserSetting::Invite(Some((secret, Duration::MAX))))),
        Code::OverLimit
    );
}

#[test]
fn groups_are_limited() {
    let users = &mut users();
    let join = |group: usize| edit(ALICE, UserSetting::Join(name(&group.to_string())));
    (0..MAX_GROUPS).for_each(|group| accepted(users, join(group)));
    assert_eq!(refused(users, join(MAX_GROUPS)), Code::OverLimit);
}
