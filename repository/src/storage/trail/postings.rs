//! A full segment's records, sorted by tag. The file is made again from the rows if it is lost.
//!
//! Each tag's postings end with a summary that spans all their events, so a search for one event
//! passes most segments after one look.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::files::POSTINGS;
use super::query::partition_point;
use super::row::{seal, unseal};
use super::{Files, Tag};
use crate::storage::disk::{damage, expected};
use crate::storage::is_damage;

const POSTING_BYTES: usize = 36;
/// In place of a record's index.
const SUMMARY: u64 = u64::MAX;

struct Posting {
    key: (Tag, u64),
    seqs: Range<u64>,
}

fn concerns(seqs: &Range<u64>, seq: Option<u64>) -> bool {
    seq.is_none_or(|seq| seqs.contains(&seq))
}

impl Files {
    fn postings_from_rows(&self, segment: u64, indexes: Range<u64>) -> io::Result<Vec<Posting>> {
        let rows = self.rows(segment, indexes.clone())?.into_iter().zip(indexes);
        let tagged = rows.filter(|(row, _)| row.tag != Tag::NONE);
        Ok(tagged.map(|(row, index)| Posting { key: (row.tag, index), seqs: row.seqs }).collect())
    }

    pub(super) fn write_postings(&self, segment: Range<u64>) -> io::Result<()> {
        let mut postings = self.postings_from_rows(segment.start, segment.clone())?;
        postings.sort_by_key(|posting| posting.key);
        let mut out = Vec::new();
        for run in postings.chunk_by(|a, b| a.key.0 == b.key.0) {
            let named = run.iter().map(|posting| posting.seqs.clone()).filter(|seqs| !seqs.is_empty());
            let seqs = named.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
            for Posting { key, seqs } in run.iter().chain([&Posting { key: (run[0].key.0, SUMMARY), seqs }]) {
                let start = out.len();
                [key.0.0, key.1, seqs.start, seqs.end].into_iter().for_each(|number| out.put_u64_le(number));
                seal((start / POSTING_BYTES) as u64, start, &mut out);
            }
        }
        // The count comes last, so that a file that is cut short is not taken for a shorter list.
        let start = out.len();
        out.put_u64_le((start / POSTING_BYTES) as u64);
        seal(segment.end, start, &mut out);
        self.dir.store.replace(&self.path(segment.start, POSTINGS), &[&out])
    }

    /// The records of `segment` from `from` on that have `tag` and may name `seq`.
    pub(super) fn search_segment(
        &self,
        segment: Range<u64>,
        from: u64,
        tag: Tag,
        seq: Option<u64>,
    ) -> io::Result<Vec<u64>> {
        let postings = if segment.end == self.held().end {
            self.postings_from_rows(segment.start, from..segment.end)?
        } else {
            match self.read_postings(&segment, from, tag, seq) {
                Err(error) if is_damage(&error) => {
                    self.write_postings(segment.clone())?;
                    self.read_postings(&segment, from, tag, seq)?
                }
                postings => postings?,
            }
        };
        let found = postings.into_iter().filter(|it| it.key.0 == tag && concerns(&it.seqs, seq));
        Ok(found.map(|posting| posting.key.1).collect())
    }

    fn read_postings(
        &self,
        segment: &Range<u64>,
        from: u64,
        tag: Tag,
        seq: Option<u64>,
    ) -> io::Result<Vec<Posting>> {
        let file = self.path(segment.start, POSTINGS);
        let bytes_at = |place: u64, length| {
            expected(&file, self.disk().read(&file, place * POSTING_BYTES as u64, length))
        };
        let broken = || damage(&file, "a checksum does not match");
        let read = |places: Range<u64>| {
            let decode = |(bytes, place)| {
                let mut rest = unseal(place, bytes).ok_or_else(broken)?;
                let key = (Tag(rest.get_u64_le()), rest.get_u64_le());
                Ok(Posting { key, seqs: rest.get_u64_le()..rest.get_u64_le() })
            };
            let bytes = bytes_at(places.start, (places.end - places.start) as usize * POSTING_BYTES)?;
            bytes.chunks(POSTING_BYTES).zip(places).map(decode).collect::<io::Result<Vec<_>>>()
        };
        let count = expected(&file, self.disk().size(&file))? / POSTING_BYTES as u64;
        unseal(segment.end, &bytes_at(count, 12)?)
            .filter(|it| *it == count.to_le_bytes())
            .ok_or_else(broken)?;
        let place_of = |key| partition_point(0..count, |place| Ok(read(place..place + 1)?[0].key < key));
        let end = place_of((tag, SUMMARY))?;
        match read(end..count.min(end + 1))?.pop() {
            Some(summary) if summary.key.0 == tag && concerns(&summary.seqs, seq) => {
                read(place_of((tag, from))?..end)
            }
            _ => Ok(Vec::new()),
        }
    }
}
