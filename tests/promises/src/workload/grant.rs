//! The program that changes a topic's grants.

use fastrand::Rng;
use restante_client::{Grant, Grantee, Name, Right, Topic};

use super::Workload;
use crate::history::{Fact, Role};

impl Workload {
    /// Grants a right to one new group after another, and takes some away again.
    pub(super) async fn keep_granting(&self, topic: &Topic, random: &mut Rng) {
        while !self.is_ending() {
            let log = self.open(Role::Warden);
            let group = Grantee::Group(Name::new(&format!("team-{}", log.session)).expect("it is a name"));
            let grant = Grant::new(group.clone(), [Right::Replay]);
            let session = async {
                topic.grant(grant.clone()).await?;
                let stays = random.bool();
                if !stays {
                    topic.revoke(grant).await?;
                }
                log.note(Fact::Granted(group.to_string(), stays));
                Ok(())
            };
            log.watch(session).await.ok();
            self.rest(3, random).await;
        }
    }
}
