//! Keeps a member loaded while it has sessions, and tells them when it can no longer serve them.
//!
//! A member that is cut off would look like a quiet topic. So while events flow or a voter is down,
//! it renews its barrier every few seconds, and a failure sends its sessions elsewhere.

use std::sync::Arc;

use restante_protocol::Failure;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Member;
use crate::limits::BARRIER_RENEWAL;

#[derive(Default)]
pub(super) struct Sessions {
    count: watch::Sender<usize>,
    news: watch::Sender<Option<Loss>>,
}

#[derive(Clone)]
struct Loss {
    failure: Failure,
    /// Otherwise the member is only out of touch, which a stale read accepts.
    closed: bool,
}

impl Sessions {
    pub fn any(&self) -> bool {
        *self.count.borrow() > 0
    }

    pub fn changes(&self) -> watch::Receiver<usize> {
        self.count.subscribe()
    }

    /// Ends every session, and any that begins later.
    pub fn close(&self, failure: Failure) {
        self.tell(Loss { failure, closed: true });
    }

    fn tell(&self, loss: Loss) {
        self.news.send_if_modified(|news| {
            let is_open = !news.as_ref().is_some_and(|news| news.closed);
            if is_open {
                *news = Some(loss);
            }
            is_open
        });
    }
}

/// Held by each session.
pub(crate) struct Attendance {
    member: Arc<Member>,
    news: watch::Receiver<Option<Loss>>,
    stale: bool,
    lost: Option<Failure>,
}

impl Member {
    /// A `stale` session goes on without a majority.
    pub fn attend(self: &Arc<Self>, stale: bool) -> Attendance {
        self.sessions.count.send_if_modified(|count| {
            *count += 1;
            *count == 1
        });
        let mut news = self.sessions.news.subscribe();
        let lost = news.borrow_and_update().clone().filter(|loss| loss.closed).map(|loss| loss.failure);
        Attendance { member: self.clone(), news, stale, lost }
    }
}

impl Attendance {
    /// Waits until the session must end, and says why. It is safe to cancel.
    pub async fn lost(&mut self) -> Failure {
        loop {
            if let Some(failure) = &self.lost {
                return failure.clone();
            }
            self.news.changed().await.expect("the member holds the sender");
            let loss = self.news.borrow_and_update().clone();
            self.lost = loss.filter(|loss| loss.closed || !self.stale).map(|loss| loss.failure);
        }
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.member.touch();
        self.member.sessions.count.send_if_modified(|count| {
            *count -= 1;
            *count == 0
        });
    }
}

pub(super) async fn run(member: Arc<Member>) {
    let group = &member.group;
    let (mut sessions, mut links) = (member.sessions.changes(), member.directory.peers().changes());
    let mut applied = group.replica().applied();
    loop {
        sessions.wait_for(|count| *count > 0).await.ok();
        let renewal = async {
            if group.all_voters_up() {
                applied.changed().await.ok();
            }
            sleep(BARRIER_RENEWAL).await;
        };
        tokio::select! {
            biased;
            _ = links.changed() => {}
            () = renewal => {}
        }
        applied.mark_unchanged();
        if member.sessions.any()
            && let Err(failure) = Box::pin(group.barrier()).await
        {
            member.sessions.tell(Loss { failure, closed: false });
        }
    }
}
