//! Takes the log of a stopped member whose majority is lost for good, and makes it the only voter.
//!
//! Every record that it holds counts as committed, since it may be the last copy of a confirmed one.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use restante_protocol::Timestamp;

use super::format::{Blob, Body};
use super::{Machine, Members, Replica};
use crate::ids::MemberId;
use crate::limits::APPEND_BYTES;
use crate::storage::{GroupDir, Record, Vote};

/// A member's files, with its whole log applied and no Raft instance.
pub(crate) struct Survivor(Arc<Replica>);

impl Survivor {
    pub async fn open(dir: GroupDir, machine: Arc<dyn Machine>) -> io::Result<Self> {
        let log = dir.open_log().await?;
        let applied = async {
            let replica = Replica::open(dir, log.clone(), machine, None).await?;
            loop {
                let next = replica.applied().borrow().map_or(0, |index| index + 1);
                let records = log.read(next..u64::MAX, APPEND_BYTES).await?;
                let Some(last) = records.last() else { return Ok(Self(replica)) };
                records.iter().try_for_each(|record| replica.apply(record).map(drop))?;
                replica.after_apply(last.index).await?;
            }
        };
        match applied.await {
            Err(error) => log.close().await.and(Err(error)),
            survivor => survivor,
        }
    }

    pub fn is_only_voter(&self, me: MemberId) -> bool {
        self.0.position().members.voters == [[me].into()]
    }

    /// Durably appends `command`, and then the change of members. Returns the last index.
    pub async fn force(&self, me: MemberId, time: Timestamp, command: Bytes) -> io::Result<u64> {
        let log = self.0.log();
        let last = log.last().ok_or_else(|| io::Error::other("its log is empty"))?;
        let term = log.vote().map_or(0, |vote| vote.term).max(last.term) + 1;
        log.save_vote(Vote { term, leader: me.0, committed: false }).await?;
        let bodies = [
            Body::Commands { time, commands: vec![Blob(command)] },
            Body::Members(Members { voters: vec![[me].into()], all: [me].into() }),
        ];
        let record = |(body, index): (Body, u64)| Record { index, term, leader: me.0, body: body.encode() };
        log.append(bodies.into_iter().zip(last.index + 1..).map(record).collect(), Box::new(drop));
        log.flushed().await.map(|()| last.index + 2)
    }

    pub fn replica(&self) -> &Replica {
        &self.0
    }
}
