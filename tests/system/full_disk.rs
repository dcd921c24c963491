//! Disks that are nearly full, and file systems that really are.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Cluster, assert_same_lines, numbered, wait_until};

/// A reserve that no disk has.
const FULL: &str = "--disk-reserve 1000TB";
const IN_NAMESPACE: &str = "TEST_HAS_OWN_MOUNTS";

fn wait_until_full(cluster: &Cluster, expected: &[bool]) {
    for name in cluster.names() {
        wait_until("`cluster ls` to show the disks", || {
            let listed = cluster.cli_at(&name, "cluster ls --json").run().json();
            listed.iter().map(|it| it["disk_full"] == true).eq(expected.iter().copied())
        });
    }
}

#[test]
fn a_full_minority_stops_nothing_and_a_needed_disk_refuses_only_publishes() {
    let mut cluster = Cluster::start(2);
    cluster.add("c", FULL);
    wait_until("c to vote", || cluster.cli("cluster ls").json().iter().all(|it| it["catalog_voter"] == true));
    cluster.cli("topic add orders").ok();
    cluster.cli("bundle lead orders a").ok();
    wait_until_full(&cluster, &[false, false, true]);
    cluster.cli("pub orders").stdin(numbered(1..=100)).ok();
    assert_ne!(cluster.cli("cluster check").run().code, Some(0));

    cluster.stop("b");
    cluster.cli("pub orders refused").fails(1, "the disk of c is nearly full");
    assert_same_lines(&cluster.cli("sub orders --as billing -e").ok().stdout, &numbered(1..=100));
    assert_eq!(cluster.cli("subscription info orders billing").object()["floor"], 100);

    cluster.restart("b");
    wait_until("publishes to be taken", || cluster.cli("pub orders 101").run().code == Some(0));
    assert_same_lines(&cluster.cli("replay orders").ok().stdout, &numbered(1..=101));
}

/// Runs the calling test again in a mount namespace of its own, and says whether this is that run.
fn has_own_mounts(test: &str) -> bool {
    if std::env::var_os(IN_NAMESPACE).is_some() {
        return true;
    }
    let mut unshare = Command::new("unshare");
    unshare.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user")).arg("--mount");
    unshare.arg(std::env::current_exe().unwrap()).args([
        "--ignored",
        "--exact",
        &format!("full_disk::{test}"),
    ]);
    let output = unshare.env(IN_NAMESPACE, "1").output().expect("`unshare` is installed");
    let said =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}

/// A file system of 32 MiB, with a repository's data directory at its root.
struct Tmpfs(PathBuf);

impl Tmpfs {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        let mounted =
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=32m", "tmpfs"]).arg(&path).status();
        assert!(mounted.unwrap().success());
        Self(path)
    }

    /// Takes every free byte, as another program might.
    fn fill(&self) {
        let mut file = fs::OpenOptions::new().create(true).append(true).open(self.0.join("filler")).unwrap();
        let error = (0..10_000).find_map(|_| file.write_all(&[1; 4096]).err()).expect("it is small");
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

#[test]
#[ignore = "mounts a file system, which needs Linux and `unshare`"]
fn events_fill_a_disk_up_to_its_reserve_and_trimming_or_removal_makes_room() {
    if !has_own_mounts("events_fill_a_disk_up_to_its_reserve_and_trimming_or_removal_makes_room") {
        return;
    }
    let mut cluster = Cluster::empty();
    let _disk = Tmpfs::mount(cluster.data("a"));
    cluster.add("a", "--segment-size 1MiB");
    let batch = format!("{}\n", "x".repeat(64 * 1024)).repeat(16);
    let fill = |cluster: &Cluster, topic: &str| {
        cluster.cli(&format!("topic add {topic}")).ok();
        let publish = || cluster.cli(&format!("pub {topic} --json")).stdin(&batch).run();
        let mut stored = 0;
        for _ in 0..40 {
            let published = publish();
            stored += published.stdout.lines().count();
            if published.code != Some(0) {
                published.failed(1, "the disk of a is nearly full");
                return stored;
            }
        }
        panic!("40 MiB were stored");
    };
    let takes = |cluster: &Cluster, topic: &str| {
        wait_until("publishes to be taken", || {
            cluster.cli(&format!("pub {topic} room")).run().code == Some(0)
        });
    };

    let stored = fill(&cluster, "orders");
    cluster.kill("a");
    cluster.restart("a");
    cluster.cli("pub orders refused").fails(1, "nearly full");
    assert_eq!(cluster.cli("sub orders --as billing -e").ok().stdout.lines().count(), stored);
    assert_eq!(cluster.cli("subscription info orders billing").object()["floor"], stored);
    cluster.cli("topic edit orders --max-bytes 1MiB --force").ok();
    takes(&cluster, "orders");

    fill(&cluster, "bulk");
    cluster.cli("topic rm bulk --force").ok();
    takes(&cluster, "orders");
}

#[test]
#[ignore = "mounts a file system, which needs Linux and `unshare`"]
fn writes_that_meet_a_full_file_system_lose_nothing_and_go_on_when_there_is_room() {
    if !has_own_mounts("writes_that_meet_a_full_file_system_lose_nothing_and_go_on_when_there_is_room") {
        return;
    }
    for names in [&["a"][..], &["a", "b", "c"]] {
        let mut cluster = Cluster::empty();
        let disks: Vec<_> = names.iter().map(|name| Tmpfs::mount(cluster.data(name))).collect();
        // With no reserve, nothing warns of the end.
        names.iter().for_each(|name| cluster.add(name, "--segment-size 64KiB --disk-reserve 0"));
        cluster.cli("topic add orders").ok();
        let publish = |cluster: &Cluster, last: u64, timeout: &str| {
            cluster
                .cli(&format!("pub orders --as till --resume --timeout {timeout}"))
                .stdin(numbered(1..=last))
                .run()
        };
        publish(&cluster, 20_000, "60s").ok();

        disks.iter().for_each(Tmpfs::fill);
        assert_ne!(publish(&cluster, 60_000, "3s").code, Some(0));
        cluster.process("a").wait_for_status("No space left on device");
        cluster.cli("topic add meanwhile --timeout 2s").run();
        disks.iter().for_each(Tmpfs::free);
        wait_until("publishes to be taken", || publish(&cluster, 60_000, "10s").code == Some(0));

        disks.iter().for_each(Tmpfs::fill);
        cluster.crash_and_restart_all();
        assert_ne!(publish(&cluster, 100_000, "3s").code, Some(0));
        disks.iter().for_each(Tmpfs::free);
        wait_until("publishes to be taken", || publish(&cluster, 100_000, "10s").code == Some(0));

        assert_same_lines(&cluster.cli("replay orders").ok().stdout, &numbered(1..=100_000));
        wait_until("`bundle check` to pass", || cluster.cli("bundle check orders").run().code == Some(0));
        cluster.cli("topic add afterwards").ok();
    }
}
