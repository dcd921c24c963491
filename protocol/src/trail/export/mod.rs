//! The files of an export, and their readers.
//!
//! The checkpoint is written last, so a directory without one is an export that was cut short.

mod events;
mod files;
mod prove;
mod records;

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Seek};

pub use self::events::EventFile;
use self::events::event_line;
pub(super) use self::files::{HashFile, Lines};
pub use self::prove::prove;
pub use self::records::{Entry, Records};
use super::merkle::leaf_hash;
use super::verify::{Problem, flaw};
use super::{Frontier, SignedCheckpoint, decimal};
use crate::Event;
use crate::limits::MAX_NOTE_BYTES;

/// The signed note over all records.
pub const CHECKPOINT: &str = "checkpoint";
/// A line for each record.
pub const RECORDS: &str = "records.jsonl";
/// Each record's leaf hash, 32 bytes. It only serves to tell which record was changed.
pub const LEAVES: &str = "leaves";
/// Of a pruned trail: the number of dropped records, and then their frontier, a hash a line.
pub const FRONTIER: &str = "frontier";
/// With signed ACKs: the [`EventHashes`](super::EventHashes) of every `stored` record's events, end to end.
pub const HASHES: &str = "hashes";
/// If asked for: a line for each event, from some number to the last.
pub const EVENTS: &str = "events.jsonl";

/// Where an export's files are.
pub trait Export {
    type File: Read + Seek;

    /// A new handle at the file's start, or `None` if there is no such file.
    fn open(&self, name: &str) -> io::Result<Option<Self::File>>;
}

/// An export in memory. A writer of a large one empties `files` to its disk as it goes.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub files: BTreeMap<&'static str, Vec<u8>>,
    tree: Frontier,
}

impl Memory {
    /// An export whose first record follows those of `pruned`.
    pub fn after(pruned: Frontier) -> Self {
        let hashes: String = pruned.hashes().iter().map(|hash| format!("{hash}\n")).collect();
        let frontier = (pruned.size() > 0).then(|| (FRONTIER, format!("{}\n{hashes}", pruned.size()).into()));
        Self { files: frontier.into_iter().collect(), tree: pruned }
    }

    pub fn tree(&self) -> &Frontier {
        &self.tree
    }

    /// Appends a record's line. `hashes` are the [`EventHashes`](super::EventHashes) that are kept with it, end to end.
    pub fn add_record(&mut self, line: &[u8], hashes: &[u8]) {
        let leaf = leaf_hash(line);
        self.tree.push(leaf);
        self.append(RECORDS, &[line, b"\n"]);
        self.append(LEAVES, &[&leaf.0]);
        if !hashes.is_empty() {
            self.append(HASHES, &[hashes]);
        }
    }

    /// Appends an event. On an ordinary topic, the first must be the first of its batch.
    pub fn add_event(&mut self, seq: u64, event: &Event) {
        self.append(EVENTS, &[&event_line(seq, event), b"\n"]);
    }

    pub fn set_checkpoint(&mut self, checkpoint: &SignedCheckpoint) {
        self.files.insert(CHECKPOINT, checkpoint.to_string().into());
    }

    fn append(&mut self, name: &'static str, parts: &[&[u8]]) {
        let file = self.files.entry(name).or_default();
        parts.iter().for_each(|part| file.extend_from_slice(part));
    }
}

impl Export for Memory {
    type File = Cursor<Vec<u8>>;

    fn open(&self, name: &str) -> io::Result<Option<Self::File>> {
        Ok(self.files.get(name).cloned().map(Cursor::new))
    }
}

pub(super) fn unreadable(file: &'static str) -> impl Fn(io::Error) -> Problem {
    move |cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => flaw(format!("the file `{file}` ends too early")),
        _ => Problem::Unreadable { file, cause },
    }
}

pub(super) fn open<E: Export>(export: &E, name: &'static str) -> Result<Option<E::File>, Problem> {
    export.open(name).map_err(unreadable(name))
}

fn converted(name: &str) -> Problem {
    flaw(format!("the line endings of `{name}` were converted to CRLF; copy the export byte for byte"))
}

fn small_text(export: &impl Export, name: &'static str) -> Result<Option<String>, Problem> {
    let Some(file) = open(export, name)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(MAX_NOTE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable(name))?;
    let text = String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_NOTE_BYTES);
    text.map(Some).ok_or_else(|| flaw(format!("the file `{name}` is too long, or not text")))
}

pub fn checkpoint(export: &impl Export) -> Result<SignedCheckpoint, Problem> {
    let missing =
        || flaw("there is no file `checkpoint`: this is not an export, or one that was interrupted");
    let text = small_text(export, CHECKPOINT)?.ok_or_else(missing)?;
    if text.ends_with("\r\n") {
        return Err(converted(CHECKPOINT));
    }
    text.parse().map_err(|failure| flaw(format!("the checkpoint is malformed: {failure}")))
}

/// The tree before the export's first record.
pub fn frontier(export: &impl Export) -> Result<Frontier, Problem> {
    let Some(text) = small_text(export, FRONTIER)? else { return Ok(Frontier::default()) };
    let parse = || {
        let mut lines = text.strip_suffix('\n')?.split('\n');
        let size = decimal(lines.next()?)?;
        Frontier::new(size, lines.map(|line| line.parse().ok()).collect::<Option<_>>()?)
    };
    parse().ok_or_else(|| flaw("the file `frontier` is malformed"))
}
