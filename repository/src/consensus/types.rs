//! Openraft's types, and their conversions to and from ours.

use std::fmt;
use std::io;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};

use super::Members;
use super::format::{Body, Position, decode};
use super::state_machine::StateMachine;
use crate::ids::MemberId;
use crate::storage::{self, Record, RecordId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Types;

impl openraft::RaftTypeConfig for Types {
    type D = Commands;
    type R = Vec<Bytes>;
    type NodeId = u64;
    /// Addresses come from the catalog.
    type Node = ();
    type Term = u64;
    type LeaderId = LeaderId<u64, u64>;
    type Vote = openraft::Vote<Self::LeaderId>;
    type Payload = EntryPayload<Commands, u64, ()>;
    type Entry = openraft::Entry<Self::LeaderId, Self::Payload>;
    type AsyncRuntime = openraft::impls::TokioRuntime;
    type Responder<T: Send + 'static> = openraft::impls::OneshotResponder<Self, T>;
    type Batch<T: Send + 'static> = openraft::impls::InlineBatch<T>;
    type ErrorSource = openraft::impls::BoxedErrorSource;
}

pub(super) type Raft = openraft::Raft<Types, StateMachine>;
pub(super) type Entry = EntryOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;
pub(super) type Membership = openraft::Membership<u64, ()>;

/// An encoded [`Body::Commands`].
#[derive(Clone)]
pub(super) struct Commands(pub Bytes);

impl fmt::Display for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(super) fn log_id(id: RecordId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
}

pub(super) fn record_id(id: LogId) -> RecordId {
    RecordId { index: id.index, term: id.leader_id.term, leader: id.leader_id.node_id }
}

pub(super) fn vote(vote: storage::Vote) -> Vote {
    Vote { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.committed }
}

pub(super) fn stored_vote(vote: Vote) -> storage::Vote {
    storage::Vote { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
}

pub(super) fn members(membership: &Membership) -> Members {
    let voters = membership.get_joint_config().iter().map(|ids| ids.iter().copied().map(MemberId).collect());
    Members { voters: voters.collect(), all: membership.nodes().map(|(id, ())| MemberId(*id)).collect() }
}

fn membership(members: &Members) -> Membership {
    let voters = members.voters.iter().map(|ids| ids.iter().map(|id| id.0).collect());
    Membership::new_with_defaults(voters.collect(), members.all.iter().map(|id| id.0))
}

pub(super) fn stored_membership(position: &Position) -> StoredMembershipOf<Types> {
    StoredMembershipOf::<Types>::new(position.members_record.map(log_id), membership(&position.members))
}

pub(super) fn snapshot_meta(position: &Position) -> SnapshotMetaOf<Types> {
    openraft::SnapshotMeta {
        last_log_id: position.record.map(log_id),
        last_membership: stored_membership(position),
    }
}

pub(super) fn record(entry: Entry) -> Record {
    let body = match entry.payload {
        EntryPayload::Normal(Commands(body)) => body,
        EntryPayload::Blank => Body::Blank.encode(),
        EntryPayload::Membership(membership) => Body::Members(members(&membership)).encode(),
    };
    let RecordId { index, term, leader } = record_id(entry.log_id);
    Record { index, term, leader, body }
}

pub(super) fn entry(record: Record) -> io::Result<Entry> {
    let log_id = log_id(record.id());
    let payload = if Body::has_commands(&record.body) {
        EntryPayload::Normal(Commands(record.body))
    } else if let Body::Members(members) = decode(&record.body)? {
        EntryPayload::Membership(membership(&members))
    } else {
        EntryPayload::Blank
    };
    Ok(Entry { log_id, payload })
}
