//! Ctrl-C and SIGTERM. The first asks the command to stop cleanly; a second ends the process.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::error::{Cannot, Exit, Result};
use crate::output::status;

/// The request to stop.
#[derive(Clone)]
pub struct Stop(watch::Receiver<bool>);

impl Stop {
    /// Takes over both signals for the rest of the process's life.
    pub fn on_signals() -> Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt()).cannot("handle Ctrl-C")?;
        let mut terminate = signal(SignalKind::terminate()).cannot("handle SIGTERM")?;
        let (request, requested) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                if request.send_replace(true) {
                    status("error: stopped by a second signal, before the last requests were confirmed");
                    std::process::exit(Exit::Unknown as i32);
                }
            }
        });
        Ok(Self(requested))
    }

    /// For a command with nothing to finish, which a signal may simply end.
    pub fn never() -> Self {
        Self(watch::channel(false).1)
    }

    /// Waits for the request. It returns at once ever after.
    pub async fn requested(&self) {
        if self.0.clone().wait_for(|requested| *requested).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits for the request, and then for `grace`.
    pub async fn overdue(&self, grace: Duration) {
        self.requested().await;
        tokio::time::sleep(grace).await;
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Runs `work`, unless the request comes first.
    pub async fn unless<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            done = work => Some(done),
        }
    }
}
