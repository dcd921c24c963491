//! Tests of the whole module, mostly on a disk that fails.

mod crashes;
mod damage;
mod directory;
mod garbled;
mod log;
mod mending;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::*;

const SEGMENT_BYTES: u64 = 1000;
const VOTE: Vote = Vote { term: 3, leader: 7, committed: true };

fn record(index: u64, term: u64) -> Record {
    let body = format!("{index}/{term};").repeat((index * 7 % 11) as usize);
    Record { index, term, leader: term + 1, body: body.into() }
}

fn records(indexes: Range<u64>, term: u64) -> Vec<Record> {
    indexes.map(|index| record(index, term)).collect()
}

async fn open_dir(disk: &Arc<MemoryDisk>) -> io::Result<DataDir> {
    DataDir::open(disk.clone(), Path::new("/data"), SEGMENT_BYTES, disk.calls()).await
}

/// Opens the catalog's log, as a start does.
async fn open(disk: &Arc<MemoryDisk>) -> io::Result<Log> {
    let dir = open_dir(disk).await?;
    if dir.groups().await?.is_empty() {
        dir.create_group(Group::Catalog, Founding::default()).await?;
    }
    dir.group(Group::Catalog).open_log().await
}

async fn append(log: &Log, records: Vec<Record>) -> io::Result<()> {
    log.append(records, Box::new(drop));
    log.flushed().await
}

async fn read_all(log: &Log) -> io::Result<Vec<Record>> {
    log.read(0..u64::MAX, usize::MAX).await
}

fn segments(disk: &MemoryDisk) -> Vec<PathBuf> {
    let dir = Path::new("/data/catalog");
    disk.list(dir).unwrap().iter().filter(|name| name.ends_with(".log")).map(|name| dir.join(name)).collect()
}
