//! Keeps the catalog's copy of who has a grant on a topic in step with the topic's log.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Member;
use crate::catalog::{Command, TenancyChange};
use crate::limits::{AUDIENCE_STEP, RECONCILE_INTERVAL};

impl Member {
    /// Gives the topic's access version whenever that changes.
    pub fn access_changes(&self) -> watch::Receiver<u64> {
        self.content.access.subscribe()
    }

    /// What the catalog has yet to hear, if anything.
    fn audience_news(&self) -> Option<TenancyChange> {
        let topic = self.topic_id;
        let base = self.directory.read(|catalog| Some(catalog.topic(topic)?.tenancy.audience_version))?;
        let (version, now) = self.state(|topic| {
            let version = Some(topic.access_version()).filter(|version| *version > base)?;
            Some((version, topic.grants().principals(None).collect::<BTreeSet<_>>()))
        })?;
        self.directory.read(|catalog| {
            let known = &catalog.topic(topic)?.tenancy.audience;
            let added: Vec<_> = now.difference(known).take(AUDIENCE_STEP).cloned().collect();
            let removed: Vec<_> = known.difference(&now).take(AUDIENCE_STEP).cloned().collect();
            let version = if added.len().max(removed.len()) < AUDIENCE_STEP { version } else { base };
            Some(TenancyChange::Audience { base, version, added, removed })
        })
    }
}

pub(super) async fn run(member: Arc<Member>) {
    let (mut changes, mut leading) = (member.access_changes(), member.leading());
    loop {
        changes.mark_unchanged();
        let leads = leading.borrow_and_update().is_some();
        if let Some(change) = leads.then(|| member.audience_news()).flatten() {
            let command = Command::Tenancy { topic: member.topic_id, change };
            if Box::pin(member.directory.propose(command)).await.is_err() {
                sleep(RECONCILE_INTERVAL).await;
            }
            continue;
        }
        tokio::select! {
            biased;
            _ = changes.changed() => {}
            Ok(()) = leading.changed() => {}
        }
    }
}
