//! Lets an exclusive subscription's session finish before the next one fences it.
//!
//! A consumer that crashes and restarts at once can be back before its old session has proposed
//! its last ACKs and attempts. The new epoch would refuse them.

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::limits::HANDOVER_WAIT;

/// The opens that wait. A session drops each when it has nothing left to propose, or has ended.
pub(super) type Successors = mpsc::Receiver<oneshot::Sender<()>>;

#[derive(Default)]
pub(super) struct Handover(Mutex<Option<mpsc::Sender<oneshot::Sender<()>>>>);

impl Handover {
    /// Waits until the session on this repository, if any, has proposed all that it has received.
    pub async fn wait(&self) {
        let Some(session) = self.0.lock().clone() else { return };
        let (waiter, released) = oneshot::channel();
        let waiting = async {
            session.send(waiter).await.ok();
            released.await.ok();
        };
        timeout(HANDOVER_WAIT, waiting).await.ok();
    }

    /// Makes the caller the session that later opens wait for.
    pub fn occupy(&self) -> Successors {
        let (sender, successors) = mpsc::channel(1);
        *self.0.lock() = Some(sender);
        successors
    }
}
