//! What follows when the stream reaches a place at which the catalogue was read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Affected, MAX_PLANS, Schema, because, renames};
use crate::model::bookmark::Notes;
use crate::model::position::FilePosition;
use crate::model::reason::Reason;
use crate::model::table_name::TableName;
use crate::rules::Rule;
use crate::source::binlog::Known;

impl Schema {
    /// The stream is between transactions at `at`. Doubts that it has passed are over, and
    /// definitions that it has caught up with become the ones to remember. If those reveal rules to
    /// purge, it returns them, and leaves the rest to a second call.
    pub fn settle(&mut self, at: &FilePosition) -> Affected {
        if std::mem::take(&mut self.plans_are_old) || self.plans.len() > MAX_PLANS {
            self.plans.clear();
        }
        if !self.next_settling.as_ref().is_some_and(|next| at.reached(next)) {
            return Affected::new();
        }
        let affected = self.compare_definitions(at);
        if !affected.is_empty() {
            // Their keys were made with the types that are about to be forgotten.
            return affected;
        }

        // Bookmarks share the notes, so they are copied only when something in them changes.
        if self.notes.doubts.values().any(|until| at.reached(until)) {
            Arc::make_mut(&mut self.notes).doubts.retain(|_, until| !at.reached(until));
        }
        let survey = &mut self.survey;
        survey.unsettled.retain(|name| {
            let Some(known) = survey.tables.get(name) else { return false };
            remember(name, known, &mut self.notes, at);
            !at.reached(&known.noted)
        });
        let waiting = (survey.unsettled.iter().map(|name| &survey.tables[name].noted))
            .chain(self.notes.doubts.values())
            .filter(|place| !at.reached(place));
        self.next_settling = waiting.reduce(|a, b| if a.reached(b) { b } else { a }).cloned();
        self.has_leftovers |= survey.forget_dropped(at);
        if self.has_leftovers && self.next_settling.is_none() && !survey.tables.is_empty() {
            self.forget_leftovers();
        }
        self.follow_notes();
        if std::mem::take(&mut self.plans_are_old) {
            self.plans.clear();
        }
        affected
    }

    fn forget_leftovers(&mut self) {
        let (tables, notes) = (&self.survey.tables, Arc::make_mut(&mut self.notes));
        notes.types.retain(|name, _| tables.contains_key(name));
        notes.parents.retain(|name, _| tables.contains_key(name));
        notes.renames.retain(|name, _| tables.contains_key(name));
        if !notes.definitions.names().all(|name| tables.contains_key(name)) {
            Arc::make_mut(&mut notes.definitions).0.retain(|name, _| tables.contains_key(name));
        }
        self.has_leftovers = false;
    }

    fn compare_definitions(&mut self, at: &FilePosition) -> Affected {
        let (mut affected, mut differing) = (Affected::new(), Vec::new());
        for name in &self.survey.unsettled {
            let Some(known) = self.survey.tables.get_mut(name) else { continue };
            if !at.reached(&known.noted) || known.trouble.is_some() {
                continue;
            }
            if std::mem::take(&mut known.may_have_lost_rows) {
                affected.extend(because(Reason::Alter, &known.rules));
            }
            let definitions = &self.notes.definitions;
            if known
                .table
                .as_ref()
                .map_or(definitions.has(name), |it| !definitions.agrees_with(name, it))
            {
                differing.push((name.clone(), known.table.clone()));
            }
        }
        // Events that name their columns do not depend on a column's place.
        let names_columns = self.survey.catalogue.server.variable("binlog_row_metadata") == "FULL";
        for (name, real) in differing {
            self.plans.clear();
            let Some(real) = real else {
                self.definitions().forget(&name);
                affected.extend(because(Reason::Drop, self.survey.rules_showing(&name)));
                continue;
            };
            let (harm, misread) = self.definitions().correct(&name, &real);
            affected.extend(self.harmed_by(&name, &harm));
            if !misread.is_empty() && !names_columns {
                let uses = |rule: &&Arc<Rule>| {
                    rule.columns().any(|it| misread.contains(&it.to_lowercase()))
                };
                let rules = self.survey.rules_showing(&name).filter(uses);
                affected
                    .extend(because(Reason::Schema, rules.chain(self.survey.rules_below(&name))));
            }
        }
        affected
    }
}

/// Notes the types and the cascades that the catalogue will not show once they are dropped.
fn remember(name: &TableName, known: &Known, notes: &mut Arc<Notes>, at: &FilePosition) {
    let Some(table) = &known.table else { return };
    let is_reached = at.reached(&known.noted);

    let old = notes.parents.get(name);
    let kept = old.into_iter().flatten().filter(|_| !is_reached);
    let parents: BTreeSet<_> = kept.chain(table.cascading_parents()).cloned().collect();
    if parents.is_empty() && old.is_some() {
        Arc::make_mut(notes).parents.remove(name);
    } else if !parents.is_empty() && old != Some(&parents) {
        Arc::make_mut(notes).parents.insert(name.clone(), parents);
    }

    let present = known.rules.iter().flat_map(|rule| {
        known.columns(rule).filter(|it| rule.columns().any(|name| it.is_named(name)))
    });
    let mut types = notes.types.get(name).cloned().unwrap_or_default();
    if is_reached && !known.rules.is_empty() {
        // A name that neither the table nor a rule has any more is a new one if it ever comes back.
        let used =
            || known.rules.iter().flat_map(|rule| rule.columns().chain(rule.written().columns()));
        types.retain(|old| table.column(&old.name).is_some() || used().any(|it| old.is_named(it)));
        let mut own = notes.renames.get(name).cloned().unwrap_or_default();
        own.retain(|earlier| {
            table.column(earlier).is_none() && renames::is_written(&known.rules, earlier)
        });
        renames::set(notes, name, own);
    }
    for column in present.cloned() {
        match types.iter_mut().find(|old| old.is_named(&column.name)) {
            Some(old) if is_reached => *old = column,
            Some(_) => {}
            None => types.push(column),
        }
    }
    if !known.rules.is_empty() && notes.types.get(name) != Some(&types) {
        Arc::make_mut(notes).types.insert(name.clone(), types);
    }
}
