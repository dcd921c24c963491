//! One member's index: what is added to it, flushed and trimmed.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use restante_protocol::batch::Batch;

use super::Indexes;
use super::block::{Block, Location, Summary};
use super::rows::{Mark, MemberRows};
use crate::limits::{SMALL_BLOCK_BYTES, UNFLUSHED_INDEX_BYTES};
use crate::storage::{Alarm, Trouble, blocking};

#[derive(Clone)]
pub(crate) struct TopicIndex(pub(super) Arc<Shared>);

/// The locks are taken in the order of the fields, and only `chain` outside blocking work.
pub(super) struct Shared {
    indexes: Indexes,
    pub rows: MemberRows,
    writing: Mutex<()>,
    /// Shared by whoever reads rows, and held alone to give some up.
    pub reading: RwLock<()>,
    pub chain: Mutex<Chain>,
    alarm: OnceLock<Alarm>,
}

/// Blocks without a hole above the floor, oldest first.
#[derive(Default)]
pub(super) struct Chain {
    pub stored: Vec<Summary>,
    /// Closed, and not yet stored.
    closed: Vec<Arc<Block>>,
    open: Option<Block>,
    /// The events that queries see.
    floor: u64,
    end: u64,
    covered: Option<u64>,
}

impl Chain {
    pub fn clamp(&self, seqs: Range<u64>) -> Range<u64> {
        seqs.start.max(self.floor)..seqs.end.min(self.end)
    }

    /// Everything from this event on is in memory.
    pub fn stored_end(&self) -> u64 {
        self.stored.last().map_or(0, Summary::end)
    }

    pub fn in_memory(&self) -> impl Iterator<Item = &Block> {
        self.closed.iter().map(|block| &**block).chain(&self.open)
    }

    fn close_block(&mut self) {
        self.closed.extend(self.open.take().map(Arc::new));
    }
}

impl TopicIndex {
    pub(super) fn load(indexes: Indexes, rows: MemberRows) -> io::Result<Self> {
        let chain = match rows.load()? {
            Some((Mark { covered, seqs }, stored)) => {
                Chain { stored, floor: seqs.start, end: seqs.end, covered, ..Chain::default() }
            }
            None => rows.clear().map(|()| Chain::default())?,
        };
        let (writing, reading, chain) = (Mutex::new(()), RwLock::new(()), Mutex::new(chain));
        Ok(Self(Arc::new(Shared { indexes, rows, writing, reading, chain, alarm: OnceLock::new() })))
    }

    /// From now on a failure raises `alarm`. Loading the member again builds what is missing.
    pub fn reporting_to(self, alarm: &Alarm) -> Self {
        self.0.alarm.get_or_init(|| alarm.clone());
        self
    }

    /// The log index through which the store holds every batch. After a restart, add all later ones.
    pub fn covered(&self) -> Option<u64> {
        self.0.chain.lock().covered
    }

    /// Adds the next batch, and ignores one that is known. A batch that leaves a hole, as the first
    /// after a snapshot does, trims everything before it.
    pub fn add(&self, location: Location, batch: &Batch) {
        let chain = &mut *self.0.chain.lock();
        if location.seq < chain.end {
            return;
        }
        if location.seq > chain.end {
            chain.close_block();
            chain.floor = chain.floor.max(location.seq);
        }
        let new = || Block::new(location.seq, self.0.indexes.unflushed_bytes.clone());
        let block = chain.open.get_or_insert_with(new);
        block.add(location, batch);
        chain.end = location.seqs().end;
        if block.is_full() {
            chain.close_block();
        }
    }

    /// Whether it holds so much in memory that it should be flushed.
    pub fn wants_flush(&self) -> bool {
        let chain = self.0.chain.lock();
        let is_tight = self.0.indexes.unflushed_bytes.load(Relaxed) > UNFLUSHED_INDEX_BYTES;
        !chain.closed.is_empty()
            || (is_tight && chain.open.iter().any(|open| open.bytes() >= SMALL_BLOCK_BYTES))
    }

    /// Stores everything added so far, which includes every batch through the log index `through_entry`.
    pub async fn flush(&self, through_entry: u64, durable: bool) -> io::Result<()> {
        self.blocking(move |shared| shared.flush(through_entry, durable)).await
    }

    /// Hides the events below `first_seq` until the next load, and deletes the blocks that hold no other.
    pub async fn trim(&self, first_seq: u64) -> io::Result<()> {
        {
            let mut chain = self.0.chain.lock();
            chain.floor = chain.floor.max(first_seq);
            if chain.stored.first().is_none_or(|oldest| oldest.end() > first_seq) {
                return Ok(());
            }
        }
        self.blocking(|shared| {
            let _writing = shared.writing.lock();
            let floor = shared.chain.lock().floor;
            shared.delete_below(floor)
        })
        .await
    }

    /// Throws everything away.
    pub async fn reset(&self) -> io::Result<()> {
        self.blocking(|shared| {
            let (_writing, _alone) = (shared.writing.lock(), shared.reading.write());
            *shared.chain.lock() = Chain::default();
            shared.rows.clear()
        })
        .await
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let shared = self.0.clone();
        let result = blocking(&self.0.indexes.disk, move |_| work(&shared)).await;
        if let (Err(error), Some(alarm)) = (&result, self.0.alarm.get()) {
            alarm.raise(Trouble::Failed(error.to_string()));
        }
        result
    }
}

impl Shared {
    fn flush(&self, through_entry: u64, durable: bool) -> io::Result<()> {
        let _writing = self.writing.lock();
        let (blocks, floor, end, covered) = {
            let chain = &mut *self.chain.lock();
            chain.close_block();
            chain.closed.retain(|block| block.seqs().end > chain.floor);
            (chain.closed.clone(), chain.floor, chain.end, chain.covered.max(Some(through_entry)))
        };
        // Afterwards the stored blocks and the new ones leave no hole.
        self.delete_below(floor)?;
        let oldest = self.chain.lock().stored.first().map(|block| block.start);
        let start = oldest.or(blocks.first().map(|block| block.seqs().start)).unwrap_or(end);
        self.rows.put(&blocks, &Mark { covered, seqs: start..end }, durable)?;

        let mut chain = self.chain.lock();
        chain.stored.extend(blocks.iter().map(|block| block.summary()));
        chain.closed.drain(..blocks.len());
        chain.covered = covered;
        Ok(())
    }

    fn delete_below(&self, floor: u64) -> io::Result<()> {
        let (doomed, end, covered) = {
            let (_alone, mut chain) = (self.reading.write(), self.chain.lock());
            let (end, count) =
                (chain.stored_end(), chain.stored.partition_point(|block| block.end() <= floor));
            (chain.stored.drain(..count).collect::<Vec<_>>(), end, chain.covered)
        };
        doomed.iter().try_for_each(|block| self.rows.delete(block, &Mark { covered, seqs: block.end()..end }))
    }
}
