//! Tests of the whole system: the real binary, as repositories and as their clients.

mod access;
mod administration;
mod audit;
mod exec;
mod harness;
mod local;
mod out_file;
mod promises;
mod protocol;
mod publishing;
mod securing;
mod serving;
mod signed;
mod subscribing;
mod subscriptions;
mod trail;
mod usage;
