use std::ops::Range;
use std::time::Duration;

use restante_client::{Confirmation, ErrorKind, Event, Publisher, Topic};
use restante_protocol::batch::Batch;
use restante_protocol::wire::{Claim, Placed, Published, PublisherOpened, Request, Response};

use crate::script::{Cluster, Session, soon, waits};

fn opened(epoch: u64, next_counter: u64) -> PublisherOpened {
    PublisherOpened { epoch, next_counter, last_hash: None, recent: Vec::new(), window_bytes: 1 << 20 }
}

fn claim(session: &Session) -> Claim {
    let Request::OpenPublisher(open) = &session.request else { panic!("{:?}", session.request) };
    open.claim
}

async fn accept(cluster: &mut Cluster, answer: PublisherOpened) -> Session {
    let session = cluster.accept().await;
    session.send(Response::PublisherOpened(answer));
    session
}

async fn named(answer: PublisherOpened) -> (Cluster, Publisher, Session) {
    let (mut cluster, topic) = Cluster::single().await;
    let (publisher, session) = tokio::join!(topic.named_publisher("till"), accept(&mut cluster, answer));
    (cluster, publisher.unwrap(), session)
}

async fn anonymous() -> (Cluster, Publisher, Session) {
    let (mut cluster, topic) = Cluster::single().await;
    let (publisher, session) = tokio::join!(topic.publisher(), accept(&mut cluster, opened(1, 1)));
    (cluster, publisher.unwrap(), session)
}

/// The counters of the next batch.
async fn batch(session: &mut Session) -> Range<u64> {
    match session.receive().await {
        Request::Publish(publish) => publish.counter..publish.counter + u64::from(publish.batch.count()),
        other => panic!("{other:?}"),
    }
}

/// Sends events that each go out as a batch of their own, from the counter 1.
async fn in_flight(publisher: &Publisher, session: &mut Session, events: Vec<Event>) -> Vec<Confirmation> {
    let mut confirmations = Vec::new();
    for (event, counter) in events.into_iter().zip(1..) {
        confirmations.push(publisher.send(event).await.unwrap());
        assert_eq!(batch(session).await, counter..counter + 1);
    }
    confirmations
}

type Fate = Result<(Option<u64>, bool), ErrorKind>;

async fn fates(confirmations: Vec<Confirmation>) -> Vec<Fate> {
    let fates = soon(futures_util::future::join_all(confirmations)).await.into_iter();
    fates
        .map(|fate| fate.map(|stored| (stored.seq, stored.duplicate)).map_err(|error| error.kind()))
        .collect()
}

fn store(session: &Session, seq: u64) {
    session.send(Response::Published(Published::Stored { seq }));
}

#[tokio::test(start_paused = true)]
async fn events_gather_only_while_batches_are_in_flight() {
    let (_cluster, publisher, mut session) = anonymous().await;
    let mut sent = in_flight(&publisher, &mut session, vec!["x".into(); 3]).await;
    for _ in 0..2 {
        sent.push(publisher.send("x").await.unwrap());
        assert!(session.is_quiet().await);
    }
    store(&session, 10);
    assert_eq!(batch(&mut session).await, 4..6);
    assert!(waits(publisher.flush()).await);
    [11, 12, 20].into_iter().for_each(|seq| store(&session, seq));
    publisher.flush().await.unwrap();
    assert_eq!(fates(sent).await, [10, 11, 12, 20, 21].map(|seq| Ok((Some(seq), false))));
}

