//! The chain of voters.

use restante_protocol::trail::Fact;
use restante_protocol::trail::verify::verify_export;

use crate::author::{Author, policy, refused, trusting, voters};

#[test]
fn every_voter_can_be_replaced() {
    let mut author = Author::story(false);
    author.change_voters("bcd", "ab").store(1).change_voters("cde", "bd").change_voters("def", "ce");
    let found = verify_export(&author.export("ef"), &trusting("abcdef")).unwrap();
    assert_eq!((found.voter_changes, found.voters), (3, Some(3)));
    refused(author.verify(&policy()), "none did");
    refused(verify_export(&author.export("ef"), &trusting("def")), "must hold retired keys too");
}

#[test]
fn a_change_needs_the_majority_before_it() {
    for signers in ["de", "ad", "aa"] {
        let export = Author::story(false).change_voters("ade", signers).export("de");
        refused(
            verify_export(&export, &policy()),
            "record 7 (line 8 of records.jsonl): the change of voters needs 2",
        );
    }
}

#[test]
fn a_change_counts_only_once_it_is_endorsed() {
    let mut author = Author::story(false);
    author.add(Fact::Voters { voters: voters("de") }).verify(&policy()).unwrap();
    refused(verify_export(&author.export("de"), &policy()), "none did");
    // Records may come between the change, its checkpoint and the endorsement.
    let checkpoint = author.store(1).checkpoint("bc");
    verify_export(&author.store(1).add(Fact::Endorsement { checkpoint }).export("de"), &policy()).unwrap();
}

#[test]
fn an_endorsement_holds_only_for_what_was_signed() {
    let endorsed = |checkpoint| {
        let mut author = Author::story(false);
        author.add(Fact::Voters { voters: voters("de") }).add(Fact::Endorsement { checkpoint });
        verify_export(&author.export("de"), &policy())
    };
    refused(endorsed(Author::story(false).checkpoint("ab")), "does not cover the change");
    let other = Author::story(false).add(Fact::Voters { voters: voters("abd") }).checkpoint("ab");
    refused(endorsed(other), "endorsed other records");
    refused(Author::story(false).endorse("ab").verify(&policy()), "that the trail does not hold");
}

#[test]
fn pruning_cannot_change_the_voters() {
    let export = Author::story(false).prune(1, "de").hide(0).export("de");
    refused(verify_export(&export, &policy()), "other voters than those that were endorsed");
    let mut author = Author::story(false);
    author.change_voters("de", "ab").prune(7, "de");
    verify_export(&author.export("de"), &policy()).unwrap();
    refused(author.verify(&policy()), "none did");
}
