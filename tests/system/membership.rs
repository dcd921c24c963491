//! Bundles and clusters that change while they run.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Cluster, Load, assert_same_lines, numbered, on_terminal, padded, wait_for, wait_until};

#[test]
fn every_member_is_replaced_under_load_with_nothing_lost_or_repeated() {
    let mut cluster = Cluster::start_with(&["--segment-size 64KiB"; 6]);
    cluster.cli("topic add orders --on a,b,c").ok();
    let mut load = Load::start(&cluster, "orders");
    for (old, new) in [("a", "d"), ("b", "e"), ("c", "f")] {
        cluster.cli(&format!("bundle add orders {new}")).ok();
        cluster.cli(&format!("bundle lead orders {old}")).ok();
        load.advance();
        cluster.cli(&format!("bundle rm orders {old} --force")).ok();
        wait_until("the old copy to be deleted", || cluster.copies(old).is_empty());
        load.advance();
    }
    assert_eq!(cluster.voters("orders"), "d,e,f");
    // The catalog loses its quorum too, which the running sessions do not need.
    ["a", "b", "c"].iter().for_each(|name| cluster.kill(name));
    let lines = load.finish();
    for via in ["d", "e", "f"] {
        assert_same_lines(&cluster.cli(&format!("replay orders --via {via}")).ok().stdout, &lines);
    }
    cluster.wait_until_equal("orders");
}

#[test]
fn a_lone_voter_moves_back_and_forth_under_load() {
    let cluster = Cluster::start(2);
    cluster.cli("topic add orders --on a").ok();
    let mut load = Load::start(&cluster, "orders");
    for (old, new) in [("a", "b"), ("b", "a")] {
        cluster.cli(&format!("topic edit orders --on {new}")).ok();
        assert_eq!(cluster.voters("orders"), new);
        wait_until("the old copy to be deleted", || cluster.copies(old).is_empty());
        load.advance();
    }
    let lines = load.finish();
    assert_same_lines(&cluster.cli("replay orders").ok().stdout, &lines);
}

#[test]
fn a_newcomer_and_a_straggler_catch_up_through_a_snapshot_of_a_trimmed_log() {
    let mut cluster = Cluster::start_with(&["--segment-size 32KiB"; 4]);
    cluster.cli("topic add orders --on a,b,c --max-bytes 100KB").ok();
    cluster.cli("pub orders --as till-7 --resume").stdin("one\ntwo\n").ok();
    cluster.cli("sub orders --as billing -n 1").ok();
    cluster.wait_until_equal("orders");
    cluster.kill("c");
    let mut last = 2;
    wait_until("the first segments to go", || {
        cluster.cli("pub orders --subject eu/paris").stdin(padded(last + 1..=last + 60)).ok();
        last += 60;
        ["a", "b"].iter().all(|name| !cluster.has_on_disk(name, &format!("{:0999}", 3)))
    });
    wait_until("the last trim", || cluster.topic_number("orders", "bytes") <= 100_000);
    let first = cluster.topic_number("orders", "first_seq");

    cluster.cli("bundle add orders d").ok();
    cluster.restart("c");
    cluster.wait_until_equal("orders");
    cluster.cli("topic edit orders --on c,d --force").ok();
    cluster.crash_and_restart_all();
    for via in ["c", "d"] {
        for filter in ["", "--subject eu/+"] {
            let replay = cluster.cli(&format!("replay orders --via {via} {filter}")).ok();
            assert_same_lines(&replay.stdout, &padded(first..=last));
        }
    }
    let gap = json!({"gap": {"from": 2, "to": first - 1}});
    assert_eq!(cluster.cli("sub orders --as billing -e").json()[0], gap);
    let resumed = cluster.cli("pub orders --as till-7 --resume").stdin("one\ntwo\nthree\n").json();
    assert_eq!(json!([resumed[1]["duplicate"], resumed[2]["seq"]]), json!([true, last + 1]));
}

