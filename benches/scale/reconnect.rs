//! 10,000 clients lose their connections at the same instant.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use restante_client::{Client, ConnectOptions, Delivery, Subscriber};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpStream;

use crate::harness::Cluster;
use crate::{connect, most_memory, new_topic, quantile};

const CLIENTS: usize = 10_000;
const TARGET: Duration = Duration::from_secs(30);
/// Each client dials three repositories, and [`Wires`] holds every socket a second time.
const OPEN_FILES: u64 = 7 * CLIENTS as u64;

/// The clients' sockets, so that all can be cut.
#[derive(Clone, Default)]
struct Wires(Arc<Mutex<Vec<std::net::TcpStream>>>);

impl Wires {
    async fn dial(self, address: String) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(address).await?.into_std()?;
        socket.set_nodelay(true)?;
        self.0.lock().unwrap().push(socket.try_clone()?);
        TcpStream::from_std(socket)
    }

    fn cut(&self) -> usize {
        let sockets = std::mem::take(&mut *self.0.lock().unwrap());
        sockets.into_iter().filter(|socket| socket.shutdown(Shutdown::Both).is_ok()).count()
    }
}

pub async fn run() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(maximum.is_none_or(|files| files >= OPEN_FILES), "this needs `ulimit -Hn` of {OPEN_FILES}");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut cluster = Cluster::start(3);
    let topic = new_topic(&connect(&cluster).await, "fleet").await;
    let (wires, addresses) = (Wires::default(), cluster.addresses());
    let devices = stream::iter(0..CLIENTS).map(|number| device(wires.clone(), &addresses, number));
    let devices: Vec<_> = devices.buffer_unordered(64).collect().await;

    let (term, start) = (topic.bundle().await.unwrap().term, Instant::now());
    let cut = wires.cut();
    assert!(cut >= CLIENTS);
    let settling = devices.into_iter().map(|(client, mut subscriber)| {
        tokio::spawn(async move {
            let Some(Ok(Delivery::Message(message))) = subscriber.next().await else {
                panic!("a subscriber gave up");
            };
            message.ack();
            subscriber.flush().await.unwrap();
            (start.elapsed().as_secs_f64(), client, subscriber)
        })
    });
    let settling = futures_util::future::try_join_all(settling);
    topic.publish("are you there?").await.unwrap();
    let settled = settling.await.unwrap();
    let times: Vec<_> = settled.iter().map(|(time, ..)| *time).collect();
    let (elections, last) = (topic.bundle().await.unwrap().term - term, quantile(&times, 1.0));
    println!(
        "  {cut} connections cut, to a confirmed ACK: median {:.1} s, last {last:.1} s, \
         {elections} elections, {:.0} MB",
        quantile(&times, 0.5),
        most_memory(&mut cluster)
    );
    assert!(elections == 0 && last <= TARGET.as_secs_f64(), "the target is no election, and {TARGET:?}");
}

async fn device(wires: Wires, addresses: &str, number: usize) -> (Client, Subscriber) {
    // It outlasts the target, so that a miss is measured.
    let options =
        ConnectOptions::new().timeout(4 * TARGET).connector(move |address| wires.clone().dial(address));
    let client = options.connect(addresses).await.unwrap();
    let subscriber =
        client.topic("fleet").await.unwrap().subscribe(&format!("truck-{number}")).await.unwrap();
    (client, subscriber)
}
