//! Does to a definition what the server does for a statement's clauses.

use std::collections::{BTreeSet, HashMap};

use super::clause::PRIMARY;
use super::column::{Declared, Encoding, Place};
use super::compare::{keeps_characters, keeps_values};
use super::partitions::DEFAULT;
use super::{Clause, Renames, Table};
use crate::model::collation::charset_of;
use crate::model::column::{Definition, Kind};

/// By character set.
pub type DefaultCollations = HashMap<String, String>;

/// Engines that are sure to keep every row when a table is converted to them.
const STORING_ENGINES: [&str; 6] = ["innodb", "myisam", "aria", "rocksdb", "tokudb", "memory"];

/// What a change of definition may have done to the stored data. Names are in lower case.
#[derive(Debug, Default, PartialEq)]
pub struct Harm {
    /// Columns whose values may be different.
    pub changed: BTreeSet<String>,
    /// Columns that no longer have their name.
    pub gone: BTreeSet<String>,
    /// Those among them that have another now, unless their old name has passed to another column.
    pub renamed: Renames,
    /// Names that no column had before, or that another had.
    pub arrived: BTreeSet<String>,
    /// Rows may be gone, or any value may be different.
    pub to_rows: bool,
    pub to_partitions: bool,
}

impl Clause {
    /// Whether a row is read in the same way before and after it.
    pub fn keeps_layout(&self) -> bool {
        !matches!(
            self,
            Self::Add { .. }
                | Self::Change { .. }
                | Self::Rename { .. }
                | Self::Drop(_)
                | Self::Convert(_)
                | Self::Versioned { .. }
                | Self::Unknown
        )
    }
}

impl Harm {
    /// `before` is `None` if it is not known, and then the worst is assumed. Outside strict mode, the
    /// server replaces a NULL that no longer fits instead of failing.
    pub fn of(
        clauses: &[Clause],
        before: Option<&Table>,
        is_strict: bool,
        defaults: &DefaultCollations,
    ) -> Self {
        let (mut harm, mut arrived, mut renamed) = (Self::default(), BTreeSet::new(), Vec::new());
        let collation = before.and_then(|table| table.collation_after(clauses, defaults));
        let old = |name: &str| Some(before?.column(name)?.1);
        for clause in clauses {
            let mut rename = |from: &str, to: &str| {
                if from.to_lowercase() != to.to_lowercase() {
                    harm.gone.insert(from.to_lowercase());
                    renamed.push((from.to_lowercase(), to.to_owned()));
                    arrived.insert(to.to_lowercase());
                }
            };
            match clause {
                Clause::Rename { from, to } => rename(from, to),
                Clause::Change { from, column } => {
                    let new = column.resolve(collation.as_deref(), defaults);
                    rename(from, &new.name);
                    if !old(from).is_some_and(|old| keeps_values(old, &new, is_strict)) {
                        harm.changed.extend([from.to_lowercase(), new.name.to_lowercase()]);
                    }
                }
                Clause::Add { column, .. } => {
                    arrived.insert(column.definition.name.to_lowercase());
                }
                Clause::Drop(name) => harm.gone.extend([name.clone()]),
                Clause::Key { unique_as: Some(name), parts, .. }
                    if name == PRIMARY && !is_strict =>
                {
                    let may_be_null = |name: &&String| old(name).is_some_and(|it| !it.not_null);
                    let names = parts.iter().map(|part| &part.of).filter(may_be_null);
                    harm.changed.extend(names.map(|name| name.to_lowercase()));
                }
                Clause::Convert(_) => {
                    harm.to_rows |= before.is_none();
                    let columns = before.iter().flat_map(|table| &table.columns);
                    let changed = columns.filter(|old| {
                        !keeps_characters(old, &converted(old, collation.as_deref()))
                    });
                    harm.changed.extend(changed.map(|old| old.name.to_lowercase()));
                }
                Clause::Engine(engine) => harm.to_rows |= loses_rows(before, engine),
                Clause::Union(tables) => {
                    harm.to_rows |= before.is_none_or(|it| it.merged != *tables)
                }
                Clause::Partitions { reorganized, lists } => {
                    let taken: BTreeSet<_> = lists.values().flatten().map(String::as_str).collect();
                    let is_kept = |name: &String| {
                        let values = before.and_then(|table| table.partition_lists.get(name));
                        values.is_some_and(|values| values.iter().all(|it| taken.contains(&**it)))
                    };
                    harm.to_partitions |=
                        !taken.contains(DEFAULT) && !reorganized.iter().all(is_kept);
                }
                _ => {}
            }
        }
        // A name that passes from one column to another has other values.
        harm.changed.extend(harm.gone.intersection(&arrived).cloned());
        harm.renamed = renamed.into_iter().filter(|(from, _)| !arrived.contains(from)).collect();
        Self { arrived, ..harm }
    }
}

pub(super) fn loses_rows(before: Option<&Table>, engine: &str) -> bool {
    !STORING_ENGINES.contains(&engine) && before.is_none_or(|table| table.engine != engine)
}

