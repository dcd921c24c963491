//! What precedes the greeting: TLS, and between repositories an exchange of badges.
//!
//! Even an open repository takes TLS from another, which may be bringing the news that the cluster
//! has been secured. The caller limits the time.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::BytesMut;
use restante_protocol::frame::{self, HEADER_BYTES, Kind};
use restante_protocol::tls::{self, Binding, CLIENT_ALPN, PEER_ALPN};
use restante_protocol::{PublicKey, TokenProof};
use rustls::ServerConfig;
use rustls::server::Acceptor;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::roster::{Badge, Succession};
use super::{Proof, Trust};
use crate::host::{BoxStream, Network};
use crate::limits::{MAX_SUCCESSIONS, SMALL_FRAME_BYTES};

impl Trust {
    /// The TLS for clients that are not Restante's own. An open cluster may have none.
    pub fn stock_config(&self) -> Option<Arc<ServerConfig>> {
        let own = || self.is_secured().then(|| self.identity());
        self.policy.certificate.clone().or_else(own).as_ref().map(tls::stock_config)
    }

    /// Meets a caller, with TLS or without. [`Trust::caller`] says whether it may stay.
    pub async fn accept(&self, stream: BoxStream) -> io::Result<(BoxStream, Proof)> {
        let mut stream = BufReader::with_capacity(1, stream);
        if stream.fill_buf().await? != [tls::FIRST_BYTE] {
            return Ok((Box::new(stream), Proof::Plain));
        }
        let mut start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let offered = [PEER_ALPN, CLIENT_ALPN]
            .map(|wanted| start.client_hello().alpn().is_some_and(|mut all| all.any(|it| it == wanted)));
        let own_key = self.keys.current().public();
        let config = match offered {
            [false, false] => self.stock_config(),
            [is_peer, _] => (is_peer || self.is_secured()).then(|| tls::server_config(&self.identity())),
        };
        let Some(config) = config else {
            // From this the client can tell what is wrong.
            start.io.write_all(&frame::greeting(Kind::Client)).await?;
            start.io.shutdown().await?;
            return Err(io::Error::other("the cluster is open"));
        };
        let stream = start.into_stream(config).await?;
        let (_, connection) = stream.get_ref();
        let (key, binding) = (tls::peer_key(connection), tls::binding(connection).ok_or_else(unproved)?);
        if connection.alpn_protocol() != Some(PEER_ALPN) {
            return Ok((Box::new(stream), Proof::Client { key, binding }));
        }
        self.exchange_badges(Box::new(stream), own_key, key, binding, None).await
    }

    /// Calls another repository. [`Trust::believes`] says whether it is one.
    pub async fn dial(&self, network: &dyn Network, address: &str) -> io::Result<(BoxStream, Proof)> {
        let stream = network.connect(address).await?;
        if !self.is_secured() {
            return Ok((stream, Proof::Plain));
        }
        let own_key = self.keys.current().public();
        let connector = TlsConnector::from(tls::peer_config(&self.identity()));
        let stream = connector.connect(IpAddr::from(Ipv4Addr::UNSPECIFIED).into(), stream).await?;
        let (_, connection) = stream.get_ref();
        let (key, binding) = (tls::peer_key(connection), tls::binding(connection).ok_or_else(unproved)?);
        let token = self.token().map(|token| token.prove(&binding));
        self.exchange_badges(Box::new(stream), own_key, key, binding, token).await
    }

    async fn exchange_badges(
        &self,
        mut stream: BoxStream,
        own_key: PublicKey,
        key: Option<PublicKey>,
        binding: Binding,
        token: Option<TokenProof>,
    ) -> io::Result<(BoxStream, Proof)> {
        let (key, mut ours) = (key.ok_or_else(unproved)?, Vec::new());
        frame::encode(&(self.keys.successions(&own_key), token), &mut ours).map_err(io::Error::other)?;
        stream.write_all(&ours).await?;
        stream.flush().await?;
        let (mut successions, token): (Vec<Succession>, Option<TokenProof>) =
            read_small_frame(&mut stream).await?;
        successions.truncate(MAX_SUCCESSIONS);
        let token = token.and_then(|proof| proof.token(&binding));
        Ok((stream, Proof::Repository(Badge { key, successions, token })))
    }
}

fn unproved() -> io::Error {
    io::Error::other("it has proved no key")
}

/// Reads one frame from someone who is not believed yet, and not a byte more.
pub(crate) async fn read_small_frame<T: DeserializeOwned>(stream: &mut BoxStream) -> io::Result<T> {
    let mut bytes = BytesMut::zeroed(HEADER_BYTES);
    stream.read_exact(&mut bytes).await?;
    let length = frame::next_length(&bytes).filter(|length| *length <= SMALL_FRAME_BYTES);
    bytes.resize(length.ok_or_else(|| io::Error::other("its first frame is too long"))?, 0);
    stream.read_exact(&mut bytes[HEADER_BYTES..]).await?;
    frame::decode(&mut bytes).map_err(io::Error::other)?.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}
