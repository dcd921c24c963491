//! What the cluster arranges by itself: zones, load, growth, leaders and the catalog's voters.

use crate::harness::{Cluster, numbered, wait_until};

#[test]
fn bundles_spread_over_zones_and_by_load_unless_they_are_placed() {
    let cluster = Cluster::start_with(&["--zone x", "--zone x", "--zone x", "--zone y", "--zone z"]);
    let place = |topic: &str| {
        cluster.wait_until_whole();
        cluster.cli(&format!("topic add {topic}")).ok();
        cluster.voters(topic)
    };
    let mut bundles = ["one", "two", "three"].map(place);
    bundles.sort();
    assert_eq!(bundles, ["a,d,e", "b,d,e", "c,d,e"]);
    cluster.cli("topic add placed --on a,b,c").ok();
    assert_eq!(cluster.voters("placed"), "a,b,c");
}

#[test]
fn topics_grow_as_repositories_join_and_their_leaders_are_balanced() {
    let mut cluster = Cluster::start(1);
    let topics = ["t1", "t2", "t3", "t4", "t5", "t6"];
    for topic in topics {
        cluster.cli(&format!("topic add {topic}")).ok().said("grows");
        cluster.cli(&format!("pub {topic}")).stdin(numbered(1..=10)).ok();
    }
    cluster.cli("cluster check").fails(3, "the check found");
    cluster.add("b", "");
    cluster.add("c", "");
    cluster.wait_until_whole();
    let wait_for_balance = |cluster: &Cluster| {
        wait_until("two leaders on each", || {
            let mut leaders = topics.map(|topic| cluster.leader(topic));
            leaders.sort();
            leaders == ["a", "a", "b", "b", "c", "c"]
        });
    };
    wait_for_balance(&cluster);

    cluster.kill("a");
    for topic in topics {
        assert_eq!(cluster.cli(&format!("replay {topic}")).ok().stdout, numbered(1..=10));
    }
    cluster.restart("a");
    wait_for_balance(&cluster);
}

#[test]
fn the_trail_of_a_removed_topic_holds_up_neither_a_check_nor_a_drain() {
    let cluster = Cluster::with_orders(2);
    cluster.cli("topic rm orders --force").ok();
    cluster.wait_until_whole();
    cluster.cli("cluster drain b").ok();
}

#[test]
fn the_catalog_keeps_three_or_five_voters_as_repositories_come_and_go() {
    let mut cluster = Cluster::empty();
    let wait_for_voters = |cluster: &Cluster, count: usize| {
        wait_until(&format!("{count} voters that are up"), || {
            let mut rows = cluster.cli("cluster ls").json();
            rows.retain(|row| row["catalog_voter"] == true);
            rows.len() == count && rows.iter().all(|row| row["up"] == true)
        });
    };
    for (name, voters) in [("a", 1), ("b", 1), ("c", 3), ("d", 3), ("e", 5), ("f", 5)] {
        cluster.add(name, "");
        wait_for_voters(&cluster, voters);
    }
    cluster.kill("a");
    wait_for_voters(&cluster, 5);
    cluster.cli("cluster rm b --force").ok();
    wait_for_voters(&cluster, 3);

    let voters = cluster.named("cluster ls", |row| row["catalog_voter"] == true);
    cluster.kill(&voters[..1]);
    cluster.cli("topic add orders").ok();
    wait_for_voters(&cluster, 3);
}
