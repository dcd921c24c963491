//! Three repositories, and a client whose connections are cut at random bytes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use restante_client::{ConnectOptions, Name, SecretKey, Topic, TopicSetting};
use restante_repository::{Config, Repository};
use tokio::io::{AsyncReadExt, DuplexStream, copy};
use tokio::net::TcpStream;

/// Bytes that always get through: enough to connect and open a session.
const LEAST_BYTES: u64 = 1000;

/// The key of the breaking client.
pub fn key() -> SecretKey {
    SecretKey::from_seed(&[1; 32])
}

pub struct Rig {
    /// One topic, through a sound client and through the breaking one.
    pub steady: Topic,
    pub flaky: Topic,
}

impl Rig {
    /// Runs `test`. A connection carries up to `bytes` more than the least, in each direction.
    pub async fn run(bytes: u64, test: impl AsyncFnOnce(&Self)) {
        Self::run_on(Vec::new(), bytes, test).await;
    }

    pub async fn run_on(settings: Vec<TopicSetting>, bytes: u64, test: impl AsyncFnOnce(&Self)) {
        let data = tempfile::tempdir().unwrap();
        let mut repositories = Vec::<Repository>::new();
        for name in ["a", "b", "c"] {
            let mut config = Config::new(data.path().join(name));
            (config.name, config.listen) = (Name::new(name).ok(), "127.0.0.1:0".into());
            config.join.extend(repositories.first().map(|first| first.address().to_string()));
            repositories.push(Repository::start(config).await.unwrap());
        }
        let run = async {
            for repository in &repositories {
                repository.joined().await;
            }
            let dials = Arc::new(Mutex::new(0));
            let rig =
                Self::connect(&repositories[0].address().to_string(), settings, bytes, dials.clone()).await;
            test(&rig).await;
            assert!(*dials.lock() > repositories.len() as u64, "no connection was cut");
        };
        tokio::time::timeout(Duration::from_secs(300), run).await.expect("it should have ended by now");
        for repository in repositories {
            repository.shutdown().await;
        }
    }

    async fn connect(address: &str, settings: Vec<TopicSetting>, bytes: u64, dials: Arc<Mutex<u64>>) -> Self {
        let steady = restante_client::connect(address).await.unwrap();
        steady.add_topic("orders").settings(settings).await.unwrap();
        let options = ConnectOptions::new().key(key()).connector(move |address| {
            let mut dials = dials.lock();
            *dials += 1;
            let mut random = fastrand::Rng::with_seed(*dials);
            relay(address, [(); 2].map(|()| LEAST_BYTES + random.u64(..bytes)))
        });
        let flaky = options.connect(address).await.unwrap();
        Self { steady: steady.topic("orders").await.unwrap(), flaky: flaky.topic("orders").await.unwrap() }
    }

    pub async fn fill(&self, events: u64) {
        let publisher = self.steady.publisher().await.unwrap();
        for seq in 1..=events {
            publisher.send(seq.to_string()).await.unwrap();
        }
        publisher.close().await.unwrap();
    }
}

async fn relay(address: String, [up, down]: [u64; 2]) -> io::Result<DuplexStream> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    tokio::spawn(async move {
        let ((from_client, mut to_client), (from_server, mut to_server)) =
            (tokio::io::split(theirs), socket.split());
        let (mut from_client, mut from_server) = (from_client.take(up), from_server.take(down));
        tokio::select! {
            _ = copy(&mut from_client, &mut to_server) => {}
            _ = copy(&mut from_server, &mut to_client) => {}
        }
    });
    Ok(ours)
}
