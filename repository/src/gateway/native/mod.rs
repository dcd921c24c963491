//! The native protocol, over any byte stream.

mod connection;
mod frames;
mod probation;
mod relay;
mod server;
#[cfg(test)]
mod tests;
mod writer;

pub(super) use relay::Relay;
pub(super) use server::{Backend, Server};
