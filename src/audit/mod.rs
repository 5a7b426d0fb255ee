//! Looks into the caches as a client would, to prove the rules right or wrong. `docs/audit.md` has
//! the method.
//!
//! - A `census` lists the keys' names, sorts them into `shapes`, and finds `spelling` mistakes.
//! - A `sweep` also pairs each key with its rows, through its `family`. It flattens the value into
//!   `contents`, which a `panel` of witnesses compares with the rows. A key that they suspect gets
//!   a `second_look`.
//! - `learn` tries the same pairing with rules of its own making, and keeps those that have witnesses.
//!
//! No cached value and no row's value leaves this module.

mod board;
mod census;
pub mod contents;
mod family;
mod inspector;
pub mod learn;
mod panel;
mod second_look;
mod shapes;
mod sources;
mod spelling;
mod sweep;
mod templates;
pub mod watch;
mod watchlist;

pub use self::board::{Board, KeyVerdict, StaleKey, Tally, Verdict};
pub use self::census::{Census, list_shapes, take_census};
pub use self::inspector::Inspector;
pub use self::shapes::Shape;
pub use self::sources::Sources;
pub use self::sweep::{Auditor, Scope};
pub use self::watchlist::Watchlist;
use crate::cache;
use crate::source::{SourceSettings, client};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the source: {0}")]
    Source(#[from] client::Error),
    /// The same, where it is known which of the sources has failed.
    #[error("source {0}: {1}")]
    SourceAt(String, client::Error),
    #[error("the cache: {0}")]
    Cache(#[from] cache::Error),
}

impl Error {
    fn at(source: &SourceSettings) -> impl Fn(client::Error) -> Self {
        |error| Self::SourceAt(source.endpoint.to_string(), error)
    }

    /// The source's own words can quote a query, which holds values from keys.
    pub fn without_values(&self) -> String {
        match self {
            Self::Source(error @ client::Error::Refused { code, .. }) if !error.is_denied() => {
                format!("the source gave error {code}")
            }
            Self::SourceAt(address, error @ client::Error::Refused { code, .. })
                if !error.is_denied() =>
            {
                format!("source {address} gave error {code}")
            }
            other => other.to_string(),
        }
    }

    pub fn fix(&self) -> &'static str {
        match self {
            Self::Cache(cache::Error::Refused(..)) => {
                "check the login, and give the cache's account the commands that docs/caches.md lists for the audit"
            }
            Self::Cache(_) => "check the URL, the login and `tls`, and that the server is running",
            Self::Source(_) | Self::SourceAt(..) => "see what `binsweep check` says of it",
        }
    }
}

/// It is the same in every process of one build, so samples that are drawn by it repeat.
fn hash(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), value)
}
