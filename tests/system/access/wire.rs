//! A client that sends exactly the requests that it is given, to exactly one repository.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};

use bytes::BytesMut;
use restante_protocol::frame::{self, GREETING_BYTES, Kind};
use restante_protocol::tls::{Identity, client_config};
use restante_protocol::wire::{Channel, Hello, Request, Response};
use restante_protocol::{Failure, SecretKey};
use rustls::{ClientConnection, StreamOwned};

use crate::harness::{Cluster, DEADLINE, wait_for, wait_until};

pub struct Wire {
    stream: StreamOwned<ClientConnection, TcpStream>,
    buffer: BytesMut,
    channel: Channel,
}

impl Wire {
    /// Connects with `key`, and waits while the repository is not ready.
    pub fn connect(cluster: &Cluster, repository: &str, key: &SecretKey) -> Self {
        Self::greet(cluster, repository, key, Hello::default()).unwrap()
    }

    pub fn greet(
        cluster: &Cluster,
        repository: &str,
        key: &SecretKey,
        hello: Hello,
    ) -> Result<Self, Failure> {
        let config = client_config(Some(&Identity::bare(key)), Some(cluster.pin().parse().unwrap()));
        wait_for("a repository that is ready", || {
            let tls =
                ClientConnection::new(config.clone(), IpAddr::from(Ipv4Addr::LOCALHOST).into()).unwrap();
            let socket = TcpStream::connect(cluster.address(repository)).unwrap();
            socket.set_read_timeout(Some(DEADLINE)).unwrap();
            socket.set_nodelay(true).unwrap();
            let mut wire =
                Self { stream: StreamOwned::new(tls, socket), buffer: BytesMut::new(), channel: 0 };
            wire.stream.write_all(&frame::greeting(Kind::Client)).unwrap();
            wire.stream.read_exact(&mut [0; GREETING_BYTES]).unwrap();
            wire.send(&Request::Hello(hello.clone()));
            settled(wire.receive()).map(|answer| answer.map(|_| wire))
        })
    }

    /// Opens a channel in place of the last, and gives its first answer that is not "try again".
    pub fn open(&mut self, request: &Request) -> Result<Response, Failure> {
        wait_for("a final answer", || {
            if self.channel > 0 {
                self.send(&Request::Abandon);
            }
            self.channel += 1;
            self.send(request);
            settled(self.receive())
        })
    }

    /// Opens a channel beside the others, and does not wait.
    pub fn start(&mut self, request: &Request) {
        self.channel += 1;
        self.send(request);
    }

    /// Keeps the connection alive, and reads nothing, while `work` runs.
    pub fn idle_during(&mut self, work: impl FnOnce() + Send) {
        std::thread::scope(|scope| {
            let working = scope.spawn(work);
            wait_until("the work to end", || {
                self.send_on(0, &Request::Ping(0));
                working.is_finished()
            });
        });
    }

    pub fn send(&mut self, request: &Request) {
        self.send_on(self.channel, request);
    }

    fn send_on(&mut self, channel: Channel, request: &Request) {
        let mut bytes = Vec::new();
        frame::encode(&(channel, request), &mut bytes).unwrap();
        self.stream.write_all(&bytes).unwrap();
        self.stream.flush().unwrap();
    }

    pub fn receive(&mut self) -> Response {
        let own = self.channel;
        self.receive_where(|channel| channel == own)
    }

    /// The next response on a channel that is `wanted`.
    pub fn receive_where(&mut self, wanted: impl Fn(Channel) -> bool) -> Response {
        loop {
            match frame::decode::<(Channel, Response)>(&mut self.buffer).unwrap() {
                Some((channel, response)) if wanted(channel) => return response,
                Some(_) => {}
                None => {
                    let mut bytes = [0; 4096];
                    let count = self.stream.read(&mut bytes).unwrap();
                    assert!(count > 0, "the repository hung up");
                    self.buffer.extend_from_slice(&bytes[..count]);
                }
            }
        }
    }
}

fn settled(response: Response) -> Option<Result<Response, Failure>> {
    use restante_protocol::Code::{Unavailable, Unknown};
    match response {
        Response::Failed(failure) if matches!(failure.code, Unavailable | Unknown) => None,
        Response::Failed(failure) => Some(Err(failure)),
        response => Some(Ok(response)),
    }
}
