//! `audit verify` of a million events, and `audit prove` in a trail of a million records.

use std::time::Instant;

use futures_util::future::join_all;
use restante_client::{ConnectOptions, Delivery, Event, Position, SecretKey, Topic, TopicSetting};

use crate::harness::Cluster;
use crate::{millis_since, payload, publish_all, quantile};

const MILLION: u64 = 1_000_000;
const PROOFS: u64 = 101;

async fn topic(cluster: &Cluster, name: &str, signed_acks: bool) -> Topic {
    let options = ConnectOptions::new().key(SecretKey::from_seed(&[1; 32]));
    let client = options.connect(&cluster.addresses()).await.unwrap();
    client.add_topic(name).settings([TopicSetting::SignedAcks(signed_acks)]).await.unwrap();
    cluster.write("keys.txt", cluster.cli("cluster keys").ok().stdout);
    client.topic(name).await.unwrap()
}

async fn acknowledge_all(topic: &Topic) {
    let mut subscriber = topic.subscribe("billing").to(Position::New).await.unwrap();
    while let Some(Delivery::Message(message)) = subscriber.next().await.transpose().unwrap() {
        message.ack();
    }
    subscriber.close().await.unwrap();
}

/// Exports a million acknowledged events, and times the command that verifies them.
fn time_verify(cluster: &Cluster, topic: &str, flags: &str, acks: &str) {
    let start = Instant::now();
    cluster.cli(&format!("audit export {topic} export {flags}")).ok();
    let (exporting, start) = (millis_since(start), Instant::now());
    let found = cluster.cli("audit verify export --keys keys.txt").object();
    let verifying = millis_since(start);
    assert_eq!(found["subscriptions"][0][acks], MILLION);
    let records = &found["records"];
    println!(
        "  a million events in {records} records, {acks} ACKs {flags}: export {exporting:.0} ms, verify {verifying:.0} ms"
    );
    std::fs::remove_dir_all(cluster.path("export")).unwrap();
}

pub async fn verify() {
    let (cluster, bytes) = (Cluster::start(3), payload(256));
    for (name, signed_acks) in [("unsigned", false), ("signed", true)] {
        let topic = topic(&cluster, name, signed_acks).await;
        publish_all(&topic, MILLION, |_| bytes.clone().into()).await;
        acknowledge_all(&topic).await;
        time_verify(&cluster, name, "", name);
        time_verify(&cluster, name, "--events", name);
    }
}

/// The whole command, from its start to its exit, with a checkpoint signed for it.
pub async fn proof() {
    const PUBLISHERS: u64 = 16;
    let cluster = Cluster::start(3);
    let topic = &topic(&cluster, "orders", true).await;
    // An event with an id is alone in its batch, and so has a record to itself.
    let publish = async |till| {
        let publisher = topic.publisher().await.unwrap();
        for number in 0..MILLION / PUBLISHERS {
            drop(publisher.send(Event::new("order").with_id(format!("{till}-{number}"))).await.unwrap());
        }
        publisher.close().await.unwrap();
    };
    join_all((0..PUBLISHERS).map(publish)).await;
    acknowledge_all(topic).await;
    let prove = |round| {
        let (seq, start) = (1 + round * (MILLION - 1) / (PROOFS - 1), Instant::now());
        let proof = cluster.cli(&format!("audit prove orders {seq} --subscription billing")).ok().stdout;
        let took = millis_since(start);
        cluster.write("proof", proof);
        let found = cluster.cli("audit verify proof --keys keys.txt --require-signed").object();
        assert!(found["records"].as_u64().unwrap() > MILLION);
        took
    };
    let times: Vec<_> = (0..PROOFS).map(prove).collect();
    println!(
        "  a proof among a million records: median {:.1} ms, worst {:.1} ms",
        quantile(&times, 0.5),
        quantile(&times, 1.0)
    );
    time_verify(&cluster, "orders", "", "signed");
}
