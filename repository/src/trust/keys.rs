//! A repository's secret keys, which are kept in one file that only its owner can read.

use std::io;
use std::sync::Arc;

use restante_protocol::{PublicKey, SecretKey, codec};
use tokio::sync::watch;

use super::roster::Succession;
use crate::host::Host;
use crate::limits::{MAX_OWN_KEYS, MAX_SUCCESSIONS};
use crate::storage::{DataDir, Secret};

pub(crate) struct Keys {
    /// Newest first. There is always one.
    all: watch::Sender<Vec<SecretKey>>,
}

impl Keys {
    /// Reads the keys, or makes the first one for a repository that has not joined a cluster.
    pub async fn open(data: &DataDir, host: &Host, has_joined: bool) -> io::Result<Arc<Self>> {
        let all = match data.read_secret(Secret::Keys).await? {
            Some(stored) => {
                let (current, earlier): ([u8; 32], Vec<[u8; 32]>) =
                    codec::decode(&stored).map_err(io::Error::other)?;
                [current].iter().chain(&earlier).map(SecretKey::from_seed).collect()
            }
            None if has_joined => return Err(io::Error::other("its file `keys` is missing")),
            None => write(data, host.secret(), &[]).await?,
        };
        Ok(Arc::new(Self { all: watch::Sender::new(all) }))
    }

    /// The key that this repository signs with now.
    pub fn current(&self) -> SecretKey {
        self.all.borrow()[0].clone()
    }

    /// The secret of one of its keys: the current one, or one that a rotation has replaced.
    pub fn secret_of(&self, key: &PublicKey) -> Option<SecretKey> {
        self.all.borrow().iter().find(|secret| secret.public() == *key).cloned()
    }

    /// Waits until `key` is not the current one.
    pub async fn until_replaced(&self, key: PublicKey) {
        self.all.subscribe().wait_for(|all| all[0].public() != key).await.ok();
    }

    pub(super) fn successions(&self, present: &PublicKey) -> Vec<Succession> {
        let all = self.all.borrow();
        let earlier = all.iter().skip_while(|key| key.public() != *present).skip(1);
        earlier.take(MAX_SUCCESSIONS).map(|key| Succession::new(key, present)).collect()
    }

    pub(super) async fn rotate(&self, data: &DataDir, old: PublicKey, seed: [u8; 32]) -> io::Result<()> {
        let mut earlier = self.all.borrow().clone();
        if earlier[0].public() == old {
            earlier.truncate(MAX_OWN_KEYS - 1);
            self.all.send_replace(write(data, seed, &earlier).await?);
        }
        Ok(())
    }
}

async fn write(data: &DataDir, seed: [u8; 32], earlier: &[SecretKey]) -> io::Result<Vec<SecretKey>> {
    let seeds: Vec<_> = earlier.iter().map(SecretKey::seed).collect();
    data.write_secret(Secret::Keys, codec::encode(&(seed, seeds)).into()).await?;
    Ok([&[SecretKey::from_seed(&seed)], earlier].concat())
}
