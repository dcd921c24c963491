//! Byte streams between hosts. As with TCP, what a partition holds up arrives once it has healed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use restante_repository::simulation::{self, BoxStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Agenda, Host, Time};

/// Bytes on their way in one direction, beyond which the writer waits.
const WINDOW_BYTES: usize = 16 * 1024;
/// On a noisy host, one write in this many is spoilt.
const NOISE: u8 = 12;

/// What is wrong with the network now.
#[derive(Default)]
pub struct Weather {
    /// Nothing passes from the first to the second.
    pub blocked: BTreeSet<(Host, Host)>,
    /// Hosts without power, which do not even refuse a connection.
    pub dark: BTreeSet<Host>,
    /// The most that is added to the way to or from a host.
    pub delays: BTreeMap<Host, Time>,
    pub garbling: BTreeSet<Host>,
    pub duplicating: BTreeSet<Host>,
}

impl Weather {
    fn holds_up(&self, from: Host, to: Host) -> bool {
        self.dark.contains(&from) || self.dark.contains(&to) || self.blocked.contains(&(from, to))
    }
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    from: Host,
    to: Host,
    /// Each with the time when it arrives. An empty one is the end.
    chunks: VecDeque<(Time, Vec<u8>)>,
    bytes: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
    is_ended: bool,
    is_reset: bool,
    is_abandoned: bool,
}

struct Backlog {
    host: Host,
    waiting: VecDeque<u64>,
    acceptor: Option<Waker>,
}

struct Wires {
    agenda: Agenda,
    random: Rng,
    latency: Time,
    weather: Weather,
    /// The end of a connection that is numbered `n` writes to pipe `n`, and reads from pipe `n ^ 1`.
    pipes: BTreeMap<u64, Pipe>,
    next_end: u64,
    listeners: BTreeMap<String, Backlog>,
    trace: DefaultHasher,
    is_encrypted: bool,
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<Wires>>);

impl Network {
    /// A way takes from one millisecond to `latency`.
    pub fn new(agenda: Agenda, random: Rng, latency: Time, is_encrypted: bool) -> Self {
        let (weather, pipes, listeners, trace) = Default::default();
        Self(Arc::new(Mutex::new(Wires {
            agenda,
            random,
            latency,
            weather,
            pipes,
            next_end: 0,
            listeners,
            trace,
            is_encrypted,
        })))
    }

    pub fn at(&self, host: Host) -> Port {
        Port { network: self.clone(), host }
    }

    /// A hash of every byte that was ever written, with its time and its connection. Of encrypted
    /// ones only the count is taken, because TLS has randomness of its own.
    pub fn trace(&self) -> u64 {
        self.0.lock().trace.finish()
    }

    pub fn weather(&self) -> MappedMutexGuard<'_, Weather> {
        let mut wires = self.0.lock();
        let Wires { agenda, pipes, weather, .. } = &mut *wires;
        for pipe in pipes.values_mut().filter(|pipe| weather.holds_up(pipe.from, pipe.to)) {
            agenda.wake(pipe.to, 0, pipe.reader.take());
        }
        MutexGuard::map(wires, |wires| &mut wires.weather)
    }

    /// Resets the connections of `host`. Only some of what is on its way arrives.
    pub fn cut(&self, host: Host) {
        let Wires { agenda, pipes, random, .. } = &mut *self.0.lock();
        for pipe in pipes.values_mut().filter(|pipe| (pipe.from == host || pipe.to == host) && !pipe.is_reset)
        {
            pipe.chunks.truncate(random.usize(..=pipe.chunks.len()));
            (pipe.is_reset, pipe.is_ended) = (true, true);
            pipe.push(agenda, agenda.now() + 1, Vec::new());
            agenda.wake(pipe.from, 0, pipe.writer.take());
        }
    }

    /// Ends whatever the process on `host` left open.
    pub fn forget(&self, host: Host) {
        self.cut(host);
        self.0.lock().listeners.retain(|_, backlog| backlog.host != host);
    }
}

impl Pipe {
    fn push(&mut self, agenda: &Agenda, arrival: Time, bytes: Vec<u8>) {
        if !self.is_abandoned {
            self.bytes += bytes.len();
            self.chunks.push_back((arrival, bytes));
            self.reader.take().into_iter().for_each(|reader| agenda.wake(self.to, arrival, Some(reader)));
        }
    }
}

impl Wires {
    fn pipe(&mut self, end: u64) -> &mut Pipe {
        self.pipes.get_mut(&end).expect("a pipe lasts as long as either end")
    }

    fn send(&mut self, end: u64, mut bytes: Vec<u8>) {
        let Self { agenda, random, weather, pipes, .. } = self;
        let pipe = pipes.get_mut(&end).expect("a pipe lasts as long as either end");
        let hosts = [pipe.from, pipe.to];
        (agenda.now(), end, bytes.len(), (!self.is_encrypted).then_some(&bytes)).hash(&mut self.trace);
        let delay: Time = hosts.iter().filter_map(|host| weather.delays.get(host)).sum();
        let arrival = agenda.now() + random.u64(1..=self.latency) + random.u64(delay / 2..=delay);
        let mut strikes = |noisy: &BTreeSet<Host>| {
            hosts.iter().any(|host| noisy.contains(host)) && !bytes.is_empty() && random.u8(..NOISE) == 0
        };
        let (garbles, duplicates) = (strikes(&weather.garbling), strikes(&weather.duplicating));
        if garbles {
            let at = random.usize(..bytes.len());
            bytes[at] ^= 1 << random.u8(..8);
        }
        if duplicates {
            pipe.push(agenda, arrival, bytes.clone());
        }
        pipe.push(agenda, arrival, bytes);
    }

