//! Administration: each call of the protocol as a method.

mod access;
mod cluster;
mod security;
mod subscription;
mod topic;

pub use cluster::AddTopic;
pub use subscription::{DeadLetter, Subscription};
