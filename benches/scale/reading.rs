//! One device's few events among millions, and the evenness of a paced replay.

use std::time::Instant;

use restante_client::{Delivery, Event, Filter, Position, Rate, SubscriptionSetting};

use crate::harness::Cluster;
use crate::{connect, millis_since, new_topic, payload, publish_all, quantile};

const EVENTS: u64 = 5_000_000;
const EVENTS_EACH: u64 = 10;
const DEVICES_TRIED: u64 = 21;

/// From opening the subscription to the confirmed ACK of its last event.
pub async fn device() {
    let cluster = Cluster::start(3);
    let topic = new_topic(&connect(&cluster).await, "fleet").await;
    let (devices, bytes) = (EVENTS / EVENTS_EACH, payload(256));
    publish_all(&topic, EVENTS, |number| {
        Event::new(bytes.clone()).with_subject(format!("trucks/{}/orders", number % devices))
    })
    .await;
    let mut times = Vec::new();
    for device in (0..DEVICES_TRIED).map(|number| number * devices / DEVICES_TRIED) {
        let subjects =
            SubscriptionSetting::Subjects(vec![Filter::new(&format!("trucks/{device}/#")).unwrap()]);
        let start = Instant::now();
        let opening = topic.subscribe(&format!("truck-{device}")).settings([subjects]).to(Position::New);
        let (mut subscriber, mut seqs) = (opening.await.unwrap(), Vec::new());
        while let Some(Delivery::Message(message)) = subscriber.next().await.transpose().unwrap() {
            seqs.push(message.seq);
            message.ack();
        }
        subscriber.close().await.unwrap();
        times.push(millis_since(start));
        assert_eq!(seqs, Vec::from_iter((0..EVENTS_EACH).map(|round| round * devices + device + 1)));
    }
    println!(
        "  10 events among 5 million: median {:.1} ms, worst {:.1} ms",
        quantile(&times, 0.5),
        quantile(&times, 1.0)
    );
}

pub async fn pacing() {
    const RATE: f64 = 24.0;
    const FRAMES: u64 = 24 * 20 + 1;
    let cluster = Cluster::start(3);
    let (topic, frame) = (new_topic(&connect(&cluster).await, "frames").await, payload(64 * 1024));
    publish_all(&topic, FRAMES, |_| frame.clone().into()).await;
    let (mut replay, mut arrivals) = (topic.replay().rate(Rate::Events(RATE)).await.unwrap(), Vec::new());
    while replay.next().await.transpose().unwrap().is_some() {
        arrivals.push(Instant::now());
    }
    assert_eq!(arrivals.len() as u64, FRAMES);
    let gaps: Vec<_> = arrivals.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect();
    let errors: Vec<_> = gaps.iter().map(|gap| (gap - 1.0 / RATE).abs() * 1e3).collect();
    let rate = gaps.len() as f64 / gaps.iter().sum::<f64>();
    println!("  24/s for 20 s: {rate:.3}/s, gap error p99 {:.2} ms", quantile(&errors, 0.99));
}
