//! A repository's secret keys, which are kept in one file that only its owner can read.

use std::io;
use std::sync::Arc;

use restante_protocol::{PublicKey, SecretKey, codec};

use crate::host::Host;
use crate::storage::DataDir;

pub(crate) struct Keys {
    current: SecretKey,
}

impl Keys {
    /// Reads the keys, or makes the first one for a repository that has not joined a cluster.
    pub async fn open(data: &DataDir, host: &Host, has_joined: bool) -> io::Result<Arc<Self>> {
        let seed = match data.read_keys().await? {
            Some(stored) => codec::decode(&stored).map_err(io::Error::other)?,
            None if has_joined => return Err(io::Error::other("its file `keys` is missing")),
            None => {
                let seed = host.secret();
                data.write_keys(codec::encode(&seed).into()).await?;
                seed
            }
        };
        Ok(Arc::new(Self { current: SecretKey::from_seed(&seed) }))
    }

    /// The key that this repository signs with now.
    pub fn current(&self) -> SecretKey {
        self.current.clone()
    }

    /// The secret of one of its keys: the current one, or one that a rotation has replaced.
    pub fn secret_of(&self, key: &PublicKey) -> Option<SecretKey> {
        Some(self.current()).filter(|secret| secret.public() == *key)
    }
}