impl Table {
    /// `None` if the clauses do not fit this table. It leaves out those that are `Unknown`.
    pub fn altered(&self, clauses: &[Clause], defaults: &DefaultCollations) -> Option<Self> {
        let mut table = Self { collation: self.collation_after(clauses, defaults), ..self.clone() };
        table.columns = self.columns_after(clauses, table.collation.as_deref(), defaults)?;
        // The server drops keys before it adds any.
        for clause in clauses {
            match clause {
                Clause::DropKey(name) => drop(table.unique_keys.remove(name)),
                Clause::DropForeignKey(name) => {
                    table.foreign_keys.retain(|key| !key.is_named(name))
                }
                _ => {}
            }
        }
        for clause in clauses.iter().cloned() {
            match clause {
                Clause::Key { unique_as, parts, hidden } => {
                    table.hidden_columns += hidden;
                    if unique_as.as_deref() == Some(PRIMARY) {
                        table.primary_key = parts.iter().map(|part| part.of.clone()).collect();
                    }
                    table.unique_keys.extend(unique_as.map(|name| (name, parts)));
                }
                Clause::ForeignKey(key) => table.foreign_keys.push(key),
                Clause::Convert(_) => {
                    let collation = table.collation.as_deref();
                    table.columns.iter_mut().for_each(|it| *it = converted(it, collation));
                }
                Clause::Engine(engine) => table.engine = engine,
                Clause::Union(tables) => table.merged = tables,
                Clause::Partitions { reorganized, lists } => {
                    reorganized.iter().for_each(|name| drop(table.partition_lists.remove(name)));
                    table.partition_lists.extend(lists);
                }
                Clause::Versioned { period_end } => {
                    table.period_end = period_end.or(table.period_end);
                    table.hidden_columns += if table.period_end.is_none() { 2 } else { 0 };
                    table.is_versioned = true;
                }
                Clause::Sequence => table.is_sequence = true,
                _ => {}
            }
        }
        Some(table)
    }

    fn collation_after(&self, clauses: &[Clause], defaults: &DefaultCollations) -> Option<String> {
        clauses.iter().fold(self.collation.clone(), |collation, clause| match clause {
            Clause::DefaultEncoding(encoding) | Clause::Convert(encoding) => {
                encoding.resolve(collation.as_deref(), defaults)
            }
            _ => collation,
        })
    }

    /// Drops and changes go by the old names, all at once. Places then go by the new, in order.
    fn columns_after(
        &self,
        clauses: &[Clause],
        collation: Option<&str>,
        defaults: &DefaultCollations,
    ) -> Option<Vec<Definition>> {
        let mut columns: Vec<_> = self.columns.iter().cloned().map(Some).collect();
        for clause in clauses {
            let (Clause::Change { from, .. } | Clause::Rename { from, .. } | Clause::Drop(from)) =
                clause
            else {
                continue;
            };
            // The statement did not fail, so a column that is missing had `IF EXISTS`.
            let Some((index, old)) = self.column(from) else { continue };
            columns[index] = match clause {
                Clause::Change { column, .. } => Some(column.resolve(collation, defaults)),
                Clause::Rename { to, .. } => Some(Definition { name: to.clone(), ..old.clone() }),
                _ => None,
            };
        }
        let mut columns: Vec<_> = columns.into_iter().flatten().collect();
        let index = |columns: &[Definition], name| columns.iter().position(|it| it.is_named(name));
        for clause in clauses {
            let (definition, place) = match clause {
                Clause::Add { column, if_missing: true }
                    if index(&columns, &column.definition.name).is_some() =>
                {
                    continue;
                }
                Clause::Add { column, .. } => (column.resolve(collation, defaults), &column.place),
                Clause::Change { column, .. } if column.place.is_some() => {
                    (columns.remove(index(&columns, &column.definition.name)?), &column.place)
                }
                _ => continue,
            };
            let at = match place {
                None => columns.len(),
                Some(Place::First) => 0,
                Some(Place::After(name)) => index(&columns, name)? + 1,
            };
            columns.insert(at, definition);
        }
        Some(columns)
    }
}

impl super::ForeignKey {
    /// `name` is in lower case.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own.to_lowercase() == name)
    }
}

impl Declared {
    fn resolve(&self, table_collation: Option<&str>, defaults: &DefaultCollations) -> Definition {
        let collation = self.encoding.resolve(table_collation, defaults);
        converted(&self.definition, collation.as_deref())
    }
}

/// The column with this collation, if its type has one. Its type is empty if it cannot be told.
fn converted(column: &Definition, collation: Option<&str>) -> Definition {
    let mut column = column.clone();
    let base = column.base_type();
    if base.ends_with("char") || base.ends_with("text") || base == "enum" || base == "set" {
        (column.collation, column.is_parsed) = (collation.map(Into::into), true);
        if collation.is_none() || matches!(column.outline(), Kind::Unsupported) {
            column.sql_type.clear();
        }
    }
    column
}

impl Encoding {
    fn resolve(&self, inherited: Option<&str>, defaults: &DefaultCollations) -> Option<String> {
        // Servers spell one character set in two ways.
        let own_spelling = |charset: &str| {
            let spellings = match charset {
                "utf8" | "utf8mb3" => vec!["utf8", "utf8mb3"],
                other => vec![other],
            };
            spellings.into_iter().find_map(|name| defaults.get_key_value(name))
        };
        let collation = match (&self.collation, &self.charset) {
            (Some(collation), _) => collation,
            (None, Some(charset)) => own_spelling(charset)?.1,
            (None, None) => inherited?,
        };
        let charset = charset_of(collation);
        let rules = if self.is_binary { "_bin" } else { &collation[charset.len()..] };
        Some(format!("{}{rules}", own_spelling(charset)?.0))
    }
}
