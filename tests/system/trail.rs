//! What a trail survives. Each case ends with the offline verifier.

use std::sync::atomic::{AtomicU32, Ordering};

use restante_client::{ErrorKind, Timestamp};
use restante_protocol::trail::Fact;
use restante_protocol::trail::merkle::{extends, includes, leaf_hash};
use serde_json::{Value, json};

use crate::harness::{Cluster, numbered, wait_until};

const SMALL_SEGMENTS: &str = "--segment-size 32KiB";

/// Exports a trail and verifies it. Gives the verdict, and the records.
#[track_caller]
fn audit(cluster: &Cluster, topic: &str, flags: &str) -> (Value, Vec<Value>) {
    static EXPORTS: AtomicU32 = AtomicU32::new(0);
    let dir = format!("export-{}", EXPORTS.fetch_add(1, Ordering::Relaxed));
    cluster.cli(&format!("audit export {topic} {dir}")).ok();
    let verdict = cluster.cli(&format!("audit verify {dir} --keys keys.txt {flags}")).object();
    let records = cluster.read(&format!("{dir}/records.jsonl"));
    (verdict, records.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[track_caller]
fn save(cluster: &Cluster, command: &str, file: &str) {
    cluster.write(file, cluster.cli(command).ok().stdout);
}

fn kilobytes(lines: usize) -> String {
    ("x".repeat(999) + "\n").repeat(lines)
}

fn count(records: &[Value], kind: &str) -> usize {
    records.iter().filter(|record| record["type"] == kind).count()
}

/// Topic `orders` on a, b and c. `billing` has acknowledged its three events, and `first` is a checkpoint.
fn with_history(repositories: usize, flags: &str) -> Cluster {
    let cluster = Cluster::start_with(&vec![SMALL_SEGMENTS; repositories]);
    cluster.cli(&format!("topic add orders --on a,b,c {flags}")).ok();
    cluster.cli("pub orders --as till").stdin("first-order\ntwo\nthree\n").ok();
    cluster.cli("sub orders --as billing -n 3").ok();
    save(&cluster, "cluster keys", "keys.txt");
    save(&cluster, "audit checkpoint orders", "first");
    cluster
}

/// Publishes until the first event has left these repositories' logs.
fn publish_until_purged(cluster: &Cluster, names: &[&str]) {
    wait_until("the first segment to go", || {
        cluster.cli("pub orders").stdin(kilobytes(60)).ok();
        names.iter().all(|name| !cluster.has_on_disk(name, "first-order"))
    });
}

/// Waits until three voters sign one checkpoint, which shows that they have the same records.
fn wait_until_all_sign(cluster: &Cluster) {
    let signatures = || cluster.cli("audit checkpoint orders").run().stdout.matches('\u{2014}').count();
    wait_until("every voter to sign", || signatures() == 3);
}

#[test]
fn it_is_the_same_after_crashes_and_tells_of_sessions() {
    let mut cluster = with_history(3, "");
    for round in 0..3 {
        let mut publisher = cluster.cli("pub orders --json").stdin(kilobytes(300)).spawn();
        publisher.wait_for_lines(1);
        save(&cluster, "audit checkpoint orders", &format!("round-{round}"));
        cluster.crash_and_restart_all();
        publisher.wait().ok();
        audit(&cluster, "orders", &format!("--since round-{round}"));
    }
    cluster.cli("replay orders --to 2").ok();
    wait_until_all_sign(&cluster);
    let (verdict, records) = audit(&cluster, "orders", "--since first");
    assert_eq!((&verdict["stored"], &verdict["voter_changes"]), (&json!([[1, 903]]), &json!(0)));
    assert_eq!(verdict["subscriptions"][0]["unsigned"], 3);
    let of_till = records.iter().filter(|record| record["name"] == "till");
    let of_till: Vec<_> = of_till.map(|record| json!([record["type"], record["clean"]])).collect();
    assert_eq!(of_till, [json!(["opened", null]), json!(["closed", true])]);
    assert_eq!(count(&records, "replay"), 1);
}

#[test]
fn it_outlives_its_events_and_every_member_that_it_began_on() {
    let mut cluster = with_history(6, "--max-bytes 50KB --signed-acks");
    // One ACK can then span several batches.
    ["four", "five", "six"].iter().for_each(|text| drop(cluster.cli("pub orders").arg(text).ok()));
    cluster.cli("sub orders --as billing -n 3").ok();
    cluster.write("payload", "five");
    publish_until_purged(&cluster, &["a", "b", "c"]);
    cluster.cli("topic edit orders --on d,e,f --timeout 120s").ok();
    wait_until("the old copies to go", || ["a", "b", "c"].iter().all(|old| cluster.copies(old).is_empty()));
    assert!(!cluster.has_on_disk("d", "first-order"), "it came through a snapshot");
    cluster.crash_and_restart_all();

    wait_until_all_sign(&cluster);
    let (verdict, records) = audit(&cluster, "orders", "--since first");
    assert!(verdict["pruned"] == 0 && verdict["voters"] == 3 && count(&records, "trimmed") > 0, "{verdict}");
    assert!(verdict["voter_changes"].as_u64() >= Some(1), "{verdict}");
    save(&cluster, "audit prove orders 5 --subscription billing", "proof");
    let signers = cluster
        .cli("audit verify proof --keys keys.txt --require-signed --payload payload")
        .object()["signers"]
        .clone();
    assert!(signers.as_array().unwrap().iter().all(|name| name.as_str() >= Some("d")), "{signers}");
}

#[test]
fn wiped_voters_and_new_keys_are_endorsed_by_the_majority_before() {
    let mut cluster = with_history(3, "--max-bytes 50KB");
    publish_until_purged(&cluster, &["a", "b", "c"]);
    for name in ["c", "b", "a"] {
        cluster.kill_and_notice(name);
        cluster.wipe(name);
        cluster.restart(name);
        cluster.process(name).wait_for_status("has joined");
        cluster.wait_until_whole();
    }
    cluster.cli("cluster rotate b").ok();
    cluster.wait_until_whole();
    cluster.cli("audit export orders export").ok();
    cluster.cli("audit verify export --keys keys.txt").fails(3, "--keys");
    save(&cluster, "cluster keys", "keys.txt");
    assert_eq!(audit(&cluster, "orders", "--since first").0["voter_changes"], 4);
}

#[test]
fn it_outlives_its_topic_until_it_is_removed_too() {
    let mut cluster = with_history(4, "");
    let id = cluster.cli("topic info orders").object()["id"].as_str().unwrap().to_owned();
    cluster.cli("topic rm-trail orders --force").fails(1, "--with-trail");
    cluster.cli("topic rm orders --force").ok();
    cluster.cli("pub orders x").fails(1, "no topic is named");
    assert_eq!(
        (cluster.cli("topic ls").json(), cluster.named("topic ls --removed", |_| true)),
        (vec![], "orders".into())
    );
    wait_until("the events to go", || {
        ["a", "b", "c"].iter().all(|name| !cluster.has_on_disk(name, "first-order"))
    });
    cluster.cli("cluster drain a --timeout 120s").ok();
    wait_until("the trail to move", || cluster.copies("a").is_empty());
    cluster.wait_until_whole();
    let (verdict, _) = audit(&cluster, "orders", "--since first");
    assert_eq!((&verdict["removed"], &verdict["voter_changes"]), (&json!(true), &json!(1)));

    cluster.cli("audit export orders with-events --events").ok();

    cluster.cli("topic add orders").ok();
    assert_eq!(audit(&cluster, "orders", "").0["records"], 1);
    // Its last checkpoint is kept, so it needs no majority any more.
    ["c", "d"].iter().for_each(|name| cluster.kill(name));
    assert_eq!(audit(&cluster, &id, "--since first").0["removed"], true);
    ["c", "d"].iter().for_each(|name| cluster.restart(name));

    cluster.cli(&format!("topic rm-trail {id}")).fails(1, "--force");
    cluster.cli(&format!("topic rm-trail {id} --force")).ok();
    cluster.cli("topic rm orders --with-trail --force").ok();
    wait_until("every copy to go", || cluster.names().iter().all(|name| cluster.copies(name).is_empty()));
    cluster.cli("audit checkpoint orders").fails(1, "no topic is named");
}

#[test]
fn a_pruned_trail_verifies_also_on_a_member_that_never_had_its_start() {
    let cluster = with_history(4, "--max-bytes 50KB");
    publish_until_purged(&cluster, &["a", "b", "c"]);
    cluster.cli("topic edit orders --trail-max-age 1s").fails(1, "--force");
    cluster.cli("topic edit orders --trail-max-age 1s --force").ok();
    let has_lines = |name: &&str| cluster.files(name, "00000000000000000000.lines").len() == 1;
    wait_until("the first records to go", || !["a", "b", "c"].iter().any(has_lines));
    cluster.cli("topic edit orders --trail-max-age 400d").ok();
    cluster.cli("audit prove orders 1").fails(1, "pruned");

    cluster.cli("topic edit orders --on d --force --timeout 120s").ok();
    let seq = cluster.cli("pub orders last --receipt receipt").object()["seq"].clone();
    let (verdict, records) = audit(&cluster, "orders", "--threshold 1");
    assert!(verdict["pruned"].as_u64() > Some(0) && count(&records, "founded") == 0, "{verdict}");
    assert_eq!(verdict["signers"], json!(["d"]));
    assert_eq!(
        cluster.cli("audit verify receipt --keys keys.txt --threshold 1").object()["stored"],
        json!([[seq, seq]])
    );
}

#[test]
fn a_member_whose_trail_is_damaged_or_lost_is_rebuilt() {
    let mut cluster = with_history(3, "--max-bytes 50KB");
    publish_until_purged(&cluster, &["a", "b", "c"]);
    for (name, suffixes) in [("a", &["/trail"][..]), ("b", &["/trail", "/trail.copy"]), ("c", &[".rows"])] {
        cluster.stop(name);
        let lost: Vec<_> = suffixes.iter().flat_map(|suffix| cluster.files(name, suffix)).collect();
        assert!(lost.len() >= suffixes.len());
        lost.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        let damaged = cluster.copies(name);
        cluster.restart(name);
        wait_until("the files to be back, or a new member", || {
            cluster.cli("audit checkpoint orders").run();
            lost.iter().all(|file| file.exists()) || !cluster.copies(name).contains(&damaged[0])
        });
        cluster.wait_until_equal("orders");
        wait_until_all_sign(&cluster);
    }
    let (verdict, _) = audit(&cluster, "orders", "--since first");
    assert_eq!((&verdict["pruned"], &verdict["voter_changes"]), (&json!(0), &json!(0)));
}

#[test]
fn a_receipt_needs_a_majority_and_a_place_to_go() {
    let mut cluster = with_history(3, "");
    cluster.cli("pub orders lost --receipt no/such/file").fails(1, "receipt");
    cluster.cli("pub orders --receipt none").stdin("").fails(1, "nothing was published");
    cluster.kill_and_notice("c");
    cluster.cli("pub orders --receipt receipt").stdin(numbered(4..=5)).ok();
    let verdict = cluster.cli("audit verify receipt --keys keys.txt").object();
    assert_eq!((&verdict["stored"], &verdict["signers"]), (&json!([[5, 5]]), &json!(["a", "b"])));
    cluster.kill("b");
    cluster.cli("audit checkpoint orders --timeout 2s").fails(1, "");
    assert!(!cluster.path("none").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_library_finds_records_and_paths_and_follows_across_a_failover() {
    let mut cluster = with_history(3, "");
    let client = restante_client::connect(&cluster.addresses()).await.unwrap();
    let orders = client.topic("orders").await.unwrap();
    let trail = orders.trail();
    let old = trail.checkpoint().await.unwrap().checkpoint;
    let mut news = trail.records().from(old.size).follow();
    for seq in [4, 5] {
        orders.publish("more").await.unwrap();
        while !matches!(news.next().await.unwrap().unwrap().parse().unwrap().fact, Fact::Stored(it) if it.seq == seq)
        {
        }
        if seq == 4 {
            cluster.kill(&cluster.leader("orders"));
        }
    }

    let new = trail.checkpoint().await.unwrap().checkpoint;
    let path = trail.consistency(old.size, new.size).await.unwrap();
    assert!(extends(new.size, &new.root, old.size, &old.root, &path));
    let stored = trail.stored(5).await.unwrap();
    let path = trail.inclusion(stored.index, new.size).await.unwrap().path;
    assert!(includes(new.size, &new.root, stored.index, &leaf_hash(&stored.line), &path));
    assert_eq!(trail.index_at(Timestamp::default()).await.unwrap(), 0);
    let mut about = trail.records().about("billing".parse().unwrap(), Some(2));
    assert!(
        matches!(about.next().await.unwrap().unwrap().parse().unwrap().fact, Fact::Ack { seqs, .. } if seqs.contains(2))
    );
    assert!(about.next().await.is_none());

    let kinds = [
        trail.stored(0).await.unwrap_err().kind(),
        trail.stored(u64::MAX).await.unwrap_err().kind(),
        trail.prove(5, Some("billing"), false).await.unwrap_err().kind(),
        trail.inclusion(3, 3).await.unwrap_err().kind(),
        trail.inclusion(0, u64::MAX).await.unwrap_err().kind(),
        trail.consistency(0, 1).await.unwrap_err().kind(),
    ];
    assert_eq!(kinds[..3], [ErrorKind::NotFound; 3]);
    assert_eq!(kinds[3..], [ErrorKind::Invalid; 3]);
    assert!(trail.records().from(u64::MAX).next().await.is_none());
}
