//! A TCP proxy on loopback that plays a long or a broken link.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};

/// Reads that may be on their way in one direction.
const IN_FLIGHT: usize = 1024;

pub struct Proxy {
    address: SocketAddr,
    conditions: watch::Sender<Conditions>,
    traffic: Arc<watch::Sender<Traffic>>,
    runtime: Option<Runtime>,
}

#[derive(Clone, Copy, Default)]
struct Conditions {
    round_trip: Duration,
    silenced: Silenced,
}

#[derive(Clone, Copy, Default)]
enum Silenced {
    #[default]
    Nobody,
    Process(u32),
    Everybody,
}

#[derive(Default)]
struct Traffic {
    calls: Vec<Instant>,
    answered_bytes: usize,
}

impl Proxy {
    pub fn to(target: &str) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, target) = (listener.local_addr().unwrap(), target.parse().unwrap());
        let (conditions, current) = watch::channel(Conditions::default());
        let traffic = Arc::new(watch::Sender::new(Traffic::default()));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let counted = traffic.clone();
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((caller, _)) = listener.accept().await {
                counted.send_modify(|traffic| traffic.calls.push(Instant::now()));
                tokio::spawn(connect(caller, target, current.clone(), counted.clone()));
            }
        });
        Self { address, conditions, traffic, runtime: Some(runtime) }
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    pub fn set_round_trip(&self, round_trip: Duration) {
        self.conditions.send_modify(|conditions| conditions.round_trip = round_trip);
    }

    /// Holds back every byte, and the end of every connection, until [`Proxy::heal`].
    pub fn silence(&self) {
        self.conditions.send_modify(|conditions| conditions.silenced = Silenced::Everybody);
    }

    /// The same, for the connections that one of the test's processes makes.
    pub fn silence_process(&self, id: u32) {
        self.conditions.send_modify(|conditions| conditions.silenced = Silenced::Process(id));
    }

    /// What was held back arrives now, however late.
    pub fn heal(&self) {
        self.conditions.send_modify(|conditions| conditions.silenced = Silenced::Nobody);
    }

    /// When each connection came.
    pub fn calls(&self) -> Vec<Instant> {
        self.traffic.borrow().calls.clone()
    }

    /// The bytes that the target has sent.
    pub fn answered_bytes(&self) -> usize {
        self.traffic.borrow().answered_bytes
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn connect(
    mut caller: TcpStream,
    target: SocketAddr,
    conditions: watch::Receiver<Conditions>,
    traffic: Arc<watch::Sender<Traffic>>,
) -> std::io::Result<()> {
    let mut target = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    target.set_nodelay(true)?;
    let ports = (caller.peer_addr()?.port(), caller.local_addr()?.port());
    let ((from_caller, to_caller), (from_target, to_target)) = (caller.split(), target.split());
    let count = |bytes| traffic.send_modify(|traffic| traffic.answered_bytes += bytes);
    tokio::join!(
        carry(from_caller, to_target, ports, conditions.clone(), |_| {}),
        carry(from_target, to_caller, ports, conditions, count),
    );
    Ok(())
}

/// One direction. An empty piece is the end.
async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    ports: (u16, u16),
    mut conditions: watch::Receiver<Conditions>,
    count: impl Fn(usize),
) {
    let (sent, mut arriving) = mpsc::channel(IN_FLIGHT);
    let current = conditions.clone();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            count(length);
            let due = Instant::now() + current.borrow().round_trip / 2;
            if sent.send((due, buffer[..length].to_vec())).await.is_err() || length == 0 {
                return;
            }
        }
    };
    let write = async move {
        conditions.mark_changed();
        while let Some((due, piece)) = arriving.recv().await {
            if due > Instant::now() {
                tokio::time::sleep_until(due.into()).await;
            }
            if conditions.has_changed().unwrap_or(false) {
                conditions.wait_for(|conditions| !conditions.silenced.covers(ports)).await.ok();
            }
            if to.write_all(&piece).await.is_err() {
                break;
            }
        }
        to.shutdown().await.ok();
    };
    tokio::join!(read, write);
}

impl Silenced {
    fn covers(self, (from, to): (u16, u16)) -> bool {
        let id = match self {
            Self::Nobody => return false,
            Self::Everybody => return true,
            Self::Process(id) => id,
        };
        // The table may skip a row while it changes. A caller without one has hung up.
        let Some(inode) = (0..3).find_map(|_| inode_of_socket(from, to)) else { return true };
        let descriptors = std::fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten();
        let mut files = descriptors.filter_map(|descriptor| std::fs::read_link(descriptor.path()).ok());
        inode == "0" || files.any(|file| file.as_os_str() == format!("socket:[{inode}]").as_str())
    }
}

fn inode_of_socket(from: u16, to: u16) -> Option<String> {
    let (table, ends) =
        (std::fs::read_to_string("/proc/net/tcp").unwrap(), format!(":{from:04X} 0100007F:{to:04X} "));
    Some(table.lines().find(|row| row.contains(&ends))?.split_whitespace().nth(9)?.to_owned())
}
