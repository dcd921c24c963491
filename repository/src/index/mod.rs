//! Finding events by number, time, offset and subject.
//!
//! An index holds nothing that the log lacks, and can be thrown away. A member's index is a chain of
//! blocks of consecutive batches. The newest are in memory, and the others are rows in one store
//! that all members share. A block's rows and the mark that covers them are written together.

mod block;
mod dictionary;
mod fjall;
mod journal;
mod query;
mod rows;
#[cfg(test)]
mod tests;
mod topic;
mod trie;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub(crate) use self::block::Location;
use self::rows::{MemberRows, Store};
pub(crate) use self::topic::TopicIndex;
pub(crate) use self::trie::Trie;
use crate::ids::MemberId;
use crate::storage::{DataDir, Disk, blocking};

/// The indexes of one repository.
#[derive(Clone)]
pub(crate) struct Indexes {
    /// It only runs blocking work.
    disk: Arc<dyn Disk>,
    store: Arc<dyn Store>,
    /// Bytes in the blocks that all members hold in memory.
    unflushed_bytes: Arc<AtomicUsize>,
}

impl Indexes {
    /// Opens the store in a data directory. One that cannot be opened is replaced by an empty one.
    pub async fn open(dir: &DataDir) -> io::Result<Self> {
        let path = dir.index_path();
        let disk = dir.disk().clone();
        let open = move |_: &dyn Disk| -> io::Result<Arc<dyn Store>> {
            if disk.is_in_memory() {
                return Ok(Arc::new(journal::Journal::open(disk, path)?));
            }
            Ok(Arc::new(fjall::Fjall::open(path)?))
        };
        Ok(Self::new(dir.disk().clone(), blocking(dir.disk(), open).await?))
    }

    /// Indexes that keep their rows in memory.
    #[cfg(test)]
    pub fn in_memory() -> Self {
        tests::in_memory().0
    }

    fn new(disk: Arc<dyn Disk>, store: Arc<dyn Store>) -> Self {
        Self { disk, store, unflushed_bytes: Arc::default() }
    }

    fn rows(&self, member: MemberId) -> MemberRows {
        MemberRows::new(self.store.clone(), member)
    }

    /// A member's index, which is empty if the store lacks any part of it. Keep one at a time.
    pub async fn topic(&self, member: MemberId) -> io::Result<TopicIndex> {
        let (indexes, rows) = (self.clone(), self.rows(member));
        blocking(&self.disk, move |_| TopicIndex::load(indexes, rows)).await
    }

    /// Durably deletes a member's rows. Its `TopicIndex` must no longer be flushed or trimmed.
    pub async fn remove(&self, member: MemberId) -> io::Result<()> {
        let rows = self.rows(member);
        blocking(&self.disk, move |_| rows.clear()).await
    }

    /// Closes the store, so that it can be opened again. Whatever then needs it fails.
    pub async fn close(&self) -> io::Result<()> {
        let store = self.store.clone();
        blocking(&self.disk, move |_| store.close()).await
    }
}
