//! Real servers for tests and benchmarks: private, on loopback, and gone when dropped.

// Each test binary uses its own part of this.
#![allow(dead_code)]

pub mod certificates;
pub mod client;
pub mod cluster;
pub mod daemon;
pub mod groups;
pub mod memcached;
pub mod mysql;
pub mod process;
pub mod proxy;
pub mod python;
pub mod rabbitmq;
pub mod redis;
pub mod secured;
pub mod shop;
pub mod store;
pub mod writer;

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_within(PATIENCE, what, condition);
}

#[track_caller]
pub fn wait_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < limit, "gave up waiting until {what}");
        // A long wait asks less often, since the asking takes the cores from what it waits for.
        let [shortest, longest] = [10, 100].map(Duration::from_millis);
        std::thread::sleep((began.elapsed() / 8).clamp(shortest, longest));
    }
}

/// For a test that does not apply to the server under test.
pub fn skip(why: &str) {
    skip_named(std::thread::current().name().unwrap(), why);
}

/// Adds a line to the file that `scripts/test` counts skips from, or else prints it.
pub fn skip_named(name: &str, why: &str) {
    let line = format!("{}\t{name}\t{why}\n", *mysql::VERSION);
    match std::env::var_os("BINSWEEP_TEST_SKIPS") {
        Some(path) => File::options().append(true).open(path).unwrap().write_all(line.as_bytes()),
        // The test harness would hide what `eprintln!` prints.
        None => write!(std::io::stderr(), "skipped on {line}"),
    }
    .unwrap();
}

/// Checks that something stays true, which no condition can be waited for.
#[track_caller]
pub fn holds_for(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        assert!(condition(), "it stopped being true that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
