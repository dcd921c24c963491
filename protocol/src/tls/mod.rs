//! TLS 1.3 between ed25519 keys, without a certificate authority. Nothing here does I/O.
//!
//! A certificate only carries a key, and never expires. A cluster has a key of its own, whose
//! public half is its *pin*. That key certifies each repository's key for clients. Repositories do
//! not rely on it among themselves: they know each other's keys.

mod certificate;
mod config;
#[cfg(test)]
mod tests;
mod verify;

use rustls::{CommonState, ConnectionCommon};

pub use self::certificate::{Identity, pin_certificate};
pub use self::config::{client_config, peer_config, server_config, stock_config};
use crate::PublicKey;

/// The application protocol of Restante's own clients.
pub const CLIENT_ALPN: &[u8] = b"restante/1";
/// The application protocol of a repository that calls another.
pub const PEER_ALPN: &[u8] = b"restante-peer/1";
/// The first byte of every TLS connection. A greeting begins with another.
pub const FIRST_BYTE: u8 = 0x16;

/// A value that both ends of one connection know, and nobody else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Binding(pub(crate) [u8; 32]);

/// The binding of a connection whose handshake is complete.
pub fn binding<T>(connection: &ConnectionCommon<T>) -> Option<Binding> {
    connection.export_keying_material([0; 32], b"EXPORTER-restante-join-token", None).ok().map(Binding)
}

/// The key that the other end has proved.
pub fn peer_key(connection: &CommonState) -> Option<PublicKey> {
    certificate::key_of(connection.peer_certificates()?.first()?)
}

/// The newest pin that the repository at the other end is certified by.
pub fn newest_pin(connection: &CommonState) -> Option<PublicKey> {
    certificate::key_of(connection.peer_certificates()?.get(1)?)
}

/// Why a handshake that we began has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The other end answered without TLS.
    Plain,
    /// No cluster certifies it yet.
    Uncertified,
    /// The pin does not certify it.
    WrongPin,
}

impl Mismatch {
    pub fn of(error: &std::io::Error) -> Option<Self> {
        use rustls::{CertificateError, Error, InvalidMessage};
        match error.get_ref()?.downcast_ref()? {
            Error::InvalidMessage(InvalidMessage::InvalidContentType) => Some(Self::Plain),
            Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure) => {
                Some(Self::Uncertified)
            }
            Error::InvalidCertificate(_) => Some(Self::WrongPin),
            _ => None,
        }
    }
}
