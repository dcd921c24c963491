//! Takes the operating system's randomness away from this test program.
//!
//! Hash maps, uuids, openraft, and the order in which tokio polls a `select!` or wakes a `watch`
//! all begin from the C library's `getrandom`. Tokio has no stable way to be seeded, and the
//! standard library looks this symbol up so that a program can replace it.

use std::cell::Cell;

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
}

/// Call it first in a new thread of a new process: tokio also counts its runtimes.
pub fn seed(seed: u64) {
    STATE.set(seed);
    fastrand::seed(seed);
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    let mut random = fastrand::Rng::with_seed(STATE.get());
    for offset in 0..length {
        // SAFETY: the caller passes a buffer of `length` bytes.
        unsafe { buffer.add(offset).write(random.u8(..)) };
    }
    STATE.set(random.get_seed());
    length as isize
}
