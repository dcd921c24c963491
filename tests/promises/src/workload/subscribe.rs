//! The subscribing programs.

use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use restante_client::{Delivery, Message, Result, Subscriber, Topic};

use super::{Log, Workload};
use crate::Subscription;
use crate::event::is_poison;
use crate::history::{Fact, Role, Seen};

impl Workload {
    pub(super) async fn keep_subscribing(&self, topic: &Topic, kind: Subscription, random: &mut Rng) {
        loop {
            self.subscribe(topic, kind, random).await;
            self.rest(2, random).await;
        }
    }

    pub(super) async fn keep_taking_over(&self, topic: &Topic, kind: Subscription, random: &mut Rng) {
        self.rest(6, random).await;
        while !self.is_ending() {
            self.subscribe(topic, kind, random).await;
            self.rest(10, random).await;
        }
    }

    async fn subscribe(&self, topic: &Topic, kind: Subscription, random: &mut Rng) {
        let position = self.0.ledger.load(SeqCst);
        let log = self.open(Role::Subscriber(kind));
        let (events, bytes) = ([1, 2, 8, 1000][random.usize(..4)], [256, 4096, 1 << 20][random.usize(..3)]);
        let session = async {
            let mut subscriber = topic.subscribe(kind.name()).existing().prefetch(events, bytes).await?;
            log.note(Fact::Opened(subscriber.info().floor));
            if kind == Subscription::Ledger && position > 0 {
                log.note(Fact::Acked(1..=position));
                subscriber.resume_after(position).await?;
            }
            self.consume(&log, &mut subscriber, kind, random).await?;
            subscriber.close().await.map(|()| log.note(Fact::Flushed))
        };
        log.watch(session).await.ok();
    }

    async fn consume(
        &self,
        log: &Log<'_>,
        subscriber: &mut Subscriber,
        kind: Subscription,
        random: &mut Rng,
    ) -> Result<()> {
        while let Some(delivery) = subscriber.next().await {
            let last = match delivery? {
                Delivery::Message(message) => {
                    log.note(Fact::Got((&message).into()));
                    if !self.is_ending() && random.u8(..30) == 0 {
                        self.rest(2, random).await;
                    }
                    self.settle(log, &message, kind, random);
                    message.seq
                }
                Delivery::Gap(gap) => {
                    log.note(Fact::Gap(gap.from..=gap.to));
                    log.note(Fact::Acked(gap.from..=gap.to));
                    gap.ack();
                    gap.to
                }
                other => panic!("the workload does not know {other:?}"),
            };
            if kind == Subscription::Ledger {
                self.0.ledger.fetch_max(last, SeqCst);
            }
            match random.u8(..80) {
                0 if !self.is_ending() => break,
                1..8 => subscriber.flush().await.map(|()| log.note(Fact::Flushed))?,
                _ => {}
            }
        }
        Ok(())
    }

    fn settle(&self, log: &Log<'_>, message: &Message, kind: Subscription, random: &mut Rng) {
        let is_unlucky = !self.is_ending() && random.u8(..20) == 0;
        let fails = match kind {
            Subscription::Ledger => false,
            Subscription::Desk | Subscription::Crew => is_unlucky,
            Subscription::Temps if is_unlucky => return,
            Subscription::Temps => Seen::from(message).id.is_some_and(is_poison),
        };
        if fails {
            log.note(Fact::Naked(message.seq));
            message.nak();
        } else {
            log.note(Fact::Acked(message.seq..=message.seq));
            message.ack();
        }
    }
}
