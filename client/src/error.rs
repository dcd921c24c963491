//! The one error type.

use std::fmt::Display;

use restante_protocol::Failure;

use crate::ErrorKind;

/// The result of anything that can fail here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed. The text names the cause and, where there is one, the next step.
///
/// After [`ErrorKind::Unknown`] the request may or may not have taken effect. After any other
/// kind it has not. A timeout is `Unknown` if a request was left unanswered, and else `Unavailable`.
///
/// ```
/// # mod example { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/example.rs")); }
/// # example::run(async |_, client, _| {
/// use restante_client::ErrorKind;
///
/// let error = client.publish("no-such-topic", "x").await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NoSuchTopic);
/// # Ok(()) });
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Failure);

impl Error {
    /// What the program can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.code
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(kind.because(message))
    }

    /// An answer that the protocol does not allow here.
    pub(crate) fn unexpected() -> Self {
        Self::new(
            ErrorKind::Protocol,
            "a repository's answer does not fit the request: check that its release suits this client",
        )
    }

    pub(crate) fn needs_key() -> Self {
        Self::new(ErrorKind::Invalid, "that needs a key: set one with `ConnectOptions::key`")
    }

    /// Whether trying again, here or elsewhere, may help.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Unknown | ErrorKind::Storage)
    }

    /// This cause, for something that may have taken effect.
    pub(crate) fn leaving_unknown(&self, what: &str) -> Self {
        Self::new(ErrorKind::Unknown, format!("{what} may or may not be stored: {self}"))
    }

    /// This cause, for something that has certainly not taken effect.
    pub(crate) fn preventing(&self, consequence: impl Display) -> Self {
        let kind = if self.kind() == ErrorKind::Unknown { ErrorKind::Unavailable } else { self.kind() };
        Self::new(kind, format!("{consequence}: {self}"))
    }
}
