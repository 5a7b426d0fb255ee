//! Keeps rules working while the file and the schema are out of step, whichever of them is ahead.
//!
//! A rule that is ahead *waits*: it does without the columns that it has never had, and its earlier
//! version *stands in* until it fits. A rule that is behind follows renamed columns. Only a column that
//! a rule has *lost* makes its keys unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Known, Survey};
use crate::model::bookmark::Notes;
use crate::model::column::{Definition, Kind};
use crate::model::table::{Renames, Table};
use crate::model::table_name::TableName;
use crate::rules::{Rule, Rules};

/// What a rule must do without, for rows of one shape.
pub struct Lack {
    /// Places in the rule's `used`.
    pub columns: Vec<usize>,
    pub stops_lookup: bool,
    pub has_lost_keys: bool,
}

impl Lack {
    /// `kinds` has `None` for each column that the rows lack. `None` if none of the keys can be known.
    pub fn of(
        survey: &Survey,
        rule: &Arc<Rule>,
        (table, notes): (&TableName, &Notes),
        kinds: &[Option<Kind>],
    ) -> Option<Self> {
        let absent = Vec::from_iter((0..kinds.len()).filter(|&column| kinds[column].is_none()));
        let is_lost = |&column: &usize| survey.has_lost(rule, (table, &rule.used[column]), notes);
        let lookup = survey.tables.get(table).and_then(|known| known.lookup(rule));
        let is_refused = matches!(lookup, Some(Err(refusal)) if refusal.lacks_a_name);
        // A lookup that has worked is tried, and purges if it fails.
        let stops_lookup = (is_refused && !absent.iter().any(is_lost))
            || absent.iter().any(|&column| rule.is_parameter(column));
        let is_looked_up = |column: usize| {
            let gives =
                |result: &Vec<Definition>| result.iter().any(|it| it.is_named(&rule.used[column]));
            !stops_lookup && rule.may_look_up(column) && lookup.into_iter().flatten().all(gives)
        };
        let columns =
            Vec::from_iter(absent.iter().copied().filter(|&column| !is_looked_up(column)));
        let lost = Vec::from_iter(columns.iter().copied().filter(is_lost));
        let is_fatal = lost.iter().any(|&column| rule.is_parameter(column))
            || (rule.bloom.is_some() && !columns.is_empty());
        let has_lost_keys = lost.iter().any(|&column| rule.keys_use(column));
        (!is_fatal).then_some(Self { columns, stops_lookup, has_lost_keys })
    }
}

impl Known {
    /// Whether the column is missing in the catalogue, or where the stream has got to.
    pub(super) fn lacks(&self, rule: &Rule, column: &str, followed: Option<&Arc<Table>>) -> bool {
        let Some(table) = &self.table else { return false };
        match table.column(column) {
            Some(_) => followed.is_some_and(|table| table.column(column).is_none()),
            None => !self.columns(rule).any(|it| it.is_named(column)),
        }
    }

    /// The rule, as it knows this table's columns.
    pub(super) fn own<'a>(&'a self, rule: &'a Arc<Rule>) -> &'a Arc<Rule> {
        self.rules.iter().find(|own| Arc::ptr_eq(own.as_written(), rule)).unwrap_or(rule)
    }
}

impl Survey {
    /// Brings the rules in step with the stream's notes. Returns whether that has changed anything.
    pub fn follow(&mut self, notes: &Notes) -> bool {
        let is_renamed = self.follow_renames(&notes.renames);
        let current = self.current();
        let stands_in =
            |rule: &&Arc<Rule>| current.successors_of(rule).any(|it| self.waits(it, notes));
        let stand_ins = Rules::from_iter(self.former.iter().filter(stands_in).cloned());
        let is_same = stand_ins.iter().map(Arc::as_ptr).eq(self.stand_ins.iter().map(Arc::as_ptr));
        self.stand_ins = stand_ins;
        self.revision += u64::from(is_renamed || !is_same);
        is_renamed || !is_same
    }

    fn follow_renames(&mut self, renames: &BTreeMap<TableName, Renames>) -> bool {
        if self.renames == *renames {
            return false;
        }
        let names = BTreeSet::from_iter(self.renames.keys().chain(renames.keys()).cloned());
        for name in &names {
            let own = renames.get(name).cloned().unwrap_or_default();
            let rules = self.tables.get_mut(name).into_iter().flat_map(|known| &mut known.rules);
            rules.for_each(|rule| *rule = rule.following(&own));
        }
        self.renames.clone_from(renames);
        self.relate_tables(&names);
        true
    }

    /// The file's rules.
    fn current(&self) -> Rules {
        match self.former.is_empty() {
            true => self.rules.clone(),
            false => self.rules.without(&self.former),
        }
    }

    fn waits(&self, rule: &Arc<Rule>, notes: &Notes) -> bool {
        let ignores_case = self.ignores_case();
        let tables = self.tables.iter().filter(|(_, known)| known.table.is_some());
        let mut covered = tables.filter(|(name, _)| rule.covers(name, ignores_case));
        (rule.tables.iter())
            .any(|it| !covered.clone().any(|(name, _)| it.matches(name, ignores_case)))
            || covered.any(|(name, known)| {
                let (rule, followed) = (known.own(rule), notes.definitions.current(name));
                known.lookup(rule).is_some_and(Result::is_err)
                    || rule.columns().any(|column| known.lacks(rule, column, followed))
            })
    }

    /// Whether some former rule has no more to do than to finish older changes.
    pub fn has_rules_to_retire(&self) -> bool {
        self.former.iter().count() > self.stand_ins.iter().count()
    }

    /// Whether another version of the rule answers for what this one lacks.
    pub(super) fn is_relieved(&self, rule: &Arc<Rule>) -> bool {
        let rule = rule.as_written();
        if self.former.has(rule) {
            return !self.stand_ins.has(rule);
        } else if self.stand_ins.is_empty() {
            return false;
        }
        let current = self.current();
        self.stand_ins.iter().any(|it| current.successors_of(it).any(|it| Arc::ptr_eq(it, rule)))
    }

    /// For a column that some rows lack: whether the application may have keys that are made of it.
    /// If the catalogue has it, those rows are from before it was added.
    pub(super) fn has_lost(
        &self,
        rule: &Arc<Rule>,
        (table, column): (&TableName, &str),
        notes: &Notes,
    ) -> bool {
        let is_there = |known: &Known| known.columns(rule).any(|it| it.is_named(column));
        notes.type_of(table, column).is_some()
            && !self.tables.get(table).is_some_and(is_there)
            && !self.is_relieved(rule)
    }
}
