//! What a simulation needs in order to run a repository on a machine of its own making. It is not
//! a stable interface.

use std::sync::Arc;

use crate::host::Host;
pub use crate::host::{BoxStream, Clock, Listener, Network, Stream};
pub use crate::storage::{MemoryDisk, read_segment};
use crate::{Config, Repository, StartError};

/// Starts a repository whose ids, jitter and even keys follow from `seed`.
pub async fn start(
    network: Arc<dyn Network>,
    clock: Arc<dyn Clock>,
    disk: Arc<MemoryDisk>,
    seed: u64,
    config: Config,
) -> Result<Repository, StartError> {
    Repository::start_on(Host::new(network, clock, seed), disk, config).await
}
