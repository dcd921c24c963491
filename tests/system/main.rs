//! Tests of the whole system: the real binary, as repositories and as their clients.

pub mod harness;
mod usage;
