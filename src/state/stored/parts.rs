//! Stored types that versions 1 and 2 of the checkpoint share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::each;
use crate::model::bookmark::Notes;
use crate::model::column::Definition;
use crate::model::definitions::Definitions;
use crate::model::gtid::GtidSet;
use crate::model::pattern::{Effect, Pattern, Sift, Trace};
use crate::model::position::{FilePosition, History, Position, RequiredPosition};
use crate::model::table_name::TableName;

#[derive(Serialize, Deserialize)]
pub struct StoredFilePosition {
    file: Arc<str>,
    offset: u64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredPosition {
    pub history: u32,
    /// Version 1 did not count histories.
    #[serde(default)]
    pub history_number: u32,
    server: Arc<str>,
    file: Arc<str>,
    offset: u64,
    file_created: u32,
    gtids: Option<GtidSet>,
}

/// Only the id of its history matters, since nothing asks which of two is the earlier.
#[derive(Serialize, Deserialize)]
pub struct StoredRequired {
    history: u32,
    server: Arc<str>,
    file: Arc<str>,
    offset: u64,
    gtids: Option<GtidSet>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredNotes {
    doubts: BTreeMap<TableName, StoredFilePosition>,
    types: BTreeMap<TableName, Vec<StoredColumn>>,
    parents: BTreeMap<TableName, BTreeSet<TableName>>,
    /// Each column's present name, by an earlier one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    renames: BTreeMap<TableName, BTreeMap<String, String>>,
}

/// Version 1 had only the first three fields.
#[derive(Serialize, Deserialize)]
pub struct StoredColumn {
    name: String,
    #[serde(rename = "type")]
    sql_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    collation: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    not_null: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    auto_increment: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    generated: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_virtual: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_parsed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StoredPattern {
    start: String,
    rest: String,
    /// `None` deletes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    effect: Option<StoredEffect>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredEffect {
    Members,
    Fields(Box<StoredPattern>),
    Bump,
    Tag { member_prefix: String },
    Publish { message: String },
    Sift { rule: Arc<str>, schema: String, table: String, trace: StoredTrace },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredTrace {
    Deleted,
    Nulled(Vec<String>),
    Moved(String, i128),
}

impl From<&FilePosition> for StoredFilePosition {
    fn from(FilePosition { file, offset }: &FilePosition) -> Self {
        Self { file: file.clone(), offset: *offset }
    }
}

impl From<StoredFilePosition> for FilePosition {
    fn from(StoredFilePosition { file, offset }: StoredFilePosition) -> Self {
        Self { file, offset }
    }
}

impl From<&Position> for StoredPosition {
    fn from(position: &Position) -> Self {
        let Position { history, server, at: FilePosition { file, offset }, file_created, gtids } =
            position.clone();
        Self {
            history: history.id,
            history_number: history.number,
            server,
            file,
            offset,
            file_created,
            gtids,
        }
    }
}

impl From<StoredPosition> for Position {
    fn from(stored: StoredPosition) -> Self {
        let StoredPosition { history, history_number, server, file, offset, file_created, gtids } =
            stored;
        let history = History { id: history, number: history_number };
        Self { history, server, at: FilePosition { file, offset }, file_created, gtids }
    }
}

impl From<&RequiredPosition> for StoredRequired {
    fn from(required: &RequiredPosition) -> Self {
        let RequiredPosition { history, server, at: FilePosition { file, offset }, gtids } =
            required.clone();
        Self { history: history.id, server, file, offset, gtids }
    }
}

impl From<StoredRequired> for RequiredPosition {
    fn from(StoredRequired { history, server, file, offset, gtids }: StoredRequired) -> Self {
        Self {
            history: History { id: history, number: 0 },
            server,
            at: FilePosition { file, offset },
            gtids,
        }
    }
}

impl StoredNotes {
    pub fn of(Notes { doubts, types, parents, renames, definitions: _ }: &Notes) -> Self {
        Self {
            doubts: doubts.iter().map(|(table, until)| (table.clone(), until.into())).collect(),
            types: types.iter().map(|(table, columns)| (table.clone(), each(columns))).collect(),
            parents: parents.clone(),
            renames: (renames.iter())
                .map(|(table, it)| {
                    (
                        table.clone(),
                        it.iter().map(|(old, new)| (old.clone(), new.clone())).collect(),
                    )
                })
                .collect(),
        }
    }

    pub fn with(self, definitions: Definitions) -> Notes {
        Notes {
            doubts: self.doubts.into_iter().map(|(table, until)| (table, until.into())).collect(),
            types: self.types.into_iter().map(|(table, columns)| (table, each(columns))).collect(),
            parents: self.parents,
            renames: (self.renames.into_iter())
                .map(|(table, names)| (table, names.into_iter().collect()))
                .collect(),
            definitions: definitions.into(),
        }
    }
}

impl From<&Definition> for StoredColumn {
    fn from(column: &Definition) -> Self {
        let Definition {
            name,
            sql_type,
            collation,
            not_null,
            auto_increment,
            generated,
            is_virtual,
            is_parsed,
        } = column.clone();
        Self {
            name,
            sql_type,
            collation,
            not_null,
            auto_increment,
            generated,
            is_virtual,
            is_parsed,
        }
    }
}

impl From<StoredColumn> for Definition {
    fn from(stored: StoredColumn) -> Self {
        let StoredColumn {
            name,
            sql_type,
            collation,
            not_null,
            auto_increment,
            generated,
            is_virtual,
            is_parsed,
        } = stored;
        Self {
            name,
            sql_type,
            collation,
            not_null,
            auto_increment,
            generated,
            is_virtual,
            is_parsed,
        }
    }
}

impl From<&Pattern> for StoredPattern {
    fn from(Pattern { start, rest, effect, wider: _ }: &Pattern) -> Self {
        let effect = match effect.clone() {
            Effect::Delete => None,
            Effect::Fields(fields) => Some(StoredEffect::Fields(Self::from(&*fields).into())),
            Effect::Members => Some(StoredEffect::Members),
            Effect::Sift(sift) => Some(StoredEffect::Sift {
                rule: sift.rule.clone(),
                schema: sift.table.schema.clone(),
                table: sift.table.table.clone(),
                trace: match sift.trace.clone() {
                    Trace::Deleted => StoredTrace::Deleted,
                    Trace::Nulled(columns) => StoredTrace::Nulled(columns),
                    Trace::Moved(column, value) => StoredTrace::Moved(column, value),
                },
            }),
            Effect::Bump => Some(StoredEffect::Bump),
            Effect::Tag { member_prefix } => Some(StoredEffect::Tag { member_prefix }),
            Effect::Publish { message } => Some(StoredEffect::Publish { message }),
        };
        Self { start: start.clone(), rest: rest.clone(), effect }
    }
}

impl From<StoredPattern> for Pattern {
    fn from(StoredPattern { start, rest, effect }: StoredPattern) -> Self {
        let effect = match effect {
            None => Effect::Delete,
            Some(StoredEffect::Fields(fields)) => Effect::Fields(Self::from(*fields).into()),
            Some(StoredEffect::Members) => Effect::Members,
            Some(StoredEffect::Sift { rule, schema, table, trace }) => {
                let trace = match trace {
                    StoredTrace::Deleted => Trace::Deleted,
                    StoredTrace::Nulled(columns) => Trace::Nulled(columns),
                    StoredTrace::Moved(column, value) => Trace::Moved(column, value),
                };
                Effect::Sift(Sift { rule, table: TableName::new(schema, table), trace }.into())
            }
            Some(StoredEffect::Bump) => Effect::Bump,
            Some(StoredEffect::Tag { member_prefix }) => Effect::Tag { member_prefix },
            Some(StoredEffect::Publish { message }) => Effect::Publish { message },
        };
        Self { start, rest, effect, wider: None }
    }
}
