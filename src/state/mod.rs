//! Where the checkpoint is kept. A checkpoint that cannot be read is an error, never a fresh start.

mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod heritage;
mod links;
mod settings;
mod sidecar;
pub mod stored;
mod table;

use std::io;
use std::path::PathBuf;

pub use self::file::{StateFile, try_writing};
pub use self::heritage::{Claimant, Heir};
pub use self::links::Links;
pub use self::settings::{Place, StateSettings, StateTable, with_source};
pub use self::sidecar::Sidecar;
use self::stored::Unreadable;
pub use self::table::{Leadership, Row, definition};
use crate::schedule::Checkpoint;
use crate::source::client;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the checkpoint file {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("the checkpoint file {path} is locked: another binsweep is using it")]
    Locked { path: PathBuf },
    #[error("the checkpoint in {place} {cause}")]
    Unreadable { place: String, cause: Unreadable },
    #[error("the list in {place} {cause}")]
    Sidecar { place: String, cause: Unreadable },
    #[error("another process keeps changing the list \"{0}\"")]
    Busy(&'static str),
    #[error("cannot use {place}: {cause}")]
    Table { place: String, cause: client::Error },
    #[error(
        "the checkpoint file {path} is not behind the state table's, so moving it there could skip changes"
    )]
    Ahead { path: PathBuf },
    #[error("there is no checkpoint to inherit in {place}")]
    NoHeritage { place: String },
    #[error(
        "no source goes on from the checkpoint in {place}, and this one may have taken that one's place"
    )]
    Unclaimed { place: String },
    #[error(
        "the checkpoint file {path} has no source's name, so it cannot be moved into the state table"
    )]
    Stray { path: PathBuf },
    #[error("the source must say whether an earlier checkpoint is its own, and does not: {0}")]
    Source(client::Error),
    #[error("another instance has taken the leadership")]
    Deposed,
}

impl Error {
    pub fn is_missing_table(&self) -> bool {
        matches!(self, Self::Table { cause, .. } if table::is_missing(cause))
    }

    pub fn fix(&self) -> &'static str {
        match self {
            Self::Io { .. } => "set state.file to a path in a folder that binsweep may write to",
            Self::Locked { .. } => "stop that one, or give this one its own state.file",
            Self::Unreadable { cause: Unreadable::Damaged(_), .. } => {
                "restore a copy; or remove it, start binsweep, and run `binsweep purge` for each rule, \
                 since the changes in between will be missed"
            }
            Self::Unreadable { cause: Unreadable::Newer(_), .. } => "run that version again",
            Self::Sidecar { .. } => "remove it; if it held dismissals, dismiss the warnings again",
            Self::Busy(_) => "try again",
            Self::Table { cause: client::Error::Unreachable(_), .. } => {
                "check that the URL leads to a running primary"
            }
            Self::Table { .. } => {
                "check the account and its password, and run the statements that `binsweep grants` prints"
            }
            Self::Ahead { .. } => {
                "move the file away, or point state.file elsewhere; if the file was this deployment's, \
                 then run `binsweep replay` back to when it was written"
            }
            Self::NoHeritage { .. } => {
                "correct `inherits`, with a `url` if the row is on another server; or remove it, and run `binsweep replay` back to when the other deployment stopped"
            }
            Self::Unclaimed { .. } => {
                "if it has, as after a failover, name that checkpoint in its `inherits`; if it is another database, give it `new = true`"
            }
            Self::Stray { .. } => {
                "give it the name of its source's file, such as binsweep.state@eu; or remove it, if that source has a newer one"
            }
            Self::Source(_) => "see what `binsweep check` says of it",
            Self::Deposed => "none is needed",
        }
    }
}

/// The checkpoint that a daemon would start from. It takes no lock and no leadership.
pub async fn read(settings: &StateSettings) -> Result<Option<Checkpoint>, Error> {
    let in_file = file::read(&settings.file)?;
    let Some(table) = &settings.table else { return Ok(in_file) };
    Ok(in_file.or(Place::Row(table.clone().into()).read().await?))
}

/// Whether a daemon is using the checkpoint.
pub async fn has_leader(settings: &StateSettings) -> Result<bool, Error> {
    let Some(table) = &settings.table else { return Ok(file::is_locked(&settings.file)) };
    let mut leadership = Leadership::new(table.clone());
    let row = leadership.read().await?;
    leadership.close().await;
    Ok(row.is_some_and(|row| row.leader.is_some()))
}
