//! `pub` and `publisher`.

use serde_json::{Value, json};

use crate::harness::{Cluster, Signal, numbered};

const LIMIT: usize = 1 << 20;

fn stored(seq: u64, duplicate: bool) -> Value {
    json!({"seq": seq, "duplicate": duplicate})
}

#[test]
fn an_event_comes_back_with_everything_that_it_was_given() {
    let cluster = Cluster::with_orders(1);
    let publish = "pub orders --subject eu/paris -H a:1 -H b:x:y --id o-17 --priority 5 --ttl 1h --as till-7";
    assert_eq!(cluster.cli(publish).arg("two\nlines").ok().said("stored event 1").stdout, "");
    let mut event = cluster.cli("replay orders").object();
    event["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let expected = json!({
        "seq": 1, "time": null, "subject": "eu/paris", "headers": {"a": "1", "b": "x:y"}, "publisher": "till-7",
        "id": "o-17", "priority": 5, "ttl_ms": 3_600_000, "payload": "two\nlines",
    });
    assert_eq!(event, expected);
}

#[test]
fn any_line_ending_and_any_bytes_are_taken() {
    let cluster = Cluster::with_orders(1);
    cluster.cli("pub orders").stdin(b"\xef\xbb\xbfa\r\n\n\xff\x00\nlast").ok().said("stored 4 events");
    cluster.cli("pub orders").ok().said("stored 0 events");
    cluster.cli("pub orders").stdin(b"\xff\xfea\x00\n\x00").fails(1, "UTF-16");
    assert_eq!(cluster.cli("replay orders").ok().stdout_bytes, b"a\n\n\xff\x00\nlast\n");
    let events = cluster.cli("replay orders").json();
    assert_eq!(events[1]["payload"], "");
    assert_eq!((events[2].get("payload"), &events[2]["payload_base64"]), (None, &json!("/wA=")));
}

#[test]
fn an_overlong_line_is_named_after_the_earlier_ones_are_stored() {
    let cluster = Cluster::with_orders(1);
    let earlier = format!("first\n{}\n", "x".repeat(LIMIT));
    let input = format!("{earlier}{}\nnever\n", "y".repeat(LIMIT + 1));
    let failed = cluster.cli("pub orders --json").stdin(input).fails(1, "line 3 is longer");
    assert_eq!(failed.said("2 lines are stored").json(), [stored(1, false), stored(2, false)]);
    assert!(cluster.cli("replay orders").ok().stdout == earlier);
}

#[test]
fn a_file_is_one_event() {
    let cluster = Cluster::with_orders(1);
    let mut content = vec![0; LIMIT];
    fastrand::Rng::with_seed(1).fill(&mut content);
    cluster.write("blob", &content);
    assert_eq!(cluster.cli("pub orders --file blob").object(), stored(1, false));
    assert_eq!(cluster.cli("pub orders --file -").stdin("a\r\nb").object(), stored(2, false));
    assert!(cluster.cli("replay orders").ok().stdout_bytes == [&content, &b"\na\r\nb\n"[..]].concat());
}

#[test]
fn a_slow_producer_is_confirmed_line_by_line_until_ctrl_c() {
    let cluster = Cluster::with_orders(1);
    let mut publisher = cluster.cli("pub orders --json").open_stdin().spawn();
    for count in 1..=3 {
        publisher.feed("line\n");
        publisher.wait_for_lines(count);
    }
    publisher.signal(Signal::INT);
    publisher.wait_with_open_stdin().failed(1, "3 lines are stored");
}

#[test]
fn no_wait_prints_nothing_and_loses_nothing() {
    let cluster = Cluster::with_orders(1);
    let sent = cluster.cli("pub orders --no-wait --json").stdin(numbered(1..=100)).ok();
    assert_eq!(sent.stdout + &sent.stderr, "");
    assert_eq!(cluster.cli("replay orders").ok().stdout, numbered(1..=100));
}

