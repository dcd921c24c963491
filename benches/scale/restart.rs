//! From starting a killed repository until it has served the topic's newest event.

use std::time::Instant;

use restante_client::{ConnectOptions, Delivery, Position};

use crate::harness::Cluster;
use crate::{connect, millis_since, new_topic, payload, publish_all, quantile};

const SIZE: u64 = 1000;
const RESTARTS: u64 = 3;

pub async fn run() {
    let mut cluster = Cluster::start(3);
    let (topic, event) = (new_topic(&connect(&cluster).await, "orders").await, payload(SIZE as usize));
    let mut stored = 0;
    for gigabytes in [1, 10] {
        let mut times = Vec::new();
        for restart in 0..RESTARTS {
            // Each kill follows writes at once, at another distance from the last checkpoint.
            let wanted = gigabytes * 1_000_000_000 / SIZE + restart * 21_000;
            publish_all(&topic, wanted - stored, |_| event.clone().into()).await;
            stored = wanted;
            let name = cluster.leader("orders");
            cluster.kill(&name);
            let start = Instant::now();
            cluster.restart(&name);
            let client = ConnectOptions::new().via(&name).connect(&cluster.address(&name)).await.unwrap();
            let mut newest =
                client.topic("orders").await.unwrap().replay().from(Position::Seq(stored)).await.unwrap();
            assert!(
                matches!(newest.next().await, Some(Ok(Delivery::Message(message))) if message.seq == stored)
            );
            times.push(millis_since(start));
            cluster.wait_until_whole();
        }
        println!(
            "  with {gigabytes} GB: median {:.0} ms, worst {:.0} ms",
            quantile(&times, 0.5),
            quantile(&times, 1.0)
        );
    }
}
