//! What a connection to a secured cluster gets before it has shown a user's key.

use restante_protocol::tls::{self, Identity};
use tokio_rustls::TlsConnector;

use super::*;
use crate::limits::{MAX_STRANGERS, STRANGER_BYTES, STRANGER_TIME};
use crate::trust::tests::{cluster, key};

const USER: u8 = 1;
const STRANGER: u8 = 2;

async fn secured() -> (Arc<Pipes>, Running) {
    let (pipes, running) = alone().await;
    running.server.trust.learn(cluster(1, &[&running.server.trust])).await.unwrap();
    (pipes, running)
}

/// A client that has sent its `Hello`.
async fn call(pipes: &Pipes, seed: u8) -> Client {
    let config = tls::client_config(Some(&Identity::bare(&key(seed))), Some(key(0).public()));
    let stream = pipes.connect("a").await.unwrap();
    let mut stream = TlsConnector::from(config).connect("a".try_into().unwrap(), stream).await.unwrap();
    stream.write_all(&frame::greeting(Kind::Client)).await.unwrap();
    stream.read_exact(&mut [0; GREETING_BYTES]).await.unwrap();
    let mut client = Client::over(Box::new(stream));
    client.send(0, Request::Hello(Hello::default())).await;
    client
}

/// How many of `count` pings are answered.
async fn pongs(pipes: &Pipes, seed: u8, count: u64, pause: Duration) -> u64 {
    let mut client = call(pipes, seed).await;
    assert!(matches!(client.next().await, Some((0, Response::Welcome(_)))));
    for number in 0..count {
        client.send(0, Request::Ping(number)).await;
        if client.next().await != Some((0, Response::Pong(number))) {
            return number;
        }
        sleep(pause).await;
    }
    count
}

#[tokio::test(start_paused = true)]
async fn a_stranger_has_little_time_and_few_bytes() {
    let (pipes, _running) = secured().await;
    let (pause, in_time) = (Duration::from_millis(700), STRANGER_TIME.as_millis() as u64 / 700 + 1);
    assert_eq!(pongs(&pipes, STRANGER, 100, pause).await, in_time);
    assert_eq!(pongs(&pipes, USER, 100, pause).await, 100);

    let many = (STRANGER_BYTES / frame::HEADER_BYTES) as u64;
    assert!(pongs(&pipes, STRANGER, many, Duration::ZERO).await < many);
    assert_eq!(pongs(&pipes, USER, many, Duration::ZERO).await, many);
}

#[tokio::test(start_paused = true)]
async fn a_stranger_gets_no_room_for_a_large_frame() {
    let (pipes, _running) = secured().await;
    let (mut client, began) = (call(&pipes, STRANGER).await, Instant::now());
    client.next().await;
    client.1.write_all(&(MAX_FRAME_BYTES as u32).to_le_bytes()).await.unwrap();
    assert_eq!(client.failure(0).await.code, Code::Denied);
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn strangers_are_few_and_do_not_crowd_out_users() {
    let (pipes, running) = secured().await;
    let _others = running.server.strangers.acquire_many(MAX_STRANGERS as u32).await.unwrap();
    assert_eq!(call(&pipes, STRANGER).await.failure(0).await.code, Code::Unavailable);
    assert_eq!(pongs(&pipes, USER, 1, Duration::ZERO).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_stalls_is_ended() {
    let (pipes, _running) = secured().await;
    let (mut stream, began) = (pipes.connect("a").await.unwrap(), Instant::now());
    stream.write_all(&[tls::FIRST_BYTE]).await.unwrap();
    stream.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(began.elapsed(), HANDSHAKE_TIME);
}
