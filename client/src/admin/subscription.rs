//! A subscription, seen from outside any session.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use rangemap::RangeSet;
use restante_protocol::call::{Reply, TopicCall};
use restante_protocol::limits::MAX_SETTLE_RANGES;
use restante_protocol::wire::{self, Request, Response, Seqs};

use crate::call::{exchange, extract};
use crate::{
    Error, ErrorKind, Message, Name, Position, Result, SubscriptionInfo, SubscriptionSetting, Timestamp,
    Topic,
};

/// Administers one subscription, from [`Topic::subscription`]. [`Topic::subscribe`] receives its events.
///
/// ```
/// # mod example { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/example.rs")); }
/// # example::run(async |_, _, orders| {
/// # for order in ["one", "two", "three"] { orders.publish(order).await?; }
/// use restante_client::{Position, SubscriptionSetting};
///
/// let billing = orders.subscription("billing")?;
/// billing.add(Position::First, [SubscriptionSetting::MaxDeliveries(Some(10))]).await?;
/// billing.ack([1..=2]).await?;
/// assert_eq!(billing.info().await?.floor, 2);
/// # Ok(()) });
/// ```
#[derive(Clone, Debug)]
pub struct Subscription {
    pub(super) topic: Topic,
    pub(super) name: Name,
}

/// An event that reached the delivery limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The event's number.
    pub seq: u64,
    /// How often it was delivered.
    pub attempts: u32,
    /// When it was given up.
    pub time: Timestamp,
    /// The event, unless retention has dropped it.
    pub message: Option<Message>,
}

impl Subscription {
    /// Makes it, and says whether it is new. One with the same filter and mode is left as it is.
    pub async fn add(
        &self,
        from: Position,
        settings: impl IntoIterator<Item = SubscriptionSetting>,
    ) -> Result<(SubscriptionInfo, bool)> {
        let call = TopicCall::AddSubscription { name: self.name.clone(), from, settings: checked(settings)? };
        extract!(self.topic.call(call).await?, Reply::Subscription { info, created } => (*info, created))
    }

    /// Its settings and progress.
    pub async fn info(&self) -> Result<SubscriptionInfo> {
        self.info_after(TopicCall::Subscription { name: self.name.clone() }).await
    }

    /// Changes the given settings, and leaves the others.
    pub async fn edit(
        &self,
        settings: impl IntoIterator<Item = SubscriptionSetting>,
    ) -> Result<SubscriptionInfo> {
        self.info_after(TopicCall::EditSubscription { name: self.name.clone(), settings: checked(settings)? })
            .await
    }

    /// Makes `to` the next event, and forgets ACKs, attempts and dead letters. Subscribers follow.
    pub async fn seek(&self, to: Position) -> Result<SubscriptionInfo> {
        self.info_after(TopicCall::Seek { name: self.name.clone(), to }).await
    }

    async fn info_after(&self, call: TopicCall) -> Result<SubscriptionInfo> {
        extract!(self.topic.call(call).await?, Reply::Subscription { info, .. } => *info)
    }

    /// Removes it, with its record of ACKs.
    pub async fn remove(&self) -> Result<()> {
        let reply = self.topic.call(TopicCall::RemoveSubscription { name: self.name.clone() }).await?;
        extract!(reply, Reply::Done => ())
    }

    /// Acknowledges events, delivered or not.
    pub async fn ack(&self, seqs: impl IntoIterator<Item = RangeInclusive<u64>>) -> Result<()> {
        self.in_parts(merged(seqs)?, |name, seqs| TopicCall::Ack { name, seqs }).await.map(drop)
    }

    /// Counts a failed delivery of each event. It comes again after `delay`, or the back-off.
    ///
    /// After an unknown outcome this is not tried again, because it could count twice.
    pub async fn nak(
        &self,
        seqs: impl IntoIterator<Item = RangeInclusive<u64>>,
        delay: Option<Duration>,
    ) -> Result<()> {
        self.in_parts(merged(seqs)?, |name, seqs| TopicCall::Nak { name, seqs, delay }).await.map(drop)
    }

    /// Sends these dead letters again, and counts them. After an unknown outcome it is not tried again.
    pub async fn retry_dead(&self, seqs: impl IntoIterator<Item = RangeInclusive<u64>>) -> Result<u64> {
        self.in_parts(merged(seqs)?, |name, seqs| TopicCall::RetryDead { name, seqs: Some(seqs) }).await
    }

    /// Sends every dead letter again, and counts them. After an unknown outcome it is not tried again.
    pub async fn retry_all_dead(&self) -> Result<u64> {
        let reply = self.topic.call(TopicCall::RetryDead { name: self.name.clone(), seqs: None }).await?;
        extract!(reply, Reply::Count(count) => count)
    }

    /// Makes as many calls as `seqs` needs, and adds up their counts.
    async fn in_parts(&self, seqs: Seqs, call: impl Fn(Name, Seqs) -> TopicCall) -> Result<u64> {
        let mut total = 0u64;
        for (index, part) in seqs.chunks(MAX_SETTLE_RANGES).enumerate() {
            match self.topic.call(call(self.name.clone(), part.to_vec())).await {
                Ok(Reply::Count(count)) => total = total.saturating_add(count),
                Ok(reply) => extract!(reply, Reply::Done => ())?,
                Err(error) if index == 0 => return Err(error),
                Err(error) => {
                    let message =
                        format!("the change is stored for the numbers below {}: {error}", part[0].start);
                    return Err(Error::new(ErrorKind::Unknown, message));
                }
            }
        }
        Ok(total)
    }

    /// Its dead letters, by number.
    pub fn dead(&self) -> impl Stream<Item = Result<DeadLetter>> + Send + Unpin + use<> {
        let pages = stream::try_unfold((self.clone(), 0), |(subscription, after)| async move {
            let page = subscription.dead_after(after).await?;
            let last = page.last().map(|letter| letter.seq);
            Ok::<_, Error>(last.map(|last| (stream::iter(page.into_iter().map(Ok)), (subscription, last))))
        });
        Box::pin(pages.try_flatten())
    }

    async fn dead_after(&self, after: u64) -> Result<Vec<DeadLetter>> {
        let request =
            Request::Topic(self.topic.reference(), TopicCall::ListDead { name: self.name.clone(), after });
        let page = extract!(exchange(&self.topic.steering, request).await?, Response::Dead(page) => page)?;
        let convert = |wire::DeadLetter { seq, attempts, time, event }| {
            let message = event.and_then(|run| Message::all_of(&run, attempts).next());
            DeadLetter { seq, attempts, time, message }
        };
        Ok(page.into_iter().map(convert).collect())
    }
}

fn checked(settings: impl IntoIterator<Item = SubscriptionSetting>) -> Result<Vec<SubscriptionSetting>> {
    settings.into_iter().map(|setting| Ok(setting.check().map(|()| setting)?)).collect()
}

fn merged(seqs: impl IntoIterator<Item = RangeInclusive<u64>>) -> Result<Seqs> {
    let mut set = RangeSet::new();
    for range in seqs {
        let (first, last) = (*range.start(), *range.end());
        if first == 0 || last < first || first == u64::MAX {
            let message =
                format!("{first}-{last} is not a range of events: numbers begin at 1, the lower first");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        set.insert(first..last.saturating_add(1));
    }
    Ok(set.into_iter().collect())
}
