//! A table's definition, and what DDL does to it. No I/O.

mod alter;
mod clause;
mod column;
mod compare;
mod partitions;
mod renames;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use self::alter::{DefaultCollations, Harm};
pub use self::clause::{Base, Clause, ClauseParser, Edit};
pub use self::renames::Renames;
use super::column::{Definition, Kind};
use super::table_name::TableName;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// In the order of a row image.
    pub columns: Vec<Definition>,
    /// How many columns of the server's own may follow those in a row image.
    pub hidden_columns: usize,
    /// What a text column gets if it names no character set.
    pub collation: Option<String>,
    pub primary_key: Vec<String>,
    /// The parts of each, by its name in lower case. The primary key is among them.
    pub unique_keys: BTreeMap<String, Vec<KeyPart>>,
    pub foreign_keys: Vec<ForeignKey>,
    /// In lower case.
    pub engine: String,
    /// The tables whose rows a MERGE table shows.
    pub merged: Vec<TableName>,
    /// The values of each LIST partition, by its name in lower case.
    pub partition_lists: Lists,
    pub is_versioned: bool,
    /// In a system-versioned table, the column at which a row's period ends, unless it is hidden.
    pub period_end: Option<String>,
    pub is_sequence: bool,
}

type Lists = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPart {
    /// A column's name, or an expression's words.
    pub of: String,
    /// Only so many characters of it count.
    pub prefix: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    /// `None` if the server is to choose one.
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Option<Referential>,
    pub on_update: Option<Referential>,
}

/// What the engine does to child rows by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Referential {
    Cascade,
    SetNull,
}

/// Whether a scan can go on after a row from this column of its key.
fn can_resume_by(column: &Definition) -> bool {
    match column.outline() {
        Kind::Enum(labels) => !labels.labels.contains(&None),
        Kind::Set(_) | Kind::Float { .. } | Kind::Json(_) | Kind::Unsupported => false,
        _ => true,
    }
}

impl ForeignKey {
    pub fn cascades(&self) -> bool {
        self.on_delete.or(self.on_update).is_some()
    }
}

impl Table {
    pub fn blank(collation: Option<String>) -> Self {
        Self { collation, engine: "innodb".into(), ..Self::default() }
    }

    /// What `CREATE TABLE ... LIKE` makes.
    pub fn without_foreign_keys(&self) -> Self {
        Self { foreign_keys: Vec::new(), ..self.clone() }
    }

    /// The tables whose changes cascade straight into this one.
    pub fn cascading_parents(&self) -> impl Iterator<Item = &TableName> {
        self.foreign_keys.iter().filter(|key| key.cascades()).map(|key| &key.parent)
    }

    /// The primary key, if there is one that a scan can step through.
    pub fn scan_key(&self) -> Option<Vec<&Definition>> {
        let usable =
            |name: &String| Some(self.column(name)?.1).filter(|column| can_resume_by(column));
        self.primary_key
            .iter()
            .map(usable)
            .collect::<Option<Vec<_>>>()
            .filter(|key| !key.is_empty())
    }

    pub fn column(&self, name: &str) -> Option<(usize, &Definition)> {
        self.columns.iter().enumerate().find(|(_, column)| column.is_named(name))
    }

    /// Their names, in lower case. They change with other columns, and a row image may not show that.
    pub fn generated(&self) -> impl Iterator<Item = String> {
        let generated = self.columns.iter().filter(|column| column.generated.is_some());
        generated.map(|column| column.name.to_lowercase())
    }

    /// In a system-versioned table, the column whose change stands for a delete.
    pub fn row_end(&self) -> Option<usize> {
        match &self.period_end {
            Some(name) => self.column(name).map(|(index, _)| index),
            // Unless they are declared, the start and the end follow the visible columns.
            None => self.is_versioned.then_some(self.columns.len() + 1),
        }
    }

    /// Whether a row image may hold another row's value for this column. MariaDB computes a long
    /// virtual column into one buffer, and the history row of a versioned table overwrites it.
    pub fn misreports(&self, name: &str) -> bool {
        self.is_versioned
            && self.column(name).is_some_and(|(_, column)| {
                column.is_virtual
                    && ["text", "blob"].iter().any(|long| column.base_type().ends_with(long))
            })
    }
}
