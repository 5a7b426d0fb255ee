//! A position, with all that the stream needs in order to go on from it after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::column::Definition;
use super::definitions::Definitions;
use super::frontier::Frontier;
use super::gtid::GtidSet;
use super::position::{FilePosition, Position};
use super::table::Renames;
use super::table_name::TableName;
use crate::base::time::{Offset, Time};

#[derive(Clone, Debug)]
pub struct Bookmark {
    pub position: Arc<Position>,
    pub notes: Arc<Notes>,
    /// XA transactions that were prepared before `position`, and whose commit after it is settled.
    pub settled_xa: Vec<String>,
    /// When the source stood at `position`, or zero if that is not known.
    pub as_of: Time,
    /// Of the clock that `as_of` is on, which after a restart is another process's.
    pub offset: Offset,
}

/// What the stream knows about tables, and the catalogue may no longer tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// Tables whose rows were read with a definition from later in the log, each with that place.
    pub doubts: BTreeMap<TableName, FilePosition>,
    /// The columns that rules name, so that a purge works after a `DROP`, and a lost one is known as such.
    pub types: BTreeMap<TableName, Vec<Definition>>,
    /// The tables that cascade into each table, so that the loss of a foreign key shows.
    pub parents: BTreeMap<TableName, BTreeSet<TableName>>,
    /// The renamed columns that rules still know by their earlier names.
    pub renames: BTreeMap<TableName, Renames>,
    pub definitions: Arc<Definitions>,
}

impl Notes {
    /// What is of use to a replay, which starts from an earlier place than these are about.
    pub fn for_replay(&self) -> Arc<Self> {
        Self { types: self.types.clone(), renames: self.renames.clone(), ..Self::default() }.into()
    }

    /// The name that a column has now, or had last.
    pub fn present_name<'a>(&'a self, table: &TableName, column: &'a str) -> &'a str {
        self.renames.get(table).and_then(|renames| renames.present_name(column)).unwrap_or(column)
    }

    /// `None` unless a rule has used this column while the table had it.
    pub fn type_of(&self, table: &TableName, column: &str) -> Option<&Definition> {
        let find = |name| self.types.get(table)?.iter().find(|it| it.is_named(name));
        find(self.present_name(table, column)).or_else(|| find(column))
    }
}

impl Bookmark {
    /// A bookmark that knows nothing about tables.
    pub fn at(position: Position, as_of: Time) -> Self {
        let (notes, settled_xa, offset) = Default::default();
        Self { position: position.into(), notes, settled_xa, as_of, offset }
    }

    /// `as_of` on the clock that has this offset.
    pub fn as_of_by(&self, offset: Offset) -> Time {
        offset.to_own(self.offset.to_source(self.as_of))
    }

    pub fn frontier(&self) -> Frontier {
        Frontier::At { position: self.position.clone(), as_of: self.as_of }
    }

    /// Roughly the memory that this fills. The notes are shared, and are not counted.
    pub fn bytes(&self) -> usize {
        size_of::<(Self, Position)>() + self.position.gtids.as_ref().map_or(0, GtidSet::bytes)
    }
}

/// Time that passes at the same position is no reason to save the checkpoint again.
impl PartialEq for Bookmark {
    fn eq(&self, other: &Self) -> bool {
        (&self.position, &self.notes, &self.settled_xa)
            == (&other.position, &other.notes, &other.settled_xa)
    }
}
