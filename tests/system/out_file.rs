//! `sub --out`.

use crate::harness::{Cluster, numbered, wait_until};

/// A topic with five events, and the lines that a complete file has.
fn with_five_events() -> (Cluster, Vec<String>) {
    let cluster = Cluster::with_orders(1);
    cluster.cli("pub orders").stdin(numbered(1..=5)).ok();
    let lines =
        cluster.cli("replay orders --json").ok().stdout.split_inclusive('\n').map(Into::into).collect();
    (cluster, lines)
}

#[test]
fn it_resumes_after_unacknowledged_lines_and_a_torn_one() {
    let (cluster, lines) = with_five_events();
    assert_eq!(cluster.cli("sub orders --as billing --out out -n 1").ok().stdout, "");
    cluster.write("out", lines[..3].concat() + &lines[3][..20]);
    cluster.cli("sub orders --as billing --out out -n 1").ok();
    assert_eq!(cluster.read("out"), lines[..4].concat());
    assert_eq!(cluster.cli("subscription info orders billing").object()["floor"], 4);
}

#[test]
fn a_file_behind_the_acks_is_refused_until_the_subscription_goes_back() {
    let (cluster, lines) = with_five_events();
    cluster.cli("sub orders --as billing --out out -e").ok();
    cluster.write("out", lines[..2].concat());
    cluster
        .cli("sub orders --as billing --out out -e")
        .fails(1, "behind the ACKs")
        .said("seek orders billing 3");
    cluster.cli("sub orders --as billing --out new -e").fails(1, "behind the ACKs");
    cluster.cli("subscription seek orders billing 3").ok();
    cluster.cli("sub orders --as billing --out out -e").ok();
    assert_eq!(cluster.read("out"), lines.concat());
}

#[test]
fn the_file_of_another_topic_is_refused_and_nothing_is_acknowledged() {
    let (cluster, lines) = with_five_events();
    cluster.write("out", lines.concat());
    cluster.cli("topic add other").ok();
    cluster.cli("pub other").stdin(numbered(1..=4)).ok();
    cluster.cli("sub other --as billing --out out -e").fails(1, "ahead of topic other");
    cluster.cli("pub other").stdin(numbered(5..=6)).ok();
    cluster.cli("sub other --as billing --out out -e").fails(1, "another event under that number");
    assert_eq!(cluster.read("out"), lines.concat());
    assert_eq!(cluster.cli("subscription ls other").ok().stdout, "");
}

#[test]
fn a_new_subscription_reports_what_was_dropped_since_the_last_line() {
    let (cluster, lines) = with_five_events();
    cluster.write("out", lines[..2].concat());
    cluster.cli("topic edit orders --max-age 1ms --force").ok();
    wait_until("the trim", || cluster.cli("topic info orders").object()["first_seq"] == 6);
    cluster.cli("sub orders --as billing --out out -e").ok().said("events 3 to 5");
    assert_eq!(cluster.read("out"), lines[..2].concat() + "{\"gap\":{\"from\":3,\"to\":5}}\n");
}

#[test]
fn it_needs_a_subscription_that_is_in_order() {
    let (cluster, _) = with_five_events();
    cluster.cli("subscription add orders queue --shared").ok();
    cluster.cli("sub orders --as queue --out out -e").fails(1, "is shared");
    cluster.cli("sub orders --as new --on-nak continue --out out -e").fails(1, "continues past a NAK");
    cluster.cli("sub orders --as new --max-deliveries 3 --out out -e").fails(1, "delivery limit");
    assert!(!cluster.path("out").exists());
    assert_eq!(cluster.cli("subscription ls orders").object()["floor"], 0);
}

#[test]
fn a_second_writer_is_refused_without_disturbing_the_first() {
    let (cluster, lines) = with_five_events();
    let mut first = cluster.cli("sub orders --as billing --out out -n 6").spawn();
    wait_until("five lines", || cluster.read("out") == lines.concat());
    cluster.cli("sub orders --as billing --out out").fails(1, "another process is writing out");
    cluster.cli("pub orders 6").ok();
    first.wait().ok();
    assert_eq!(cluster.read("out"), cluster.cli("replay orders --json").ok().stdout);
}