#[tokio::test(start_paused = true)]
async fn the_window_and_the_queue_are_bounded_in_bytes() {
    let (_cluster, publisher, mut session) = anonymous().await;
    let event = Event::from(vec![0; 1 << 20]);
    for _ in 0..9 {
        publisher.send(event.clone()).await.unwrap();
    }
    assert!(waits(publisher.send(event.clone())).await);
    assert_eq!(batch(&mut session).await, 1..2);
    assert!(session.is_quiet().await);
    store(&session, 1);
    soon(publisher.send(event)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_epoch_decides_lost_confirmations_and_the_rest_is_resent() {
    let (mut cluster, publisher, mut first) = anonymous().await;
    let sent = in_flight(&publisher, &mut first, vec!["x".into(); 3]).await;
    cluster.cut("a:1");
    let recent = vec![Placed { counter: 1, seq: 40, count: 2 }];
    let mut second = accept(&mut cluster, PublisherOpened { recent, ..opened(2, 3) }).await;
    assert_eq!(claim(&second), Claim { attempt: 2, epoch: 1, ..claim(&first) });
    assert_eq!(batch(&mut second).await, 3..4);
    store(&second, 50);
    assert_eq!(fates(sent).await, [40, 41, 50].map(|seq| Ok((Some(seq), false))));
}

#[tokio::test(start_paused = true)]
async fn progress_between_failures_keeps_the_retry_immediate() {
    let (mut cluster, publisher, mut session) = anonymous().await;
    for counter in 1..20 {
        let sent = vec![publisher.send("x").await.unwrap()];
        batch(&mut session).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        session.fail(ErrorKind::Unknown);
        let failed = tokio::time::Instant::now();
        session = accept(&mut cluster, opened(counter + 1, counter + 1)).await;
        assert_eq!((failed.elapsed(), fates(sent).await), (Duration::ZERO, vec![Ok((None, false))]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_nak_is_met_with_a_new_epoch() {
    let (mut cluster, publisher, mut first) = anonymous().await;
    let sent = in_flight(&publisher, &mut first, vec!["x".into()]).await;
    first.send(Response::Published(Published::Nak { next_counter: 1 }));
    let mut second = accept(&mut cluster, opened(2, 1)).await;
    assert_eq!(batch(&mut second).await, 1..2);
    store(&second, 1);
    assert_eq!(fates(sent).await, [Ok((Some(1), false))]);
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_id_is_asked_about_again() {
    let (mut cluster, publisher, mut first) = anonymous().await;
    let events = ["p", "q", "r"].map(|id| Event::from("x").with_id(id));
    let sent = in_flight(&publisher, &mut first, events.into()).await;
    first.fail(ErrorKind::Unknown);
    let recent = vec![Placed { counter: 2, seq: 9, count: 1 }];
    let mut second = accept(&mut cluster, PublisherOpened { recent, ..opened(2, 4) }).await;
    assert_eq!([batch(&mut second).await, batch(&mut second).await], [1..2, 3..4]);
    second.send(Response::Published(Published::DuplicateId { seq: 4 }));
    second.send(Response::Published(Published::ConflictingId { seq: 5 }));
    assert_eq!(fates(sent).await, [Ok((Some(4), true)), Ok((Some(9), false)), Err(ErrorKind::Conflict)]);

    // A conflict is reported once, and stops nothing.
    assert_eq!(publisher.flush().await.unwrap_err().kind(), ErrorKind::Conflict);
    publisher.flush().await.unwrap();
    publisher.send("x").await.unwrap();
    assert_eq!(batch(&mut second).await, 4..5);
}

#[tokio::test(start_paused = true)]
async fn used_counters_are_duplicates_and_are_not_sent() {
    let last_hash = Batch::from_iter([&Event::from("5")]).check().ok();
    let recent = vec![Placed { counter: 5, seq: 15, count: 1 }];
    let (_cluster, publisher, mut session) =
        named(PublisherOpened { last_hash, recent, ..opened(1, 6) }).await;
    assert_eq!(publisher.stored_counter(), 5);
    for gap in [0, 7, u64::MAX] {
        assert_eq!(publisher.send_at(gap, "x").await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    let mut sent = Vec::new();
    for counter in [4, 5, 6, 7, 6, 7] {
        sent.push(publisher.send_at(counter, counter.to_string()).await.unwrap());
    }
    assert_eq!(batch(&mut session).await, 6..8);
    assert!(waits(&mut sent[4]).await, "a duplicate is not stored before its original");
    store(&session, 16);
    let seqs = [None, Some(15), Some(16), Some(17), Some(16), Some(17)];
    let expected: Vec<Fate> = seqs.into_iter().zip([true, true, false, false, true, true]).map(Ok).collect();
    assert_eq!(fates(sent).await, expected);
}

#[tokio::test(start_paused = true)]
async fn another_stream_under_used_counters_stops_the_publisher() {
    let last_hash = Batch::from_iter([&Event::from("old")]).check().ok();
    let (_cluster, publisher, mut session) = named(PublisherOpened { last_hash, ..opened(1, 2) }).await;
    for counter in [1, 2] {
        assert_eq!(publisher.send_at(counter, "new").await.unwrap_err().kind(), ErrorKind::Conflict);
    }
    assert_eq!(session.receive().await, Request::Close);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_fails_everything_behind_it() {
    let (_cluster, publisher, mut session) = anonymous().await;
    let mut sent = in_flight(&publisher, &mut session, vec!["x".into(); 3]).await;
    sent.push(publisher.send("x").await.unwrap());
    store(&session, 1);
    session.send(Response::Published(Published::Refused(ErrorKind::Quota.because("full"))));
    let quota = Err(ErrorKind::Quota);
    assert_eq!(fates(sent).await, [Ok((Some(1), false)), quota, quota, quota]);
    assert_eq!(publisher.send("x").await.unwrap_err().kind(), ErrorKind::Quota);
    assert_eq!(publisher.close().await.unwrap_err().kind(), ErrorKind::Quota);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_tells_the_unknown_from_the_not_stored() {
    let (cluster, publisher, mut session) = anonymous().await;
    let mut sent = in_flight(&publisher, &mut session, vec!["x".into(); 3]).await;
    sent.push(publisher.send("x").await.unwrap());
    cluster.kill("a:1");
    let (unknown, unavailable) = (Err(ErrorKind::Unknown), Err(ErrorKind::Unavailable));
    assert_eq!(fates(sent).await, [unknown, unknown, unknown, unavailable]);
    assert_eq!(publisher.flush().await.unwrap_err().kind(), ErrorKind::Unknown);
    assert_eq!(publisher.send("x").await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_first_open_takes_over_but_being_fenced_is_final() {
    let (mut cluster, topic) = Cluster::single().await;
    let script = async {
        cluster.accept().await.send(Response::Held { epoch: 4 });
        accept(&mut cluster, opened(5, 1)).await
    };
    let (publisher, mut session) = tokio::join!(topic.named_publisher("till"), script);
    assert_eq!(claim(&session).epoch, 4);

    let publisher = publisher.unwrap();
    let sent = in_flight(&publisher, &mut session, vec!["x".into()]).await;
    cluster.cut("a:1");
    cluster.accept().await.send(Response::Held { epoch: 6 });
    assert_eq!(fates(sent).await, [Err(ErrorKind::Unknown)]);
    assert_eq!(publisher.send("x").await.unwrap_err().kind(), ErrorKind::Fenced);
    assert!(cluster.stays_quiet_for(Duration::from_secs(60)).await);
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_publisher_never_resends_what_is_in_doubt() {
    let (mut cluster, publisher, mut session) = anonymous().await;
    let sent = in_flight(&publisher, &mut session, vec!["x".into()]).await;
    cluster.cut("a:1");
    cluster.accept().await.fail(ErrorKind::NotFound);
    assert_eq!(fates(sent).await, [Err(ErrorKind::Unknown)]);
    assert!(cluster.stays_quiet_for(Duration::from_secs(60)).await);
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_publisher_with_nothing_in_doubt_starts_afresh() {
    let (mut cluster, publisher, mut first) = anonymous().await;
    in_flight(&publisher, &mut first, vec!["x".into()]).await;
    store(&first, 1);
    first.fail(ErrorKind::Unavailable);
    assert!(cluster.stays_quiet_for(Duration::from_secs(7200)).await);

    let sent = vec![publisher.send("x").await.unwrap()];
    cluster.accept().await.fail(ErrorKind::NotFound);
    let mut second = accept(&mut cluster, opened(1, 1)).await;
    assert_ne!(claim(&second).instance, claim(&first).instance);
    assert_eq!((claim(&second).epoch, batch(&mut second).await), (0, 1..2));
    store(&second, 2);
    assert_eq!(fates(sent).await, [Ok((Some(2), false))]);
}

#[tokio::test(start_paused = true)]
async fn a_counter_that_we_did_not_cause_is_a_conflict() {
    let (mut cluster, publisher, session) = named(opened(1, 1)).await;
    session.fail(ErrorKind::Unavailable);
    assert!(cluster.stays_quiet_for(Duration::from_secs(1)).await);
    let sent = vec![publisher.send("x").await.unwrap()];
    accept(&mut cluster, opened(2, 2)).await;
    assert_eq!(fates(sent).await, [Err(ErrorKind::Conflict)]);
}

#[tokio::test(start_paused = true)]
async fn dropping_sends_what_is_queued_and_then_closes() {
    let (_cluster, publisher, mut session) = anonymous().await;
    let sent = vec![publisher.send("x").await.unwrap()];
    drop(publisher);
    assert_eq!(batch(&mut session).await, 1..2);
    store(&session, 1);
    assert_eq!((fates(sent).await, session.receive().await), (vec![Ok((Some(1), false))], Request::Close));
}

#[tokio::test(start_paused = true)]
async fn a_topics_own_publisher_is_replaced_after_a_refusal() {
    async fn publish(
        cluster: &mut Cluster,
        topic: &Topic,
        answer: Published,
    ) -> Result<Option<u64>, ErrorKind> {
        let script = async {
            let mut session = accept(cluster, opened(1, 1)).await;
            assert_eq!(batch(&mut session).await, 1..2);
            session.send(Response::Published(answer));
        };
        tokio::join!(topic.publish("x"), script).0.map(|stored| stored.seq).map_err(|error| error.kind())
    }
    let (mut cluster, topic) = Cluster::single().await;
    let refused = Published::Refused(ErrorKind::Quota.because("full"));
    assert_eq!(publish(&mut cluster, &topic, refused).await, Err(ErrorKind::Quota));
    assert_eq!(publish(&mut cluster, &topic, Published::Stored { seq: 1 }).await, Ok(Some(1)));
}
