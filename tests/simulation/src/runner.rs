//! Runs a test once for each seed, on all cores, and says how to replay a seed that fails.
//!
//! Each run is a process of its own, started from this program, so that no run can affect another.

use std::env;
use std::ops::Range;
use std::process::{Command, Stdio, exit};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::world::{entropy, log};

/// Holds the seed in a process that makes one run.
const RUN: &str = "RESTANTE_SIMULATION_RUN";
const PASSED: &str = "passed with trace ";
/// Real time after which a run is taken to spin.
const WATCHDOG: Duration = Duration::from_secs(600);
const STACK_BYTES: usize = 32 << 20;

pub type Scenario = fn(Rng) -> Cluster;

/// Runs the calling test's `scenario` for the seeds in `SEEDS`, or else for `default`.
pub fn run(default: Range<u64>, scenario: Scenario) {
    let seeds =
        env::var("SEEDS").map_or(default, |text| parse(&text).expect("SEEDS is a number, or FIRST..END"));
    let outcomes = outcomes(seeds.collect(), scenario);
    let failed = outcomes.iter().filter(|outcome| outcome.is_none()).count();
    assert!(!outcomes.is_empty() && failed == 0, "{failed} of {} seeds failed", outcomes.len());
    println!("{} seeds passed", outcomes.len());
}

fn parse(text: &str) -> Option<Range<u64>> {
    match text.split_once("..") {
        Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
        None => text.parse().ok().map(|seed: u64| seed..seed + 1),
    }
}

/// The trace of each seed that passed. The calling test is started again for each, and must come here first.
pub fn outcomes(seeds: Vec<u64>, scenario: Scenario) -> Vec<Option<String>> {
    if let Ok(seed) = env::var(RUN) {
        run_here(seed.parse().expect("it is a seed"), scenario);
    }
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    let (outcomes, left) = (Mutex::new(vec![None; seeds.len()]), Mutex::new(seeds.into_iter().enumerate()));
    let work = || {
        while let Some((index, seed)) = { left.lock().next() } {
            let outcome = run_apart(&test, seed);
            outcomes.lock()[index] = outcome;
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    outcomes.into_inner()
}

fn run_apart(test: &str, seed: u64) -> Option<String> {
    let mut command = Command::new(env::current_exe().expect("this program has a path"));
    command.args(["--exact", test, "--include-ignored", "--nocapture", "--quiet"]).env(RUN, seed.to_string());
    let log = if env::var_os("LOG").is_some() { Stdio::inherit() } else { Stdio::null() };
    let output = command.stdout(log).output().expect("this program can be started");
    let text = String::from_utf8_lossy(&output.stderr);
    let trace = text.lines().find_map(|line| line.strip_prefix(PASSED)).filter(|_| output.status.success());
    if trace.is_none() {
        println!(
            "seed {seed} failed ({}): {}\n  replay: SEEDS={seed} LOG=restante=debug,simulation=info \
             cargo test {}-p restante-simulation -- --exact {test}",
            output.status,
            text.trim(),
            if cfg!(debug_assertions) { "" } else { "--release " },
        );
    }
    trace.map(str::to_owned)
}

fn run_here(seed: u64, scenario: Scenario) -> ! {
    // Tokio would let the run go on after a panic in a task.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("at {} {panic}", log::place().trim_start());
        exit(1);
    }));
    env::var("LOG").iter().for_each(|filter| log::show(filter));
    let (done, result) = mpsc::sync_channel(1);
    let run = move || {
        entropy::seed(seed);
        let cluster = scenario(Rng::with_seed(seed));
        let tallies: Vec<_> = cluster.workloads.iter().map(|workload| workload.tally()).collect();
        tracing::info!("{tallies:?}");
        done.send(cluster.network.trace()).ok();
    };
    thread::Builder::new().stack_size(STACK_BYTES).spawn(run).expect("a thread can be started");
    let trace = result.recv_timeout(WATCHDOG).expect("the run ends");
    eprintln!("{PASSED}{trace:016x}");
    exit(0)
}
