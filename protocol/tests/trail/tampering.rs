//! An export that was changed after it was signed, or signed by too few.

use restante_protocol::trail::export::{
    CHECKPOINT, EVENTS, FRONTIER, HASHES, LEAVES, Memory, RECORDS, Records,
};
use restante_protocol::trail::verify::{Policy, verify_export};
use restante_protocol::trail::{Fact, Parent, SignedCheckpoint, VerifierKey};

use crate::author::{Author, edited, event, name, policy, refused, secret, trusting};

/// The edit is named at its record, and without the file of leaves it still fails.
#[track_caller]
fn caught(words: &str, edit: impl FnOnce(&mut Vec<String>)) {
    let mut export = edited(Author::story(true).export("ab"), edit);
    refused(verify_export(&export, &policy()), words);
    export.files.remove(LEAVES);
    verify_export(&export, &policy()).unwrap_err();
    let mut records = Records::open(&export).unwrap();
    assert!(std::iter::from_fn(|| records.read().transpose()).any(|entry| entry.is_err()));
}

fn since(old: SignedCheckpoint) -> Policy {
    Policy { since: Some(old), ..policy() }
}

#[test]
fn an_honest_export_verifies() {
    let found = Author::story(true).verify(&policy()).unwrap();
    assert_eq!(
        (found.checkpoint.size, found.signers.len(), found.threshold, found.voters),
        (6, 2, 2, Some(3))
    );
    assert_eq!((found.times.0.as_micros(), found.times.1.as_micros()), (1000, 1005));
    assert_eq!(found.stored.to_string(), "1-6");
    let billing = &found.subscriptions[&name("billing")];
    assert_eq!((billing.signed, billing.unsigned, billing.unmatched, billing.pinned), (5, 0, 0, false));
    assert_eq!(found.publishers[&secret("till").public()], 6);
}

#[test]
fn a_changed_record_fails() {
    caught("record 1 (line 2 of records.jsonl): it is not the record", |lines| {
        lines[1] = lines[1].replace("\"from\":1", "\"from\":2");
    });
}

#[test]
fn a_dropped_record_fails() {
    caught("record 3 ", |lines| drop(lines.remove(3)));
}

#[test]
fn reordered_records_fail() {
    caught("record 3 ", |lines| lines.swap(3, 4));
}

#[test]
fn an_appended_record_fails() {
    caught("record 6 (line 7 of records.jsonl): it was added", |lines| lines.push(lines[5].clone()));
}

#[test]
fn a_cut_tail_fails() {
    caught("record 5 (line 6 of records.jsonl): it is missing", |lines| lines.truncate(5));
    // With an older checkpoint that fits, only a kept one can tell.
    let (whole, mut cut) = (Author::story(true), Author::story(true));
    cut.records.pop();
    cut.verify(&policy()).unwrap();
    refused(cut.verify(&since(whole.checkpoint("ab"))), "it was cut");
    whole.verify(&since(cut.checkpoint("ab"))).unwrap();
    whole.verify(&since(whole.checkpoint("c"))).unwrap();
}

#[test]
fn converted_line_endings_are_named() {
    caught("converted to CRLF", |lines| lines.iter_mut().for_each(|line| line.push('\r')));
}

#[test]
fn any_changed_cut_or_added_byte_of_any_file_fails() {
    let mut author = Author::story(true);
    let mut export = author.prune(3, "abc").export("ab");
    (4..=6).for_each(|seq| export.add_event(seq, &event(seq)));
    verify_export(&export, &policy()).unwrap();
    assert_eq!(
        Vec::from_iter(export.files.keys().copied()),
        [CHECKPOINT, EVENTS, FRONTIER, HASHES, LEAVES, RECORDS]
    );
    for (file, bytes) in &export.files {
        let fails = |bytes: Vec<u8>| {
            let mut changed = export.clone();
            changed.files.insert(file, bytes);
            verify_export(&changed, &policy()).is_err()
        };
        assert!(fails([bytes, &b"\n"[..]].concat()), "{file} with a further byte");
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(fails(flipped), "{file} with byte {at} changed");
            // No events at all are an export without --events.
            assert!(fails(bytes[..at].to_vec()) || (*file, at) == (EVENTS, 0), "{file} cut at {at}");
        }
    }
}

