//! The TLS around a connection to a secured cluster.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use parking_lot::Mutex;
use restante_protocol::access::SignIn;
use restante_protocol::tls::{self, Identity, Mismatch};
use restante_protocol::wire::Hello;
use tokio_rustls::TlsConnector;

use super::BoxStream;
use crate::{ConnectOptions, Error, ErrorKind, JoinToken, PublicKey, Result};

pub(super) struct Tls {
    identity: Option<Identity>,
    /// It follows the cluster to each newer pin. There is none while a cluster is being founded.
    pin: Mutex<Option<PublicKey>>,
    token: Option<JoinToken>,
    sign_in: Option<SignIn>,
}

impl Tls {
    /// `None` for an open cluster.
    pub fn new(options: &ConnectOptions) -> Option<Self> {
        (options.pin.is_some() || options.token.is_some()).then(|| Self {
            identity: options.key.as_ref().map(Identity::bare),
            pin: Mutex::new(options.pin),
            token: options.token.clone(),
            sign_in: options.sign_in.clone().filter(|_| options.pin.is_some()),
        })
    }

    pub fn pin(&self) -> Option<PublicKey> {
        *self.pin.lock()
    }

    /// Runs the handshake, and returns the `Hello` to send.
    pub async fn wrap(&self, stream: BoxStream) -> Result<(BoxStream, Hello)> {
        let pin = self.pin();
        let connector = TlsConnector::from(tls::client_config(self.identity.as_ref(), pin));
        // The pin names the cluster, so no host name is sent or checked.
        let stream = connector.connect(IpAddr::from(Ipv4Addr::UNSPECIFIED).into(), stream).await;
        let stream = stream.map_err(|error| self.explain(&error))?;
        let (_, connection) = stream.get_ref();
        if let Some(current) = self.pin.lock().as_mut().filter(|current| Some(**current) == pin) {
            *current = tls::newest_pin(connection).unwrap_or(*current);
        }
        let token = self.token.as_ref().zip(tls::binding(connection)).map(|(token, it)| token.prove(&it));
        Ok((Box::new(stream), Hello { token, sign_in: self.sign_in.clone(), ..Hello::default() }))
    }

    fn explain(&self, error: &io::Error) -> Error {
        match Mismatch::of(error) {
            Some(Mismatch::Plain) if self.token.is_some() => Error::new(
                ErrorKind::Protocol,
                "it does not speak TLS: start it with `--secure --join-token`, or leave the token out",
            ),
            Some(Mismatch::Plain) => Error::new(
                ErrorKind::Protocol,
                "it does not speak TLS, so it is not the secured cluster that the pin names: for an \
                 open cluster, use a context without a pin",
            ),
            Some(Mismatch::WrongPin) => Error::new(
                ErrorKind::Protocol,
                "its key does not match the cluster's pin, so it is another cluster or an impostor: \
                 check the address and the context",
            ),
            Some(Mismatch::Uncertified) => Error::new(
                ErrorKind::Unavailable,
                "it is in no secured cluster yet; `restante cluster init` founds one",
            ),
            None => Error::new(ErrorKind::Unavailable, format!("the TLS handshake failed: {error}")),
        }
    }
}
