//! What is asked of every decoder: it takes what is valid, and nothing makes it panic or take much
//! memory. A test program that includes this counts its allocations.

#[path = "garble.rs"]
pub mod garble;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use restante_protocol::codec;
use restante_protocol::limits::MAX_FRAME_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const CASES: u32 = 4096;
/// For an input of a few kilobytes. A reader makes room for one frame, and serde for 1 MiB a list.
const MAX_MEMORY: u64 = 2 * MAX_FRAME_BYTES as u64;

/// `read` says whether it accepts its input. It must accept each sample, and refuse something.
pub fn survives(samples: &[Vec<u8>], cases: u32, read: impl Fn(&[u8]) -> bool) {
    for sample in samples {
        assert!(read(sample), "a valid sample is refused: {}", sample.escape_ascii());
    }
    let has_refused = std::cell::Cell::new(false);
    garble::for_each(samples, cases, |input| {
        let mut outcome = Ok(true);
        // The counter does not survive being unwound through.
        let used = allocation_counter::measure(|| outcome = catch_unwind(AssertUnwindSafe(|| read(input))));
        if !outcome.unwrap_or_else(|panic| resume_unwind(panic)) {
            has_refused.set(true);
        }
        assert!(used.bytes_max <= MAX_MEMORY, "{} bytes of input took {}", input.len(), used.bytes_max);
    });
    assert!(has_refused.get(), "nothing was refused");
}

/// The same for a type's binary encoding. Whatever it decodes must also survive a round trip.
pub fn round_trips<T: Serialize + DeserializeOwned>(values: &[T]) {
    let again = |bytes: &[u8]| codec::decode::<T>(&bytes.to_vec().into()).ok().map(|it| codec::encode(&it));
    let samples: Vec<_> = values.iter().map(codec::encode).collect();
    samples.iter().for_each(|sample| assert_eq!(again(sample).as_ref(), Some(sample)));
    survives(&samples, CASES, |input| {
        again(input).inspect(|bytes| assert_eq!(again(bytes).as_ref(), Some(bytes))).is_some()
    });
}
