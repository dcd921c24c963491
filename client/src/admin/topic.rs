//! A topic's settings, bundle and publishers.

use restante_protocol::call::{BundleChange, ClusterCall, Reply, TopicCall};
use tokio::time::sleep;

use crate::call::{all_pages, extract};
use crate::limits::PROGRESS_INTERVAL;
use crate::{
    BundleInfo, CheckReport, Error, Name, PublisherInfo, Result, Role, Subscription, SubscriptionInfo, Topic,
    TopicInfo, TopicSetting,
};

impl Topic {
    /// Its settings and content.
    pub async fn info(&self) -> Result<TopicInfo> {
        extract!(self.call(TopicCall::Info).await?, Reply::Topic(info) => *info)
    }

    /// Changes the given settings, and leaves the others.
    pub async fn edit(&self, settings: impl IntoIterator<Item = TopicSetting>) -> Result<TopicInfo> {
        let settings: Vec<_> = settings.into_iter().collect();
        settings.iter().try_for_each(TopicSetting::check)?;
        extract!(self.call(TopicCall::Edit { settings }).await?, Reply::Topic(info) => *info)
    }

    /// Removes the topic, with all its events and subscriptions. Its [trail](Topic::trail) stays.
    pub async fn remove(&self) -> Result<()> {
        extract!(self.call_cluster(ClusterCall::RemoveTopic { topic: self.reference() }).await?, Reply::Done => ())
    }

    /// The repositories that hold it. This needs no quorum.
    pub async fn bundle(&self) -> Result<BundleInfo> {
        let reply = self.call_cluster(ClusterCall::ListMembers { topic: self.reference() }).await?;
        extract!(reply, Reply::Bundle(bundle) => bundle)
    }

    /// Checks that every member is whole, and that their content is equal.
    pub async fn check_bundle(&self) -> Result<CheckReport> {
        let reply = self.call_cluster(ClusterCall::CheckBundle { topic: self.reference() }).await?;
        extract!(reply, Reply::Check(report) => report)
    }

    /// Starts adding a member, or changing its role. [`Topic::wait_for_bundle`] sees it through.
    pub async fn add_member(&self, repository: &str, role: Role) -> Result<()> {
        self.change_bundle(BundleChange::Add { repository: Name::new(repository)?, role }).await
    }

    /// Starts removing a member. It is refused if the quorum or the last copy would be lost.
    pub async fn remove_member(&self, repository: &str) -> Result<()> {
        self.change_bundle(BundleChange::Remove { repository: Name::new(repository)? }).await
    }

    /// Starts handing the leadership to a voter.
    pub async fn lead(&self, repository: &str) -> Result<()> {
        self.change_bundle(BundleChange::Lead { repository: Name::new(repository)? }).await
    }

    /// Starts changing the number of voters, and lets the cluster pick them.
    pub async fn set_replicas(&self, replicas: u32) -> Result<()> {
        self.change_bundle(BundleChange::Replicas(replicas)).await
    }

    /// Starts making exactly these repositories the voters.
    pub async fn place_on(&self, repositories: impl IntoIterator<Item = Name>) -> Result<()> {
        self.change_bundle(BundleChange::On(repositories.into_iter().collect())).await
    }

    async fn change_bundle(&self, change: BundleChange) -> Result<()> {
        let reply = self.call_cluster(ClusterCall::ChangeBundle { topic: self.reference(), change }).await?;
        extract!(reply, Reply::Done => ())
    }

    /// Waits until every change of members is complete, however long that takes.
    ///
    /// `progress` sees the bundle about ten times a second.
    pub async fn wait_for_bundle(&self, mut progress: impl FnMut(&BundleInfo)) -> Result<BundleInfo> {
        loop {
            let bundle = self.bundle().await?;
            progress(&bundle);
            if bundle.settled {
                return Ok(bundle);
            }
            sleep(PROGRESS_INTERVAL).await;
        }
    }

    /// Every named publisher, by name.
    pub async fn publishers(&self) -> Result<Vec<PublisherInfo>> {
        let page = |after| async move {
            extract!(self.call(TopicCall::ListPublishers { after }).await?, Reply::Publishers(rows) => rows)
        };
        all_pages(|row: &PublisherInfo| &row.name, page).await
    }

    /// One named publisher. Asking does not fence it.
    pub async fn publisher_info(&self, name: &str) -> Result<PublisherInfo> {
        let reply = self.call(TopicCall::Publisher { name: Name::new(name)? }).await?;
        extract!(reply, Reply::Publishers(rows) => rows)?.pop().ok_or_else(Error::unexpected)
    }

    /// Forgets a named publisher's counter. Its events stay, and sending them again stores them again.
    pub async fn remove_publisher(&self, name: &str) -> Result<()> {
        extract!(self.call(TopicCall::RemovePublisher { name: Name::new(name)? }).await?, Reply::Done => ())
    }

    /// Every subscription, by name.
    pub async fn subscriptions(&self) -> Result<Vec<SubscriptionInfo>> {
        let page = |after| async move {
            extract!(self.call(TopicCall::ListSubscriptions { after }).await?, Reply::Subscriptions(rows) => rows)
        };
        all_pages(|row: &SubscriptionInfo| &row.name, page).await
    }

    /// A handle for administering the subscription `name`, which need not exist yet.
    pub fn subscription(&self, name: &str) -> Result<Subscription> {
        Ok(Subscription { topic: self.clone(), name: Name::new(name)? })
    }
}
