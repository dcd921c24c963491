//! The publishing programs.

use fastrand::Rng;
use restante_client::{Publisher, Result, Topic};

use super::{Log, Workload};
use crate::event::{Id, event};
use crate::history::{Fact, Role};

impl Workload {
    pub(super) async fn publish_named(&self, topic: &Topic, name: &'static str, random: &mut Rng) {
        let mut last_burst = Vec::new();
        while !self.is_ending() {
            let log = self.open(Role::Named(name));
            let session = async {
                let publisher = topic.named_publisher(name).await?;
                let mut counter = publisher.stored_counter();
                log.note(Fact::Opened(counter));
                // The last stored event is compared, and those after it were not stored.
                last_burst.retain(|(_, at)| *at >= Some(counter));
                if last_burst.first().is_some_and(|(_, at)| *at <= Some(counter + 1)) {
                    let again = std::mem::take(&mut last_burst);
                    counter = again.last().and_then(|(_, at)| *at).unwrap_or(counter);
                    log.send(&publisher, &again).await?;
                }
                while !self.is_ending() && random.u8(..20) > 0 {
                    last_burst = self.burst(random).zip((counter + 1..).map(Some)).collect();
                    counter += last_burst.len() as u64;
                    log.send(&publisher, &last_burst).await?;
                    self.rest(1, random).await;
                }
                publisher.close().await
            };
            log.watch(session).await.ok();
            self.rest(5, random).await;
        }
    }

    pub(super) async fn publish_anonymously(&self, topic: &Topic, random: &mut Rng) {
        while !self.is_ending() {
            let log = self.open(Role::Anonymous);
            let session = async {
                let publisher = topic.publisher().await?;
                while !self.is_ending() && random.u8(..20) > 0 {
                    log.send(&publisher, &self.burst(random).map(|id| (id, None)).collect::<Vec<_>>())
                        .await?;
                    self.rest(1, random).await;
                }
                publisher.close().await
            };
            log.watch(session).await.ok();
            self.rest(1, random).await;
        }
    }

    pub(super) async fn publish_identified(&self, topic: &Topic, random: &mut Rng) {
        let (log, mut id) = (self.open(Role::Identified), self.next_number());
        while !self.is_ending() {
            log.note(Fact::Sent(id, None));
            let result = log.watch(topic.publish(event(id).with_id(id.to_string()))).await;
            log.note(Fact::Answered(id, (&result).into()));
            if result.is_ok() && random.u8(..4) > 0 {
                id = self.next_number();
            }
            self.rest(2, random).await;
        }
    }

    /// Stores one more event through `topic`.
    pub async fn publish_one(&self, topic: &Topic) -> Result<()> {
        let log = self.open(Role::Anonymous);
        let session = async { log.send(&topic.publisher().await?, &[(self.next_number(), None)]).await };
        log.watch(session).await
    }

    fn burst(&self, random: &mut Rng) -> impl Iterator<Item = Id> + use<'_> {
        (0..random.usize(1..=self.plan().burst)).map(|_| self.next_number())
    }
}

impl Log<'_> {
    /// Sends events without waiting, some in batches of their own, and then waits for all.
    async fn send(&self, publisher: &Publisher, events: &[(Id, Option<u64>)]) -> Result<()> {
        let (mut waiting, mut verdict) = (Vec::new(), Ok(()));
        for &(id, counter) in events {
            self.note(Fact::Sent(id, counter));
            waiting.push(match counter {
                Some(counter) => publisher.send_at(counter, event(id)).await,
                None => publisher.send(event(id)).await,
            });
            if id.is_multiple_of(3) {
                tokio::task::yield_now().await;
            }
        }
        for (&(id, _), confirmation) in events.iter().zip(waiting) {
            let result = async { confirmation?.await }.await;
            self.note(Fact::Answered(id, (&result).into()));
            verdict = verdict.and(result.map(drop));
        }
        verdict
    }
}
