//! Exports and proofs, from the cluster to the auditor.

use serde_json::json;

use super::{pick, save, story};
use crate::harness::{Sandbox, numbered, wait_until};

#[test]
fn with_the_event_trimmed_and_the_cluster_off_an_export_proves_its_delivery() {
    let mut cluster = story(3, "--signed-acks --until-acked");
    let key = cluster.cli("key show").ok().stdout;
    wait_until("event 5 to be trimmed", || cluster.cli("replay orders").ok().stdout == "6\n");
    assert_eq!(cluster.cli("audit export orders export --events").object()["events"], 1);
    cluster.names().iter().for_each(|name| cluster.kill(name));

    let found = cluster.cli("audit find orders --payload payload --dir export").object();
    assert_eq!(pick(&found, "seq publisher trimmed"), json!([5, "till-7", true]));
    assert_eq!(
        pick(&found["subscriptions"][0], "name state key"),
        json!(["billing", "acknowledged", key.trim()])
    );
    save(&cluster, "proof", "audit prove orders 5 --subscription billing --dir export");
    for path in ["proof", "export"] {
        let verify = |flags: &str| {
            cluster.cli(&format!("audit verify {path} --keys keys.txt --payload payload {flags}"))
        };
        let said = verify(&format!("--require-signed --signer billing={key}")).ok().stdout;
        assert!(
            said.contains("billing acknowledged the payload, as event 5") && said.contains("--signer names"),
            "{said}"
        );
        assert_eq!(verify("").object()["subscriptions"][0]["key_source"], "cluster");
        cluster.cli(&format!("key new other-{path}")).ok();
        let other = cluster.cli(&format!("key show --key other-{path}")).ok().stdout;
        verify(&format!("--signer billing={other}")).fails(3, "--signer names another");
    }
    cluster.write("payload", "5\n");
    cluster.cli("audit verify proof --keys keys.txt --payload payload").fails(3, "last newline");
    cluster.cli("audit find --dir export --payload payload").fails(1, "last newline");
    cluster.cli("audit prove --dir export 6 --subscription billing").fails(1, "no ACK of event 6");
}

#[test]
fn a_changed_export_exits_3_and_names_the_record() {
    let cluster = story(3, "");
    save(&cluster, "early", "audit checkpoint orders");
    cluster.cli("audit export orders old").ok();
    cluster.cli("pub orders 7").ok();
    save(&cluster, "late", "audit checkpoint orders");
    cluster.cli("audit export orders export --events").ok().said("events 1-7");
    cluster.cli("audit export orders export").fails(1, "is not empty");
    let verify = |flags: &str| cluster.cli(&format!("audit verify --keys keys.txt {flags}"));
    let found = verify("export --since early --payload payload").object();
    assert_eq!(pick(&found, "ok threshold voters content payload_seqs"), json!([true, 2, 3, [[1, 7]], [5]]));
    verify("old --since late").fails(3, "it was cut");
    verify("export --threshold 4").fails(3, "4 must");
    verify("export --require-signed").fails(3, "is not signed");

    let records = cluster.read("export/records.jsonl");
    let index = records.lines().position(|line| line.contains("billing"));
    cluster.write("export/records.jsonl", records.replacen("billing", "belling", 1));
    assert_eq!(
        pick(&verify("export --json").fails(3, "was changed").json()[0], "ok record"),
        json!([false, index])
    );
    for command in ["log", "report", "prove 1", "find --payload payload"] {
        cluster
            .cli(&format!("audit {command} --dir export"))
            .fails(3, "not those that the checkpoint covers");
    }
    cluster.cli("audit log other --dir old").fails(1, "is an export of orders");
}

