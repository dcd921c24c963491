// A list of ranges is what the protocol carries, even when there is one.
#![allow(clippy::single_range_in_vec_init)]

use std::time::Duration;

use restante_client::{
    Delivery, ErrorKind, Message, OnNak, Position, Rate, Subscribe, Subscriber, SubscriptionInfo,
    SubscriptionSetting,
};
use restante_protocol::wire::{self, Item, Request, Response, Seqs, Settle, Subscribed};
use tokio::time::Instant;

use crate::script::{Cluster, Session, describe, events, ms, soon, waits};

struct Scene {
    cluster: Cluster,
    subscriber: Subscriber,
    session: Session,
    subscribed: Subscribed,
}

impl Scene {
    async fn open(settings: &[SubscriptionSetting], build: impl FnOnce(Subscribe) -> Subscribe) -> Self {
        let (cluster, topic) = Cluster::single().await;
        let mut info = SubscriptionInfo::default();
        settings.iter().for_each(|setting| info.settings.set(setting));
        let subscribed =
            Subscribed { epoch: 1, revision: 1, created: true, info, last_seq: 100, to: Some(100) };
        Self::answer(cluster, build(topic.subscribe("billing")), subscribed).await
    }

    async fn answer(mut cluster: Cluster, subscribe: Subscribe, subscribed: Subscribed) -> Self {
        let script = async {
            let session = cluster.accept().await;
            session.send(Response::Subscribed(Box::new(subscribed.clone())));
            session
        };
        let (subscriber, session) = tokio::join!(subscribe.into_future(), script);
        Self { cluster, subscriber: subscriber.unwrap(), session, subscribed }
    }

    /// A subscriber that has asked for events, and been sent `items`.
    async fn with(settings: &[SubscriptionSetting], items: Vec<Item>) -> Self {
        let mut scene = Self::open(settings, |subscribe| subscribe).await;
        scene.poll_and_deliver(0, items).await;
        scene
    }

    async fn poll_and_deliver(&mut self, round: u32, items: Vec<Item>) {
        assert!(waits(self.subscriber.next()).await);
        assert!(matches!(self.session.receive().await, Request::Credit { .. }));
        self.session.deliver(round, 0, items);
    }

    async fn next(&mut self) -> String {
        describe(soon(self.subscriber.next()).await)
    }

    async fn message(&mut self, seq: u64) -> Message {
        match soon(self.subscriber.next()).await {
            Some(Ok(Delivery::Message(message))) if message.seq == seq => message,
            other => panic!("{other:?}"),
        }
    }

    async fn settle(&mut self) -> Settle {
        match self.session.receive().await {
            Request::Settle(settle) => settle,
            other => panic!("{other:?}"),
        }
    }

    /// Answers the next open, and returns it.
    async fn reopen(&mut self) -> wire::Subscribe {
        self.session = self.cluster.accept().await;
        self.session.send(Response::Subscribed(Box::new(self.subscribed.clone())));
        let Request::Subscribe(open) = &self.session.request else { panic!("{:?}", self.session.request) };
        (**open).clone()
    }
}

fn settle(id: u64, taken: Seqs, acks: Seqs) -> Settle {
    Settle { id, taken, acks, naks: Vec::new(), signed: None }
}

#[tokio::test(start_paused = true)]
async fn credit_follows_the_program() {
    let mut scene = Scene::open(&[], |subscribe| subscribe.prefetch(4, 1000)).await;
    assert!(scene.session.is_quiet().await);
    assert!(waits(scene.subscriber.next()).await);
    assert_eq!(scene.session.receive().await, Request::Credit { events: 4, bytes: 1000 });
    scene.session.deliver(0, 0, vec![events(1..5)]);
    assert_eq!([scene.next().await, scene.next().await], ["1", "2"]);
    assert_eq!(scene.settle().await, settle(0, vec![1..3], vec![]));
    assert!(scene.session.is_quiet().await);

    scene.next().await;
    scene.settle().await;
    assert_eq!(scene.session.receive().await, Request::Credit { events: 2, bytes: 0 });
}

