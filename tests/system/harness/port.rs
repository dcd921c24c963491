use tokio::net::TcpSocket;

/// A loopback port that stays this test's, also while nothing listens on it.
///
/// The socket is bound with `SO_REUSEADDR` and never listens. Linux then gives the port to nobody
/// who asks for a free one, lets a repository listen on it, and otherwise refuses connections.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}