#[test]
fn an_id_makes_a_retry_safe_across_a_restart() {
    let mut cluster = Cluster::with_orders(1);
    assert_eq!(cluster.cli("pub orders pizza --id o-17").object(), stored(1, false));
    cluster.crash_and_restart_all();
    assert_eq!(cluster.cli("pub orders pizza --id o-17").object(), stored(1, true));
    assert_eq!(cluster.cli("pub orders --id o-17").stdin("pizza\n").object(), stored(1, true));
    cluster.cli("pub orders pasta --id o-17").fails(1, "other content");
    assert_eq!(cluster.cli("replay orders").ok().stdout, "pizza\n");
}

#[test]
fn resume_stores_only_what_is_missing() {
    let mut cluster = Cluster::with_orders(1);
    cluster.cli("pub orders --as till-7 --resume").stdin(numbered(1..=5)).ok();
    cluster.crash_and_restart_all();
    let confirmed = cluster.cli("pub orders --as till-7 --resume").stdin(numbered(1..=8)).json();
    for (seq, old) in (1..).zip(&confirmed[..5]) {
        assert!(old["duplicate"] == true && (old["seq"].is_null() || old["seq"] == seq), "{old}");
    }
    assert_eq!(confirmed[5..], [stored(6, false), stored(7, false), stored(8, false)]);
    cluster.cli("pub orders --as till-7 --resume").stdin(numbered(1..=8)).ok().said("stored 0 events");
    assert_eq!(cluster.cli("replay orders").ok().stdout, numbered(1..=8));
}

#[test]
fn resume_with_other_or_shorter_input_stores_nothing() {
    let cluster = Cluster::with_orders(1);
    let resume = |input| cluster.cli("pub orders --as till-7 --resume --json").stdin(numbered(input));
    resume(1..=5).ok();
    assert_eq!(resume(11..=20).fails(1, "line 5 is not what this publisher stored").stdout, "");
    assert_eq!(resume(1..=4).fails(1, "the input has 4 lines, but this publisher has stored 5").stdout, "");
    assert_eq!(cluster.cli("replay orders").ok().stdout, numbered(1..=5));
}

#[test]
fn a_named_publisher_goes_on_after_its_counter_until_it_is_removed() {
    let cluster = Cluster::with_orders(1);
    cluster.cli("pub orders --as till-7").stdin("a\nb\n").ok();
    cluster.cli("pub orders anonymous").ok();
    cluster.cli("pub orders --as till-7").stdin("a\n").ok();
    let row = cluster.cli("publisher ls orders").object();
    assert_eq!(json!([row["name"], row["counter"], row["last_seq"]]), json!(["till-7", 3, 4]));
    assert_eq!(cluster.cli("publisher info orders till-7").object(), row);
    assert_eq!(cluster.cli("topic info orders").object()["publishers"], 1, "the anonymous one is forgotten");

    cluster.cli("publisher rm orders till-7").fails(1, "--force");
    cluster.cli("publisher rm orders till-7 --force").ok();
    cluster.cli("publisher info orders till-7").fails(1, "no publisher named till-7");
    assert_eq!(cluster.cli("replay orders").ok().stdout, "a\nb\nanonymous\na\n");
}

#[test]
fn a_second_publisher_of_one_name_fences_the_first() {
    let cluster = Cluster::with_orders(3);
    let mut first = cluster.cli("pub orders --as till-7 --json").open_stdin().spawn();
    first.feed("first\n");
    first.wait_for_lines(1);
    cluster.cli("pub orders second --as till-7").ok();
    first.feed("late\n");
    first.wait_with_open_stdin().failed(1, "1 line is stored, and nothing else");
    assert_eq!(cluster.cli("replay orders").ok().stdout, "first\nsecond\n");
}

#[test]
fn a_refusal_says_exactly_how_many_lines_are_stored() {
    let cluster = Cluster::start(1);
    cluster.cli("topic add orders --quota 1MB").ok();
    let failed = cluster.cli("pub orders --json").stdin(numbered(1..=300_000)).fails(1, "quota");
    let confirmed = failed.stdout.lines().count() as u64;
    failed.said(&format!("; {confirmed} lines are stored, and nothing else"));
    assert!(cluster.cli("replay orders").ok().stdout == numbered(1..=confirmed));
}
