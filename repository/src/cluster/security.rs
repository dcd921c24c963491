//! Answers calls about keys and join tokens, and spreads what the catalog says of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use restante_protocol::call::{Reply, SecurityCall, page};
use restante_protocol::limits::MAX_JOIN_TOKEN_LIFETIME;
use restante_protocol::{Code, Failure, Name, PublicKey, RepositoryKey, SecretKey, Voucher, tls};
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use crate::bundle::storage_failure;
use crate::catalog::{Admits, Catalog, Charter, Command, SecurityChange, Token};
use crate::ids::RepositoryId;
use crate::limits::{ADMIN_WAIT, MAX_REDIAL, RECONCILE_INTERVAL};
use crate::trust::Knowledge;

impl Cluster {
    pub(super) async fn call_security(&self, call: SecurityCall) -> Result<Reply, Failure> {
        match call {
            SecurityCall::ListKeys { skip } => {
                self.directory.refresh().await;
                Ok(Reply::Keys(self.read(|catalog| list_keys(catalog, skip))))
            }
            SecurityCall::Certificate => self.certificate().await.map(Reply::Certificate),
            SecurityCall::AddToken { id, voucher, lifetime, replaces } => {
                self.add_token(id, voucher, lifetime, replaces).await.map(|()| Reply::Done)
            }
            SecurityCall::RotateKey { repository, old } => {
                self.rotate_key(&repository, old).await.map(Reply::Key)
            }
            SecurityCall::Secure { admin, key } => self.secure(admin, key).await.map(Reply::Key),
            SecurityCall::RotatePin => self.rotate_pin().await.map(Reply::Key),
            SecurityCall::Spread => self.spread().await.map(|()| Reply::Done),
        }
    }

    async fn certificate(&self) -> Result<Vec<u8>, Failure> {
        self.directory.refresh().await;
        self.read(Catalog::check_secured)?;
        self.learn_from_catalog().await;
        let key = self.trust.cluster_key().ok_or_else(no_cluster_key)?;
        Ok(tls::pin_certificate(&key))
    }

    async fn add_token(
        &self,
        id: PublicKey,
        voucher: Voucher,
        lifetime: Duration,
        replaces: Option<Name>,
    ) -> Result<(), Failure> {
        if lifetime.is_zero() || lifetime > MAX_JOIN_TOKEN_LIFETIME {
            let days = MAX_JOIN_TOKEN_LIFETIME.as_secs() / (24 * 60 * 60);
            return Err(Code::Invalid.because(format!("a join token lasts for a while, up to {days} days")));
        }
        let change = self.directory.change(|catalog| {
            catalog.check_secured()?;
            if voucher.pin(&id).is_none_or(|pin| !catalog.roster().pins.contains(&pin)) {
                return Err(Code::Invalid.because("the token does not vouch for this cluster's pin"));
            }
            let (now, admits) =
                (self.peers.now(), replaces.clone().map_or(Admits::Newcomer, Admits::Replacement));
            let token = Token { voucher, expires: now.plus(lifetime), admits };
            Ok(Command::Security(Box::new(SecurityChange::AddToken { id, token, now })))
        });
        change.await.map(drop)
    }

    /// The repository makes its next key and tells the catalog itself, also after a crash.
    async fn rotate_key(&self, name: &Name, old: PublicKey) -> Result<PublicKey, Failure> {
        self.directory.barrier().await?;
        let id = self.read(|catalog| catalog.repository_named(name))?;
        let next = |catalog: &Catalog| catalog.roster().members.get(&id).copied().filter(|key| *key != old);
        if self.read(next).is_none() {
            if timeout(ADMIN_WAIT, self.peers.until_up(id)).await.is_err() {
                return Err(
                    Code::Refused.because(format!("{name} is down, and makes its own keys: start it"))
                );
            }
            // The new key ends the link, which may cost the answer.
            match self.ask_to_rotate(id, old).await {
                Err(failure) if failure.code != Code::Unavailable => return Err(failure),
                _ => self.directory.wait_for(ADMIN_WAIT, |catalog| next(catalog).is_some()).await,
            };
        }
        self.read(next)
            .ok_or_else(|| Code::Unknown.because(format!("{name} has not announced a new key yet")))
    }

