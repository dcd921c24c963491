//! The client against repositories in memory, whose answers each test writes out.
//!
//! Time is simulated, so timeouts and pacing are exact and cost nothing.

mod calls;
mod connecting;
mod publisher;
mod reader;
mod script;
mod steering;
mod subscriber;
