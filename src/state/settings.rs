//! Where the checkpoint is kept.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::Links;
use super::file::beside;
use crate::model::table_name::TableName;
use crate::net::endpoint::Endpoint;

#[derive(Clone, Debug, PartialEq)]
pub struct StateSettings {
    /// With a table, this is only read, once, to move its checkpoint there.
    pub file: PathBuf,
    pub table: Option<StateTable>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StateTable {
    pub endpoint: Endpoint,
    pub table: TableName,
    /// The row's key.
    pub name: String,
    /// `state.lease`: for how long one renewal keeps the leadership.
    pub term: Duration,
    /// Where standbys reach this instance's store while it leads.
    pub advertise: String,
    /// With `None`, each user of the table has a connection of its own.
    pub shared_links: Option<Links>,
}

/// One place for a checkpoint.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    File(PathBuf),
    Row(Box<StateTable>),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Row(row) => {
                write!(f, "the row \"{}\" of {} on {}", row.name, row.table, row.endpoint)
            }
        }
    }
}

/// The name of a row, a file or a queue that belongs to one source of a deployment.
pub fn with_source(name: &str, source: Option<&str>) -> String {
    source.map_or(name.into(), |source| format!("{name}@{source}"))
}

impl StateSettings {
    /// Where a source keeps its checkpoint, whichever group it is in.
    pub fn of_source(&self, source: Option<&str>) -> Self {
        let table = (self.table.clone())
            .map(|table| StateTable { name: with_source(&table.name, source), ..table });
        Self { file: beside(&self.file, &with_source("", source)), table }
    }

    /// What the instances that follow one group of sources contend for. It holds no checkpoint.
    pub fn of_group(&self, group: Option<&str>) -> Self {
        let mut own = self.clone();
        // Its renewals keep the store sure, so they do not wait for the sources' saves.
        own.table.iter_mut().for_each(|table| table.shared_links = None);
        if let Some(what) = group.map(|group| format!("group-{group}")) {
            own.table.iter_mut().for_each(|table| table.name = table.beside(&what));
            own.file = beside(&self.file, &format!(".{what}"));
        }
        own
    }

    /// What tells this deployment from others, even once its checkpoint is lost.
    pub fn identity(&self) -> String {
        match &self.table {
            Some(state) => format!("{} {}", state.table, state.name),
            None => {
                std::path::absolute(&self.file).as_ref().unwrap_or(&self.file).display().to_string()
            }
        }
    }
}

impl StateTable {
    /// The key of another of this deployment's rows. The column holds 100 characters.
    pub fn beside(&self, what: &str) -> String {
        match format!("{}#{what}", self.name) {
            name if name.len() <= 100 => name,
            _ => {
                let (room, hash) = (80.min(90 - what.len()), crc32fast::hash(self.name.as_bytes()));
                format!("{:.room$}#{hash:08x}#{what}", self.name)
            }
        }
    }
}
