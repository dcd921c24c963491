//! The bytes of the native protocol: they stay the same, and no input makes a decoder panic.

mod batch;
mod frame;
mod golden;
mod samples;
