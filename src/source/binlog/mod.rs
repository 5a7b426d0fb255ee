//! The stream: events, rows and statements turned into changes, and those into batches.
//!
//! Nothing is skipped. Every event gives exact keys, is listed as harmless, or is reported as
//! unknown keys.

pub mod cascade;
pub mod context;
mod event;
mod failover;
pub mod fallout;
mod filters;
mod follow;
mod former_rows;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gather;
mod input;
mod inspection;
mod migrations;
mod patrol;
mod patterns;
mod plan;
mod reader;
mod recent;
mod replay;
mod resume;
mod rows;
mod schema;
mod seek;
mod shape;
mod statement;
mod survey;
mod table_map;
mod tracker;
mod trail;
mod value;
mod watchdog;
mod xa;

pub use self::follow::{Follower, StreamInputs, StreamStart};
pub use self::replay::replay;
pub use self::resume::{created, log_end};
pub use self::seek::Stretch;
pub use self::survey::{Known, Survey};
pub use self::trail::{Fate, TrailedChange};
use crate::base::time::Offset;
use crate::model::position::RequiredPosition;
use crate::model::problem::Finding;
use crate::model::witness::Witness;
use crate::model::work::Batch;
use crate::rules::Rules;

/// All that a stream sends, in the order in which it happens.
pub enum StreamEvent {
    Connected {
        /// Where the source's log ended at that moment.
        end: RequiredPosition,
        /// The log is not the one that was being read, so older positions mean nothing in it.
        new_history: bool,
        /// The rules that every later batch is made by.
        rules: Rules,
        offset: Offset,
    },
    Batch(Box<Batch>),
    /// All that is now known to be wrong with the rules' tables. It replaces the last such list.
    Surveyed(Vec<Finding>),
    /// A risk that one event has shown. It stands until the user dismisses it.
    Warned(Finding),
    /// It replaces the last witness. Any purge that the last one asked for has come before it.
    Witnessed(Witness),
    /// The connection has failed for this reason, and the stream will connect again.
    Disconnected(String),
    /// A replay has sent all that it had to read. Nothing else says so: a stream that merely falls
    /// silent has not finished.
    Finished,
}
