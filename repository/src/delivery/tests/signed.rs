use std::ops::Range;

use restante_protocol::SecretKey;
use restante_protocol::batch::Batch;
use restante_protocol::call::{ClusterCall, Reply, TopicCall};
use restante_protocol::trail::{AckStatement, BatchStatement, Digest, EventHashes, Origin, digest_of};
use uuid::Uuid;

use super::client::*;

const SIGNED: TopicSetting = TopicSetting::SignedAcks(true);

fn key() -> SecretKey {
    SecretKey::from_seed(&[1; 32])
}

fn digest(events: &[Event]) -> Digest {
    digest_of(EventHashes::of_batch(&events.iter().collect()).map(|event| event.event()))
}

async fn origin(server: &Server) -> Origin {
    let mut client = server.open(Request::Cluster(ClusterCall::Locate { topic: topic() })).await;
    let Response::Reply(Reply::Route(route)) = client.next().await else { panic!("no route") };
    Origin {
        cluster: client.cluster.unwrap(),
        topic: name(),
        topic_id: route.id,
        generation: route.generation,
    }
}

fn sign(origin: &Origin, subscription: &Name, seqs: Range<u64>, events: &[Event]) -> SignedAcks {
    let seqs = seqs.into();
    let ack = AckStatement { origin, subscription, seqs: &seqs, digest: digest(events) }.sign(&key());
    SignedAcks { seqs, ack }
}

fn settle(id: u64, seqs: Range<u64>, signed: Option<SignedAcks>) -> Request {
    Request::Settle(Settle { id, acks: one(seqs), signed: signed.map(Box::new), ..Settle::default() })
}

#[track_caller]
fn assert_refused(response: Response, words: &str) {
    let (Response::Failed(failure) | Response::Published(Published::Refused(failure))) = response else {
        panic!("{response:?} is no refusal with {words:?}");
    };
    assert!(failure.code == Code::Refused && failure.message.contains(words), "{failure:?} lacks {words:?}");
}

#[tokio::test]
async fn a_flawed_ack_is_refused_in_a_session_and_outside() {
    let (server, stored) = (Server::start(&[SIGNED]).await, events(&["a", "b", "c"]));
    server.publish(&stored).await;
    let origin = origin(&server).await;
    let signed_for = |origin: Origin| Some(sign(&origin, &name(), 1..3, &stored[..2]));
    let good = sign(&origin, &name(), 1..3, &stored[..2]);
    let mut forged = good.clone();
    forged.ack.key = SecretKey::from_seed(&[2; 32]).public();
    let flawed = [
        (None, "not signed"),
        (Some(sign(&origin, &name(), 1..2, &stored[..1])), "not signed"),
        (Some(sign(&origin, &name(), 1..4, &stored)), "does not acknowledge"),
        (Some(forged), "forged"),
        (signed_for(Origin { cluster: Uuid::max(), ..origin.clone() }), "another cluster"),
        (signed_for(Origin { topic_id: Uuid::max(), ..origin.clone() }), "another cluster, topic"),
        (signed_for(Origin { generation: origin.generation + 1, ..origin.clone() }), "generation"),
        (Some(sign(&origin, &"other".parse().unwrap(), 1..3, &stored[..2])), "or subscription"),
        (Some(sign(&origin, &name(), 1..3, &stored[1..])), "digest"),
    ];
    for (signed, words) in flawed {
        let (mut client, _) = server.subscribe(subscription(&[])).await;
        assert_eq!(client.delivery().await, [(1..4, 1)]);
        client.send(settle(1, 1..3, signed.clone())).await;
        assert_refused(client.next().await, words);
        let call = TopicCall::Ack { name: name(), seqs: one(1..3), signed: signed.map(Box::new) };
        assert_refused(server.call(call).await, words);
        assert_eq!(server.info().await.outstanding, 3);
    }

    // This session has sent nothing, so it reads the hashes. The ACK before a refused one holds.
    let mut client = server.subscribe(Subscribe { to: Some(Position::Seq(0)), ..subscription(&[]) }).await.0;
    assert!(matches!(client.next().await, Response::End { .. }));
    client.send(settle(1, 1..3, Some(good))).await;
    client.send(settle(2, 3..4, None)).await;
    assert_eq!(client.next().await, Response::Settled { id: 1 });
    assert_refused(client.next().await, "not signed");
    assert_eq!(server.info().await.floor, 2);
}

#[tokio::test]
async fn one_signature_covers_a_bounded_count_and_only_on_a_signed_topic() {
    let stored = events(&[""; 4097]);
    for (settings, count, words) in [(&[SIGNED][..], 4097, "too many"), (&[], 1, "keeps no hashes")] {
        let server = Server::start(settings).await;
        server.publish(&stored).await;
        let (mut client, _) = server.subscribe(subscription(&[])).await;
        client.delivery().await;
        let signed = sign(&origin(&server).await, &name(), 1..count + 1, &stored[..count as usize]);
        client.send(settle(1, 1..count + 1, Some(signed))).await;
        assert_refused(client.next().await, words);
    }
}

#[tokio::test]
async fn a_batch_is_stored_only_under_the_signature_that_fits_it() {
    let (server, stored) = (Server::start(&[]).await, events(&["a", "b"]));
    let (origin, batch): (_, Batch) = (origin(&server).await, stored.iter().collect());
    let good =
        BatchStatement { origin: &origin, publisher: None, counter: 1, count: 2, digest: digest(&stored) };
    let (elsewhere, other) = (Origin { topic_id: Uuid::max(), ..origin.clone() }, name());
    let (mut client, _) = server.publisher(None, claim(0)).await;
    let mut publish = async |statement: BatchStatement<'_>| {
        let signed = Some(Box::new(statement.sign(&key())));
        client
            .send(Request::Publish(Publish { counter: 1, confirmed: 1, batch: batch.clone(), signed }))
            .await;
        client.next().await
    };
    for flawed in [
        BatchStatement { origin: &elsewhere, ..good },
        BatchStatement { publisher: Some(&other), ..good },
        BatchStatement { counter: 2, ..good },
        BatchStatement { digest: digest(&stored[..1]), ..good },
    ] {
        assert_refused(publish(flawed).await, "signature");
    }
    assert_eq!(publish(good).await, Response::Published(Published::Stored { seq: 1 }));
}
