//! Ways to sign in, and what users may add.

use std::os::unix::fs::PermissionsExt;

use super::{DENIED, add_user, by, key_of, with_orders};
use crate::harness::{Cli, Cluster, Sandbox};

#[test]
fn an_invitation_makes_one_user_with_no_rights() {
    let (cluster, alice, late) = (with_orders(3), Sandbox::new(), Sandbox::new());
    let code = cluster.cli("user invite alice --group staff").ok().stdout;
    alice
        .cli(&format!("context add prod --invite {}", &code[..code.len() / 2]))
        .fails(2, "not an invitation");
    alice.cli(&format!("context add prod --invite {code}")).ok().said("you are user alice");
    late.cli(&format!("context add prod --invite {code}")).fails(1, "has been used");

    assert_eq!(alice.cli("topic ls --context prod").ok().stdout, "");
    alice.cli("pub orders text --context prod").fails(1, DENIED);
    cluster.cli("grant orders @staff publish").ok();
    alice.cli("pub orders text --context prod").ok();
    assert_eq!(alice.cli("topic ls --context prod").object()["name"], "orders");

    let expired = cluster.cli("user invite bob --expires 1ms").ok().stdout;
    late.cli(&format!("context add prod --invite {expired}")).fails(1, "has expired");
    let again = cluster.cli("user invite alice").ok().stdout;
    late.cli(&format!("context add prod --invite {again}")).ok();
    alice.cli("topic ls --context prod").fails(1, "was replaced");
}

#[test]
fn passwords_and_tokens_sign_in_until_they_are_revoked() {
    let (mut cluster, elsewhere) = (with_orders(2), Sandbox::new());
    cluster.cli("user add alice --password-stdin").stdin("open sesame\n").ok();
    cluster.cli("grant orders alice subscribe").ok();
    let token = cluster.cli("user token alice").ok().stdout.trim().to_owned();
    let target = format!("-s {} --pin {}", cluster.address("b"), cluster.pin());
    let remote = |arguments: &str| elsewhere.cli(&format!("{arguments} {target}"));
    let with_password =
        |cli: Cli, user, password| cli.env("RESTANTE_USER", user).env("RESTANTE_PASSWORD", password);

    remote("user info").fails(1, "is no user's");
    with_password(remote("user info"), "alice", "open barley").fails(1, "name or the password is wrong");
    with_password(remote("user info"), "ali", "open sesame").fails(1, "name or the password is wrong");
    remote("user token alice").env("RESTANTE_TOKEN", &token).fails(1, "signed in with its key");
    let mut by_password = with_password(remote("sub orders --via b"), "alice", "open sesame").spawn();
    let mut by_token = remote("sub orders --via b").env("RESTANTE_TOKEN", &token).spawn();
    by_password.wait_for_status("listening");
    by_token.wait_for_status("listening");

    cluster.cli("user edit alice --password-stdin").stdin("another").ok();
    by_password.wait().failed(1, "another password");
    cluster.cli("pub orders text").ok();
    by_token.wait_for_lines(1);
    cluster.cli("user edit alice --no-tokens").ok();
    by_token.wait().failed(1, "revoked");
    assert_eq!(with_password(remote("user info"), "alice", "another").object()["name"], "alice");
    for name in cluster.names() {
        let log = cluster.process(&name).stderr();
        assert!(!log.contains(&token) && !log.contains("open sesame"));
    }
}

