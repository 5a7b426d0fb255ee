//! Works out which changes to other tables reach a mapped table through foreign keys. No I/O.
//!
//! InnoDB makes those changes below the binlog, so only the parent's row is logged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::collation::Collation;
use crate::model::column::{Definition, Kind};
use crate::model::table::{ForeignKey, Referential, Table};
use crate::model::table_name::TableName;
use crate::rules::Rule;
use crate::rules::section::Operation;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cascade {
    /// The table whose change is logged.
    pub parent: TableName,
    pub cause: Cause,
    /// The mapped table.
    pub child: TableName,
    pub effect: Effect,
    /// The child's columns whose old values the parent's row tells, with the parent's names.
    pub columns: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Delete,
    /// Of any of these columns.
    Update(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Delete,
    /// These columns of the child become NULL, or else take the parent's new values.
    Update {
        columns: Vec<String>,
        to_null: bool,
    },
}

/// Most collations ignore spaces at the end, so the child of `'ab'` may hold `'ab '`.
pub struct Padding {
    collation: Arc<Collation>,
    /// In characters. Zero for a CHAR, which never shows its spaces.
    longest: usize,
}

impl Padding {
    /// `parent` is the kind of the column that `child` refers to.
    pub fn of(child: &Definition, parent: &Kind) -> Option<Self> {
        let Kind::Text(collation) = parent else { return None };
        let longest = if child.base_type() == "varchar" { child.length() as usize } else { 0 };
        collation.pads().then(|| Self { collation: collation.clone(), longest })
    }

    /// All that a child could hold for its parent's `stored` value.
    pub fn spellings(&self, stored: &[u8]) -> Option<Vec<Vec<u8>>> {
        let charset = &self.collation.charset;
        let (text, space) = (charset.decode(stored)?, charset.encode(b" "[..].into())?);
        let text = std::str::from_utf8(&text).ok()?;
        let trimmed = text.trim_end_matches(' ');
        let bare = &stored[..stored.len() - (text.len() - trimmed.len()) * space.len()];
        let room = self.longest.saturating_sub(trimmed.chars().count());
        Some((0..=room).map(|spaces| [bare, &space.repeat(spaces)].concat()).collect())
    }
}

impl Cascade {
    /// Whether the rule counts the change that this makes to its table.
    pub fn matters_to(&self, rule: &Rule) -> bool {
        match &self.effect {
            Effect::Delete => rule.on.contains(&Operation::Delete),
            Effect::Update { columns, .. } => {
                rule.on.contains(&Operation::Update) && columns.iter().any(|it| rule.watches(it))
            }
        }
    }

    pub fn parent_column(&self, child_column: &str) -> Option<&str> {
        self.columns.get(&child_column.to_lowercase()).map(String::as_str)
    }
}

/// Every way in which a logged change, however many keys away, changes `child`.
pub fn into_table<'a>(
    child: &TableName,
    definition: impl Fn(&TableName) -> Option<&'a Table>,
) -> BTreeSet<Cascade> {
    let steps_into = |name: &TableName| {
        let Some(table) = definition(name) else { return Vec::new() };
        table.foreign_keys.iter().flat_map(|key| steps(name, table, key)).collect()
    };
    let (mut found, mut pending) = (BTreeSet::new(), steps_into(child));
    while let Some(cascade) = pending.pop() {
        if !found.contains(&cascade) {
            pending.extend(
                steps_into(&cascade.parent).into_iter().filter_map(|above| chain(above, &cascade)),
            );
            found.insert(cascade);
        }
    }
    found
}

fn steps(child: &TableName, table: &Table, key: &ForeignKey) -> impl Iterator<Item = Cascade> {
    let lower = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect::<Vec<_>>();
    let update = |action| Effect::Update {
        columns: [lower(&key.columns), table.generated().collect()].concat(),
        to_null: action == Referential::SetNull,
    };
    let on_delete = key.on_delete.map(|action| {
        (
            Cause::Delete,
            if action == Referential::Cascade { Effect::Delete } else { update(action) },
        )
    });
    let on_update =
        key.on_update.map(|action| (Cause::Update(lower(&key.parent_columns)), update(action)));
    on_delete.into_iter().chain(on_update).map(move |(cause, effect)| Cascade {
        parent: key.parent.clone(),
        cause,
        child: child.clone(),
        effect,
        columns: lower(&key.columns)
            .into_iter()
            .zip(lower(&key.parent_columns))
            .filter(|(ours, _)| is_spelt_alike(table, ours) && !is_padded_too(table, key, ours))
            .collect(),
    })
}

/// A foreign key matches by collation, so the child of `Zürich` may hold `zurich`.
fn is_spelt_alike(table: &Table, column: &str) -> bool {
    match table.column(column).map(|(_, definition)| definition.outline()) {
        Some(Kind::Text(collation)) => collation.name.ends_with("_bin"),
        other => other.is_some(),
    }
}

/// Every spelling of one padded column can be tried, but those of two would multiply.
fn is_padded_too(table: &Table, key: &ForeignKey, column: &str) -> bool {
    let padded = key.columns.iter().filter_map(|name| Some(table.column(name)?.1));
    let padded =
        padded.filter(|it| Padding::of(it, &it.outline()).is_some_and(|it| it.longest > 0));
    padded.skip(1).any(|it| it.is_named(column))
}

/// The two as one, if what `above` does to its child is what sets off `below`.
fn chain(above: Cascade, below: &Cascade) -> Option<Cascade> {
    let mut effect = below.effect.clone();
    match (&above.effect, &below.cause, &mut effect) {
        (Effect::Delete, Cause::Delete, _) => {}
        (
            Effect::Update { columns, to_null },
            Cause::Update(watched),
            Effect::Update { to_null: ends_null, .. },
        ) if columns.iter().any(|column| watched.contains(column)) => {
            *ends_null |= to_null;
        }
        _ => return None,
    }
    let columns = below
        .columns
        .iter()
        .filter_map(|(ours, middle)| Some((ours.clone(), above.columns.get(middle)?.clone())));
    Some(Cascade {
        columns: columns.collect(),
        parent: above.parent,
        cause: above.cause,
        child: below.child.clone(),
        effect,
    })
}
