//! A thousand topics: made, idle, and each taking one event every five seconds.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use restante_client::Topic;
use tokio::time::{interval_at, sleep};

use crate::harness::Cluster;
use crate::{connect, cpu_during, most_memory, new_topic, payload};

const TOPICS: u32 = 1000;
const IDLE: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_secs(5);
const PERIODS: u32 = 8;

pub async fn run() {
    let mut cluster = Cluster::start(3);
    let client = connect(&cluster).await;
    let (start, mut topics) = (Instant::now(), Vec::new());
    for number in 0..TOPICS {
        let topic = new_topic(&client, &format!("topic-{number}")).await;
        topic.publish(payload(256)).await.unwrap();
        topics.push(topic);
    }
    println!(
        "  made and published to, one after another: {:.1?}, {:.0} MB",
        start.elapsed(),
        most_memory(&mut cluster)
    );

    for minute in ["the minute in which sessions end and topics unload", "the idle minute after that"] {
        let cpu = cpu_during(&mut cluster, sleep(IDLE)).await;
        println!("  {minute}: {cpu:.1}% of a core in all, then {:.1} MB", most_memory(&mut cluster));
    }

    let trickles =
        join_all(topics.iter().zip(0..).map(|(topic, number)| trickle(topic, PERIOD * number / TOPICS)));
    let measure = async {
        // The first period wakes the topics.
        sleep(PERIOD * 2).await;
        cpu_during(&mut cluster, sleep(PERIOD * (PERIODS - 3))).await
    };
    let (_, cpu) = tokio::join!(trickles, measure);
    println!(
        "  one event each every {PERIOD:?}: {cpu:.0}% of a core in all, {:.0} MB",
        most_memory(&mut cluster)
    );
}

async fn trickle(topic: &Topic, offset: Duration) {
    let mut schedule = interval_at((Instant::now() + offset).into(), PERIOD);
    sleep(offset).await;
    let publisher = topic.publisher().await.unwrap();
    for _ in 0..PERIODS {
        schedule.tick().await;
        publisher.publish(payload(256)).await.unwrap();
    }
    publisher.close().await.unwrap();
}
