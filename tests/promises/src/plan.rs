//! What a workload consists of.

use std::time::Duration;

use restante_client::{OnNak, SubscriptionSetting, TopicSetting};

use crate::event;

/// One topic, and who uses it.
#[derive(Clone, Debug)]
pub struct Plan {
    pub topic: String,
    pub replicas: u32,
    pub retention: Retention,
    /// Whether ACKs and batches are signed.
    pub signed: bool,
    /// Whether grants are changed, which needs a secured cluster.
    pub grants: bool,
    /// Further settings of the topic, which must not drop events.
    pub settings: Vec<TopicSetting>,
    pub subscriptions: Vec<Subscription>,
    /// The mean time between a publisher's bursts.
    pub pause: Duration,
    /// The most events in a burst.
    pub burst: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Everything,
    /// A maximum age that no run reaches, so only a wrong clock can make it drop anything.
    OneDay,
    UntilAcked,
    Bytes(u64),
    Age(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subscription {
    /// Exclusive and in order. Its program stores the position with its output.
    Ledger,
    /// Exclusive, in order and filtered. Its program NAKs now and then.
    Desk,
    /// Shared. Its programs NAK now and then.
    Crew,
    /// Shared, with a short deadline that its programs let pass, and dead letters.
    Temps,
}

/// One program of a workload. Any number of each may run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Publishes under a name, which its rivals take from it.
    Named(&'static str),
    Anonymous,
    /// Publishes events with ids, and sends each again until it knows the outcome.
    Identified,
    Subscriber(Subscription),
    /// Takes an exclusive subscription over now and then.
    Rival(Subscription),
    /// Replays and follows the topic, from here and there.
    Reader,
    /// Grants and revokes.
    Warden,
}

impl Plan {
    /// A topic that keeps everything, with one subscription of each kind.
    pub fn new(topic: &str, replicas: u32) -> Self {
        use Subscription::*;
        Self {
            topic: topic.into(),
            replicas,
            retention: Retention::Everything,
            signed: false,
            grants: false,
            settings: Vec::new(),
            subscriptions: vec![Ledger, Desk, Crew, Temps],
            pause: Duration::from_millis(800),
            burst: 4,
        }
    }

    /// Programs that put every promise to work.
    pub fn programs(&self) -> Vec<Program> {
        use Program::*;
        let consumers = self.subscriptions.iter().flat_map(|&subscription| {
            let second = if subscription.is_shared() { Subscriber } else { Rival };
            [Subscriber(subscription), second(subscription)]
        });
        let consumers = consumers.chain(self.grants.then_some(Warden));
        [Named("till"), Named("till"), Anonymous, Identified, Reader].into_iter().chain(consumers).collect()
    }
}

impl Retention {
    pub(crate) fn setting(self) -> Option<TopicSetting> {
        match self {
            Self::Everything => None,
            Self::OneDay => Some(TopicSetting::MaxAge(Some(Duration::from_secs(24 * 60 * 60)))),
            Self::UntilAcked => Some(TopicSetting::UntilAcked(true)),
            Self::Bytes(bytes) => Some(TopicSetting::MaxBytes(Some(bytes))),
            Self::Age(age) => Some(TopicSetting::MaxAge(Some(age))),
        }
    }

    pub(crate) fn drops_events(self) -> bool {
        !matches!(self, Self::Everything | Self::OneDay)
    }

    pub(crate) fn drops_unacknowledged(self) -> bool {
        matches!(self, Self::Bytes(_) | Self::Age(_))
    }
}

impl Subscription {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ledger => "ledger",
            Self::Desk => "desk",
            Self::Crew => "crew",
            Self::Temps => "temps",
        }
    }

    pub(crate) fn is_shared(self) -> bool {
        matches!(self, Self::Crew | Self::Temps)
    }

    pub(crate) fn settings(self) -> Vec<SubscriptionSetting> {
        use SubscriptionSetting::*;
        let mut settings =
            vec![AckWait(Duration::from_secs(24 * 60 * 60)), MaxBackoff(Duration::from_secs(2))];
        match self {
            Self::Ledger => {}
            Self::Desk => settings.extend([Subjects(vec![event::filter()]), OnNak(self::OnNak::Block)]),
            Self::Crew => settings.push(Shared(true)),
            Self::Temps => {
                settings.extend([Shared(true), AckWait(Duration::from_secs(2)), MaxDeliveries(Some(3))]);
            }
        }
        settings
    }
}
