//! Code that is not ours accepts what the cluster signs.

use std::process::Command;

use serde_json::{Value, json};

use super::{save, story};

#[test]
#[ignore = "needs Debian's golang-go and golang-golang-x-mod-dev"]
fn gos_sumdb_accepts_a_real_export_and_a_real_proof() {
    let cluster = story(3, "--signed-acks");
    let mut build = Command::new("go");
    build.args(["build", "-o"]).arg(cluster.path("check"));
    build.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/independent/check.go"));
    build.env("GO111MODULE", "off").env("GOPATH", "/usr/share/gocode").env("GOCACHE", cluster.path("cache"));
    assert!(build.status().expect("go is installed").success());
    let check = |path: &str| {
        let mut command = Command::new(cluster.path("check"));
        let output = command.args(["keys.txt", "2", path]).current_dir(cluster.path("")).output().unwrap();
        match output.status.success() {
            true => Ok(serde_json::from_slice::<Value>(&output.stdout).unwrap()),
            false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        }
    };

    let records = cluster.cli("audit export orders export").object()["records"].clone();
    let found = check("export").unwrap();
    assert!(found["records"] == records && found["signed_acks"] != 0, "{found}");
    for source in ["orders", "--dir export"] {
        save(&cluster, "proof", &format!("audit prove {source} 5 --subscription billing"));
        assert_eq!(check("proof").unwrap(), json!({ "records": 3, "signed_acks": 1 }));
    }
    for (file, path) in [("export/records.jsonl", "export"), ("proof", "proof")] {
        cluster.write(file, cluster.read(file).replace("till-7", "till-8"));
        assert!(check(path).unwrap_err().contains("refused"));
    }
}
