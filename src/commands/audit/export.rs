//! `restante audit export`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use restante_client::{Client, Event};
use restante_protocol::Name;
use restante_protocol::trail::call::Head;
use restante_protocol::trail::export::{EVENTS, Memory};
use restante_protocol::trail::{Fact, Numbers};

use super::describe;
use super::source::Live;
use crate::error::{Cannot, Exit, Result};
use crate::global::Global;
use crate::limits::MAX_GROUP_BYTES;
use crate::output::{Progress, Row, counted, print_details, status};
use crate::signals::Stop;

#[derive(clap::Args)]
pub struct Args {
    topic: Name,
    /// A directory that is new or empty
    dir: PathBuf,
    /// Also write the events that the topic still has, which needs the right to replay
    #[arg(long)]
    events: bool,
}

pub struct Written {
    records: Range<u64>,
    events: Numbers,
}

pub async fn run(Args { topic, dir, events }: Args, global: &Global) -> Result {
    let client = global.connect().await?;
    let written = Stop::on_signals()?.unless(write(client, &topic, &dir, events)).await;
    let Written { records, events: exported } =
        written.ok_or_else(|| Exit::Failed.because("interrupted"))??;
    let and = if events { format!(" and {}", describe::events(&exported)) } else { String::new() };
    status(format_args!(
        "exported {}{and} to {}",
        counted(records.end - records.start, "record"),
        dir.display()
    ));
    let row = Row::default()
        .with("records", records.end)
        .with("pruned", records.start)
        .with("events", exported.count());
    if global.json { print_details(true, row) } else { Ok(()) }
}

pub async fn write(client: Client, topic: &Name, dir: &Path, with_events: bool) -> Result<Written> {
    write_until(client, topic, None, dir, with_events).await
}

/// Writes the trail as it stood at `head`, or else as it stands now.
pub async fn write_until(
    client: Client,
    topic: &Name,
    head: Option<Head>,
    dir: &Path,
    with_events: bool,
) -> Result<Written> {
    let (live, progress) = (Live::open(client, topic).await?, Progress::new());
    let head = match head {
        Some(head) => head,
        None => live.trail.head().await?,
    };
    let (signed, records) =
        (&head.checkpoint.checkpoint, head.pruned.size()..head.checkpoint.checkpoint.size);
    let mut files = Files::create(dir, Memory::after(head.pruned))?;
    let mut reader = live.trail.records().from(records.start).before(records.end).with_hashes();
    let mut stored = None;
    while let Some(record) = reader.next().await.transpose()? {
        files.pending.add_record(&record.line, &record.hashes);
        if with_events && let Fact::Stored(batch) = record.parse()?.fact {
            stored.get_or_insert(batch.seqs()).end = batch.seqs().end;
        }
        if reader.is_drained() {
            files.flush()?;
            progress.show("records".into(), record.index, records.end);
        }
    }
    if files.pending.tree().root() != signed.root {
        let advice = format_args!("run `restante bundle check {topic}`");
        return Err(Exit::Unverified
            .because("the cluster sent other records than its voters signed")
            .and(advice));
    }
    let events = match stored {
        Some(stored) => copy_events(&live, stored, &mut files, &progress).await?.into(),
        None => Numbers::default(),
    };
    files.sync()?;
    files.pending.set_checkpoint(&head.checkpoint);
    files.sync()?;
    files.keep();
    Ok(Written { records, events })
}

/// Writes whole batches without a hole, so it starts again wherever retention has overtaken it.
async fn copy_events(
    live: &Live,
    stored: Range<u64>,
    files: &mut Files,
    progress: &Progress,
) -> Result<Range<u64>> {
    let (mut written, mut expected) = (0..0, 0);
    let copy = async |seq: u64, event: &Event| {
        if seq != std::mem::replace(&mut expected, seq + 1) {
            files.discard(EVENTS)?;
            let start = match live.trail.stored(seq).await?.parse()?.fact {
                Fact::Stored(batch) if batch.seq < seq && !batch.has_event_hashes() => batch.seqs().end,
                _ => seq,
            };
            written = start..start;
        }
        if seq == written.end {
            files.pending.add_event(seq, event);
            written.end += 1;
        }
        if files.pending.files.get(EVENTS).is_some_and(|bytes| bytes.len() >= MAX_GROUP_BYTES) {
            files.flush()?;
            progress.show("events".into(), seq, stored.end);
        }
        Ok(())
    };
    live.events(stored.start..=stored.end - 1, copy).await?;
    if written.end == stored.end {
        return Ok(written);
    }
    files.discard(EVENTS).map(|()| 0..0)
}

/// Makes `dir`, unless it exists and is empty.
pub fn new_directory(dir: &Path) -> Result {
    let entries = fs::create_dir_all(dir).and_then(|()| dir.read_dir());
    match entries.cannot(format_args!("make the directory {}", dir.display()))?.next() {
        Some(_) => {
            Err(Exit::Failed.because(format_args!("{} is not empty; name a new directory", dir.display())))
        }
        None => Ok(()),
    }
}

/// The files of an export that is being written. Unless they are kept, they are removed again.
struct Files {
    dir: PathBuf,
    pending: Memory,
    open: Vec<(&'static str, File)>,
}

impl Files {
    fn create(dir: &Path, pending: Memory) -> Result<Self> {
        new_directory(dir)?;
        Ok(Self { dir: dir.into(), pending, open: Vec::new() })
    }

    fn flush(&mut self) -> Result {
        for (name, bytes) in std::mem::take(&mut self.pending.files) {
            self.append(name, &bytes).cannot(format_args!("write {}", self.dir.join(name).display()))?;
        }
        Ok(())
    }

    fn append(&mut self, name: &'static str, bytes: &[u8]) -> io::Result<()> {
        let at = self.open.iter().position(|(open, _)| *open == name).unwrap_or(self.open.len());
        if at == self.open.len() {
            self.open.push((name, File::create_new(self.dir.join(name))?));
        }
        self.open[at].1.write_all(bytes)
    }

    fn discard(&mut self, name: &str) -> Result {
        self.pending.files.remove(name);
        let mut written = self.open.extract_if(.., |(open, _)| *open == name);
        written.try_for_each(|_| fs::remove_file(self.dir.join(name))).cannot(format_args!("remove {name}"))
    }

    fn sync(&mut self) -> Result {
        self.flush()?;
        let synced = self.open.iter().try_for_each(|(_, file)| file.sync_all());
        synced
            .and_then(|()| File::open(&self.dir)?.sync_all())
            .cannot(format_args!("sync {}", self.dir.display()))
    }

    fn keep(mut self) {
        self.open.clear();
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        // What cannot be removed has no checkpoint, and so is not taken for an export.
        self.open.iter().for_each(|(name, _)| drop(fs::remove_file(self.dir.join(name))));
    }
}
