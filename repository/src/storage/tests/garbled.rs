//! Arbitrary and damaged input, also where its checksum is right.

use std::path::Path;

use restante_protocol::codec;

use super::VOTE;
use crate::decoders::{CASES, survives};
use crate::storage::untrusted::{read_segment, sample};
use crate::storage::{RecordId, Vote, envelope};

#[test]
fn segments() {
    let (layout, _, file) = sample();
    let header = codec::encode(&(None::<RecordId>, 7u32));
    survives(&[file, header, codec::encode(&layout)], CASES / 2, read_segment);
}

#[test]
fn envelopes() {
    survives(&[envelope::VOTE.encode(&VOTE)], CASES, |input| {
        let opened = envelope::VOTE.decode::<Vote>(Path::new("vote"), &input.to_vec().into());
        opened.inspect(|(vote, _)| assert_eq!(*vote, VOTE)).is_ok()
    });
}
