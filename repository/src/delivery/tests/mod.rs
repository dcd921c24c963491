//! Sessions on a running repository, frame by frame.

mod calls;
mod client;
mod publishing;
mod reading;
mod signed;
mod subscribing;
