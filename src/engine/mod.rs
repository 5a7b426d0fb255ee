//! The one core that decides, and the driver that carries its decisions out on real servers.
//!
//! The daemon, `binsweep replay`, `binsweep purge`, `binsweep audit` and the simulation all run the
//! same `Core`. All but the last put the same `Driver` around it.

mod commons;
mod core;
mod driver;
pub mod errand;
mod filters;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod one_off;
mod polls;
pub mod shadow;
#[cfg(test)]
mod simulation;
mod tasks;
pub mod workers;

pub use self::commons::Commons;
pub use self::core::{Core, Event, News, StreamState};
pub use self::driver::{Driver, schedule_settings};
pub use self::tasks::{Stopped, Tasks};

/// Whether the caches and the state are really changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Real,
    /// Prints what would be done, and touches no cache and no state.
    Dry {
        json: bool,
    },
    /// The same, and prints nothing.
    Shadow,
}
