//! Looks at the members of a stopped repository whose cluster has lost its majority, and forces them.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use restante_protocol::{Timestamp, codec};

use super::Key;
use super::content::Content;
use super::directory::CatalogContent;
use super::note::Note;
use crate::catalog::{self, Catalog, Recovery};
use crate::consensus::{Machine, Survivor};
use crate::ids::MemberId;
use crate::index::Indexes;
use crate::storage::{DataDir, Group, Trail};
use crate::topic::{Actor, Command, Heritage, Signer, Topic};

/// One member, with everything in its log applied. It must be closed.
pub(crate) struct Salvage<M> {
    me: MemberId,
    survivor: Survivor,
    machine: Arc<M>,
}

pub(crate) type SalvagedCatalog = Salvage<CatalogContent>;
pub(crate) type SalvagedTopic = Salvage<Content>;

impl<M: Machine + 'static> Salvage<M> {
    async fn of(data: &DataDir, group: Group, me: MemberId, machine: M) -> io::Result<Self> {
        let machine = Arc::new(machine);
        Ok(Self { me, survivor: Survivor::open(data.group(group), machine.clone()).await?, machine })
    }

    pub fn is_only_voter(&self) -> bool {
        self.survivor.is_only_voter(self.me)
    }

    /// The note makes the next start apply the command before it talks to anyone.
    async fn force(&self, time: Timestamp, command: Bytes) -> io::Result<()> {
        let committed = Some(self.survivor.force(self.me, time, command).await?);
        Note { committed, due: None }.save(self.survivor.replica().log()).await
    }

    pub async fn close(self) -> io::Result<()> {
        self.survivor.replica().close().await
    }
}

impl SalvagedCatalog {
    pub async fn open(data: &DataDir, me: MemberId) -> io::Result<Self> {
        Self::of(data, Group::Catalog, me, CatalogContent::default()).await
    }

    pub fn read<R>(&self, read: impl FnOnce(&Catalog) -> R) -> R {
        read(&self.machine.catalog.read())
    }

    pub async fn recover(&self, recovery: Recovery) -> io::Result<()> {
        self.force(recovery.time, codec::encode(&catalog::Command::Recover(recovery)).into()).await
    }
}

impl SalvagedTopic {
    pub async fn open(data: &DataDir, indexes: &Indexes, key: Key) -> io::Result<Self> {
        let trail = Trail::open(data.group(key.into())).await?;
        Self::of(data, key.into(), key.member, Content::new(indexes.topic(key.member).await?, trail)).await
    }

    pub fn read<R>(&self, read: impl FnOnce(&Topic) -> R) -> R {
        read(&self.machine.topic.read())
    }

    pub async fn freeze(&self, time: Timestamp, voters: Vec<Signer>) -> io::Result<()> {
        let freeze = Command::Inherit(Heritage::Freeze(voters));
        self.force(time, codec::encode(&(Actor::default(), freeze)).into()).await
    }
}