    async fn secure(&self, admin: Name, admin_key: PublicKey) -> Result<PublicKey, Failure> {
        let pin = self.prepare_pin(Catalog::check_open).await?;
        let change = Command::Security(Box::new(SecurityChange::Secure(Charter { pin, admin, admin_key })));
        let proposing = async {
            let proposed = self.directory.propose(change).await;
            // The change ends every link, which may cost its answer. Then the roster tells.
            if proposed.as_ref().is_err_and(|failure| failure.code == Code::Unknown) {
                sleep(2 * ADMIN_WAIT).await;
            }
            proposed
        };
        tokio::select! {
            biased;
            () = self.trust.until(|trust| trust.pin() == Some(pin)) => Ok(pin),
            proposed = proposing => proposed.map(|_| pin),
        }
    }

    async fn rotate_pin(&self) -> Result<PublicKey, Failure> {
        let pin = self.prepare_pin(Catalog::check_secured).await?;
        self.directory.propose(Command::Security(Box::new(SecurityChange::AddPin(pin)))).await.map(|_| pin)
    }

    /// Makes and saves a cluster key, if every repository is there to take it.
    async fn prepare_pin(&self, check: fn(&Catalog) -> Result<(), Failure>) -> Result<PublicKey, Failure> {
        self.directory.barrier().await?;
        self.read(check)?;
        self.tell_all(|told| told.is_ok()).await.map_err(|name| {
            Code::Refused
                .because(format!("that needs every repository, and {name} is down: start or remove it"))
        })?;
        let key = SecretKey::from_seed(&self.host.secret());
        self.trust.learn(Knowledge::of_cluster_key(&key)).await.map_err(storage_failure)?;
        Ok(key.public())
    }

    async fn spread(&self) -> Result<(), Failure> {
        self.directory.barrier().await?;
        self.tell_all(|told| *told == Ok(true)).await.map_err(|name| {
            Code::Unavailable.because(format!("{name} has not saved the cluster's newest key yet"))
        })
    }

    /// Tells every repository until its answer is good enough, or names one that is left.
    async fn tell_all(&self, is_enough: fn(&Result<bool, Failure>) -> bool) -> Result<(), Name> {
        self.learn_from_catalog().await;
        let deadline = Instant::now() + ADMIN_WAIT;
        for id in self.read(|catalog| catalog.roster().members.clone()).into_keys() {
            while !is_enough(&self.tell(id).await) {
                if Instant::now() >= deadline {
                    return Err(self.read(|catalog| catalog.name_of(id)));
                }
                sleep(RECONCILE_INTERVAL).await;
            }
        }
        Ok(())
    }

    pub(super) async fn learn_from_catalog(&self) {
        let roster = self.read(|catalog| catalog.roster().clone());
        if let Err(error) = self.trust.learn(Knowledge::of_roster(roster)).await {
            tracing::warn!("cannot save the cluster's keys: {error}");
        }
    }

    pub(super) async fn follow_roster(self: Arc<Self>) {
        let mut changes = self.directory.changes();
        loop {
            self.learn_from_catalog().await;
            changes.changed().await.ok();
        }
    }

    /// Tells each peer what this repository knows, when that changes and when a link begins.
    pub(super) async fn share_roster(self: Arc<Self>) {
        let (mut changes, mut links) = (self.trust.changes(), self.peers.changes());
        let mut told = BTreeMap::<RepositoryId, u64>::new();
        loop {
            let up = self.peers.up();
            told.retain(|peer, link| up.get(peer) == Some(link));
            let untold = up.iter().filter(|(peer, _)| !told.contains_key(peer));
            let tell = async |(&peer, &link)| self.tell(peer).await.ok().map(|_| (peer, link));
            let telling = join_all(untold.map(tell).collect::<Vec<_>>());
            told.extend(timeout(MAX_REDIAL, telling).await.unwrap_or_default().into_iter().flatten());
            tokio::select! {
                biased;
                _ = changes.changed() => told.clear(),
                _ = links.changed() => {}
                () = sleep(MAX_REDIAL), if told.len() < up.len() => {}
            }
        }
    }
}

pub(super) fn no_cluster_key() -> Failure {
    Code::Unavailable.because("the cluster's newest key has not reached this repository yet")
}

fn list_keys(catalog: &Catalog, skip: u64) -> Vec<RepositoryKey> {
    page(catalog.all_keys().iter().skip(skip as usize).map(|(name, key)| {
        RepositoryKey::new(name.clone(), *key, catalog.roster().members.values().all(|used| used != key))
    }))
}
