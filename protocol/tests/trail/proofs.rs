//! Proofs about one event, made from exports.

use restante_protocol::batch::Batch;
use restante_protocol::trail::export::{Memory, prove};
use restante_protocol::trail::verify::{Policy, Problem, Verified, verify_proof};
use restante_protocol::trail::{Digest, Proof};
use serde_json::{Value, json};

use crate::author::{Author, event, looking_for, name, pinning, policy, refused};

fn proof(export: &Memory, seq: u64) -> Proof {
    prove(export, seq, Some(&name("billing"))).unwrap().unwrap()
}

fn verify(proof: &Proof, policy: &Policy) -> Result<Verified, Problem> {
    verify_proof(proof.to_json().as_bytes(), policy)
}

#[test]
fn a_proof_ties_a_payload_to_a_subscribers_key() {
    let proof = proof(&Author::story(true).export("ab"), 5);
    let strict = Policy {
        require_signed: true,
        signers: pinning("billing", "alice").signers,
        ..looking_for("order 5")
    };
    let found = verify(&proof, &strict).unwrap();
    assert_eq!((found.voters, found.subscriptions[&name("billing")].matched), (Some(3), Some(5)));
    refused(verify(&proof, &looking_for("order 4")), "no event here has this payload");
    refused(verify(&proof, &pinning("billing", "mallory")), "--signer names another");
    refused(verify(&proof, &pinning("shipping", "alice")), "no ACK of a subscription that --signer names");
    assert!(proof.to_json().is_ascii());
}

#[test]
fn every_event_has_a_proof_however_the_trail_was_pruned() {
    for before in [0, 2, 6, 8, 14, 16] {
        let mut author = Author::story(true);
        author.change_voters("cde", "ab");
        (7..13).for_each(|seq| _ = author.store(1).ack(seq..seq + 1, Some("alice")));
        let export = author.prune(before, "cde").export("de");
        for seq in (7..13).filter(|seq| 8 + 2 * (seq - 7) >= before as u64) {
            verify(&proof(&export, seq), &looking_for(&format!("order {seq}"))).unwrap();
        }
    }
}

#[test]
fn a_proof_names_the_voters_that_count() {
    let mut author = Author::story(true);
    author.change_voters("abcde", "ab");
    refused(verify(&proof(&author.export("ab"), 1), &policy()), "3 must");
    assert_eq!(verify(&proof(&author.export("cde"), 1), &policy()).unwrap().voters, Some(5));
}

#[test]
fn a_receipt_proves_only_that_the_event_is_stored() {
    let export = Author::story(true).export("ab");
    assert!(prove(&export, 6, Some(&name("billing"))).unwrap().unwrap_err().contains("no ACK of event 6"));
    assert!(prove(&export, 7, None).unwrap().unwrap_err().contains("no record that stores"));
    let receipt = prove(&export, 6, None).unwrap().unwrap();
    assert!(verify(&receipt, &looking_for("order 6")).unwrap().subscriptions.is_empty());
    refused(verify(&receipt, &Policy { require_signed: true, ..policy() }), "no signed ACK");
}

#[test]
fn on_an_ordinary_topic_a_payload_needs_its_batch() {
    let mut proof = proof(&Author::story(false).export("ab"), 2);
    assert_eq!(verify(&proof, &policy()).unwrap().subscriptions[&name("billing")].unsigned, 3);
    refused(verify(&proof, &looking_for("order 2")), "--events");
    proof.disclose(&Batch::from_iter(&[1, 2, 3].map(event)));
    verify(&proof, &looking_for("order 2")).unwrap();
    refused(verify(&proof, &looking_for("order 3")), "no event here has this payload");
    proof.disclose(&Batch::from_iter(&[1, 9, 3].map(event)));
    refused(verify(&proof, &looking_for("order 9")), "not the ones that were stored");
}

#[test]
fn a_proof_cannot_be_bent_to_another_claim() {
    let as_json = |author: &Author, seq| serde_json::to_value(proof(&author.export("ab"), seq)).unwrap();
    let (author, other) = (Author::story(true), json!(Digest::of(b"other")));
    let bent = |pointer: &str, value: &Value, words| {
        let mut proof = as_json(&author, 5);
        *proof.pointer_mut(pointer).unwrap() = value.clone();
        refused(verify_proof(proof.to_string().as_bytes(), &policy()), words);
    };
    bent("/seq", &json!(4), "not among its own");
    bent("/seq", &json!(2), "does not store event 2");
    bent("/subscription", &json!("shipping"), "another subscription");
    bent("/event/payload", &other, "not among its own");
    bent("/records/1/hashes/0", &other, "its digest");
    bent("/records/2/hashes/0", &other, "other content");
    bent("/records/2", &as_json(&author, 1)["records"][2], "does not acknowledge event 5");
    bent("/records/2", &as_json(author.clone().store(1), 5)["records"][2], "not that of the other records");
    bent("/records/2", &as_json(&author, 5)["records"][0], "no ACK of event 5");
    bent("/records", &json!([]), "no records");
}

#[test]
fn any_changed_byte_of_a_proof_fails() {
    let file = proof(&Author::story(true).export("ab"), 5).to_json().into_bytes();
    for at in 0..file.len() {
        let mut flipped = file.clone();
        flipped[at] ^= 1;
        assert!(verify_proof(&flipped, &policy()).is_err(), "byte {at}");
    }
}
