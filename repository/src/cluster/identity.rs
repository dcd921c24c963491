//! Who a data directory is.

use std::io;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use restante_protocol::{Name, codec};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::bundle::Ledger;
use crate::ids::RepositoryId;
use crate::storage::DataDir;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub name: Name,
    /// Made with the directory. A wiped repository has another.
    pub incarnation: Uuid,
    /// Written after the catalog's directory, and before that member first runs.
    pub cluster: Option<(Uuid, RepositoryId)>,
    made_through: u32,
}

pub(crate) struct IdentityFile {
    data: DataDir,
    identity: Mutex<Identity>,
}

impl IdentityFile {
    /// Reads the identity, or gives an empty directory this one.
    pub async fn open(data: &DataDir, name: Name, incarnation: Uuid) -> io::Result<Self> {
        let stored = data.read_identity().await?;
        let fresh = Identity { name, incarnation, cluster: None, made_through: 0 };
        let identity = stored.as_ref().map_or(Ok(fresh), codec::decode).map_err(io::Error::other)?;
        let file = Self { data: data.clone(), identity: Mutex::new(identity) };
        if stored.is_none() {
            if !data.groups().await?.is_empty() {
                return Err(io::Error::other("it holds logs, but its identity file is missing"));
            }
            file.save(|_| {}).await?;
        }
        Ok(file)
    }

    pub fn get(&self) -> Identity {
        self.identity.lock().clone()
    }

    /// Only one task at a time changes it: first the one that joins, then the shelf's.
    pub async fn save(&self, change: impl FnOnce(&mut Identity)) -> io::Result<()> {
        let mut identity = self.get();
        change(&mut identity);
        self.data.write_identity(codec::encode(&identity).into()).await?;
        *self.identity.lock() = identity;
        Ok(())
    }
}

impl Ledger for IdentityFile {
    fn made_through(&self) -> u32 {
        self.identity.lock().made_through
    }

    fn record(&self, serial: u32) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(self.save(move |identity| identity.made_through = serial))
    }
}
