//! What a member's files can give to a damaged one. They may be damaged too, or in use.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::salvage::Salvage;
use crate::limits::REPAIR_PAGE_BYTES;
use crate::storage::aside::check_not_condemned;
use crate::storage::disk::unless_damaged;
use crate::storage::segment::{self, after};
use crate::storage::vote::{Saved, VoteFile};
use crate::storage::{CheckpointId, GroupDir, Record, RecordId};

/// What a damaged member asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Want {
    /// `None` asks for a floor.
    pub records: Option<Range<u64>>,
    /// Ids of records in the asker's log.
    pub witnesses: Vec<RecordId>,
    /// The asker's purge point.
    pub purged: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Offer {
    /// The first of the wanted records, at least one.
    Records(Vec<Record>),
    /// It also stands in for wanted records that are purged here.
    Floor(Floor),
    /// This log had the first wanted record, and has lost it too.
    Damaged,
    Nothing,
}

/// A purge point, with its checkpoint.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Floor {
    pub record: RecordId,
    pub checkpoint: CheckpointId,
    /// The size of the checkpoint's file.
    pub bytes: u64,
}

impl GroupDir {
    pub async fn offer(&self, want: Want) -> io::Result<Offer> {
        self.work(move |dir| {
            let saved = dir.saved()?;
            let purged = saved.as_ref().and_then(|saved| saved.purged);
            let agreed = dir.agreed_end(&want.witnesses)?;
            let Some(wanted) = want.records.filter(|wanted| wanted.start >= after(purged)) else {
                // A purge point is committed, so every log that has got past it holds it.
                let is_shared = |id: &RecordId| id.index < agreed || Some(id.index) <= want.purged;
                return purged.filter(is_shared).map_or(Ok(Offer::Nothing), |id| dir.offer_floor(id));
            };
            let (segment, mut bytes) = (dir.salvage_at(wanted.start)?, 0);
            // The log may have been truncated meanwhile.
            let end = wanted.end.min(agreed).min(dir.agreed_end(&want.witnesses)?);
            let fits = |record: &Record| {
                let before = bytes;
                bytes += record.size();
                before < REPAIR_PAGE_BYTES
            };
            let records = (wanted.start..end).map_while(|index| segment.record(index).cloned());
            let records: Vec<_> = records.take_while(fits).collect();
            Ok(match records.is_empty() {
                false => Offer::Records(records),
                true if wanted.start < end => Offer::Damaged,
                true => Offer::Nothing,
            })
        })
        .await
    }

    /// The whole records at the start of `indexes`, from one segment.
    pub async fn readable(&self, indexes: Range<u64>) -> io::Result<Vec<Record>> {
        self.work(move |dir| {
            let segment = dir.salvage_at(indexes.start)?;
            Ok(indexes.map_while(|index| segment.record(index).cloned()).collect())
        })
        .await
    }

    /// A page of a floor's file, unchecked.
    pub async fn read_floor(&self, floor: Floor, offset: u64) -> io::Result<Bytes> {
        let file = self.path.join(floor.checkpoint.file_name());
        let length = floor.bytes.saturating_sub(offset).min(REPAIR_PAGE_BYTES as u64) as usize;
        self.work(move |dir| Ok(dir.disk().read(&file, offset, length)?.into())).await
    }

    fn saved(&self) -> io::Result<Option<Saved>> {
        unless_damaged(VoteFile::read(self.disk(), &self.path))
    }

    fn offer_floor(&self, record: RecordId) -> io::Result<Offer> {
        // A member that has diverged logged the right records, and made a wrong state of them.
        let is_sound = check_not_condemned(self.disk(), &self.path, &self.disk().list(&self.path)?).is_ok();
        let Some(checkpoint) = self.listing()?.checkpoint_at(record.index).filter(|_| is_sound) else {
            return Ok(Offer::Nothing);
        };
        let bytes = self.disk().size(&self.path.join(checkpoint.file_name()))?;
        Ok(Offer::Floor(Floor { record, checkpoint, bytes }))
    }

    pub(super) fn salvage_at(&self, index: u64) -> io::Result<Salvage> {
        match self.listing()?.firsts.into_iter().rfind(|first| *first <= index) {
            Some(first) => Salvage::read(self.disk(), &segment::path(&self.path, first), first),
            None => Ok(Salvage::default()),
        }
    }

    /// The index below which this log equals one that holds `witnesses`. Two logs that each hold a
    /// record of one leader's term are both that leader's log, up to the earlier of the two records.
    fn agreed_end(&self, witnesses: &[RecordId]) -> io::Result<u64> {
        let saved: Vec<_> =
            self.saved()?.iter().flat_map(|saved| [saved.purged, saved.mark]).flatten().collect();
        let mut end = 0;
        for witness in witnesses {
            let shared = |id: RecordId| {
                let is_same_term = (id.term, id.leader) == (witness.term, witness.leader);
                if is_same_term { id.index.min(witness.index).saturating_add(1) } else { 0 }
            };
            end = saved.iter().copied().map(shared).fold(end, u64::max);
            if end <= witness.index {
                end = self.salvage_at(witness.index)?.ids().map(shared).fold(end, u64::max);
            }
        }
        Ok(end)
    }
}
