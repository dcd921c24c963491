//! From `kill -9` of the leader to the next stored event, and elections under full load.

use std::time::{Duration, Instant};

use crate::harness::Cluster;
use crate::{connect, millis_since, new_topic, payload, publish_all, quantile};

const KILLS: usize = 20;
const FULL_LOAD: Duration = Duration::from_secs(20);

pub async fn run() {
    let mut cluster = Cluster::start(3);
    let client = connect(&cluster).await;
    let (topic, event) = (new_topic(&client, "orders").await, payload(256));
    let publisher = topic.publisher().await.unwrap();
    let mut times = Vec::new();
    for _ in 0..KILLS {
        let leader = cluster.leader("orders");
        // A write just before the kill leaves the followers the whole lease to wait out.
        publisher.publish(event.clone()).await.unwrap();
        let start = Instant::now();
        cluster.kill(&leader);
        publisher.publish(event.clone()).await.unwrap();
        times.push(millis_since(start));
        cluster.restart(&leader);
        cluster.wait_until_whole();
        crate::harness::wait_until("leadership to return", || cluster.leader("orders") == leader);
    }
    assert_eq!(topic.info().await.unwrap().last_seq, 2 * KILLS as u64);
    println!(
        "  to the next stored event: median {:.0} ms, worst {:.0} ms",
        quantile(&times, 0.5),
        quantile(&times, 1.0)
    );

    topic.edit([restante_client::TopicSetting::MaxBytes(Some(1 << 30))]).await.unwrap();
    let (term, start, mut rates) = (topic.bundle().await.unwrap().term, Instant::now(), Vec::new());
    while start.elapsed() < FULL_LOAD {
        rates.push(publish_all(&topic, 500_000, |_| event.clone().into()).await);
    }
    let elections = topic.bundle().await.unwrap().term - term;
    println!("  {FULL_LOAD:?} at {:.0} events/s of 256 B: {elections} elections", quantile(&rates, 0.5));
}
