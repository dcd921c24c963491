//! Arbitrary and damaged input, for what a client or a user can send.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use restante_protocol::batch::Batch;
use restante_protocol::limits::MAX_FRAME_BYTES;
use restante_protocol::wire::{Item, Response};
use restante_protocol::{
    BearerToken, Event, Filter, Grantee, JoinToken, Name, PublicKey, SecretKey, codec, frame,
};

use crate::decoders::{CASES, round_trips, survives};
use crate::{samples, untrusted};

#[test]
fn frames_and_their_bodies() {
    let requests = samples::requests().into_iter().map(|request| codec::encode(&(1u32, request)));
    let responses = samples::responses().into_iter().map(|response| codec::encode(&(1u32, response)));
    survives(&Vec::from_iter(requests.chain(responses)), CASES, untrusted::frames);

    let mut stream = Vec::new();
    for request in &samples::requests()[..8] {
        frame::encode(&(1u32, request), &mut stream).unwrap();
    }
    frame::Numbering::default().stamp(&mut stream);
    survives(&[stream], CASES / 4, untrusted::frames);
}

#[test]
fn requests_and_responses() {
    round_trips(&samples::requests());
    round_trips(&samples::responses());
}

#[test]
fn a_run_with_the_largest_counter_can_be_sliced() {
    let mut deliveries = samples::responses().into_iter().filter_map(|response| match response {
        Response::Deliver(deliver) => Some(deliver),
        _ => None,
    });
    let mut deliver = deliveries.next().unwrap();
    if let Some(Item::Events { run, .. }) = deliver.items.last_mut() {
        run.counter = u64::MAX;
    }
    assert!(untrusted::frames(&codec::encode(&(1u32, Response::Deliver(deliver)))));
}

#[test]
fn batches() {
    let mut full = Event::from("hi").with_subject("a/b").with_header("k", "v").with_id("x");
    (full.priority, full.ttl) = (5, Some(Duration::from_millis(300)));
    let plain = [Event::from("one"), Event::from(""), Event::from("é").with_subject("é")];
    let batches = [Batch::from_iter([&full]), Batch::from_iter(&plain)];
    survives(&batches.map(|batch| batch.as_bytes().to_vec()), CASES, untrusted::batch);
}

#[test]
fn a_length_cannot_claim_far_more_than_its_input_holds() {
    for size in [16, MAX_FRAME_BYTES + 1] {
        for claim in [17 * size as u64 + 1024, 1 << 60] {
            let mut bytes = codec::encode(&claim);
            bytes.resize(size, 0);
            let bytes = bytes.into();
            let used = allocation_counter::measure(|| assert!(codec::decode::<String>(&bytes).is_err()));
            assert!(used.bytes_max < 1024, "a claim of {claim} in {size} bytes took {}", used.bytes_max);
        }
    }
}

#[test]
fn the_densest_encoding_is_within_what_may_be_claimed() {
    let zeros = vec![0u128; 10_000];
    assert_eq!(codec::decode::<Vec<u128>>(&codec::encode(&zeros).into()).unwrap(), zeros);
}

fn text<T: FromStr + Display>(sample: impl Display) {
    let again = |text: &str| text.parse::<T>().ok().map(|value| value.to_string());
    let sample = sample.to_string();
    assert_eq!(again(&sample).as_ref(), Some(&sample));
    survives(&[sample.into()], CASES / 4, |input| {
        again(&String::from_utf8_lossy(input))
            .inspect(|text| assert_eq!(again(text).as_ref(), Some(text)))
            .is_some()
    });
}

#[test]
fn names_keys_and_tokens() {
    let secret = SecretKey::from_seed(&[1; 32]);
    text::<Name>("till-7");
    text::<Filter>("eu/+/paris/#");
    text::<Grantee>("alice");
    text::<PublicKey>(secret.public());
    text::<JoinToken>(JoinToken::from_secret([2; 32]));
    text::<BearerToken>(BearerToken::from_secret([3; 32]));
    assert_eq!(SecretKey::from_pkcs8(&secret.to_pkcs8()).unwrap().public(), secret.public());
    survives(&[secret.to_pkcs8()], CASES / 4, |input| SecretKey::from_pkcs8(input).is_some());
}
