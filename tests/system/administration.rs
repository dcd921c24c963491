//! `topic`, `cluster`, `bundle`, `ping` and `context`, as scripts see them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Cluster, numbered, wait_until};

fn column(rows: &[Value], key: &str) -> Value {
    rows.iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_topic_is_added_edited_and_removed() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create orders --max-age 7d --quota 10GB --max-replay-rate 1MB/s --replicas 1").ok();
    cluster.cli("topic add orders").fails(1, "exists");
    cluster.cli("pub orders").stdin("a\nb\n").ok();
    let listed =
        json!({"name": "orders", "replicas": 1, "voters": ["a"], "replay_members": [], "changing": false});
    assert_eq!(cluster.cli("topic list").object(), listed);

    cluster.cli("topic edit orders --max-age 1d").fails(1, "--force");
    cluster.cli("topic edit orders --max-age 30d --quota none --stale-replay=false --id-window 2d").ok();
    cluster.cli("topic edit orders --max-bytes 1GiB --until-acked --force").ok();
    let info = cluster.cli("topic describe orders").object();
    let expected = json!({
        "first_seq": 1, "last_seq": 2, "events": 2, "max_age_ms": 2_592_000_000_u64, "max_bytes": 1 << 30,
        "until_acked": true, "quota": null, "id_window_ms": 172_800_000, "max_replay_rate": "1MB/s",
        "stale_replay": false, "trail_max_age_ms": null, "signed_acks": false, "owner": null,
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(info.get(key), Some(value), "{key}"));
    assert!(cluster.cli("topic info orders").ok().stdout.contains("max age          30d\n"));

    cluster.cli("topic rm orders").fails(1, "--force");
    cluster.cli("topic delete orders --force").ok();
    assert_eq!(cluster.cli("topic ls").ok().stdout, "");
    cluster.cli("topic add orders").ok();
    assert_eq!(cluster.cli("replay orders").ok().stdout, "");
}

#[test]
fn an_unknown_topic_is_named_with_the_next_step() {
    let cluster = Cluster::start(1);
    for command in [
        "pub nope text",
        "sub nope",
        "sub nope --as billing",
        "replay nope",
        "topic info nope",
        "topic rm nope --force",
        "subscription ls nope",
        "ack nope billing 1",
        "bundle ls nope",
    ] {
        cluster.cli(command).fails(1, "`restante topic add nope`");
    }
    assert_eq!(cluster.cli("topic ls").ok().stdout, "");
}

#[test]
fn names_never_become_paths() {
    let mut cluster = Cluster::start(1);
    let names = ["Orders".into(), "orders".into(), "index".into(), "a..b".into(), "x".repeat(128)];
    for name in &names {
        cluster.cli(&format!("topic add {name}")).ok();
        cluster.cli(&format!("pub {name} {name}")).ok();
    }
    cluster.crash_and_restart_all();
    for name in &names {
        assert_eq!(cluster.cli(&format!("replay {name}")).ok().stdout, format!("{name}\n"));
        assert!(!cluster.data("a").join("topics").join(name).exists());
    }
}

#[test]
fn listings_and_checks_show_a_repository_that_is_down() {
    let mut cluster = Cluster::start_with(&["--zone east", "--zone west", ""]);
    cluster.cli("topic add orders").ok();
    cluster.cli("pub orders").stdin(numbered(1..=7)).ok();
    let repositories = cluster.cli_at("c", "cluster ls").json();
    assert_eq!(column(&repositories, "zone"), json!(["east", "west", null]));
    assert_eq!(column(&repositories, "address"), json!(["a", "b", "c"].map(|name| cluster.address(name))));
    assert_eq!(repositories[0]["version"], env!("CARGO_PKG_VERSION"));
    wait_until("equal members", || {
        column(&cluster.cli("bundle ls orders").json(), "last_seq") == json!([7, 7, 7])
    });
    assert_eq!(cluster.cli("cluster check --without c").object(), json!({"ok": true, "problems": []}));

    cluster.kill("c");
    for listing in ["cluster ls", "bundle ls orders", "ping", "ping orders"] {
        wait_until(listing, || {
            let mut rows = cluster.cli(listing).json();
            rows.sort_by_key(|row| row["name"].to_string());
            column(&rows, "up") == json!([true, true, false])
        });
    }
    assert_eq!(cluster.cli("ping").json().iter().filter(|row| row["steering"] == true).count(), 1);
    for check in ["cluster check", "cluster check --without a", "bundle check orders"] {
        assert_ne!(cluster.cli(check).fails(3, "the check found").stdout, "", "{check}");
    }
}

#[test]
fn changes_of_members_return_when_they_are_complete() {
    let cluster = Cluster::start(4);
    cluster.cli("topic add orders --on a,b,c").ok();
    cluster.cli("pub orders").stdin(numbered(1..=1000)).ok();
    let members = |key| column(&cluster.cli("bundle ls orders").json(), key);

    cluster.cli("bundle add orders d --role replay").ok();
    assert_eq!(members("role"), json!(["voter", "voter", "voter", "replay"]));
    assert_eq!(members("last_seq")[3], 1000);
    cluster.cli("bundle add orders d").ok();
    cluster.cli("bundle lead orders d").ok();
    assert_eq!(members("leader"), json!([false, false, false, true]));
    cluster.cli("bundle rm orders a").fails(1, "--force");
    cluster.cli("bundle rm orders a --force").ok();
    assert_eq!(members("name"), json!(["b", "c", "d"]));

    cluster.cli("cluster drain b").ok();
    assert_eq!(members("name"), json!(["a", "c", "d"]));
    cluster.cli("cluster undrain b").ok();
    cluster.cli("cluster rm b").fails(1, "--force");
    cluster.cli("cluster rm b --force").ok();
    wait_until("b to go", || column(&cluster.cli("cluster ls").json(), "name") == json!(["a", "c", "d"]));
    assert_eq!(cluster.cli("replay orders --via a").ok().stdout, numbered(1..=1000));
}

#[test]
fn a_drain_outlasts_the_timeout_while_one_topic_advances() {
    let cluster = Cluster::start_with(&["--catch-up-rate 1MB/s", ""]);
    cluster.cli("topic add orders --on a").ok();
    cluster.cli("pub orders").stdin(("x".repeat(9999) + "\n").repeat(1500)).ok();
    let start = Instant::now();
    cluster.cli("cluster drain a --timeout 6s").ok();
    assert!(start.elapsed() > Duration::from_secs(10), "the copy was not slow enough to show anything");
    assert_eq!(cluster.cli("bundle ls orders").object()["name"], "b");
}

#[test]
fn flags_come_before_variables_and_those_before_the_current_context() {
    let (one, two) = (Cluster::start(1), Cluster::start(1));
    let (first, second) = (one.address("a"), two.address("a"));
    one.cli(&format!("context add one -s {first}")).ok();
    one.cli(&format!("context add two -s {second}")).ok();
    let reached = |flags: &str, variable: &str| {
        one.cli(&format!("cluster ls {flags}")).env("RESTANTE_SERVER", variable).object()["address"].clone()
    };
    assert_eq!(reached("", &second), second);
    assert_eq!(reached("--context two", &first), second);
    assert_eq!(reached(&format!("--context two -s {first}"), &second), first);
    assert_eq!(reached("", ""), first);
}
