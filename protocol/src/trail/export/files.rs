//! Readers that take a file a line or a range at a time.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use super::{Export, HASHES, RECORDS, converted, open, unreadable};
use crate::limits::MAX_RECORD_BYTES;
use crate::trail::EventHashes;
use crate::trail::verify::{Problem, flaw};

/// The lines of one file.
pub struct Lines<F> {
    name: &'static str,
    file: BufReader<F>,
    line: Vec<u8>,
    offset: u64,
}

impl<F: Read + Seek> Lines<F> {
    /// The records from this byte on.
    pub fn records(export: &impl Export<File = F>, offset: u64) -> Result<Self, Problem> {
        let mut file = open(export, RECORDS)?.ok_or_else(|| flaw("there is no file `records.jsonl`"))?;
        file.seek(SeekFrom::Start(offset)).map_err(unreadable(RECORDS))?;
        Ok(Self { offset, ..Self::new(RECORDS, file) })
    }

    pub(super) fn new(name: &'static str, file: F) -> Self {
        Self { name, file: BufReader::with_capacity(1 << 16, file), line: Vec::new(), offset: 0 }
    }

    /// Where the next line begins.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next line, without its newline.
    pub fn read(&mut self) -> Result<Option<&[u8]>, Problem> {
        self.line.clear();
        let mut limited = self.file.by_ref().take(MAX_RECORD_BYTES as u64 + 1);
        self.offset += limited.read_until(b'\n', &mut self.line).map_err(unreadable(self.name))? as u64;
        match self.line.split_last() {
            None => Ok(None),
            Some((b'\n', [.., b'\r'])) => Err(converted(self.name)),
            Some((b'\n', line)) => Ok(Some(line)),
            Some(_) => Err(flaw(format!("a line of `{}` is cut short, or too long", self.name))),
        }
    }
}

/// The file of event hashes.
pub struct HashFile<F> {
    file: BufReader<F>,
    /// The number of its first event.
    first: u64,
    offset: u64,
}

impl<F: Read + Seek> HashFile<F> {
    /// `first` is the number in the export's first `stored` record.
    pub fn open(export: &impl Export<File = F>, first: u64) -> Result<Self, Problem> {
        let file = open(export, HASHES)?.ok_or_else(|| flaw("there is no file `hashes`"))?;
        Ok(Self { file: BufReader::new(file), first, offset: 0 })
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    /// The hashes of these events, of which the caller has bounded the count.
    pub fn read(&mut self, seqs: &[Range<u64>]) -> Result<Vec<EventHashes>, Problem> {
        let mut bytes = Vec::new();
        for seqs in seqs {
            let place = seqs.start.checked_sub(self.first).and_then(|at| i64::try_from(at).ok());
            let offset = place.and_then(|at| at.checked_mul(EventHashes::BYTES as i64));
            let offset =
                offset.ok_or_else(|| flaw(format!("the export has no hashes of event {}", seqs.start)))?;
            self.file.seek_relative(offset - self.offset as i64).map_err(unreadable(HASHES))?;
            let (start, length) = (bytes.len(), seqs.clone().count() * EventHashes::BYTES);
            bytes.resize(start + length, 0);
            self.file.read_exact(&mut bytes[start..]).map_err(unreadable(HASHES))?;
            self.offset = offset as u64 + length as u64;
        }
        Ok(EventHashes::from_bytes(&bytes).collect())
    }
}
