//! Processes that take turns in one thread, on one clock.
//!
//! Each process is a tokio runtime with a paused clock, so a crash drops all its tasks at once and
//! a pause stops them all. The world moves from one millisecond in which something is due to the
//! next. There it sets a process's clock, and runs it until it is idle. A runtime does not tell
//! when its next timer is due, so processes are also run now and then, and timers fire a little late.

pub mod entropy;
pub mod log;
pub mod network;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::Instant;

/// Milliseconds since the world began.
pub type Time = u64;
/// A machine, which runs at most one process at a time.
pub type Host = usize;

/// How late a timer can be: the first just after a process had input, the second once it is quiet.
const TIMER_SLACK: (Time, Time) = (8, 100);

/// The clock, and when each host has input.
#[derive(Clone, Default)]
pub struct Agenda(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    now: Time,
    due: BTreeMap<Time, Vec<(Host, Option<Waker>)>>,
}

impl Agenda {
    pub fn now(&self) -> Time {
        self.0.lock().now
    }

    /// Runs `host` at `time`, or in the next millisecond if that is later.
    pub fn wake(&self, host: Host, time: Time, waker: Option<Waker>) {
        let mut entries = self.0.lock();
        let time = time.max(entries.now + 1);
        entries.due.entry(time).or_default().push((host, waker));
    }

    /// Moves the clock to the next entry, but not beyond `limit`.
    fn advance(&self, limit: Time) -> Vec<(Host, Option<Waker>)> {
        let mut entries = self.0.lock();
        let now = entries.due.keys().next().map_or(limit, |first| limit.min(*first)).max(entries.now + 1);
        entries.now = now;
        entries.due.remove(&now).unwrap_or_default()
    }
}

struct Process {
    name: String,
    runtime: Runtime,
    /// One moment on its own clock and on the world's.
    origin: (Instant, Time),
    last_input: Time,
    next_turn: Time,
    is_paused: bool,
}

#[derive(Default)]
pub struct World {
    pub agenda: Agenda,
    processes: BTreeMap<Host, Process>,
}

impl World {
    pub fn start(&mut self, host: Host, name: &str) {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime");
        let now = self.agenda.now();
        let origin = (runtime.block_on(async { Instant::now() }), now);
        let process =
            Process { name: name.into(), runtime, origin, last_input: now, next_turn: now, is_paused: false };
        assert!(self.processes.insert(host, process).is_none(), "{name} is running already");
    }

    pub fn is_running(&self, host: Host) -> bool {
        self.processes.contains_key(&host)
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        host: Host,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.agenda.wake(host, 0, None);
        self.processes[&host].runtime.spawn(task)
    }

    pub fn kill(&mut self, host: Host) {
        self.processes.remove(&host);
    }

    pub fn set_paused(&mut self, host: Host, is_paused: bool) {
        self.processes.get_mut(&host).into_iter().for_each(|process| process.is_paused = is_paused);
    }

    /// Runs the next millisecond in which anything is due, but none beyond `limit`.
    pub fn step(&mut self, limit: Time) {
        let awake = self.processes.values().filter(|process| !process.is_paused);
        let inputs = self.agenda.advance(awake.map(|process| process.next_turn).fold(limit, Time::min));
        let now = self.agenda.now();
        for (host, waker) in inputs {
            waker.into_iter().for_each(Waker::wake);
            if let Some(process) = self.processes.get_mut(&host) {
                (process.last_input, process.next_turn) = (now, now);
            }
        }
        for process in self.processes.values_mut().filter(|it| !it.is_paused && it.next_turn <= now) {
            log::enter(now, &process.name);
            let time = process.origin.0 + Duration::from_millis(now - process.origin.1);
            process.runtime.block_on(async {
                tokio::time::advance(time - Instant::now()).await;
                // A paused clock moves on only when every task is waiting.
                tokio::time::sleep(Duration::from_millis(1)).await;
            });
            process.next_turn = now + (2 * (now - process.last_input)).clamp(TIMER_SLACK.0, TIMER_SLACK.1);
        }
        log::enter(now, "world");
    }
}
