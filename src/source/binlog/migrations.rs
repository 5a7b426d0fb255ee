//! Keeps rules working while the file and the schema are out of step, whichever of them is ahead.
//!
//! A rule that is ahead *waits*: it does without the columns that it has never had, and its earlier
//! version *stands in* until it fits. A rule that is behind follows renamed columns. Only a column that
//! a rule has *lost* makes its keys unknown.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::cascade::{Cascade, Effect};
use super::{Known, Survey};
use crate::model::bookmark::Notes;
use crate::model::column::{Definition, Kind};
use crate::model::table::{Renames, Table};
use crate::model::table_name::TableName;
use crate::rules::section::Operation;
use crate::rules::{Rule, Rules};

/// The part that a version of a rule has while an edit is under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The file no longer has it, and it only finishes older changes.
    Retiring,
    /// The file no longer has it, and it goes on until its successor stops waiting.
    StandIn,
    /// It is such a successor.
    StoodInFor,
}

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
    pub(super) fn follow(&mut self, notes: &Notes) -> bool {
        let is_renamed = self.follow_renames(&notes.renames);
        let roles = self.cast(notes);
        let has_changed = is_renamed || roles != self.roles;
        (self.roles, self.revision) = (roles, self.revision + u64::from(has_changed));
        has_changed
    }

    /// A rule that waits may have taken the place of each former rule with its name or with one of its
    /// keys' starts. So it may of one with its table, if no rule has that one's name any more.
    fn cast(&self, notes: &Notes) -> HashMap<Arc<str>, Role> {
        let mut roles = HashMap::new();
        if self.former.is_empty() {
            return roles;
        }
        let current = self.rules.without(&self.former);
        let [names, disabled] = [
            HashSet::<_>::from_iter(current.iter().map(|rule| &rule.name)),
            HashSet::from_iter(current.disabled()),
        ];
        let waiting = self.waiting(&current, notes);
        let awaited = HashSet::<_>::from_iter(waiting.iter().flat_map(|rule| traits(rule, true)));
        let mut covered = HashSet::new();
        for rule in self.former.iter() {
            let own = Vec::from_iter(traits(rule, !names.contains(&rule.name)));
            let stands_in =
                !disabled.contains(&rule.name) && own.iter().any(|it| awaited.contains(it));
            roles
                .insert(rule.saved.clone(), if stands_in { Role::StandIn } else { Role::Retiring });
            covered.extend(own.into_iter().filter(|_| stands_in));
        }
        let replaced =
            waiting.iter().filter(|rule| traits(rule, true).any(|it| covered.contains(&it)));
        roles.extend(replaced.map(|rule| (rule.saved.clone(), Role::StoodInFor)));
        roles
    }

    /// Those among `rules` that name a table or a column which is not there.
    fn waiting<'a>(&self, rules: &'a Rules, notes: &Notes) -> Vec<&'a Arc<Rule>> {
        let (mut lacking, mut found) = (HashSet::new(), HashSet::new());
        for (name, known) in self.tables.iter().filter(|(_, known)| known.table.is_some()) {
            for rule in &known.rules {
                let (saved, followed) = (&rule.written().saved, notes.definitions.current(name));
                let fitting = rule
                    .tables
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| it.matches(name, self.ignores_case()));
                found.extend(fitting.map(|(index, _)| (saved, index)));
                let lacks = known.lookup(rule).is_some_and(Result::is_err)
                    || rule.columns().any(|column| known.lacks(rule, column, followed));
                lacking.extend(lacks.then_some(saved));
            }
        }
        let waits = |rule: &&Arc<Rule>| {
            lacking.contains(&rule.saved)
                || (0..rule.tables.len()).any(|it| !found.contains(&(&rule.saved, it)))
        };
        rules.for_caches().filter(waits).collect()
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

    /// `None` for one of the file's rules that has no stand-in.
    pub fn role(&self, rule: &Rule) -> Option<Role> {
        self.roles.get(&rule.written().saved).copied()
    }

    pub fn has_rules_to_retire(&self) -> bool {
        self.roles.values().any(|role| *role == Role::Retiring)
    }

    /// For a column that some rows lack: whether the application may have keys that are made of it.
    /// If the catalogue has it, those rows are from before it was added.
    pub(super) fn has_lost(
        &self,
        rule: &Rule,
        (table, column): (&TableName, &str),
        notes: &Notes,
    ) -> bool {
        let known = self.tables.get(table);
        let is_excused = match self.role(rule) {
            Some(Role::Retiring) => true,
            // It is the stand-in's lookup that has given this column.
            Some(Role::StoodInFor) => {
                known.and_then(|it| it.lookup(rule)).is_some_and(Result::is_err)
            }
            Some(Role::StandIn) | None => false,
        };
        notes.type_of(table, column).is_some()
            && !known.is_some_and(|known| known.columns(rule).any(|it| it.is_named(column)))
            && !is_excused
    }

    /// Whether the rule counts the change that the cascade makes. Cascades are the catalogue's, which may
    /// know a column by a name that the stream has yet to read of.
    pub(super) fn is_concerned(&self, rule: &Rule, cascade: &Cascade, notes: &Notes) -> bool {
        let is_gone = |column: &String| self.has_lost(rule, (&cascade.child, column), notes);
        cascade.matters_to(rule)
            || (cascade.effect != Effect::Delete
                && rule.on.contains(&Operation::Update)
                && rule.used.iter().chain(rule.watched.iter().flatten()).any(is_gone))
    }
}

/// What two versions of a rule may have in common.
#[derive(PartialEq, Eq, Hash)]
enum Trait<'a> {
    Name(&'a str),
    KeyStart(&'a str),
    Table(String),
}

fn traits(rule: &Rule, with_tables: bool) -> impl Iterator<Item = Trait<'_>> {
    let tables =
        rule.tables.iter().filter(move |_| with_tables).map(|it| Trait::Table(it.to_string()));
    rule.key_starts()
        .map(|(_, start)| Trait::KeyStart(start))
        .chain(tables)
        .chain([Trait::Name(&rule.name)])
}
