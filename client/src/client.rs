//! The handle on a cluster. Its administration is in `admin`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use restante_protocol::call::{ClusterCall, Reply};
use restante_protocol::wire::{Request, TopicRef};

use crate::call::{call, extract};
use crate::limits::CACHED_TOPICS;
use crate::net::Pool;
use crate::steering::Steering;
use crate::{ErrorKind, Event, Name, Result, RoundTrip, Stored, Topic};

/// A connection to a cluster, from [`connect`](crate::connect). Clones share everything.
#[derive(Clone)]
pub struct Client {
    pub(crate) steering: Arc<Steering>,
    published: Arc<Mutex<BTreeMap<Name, Topic>>>,
}

impl Client {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self { steering: Steering::new(pool, None, Vec::new()), published: Arc::default() }
    }

    /// A handle on the topic that has this name now.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        let name = Name::new(name)?;
        let topic = TopicRef { name: name.clone(), known: None };
        let route = extract!(self.call(ClusterCall::Locate { topic }).await?, Reply::Route(route) => route)?;
        Ok(Topic::new(self.steering.pool.clone(), name, route))
    }

    /// Stores one event, as [`Topic::publish`] does.
    ///
    /// If the topic was removed since the last call, this fails once with
    /// [`ErrorKind::TopicGone`]. The next call looks the name up again.
    pub async fn publish(&self, topic: &str, event: impl Into<Event>) -> Result<Stored> {
        let event = event.into();
        let known = self.published.lock().get(topic).cloned();
        let topic = match known {
            Some(topic) => topic,
            None => self.remember(self.topic(topic).await?),
        };
        let stored = topic.publish(event).await;
        if let Err(ErrorKind::TopicGone | ErrorKind::NoSuchTopic) = stored.as_ref().map_err(|e| e.kind()) {
            self.published.lock().remove(topic.name());
        }
        stored
    }

    fn remember(&self, topic: Topic) -> Topic {
        let mut published = self.published.lock();
        if published.len() >= CACHED_TOPICS {
            published.pop_first();
        }
        published.entry(topic.name().clone()).or_insert(topic).clone()
    }

    /// The public half of this client's key, if it has one.
    pub fn public_key(&self) -> Option<crate::PublicKey> {
        self.steering.pool.key.as_ref().map(crate::SecretKey::public)
    }

    /// The newest pin that a secured cluster has shown. Keep it for [`ConnectOptions::pin`].
    ///
    /// [`ConnectOptions::pin`]: crate::ConnectOptions::pin
    pub fn pin(&self) -> Option<crate::PublicKey> {
        self.steering.pool.pin()
    }

    /// Measures the round trip to every repository. It waits a few seconds for silent ones.
    pub async fn ping(&self) -> Result<Vec<RoundTrip>> {
        Ok(self.steering.round_trips().await)
    }

    pub(crate) async fn call(&self, request: ClusterCall) -> Result<Reply> {
        call(&self.steering, Request::Cluster(request)).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let repositories = self.steering.pool.repositories();
        f.debug_struct("Client").field("repositories", &repositories).finish_non_exhaustive()
    }
}