#[test]
fn an_ordinary_topic_proves_a_payload_with_its_batch() {
    let cluster = story(1, "");
    cluster.cli("audit export orders bare").ok();
    cluster.cli("audit export orders full --events").ok();
    for source in ["orders", "--dir full"] {
        assert_eq!(cluster.cli(&format!("audit find {source} --payload payload")).object()["seq"], 5);
        let verify = || cluster.cli("audit verify proof --keys keys.txt --payload payload");
        save(&cluster, "proof", &format!("audit prove {source} 5 --subscription billing"));
        verify().fails(3, "--events");
        save(&cluster, "proof", &format!("audit prove {source} 5 --subscription billing --events --json"));
        assert!(verify().ok().stdout.contains("unsigned, on the cluster's word"));
    }
    cluster.cli("audit find --dir bare --payload payload").fails(1, "--events");
    cluster.cli("audit prove --dir bare 5 --events").fails(1, "made with --events");
}

#[test]
fn exported_events_begin_at_a_whole_batch() {
    let cluster = story(1, "--until-acked");
    cluster.cli("pub orders --subject eu/rome").stdin(numbered(7..=8)).ok();
    wait_until("event 5 to be trimmed", || cluster.cli("replay orders").ok().stdout == numbered(6..=8));
    cluster.cli("audit export orders export --events").ok();
    let content = &cluster.cli("audit verify export --keys keys.txt").object()["content"];
    // The lines of one `pub` may or may not share a batch.
    assert!([json!([[6, 8]]), json!([[7, 8]])].contains(content), "{content}");
}

#[test]
fn a_bundle_of_one_among_several_keys_needs_threshold_1() {
    let cluster = story(2, "--replicas 1");
    cluster.cli("audit export orders export").ok();
    cluster.cli("audit verify export --keys keys.txt").fails(3, "--threshold 1");
    cluster.cli("audit verify export --keys keys.txt --threshold 1").ok();

    // As PowerShell saves them.
    save(&cluster, "checkpoint", "audit checkpoint orders");
    save(&cluster, "proof", "audit prove orders 5");
    for file in ["keys.txt", "checkpoint", "proof"] {
        let text = format!("\u{feff}{}\r\n", cluster.read(file).replace('\n', "\r\n"));
        cluster.write(file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    }
    cluster.cli("audit export orders later").ok();
    cluster.cli("audit verify later --keys keys.txt --threshold 1 --since checkpoint").ok();
    cluster.cli("audit verify proof --keys keys.txt --threshold 1").ok();
}

#[test]
fn a_removed_topic_still_has_a_trail_but_no_events() {
    let cluster = story(1, "");
    cluster.cli("topic rm orders --force").ok();
    assert_eq!(cluster.cli("audit export orders export --events").object()["events"], 0);
    let found = cluster.cli("audit verify export --keys keys.txt").object();
    assert_eq!(pick(&found, "removed stored"), json!([true, [[1, 6]]]));
    cluster.cli("audit find orders --payload payload").fails(1, "only while its event is kept");
}

#[test]
fn bad_input_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("keys.txt", "a+99856930+AbSFMnsICETP7SYsMM5ZIksSFOHP+7czFtANOURLqZ0N # a comment\n");
    sandbox.write("junk", "# keys\n\x1b[2J");
    std::fs::create_dir(sandbox.path("empty")).unwrap();
    for (arguments, code, words) in [
        ("verify empty --keys missing", 1, "cannot read the file of keys"),
        ("verify empty --keys junk", 1, "line 2"),
        ("verify empty --keys keys.txt --since junk", 1, "is not what `restante audit checkpoint` prints"),
        ("verify missing --keys keys.txt", 1, "cannot read"),
        ("verify empty --keys keys.txt", 3, "not an export"),
        ("verify junk --keys keys.txt", 3, "not a proof"),
        ("verify empty --keys keys.txt --threshold 0", 2, "from 1"),
        ("verify empty --keys keys.txt --signer billing=x", 2, "public key"),
        ("log --dir missing", 1, "cannot read the export"),
        ("log --dir empty --follow", 2, "--follow"),
        ("report --dir empty --json --csv", 2, "choose one"),
        ("prove 5", 2, "TOPIC"),
    ] {
        sandbox.cli(&format!("audit {arguments}")).fails(code, words);
    }
}
