//! Brings ailing members back: by opening them again, or else by having them replaced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use crate::bundle::{Key, Patient};
use crate::catalog::Command;
use crate::limits::{CONCURRENT_REPAIRS, FIRST_REOPEN, MAX_REOPEN};
use crate::storage::Trouble;

/// The wait before the next attempt. It grows while troubles follow each other closely.
#[derive(Default)]
pub(super) struct Backoff {
    wait: Duration,
    last: Option<Instant>,
}

impl Backoff {
    fn is_fresh(&self) -> bool {
        self.last.is_some_and(|last| last.elapsed() < 2 * MAX_REOPEN)
    }

    pub fn next(&mut self) -> Duration {
        self.wait =
            if self.is_fresh() { (self.wait * 2).clamp(FIRST_REOPEN, MAX_REOPEN) } else { Duration::ZERO };
        self.last = Some(Instant::now());
        self.wait
    }
}

/// What is remembered about a member between its troubles.
#[derive(Default)]
struct Case {
    backoff: Backoff,
    /// The last thing that was logged.
    told: String,
}

impl Cluster {
    pub(super) async fn heal(self: Arc<Self>) {
        let (mut changes, turns) =
            (self.shelf.trouble_changes(), Arc::new(Semaphore::new(CONCURRENT_REPAIRS)));
        let mut cases = BTreeMap::<Key, Arc<tokio::sync::Mutex<Case>>>::new();
        loop {
            cases.retain(|_, case| !case.try_lock().is_ok_and(|case| !case.backoff.is_fresh()));
            for key in self.shelf.ailing() {
                let Ok(case) = cases.entry(key).or_default().clone().try_lock_owned() else { continue };
                self.directory.group().spawn(self.clone().attend(key, case, turns.clone()));
            }
            // A member may fall ill again just before its last case is closed.
            timeout(if cases.is_empty() { Duration::MAX } else { MAX_REOPEN }, changes.changed()).await.ok();
        }
    }

    /// Makes attempts until the member runs or is gone.
    async fn attend(
        self: Arc<Self>,
        key: Key,
        mut case: tokio::sync::OwnedMutexGuard<Case>,
        turns: Arc<Semaphore>,
    ) {
        loop {
            sleep(case.backoff.next()).await;
            let _turn = turns.acquire().await;
            let Some(patient) = self.shelf.patient(key).await else { return };
            let cluster = self.clone();
            // In a task of its own, so that a shutdown waits for it and finds nothing half opened.
            let attempt = tokio::spawn(async move {
                cluster.treat(key, &patient, &mut case).await;
                case
            });
            let Ok(returned) = attempt.await else { return };
            case = returned;
            if self.shelf.loaded(key).is_some() {
                return;
            }
        }
    }

    async fn treat(&self, key: Key, patient: &Patient, case: &mut Case) {
        let what = self.read(|catalog| catalog.describe(key.topic));
        let trouble = patient.trouble.clone();
        if std::mem::replace(&mut case.told, trouble.to_string()) != case.told {
            tracing::error!("this repository's copy of {what} has stopped: {trouble}");
        }
        if !matches!(trouble, Trouble::Failed(_)) {
            patient.keep(trouble.clone(), self.has_company(key));
            return self.replace(key, &trouble).await;
        }
        match patient.reopen().await {
            Ok(()) => tracing::info!("this repository's copy of {what} runs again"),
            Err(trouble) => patient.keep(trouble, true),
        }
    }

    fn others(&self, key: Key) -> Vec<Key> {
        let holders: Vec<_> = self
            .read(|catalog| catalog.bundle(key.topic).iter().flat_map(|bundle| bundle.holders()).collect());
        let others = holders.into_iter().filter(|member| member.repository() != key.member.repository());
        others.map(|member| Key { member, ..key }).collect()
    }

    fn has_company(&self, key: Key) -> bool {
        !self.others(key).is_empty()
    }

    /// Asks the catalog for a new member, once the others have shown that they can do without this one.
    async fn replace(&self, key: Key, trouble: &Trouble) {
        let is_wished = self.read(|catalog| {
            catalog.bundle(key.topic).is_some_and(|bundle| bundle.members().contains_key(&key.member))
        });
        let dir = self.shelf.dir(key);
        if matches!(trouble, Trouble::Unsound(_)) || !is_wished {
            dir.condemn(trouble.to_string()).await.ok();
        }
        if !is_wished {
            return;
        }
        let statuses = join_all(self.others(key).into_iter().map(|other| self.status(other, false))).await;
        if statuses.into_iter().flatten().any(|status| status.current)
            && dir.condemn(trouble.to_string()).await.is_ok()
            && self.directory.propose(Command::Renew { group: key.topic, member: key.member }).await.is_ok()
        {
            let what = self.read(|catalog| catalog.describe(key.topic));
            tracing::warn!("{what} is copied from its bundle again, as a new member");
        }
    }
}
