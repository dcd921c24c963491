//! The trail: its bytes stay the same, and the verifier accepts honest trails and no others.

mod author;
mod content;
#[path = "../support/decoders.rs"]
mod decoders;
mod forgery;
mod garbled;
mod golden;
mod merkle;
mod proofs;
mod tampering;
mod untrusted;
mod voters;
