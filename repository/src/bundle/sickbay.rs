//! The shelf's members that are in trouble. Such a member is closed: it neither serves nor votes,
//! and nothing writes to its files. Whoever heals it opens it again.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use restante_protocol::{Code, Failure};
use tokio::sync::watch;

use super::shelf::{Slot, State};
use super::{Key, Member, Shelf};
use crate::storage::{Room, Trouble};

#[derive(Clone)]
pub(super) struct Ailment {
    pub trouble: Trouble,
    /// What requests are answered with.
    pub failure: Failure,
}

/// The damaged files that a member runs with, because nobody has a better copy, and what they lack.
pub(super) type Scars = BTreeMap<PathBuf, String>;

impl Member {
    /// Stops this member for good, because it is damaged or differs from the others. A new member on
    /// this repository copies the topic from them, and this one's files are set aside.
    pub fn rebuild(&self, why: impl Into<String>) {
        self.group.replica().dir().alarm().raise(Trouble::Unsound(why.into()));
    }

    /// Has an error of this member's files dealt with, and returns what to tell the client.
    pub fn report(&self, error: &io::Error) -> Failure {
        let dir = self.group.replica().dir();
        dir.report(error);
        // With no alarm, the damage is known to be beyond repair.
        let code = if dir.alarm().trouble().is_some() { Code::Unavailable } else { Code::Storage };
        code.because(format!("topic {} cannot be read here: {error}", self.name))
    }

    pub(super) fn report_lost(&self, error: &io::Error, seqs: Range<u64>) -> Failure {
        let mut failure = self.report(error);
        failure.message += &format!(" (events {} to {})", seqs.start, seqs.end - 1);
        failure
    }
}

impl Shelf {
    pub(super) fn ailment(&self, key: Key, trouble: Trouble) -> Ailment {
        let what = self.directory.read(|catalog| catalog.describe(key.topic));
        let is_lone =
            self.directory.read(|it| it.bundle(key.topic).is_some_and(|it| it.holders().count() == 1));
        let failure = match trouble {
            Trouble::Failed(_) if is_lone && *self.data.room().borrow() != Room::Enough => {
                Code::Storage.because(format!("{what} cannot be served while the disk is full: {trouble}"))
            }
            _ => Code::Unavailable.because(format!("a copy of {what} is being repaired: {trouble}")),
        };
        Ailment { trouble, failure }
    }

    /// Stops a member. The other topics go on.
    pub async fn fail(self: &Arc<Self>, key: Key, trouble: Trouble) {
        let (shelf, Some(slot)) = (self.clone(), self.slot(key)) else { return };
        // In a task of its own, because the member's tasks end with it.
        let stopping = tokio::spawn(async move {
            let _changing = slot.changing.lock().await;
            let is_damaged = matches!(trouble, Trouble::Damaged { .. });
            let ailment = shelf.ailment(key, trouble);
            let old = slot.state.lock().clone();
            match old {
                State::Ailing(_) | State::Closed(_) => {}
                State::Unloaded(_) => shelf.admit(&slot, ailment),
                State::Loaded(member) => {
                    member.sessions.close(ailment.failure.clone());
                    shelf.admit(&slot, ailment);
                    member.group.stop().await;
                    // The index can then say which events were hit.
                    let settled = member.group.replica().settled_index();
                    if let Some(settled) = settled.filter(|_| is_damaged) {
                        member.index().flush(settled, false).await.ok();
                    }
                    member.group.replica().close().await.ok();
                }
            }
        });
        stopping.await.ok();
    }

    pub(super) fn admit(&self, slot: &Slot, ailment: Ailment) {
        *slot.state.lock() = State::Ailing(ailment);
        self.trouble_changes.send_replace(());
    }

    /// Fires when a member falls ill, recovers or goes.
    pub fn trouble_changes(&self) -> watch::Receiver<()> {
        self.trouble_changes.subscribe()
    }

    pub fn ailing(&self) -> Vec<Key> {
        let ailing = self.states().into_iter().filter(|(_, state)| matches!(state, State::Ailing(_)));
        ailing.map(|(key, _)| key).collect()
    }

    pub fn is_ailing(&self, key: Key) -> bool {
        self.check_not_ailing(key).is_err()
    }

    pub fn check_not_ailing(&self, key: Key) -> Result<(), Failure> {
        match self.slot(key).map(|slot| slot.state.lock().clone()) {
            Some(State::Ailing(ailment)) => Err(ailment.failure),
            _ => Ok(()),
        }
    }

    pub fn has_scar(&self, key: Key, file: &Path) -> bool {
        self.slot(key).is_some_and(|slot| slot.scars.lock().contains_key(file))
    }

    /// Forgets the damage to files that have been put back or deleted.
    pub fn keep_scars(&self, key: Key, stays: impl Fn(&Path) -> bool) {
        let Some(slot) = self.slot(key) else { return };
        if slot.scars.lock().extract_if(.., |file, _| !stays(file)).count() > 0 {
            self.trouble_changes.send_replace(());
        }
    }

    /// What is wrong with one member, whether it is closed or runs with damage.
    pub fn troubles_of(&self, key: Key) -> Vec<String> {
        let Some(slot) = self.slot(key) else { return Vec::new() };
        let state = slot.state.lock().clone();
        match state {
            State::Ailing(ailment) => vec![ailment.trouble.to_string()],
            _ => slot.scars.lock().values().cloned().collect(),
        }
    }

    pub fn troubles(&self) -> Vec<(Key, String)> {
        let of = |key| self.troubles_of(key).into_iter().map(move |trouble| (key, trouble));
        self.keys(None).into_iter().flat_map(of).collect()
    }

    /// The member, if it is ailing. Nothing else opens or removes it while the patient is held.
    pub async fn patient(self: &Arc<Self>, key: Key) -> Option<Patient> {
        let slot = self.slot(key)?;
        let changing = slot.changing.clone().lock_owned().await;
        let State::Ailing(Ailment { trouble, .. }) = slot.state.lock().clone() else { return None };
        Some(Patient { shelf: self.clone(), key, slot, trouble, _changing: changing })
    }
}

pub(crate) struct Patient {
    shelf: Arc<Shelf>,
    key: Key,
    slot: Arc<Slot>,
    pub trouble: Trouble,
    _changing: tokio::sync::OwnedMutexGuard<()>,
}

impl Patient {
    /// Loads the member, or says what is wrong now.
    pub async fn reopen(&self) -> Result<(), Trouble> {
        let member = self.shelf.start(self.key, &self.slot).await?;
        *self.slot.state.lock() = State::Loaded(member);
        self.shelf.trouble_changes.send_replace(());
        Ok(())
    }

    /// Keeps the member closed. If nothing is `expected` to help, clients are told that its disk is at fault.
    pub fn keep(&self, trouble: Trouble, expected: bool) {
        let mut ailment = self.shelf.ailment(self.key, trouble);
        if !expected {
            let what = self.shelf.directory.read(|catalog| catalog.describe(self.key.topic));
            ailment.failure = Code::Storage.because(format!("{what} cannot be served: {}", ailment.trouble));
        }
        self.shelf.admit(&self.slot, ailment);
    }

    /// Lets the member run with damage to `file`.
    pub fn tolerate(&self, file: PathBuf, description: String) {
        self.slot.scars.lock().insert(file, description);
    }
}
