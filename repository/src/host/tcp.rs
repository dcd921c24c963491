//! The real network.

use std::io;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};

use super::{BoxStream, Listener, Network};

pub(super) struct Tcp;

fn prepare(stream: TcpStream) -> io::Result<BoxStream> {
    stream.set_nodelay(true)?;
    // Unsent data stays in our own queues, where a heartbeat can pass it.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(crate::limits::SOCKET_UNSENT_BYTES)?;
    Ok(Box::new(stream))
}

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<BoxStream>> {
        Box::pin(async move { prepare(TcpStream::connect(address).await?) })
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            Ok(Box::new(Bound { address: listener.local_addr()?, listener }) as Box<dyn Listener>)
        })
    }
}

struct Bound {
    listener: TcpListener,
    address: SocketAddr,
}

impl Listener for Bound {
    fn accept(&self) -> BoxFuture<'_, io::Result<BoxStream>> {
        Box::pin(async move { prepare(self.listener.accept().await?.0) })
    }

    fn address(&self) -> SocketAddr {
        self.address
    }
}
