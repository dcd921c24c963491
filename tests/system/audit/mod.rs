//! `restante audit`, on real trails.

mod independent;
mod reading;
mod verifying;

use serde_json::Value;

use crate::harness::{Cluster, numbered};

/// The topic `orders` with events 1 to 6 in two batches, of which `billing` has acknowledged 1 to 5.
/// `keys.txt` has the cluster's keys, and `payload` that of event 5.
fn story(size: usize, flags: &str) -> Cluster {
    let cluster = Cluster::start(size);
    cluster.cli(&format!("topic add orders {flags}")).ok();
    cluster.write("keys.txt", cluster.cli("cluster keys").ok().stdout);
    cluster.write("payload", "5");
    for seqs in [1..=3, 4..=6] {
        cluster.cli("pub orders --as till-7 --subject eu/paris").stdin(numbered(seqs)).ok();
    }
    cluster.cli("sub orders --as billing -n 5").ok();
    cluster
}

/// Runs a command, and keeps its output in a file.
#[track_caller]
fn save(cluster: &Cluster, file: &str, arguments: &str) {
    cluster.write(file, cluster.cli(arguments).ok().stdout);
}

fn pick(object: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| object[key].clone()).collect()
}
