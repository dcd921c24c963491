//! A repository with one topic, and a client that does only what a test tells it.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use restante_protocol::call::{ClusterCall, Reply, TopicCall};
use restante_protocol::frame::{self, GREETING_BYTES, Kind};
pub(super) use restante_protocol::wire::*;
pub(super) use restante_protocol::{
    Code, Event, Name, Position, SubscriptionInfo, SubscriptionSetting, TopicSetting,
};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::delivery::fetch::{GAP, seqs_of};
use crate::{Config, Repository};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn topic() -> TopicRef {
    TopicRef { name: name(), known: None }
}

/// The name of the topic, and of its subscription.
pub(super) fn name() -> Name {
    Name::default()
}

pub(super) fn one(seqs: Range<u64>) -> Seqs {
    std::iter::once(seqs).collect()
}

pub(super) fn claim(epoch: u64) -> Claim {
    Claim { instance: Uuid::new_v4(), attempt: 1, epoch }
}

pub(super) fn events(subjects: &[&str]) -> Vec<Event> {
    subjects.iter().map(|subject| Event::new("x").with_subject(*subject)).collect()
}

pub(super) fn subscription(settings: &[SubscriptionSetting]) -> Subscribe {
    let (create_from, settings) = (Some(Position::First), settings.to_vec());
    Subscribe {
        topic: topic(),
        name: name(),
        create_from,
        settings,
        claim: claim(0),
        to: None,
        resume: None,
        provenance: false,
    }
}

pub(super) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, waiting).await.expect("the condition never held");
}

pub(super) struct Server {
    repository: Repository,
    _data: TempDir,
}

impl Server {
    pub async fn start(settings: &[TopicSetting]) -> Self {
        let data = TempDir::new().unwrap();
        let mut config = Config::new(data.path());
        config.listen = "127.0.0.1:0".into();
        let server = Self { repository: Repository::start(config).await.unwrap(), _data: data };
        server.repository.joined().await;
        let (id, settings) = (Uuid::new_v4(), settings.to_vec());
        let add = ClusterCall::AddTopic { name: name(), id, replicas: None, on: Vec::new(), settings };
        let added = server.open(Request::Cluster(add)).await.next().await;
        assert!(matches!(added, Response::Reply(_)), "{added:?}");
        server
    }

    /// Opens a channel on a connection of its own.
    pub async fn open(&self, request: Request) -> Client {
        let mut client = Client::connect(self.repository.address()).await;
        client.send(request).await;
        client
    }

    pub async fn call(&self, call: TopicCall) -> Response {
        self.open(Request::Topic(topic(), call)).await.next().await
    }

    pub async fn reply(&self, call: TopicCall) -> Reply {
        match self.call(call).await {
            Response::Reply(reply) => reply,
            other => panic!("{other:?}"),
        }
    }

    pub async fn info(&self) -> SubscriptionInfo {
        match self.reply(TopicCall::Subscription { name: name() }).await {
            Reply::Subscription { info, .. } => *info,
            other => panic!("{other:?}"),
        }
    }

    pub async fn until_trimmed_to(&self, first_seq: u64) {
        eventually(async || matches!(self.reply(TopicCall::Info).await, Reply::Topic(info) if info.first_seq >= first_seq)).await;
    }

    pub async fn publisher(&self, name: Option<Name>, claim: Claim) -> (Client, PublisherOpened) {
        let mut client =
            self.open(Request::OpenPublisher(OpenPublisher { topic: topic(), name, claim })).await;
        match client.next().await {
            Response::PublisherOpened(opened) => (client, opened),
            other => panic!("{other:?}"),
        }
    }

    /// Stores one batch.
    pub async fn publish(&self, events: &[Event]) {
        let (mut client, _) = self.publisher(None, claim(0)).await;
        client.publish(1, events).await;
        assert!(matches!(client.next().await, Response::Published(Published::Stored { .. })));
    }

    /// Opens the subscription with plenty of credit, and takes it over if it is held.
    pub async fn subscribe(&self, mut open: Subscribe) -> (Client, Subscribed) {
        loop {
            let mut client = self.open(Request::Subscribe(Box::new(open.clone()))).await;
            match client.next().await {
                Response::Subscribed(subscribed) => {
                    client.grant(u32::MAX).await;
                    return (client, *subscribed);
                }
                Response::Held { epoch } if open.claim.epoch != epoch => open.claim.epoch = epoch,
                other => panic!("{other:?}"),
            }
        }
    }
}

pub(super) struct Client {
    stream: TcpStream,
    received: BytesMut,
    /// Known after the first response.
    pub cluster: Option<Uuid>,
}

impl Client {
    async fn connect(address: SocketAddr) -> Self {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        stream.write_all(&frame::greeting(Kind::Client)).await.unwrap();
        stream.read_exact(&mut [0; GREETING_BYTES]).await.unwrap();
        let mut client = Self { stream, received: BytesMut::new(), cluster: None };
        client.send_on(0, Request::Hello(Hello::default())).await;
        client
    }

    async fn send_on(&mut self, channel: Channel, request: Request) {
        let mut bytes = Vec::new();
        frame::encode(&(channel, request), &mut bytes).unwrap();
        self.stream.write_all(&bytes).await.unwrap();
    }

    pub async fn send(&mut self, request: Request) {
        self.send_on(1, request).await;
    }

    pub async fn next(&mut self) -> Response {
        loop {
            match frame::decode::<(Channel, Response)>(&mut self.received).unwrap() {
                Some((0, Response::Welcome(welcome))) => self.cluster = welcome.cluster,
                Some((_, response)) => return response,
                None => {
                    let read = timeout(PATIENCE, self.stream.read_buf(&mut self.received)).await;
                    assert!(read.expect("no response came").unwrap() > 0, "the repository hung up");
                }
            }
        }
    }

    /// The code that the channel fails with next.
    pub async fn failure(&mut self) -> Code {
        match self.next().await {
            Response::Failed(failure) => failure.code,
            other => panic!("{other:?}"),
        }
    }

    /// The next delivery, as numbers and their attempt.
    pub async fn delivery(&mut self) -> Vec<(Range<u64>, u32)> {
        let attempt = |item: &Item| if let Item::Events { attempt, .. } = item { *attempt } else { GAP };
        match self.next().await {
            Response::Deliver(deliver) => {
                deliver.items.iter().map(|item| (seqs_of(item), attempt(item))).collect()
            }
            other => panic!("{other:?}"),
        }
    }

    pub async fn publish(&mut self, counter: u64, events: &[Event]) {
        self.send(Request::Publish(Publish {
            counter,
            confirmed: 1,
            batch: events.iter().collect(),
            signed: None,
        }))
        .await;
    }

    pub async fn grant(&mut self, events: u32) {
        self.send(Request::Credit { events, bytes: u32::MAX }).await;
    }

    pub async fn take(&mut self, seqs: Range<u64>) {
        self.send(Request::Settle(Settle { taken: one(seqs), ..Settle::default() })).await;
    }

    pub async fn ack(&mut self, id: u64, seqs: Range<u64>) {
        self.send(Request::Settle(Settle {
            id,
            taken: one(seqs.clone()),
            acks: one(seqs),
            ..Settle::default()
        }))
        .await;
    }

    /// Waits until the session has handled everything sent so far.
    pub async fn until_heard(&mut self, id: u64) {
        self.send(Request::Settle(Settle { id, ..Settle::default() })).await;
        assert_eq!(self.next().await, Response::Settled { id });
    }

    pub async fn close(&mut self) {
        self.send(Request::Close).await;
        assert_eq!(self.next().await, Response::Closed);
    }
}