#[test]
fn a_catch_up_keeps_to_its_rate_and_finishes_by_itself_after_crashes() {
    const EVENTS: u64 = 5000;
    let mut cluster = Cluster::start_with(&["--catch-up-rate 250KB/s --segment-size 256KiB"; 4]);
    cluster.cli("topic add orders --on a,b,c").ok();
    cluster.cli("pub orders").stdin(padded(1..=EVENTS)).ok();
    let passes = |cluster: &Cluster, mark: u64| {
        wait_for("the newcomer to advance", || {
            cluster.member("orders", "d")["last_seq"].as_u64().filter(|last_seq| *last_seq > mark)
        })
    };
    let (began, mut admin) = (Instant::now(), cluster.cli("bundle add orders d").spawn());
    let reached = passes(&cluster, 0);
    assert_eq!(admin.kill().code, None, "it returned before the newcomer had caught up");
    cluster.cli("cluster check").fails(3, "the check found");

    cluster.kill("d");
    cluster.cli("pub orders").stdin(padded([EVENTS + 1])).ok();
    cluster.restart("d");
    assert!(passes(&cluster, reached) < EVENTS);
    cluster.kill(&cluster.leader("orders"));
    wait_until("the promotion", || cluster.member("orders", "d")["joining"] == false);
    // The first append of each leader does not wait.
    assert!(began.elapsed() > Duration::from_secs(10), "5 MB came in {:?}", began.elapsed());

    cluster.cli("bundle lead orders d").ok();
    assert_same_lines(&cluster.cli("replay orders --via d").ok().stdout, &padded(1..=EVENTS + 1));
}

#[test]
fn a_terminal_shows_how_far_a_newcomer_is() {
    let cluster = Cluster::start_with(&["--catch-up-rate 500KB/s"; 2]);
    cluster.cli("topic add orders --on a").ok();
    cluster.cli("pub orders").stdin(padded(1..=2500)).ok();
    let add = cluster.cli("bundle add orders b").env("TERM", "xterm");
    let shown = on_terminal(|terminal| drop(add.stderr(terminal).ok()));
    assert!(shown.contains("b is catching up") && shown.contains("/2,500"), "{shown:?}");
}

#[test]
fn a_change_that_a_partition_cuts_short_is_finished() {
    let mut cluster = Cluster::with_proxied_links(4, Duration::from_millis(40));
    cluster.cli("topic add orders --on a,b,c").ok();
    cluster.cli("bundle lead orders a").ok();
    let mut load = Load::start(&cluster, "orders");
    let mut admin = cluster.cli("topic edit orders --on b,c,d").spawn();
    wait_until("the change to begin", || !cluster.copies("d").is_empty());
    cluster.cut_off("a");
    admin.kill();
    wait_until("the change to end", || {
        let members = cluster.cli_at("d", "bundle ls orders").json();
        members.len() == 3 && members.iter().all(|member| member["joining"] == false)
    });
    load.advance();

    cluster.links().for_each(|link| link.heal());
    wait_until("the old copy to be deleted", || cluster.copies("a").is_empty());
    load.finish();
    assert_eq!(cluster.voters("orders"), "b,c,d");
    cluster.wait_until_equal("orders");
}

#[test]
fn a_removal_that_would_lose_the_quorum_or_the_last_copy_is_refused() {
    let mut cluster = Cluster::with_orders(3);
    cluster.cli("topic add single --on c").ok();
    cluster.cli("pub single kept").ok();
    cluster.cli("bundle rm single c --force").fails(1, "the last copy");
    cluster.cli("bundle add single c --role replay --force").fails(1, "the last copy");
    cluster.cli("bundle rm single a --force").fails(1, "not a member");
    cluster.cli("bundle lead single a").fails(1, "not a voter");
    cluster.cli("cluster drain a").fails(1, "no other repository can take");
    let needed = cluster.cli("cluster check --without c").fails(3, "the check found");
    assert!(needed.stdout.contains("topic single would have no quorum"), "{}", needed.stdout);

    cluster.kill_and_notice("c");
    cluster.cli("bundle rm orders a --force").fails(1, "without a quorum");
    cluster.cli("cluster rm a --force").fails(1, "without a quorum");
    cluster.cli("cluster rm c --force").fails(1, "topic single has no quorum");
    cluster.cli("bundle rm orders c --force").ok();
    cluster.cli("pub orders text").ok();

    cluster.restart("c");
    wait_until("the removed copy to be deleted", || cluster.copies("c").len() == 1);
    assert_eq!(cluster.cli("replay single").ok().stdout, "kept\n");
    assert_eq!(cluster.voters("orders"), "a,b");
}

