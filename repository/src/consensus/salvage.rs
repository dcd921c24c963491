//! Gets what can be had from a member that cannot be opened.

use std::io;

use super::format::{Body, Checkpoint, decode};
use super::{Machine, Replica};
use crate::storage::GroupDir;

/// Brings `machine` as close to the record at `end` as whole files allow, and returns the index of
/// the first record that it has not applied. Some that it has applied may never have been committed.
pub(crate) async fn salvage(dir: &GroupDir, machine: &dyn Machine, end: u64) -> io::Result<u64> {
    let mut next = 0;
    for id in dir.checkpoints().await?.into_iter().rev().filter(|id| id.index < end) {
        if let Ok(bytes) = dir.read_checkpoint(id).await {
            machine.restore(&decode::<Checkpoint>(&bytes)?.state.0)?;
            next = id.index + 1;
            break;
        }
    }
    loop {
        let records = dir.readable(next..end).await?;
        if records.is_empty() {
            return Ok(next);
        }
        for record in records {
            if let Body::Commands { time, commands } = decode(&record.body)? {
                machine.apply(record.index, time, &mut commands.iter().map(|blob| &blob.0))?;
            }
            next = record.index + 1;
        }
    }
}

impl Replica {
    /// Closes a replica whose engine has stopped, and lets its present state stand in for its whole
    /// log. That is how a group without events sheds damaged files.
    pub async fn close_and_shed_log(&self) -> io::Result<()> {
        let saved = self.checkpoint(true).await;
        self.close().await.and(saved)?;
        let Some(newest) = self.dir().checkpoints().await?.pop() else { return Ok(()) };
        match decode::<Checkpoint>(&self.read_checkpoint(newest).await?)?.position.record {
            Some(record) => self.dir().move_purge_point(record).await,
            None => Ok(()),
        }
    }
}
