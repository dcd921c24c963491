//! Arbitrary and damaged input, for what an auditor is handed.

use restante_protocol::trail::export::prove;
use restante_protocol::trail::{Keys, Record, VerifierKey};

use crate::author::{Author, name, secret};
use crate::decoders::{CASES, round_trips, survives};
use crate::untrusted::{FILES, HONEST, PROOF, SIGNED_RECORDS, verifier};

/// Each case checks a dozen signatures.
const VERIFICATIONS: u32 = 512;

#[test]
fn records() {
    let lines: Vec<_> = include_str!("records.txt").lines().map(Vec::from).collect();
    survives(&lines, CASES, |input| {
        Record::parse(input).inspect(|record| assert_eq!(record.line().as_bytes(), input)).is_ok()
    });
}

#[test]
fn notes() {
    round_trips(&[Author::story(true).checkpoint("ab")]);
}

#[test]
fn an_auditors_keys() {
    let keys = ["a", "b"].map(|holder| VerifierKey { name: name(holder), key: secret(holder).public() });
    let file = format!("{}\n{}\n", keys[0], keys[1]);
    assert_eq!(file.parse::<Keys>().unwrap().0, keys);
    survives(&[file.into()], CASES / 4, |input| String::from_utf8_lossy(input).parse::<Keys>().is_ok());
}

#[test]
fn the_files_of_an_export() {
    let files = (0u8..).zip(FILES).map(|(kind, file)| [&[kind], &HONEST.files[file][..]].concat());
    survives(&Vec::from_iter(files), VERIFICATIONS, verifier);
}

#[test]
fn proofs() {
    let proof = prove(&*HONEST, 5, Some(&name("billing"))).unwrap().unwrap().to_json();
    survives(&[[&[PROOF], proof.as_bytes()].concat()], VERIFICATIONS, verifier);
}

#[test]
fn records_that_lying_voters_have_signed() {
    let lines: Vec<_> = Author::story(true).records.iter().map(|(record, _)| record.line()).collect();
    survives(&[[&[SIGNED_RECORDS], lines.join("\n").as_bytes()].concat()], VERIFICATIONS, verifier);
}