    fn finish(&mut self, end: u64) {
        if !std::mem::replace(&mut self.pipe(end).is_ended, true) {
            self.send(end, Vec::new());
        }
    }

    fn close(&mut self, end: u64) {
        self.finish(end);
        let incoming = self.pipe(end ^ 1);
        (incoming.is_abandoned, incoming.bytes) = (true, 0);
        let (host, writer) = (incoming.from, incoming.writer.take());
        self.agenda.wake(host, 0, writer);
        if self.pipe(end).is_abandoned {
            self.pipes.retain(|pipe, _| pipe | 1 != end | 1);
        }
    }
}

/// One end of a connection.
struct End(Network, u64);

impl Drop for End {
    fn drop(&mut self) {
        self.0.0.lock().close(self.1);
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Wires { agenda, weather, pipes, .. } = &mut *self.0.0.lock();
        let pipe = pipes.get_mut(&(self.1 ^ 1)).expect("a pipe lasts as long as either end");
        match pipe.chunks.front_mut().filter(|_| !weather.holds_up(pipe.from, pipe.to)) {
            None => pipe.reader = Some(context.waker().clone()),
            Some((arrival, _)) if *arrival > agenda.now() => {
                agenda.wake(pipe.to, *arrival, Some(context.waker().clone()));
            }
            Some((_, bytes)) if bytes.is_empty() => {
                return Poll::Ready(if pipe.is_reset {
                    Err(ErrorKind::ConnectionReset.into())
                } else {
                    Ok(())
                });
            }
            Some((_, bytes)) => {
                let length = bytes.len().min(out.remaining());
                out.put_slice(bytes.drain(..length).as_slice());
                pipe.chunks.pop_front_if(|(_, rest)| rest.is_empty());
                pipe.bytes -= length;
                pipe.writer.take().into_iter().for_each(|writer| agenda.wake(pipe.from, 0, Some(writer)));
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Pending
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut wires = self.0.0.lock();
        let pipe = wires.pipe(self.1);
        let length = bytes.len().min(WINDOW_BYTES.saturating_sub(pipe.bytes));
        if length == 0 && !bytes.is_empty() && !pipe.is_ended {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        // After a reset the bytes vanish, and the reading half learns why.
        if pipe.is_ended || length == 0 {
            return Poll::Ready(Ok(bytes.len()));
        }
        wires.send(self.1, bytes[..length].to_vec());
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.0.lock().finish(self.1);
        Poll::Ready(Ok(()))
    }
}

/// The network, as one host sees it.
#[derive(Clone)]
pub struct Port {
    network: Network,
    host: Host,
}

impl Port {
    pub async fn dial(self, address: String) -> io::Result<BoxStream> {
        let agenda = self.network.0.lock().agenda.clone();
        agenda.wake(self.host, 0, None);
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        let Wires { pipes, listeners, next_end, .. } = &mut *self.network.0.lock();
        let backlog = listeners.get_mut(&address).ok_or(ErrorKind::ConnectionRefused)?;
        let end = std::mem::replace(next_end, *next_end + 2);
        pipes.insert(end, Pipe { from: self.host, to: backlog.host, ..Pipe::default() });
        pipes.insert(end + 1, Pipe { from: backlog.host, to: self.host, ..Pipe::default() });
        backlog.waiting.push_back(end + 1);
        agenda.wake(backlog.host, 0, backlog.acceptor.take());
        Ok(Box::new(End(self.network.clone(), end)))
    }

    /// Stands in for a host without power: connections are taken, and never answered.
    pub fn swallow(&self, address: &str) {
        let backlog = Backlog { host: self.host, waiting: VecDeque::new(), acceptor: None };
        self.network.0.lock().listeners.insert(address.into(), backlog);
    }
}

impl simulation::Network for Port {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<BoxStream>> {
        Box::pin(self.clone().dial(address.into()))
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn simulation::Listener>>> {
        self.swallow(address);
        Box::pin(async move { Ok(Box::new(Listener(self.network.clone(), address.into())) as _) })
    }
}

struct Listener(Network, String);

impl Drop for Listener {
    fn drop(&mut self) {
        let mut wires = self.0.0.lock();
        let waiting = wires.listeners.remove(&self.1).into_iter().flat_map(|backlog| backlog.waiting);
        waiting.for_each(|end| wires.close(end));
    }
}

impl simulation::Listener for Listener {
    fn accept(&self) -> BoxFuture<'_, io::Result<BoxStream>> {
        Box::pin(std::future::poll_fn(|context| {
            let mut wires = self.0.0.lock();
            let backlog = wires.listeners.get_mut(&self.1).expect("it listens");
            backlog.acceptor = Some(context.waker().clone());
            let end = backlog.waiting.pop_front();
            end.map_or(Poll::Pending, |end| Poll::Ready(Ok(Box::new(End(self.0.clone(), end)) as _)))
        }))
    }

    fn address(&self) -> SocketAddr {
        self.1.parse().expect("simulated addresses are numeric")
    }
}
