use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Cli, Cluster, DEADLINE, Process, Signal, assert_same_lines, numbered};

const LINES_PER_TICK: u64 = 10;
const TICK: Duration = Duration::from_millis(10);

/// A line of 1,000 bytes for each number.
pub fn padded(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|number| format!("{number:0999}\n")).collect()
}

/// A publisher that keeps counting on an empty topic, and a subscriber that follows it.
pub struct Load {
    subscriber: Process,
    stop: SyncSender<()>,
    publisher: JoinHandle<u64>,
}

impl Load {
    pub fn start(cluster: &Cluster, topic: &str) -> Self {
        Self::of(cluster.cli(&format!("pub {topic}")), cluster.cli(&format!("sub {topic} --as load")))
    }

    pub fn of(publisher: Cli, subscriber: Cli) -> Self {
        let spawn = |command: Cli| command.arg(format!("--timeout={}s", DEADLINE.as_secs())).spawn();
        let (mut publisher, (stop, stopped)) = (spawn(publisher.open_stdin()), sync_channel(0));
        let publisher = std::thread::spawn(move || {
            let mut fed = 0;
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                publisher.feed(numbered(fed + 1..=fed + LINES_PER_TICK));
                fed += LINES_PER_TICK;
            }
            publisher.wait().ok();
            fed
        });
        let mut load = Self { subscriber: spawn(subscriber), stop, publisher };
        load.advance();
        load
    }

    /// Waits until the subscriber has some more events.
    #[track_caller]
    pub fn advance(&mut self) {
        let received = self.subscriber.stdout().lines().count();
        self.subscriber.wait_for_lines(received + 20 * LINES_PER_TICK as usize);
    }

    /// Ends both. The subscriber must have had each line once and in order. Returns the lines.
    #[track_caller]
    pub fn finish(mut self) -> String {
        self.advance();
        drop(self.stop);
        let published = self.publisher.join().unwrap();
        self.subscriber.wait_for_lines(published as usize);
        self.subscriber.signal(Signal::TERM);
        let received = self.subscriber.wait().ok().stdout;
        assert_same_lines(&received, &numbered(1..=published));
        received
    }
}
