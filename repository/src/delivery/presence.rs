//! Tells the trail how a session ended.

use std::sync::Arc;

use tokio::time::timeout;
use uuid::Uuid;

use crate::bundle::Member;
use crate::limits::BRIEF_BARRIER;
use crate::topic::{Actor, Command, Leave, Role};

/// An open session. Dropping it is an unclean end.
pub(super) struct Presence<'a> {
    member: &'a Arc<Member>,
    actor: &'a Actor,
    leave: Option<Leave>,
}

impl<'a> Presence<'a> {
    pub fn new(member: &'a Arc<Member>, actor: &'a Actor, role: Role, instance: Uuid, epoch: u64) -> Self {
        let leave = Leave { role, instance, epoch, via: member.repository_name(), clean: false };
        Self { member, actor, leave: Some(leave) }
    }

    /// Ends it cleanly. The client loses nothing if this fails, so it does not wait for long.
    pub async fn close(mut self) {
        if let Some(leave) = self.leave.take() {
            let stored = self.member.submit(self.actor, Command::Leave(Leave { clean: true, ..leave })).await;
            timeout(BRIEF_BARRIER, stored).await.ok();
        }
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        if let Some(leave) = self.leave.take() {
            let (member, actor) = (self.member.clone(), self.actor.clone());
            self.member
                .group()
                .spawn(async move { drop(member.submit(&actor, Command::Leave(leave)).await) });
        }
    }
}
