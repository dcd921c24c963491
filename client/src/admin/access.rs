//! Users, and who may use a topic.

use restante_protocol::access::{AccessCall, Owned, UserCall};
use restante_protocol::call::{ClusterCall, Reply, TopicCall};
use restante_protocol::rotation_statement;

use crate::call::{all_pages, extract};
use crate::{
    Client, Error, ErrorKind, Grant, Name, Result, SecretKey, Subscription, Topic, UserInfo, UserSetting,
};

impl Client {
    /// Adds a user to a secured cluster.
    pub async fn add_user(&self, name: &str, settings: impl IntoIterator<Item = UserSetting>) -> Result<()> {
        self.add_users([(Name::new(name)?, settings.into_iter().collect())]).await
    }

    /// Adds up to 10,000 users: all of them, or none.
    pub async fn add_users(&self, users: impl IntoIterator<Item = (Name, Vec<UserSetting>)>) -> Result<()> {
        let (request, users) = (self.steering.pool.new_id(), users.into_iter().collect());
        self.change_users(UserCall::Add { request, users }).await
    }

    /// Changes the given settings of a user, and leaves the others.
    pub async fn edit_user(&self, name: &str, settings: impl IntoIterator<Item = UserSetting>) -> Result<()> {
        self.change_users(UserCall::Edit { name: Name::new(name)?, settings: settings.into_iter().collect() })
            .await
    }

    /// Removes a user, and ends its sessions. A later user of that name inherits nothing.
    pub async fn remove_user(&self, name: &str) -> Result<()> {
        self.change_users(UserCall::Remove { name: Name::new(name)? }).await
    }

    /// Every user, by name.
    pub async fn users(&self) -> Result<Vec<UserInfo>> {
        all_pages(|row: &UserInfo| &row.name, |after| self.list_users(UserCall::List { after })).await
    }

    /// One user.
    pub async fn user(&self, name: &str) -> Result<UserInfo> {
        self.list_users(UserCall::Info { name: Some(Name::new(name)?) })
            .await?
            .pop()
            .ok_or_else(Error::unexpected)
    }

    /// The user that this client is signed in as.
    pub async fn whoami(&self) -> Result<UserInfo> {
        self.list_users(UserCall::Info { name: None }).await?.pop().ok_or_else(Error::unexpected)
    }

    /// Replaces this user's key by `new`. That ends this client's use: connect again with `new`.
    ///
    /// Save `new` first. After [`ErrorKind::Unknown`], whichever key can connect is the user's.
    pub async fn rotate_key(&self, new: &SecretKey) -> Result<()> {
        let old = self
            .public_key()
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "this client has no key to replace"))?;
        let signature = new.sign(&rotation_statement(&old, &new.public()));
        self.change_users(UserCall::RotateKey { new: new.public(), signature }).await
    }

    async fn list_users(&self, call: UserCall) -> Result<Vec<UserInfo>> {
        extract!(self.call(ClusterCall::User(call)).await?, Reply::Users(rows) => rows)
    }

    async fn change_users(&self, call: UserCall) -> Result<()> {
        extract!(self.call(ClusterCall::User(call)).await?, Reply::Done => ())
    }
}

impl Topic {
    /// Adds to what a user or a group may do here.
    pub async fn grant(&self, grant: Grant) -> Result<()> {
        grant.check()?;
        self.change_access(AccessCall::Grant(grant)).await
    }

    /// Takes rights away, and ends the sessions that needed them.
    ///
    /// Without subjects, the rights go for every subject. With them, exactly those grants go.
    pub async fn revoke(&self, grant: Grant) -> Result<()> {
        grant.check()?;
        self.change_access(AccessCall::Revoke(grant)).await
    }

    /// Every grant: groups first, then users, each by name.
    pub async fn grants(&self) -> Result<Vec<Grant>> {
        let page = |after| async move {
            extract!(self.call(TopicCall::Access(AccessCall::List { after })).await?, Reply::Grants(rows) => rows)
        };
        all_pages(|row: &Grant| &row.to, page).await
    }

    /// Hands a publisher's name, with its counter, to `user`.
    pub async fn assign_publisher(&self, name: &str, user: &str) -> Result<()> {
        let what = Owned::Publisher(Name::new(name)?);
        self.change_access(AccessCall::Assign { what, to: Name::new(user)? }).await
    }

    async fn change_access(&self, call: AccessCall) -> Result<()> {
        extract!(self.call(TopicCall::Access(call)).await?, Reply::Done => ())
    }
}

impl Subscription {
    /// Hands it to `user`, with all that it is owed.
    pub async fn assign(&self, user: &str) -> Result<()> {
        let what = Owned::Subscription(self.name.clone());
        self.topic.change_access(AccessCall::Assign { what, to: Name::new(user)? }).await
    }
}
