//! Why a command failed, and the exit code that says so.

use std::fmt::Display;

use restante_client::ErrorKind;
use restante_protocol::Failure;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The exit codes other than 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    /// A check ran, and found something wrong.
    Unverified = 3,
    /// The request may or may not have taken effect.
    Unknown = 4,
}

#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    /// The cause and the next step.
    pub message: String,
}

impl Exit {
    pub fn because(self, message: impl Display) -> Error {
        Error { exit: self, message: message.to_string() }
    }
}

impl Error {
    /// Adds a further clause to the message.
    pub fn and(self, clause: impl Display) -> Self {
        self.exit.because(format_args!("{}; {clause}", self.message))
    }
}

impl From<restante_client::Error> for Error {
    fn from(error: restante_client::Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Unknown => Exit::Unknown,
            ErrorKind::Unverified => Exit::Unverified,
            _ => Exit::Failed,
        };
        exit.because(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        restante_client::Error::from(failure).into()
    }
}

impl From<restante_repository::StartError> for Error {
    fn from(error: restante_repository::StartError) -> Self {
        Exit::Failed.because(error)
    }
}

/// Turns an I/O error into "cannot <action>: <cause>".
pub trait Cannot<T> {
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T> Cannot<T> for std::io::Result<T> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Exit::Failed.because(format_args!("cannot {action}: {cause}")))
    }
}
