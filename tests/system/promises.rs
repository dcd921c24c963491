//! The main promises, under crashes, on three repositories.

use serde_json::json;

use crate::harness::{Cluster, Signal, assert_same_lines, numbered, wait_until};

#[test]
fn lines_are_stored_once_and_in_order_while_the_leader_is_killed() {
    let mut cluster = Cluster::with_orders(3);
    let mut publisher = cluster.cli("pub orders --json").open_stdin().spawn();
    for round in 0..2 {
        let (start, leader) = (round * 50_000, cluster.leader("orders"));
        publisher.feed(numbered(start + 1..=start + 10_000));
        publisher.wait_for_lines(start as usize + 1);
        // These are on their way when the leader dies.
        publisher.feed(numbered(start + 10_001..=start + 30_000));
        cluster.kill(&leader);
        publisher.feed(numbered(start + 30_001..=start + 40_000));
        publisher.wait_for_lines(start as usize + 40_000);
        cluster.restart(&leader);
        publisher.feed(numbered(start + 40_001..=start + 50_000));
    }
    let confirmed: String =
        (1..=100_000).map(|seq| format!("{{\"seq\":{seq},\"duplicate\":false}}\n")).collect();
    assert_same_lines(&publisher.wait().ok().stdout, &confirmed);

    assert_same_lines(&cluster.cli("replay orders").ok().stdout, &numbered(1..=100_000));
    let [a, b, c] =
        ["a", "b", "c"].map(|via| cluster.cli(&format!("replay orders --json --via {via}")).ok().stdout);
    assert_same_lines(&b, &a);
    assert_same_lines(&c, &a);
    cluster.cli("bundle check orders").ok();
}

#[test]
fn a_subscriber_resumes_elsewhere_after_every_repository_is_killed() {
    let mut cluster = Cluster::with_orders(3);
    cluster.cli("pub orders").stdin(numbered(1..=20_000)).ok();
    let first_half = cluster.cli_at("a", "sub orders --as billing --via a -n 10000").ok();
    assert_same_lines(&first_half.stdout, &numbered(1..=10_000));

    cluster.crash_and_restart_all();
    let second_half = cluster.cli_at("b", "sub orders --as billing --via b -e").ok();
    assert_same_lines(&second_half.stdout, &numbered(10_001..=20_000));
    assert_eq!(cluster.cli_at("c", "sub orders --as billing --via c -e").ok().stdout, "");
}

#[test]
fn a_running_subscriber_gets_each_event_once_while_repositories_die() {
    let mut cluster = Cluster::with_orders(3);
    let mut subscriber = cluster.cli("sub orders --as billing -n 30000").spawn();
    for (round, name) in (0..).zip(cluster.names()) {
        cluster.cli("pub orders").stdin(numbered(round * 10_000 + 1..=round * 10_000 + 5000)).ok();
        cluster.kill(&name);
        cluster.cli("pub orders").stdin(numbered(round * 10_000 + 5001..=round * 10_000 + 10_000)).ok();
        cluster.restart(&name);
        cluster.wait_until_whole();
    }
    assert_same_lines(&subscriber.wait().ok().stdout, &numbered(1..=30_000));
    assert_eq!(cluster.cli("subscription info orders billing").object()["floor"], 30_000);
}

#[test]
fn an_out_file_has_each_event_once_however_often_its_writer_is_killed() {
    const EVENTS: u64 = 50_000;
    const KILLS: u64 = 12;
    let cluster = Cluster::with_orders(3);
    let mut random = fastrand::Rng::new();
    println!("seed {}", random.get_seed());
    let length = || std::fs::metadata(cluster.path("out")).map_or(0, |file| file.len());
    let mut published = 0;
    for round in 1..=KILLS {
        let before = length();
        cluster.cli("pub orders").stdin(numbered(published + 1..=round * EVENTS / KILLS)).ok();
        published = round * EVENTS / KILLS;
        let mut writer = cluster.cli("sub orders --as billing --out out").spawn();
        // A line has more than 80 bytes, so this point comes before the end of the new events.
        let point = before + random.u64(..80 * EVENTS / KILLS);
        wait_until("the file to grow", || length() >= point || !writer.is_running());
        assert_eq!(writer.kill().code, None, "it ended by itself");
    }
    cluster.cli("sub orders --as billing --out out -e").ok();
    assert_same_lines(&cluster.read("out"), &cluster.cli("replay orders --json").ok().stdout);
    assert_eq!(cluster.read("out").lines().count() as u64, EVENTS);
}

