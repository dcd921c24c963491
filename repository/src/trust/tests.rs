//! Handshakes between repositories over pipes in memory.

use std::path::Path;

use futures_util::future::BoxFuture;
use restante_protocol::Timestamp;
use restante_protocol::limits::MAX_PINS;
use tokio::io::AsyncWriteExt;

use super::roster::{Badge, Succession};
use super::*;
use crate::host::{BoxStream, Clock, Host, Listener, Network};
use crate::limits::{KIB, MIN_SEGMENT_BYTES};
use crate::storage::MemoryDisk;

pub(crate) fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed(&[seed; 32])
}

/// A network with at most one connection, whose other end the test holds.
struct Line(Mutex<Option<BoxStream>>);

impl Network for Line {
    fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<BoxStream>> {
        Box::pin(async { Ok(self.0.lock().take().unwrap()) })
    }

    fn listen<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        unreachable!()
    }
}

impl Clock for Line {
    fn now(&self) -> Timestamp {
        Timestamp::default()
    }
}

async fn open_in(data: &DataDir, seed: u64) -> Arc<Trust> {
    let line = Arc::new(Line(Mutex::default()));
    let keys = Keys::open(data, &Host::new(line.clone(), line, seed), false).await.unwrap();
    Trust::open(data, keys, Policy::default()).await.unwrap()
}

/// A repository that knows of no cluster.
pub(crate) async fn open(seed: u64) -> Arc<Trust> {
    open_in(&DataDir::open(MemoryDisk::new(), Path::new("/data"), MIN_SEGMENT_BYTES, 0).await.unwrap(), seed)
        .await
}

/// A secured cluster of these repositories, which are numbered from 1.
pub(crate) fn cluster(version: u64, members: &[&Arc<Trust>]) -> Knowledge {
    let members = (1..).map(RepositoryId).zip(members.iter().map(|it| it.keys.current().public())).collect();
    let mut known = Knowledge::of_cluster_key(&key(0));
    known.roster = Roster { version, members, last: RepositoryId(3), pins: vec![key(0).public()] };
    known
}

/// What the caller makes of the called, and the called of the caller.
async fn meet(caller: &Trust, called: &Trust) -> [Option<Caller>; 2] {
    let (ours, theirs) = tokio::io::duplex(64 * KIB);
    let dialling = async {
        let (mut stream, proof) = caller.dial(&Line(Mutex::new(Some(Box::new(ours)))), "").await.unwrap();
        stream.write_all(b"R").await.unwrap();
        (stream, proof)
    };
    let ((_open, dialled), accepted) = tokio::join!(dialling, called.accept(Box::new(theirs)));
    [caller.caller(&dialled).ok(), called.caller(&accepted.unwrap().1).ok()]
}

fn member(id: u32) -> Option<Caller> {
    Some(Caller::Repository(RepositoryId(id)))
}

#[tokio::test]
async fn a_removed_repository_is_not_believed_although_it_has_the_clusters_key() {
    let (a, b) = (open(1).await, open(2).await);
    for trust in [&a, &b] {
        trust.learn(cluster(1, &[&a, &b])).await.unwrap();
    }
    assert_eq!(meet(&a, &b).await, [member(2), member(1)]);

    a.learn(cluster(2, &[&a])).await.unwrap();
    a.learn(cluster(1, &[&a, &b])).await.unwrap();
    assert_eq!(meet(&a, &b).await, [None, member(1)]);
    assert_eq!(meet(&b, &a).await, [member(1), None]);
    assert!(a.has_removed(RepositoryId(2)) && !a.has_removed(RepositoryId(4)));
}

#[tokio::test]
async fn one_that_missed_the_securing_is_refused_but_can_be_told() {
    let (a, b) = (open(1).await, open(2).await);
    assert_eq!(meet(&b, &a).await, [Some(Caller::Open); 2]);
    b.learn(Knowledge::of_roster(Roster { pins: Vec::new(), ..cluster(1, &[&a, &b]).roster })).await.unwrap();
    a.learn(cluster(2, &[&a, &b])).await.unwrap();
    assert_eq!(meet(&b, &a).await[1], None);
    assert_eq!(meet(&a, &b).await, [member(2), member(1)]);

    b.learn(a.to_share()).await.unwrap();
    assert_eq!(meet(&b, &*open_in(&a.data, 9).await).await, [member(1), member(2)]);
}

#[tokio::test]
async fn a_rotated_key_is_followed_and_then_no_longer_counts() {
    let (a, b, old_b) = (open(1).await, open(2).await, open(2).await);
    for trust in [&a, &b, &old_b] {
        trust.learn(cluster(1, &[&a, &b])).await.unwrap();
    }
    let first = b.keys.current().public();
    b.rotate(first, [7; 32]).await.unwrap();
    b.rotate(first, [8; 32]).await.unwrap();
    b.rotate(key(7).public(), [9; 32]).await.unwrap();
    let b = open_in(&b.data, 9).await;
    assert_eq!(b.keys.current().public(), key(9).public());
    assert!(b.keys.secret_of(&first).is_some() && b.keys.secret_of(&key(8).public()).is_none());
    assert_eq!(meet(&b, &a).await[1], member(2));

    a.learn(cluster(2, &[&a, &b])).await.unwrap();
    assert_eq!(meet(&old_b, &a).await[1], None);
}

#[test]
fn a_succession_serves_only_the_key_that_it_names() {
    let roster = Roster { members: [(RepositoryId(1), key(1).public())].into(), ..Roster::default() };
    let successions = vec![Succession::new(&key(1), &key(2).public())];
    let badge = |seed| Badge { key: key(seed).public(), successions: successions.clone(), token: None };
    assert_eq!([roster.member(&badge(2)), roster.member(&badge(3))], [Some(RepositoryId(1)), None]);
}

#[tokio::test]
async fn only_the_secrets_of_pins_are_shared_and_those_are_kept() {
    let a = open(1).await;
    a.learn(cluster(1, &[&a])).await.unwrap();
    for unused in 1..4 * MAX_PINS as u8 {
        a.learn(Knowledge::of_cluster_key(&key(unused))).await.unwrap();
        assert_eq!(a.to_share(), cluster(1, &[&a]));
    }
}
