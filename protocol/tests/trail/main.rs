//! The trail: its bytes stay the same, and the verifier accepts honest trails and no others.

mod author;
mod content;
mod forgery;
mod golden;
mod merkle;
mod proofs;
mod tampering;
mod voters;
