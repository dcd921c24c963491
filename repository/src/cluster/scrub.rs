//! Reads every file now and then, slowly, so that damage is found while other copies are whole.
//! It loads no topic.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use restante_protocol::Failure;
use tokio::time::sleep;

use super::{Cluster, Node};
use crate::bundle::Key;
use crate::index::Indexes;
use crate::limits::{DIGEST_BYTES, FIRST_SCRUB, SCRUB_ATTEMPTS, SCRUB_FILE_BYTES, SCRUB_RETRY};
use crate::storage::{GroupDir, Trouble, is_damage};

/// Checks one file of a member that may be running, and says what that counts for in bytes.
async fn examine(dir: &GroupDir, name: &str) -> io::Result<u64> {
    for _ in 1..SCRUB_ATTEMPTS {
        match dir.examine(name.into()).await {
            Ok(bytes) => return Ok(bytes.max(SCRUB_FILE_BYTES)),
            Err(_) => sleep(SCRUB_RETRY).await,
        }
    }
    dir.examine(name.into()).await
}

impl Cluster {
    pub(super) fn start_scrub(self: &Arc<Self>, node: &Node) {
        let (cluster, indexes, mut turn) = (self.clone(), node.indexes.clone(), node.host.random() as usize);
        let (rate, interval) = (node.config.scrub_rate, node.config.scrub_interval);
        self.directory.group().spawn(async move {
            sleep(FIRST_SCRUB.min(interval)).await;
            loop {
                // A repository that restarts often would otherwise never get to its last topics.
                let mut keys = cluster.shelf.keys(None);
                turn %= keys.len().max(1);
                keys.rotate_left(turn);
                cluster.scrub(keys, &indexes, rate).await;
                sleep(interval).await;
            }
        });
    }

    async fn scrub(&self, keys: Vec<Key>, indexes: &Indexes, rate: u64) {
        let pace = |bytes: u64| sleep(Duration::from_secs_f64(bytes as f64 / rate as f64));
        if let Err(error) = self.data.mend_own_files().await {
            tracing::error!("this repository may not start again: {error}");
        }
        let catalog = self.directory.group().replica().dir();
        for name in catalog.files().await.unwrap_or_default() {
            match examine(catalog, &name).await {
                Ok(bytes) => pace(bytes).await,
                Err(error) => drop(is_damage(&error).then(|| catalog.report(&error))),
            }
        }
        for key in keys {
            for name in self.files_of(key).await {
                pace(self.examine_file(key, &name).await).await;
            }
        }
        let mut from = Some(Vec::new());
        while let Some(start) = from.take() {
            if let Ok((bytes, next)) = indexes.examine(start).await {
                from = next;
                pace(bytes).await;
            }
        }
    }

    async fn files_of(&self, key: Key) -> Vec<String> {
        let dir = self.shelf.dir(key);
        match dir.files().await {
            Ok(names) => {
                self.shelf.keep_scars(key, |file| names.iter().any(|name| file.ends_with(name)));
                names
            }
            Err(error) => {
                self.act_on(key, &dir, &error).await;
                Vec::new()
            }
        }
    }

    async fn examine_file(&self, key: Key, name: &str) -> u64 {
        let dir = self.shelf.dir(key);
        if self.shelf.is_ailing(key) {
            return 0;
        }
        match examine(&dir, name).await {
            Ok(bytes) => {
                self.shelf.keep_scars(key, |file| !file.ends_with(name));
                bytes
            }
            Err(error) => {
                self.act_on(key, &dir, &error).await;
                SCRUB_FILE_BYTES
            }
        }
    }

    async fn act_on(&self, key: Key, dir: &GroupDir, error: &io::Error) {
        match Trouble::of(error, dir.path()) {
            Trouble::Failed(why) => tracing::warn!("a file cannot be checked: {why}"),
            // With others, it is worth asking them again.
            Trouble::Damaged { file, .. } if self.shelf.has_scar(key, &file) && !self.has_company(key) => {}
            trouble => self.shelf.fail(key, trouble).await,
        }
    }

    /// Checks some of a member's files at full speed, and names the last one if more are left.
    pub(super) async fn examine_member(
        &self,
        key: Key,
        after: Option<String>,
    ) -> Result<Option<String>, Failure> {
        let mut bytes = 0;
        for name in self.files_of(key).await.into_iter().filter(|name| Some(name) > after.as_ref()) {
            bytes += self.examine_file(key, &name).await;
            self.shelf.check_not_ailing(key)?;
            if bytes >= DIGEST_BYTES as u64 {
                return Ok(Some(name));
            }
        }
        self.shelf.check_not_ailing(key).map(|()| None)
    }
}
