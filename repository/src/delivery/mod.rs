//! Sessions: publishers, subscribers and reads.

pub(crate) mod channel;
