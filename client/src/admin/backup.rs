//! Backing topics and users up, and restoring them. The parts are opaque: keep them in order.

use std::fmt;

use bytes::Bytes;
use restante_protocol::backup::BackupHead;
use restante_protocol::call::{ClusterCall, Reply, RestoreCall, page};
use restante_protocol::wire::{Request, Response};

use crate::call::{all_pages, call, extract};
use crate::net::Channel;
use crate::steering::{Purpose, Tries};
use crate::{Client, Name, Result, Topic};

/// A topic at one moment, from [`Topic::backup`]. After an error, begin another.
pub struct Backup {
    head: BackupHead,
    channel: Channel,
}

const NEXT_PART: Request = Request::Credit { events: 1, bytes: 1 };

impl Topic {
    /// Begins a backup of everything that is confirmed now. It needs the admin right.
    pub async fn backup(&self) -> Result<Backup> {
        let mut tries = Tries::new(self.steering.clone());
        let (channel, response) = tries.open(Purpose::Write, || Request::Backup(self.reference())).await?;
        let head = extract!(response, Response::BackingUp(head) => *head)?;
        channel.send(&NEXT_PART);
        Ok(Backup { head, channel })
    }

    /// Stores the next part of a backup in a topic from [`Client::add_heir`]. With the last, it lives.
    pub async fn restore_part(&self, part: Bytes) -> Result<()> {
        extract!(call(&self.steering, Request::Restore(self.reference(), part)).await?, Reply::Done => ())
    }
}

impl Backup {
    /// What it holds. Its trail is read with [`Topic::trail`], up to the checkpoint in here.
    pub fn head(&self) -> &BackupHead {
        &self.head
    }

    /// `None` after the last.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>> {
        match self.channel.receive().await? {
            Response::Closed => Ok(None),
            response => {
                self.channel.send(&NEXT_PART);
                extract!(response, Response::Part(part) => Some(part))
            }
        }
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").field("head", &self.head).finish_non_exhaustive()
    }
}

impl Client {
    /// Adds the next generation of a topic that was backed up, to be filled by [`Topic::restore_part`].
    /// It is placed on the repositories `on`, or else like any new topic. It needs a cluster admin.
    pub async fn add_heir(&self, name: &str, head: &BackupHead, on: &[Name]) -> Result<Topic> {
        let add = RestoreCall::AddTopic {
            name: Name::new(name)?,
            id: self.steering.pool.new_id(),
            generation: head.trail.checkpoint.checkpoint.origin.generation.saturating_add(1),
            replicas: on.is_empty().then_some(head.replicas),
            on: on.to_vec(),
            quota: head.quota,
            owner: head.owner.clone(),
        };
        extract!(self.call(ClusterCall::Restore(add)).await?, Reply::Done => ())?;
        self.topic(name).await
    }

    /// A row for each user, with its keys and the hashes of its secrets. It needs a cluster admin.
    pub async fn backup_users(&self) -> Result<Vec<Vec<u8>>> {
        let rows = |after| async {
            let list = ClusterCall::Restore(RestoreCall::ListUsers { after });
            extract!(self.call(list).await?, Reply::Rows(rows) => rows)
        };
        Ok(all_pages(|(name, _): &(Name, Vec<u8>)| name, rows)
            .await?
            .into_iter()
            .map(|(_, row)| row)
            .collect())
    }

    /// Adds those users again. Returns the ones left out, because a user here has their name or key.
    pub async fn restore_users(&self, mut rows: &[Vec<u8>]) -> Result<Vec<Name>> {
        let mut skipped = Vec::new();
        while !rows.is_empty() {
            let some = page(rows.iter().cloned());
            rows = &rows[some.len()..];
            let reply = self.call(ClusterCall::Restore(RestoreCall::AddUsers { rows: some })).await?;
            skipped.extend(extract!(reply, Reply::Rows(rows) => rows)?.into_iter().map(|(name, _)| name));
        }
        Ok(skipped)
    }
}
