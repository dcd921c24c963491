//! Arbitrary and damaged input, for what members store and say to each other.

use bytes::Bytes;
use restante_protocol::{Code, Timestamp};
use uuid::Uuid;

use super::Members;
use super::format::{Blob, Body, Checkpoint, Position};
use super::messages::{Answered, Envelope, Message};
use crate::decoders::round_trips;
use crate::ids::MemberId;
use crate::storage::{RecordId, Vote};

const VOTE: Vote = Vote { term: 3, leader: 7, committed: true };
const ID: RecordId = RecordId { index: 300, term: 3, leader: 7 };

fn blob() -> Blob {
    Blob(Bytes::from_static(b"command"))
}

#[test]
fn records_and_checkpoints() {
    let all = std::collections::BTreeSet::from([MemberId(1), MemberId(1 << 32)]);
    let members = Members { voters: vec![all.clone()], all };
    let commands = Body::Commands { time: Timestamp::from_micros(9), commands: vec![blob(), blob()] };
    round_trips(&[commands, Body::Blank, Body::Members(members.clone())]);
    let position = Position { record: Some(ID), members_record: Some(ID), members, log_bytes: 9 };
    round_trips(&[Checkpoint { position, last_seq: 5, boundary_bytes: 4, state: blob() }]);
}

#[test]
fn messages_and_their_answers() {
    let messages = [
        Message::Append { vote: VOTE, previous: Some(ID), committed: None, records: vec![(ID, blob())] },
        Message::Vote { vote: VOTE, last: Some(ID), handover: false },
        Message::Snapshot { vote: VOTE, offset: 0, total: 7, bytes: blob() },
        Message::Forward(vec![blob()]),
        Message::Annex(Some(blob())),
    ];
    round_trips(&messages.map(|message| Envelope {
        group: Uuid::max(),
        to: MemberId(1),
        from: MemberId(2),
        message,
    }));
    round_trips(&[
        Answered::Ballot { vote: VOTE, granted: true, last: Some(ID) },
        Answered::Stored { index: 4, outcomes: vec![blob()] },
        Answered::Failed(Code::Unavailable.because("no leader")),
    ]);
}
