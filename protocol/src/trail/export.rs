//! The files of an export, and readers that take them a line or a range at a time.
//!
//! The checkpoint is written last, so a directory without one is an export that was cut short.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::merkle::leaf_hash;
use super::verify::{Problem, flaw};
use super::{EventHashes, Frontier, SignedCheckpoint, decimal};
use crate::Event;
use crate::limits::{MAX_NOTE_BYTES, MAX_RECORD_BYTES};

/// The signed note over all records.
pub const CHECKPOINT: &str = "checkpoint";
/// A line for each record.
pub const RECORDS: &str = "records.jsonl";
/// Each record's leaf hash, 32 bytes. It only serves to tell which record was changed.
pub const LEAVES: &str = "leaves";
/// Of a pruned trail: the number of dropped records, and then their frontier, a hash a line.
pub const FRONTIER: &str = "frontier";
/// With signed ACKs: the [`EventHashes`] of every `stored` record's events, end to end.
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

    /// Appends a record's line. `hashes` are the [`EventHashes`] that are kept with it, end to end.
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

    fn new(name: &'static str, file: F) -> Self {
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

/// All of an event that its hashes cover.
#[derive(Serialize, Deserialize)]
struct EventLine {
    seq: u64,
    subject: String,
    headers: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
}

/// An event's line in [`EVENTS`], without its newline.
fn event_line(seq: u64, event: &Event) -> Vec<u8> {
    let payload = str::from_utf8(&event.payload).ok();
    let line = EventLine {
        seq,
        subject: event.subject.clone(),
        headers: event.headers.clone(),
        id: event.id.clone(),
        priority: event.priority,
        ttl_ms: event.ttl.map(|ttl| u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX)),
        payload: payload.map(str::to_owned),
        payload_base64: payload.is_none().then(|| STANDARD.encode(&event.payload)),
    };
    serde_json::to_vec(&line).expect("an event always encodes")
}

fn parse_event(text: &[u8]) -> Option<(u64, Event)> {
    let line: EventLine = serde_json::from_slice(text).ok()?;
    let payload = match (line.payload, line.payload_base64) {
        (Some(payload), None) => payload.into_bytes(),
        (None, Some(encoded)) => STANDARD.decode(encoded).ok()?,
        _ => return None,
    };
    let EventLine { seq, subject, headers, id, priority, ttl_ms, .. } = line;
    let event = Event {
        subject,
        headers,
        payload: payload.into(),
        id,
        priority,
        ttl: ttl_ms.map(Duration::from_millis),
    };
    (event.check().is_ok() && event_line(seq, &event) == text).then_some((seq, event))
}

/// The file of events.
pub struct EventFile<F> {
    lines: Lines<F>,
    count: u64,
}

impl<F: Read + Seek> EventFile<F> {
    pub fn open(export: &impl Export<File = F>) -> Result<Option<Self>, Problem> {
        Ok(open(export, EVENTS)?.map(|file| Self { lines: Lines::new(EVENTS, file), count: 0 }))
    }

    /// The next event, and its number.
    pub fn read(&mut self) -> Result<Option<(u64, Event)>, Problem> {
        self.count += 1;
        let malformed = || flaw(format!("line {} of `{EVENTS}` is not an event", self.count));
        self.lines.read()?.map(|line| parse_event(line).ok_or_else(malformed)).transpose()
    }
}
