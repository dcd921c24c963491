//! The Restante server, as a library.

// Lifted once the modules are wired together.
#![allow(dead_code, unused_imports)]

mod bundle;
mod config;
mod delivery;
mod gateway;
mod host;
mod ids;
mod index;
mod limits;
mod ranges;
mod repository;
mod storage;
mod topic;

pub use config::Config;
pub use repository::{Repository, StartError};
