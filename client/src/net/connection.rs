//! One connection, and the task that reads, writes and pings it.
//!
//! Sending only appends to a buffer. That is bounded, because every channel bounds what it has
//! unanswered or unwritten. The reader never waits for a channel: one that overflows is ended.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::poll_immediate;
use parking_lot::Mutex;
use restante_protocol::frame;
use restante_protocol::limits::{MAX_CHANNELS, PING_INTERVAL};
use restante_protocol::wire::{self, Request, Response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep};

use super::handshake::Greeted;
use super::liveness::Liveness;
use crate::limits::{INBOX_RESPONSES, READ_BYTES};
use crate::{Error, ErrorKind, Name, Result};

/// Dropping it hangs up, once what was sent is written.
pub(crate) struct Connection {
    pub repository: Name,
    link: Arc<Link>,
}

struct Link {
    state: Mutex<State>,
    wake_writer: Notify,
    /// Bytes written to the socket so far.
    written: watch::Sender<u64>,
    /// A ping carries the microseconds since then.
    opened: Instant,
}

struct State {
    unwritten: Vec<u8>,
    /// Bytes sent so far, written or not.
    sent: u64,
    inboxes: BTreeMap<wire::Channel, mpsc::Sender<Response>>,
    last_channel: wire::Channel,
    liveness: Liveness,
    /// Why the connection is over.
    ended: Option<String>,
    /// The cluster's addresses, from a repository that is stopping.
    farewell: Vec<(Name, String)>,
}

impl Connection {
    pub(super) fn start(Greeted { stream, buffer, numbering, welcome, round_trip }: Greeted) -> Arc<Self> {
        let state = State {
            unwritten: Vec::new(),
            sent: 0,
            inboxes: BTreeMap::new(),
            last_channel: 0,
            liveness: Liveness::new(round_trip),
            ended: None,
            farewell: Vec::new(),
        };
        let link = Arc::new(Link {
            state: Mutex::new(state),
            wake_writer: Notify::new(),
            written: watch::Sender::new(0),
            opened: Instant::now(),
        });
        let connection = Arc::new(Self { repository: welcome.repository, link: link.clone() });
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let cause = tokio::select! {
                biased;
                cause = link.write(writer) => cause,
                cause = link.read(reader, buffer, numbering) => cause,
                cause = link.ping() => cause,
            };
            link.end(cause);
        });
        connection
    }

    pub(super) fn take_farewell(&self) -> Vec<(Name, String)> {
        std::mem::take(&mut self.link.state.lock().farewell)
    }

    pub fn is_alive(&self) -> bool {
        self.link.state.lock().ended.is_none()
    }

    pub fn round_trip(&self) -> Duration {
        self.link.state.lock().liveness.round_trip()
    }

    /// Waits until everything up to a position from `send` is in the socket, which may be never.
    pub async fn written(&self, position: u64) {
        let _ = self.link.written.subscribe().wait_for(|&written| written >= position).await;
    }

    /// Returns the position of the request's end.
    pub(super) fn send(&self, channel: wire::Channel, request: &Request) -> Result<u64> {
        self.link.send(channel, request)
    }

    pub(super) fn add_channel(&self) -> Result<(wire::Channel, mpsc::Receiver<Response>)> {
        let mut state = self.link.state.lock();
        if state.last_channel == wire::Channel::MAX {
            drop(state);
            self.link.end("its channel numbers are used up".into());
            return Err(self.loss(ErrorKind::Unavailable));
        }
        if state.ended.is_some() {
            drop(state);
            return Err(self.loss(ErrorKind::Unavailable));
        }
        if state.inboxes.len() >= MAX_CHANNELS {
            let message = format!("a connection carries at most {MAX_CHANNELS} sessions and calls at once");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        state.last_channel += 1;
        let (channel, (sender, inbox)) = (state.last_channel, mpsc::channel(INBOX_RESPONSES));
        state.inboxes.insert(channel, sender);
        Ok((channel, inbox))
    }

    pub(super) fn remove_channel(&self, channel: wire::Channel) {
        self.link.state.lock().inboxes.remove(&channel);
    }

    /// Why a channel's inbox has closed.
    pub(super) fn loss(&self, kind: ErrorKind) -> Error {
        let state = self.link.state.lock();
        let cause = state.ended.as_deref().unwrap_or("it sent more than it was allowed to");
        Error::new(kind, format!("the connection to {} was lost: {cause}", self.repository))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.end("it is no longer needed".into());
    }
}