#[tokio::test]
async fn counters_1_to_5_and_then_4_to_8_store_eight_events() {
    let cluster = Cluster::with_orders(3);
    let topic = restante_client::connect(&cluster.addresses()).await.unwrap().topic("orders").await.unwrap();
    for (counters, already_stored) in [(1..=5, 0), (4..=8, 5)] {
        let publisher = topic.named_publisher("till-7").await.unwrap();
        for counter in counters {
            let stored = publisher.publish_at(counter, counter.to_string()).await.unwrap();
            assert_eq!(stored.duplicate, counter <= already_stored, "counter {counter}");
        }
        publisher.close().await.unwrap();
    }
    assert_eq!(cluster.cli("replay orders").ok().stdout, numbered(1..=8));
}

#[test]
fn after_every_second_event_is_acknowledged_only_the_others_come() {
    let mut cluster = Cluster::with_orders(3);
    cluster.cli("pub orders").stdin(numbered(1..=100_000)).ok();
    cluster.cli("subscription add orders billing").ok();
    cluster.cli(&format!("ack orders billing {}", numbered((2..=100_000).step_by(2)))).ok();

    cluster.crash_and_restart_all();
    assert_eq!(cluster.cli("subscription info orders billing").object()["outstanding"], 50_000);
    let others = cluster.cli("sub orders --as billing -e").ok();
    assert_same_lines(&others.stdout, &numbered((1..100_000).step_by(2)));
    assert_eq!(cluster.cli("subscription info orders billing").object()["floor"], 100_000);
}

#[test]
fn an_event_that_crashes_its_consumer_ends_as_a_dead_letter() {
    let cluster = Cluster::with_orders(3);
    cluster.cli("pub orders").stdin("poison\ngood\nfine\n").ok();
    cluster.cli("subscription add orders billing --max-deliveries 3").ok();
    let command = r#"event=$(cat); echo "$event $RESTANTE_EVENT_ATTEMPT" >> seen; [ $event != poison ] || kill -9 $PPID"#;
    let consume = || cluster.cli("sub orders --as billing -e --exec").arg(command).run().code;
    assert_eq!([(); 4].map(|()| consume()), [None, None, None, Some(0)]);
    assert_eq!(cluster.read("seen"), "poison 1\npoison 2\npoison 3\ngood 1\nfine 1\n");
    let dead = cluster.cli("dead ls orders billing").object();
    assert_eq!(json!([dead["seq"], dead["attempts"], dead["payload"]]), json!([1, 3, "poison"]));
}

#[test]
fn a_subscriber_that_never_reads_holds_up_nobody_and_costs_no_memory() {
    const ROUND_EVENTS: usize = 2048;
    const ROUND_BYTES: usize = 128 << 20;
    let mut cluster = Cluster::with_orders(3);
    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut stuck = cluster.cli("sub orders --as stuck --via a").stdout(pipe).spawn();
    stuck.wait_for_status("made subscription");

    let input = ("x".repeat(ROUND_BYTES / ROUND_EVENTS - 1) + "\n").repeat(ROUND_EVENTS);
    // The first round fills every cache and window.
    let [filled, _, later] = [(); 3].map(|()| {
        cluster.cli("pub orders").stdin(&input).ok();
        assert_eq!(cluster.cli("sub orders --as eager --via a -e").ok().stdout.len(), input.len());
        [cluster.process("a").memory(), stuck.memory()]
    });
    for (filled, later) in filled.into_iter().zip(later) {
        assert!(later < filled + ROUND_BYTES as u64 / 2, "memory grew from {filled} to {later} bytes");
    }
    stuck.signal(Signal::TERM);
    stuck.wait().ok();
}

#[test]
fn without_a_majority_a_publish_is_never_confirmed_and_says_so() {
    let mut cluster = Cluster::with_orders(3);
    let mut publisher =
        cluster.cli("pub orders --as till-7 --resume --json --timeout 5s").open_stdin().spawn();
    publisher.feed("1\n2\n");
    publisher.wait_for_lines(2);
    let leader = cluster.leader("orders");
    let others: Vec<_> = cluster.names().into_iter().filter(|name| *name != leader).collect();
    others.iter().for_each(|name| cluster.pause(name));
    publisher.feed("3\n");
    let failed = publisher.wait_with_open_stdin().said("2 lines are stored");
    assert_eq!(failed.json().len(), 2);

    others.iter().for_each(|name| cluster.resume(name));
    let resumed = cluster.cli("pub orders --as till-7 --resume").stdin("1\n2\n3\n").json();
    match failed.code {
        Some(1) => assert_eq!(resumed[2]["duplicate"], false, "it was reported as not stored"),
        code => assert_eq!(code, Some(4)),
    }
    assert_eq!(cluster.cli("replay orders").ok().stdout, "1\n2\n3\n");
}