#[test]
fn a_check_finds_a_member_whose_old_events_are_damaged() {
    let mut cluster = Cluster::start_with(&["--segment-size 16KiB"; 3]);
    cluster.cli("topic add orders").ok();
    for round in 0..3 {
        cluster.cli("pub orders").stdin(padded(round * 300 + 1..=round * 300 + 300)).ok();
    }
    cluster.wait_until_equal("orders");
    cluster.stop("c");
    let first = format!("{:0999}", 1);
    for file in cluster.files("c", ".log") {
        let mut bytes = std::fs::read(&file).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, first.as_bytes()) {
            bytes[at] = b'9';
            std::fs::write(file, bytes).unwrap();
        }
    }
    cluster.restart("c");
    wait_until("the check to name the damage", || {
        cluster.cli("bundle check orders").fails(3, "the check found").stdout.contains("damaged")
    });
    assert_same_lines(&cluster.cli("replay orders").ok().stdout, &padded(1..=900));
}

#[test]
fn repositories_are_drained_and_removed_under_load() {
    let mut cluster = Cluster::start(5);
    for topic in ["orders", "quiet"] {
        cluster.cli(&format!("topic add {topic} --on a,b,c")).ok();
    }
    cluster.cli("pub quiet").stdin(numbered(1..=100)).ok();
    let mut load = Load::start(&cluster, "orders");

    cluster.cli("cluster drain a").ok();
    wait_until("the drained disk to be empty", || cluster.copies("a").is_empty());
    assert_eq!(cluster.named("cluster ls", |row| row["draining"] == true), "a");
    cluster.cli("bundle add orders a").fails(1, "undrain");
    cluster.cli("topic add wide --replicas 5").ok();
    assert_eq!(cluster.voters("wide"), "b,c,d,e");
    cluster.cli("cluster undrain a").ok();
    wait_until("the topic to grow", || cluster.voters("wide") == "a,b,c,d,e");
    cluster.cli("topic rm wide --force").ok();
    load.advance();

    cluster.cli("cluster rm b --force").ok();
    cluster.process("b").wait().failed(1, "was removed from its cluster");
    cluster.wait_until_whole();
    cluster.kill_and_notice("c");
    cluster.cli("cluster rm c --force").ok();
    cluster.wait_until_whole();
    assert_eq!(cluster.named("cluster ls", |row| row["catalog_voter"] == true), "a,d,e");
    assert_eq!([cluster.voters("orders"), cluster.voters("quiet")], ["a,d,e"; 2]);
    load.finish();
    assert_eq!(cluster.cli("replay quiet --via a").ok().stdout, numbered(1..=100));

    cluster.restart("c");
    cluster.process("c").wait().failed(1, "was removed from its cluster");
}

#[test]
fn a_replay_member_holds_a_copy_and_never_votes() {
    let mut cluster = Cluster::start_with(&["", "", "--replay-only"]);
    cluster.cli("topic add orders").ok();
    cluster.cli("pub orders").stdin(numbered(1..=100)).ok();
    assert_eq!(cluster.voters("orders"), "a,b");
    cluster.cli("bundle add orders c").fails(1, "replay-only");
    cluster.cli("topic add other --on c").fails(1, "replay-only");
    cluster.cli("bundle add orders c --role replay").ok();
    cluster.cli("bundle lead orders c").fails(1, "replay-only");
    assert_eq!(cluster.member("orders", "c")["last_seq"], 100);
    assert_eq!(cluster.named("cluster ls", |row| row["catalog_voter"] == true), "a");

    // With a vote, c would make a majority with a.
    cluster.kill_and_notice("b");
    assert_ne!(cluster.cli("pub orders lost --timeout 4s").run().code, Some(0));
    cluster.kill("a");
    assert_eq!(cluster.cli("replay orders --stale").ok().stdout, numbered(1..=100));
}
