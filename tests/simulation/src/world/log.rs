//! The log of a run, with the world's time and the running process in each line.

use std::cell::RefCell;
use std::fmt;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::Time;

thread_local! {
    static PLACE: RefCell<(Time, String)> = const { RefCell::new((0, String::new())) };
}

pub(super) fn enter(now: Time, process: &str) {
    PLACE.with_borrow_mut(|(time, name)| {
        *time = now;
        process.clone_into(name);
    });
}

/// When and where the world is.
pub fn place() -> String {
    PLACE.with_borrow(|(time, name)| format!("{:4}.{:03} {name:<8}", time / 1000, time % 1000))
}

/// `filter` is a level, or a list such as `restante=debug,simulation=info`.
pub fn show(filter: &str) {
    let targets: Targets = filter.parse().expect("LOG is a level, or a list of TARGET=LEVEL");
    let stamp: fn(&mut Writer<'_>) -> fmt::Result = |out| out.write_str(&place());
    let lines = tracing_subscriber::fmt::layer().with_timer(stamp).with_target(false);
    tracing_subscriber::registry().with(lines).with(targets).init();
}