#[test]
fn a_swapped_key_fails() {
    let author = Author::story(true);
    // The auditor has another key under the name b.
    let mut swapped = trusting("ac");
    swapped.keys.0.push(VerifierKey { name: name("b"), key: secret("mallory").public() });
    refused(author.verify(&swapped), "only a did, and 2 must");
    // The trail is rewritten with a forger's keys under the voters' names.
    let mut forged = author.clone();
    let Fact::Founded { voters, .. } = &mut forged.records[0].0.fact else { unreachable!() };
    voters.iter_mut().for_each(|voter| voter.key = secret(&format!("false {}", voter.name)).public());
    let (mut export, mut note) = (forged.export("ab"), forged.checkpoint("ab"));
    note.signatures =
        ["a", "b"].map(|it| note.checkpoint.sign(&name(it), &secret(&format!("false {it}")))).into();
    export.set_checkpoint(&note);
    refused(verify_export(&export, &policy()), "none did");
}

#[test]
fn one_signer_counts_once() {
    let author = Author::story(true);
    refused(verify_export(&author.export("aa"), &policy()), "only a did");
    // Nor does its key count again under a second name.
    let (mut export, mut note, mut policy) = (author.export("a"), author.checkpoint("a"), policy());
    note.signatures.push(note.checkpoint.sign(&name("alias"), &secret("a")));
    policy.keys.0.push(VerifierKey { name: name("alias"), key: secret("a").public() });
    export.set_checkpoint(&note);
    refused(verify_export(&export, &policy), "only a did");
}

#[test]
fn one_stolen_key_cannot_invent_a_trail() {
    let invented = Author::found("a", true, None).store(3).ack(1..4, Some("mallory")).export("a");
    refused(verify_export(&invented, &policy()), "add --threshold 1");
    verify_export(&invented, &Policy { threshold: Some(1), ..policy() }).unwrap();
    verify_export(&invented, &trusting("a")).unwrap();
    // Voters of the thief's own making are not in the auditor's file.
    refused(verify_export(&Author::found("axy", true, None).export("axy"), &policy()), "only a did");
}

#[test]
fn the_threshold_is_a_majority_of_the_voters_unless_one_is_given() {
    let five = Author::found("abcde", false, None);
    refused(five.verify(&policy()), "3 must");
    verify_export(&five.export("ace"), &policy()).unwrap();
    refused(verify_export(&five.export("ace"), &Policy { threshold: Some(4), ..policy() }), "4 must");
    // A repository outside the bundle is trusted, but has no say.
    refused(verify_export(&Author::story(false).export("ade"), &policy()), "only a did");
}

#[test]
fn a_fork_fails_against_a_kept_checkpoint() {
    let (mut seen, mut fork) = (Author::story(true), Author::story(true));
    let kept = since(seen.ack(6..7, Some("alice")).checkpoint("ab"));
    refused(fork.store(1).verify(&kept), "is a fork");
    refused(fork.store(1).verify(&kept), "is a fork");
    fork.verify(&policy()).unwrap();
    refused(seen.verify(&since(seen.checkpoint("xy"))), "no good signature");
    seen.store(1).verify(&kept).unwrap();
}

#[test]
fn a_pruned_trail_verifies_but_a_hidden_beginning_does_not() {
    let mut author = Author::story(true);
    let (early, late) = (Author::found("abc", true, None).checkpoint("ab"), author.checkpoint("ab"));
    refused(author.clone().hide(3).verify(&policy()), "does not say that they were pruned");
    let found = author.prune(3, "abc").verify(&since(late)).unwrap();
    let billing = &found.subscriptions[&name("billing")];
    assert_eq!(
        (found.pruned, found.stored.to_string(), billing.signed, billing.unmatched),
        (3, "4-6".into(), 5, 3)
    );
    refused(author.verify(&since(early)), "among the 3 pruned records");
    refused(author.hide(4).verify(&policy()), "does not say that they were pruned");
    author.prune(7, "abc").verify(&policy()).unwrap();
}

#[test]
fn a_later_generation_goes_on_from_its_parent() {
    let mut first = Author::story(true);
    let end = first.checkpoint("ab");
    let parent = Parent { generation: 1, size: 6, root: end.checkpoint.root, last_seq: 6 };
    let mut second = Author::found("ab", true, Some(parent.clone()));
    let found =
        second.ack(6..7, Some("alice")).store(2).ack(7..9, Some("alice")).verify(&since(end)).unwrap();
    assert_eq!((found.parent, found.stored.to_string()), (Some(parent), "7-8".into()));
    assert_eq!(found.subscriptions[&name("billing")].unmatched, 1);

    refused(first.verify(&since(second.checkpoint("ab"))), "is of the trail");
    refused(second.verify(&since(Author::story(false).checkpoint("ab"))), "it is a fork");
    refused(
        second.verify(&since(Author::found("abc", true, None).checkpoint("ab"))),
        "an export of that generation",
    );
    refused(second.verify(&since(first.store(1).checkpoint("ab"))), "the rest were lost");
}

#[test]
fn an_interrupted_export_is_named() {
    refused(verify_export(&Memory::default(), &policy()), "interrupted");
}
