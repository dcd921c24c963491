//! The store for a disk in memory, which fjall cannot use: rows in a map, and a journal of changes.
//!
//! Like fjall, it takes the first bad record of its journal for the end.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::BytesMut;
use parking_lot::{Mutex, RwLock};
use restante_protocol::frame;

use super::rows::{Change, Store, Visit};
use crate::storage::Disk;

pub(super) struct Journal {
    disk: Arc<dyn Disk>,
    file: PathBuf,
    length: Mutex<u64>,
    rows: RwLock<BTreeMap<Vec<u8>, Vec<u8>>>,
}

impl Journal {
    pub fn open(disk: Arc<dyn Disk>, file: PathBuf) -> io::Result<Self> {
        let size = match disk.size(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => disk.create(&file).map(|()| 0),
            size => size,
        }?;
        let mut rest = BytesMut::from(&disk.read(&file, 0, size as usize)?[..]);
        let mut journal = Self { disk, file, length: Mutex::new(0), rows: RwLock::default() };
        while let Ok(Some(changes)) = frame::decode(&mut rest) {
            journal.apply(changes);
            *journal.length.get_mut() = size - rest.len() as u64;
        }
        journal.disk.truncate(&journal.file, *journal.length.get_mut())?;
        Ok(journal)
    }

    fn apply(&self, changes: Vec<Change>) {
        let mut rows = self.rows.write();
        for (key, value) in changes {
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
    }
}

impl Store for Journal {
    fn scan(&self, keys: Range<Vec<u8>>, visit: Visit<'_>) -> io::Result<()> {
        for (key, value) in self.rows.read_recursive().range(keys) {
            if !visit(key, value)? {
                break;
            }
        }
        Ok(())
    }

    fn write(&self, changes: Vec<Change>, sync: bool) -> io::Result<()> {
        let (mut length, mut record) = (self.length.lock(), Vec::new());
        frame::encode(&changes, &mut record).map_err(io::Error::other)?;
        self.disk.write(&self.file, *length, &[&record], sync)?;
        *length += record.len() as u64;
        self.apply(changes);
        Ok(())
    }

    fn close(&self) -> io::Result<()> {
        self.disk.sync(&self.file)
    }
}
