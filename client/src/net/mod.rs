//! Connections: one to each repository, shared by all channels.

mod channel;
mod connection;
mod directory;
mod handshake;
mod liveness;
mod pool;
mod tls;

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) use channel::Channel;
pub(crate) use connection::Connection;
pub(crate) use pool::{Pool, Wanted};

pub(crate) trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for S {}

pub(crate) type BoxStream = Box<dyn ByteStream>;
pub(crate) type Connector = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<BoxStream>> + Send + Sync>;

pub(crate) async fn tcp(address: String) -> io::Result<BoxStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    // Only a refinement of liveness, so a kernel without it will do.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(crate::limits::SOCKET_UNSENT_BYTES);
    Ok(Box::new(stream))
}
