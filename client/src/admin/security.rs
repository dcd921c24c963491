//! The keys of repositories and of the cluster, and join tokens.

use std::time::Duration;

use restante_protocol::call::{ClusterCall, Reply, SecurityCall};

use crate::call::extract;
use crate::{Client, Error, ErrorKind, JoinToken, Name, PublicKey, RepositoryKey, Result};

impl Client {
    /// Every key that a repository has had, oldest first. An auditor checks trails against them.
    pub async fn repository_keys(&self) -> Result<Vec<RepositoryKey>> {
        let mut all = Vec::new();
        loop {
            let reply = self.call_security(SecurityCall::ListKeys { skip: all.len() as u64 }).await?;
            match extract!(reply, Reply::Keys(rows) => rows)? {
                rows if rows.is_empty() => return Ok(all),
                rows => all.extend(rows),
            }
        }
    }

    /// The root certificate, in DER, by which a stock TLS client trusts the cluster.
    pub async fn certificate(&self) -> Result<Vec<u8>> {
        extract!(self.call_security(SecurityCall::Certificate).await?, Reply::Certificate(der) => der)
    }

    /// Lets `token` admit one new repository, or only a new disk of the repository `replaces`.
    pub async fn add_join_token(
        &self,
        token: &JoinToken,
        lifetime: Duration,
        replaces: Option<&str>,
    ) -> Result<()> {
        let pin = self.pin().ok_or_else(|| {
            Error::new(
                ErrorKind::Refused,
                "the cluster is open, so repositories join without a token; `restante cluster secure` changes that",
            )
        })?;
        let (id, voucher, replaces) = (token.id(), token.vouch(pin), replaces.map(Name::new).transpose()?);
        let reply = self.call_security(SecurityCall::AddToken { id, voucher, lifetime, replaces }).await?;
        extract!(reply, Reply::Done => ())
    }

    /// Has a running repository replace its key, and returns the new one.
    pub async fn rotate_repository_key(&self, repository: &str) -> Result<RepositoryKey> {
        let repository = Name::new(repository)?;
        let keys = self.repository_keys().await?;
        let mut row =
            keys.into_iter().rfind(|row| row.name == repository && !row.retired).ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("no repository is called {repository}"))
            })?;
        let reply = self.call_security(SecurityCall::RotateKey { repository, old: row.key }).await?;
        row.key = extract!(reply, Reply::Key(key) => key)?;
        Ok(row)
    }

    /// Secures an open cluster, and returns its pin. Every repository must be up.
    ///
    /// This client's key becomes that of the first admin, the user `admin`. Every connection ends,
    /// this client's too: connect again with the pin, and call [`Client::wait_for_pin`].
    pub async fn secure(&self, admin: &str) -> Result<PublicKey> {
        let (admin, key) = (Name::new(admin)?, self.public_key().ok_or_else(Error::needs_key)?);
        extract!(self.call_security(SecurityCall::Secure { admin, key }).await?, Reply::Key(pin) => pin)
    }

    /// Gives the cluster a new pin, whose secret no former repository has. Every repository must be up.
    ///
    /// Clients with the old pin still get in, and learn the new one.
    pub async fn rotate_pin(&self) -> Result<PublicKey> {
        extract!(self.call_security(SecurityCall::RotatePin).await?, Reply::Key(pin) => pin)
    }

    /// Waits until every repository serves under the newest pin.
    pub async fn wait_for_pin(&self) -> Result<()> {
        extract!(self.call_security(SecurityCall::Spread).await?, Reply::Done => ())
    }

    async fn call_security(&self, call: SecurityCall) -> Result<Reply> {
        self.call(ClusterCall::Security(call)).await
    }
}
