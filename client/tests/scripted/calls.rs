use futures_util::TryStreamExt;
use restante_client::{ErrorKind, Timestamp, TopicListing};
use restante_protocol::call::{ClusterCall, Reply, TopicCall};
use restante_protocol::limits::MAX_PAGE_ROWS;
use restante_protocol::wire::{DeadLetter, Request, Response};

use crate::script::{Cluster, TOPIC_ID, name};

/// The outcome of `call` when its tries fail in these ways.
async fn outcome<T>(
    cluster: &mut Cluster,
    call: impl Future<Output = restante_client::Result<T>>,
    failures: &[ErrorKind],
) -> Result<T, ErrorKind> {
    let script = async {
        for &kind in failures {
            cluster.accept().await.fail(kind);
        }
    };
    tokio::join!(call, script).0.map_err(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_was_unknown_stays_so() {
    use ErrorKind::{Conflict, NotFound, Unavailable, Unknown};
    let (mut cluster, topic) = Cluster::single().await;
    let (cluster, billing) = (&mut cluster, topic.subscription("billing").unwrap());
    assert_eq!(outcome(cluster, billing.edit([]), &[Unavailable, Conflict]).await, Err(Conflict));
    assert_eq!(outcome(cluster, billing.edit([]), &[Unknown, Unavailable, Conflict]).await, Err(Unknown));
    assert_eq!(outcome(cluster, billing.info(), &[Unknown, NotFound]).await, Err(NotFound));
    assert_eq!(outcome(cluster, billing.remove(), &[Unavailable, NotFound]).await, Err(NotFound));
    assert_eq!(outcome(cluster, billing.remove(), &[Unknown, NotFound]).await, Ok(()));
    assert_eq!(outcome(cluster, billing.nak([1..=1], None), &[Unavailable, Unknown]).await, Err(Unknown));
    assert_eq!(outcome(cluster, billing.retry_all_dead(), &[Unknown]).await, Err(Unknown));
    assert!(cluster.stays_quiet_for(crate::script::ms(5000)).await);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_says_whether_the_request_was_sent() {
    let (cluster, topic) = Cluster::single().await;
    assert_eq!(topic.edit([]).await.unwrap_err().kind(), ErrorKind::Unknown);
    assert_eq!(topic.info().await.unwrap_err().kind(), ErrorKind::Unavailable);
    cluster.kill("a:1");
    topic.ping().await.unwrap();
    tokio::time::sleep(crate::script::ms(10)).await;
    assert_eq!(topic.edit([]).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_add_names_the_same_topic() {
    let mut cluster = Cluster::new(&[("a", 0)]);
    let add = tokio::spawn(cluster.connect("a:1").await.add_topic("orders").into_future());
    let first = cluster.accept().await;
    cluster.cut("a:1");
    let second = cluster.accept().await;
    assert_eq!(first.request, second.request);
    second.send(Response::Reply(Reply::Topic(Box::default())));
    add.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn pages_are_joined() {
    let mut cluster = Cluster::new(&[("a", 0)]);
    let client = cluster.connect("a:1").await;
    let script = async {
        for (after, rows) in [(None, MAX_PAGE_ROWS), (Some(name("default")), 1), (Some(name("default")), 0)] {
            let call = cluster.accept().await;
            assert_eq!(call.request, Request::Cluster(ClusterCall::ListTopics { after }));
            call.send(Response::Reply(Reply::Topics(vec![TopicListing::default(); rows])));
        }
    };
    assert_eq!(tokio::join!(client.topics(), script).0.unwrap().len(), MAX_PAGE_ROWS + 1);
}

#[tokio::test(start_paused = true)]
async fn dead_letters_are_listed_until_an_empty_page() {
    let (mut cluster, topic) = Cluster::single().await;
    let script = async {
        for (after, seqs) in [(0, vec![3, 5]), (5, vec![9]), (9, vec![])] {
            let call = cluster.accept().await;
            let Request::Topic(topic, list) = &call.request else { panic!("{:?}", call.request) };
            assert_eq!(topic.known, Some((TOPIC_ID, 1)));
            assert_eq!(*list, TopicCall::ListDead { name: name("billing"), after });
            let letter = |seq| DeadLetter { seq, attempts: 2, time: Timestamp::default(), event: None };
            call.send(Response::Dead(seqs.into_iter().map(letter).collect()));
        }
    };
    let dead =
        topic.subscription("billing").unwrap().dead().map_ok(|letter| letter.seq).try_collect::<Vec<_>>();
    assert_eq!(tokio::join!(dead, script).0.unwrap(), [3, 5, 9]);
}

#[tokio::test(start_paused = true)]
async fn numbers_that_are_no_events_are_refused() {
    let (_cluster, topic) = Cluster::single().await;
    for (first, last) in [(0, 1), (5, 4), (u64::MAX, u64::MAX)] {
        let error = topic.subscription("billing").unwrap().ack([first..=last]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}