#[test]
fn a_rotated_key_keeps_the_user_and_all_that_it_has() {
    let cluster = with_orders(1);
    add_user(&cluster, "alice", "");
    cluster.cli("grant orders alice publish,subscribe").ok();
    by(&cluster, "alice", "pub orders one --as till").ok();
    let mut listener = by(&cluster, "alice", "sub orders").spawn();
    listener.wait_for_status("listening");
    let (old_file, old) = (cluster.read("alice.pem"), by(&cluster, "alice", "key show").ok().stdout);

    let new = by(&cluster, "alice", "key rotate").ok().stdout;
    listener.wait().failed(1, "was replaced");
    assert_eq!(cluster.path("alice.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    by(&cluster, "alice", "pub orders two --as till").ok();
    let user = cluster.cli("user info alice").object();
    assert_eq!((&user["public_key"], &user["retired_keys"][0]), (&new.trim().into(), &old.trim().into()));

    // As if it had been cut short after the cluster took the new key.
    std::fs::rename(cluster.path("alice.pem"), cluster.path("alice.pem.new")).unwrap();
    cluster.write("alice.pem", old_file);
    by(&cluster, "alice", "topic ls").fails(1, "was replaced");
    assert_eq!(by(&cluster, "alice", "key rotate").ok().stdout, new);
}

#[test]
fn acks_that_a_rotated_key_signed_still_verify() {
    let cluster = Cluster::secured(1);
    cluster.cli("topic add orders --signed-acks").ok();
    add_user(&cluster, "alice", "");
    cluster.cli("grant orders alice subscribe,replay,audit").ok();
    let (alice, mut signers) = (|arguments| by(&cluster, "alice", arguments), String::new());
    for change in ["key show", "key rotate"] {
        signers += &format!(" --signer billing={}", alice(change).ok().stdout);
        cluster.cli("pub orders text").ok();
        alice("sub orders --as billing -e").ok();
    }
    alice("audit export orders export").ok();
    cluster.write("keys.txt", alice("cluster keys").ok().stdout);
    cluster.cli(&format!("audit verify export --keys keys.txt --require-signed {signers}")).ok();
    let records = cluster.read("export/records.jsonl");
    assert_eq!(records.matches(r#""type":"keys","holder":"alice""#).count(), 2);
    assert!(records.contains(r#""type":"granted","to":"alice""#));
}

#[test]
fn five_thousand_devices_take_one_import_and_one_grant() {
    let cluster = with_orders(1);
    let key = cluster.cli("key new truck-0.pem").ok().stdout;
    let others = (1..5000).map(|number| format!("truck-{number}"));
    let lines: String = others.map(|name| format!("{name},{}\n", key_of(&name).public())).collect();
    cluster.cli("user import - --group trucks").stdin(format!("{lines}truck-0,?")).fails(1, "line 5000");
    let tokens =
        cluster.cli("user import - --group trucks --tokens").stdin(format!("{lines}truck-0,{key}")).json();
    cluster.cli("grant orders @trucks publish,subscribe,replay --subject trucks/{user}/#").ok();
    assert_eq!(cluster.cli("user ls").json().len(), 5001);

    let first =
        |arguments| cluster.cli(arguments).env("RESTANTE_TOKEN", tokens[0]["token"].as_str().unwrap());
    first("pub orders one --subject trucks/truck-1/gps").ok();
    first("pub orders false --subject trucks/truck-0/gps").fails(1, DENIED);
    by(&cluster, "truck-0", "pub orders zero --subject trucks/truck-0/gps").ok();
    assert_eq!(first("replay orders").ok().stdout, "one\n");
    assert_eq!(by(&cluster, "truck-0", "sub orders --as truck-0 -e").ok().stdout, "zero\n");
}

#[test]
fn a_users_quotas_fit_into_its_allowance() {
    let cluster = Cluster::secured(1);
    add_user(&cluster, "alice", "");
    let alice = |arguments| by(&cluster, "alice", arguments);
    alice("topic add one").fails(1, "--allowance");
    cluster.cli("user edit alice --allowance 100KB").ok();
    alice("topic add one --quota 101KB").fails(1, "at most 100000 bytes");
    assert_eq!(alice("topic add one").object()["quota"], 100_000);
    alice("topic add two").fails(1, "at most 0 bytes");
    alice("topic edit one --quota none").fails(1, "allowance");
    alice("pub one").arg("x".repeat(60_000)).ok();
    alice("pub one").arg("x".repeat(60_000)).fails(1, "quota");

    // What the topic holds stays counted.
    alice("topic edit one --quota 1KB").ok();
    alice("topic add two --quota 50KB").fails(1, "allowance");
    assert_eq!(alice("topic add two --quota 30KB").object()["owner"], "alice");
    alice("topic edit one --quota 71KB").fails(1, "at most 70000 bytes");
    alice("topic rm one --force").ok();
    alice("topic edit two --quota 100KB").ok();
}

#[test]
fn a_repository_with_an_owner_holds_only_that_users_topics() {
    let cluster = Cluster::secured_with(&["", "--owner alice"]);
    add_user(&cluster, "alice", "--allowance 1GB");
    add_user(&cluster, "bob", "--allowance 1GB");
    let voters = |cli: Cli| cli.object()["voters"].to_string();
    assert_eq!(voters(by(&cluster, "alice", "topic add hers")), r#"["a","b"]"#);
    by(&cluster, "bob", "topic add his --on b").fails(1, "only the topics of its owner");
    assert_eq!(voters(by(&cluster, "bob", "topic add his")), r#"["a"]"#);
    cluster.cli("bundle add his b --role replay").fails(1, "only the topics of its owner");
    cluster.cli("cluster drain a").fails(1, "no other repository");
}
