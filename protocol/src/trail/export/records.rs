//! An export's records, for tools that have no keys. They are only compared with its checkpoint.

use super::{Export, HashFile, Lines, checkpoint, frontier};
use crate::limits::MAX_BATCH_EVENTS;
use crate::trail::merkle::leaf_hash;
use crate::trail::verify::{Problem, flaw};
use crate::trail::{EventHashes, Fact, Frontier, Hash, Numbers, Record, SignedCheckpoint};

/// A record, and its place in the trail.
#[derive(Clone, Debug)]
pub struct Entry {
    pub index: u64,
    pub record: Record,
}

pub struct Records<'a, E: Export> {
    export: &'a E,
    note: SignedCheckpoint,
    first: u64,
    tree: Frontier,
    lines: Lines<E::File>,
    /// The number of the first event in the file of hashes.
    first_hashed: Option<u64>,
    hashes: Option<HashFile<E::File>>,
}

impl<'a, E: Export> Records<'a, E> {
    pub fn open(export: &'a E) -> Result<Self, Problem> {
        let (note, tree, lines) = (checkpoint(export)?, frontier(export)?, Lines::records(export, 0)?);
        Ok(Self { export, note, first: tree.size(), tree, lines, first_hashed: None, hashes: None })
    }

    pub fn checkpoint(&self) -> &SignedCheckpoint {
        &self.note
    }

    /// The next record. At the end it fails unless the checkpoint covers exactly those that it gave.
    pub fn read(&mut self) -> Result<Option<Entry>, Problem> {
        let (index, first) = (self.tree.size(), self.first);
        let at = |problem: Problem| problem.at(index, Some(index - first + 1));
        let Some(record) = self.read_with(|_, _, _| {}, Record::parse).map_err(at)? else {
            return self.finish().map(|()| None);
        };
        let record = record.map_err(|failure| at(flaw(failure.message)))?;
        if let Fact::Stored(stored) = &record.fact
            && stored.has_event_hashes()
        {
            self.first_hashed.get_or_insert(stored.seq);
        }
        Ok(Some(Entry { index, record }))
    }

    /// The hashes of the events of one record that was read, or none if the export does not keep all.
    pub fn hashes(&mut self, seqs: &Numbers) -> Result<Vec<EventHashes>, Problem> {
        let is_kept = |first: &u64| seqs.ranges().iter().all(|seqs| seqs.start >= *first);
        let Some(first) = self.first_hashed.filter(is_kept) else { return Ok(Vec::new()) };
        if seqs.count() > MAX_BATCH_EVENTS.into() {
            return Err(flaw("a record has more events than any batch"));
        }
        let file = match &mut self.hashes {
            Some(file) => file,
            none => none.insert(HashFile::open(self.export, first)?),
        };
        file.read(seqs.ranges())
    }

    /// Reads to the end without parsing, and tells of every subtree, those of pruned records included.
    pub(super) fn subtrees(mut self, mut completed: impl FnMut(u32, u64, Hash)) -> Result<(), Problem> {
        self.tree.subtrees().for_each(|(level, index, hash)| completed(level, index, hash));
        while self.read_with(&mut completed, |_| ())?.is_some() {}
        self.finish()
    }

    fn read_with<T>(
        &mut self,
        completed: impl FnMut(u32, u64, Hash),
        parse: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>, Problem> {
        let Some(line) = self.lines.read()? else { return Ok(None) };
        if self.tree.size() >= self.note.checkpoint.size {
            return Err(flaw("it was added: the checkpoint ends before it"));
        }
        self.tree.push_and(leaf_hash(line), completed);
        Ok(Some(parse(line)))
    }

    fn finish(&self) -> Result<(), Problem> {
        if (self.tree.size(), self.tree.root()) != (self.note.checkpoint.size, self.note.checkpoint.root) {
            return Err(flaw(
                "the records are not those that the checkpoint covers; `restante audit verify` says more",
            ));
        }
        Ok(())
    }
}