impl Link {
    fn send(&self, channel: wire::Channel, request: &Request) -> Result<u64> {
        let mut state = self.state.lock();
        if state.ended.is_some() {
            return Ok(u64::MAX);
        }
        let before = state.unwritten.len();
        frame::encode(&(channel, request), &mut state.unwritten)?;
        state.sent += (state.unwritten.len() - before) as u64;
        self.wake_writer.notify_one();
        Ok(state.sent)
    }

    fn end(&self, cause: String) {
        let mut state = self.state.lock();
        state.ended.get_or_insert(cause);
        state.inboxes.clear();
        self.wake_writer.notify_one();
    }

    async fn write(&self, mut socket: impl AsyncWrite + Unpin) -> String {
        let (mut bytes, mut numbering) = (Vec::new(), frame::Numbering::default());
        loop {
            self.wake_writer.notified().await;
            let ended = {
                let mut state = self.state.lock();
                std::mem::swap(&mut bytes, &mut state.unwritten);
                state.liveness.moved(bytes.len());
                state.ended.clone()
            };
            numbering.stamp(&mut bytes);
            if let Err(error) = self.write_all(&mut socket, &bytes).await {
                return error.to_string();
            }
            self.written.send_modify(|written| *written += bytes.len() as u64);
            bytes.clear();
            if let Some(cause) = ended {
                return cause;
            }
        }
    }

    /// On a slow uplink, pings wait behind batches. Then a write that proceeds is the sign of life.
    async fn write_all(
        &self,
        socket: &mut (impl AsyncWrite + Unpin),
        mut rest: &[u8],
    ) -> std::io::Result<()> {
        while !rest.is_empty() {
            let mut write = pin!(socket.write(rest));
            let count = match poll_immediate(&mut write).await {
                Some(count) => count?,
                None => {
                    let count = write.await?;
                    self.state.lock().liveness.heard();
                    count
                }
            };
            if count == 0 {
                return Err(std::io::ErrorKind::WriteZero.into());
            }
            rest = &rest[count..];
        }
        socket.flush().await
    }

    async fn read(
        &self,
        mut socket: impl AsyncRead + Unpin,
        mut buffer: BytesMut,
        mut numbering: frame::Numbering,
    ) -> String {
        loop {
            match numbering.decode::<(wire::Channel, Response)>(&mut buffer) {
                Ok(Some((0, Response::Failed(failure)))) | Err(failure) => return failure.message,
                Ok(Some((0, Response::Welcome(welcome)))) => {
                    self.state.lock().farewell = welcome.repositories
                }
                Ok(Some((channel, response))) => self.dispatch(channel, response),
                Ok(None) => {
                    if buffer.capacity() < READ_BYTES / 4 {
                        buffer.reserve(READ_BYTES);
                    }
                    match socket.read_buf(&mut buffer).await {
                        Ok(0) => return "it hung up".into(),
                        Ok(count) => {
                            let liveness = &mut self.state.lock().liveness;
                            liveness.heard();
                            liveness.moved(count);
                        }
                        // That is how TLS reports a stream that just ends.
                        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                            return "it hung up".into();
                        }
                        Err(error) => return error.to_string(),
                    }
                }
            }
        }
    }

    fn dispatch(&self, channel: wire::Channel, response: Response) {
        let mut state = self.state.lock();
        if let (0, Response::Pong(sent)) = (channel, &response) {
            state.liveness.sample(self.opened.elapsed().saturating_sub(Duration::from_micros(*sent)));
        } else if state.inboxes.get(&channel).is_some_and(|inbox| inbox.try_send(response).is_err()) {
            state.inboxes.remove(&channel);
        }
    }

    async fn ping(&self) -> String {
        loop {
            let _ = self.send(0, &Request::Ping(self.opened.elapsed().as_micros() as u64));
            sleep(PING_INTERVAL).await;
            if !self.state.lock().liveness.tick() {
                return "it stopped answering".into();
            }
        }
    }
}
