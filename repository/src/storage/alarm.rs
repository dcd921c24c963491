//! How a member's files say that it must stop, whoever was using them.

use std::io;
use std::path::{Path, PathBuf};

use tokio::sync::watch;

use super::is_damage;

/// Why a member cannot go on. A later kind is worse.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Trouble {
    /// A call failed. Opening the files again may be enough.
    #[error("{0}")]
    Failed(String),
    /// Stored bytes are wrong or missing, in this file or somewhere in this directory.
    #[error("{file:?} is damaged: {why}")]
    Damaged { file: PathBuf, why: String },
    /// Nothing that the member holds can be trusted. Only a new member can take its place.
    #[error("{0}")]
    Unsound(String),
}

impl Trouble {
    /// What an error means that came from the files in `dir`.
    pub fn of(error: &io::Error, dir: &Path) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            Some(trouble) => trouble.clone(),
            None if is_damage(error) => Self::Damaged { file: dir.to_owned(), why: error.to_string() },
            None => Self::Failed(error.to_string()),
        }
    }
}

/// Keeps the first of the worst troubles that it is told of.
#[derive(Clone, Default)]
pub(crate) struct Alarm(watch::Sender<State>);

#[derive(Default)]
struct State {
    trouble: Option<Trouble>,
    tolerated: Vec<PathBuf>,
}

impl Alarm {
    pub fn raise(&self, trouble: Trouble) {
        self.0.send_if_modified(|state| {
            let is_known =
                matches!(&trouble, Trouble::Damaged { file, .. } if state.tolerated.contains(file));
            let is_worse = |old: &Trouble| {
                *old < trouble && std::mem::discriminant(old) != std::mem::discriminant(&trouble)
            };
            let counts = !is_known && state.trouble.as_ref().is_none_or(is_worse);
            if counts {
                state.trouble = Some(trouble);
            }
            counts
        });
    }

    /// Lets damage to these files fail only the read that meets it.
    pub fn tolerate(&self, files: Vec<PathBuf>) {
        self.0.send_modify(|state| state.tolerated = files);
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.0.borrow().trouble.clone()
    }

    pub async fn raised(&self) -> Trouble {
        self.0.subscribe().wait_for(|state| state.trouble.is_some()).await.ok();
        self.trouble().expect("a trouble is never taken back")
    }
}
