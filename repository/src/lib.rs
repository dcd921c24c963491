//! The Restante server, as a library.

// Lifted once the modules are wired together.
#![allow(dead_code, unused_imports)]

mod bundle;
mod catalog;
mod cluster;
mod config;
mod consensus;
#[cfg(test)]
#[path = "../../protocol/tests/support/decoders.rs"]
mod decoders;
mod delivery;
mod gateway;
mod host;
mod ids;
mod index;
mod limits;
mod peer;
mod ranges;
mod repository;
#[doc(hidden)]
pub mod simulation;
mod storage;
mod topic;
mod trust;

pub use config::Config;
pub use repository::{Repository, StartError};
