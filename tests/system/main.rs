//! Tests of the whole system: the real binary, as repositories and as their clients.

mod access;
mod administration;
mod audit;
mod damage;
mod exec;
mod full_disk;
mod harness;
mod local;
mod membership;
mod out_file;
mod placement;
mod promises;
mod protocol;
mod publishing;
mod replaying;
mod retention;
mod returning;
mod securing;
mod serving;
mod signed;
mod steering;
mod subjects;
mod subscribing;
mod subscriptions;
mod trail;
mod usage;