#[tokio::test(start_paused = true)]
async fn an_idle_subscriber_outlives_the_timeout_but_an_outage_ends_it() {
    let mut scene = Scene::with(&[], vec![]).await;
    assert!(scene.cluster.stays_quiet_for(Duration::from_secs(500)).await);
    scene.session.deliver(0, 1, vec![events(1..2)]);
    assert_eq!(scene.next().await, "1");

    scene.cluster.kill("a:1");
    let began = Instant::now();
    assert_eq!([scene.next().await, scene.next().await], ["Unavailable", "end"]);
    assert_eq!(began.elapsed(), Duration::from_secs(30));
}

#[tokio::test(start_paused = true)]
async fn acks_are_merged_and_a_flush_waits_for_them() {
    let mut scene = Scene::with(&[], vec![events(1..4), events(7..10)]).await;
    for seq in [1, 2, 3, 7] {
        scene.message(seq).await;
    }
    scene.message(8).await.ack();
    scene.subscriber.ack_through(50);
    assert_eq!(scene.settle().await, settle(1, vec![1..4, 7..9], vec![1..4, 7..9]));
    assert!(waits(scene.subscriber.flush()).await);
    scene.session.send(Response::Settled { id: 1 });
    soon(scene.subscriber.flush()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_reconnect_names_what_is_held_and_repeats_what_is_unconfirmed() {
    let mut scene = Scene::open(&[], |subscribe| subscribe.to(Position::New)).await;
    scene.poll_and_deliver(0, vec![events(1..6)]).await;
    scene.message(1).await.ack();
    scene.settle().await;
    scene.session.send(Response::Settled { id: 1 });
    scene.subscriber.flush().await.unwrap();
    scene.message(2).await.ack();
    scene.message(3).await;
    assert_eq!(scene.settle().await.id, 2);

    scene.cluster.cut("a:1");
    let open = scene.reopen().await;
    assert_eq!((open.create_from, open.to, open.claim.epoch), (None, Some(Position::Seq(100)), 1));
    assert_eq!(open.resume.unwrap().holding, [2..4]);
    assert_eq!(scene.settle().await, settle(1, vec![], vec![2..3]));
    scene.poll_and_deliver(0, vec![events(4..6)]).await;
    assert_eq!([scene.next().await, scene.next().await], ["4", "5"]);
}

#[tokio::test(start_paused = true)]
async fn a_hole_is_asked_for_again() {
    let mut scene = Scene::with(&[], vec![events(1..2)]).await;
    scene.message(1).await;
    scene.settle().await;
    scene.session.deliver(0, 2, vec![events(3..4)]);
    scene.session.deliver(0, 3, vec![events(4..5)]);
    assert_eq!(scene.session.receive().await, Request::Rewind);
    scene.poll_and_deliver(1, vec![events(2..5)]).await;
    assert_eq!(scene.next().await, "2");
}

#[tokio::test(start_paused = true)]
async fn a_recall_takes_back_the_prefetch_and_a_busy_program_asks_for_no_more() {
    let mut scene = Scene::with(&[SubscriptionSetting::Shared(true)], vec![events(1..4)]).await;
    scene.message(1).await;
    scene.session.send(Response::Recall { round: 0 });
    scene.session.send(Response::Recall { round: 0 });
    assert_eq!(scene.settle().await.taken, [1..2]);
    assert_eq!(scene.session.receive().await, Request::Rewind);
    assert!(scene.session.is_quiet().await);
    scene.poll_and_deliver(1, vec![events(9..10)]).await;
    assert_eq!(scene.next().await, "9");
}

#[tokio::test(start_paused = true)]
async fn a_fast_shared_subscriber_asks_for_more_until_it_is_recalled() {
    let mut scene = Scene::with(&[SubscriptionSetting::Shared(true)], vec![events(1..33)]).await;
    for seq in 1..=17 {
        scene.message(seq).await;
    }
    scene.settle().await;
    assert!(matches!(scene.session.receive().await, Request::Credit { events: 48, .. }));
    scene.session.send(Response::Recall { round: 0 });
    assert_eq!(scene.session.receive().await, Request::Rewind);
    assert!(waits(scene.subscriber.next()).await);
    assert!(matches!(scene.session.receive().await, Request::Credit { events: 32, .. }));
}

#[tokio::test(start_paused = true)]
async fn a_blocking_nak_drops_the_prefetch_and_the_end() {
    let mut scene = Scene::with(&[], vec![events(1..3)]).await;
    scene.session.send(Response::End { round: 0, after: 0 });
    let first = scene.message(1).await;
    first.nak_after(ms(50));
    first.nak();
    scene.subscriber.ack_through(1);
    assert_eq!(
        scene.settle().await,
        Settle { naks: vec![(1..2, Some(ms(50)))], ..settle(1, vec![1..2], vec![]) }
    );
    assert_eq!(scene.session.receive().await, Request::Rewind);
    scene.poll_and_deliver(1, vec![events(1..3)]).await;
    scene.session.send(Response::End { round: 1, after: 1 });
    assert_eq!([scene.next().await, scene.next().await, scene.next().await], ["1", "2", "end"]);
}

#[tokio::test(start_paused = true)]
async fn an_end_from_before_a_nak_is_ignored() {
    let mut scene = Scene::with(&[SubscriptionSetting::OnNak(OnNak::Continue)], vec![events(1..3)]).await;
    scene.message(1).await.nak();
    assert_eq!(scene.next().await, "2");
    scene.settle().await;
    scene.session.send(Response::End { round: 0, after: 0 });
    assert!(waits(scene.subscriber.next()).await);
    scene.session.send(Response::End { round: 0, after: 1 });
    assert_eq!(scene.next().await, "end");
}

#[tokio::test(start_paused = true)]
async fn with_a_delivery_limit_a_crash_cannot_hide_what_was_taken() {
    let mut scene = Scene::with(&[SubscriptionSetting::MaxDeliveries(Some(3))], vec![events(1..6)]).await;
    let mut settles = Vec::new();
    for seq in 1..5 {
        let message = scene.message(seq).await;
        settles.push(scene.settle().await);
        message.ack();
    }
    // Each report went out before its event was handed over, so none shares a `Settle` with its ACK.
    let expected = [(0, 1..2, vec![]), (1, 2..3, vec![1..2]), (2, 3..4, vec![2..3]), (3, 4..5, vec![3..4])];
    assert_eq!(settles, expected.map(|(id, taken, acks)| settle(id, vec![taken], acks)));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_was_reported_but_not_handed_out_cannot_pass_a_nak() {
    let mut scene = Scene::with(&[SubscriptionSetting::MaxDeliveries(Some(3))], vec![events(1..3)]).await;
    let first = scene.message(1).await;
    scene.settle().await;
    assert!(futures_util::FutureExt::now_or_never(scene.subscriber.next()).is_none());
    assert_eq!(scene.settle().await.taken, [2..3]);

    first.nak();
    assert_eq!(scene.settle().await.naks, [(1..2, None)]);
    assert_eq!(scene.session.receive().await, Request::Close);
    scene.session.send(Response::Settled { id: 1 });
    scene.session.send(Response::Closed);
    assert_eq!(scene.reopen().await.resume.unwrap().holding, []);
    scene.poll_and_deliver(0, vec![events(1..3)]).await;
    assert_eq!(scene.next().await, "1");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_poll_lets_no_event_go_overdue_unseen() {
    for (shared, extensions) in [(false, 0), (true, 3)] {
        let settings = [SubscriptionSetting::MaxDeliveries(Some(1)), SubscriptionSetting::Shared(shared)];
        let mut scene = Scene::with(&settings, vec![events(1..3)]).await;
        scene.message(1).await;
        scene.settle().await;
        assert!(futures_util::FutureExt::now_or_never(scene.subscriber.next()).is_none());
        let began = Instant::now();
        for _ in 0..=extensions {
            assert_eq!(scene.settle().await.taken, [2..3]);
        }
        assert_eq!(scene.session.receive().await, Request::Close);
        assert_eq!(began.elapsed(), Duration::from_secs(10) * (extensions + 1));
        scene.session.send(Response::Closed);
        assert_eq!(scene.reopen().await.resume.unwrap().holding, [1..2]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_from_a_cancelled_poll_gets_its_whole_deadline() {
    let mut scene = Scene::with(&[SubscriptionSetting::MaxDeliveries(Some(1))], vec![events(1..2)]).await;
    assert!(scene.session.is_quiet().await);
    assert!(futures_util::FutureExt::now_or_never(scene.subscriber.next()).is_none());
    scene.settle().await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    scene.message(1).await;
    assert_eq!(scene.settle().await.taken, [1..2]);
}

#[tokio::test(start_paused = true)]
async fn a_shared_subscriber_moves_only_between_events() {
    let cluster = Cluster::new(&[("a", 1), ("b", 30)]);
    let (topic, shared) = (cluster.topic("a:1").await, SubscriptionSetting::Shared(true));
    let mut info = SubscriptionInfo::default();
    info.settings.set(&shared);
    let subscribed = Subscribed { epoch: 0, revision: 1, created: true, info, last_seq: 9, to: None };
    let mut scene = Scene::answer(cluster, topic.subscribe("jobs").settings([shared]), subscribed).await;
    scene.poll_and_deliver(0, vec![events(1..9)]).await;
    let held = scene.message(1).await;
    scene.settle().await;
    scene.cluster.change("a:1", |a| a.round_trip = ms(300));
    assert!(scene.cluster.stays_quiet_for(Duration::from_secs(20)).await && scene.session.is_quiet().await);

    held.ack();
    assert!(waits(scene.subscriber.next()).await);
    assert_eq!((scene.settle().await.acks, scene.session.receive().await), (vec![1..2], Request::Close));
    scene.session.send(Response::Settled { id: 1 });
    scene.session.send(Response::Closed);
    scene.reopen().await;
    assert_eq!(scene.session.address, "b:1");
}

#[tokio::test(start_paused = true)]
async fn a_long_recovery_goes_to_a_replay_member() {
    let mut cluster = Cluster::new(&[("a", 1), ("b", 2)]);
    cluster.change("b:1", |b| b.role = Some(restante_client::Role::Replay));
    let topic = cluster.topic("a:1").await;
    let mut info = SubscriptionInfo::default();
    info.outstanding = 1_000_000;
    let script = async {
        for (address, created) in [("a:1", true), ("b:1", false)] {
            let (session, info) = (cluster.accept().await, info.clone());
            assert_eq!(session.address, address);
            let subscribed =
                Subscribed { epoch: 1, revision: 1, created, info, last_seq: 1_000_000, to: None };
            session.send(Response::Subscribed(Box::new(subscribed)));
        }
    };
    assert!(tokio::join!(topic.subscribe("billing").into_future(), script).0.unwrap().created());
}

#[tokio::test(start_paused = true)]
async fn a_gap_is_handed_out_once_and_acknowledged_like_an_event() {
    let mut scene = Scene::with(&[], vec![Item::Gap(1..10)]).await;
    assert_eq!(scene.next().await, "gap 1-9");
    scene.session.fail(ErrorKind::Unavailable);
    assert_eq!(scene.reopen().await.resume.unwrap().holding, []);
    scene.poll_and_deliver(0, vec![Item::Gap(1..20), events(20..21)]).await;
    assert_eq!([scene.next().await, scene.next().await], ["gap 10-19", "20"]);
    scene.subscriber.ack_through(20);
    assert_eq!(scene.settle().await, settle(1, vec![20..21], vec![1..21]));
}

#[tokio::test(start_paused = true)]
async fn a_seek_voids_what_was_held() {
    let mut scene = Scene::with(&[], vec![events(1..3)]).await;
    scene.message(1).await.ack();
    let second = scene.message(2).await;
    scene.settle().await;
    scene.session.fail(ErrorKind::Unavailable);
    scene.subscribed.revision = 2;
    scene.reopen().await;
    soon(scene.subscriber.flush()).await.unwrap();
    second.ack();
    scene.subscriber.ack_through(2);
    assert!(scene.session.is_quiet().await);
}

#[tokio::test(start_paused = true)]
async fn a_stored_position_is_acknowledged_and_not_handed_out() {
    let mut scene = Scene::open(&[], |subscribe| subscribe).await;
    assert_eq!(scene.subscriber.resume_after(101).await.unwrap_err().kind(), ErrorKind::Conflict);
    let Scene { subscriber, session, .. } = &mut scene;
    let script = async {
        assert_eq!(session.receive().await, Request::Settle(settle(1, vec![], vec![1..6])));
        session.send(Response::Settled { id: 1 });
    };
    tokio::join!(subscriber.resume_after(5), script).0.unwrap();
    scene.poll_and_deliver(0, vec![Item::Gap(1..3), events(3..8)]).await;
    assert_eq!(scene.next().await, "6");
    assert_eq!(scene.subscriber.resume_after(7).await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn being_fenced_is_final_and_leaves_lost_acks_unknown() {
    let mut scene = Scene::with(&[], vec![events(1..3)]).await;
    scene.message(1).await.ack();
    scene.settle().await;
    scene.cluster.cut("a:1");
    scene.cluster.accept().await.send(Response::Held { epoch: 2 });
    assert_eq!([scene.next().await, scene.next().await], ["Fenced", "end"]);
    assert_eq!(scene.subscriber.close().await.unwrap_err().kind(), ErrorKind::Unknown);
}

#[tokio::test(start_paused = true)]
async fn closing_sees_the_acks_through_a_broken_connection() {
    let mut scene = Scene::with(&[], vec![events(1..3)]).await;
    scene.message(1).await.ack();
    let Scene { mut cluster, subscriber, mut session, subscribed } = scene;
    let script = async {
        session.receive().await;
        assert_eq!(session.receive().await, Request::Close);
        cluster.cut("a:1");
        let mut session = cluster.accept().await;
        session.send(Response::Subscribed(Box::new(subscribed)));
        assert_eq!(session.receive().await, Request::Settle(settle(1, vec![], vec![1..2])));
        assert_eq!(session.receive().await, Request::Close);
        session.send(Response::Settled { id: 1 });
        session.send(Response::Closed);
    };
    tokio::join!(subscriber.close(), script).0.unwrap();
    assert!(cluster.stays_quiet_for(Duration::from_secs(60)).await);
}

#[tokio::test(start_paused = true)]
async fn a_recovery_can_be_paced_and_a_deadline_extended() {
    let mut scene = Scene::open(&[], |subscribe| subscribe.rate(Rate::Events(2.0))).await;
    scene.poll_and_deliver(0, vec![events(1..3)]).await;
    let (first, began) = (scene.message(1).await, Instant::now());
    scene.settle().await;
    first.extend();
    assert_eq!(scene.settle().await, settle(0, vec![1..2], vec![]));
    assert_eq!((scene.next().await.as_str(), began.elapsed()), ("2", ms(500)));
}

#[tokio::test(start_paused = true)]
async fn impossible_deliveries_are_errors() {
    let Item::Events { run, .. } = events(1..3) else { unreachable!() };
    let overflowing = Item::Events { run: wire::Run { seq: u64::MAX, ..run }, attempt: 1 };
    for item in [Item::Gap(0..2), Item::Gap(4..4), overflowing, events(1..40)] {
        let mut scene = Scene::with(&[SubscriptionSetting::Shared(true)], vec![item]).await;
        assert_eq!(scene.next().await, "Protocol");
    }
}
