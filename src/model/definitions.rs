//! Each table's definition at the stream's place in the log, which the catalogue cannot give. No I/O.
//!
//! A definition starts as the catalogue's, and each logged statement is then applied to it. That is
//! never trusted for long: whenever the stream reaches a place at which the catalogue was read, the
//! two are compared. So a slip in following DDL costs a purge, and so does DDL that was not logged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::table::{Base, Clause, DefaultCollations, Edit, Harm, Table};
use super::table_name::TableName;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Definitions(pub BTreeMap<TableName, Followed>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Followed {
    pub table: Arc<Table>,
    pub state: State,
    /// It was created in the log, and nothing has been written to it.
    pub is_empty: bool,
}

/// In the last two, the definition serves only to tell what has changed once the catalogue is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Current,
    /// Rows have come that do not fit it.
    Outdated,
    /// By a cut-over, or by a statement that was not understood.
    Rebuilt,
}

/// What a statement's effect depends on, besides its text.
pub struct Circumstances<'a> {
    pub is_strict: bool,
    pub defaults: &'a DefaultCollations,
    /// For a new table that names none, and so takes its schema's.
    pub collation: Option<String>,
}

impl Harm {
    fn unknown() -> Self {
        Self { to_rows: true, ..Self::default() }
    }
}

impl Definitions {
    /// The definition under which rows are now being written, if that is known.
    pub fn current(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.0.get(name).filter(|it| it.state == State::Current).map(|it| &it.table)
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.0.keys()
    }

    pub fn has(&self, name: &TableName) -> bool {
        self.0.contains_key(name)
    }

    pub fn empty_tables(&self) -> impl Iterator<Item = &TableName> {
        self.0.iter().filter(|(_, it)| it.is_empty).map(|(name, _)| name)
    }

    pub fn is_empty_table(&self, name: &TableName) -> bool {
        self.0.get(name).is_some_and(|it| it.is_empty)
    }

    pub fn note_rows(&mut self, name: &TableName) {
        self.0.get_mut(name).into_iter().for_each(|it| it.is_empty = false);
    }

    pub fn outdate(&mut self, name: &TableName) {
        let current = self.0.get_mut(name).filter(|it| it.state == State::Current);
        current.into_iter().for_each(|it| it.state = State::Outdated);
    }

    pub fn forget(&mut self, name: &TableName) {
        self.0.remove(name);
    }

    pub fn edit(&mut self, edit: &Edit, circumstances: Circumstances<'_>) -> Harm {
        let Edit { table: name, base, clauses } = edit;
        let Circumstances { is_strict, defaults, collation } = circumstances;
        let is_understood = !clauses.contains(&Clause::Unknown);
        let before = match base {
            Base::Itself => self.current(name).map(|table| Table::clone(table)),
            Base::Nothing => Some(Table::blank(collation)),
            Base::Like(other) => self.current(other).map(|table| table.without_foreign_keys()),
        };
        let after = before.as_ref().filter(|_| is_understood);
        let after = after.and_then(|table| table.altered(clauses, defaults)).map(Arc::new);
        if *base != Base::Itself {
            self.forget(name);
            let new =
                |table| (name.clone(), Followed { table, state: State::Current, is_empty: true });
            self.0.extend(after.map(new));
            return Harm::default();
        }

        let mut harm = Harm::of(clauses, before.as_ref(), is_strict, defaults);
        match (after, self.0.get_mut(name)) {
            (Some(table), Some(followed)) => followed.table = table,
            (None, Some(followed)) if before.is_some() => followed.state = State::Rebuilt,
            // A unique key that cost rows in the rebuild will not be there to see.
            (_, Some(Followed { state: State::Rebuilt, .. })) => {
                harm.to_rows |= clauses.iter().any(|it| matches!(it, Clause::DropKey(_)));
            }
            _ => {}
        }
        harm.to_rows |= !is_understood && before.is_none();
        match self.is_empty_table(name) {
            true => Harm { renamed: harm.renamed, arrived: harm.arrived, ..Harm::default() },
            false => harm,
        }
    }

    /// A copy with another definition has taken the table's place.
    pub fn cut_over(&mut self, name: &TableName) -> Harm {
        match self.0.get_mut(name) {
            Some(followed) if followed.state == State::Current => {
                (followed.state, followed.is_empty) = (State::Rebuilt, false);
                Harm::default()
            }
            _ => Harm::unknown(),
        }
    }

    pub fn agrees_with(&self, name: &TableName, real: &Arc<Table>) -> bool {
        self.current(name) == Some(real)
    }

    /// The stream has got to where the catalogue showed `real`. Returns what that reveals, with the
    /// columns that may have been misread.
    pub fn correct(&mut self, name: &TableName, real: &Arc<Table>) -> (Harm, BTreeSet<String>) {
        let is_empty = self.is_empty_table(name);
        let new = Followed { table: real.clone(), state: State::Current, is_empty };
        let Some(old) = self.0.insert(name.clone(), new).filter(|_| !is_empty) else {
            return Default::default();
        };
        let harm = old.table.harm_of_becoming(real, old.state == State::Rebuilt);
        let misread = (old.state == State::Current).then(|| old.table.misreads(real));
        (harm, misread.unwrap_or_default())
    }
}
