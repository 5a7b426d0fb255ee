//! The processor time that each program takes while a clock runs.

use std::time::{Duration, Instant};

/// The processes of the follower, of MySQL, of Redis and of the benchmark itself.
pub type Processes = [Vec<u32>; 4];
pub const PROGRAMS: [&str; 4] = ["itself", "MySQL", "Redis", "bench"];

pub struct Stopwatch<'a> {
    processes: &'a Processes,
    began: Instant,
    used: [Duration; 4],
}

#[derive(Clone, Copy)]
pub struct Run {
    pub time: Duration,
    /// In the order of `PROGRAMS`, with the kernel's work for each.
    pub cpu: [Duration; 4],
}

impl<'a> Stopwatch<'a> {
    pub fn start(processes: &'a Processes, began: Instant) -> Self {
        Self { processes, began, used: used(processes) }
    }

    pub fn read(&self) -> Run {
        let (time, used) = (self.began.elapsed(), used(self.processes));
        Run { time, cpu: std::array::from_fn(|index| used[index] - self.used[index]) }
    }
}

impl Run {
    /// The one whose time is the median.
    pub fn median(mut runs: Vec<Self>) -> Self {
        runs.sort_by_key(|run| run.time);
        runs[runs.len() / 2]
    }
}

fn used(processes: &Processes) -> [Duration; 4] {
    processes.each_ref().map(|ids| ids.iter().copied().map(used_by).sum())
}

/// `/proc` counts in steps of 10 ms, which is a tenth of the shortest run.
fn used_by(process: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the variable that it is given.
    unsafe {
        assert_eq!(libc::clock_getcpuclockid(process as libc::pid_t, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
