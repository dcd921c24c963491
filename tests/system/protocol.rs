//! A repository answers bad bytes with their cause, hangs up, and goes on serving others.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use bytes::BytesMut;
use restante_protocol::frame::{self, GREETING_BYTES, Kind};
use restante_protocol::wire::{Channel, Hello, Request, Response};
use restante_protocol::{Code, Failure};

use crate::harness::{Cluster, DEADLINE, wait_until};

/// Sends `bytes`, and returns the repository's greeting and all that follows until it hangs up.
fn exchange(cluster: &Cluster, bytes: &[u8]) -> ([u8; GREETING_BYTES], BytesMut) {
    let mut stream = TcpStream::connect(cluster.address("a")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(bytes).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    let (greeting, frames) = answer.split_first_chunk().expect("a greeting");
    (*greeting, frames.into())
}

/// The failure that ends a connection on which `bad` follows a proper opening.
fn failure_after(cluster: &Cluster, bad: &[u8]) -> Failure {
    let mut bytes = frame::greeting(Kind::Client).to_vec();
    frame::encode(&(0 as Channel, Request::Hello(Hello::default())), &mut bytes).unwrap();
    last_failure(exchange(cluster, &[&bytes, bad].concat()).1)
}

fn last_failure(mut frames: BytesMut) -> Failure {
    match std::iter::from_fn(|| frame::decode::<(Channel, Response)>(&mut frames).unwrap()).last() {
        Some((0, Response::Failed(failure))) => failure,
        other => panic!("the connection ended with {other:?}"),
    }
}

#[test]
fn a_garbled_or_oversized_frame_ends_only_its_connection() {
    let cluster = Cluster::with_orders(1);
    let mut publisher = cluster.cli("pub orders --json").open_stdin().spawn();
    publisher.feed("before\n");
    publisher.wait_for_lines(1);

    let (mut flipped, mut meaningless) = (Vec::new(), Vec::new());
    frame::encode(&(0 as Channel, Request::Ping(1)), &mut flipped).unwrap();
    *flipped.last_mut().unwrap() ^= 1;
    frame::encode(&(0 as Channel, u32::MAX), &mut meaningless).unwrap();
    for (bad, code, words) in [
        (&flipped[..], Code::Protocol, "checksum"),
        (&meaningless[..], Code::Protocol, "garbled"),
        (&[0xff; 8][..], Code::OverLimit, "at most 4194304 bytes"),
    ] {
        let failure = failure_after(&cluster, bad);
        assert!(failure.code == code && failure.message.contains(words), "{failure:?}");
    }

    publisher.feed("after\n");
    publisher.wait().ok();
    assert_eq!(cluster.cli("replay orders").ok().stdout, "before\nafter\n");
}

fn greeting_of_version_99() -> [u8; GREETING_BYTES] {
    let mut greeting = frame::greeting(Kind::Client);
    greeting[5..].copy_from_slice(&[99, 0, 99, 0]);
    greeting
}

#[test]
fn a_client_of_another_version_is_told_the_repositorys() {
    let cluster = Cluster::with_orders(1);
    let (greeting, frames) = exchange(&cluster, &greeting_of_version_99());
    assert_eq!(frame::negotiate(&greeting).unwrap().1, 1);
    assert!(last_failure(frames).message.contains("protocol versions 99 to 99"));
    cluster.cli("pub orders text").ok();
}

#[test]
fn a_repository_of_another_version_is_named_by_the_command() {
    let (cluster, listener) = (Cluster::empty(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = cluster.cli(&format!("topic ls -s {}", listener.local_addr().unwrap())).spawn();
    listener.set_nonblocking(true).unwrap();
    let mut callers = Vec::new();
    wait_until("the command's end", || {
        if let Ok((mut caller, _)) = listener.accept() {
            caller.write_all(&greeting_of_version_99()).unwrap();
            callers.push(caller);
        }
        !command.is_running()
    });
    command.wait().failed(1, "protocol versions 99 to 99");
}
