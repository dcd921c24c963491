use std::time::Duration;

use restante_client::{ErrorKind, Reader, Role, Topic};
use restante_protocol::wire::Response;
use tokio::time::Instant;

use crate::script::{Cluster, Session, ms, name};

async fn accept_read(cluster: &mut Cluster) -> Session {
    let session = cluster.accept().await;
    session.send(Response::Reading { from: 1, to: None, ticket: None });
    session
}

async fn follow(cluster: &mut Cluster, topic: &Topic) -> (Reader, Session) {
    let (reader, session) = tokio::join!(topic.live().into_future(), accept_read(cluster));
    (reader.unwrap(), session)
}

/// Where the first request of `opening` goes.
async fn destination(cluster: &mut Cluster, opening: impl IntoFuture) -> String {
    tokio::select! {
        _ = opening.into_future() => panic!("nobody has answered"),
        session = cluster.accept() => session.address,
    }
}

#[tokio::test(start_paused = true)]
async fn one_address_leads_to_the_nearest_member() {
    let mut cluster = Cluster::new(&[("a", 80), ("b", 5), ("c", 40)]);
    let topic = cluster.topic("a:1").await;
    let (reader, _session) = follow(&mut cluster, &topic).await;
    assert_eq!(reader.repository(), Some(name("b")));
    assert_eq!(destination(&mut cluster, topic.publisher()).await, "b:1");
}

#[tokio::test(start_paused = true)]
async fn among_equals_the_purpose_decides() {
    let mut cluster = Cluster::new(&[("a", 11), ("b", 10), ("c", 12)]);
    cluster.change("c:1", |c| c.role = Some(Role::Replay));
    let topic = cluster.topic("b:1").await;
    assert_eq!(destination(&mut cluster, topic.publisher()).await, "a:1");
    assert_eq!(destination(&mut cluster, topic.live()).await, "b:1");
    assert_eq!(destination(&mut cluster, topic.replay()).await, "c:1");
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_a_silent_member() {
    let (mut cluster, began) = (Cluster::new(&[("a", 1), ("b", 1)]), Instant::now());
    cluster.change("a:1", |a| a.silent = true);
    let topic = cluster.topic("a:1,b:1").await;
    assert_eq!(destination(&mut cluster, topic.info()).await, "b:1");
    assert!(began.elapsed() < ms(20), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_session_moves_once_another_member_is_clearly_nearer() {
    let mut cluster = Cluster::new(&[("a", 10), ("b", 30)]);
    let topic = cluster.topic("a:1").await;
    let (_reader, first) = follow(&mut cluster, &topic).await;
    assert_eq!(first.address, "a:1");

    cluster.change("a:1", |a| a.round_trip = ms(40));
    assert!(cluster.stays_quiet_for(Duration::from_secs(120)).await);
    cluster.change("a:1", |a| a.round_trip = ms(200));
    let began = Instant::now();
    let second = accept_read(&mut cluster).await;
    assert_eq!(second.address, "b:1");
    assert!(began.elapsed() < Duration::from_secs(10));
    assert!(cluster.stays_quiet_for(Duration::from_secs(120)).await);
}

#[tokio::test(start_paused = true)]
async fn a_black_hole_is_left_within_seconds_and_a_dead_repository_at_once() {
    let mut cluster = Cluster::new(&[("a", 1), ("b", 5), ("c", 20)]);
    let topic = cluster.topic("a:1").await;
    let (_reader, _first) = follow(&mut cluster, &topic).await;
    assert!(cluster.stays_quiet_for(Duration::from_secs(5)).await);

    cluster.change("a:1", |a| a.silent = true);
    let began = Instant::now();
    let second = accept_read(&mut cluster).await;
    assert_eq!(second.address, "b:1");
    assert!(began.elapsed() < Duration::from_secs(4), "{:?}", began.elapsed());

    assert!(cluster.stays_quiet_for(Duration::from_secs(2)).await);
    cluster.kill("b:1");
    let began = Instant::now();
    assert_eq!(cluster.accept().await.address, "c:1");
    assert!(began.elapsed() < ms(100), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_member_that_cannot_serve_is_avoided_for_a_while() {
    let mut cluster = Cluster::new(&[("a", 1), ("b", 30)]);
    let topic = cluster.topic("a:1").await;
    topic.ping().await.unwrap();
    let (_reader, first) = follow(&mut cluster, &topic).await;
    first.fail(ErrorKind::Unavailable);
    let second = accept_read(&mut cluster).await;
    assert_eq!(second.address, "b:1");
    assert!(cluster.stays_quiet_for(Duration::from_secs(5)).await);
    assert_eq!(cluster.accept().await.address, "a:1");
}

#[tokio::test(start_paused = true)]
async fn without_a_reachable_member_any_repository_is_a_proxy() {
    let mut cluster = Cluster::new(&[("a", 20), ("b", 1)]);
    cluster.change("b:1", |b| b.role = None);
    cluster.kill("a:1");
    let topic = cluster.topic("b:1").await;
    let (_reader, first) = follow(&mut cluster, &topic).await;
    assert_eq!(first.address, "b:1");
    cluster.change("a:1", |a| a.refuses = false);
    assert_eq!(cluster.accept().await.address, "a:1");
}

#[tokio::test(start_paused = true)]
async fn via_pins_the_repository_whatever_happens() {
    let mut cluster = Cluster::new(&[("a", 1), ("b", 90)]);
    let topic = cluster.options().via("b").connect("a:1").await.unwrap().topic("orders").await.unwrap();
    let (_reader, first) = follow(&mut cluster, &topic).await;
    assert!(cluster.stays_quiet_for(Duration::from_secs(60)).await);
    first.fail(ErrorKind::Unavailable);
    assert_eq!([first.address, cluster.accept().await.address], ["b:1", "b:1"]);
}
