//! The one clock that every stage reads.
//!
//! It starts at the wall clock and then never steps, so a deadline cannot be moved by an
//! adjustment, yet a time still means something to the process that reads a parked message.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// The wall clock and the steady clock, as they were when either was first needed.
static START: LazyLock<(Time, Instant)> = LazyLock::new(|| {
    (Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now())
});

/// Microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        START.0 + START.1.elapsed()
    }

    /// The same moment on the clock that the store reads. An earlier one counts as the start.
    pub fn instant(self) -> Instant {
        START.1 + self.since(START.0)
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// In UTC, to the millisecond, as in RFC 3339.
#[cfg(feature = "daemon")]
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time =
            i64::try_from(self.0).ok().and_then(|it| jiff::Timestamp::from_microsecond(it).ok());
        write!(f, "{:.3}", time.unwrap_or(jiff::Timestamp::MAX))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// How far a source's clock is ahead of one process's, in microseconds. Processes may disagree on the
/// time, so one that hands a time to another goes by the source's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Offset {
    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// Zero, which stands for a time that is not known, stays zero. So it does in `to_own`.
    pub fn to_source(self, own: Time) -> Time {
        if own == Time(0) { own } else { Time(own.0.saturating_add_signed(self.0)) }
    }

    pub fn to_own(self, sources: Time) -> Time {
        Self(self.0.saturating_neg()).to_source(sources)
    }
}

/// Ticks at once and then after each `period`. Ticks that were missed are not made up for.
pub fn every(period: Duration) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval(period);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks
}

/// The pause before the next attempt, after `failures` in a row. Every in-process retry uses it.
pub fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(25) * (1 << failures.min(6))).min(Duration::from_secs(1))
}
