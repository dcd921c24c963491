//! A running repository.

use std::net::SocketAddr;

use restante_protocol::Name;

use crate::Config;

/// Why a repository cannot start or go on. The text names the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub(crate) String);

/// A repository that runs on the current tokio runtime until [`Repository::shutdown`].
pub struct Repository {
    name: Name,
    address: SocketAddr,
}

impl Repository {
    /// Opens the data directory and listens. Joining a cluster goes on in the background.
    pub async fn start(_config: Config) -> Result<Self, StartError> {
        Err(StartError("the server is not wired up yet".into()))
    }

    /// Its name in the cluster.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits until it belongs to a cluster.
    pub async fn joined(&self) {}

    /// Waits until it cannot go on, for example because it was removed from its cluster.
    pub async fn failed(&self) -> StartError {
        std::future::pending().await
    }

    /// Ends sessions, hands over leadership, and closes the data directory.
    pub async fn shutdown(self) {}
}
