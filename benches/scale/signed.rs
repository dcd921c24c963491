//! Consuming with signed ACKs, beside consuming without. The target is half the rate.

use std::time::Instant;

use restante_client::{ConnectOptions, Delivery, Position, SecretKey, Topic, TopicSetting};

use crate::harness::Cluster;
use crate::{payload, publish_all, quantile};

const RUNS: usize = 5;

pub async fn run() {
    let cluster = Cluster::start(3);
    let options = ConnectOptions::new().key(SecretKey::from_seed(&[1; 32]));
    let client = options.connect(&cluster.addresses()).await.unwrap();
    for (size, events) in [(256, 2_000_000), (16 * 1024, 30_000)] {
        let (bytes, mut medians) = (payload(size), Vec::new());
        for signed in [false, true] {
            let name = format!("events-{size}-{signed}");
            client.add_topic(&name).settings([TopicSetting::SignedAcks(signed)]).await.unwrap();
            let topic = client.topic(&name).await.unwrap();
            publish_all(&topic, events, |_| bytes.clone().into()).await;
            let mut rates = Vec::new();
            for run in 0..RUNS {
                rates.push(consume(&topic, &format!("run-{run}"), events).await);
            }
            medians.push(quantile(&rates, 0.5));
            topic.remove().await.unwrap();
        }
        let (unsigned, signed) = (medians[0], medians[1]);
        let share = 100.0 * signed / unsigned;
        println!("  {size} B: {unsigned:.0}/s unsigned, {signed:.0}/s signed ({share:.0}%)");
    }
}

/// The events a second, from opening the subscription to the confirmed ACK of its last event.
async fn consume(topic: &Topic, name: &str, events: u64) -> f64 {
    let start = Instant::now();
    let mut subscriber = topic.subscribe(name).to(Position::New).await.unwrap();
    while let Some(Delivery::Message(message)) = subscriber.next().await.transpose().unwrap() {
        message.ack();
    }
    subscriber.close().await.unwrap();
    let rate = events as f64 / start.elapsed().as_secs_f64();
    assert_eq!(topic.subscription(name).unwrap().info().await.unwrap().floor, events);
    rate
}
