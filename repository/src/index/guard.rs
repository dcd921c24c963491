//! A store that has failed once is closed and opened again. It may then hold less than before, so
//! whoever used the old one keeps failing, and must load its index afresh.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::rows::{Change, Store, Visit};

type Opener = Box<dyn Fn() -> io::Result<Arc<dyn Store>> + Send + Sync>;

/// Every call blocks.
pub(super) struct Keeper(Mutex<Kept>);

struct Kept {
    /// `None` once it is closed for good.
    open: Option<Opener>,
    current: Option<Arc<Guarded>>,
}

impl Keeper {
    pub fn new(open: Opener) -> Self {
        Self(Mutex::new(Kept { open: Some(open), current: None }))
    }

    pub fn store(&self) -> io::Result<Arc<dyn Store>> {
        let kept = &mut *self.0.lock();
        if let Some(broken) = kept.current.take_if(|current| current.has_failed.load(Relaxed)) {
            broken.close().ok();
        }
        if let Some(current) = &kept.current {
            return Ok(current.clone());
        }
        let store = kept.open.as_ref().ok_or_else(|| io::Error::other("the index is closed"))?()?;
        Ok(kept.current.insert(Arc::new(Guarded { store, has_failed: AtomicBool::new(false) })).clone())
    }

    pub fn close(&self) -> io::Result<()> {
        let mut kept = self.0.lock();
        kept.open = None;
        kept.current.take().map_or(Ok(()), |current| current.close())
    }
}

struct Guarded {
    store: Arc<dyn Store>,
    has_failed: AtomicBool,
}

impl Guarded {
    fn guard(&self, work: impl FnOnce(&dyn Store) -> io::Result<()>) -> io::Result<()> {
        if self.has_failed.load(Relaxed) {
            return Err(io::Error::other("the index has failed, and is opened again"));
        }
        work(&*self.store).inspect_err(|_| self.has_failed.store(true, Relaxed))
    }
}

impl Store for Guarded {
    fn scan(&self, keys: Range<Vec<u8>>, visit: Visit<'_>) -> io::Result<()> {
        self.guard(|store| store.scan(keys, visit))
    }

    fn write(&self, changes: Vec<Change>, sync: bool) -> io::Result<()> {
        self.guard(|store| store.write(changes, sync))
    }

    fn close(&self) -> io::Result<()> {
        self.store.close()
    }
}
