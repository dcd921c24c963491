//! Tests of the whole system: the real binary, as repositories and as their clients.

#[allow(dead_code, unused_imports, reason = "the tests here need only a part of it")]
mod harness;
mod usage;
