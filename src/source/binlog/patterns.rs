//! What a rule's keys look like, by the types that its tables have now and have had.

use std::collections::BTreeSet;

use super::Survey;
use crate::model::bookmark::Notes;
use crate::model::column::Definition;
use crate::model::pattern::Pattern;
use crate::model::table_name::TableName;
use crate::rules::{Mapper, Rule};

/// For each of a rule's `used` columns, its definition at one time.
type Version<'a> = Vec<Option<&'a Definition>>;

impl Survey {
    pub fn patterns(&self, rule: &Rule, notes: &Notes) -> BTreeSet<Pattern> {
        self.mappers(rule.written(), notes).iter().flat_map(|it| it.patterns(rule)).collect()
    }

    /// Those of the templates that use a column which one of the rule's tables lacks. `None` if there
    /// is no such column now.
    pub fn patterns_of_lost(&self, rule: &Rule, notes: &Notes) -> Option<BTreeSet<Pattern>> {
        let (rule, mut lost) = (rule.written(), Vec::new());
        for (name, known) in self.tables.iter().filter(|it| rule.covers(it.0, self.ignores_case()))
        {
            let is_lost = |&column: &usize| {
                known.lacks(
                    rule,
                    notes.present_name(name, &rule.used[column]),
                    notes.definitions.current(name),
                )
            };
            lost.extend((0..rule.used.len()).filter(is_lost));
        }
        let mappers = self.mappers(rule, notes);
        (!lost.is_empty())
            .then(|| mappers.iter().flat_map(|it| it.patterns_using(rule, &lost)).collect())
    }

    fn mappers(&self, rule: &Rule, notes: &Notes) -> Vec<Mapper> {
        let names = self.tables.keys().chain(notes.types.keys());
        let names =
            BTreeSet::from_iter(names.filter(|name| rule.covers(name, self.ignores_case())));
        let versions = Vec::from_iter(names.iter().map(|name| self.versions(rule, name, notes)));
        // A table that came and went unseen is taken to have been like the rule's others.
        let typical = versions.iter().find(|own| !own.is_empty()).cloned().unwrap_or_default();
        let mut mappers = Vec::new();
        for (name, own) in names.into_iter().zip(&versions) {
            for version in if own.is_empty() { &typical } else { own } {
                let kind = |wanted: &str| {
                    let index = rule.used.iter().position(|used| used == wanted)?;
                    Some(version[index]?.outline())
                };
                mappers.extend(Mapper::as_far_as_known(rule, name, &self.context, kind));
            }
        }
        mappers
    }

    /// The table as the catalogue shows it, and as the notes remember it.
    fn versions<'a>(&'a self, rule: &Rule, name: &TableName, notes: &'a Notes) -> Vec<Version<'a>> {
        let present = self.tables.get(name).filter(|known| known.table.is_some()).map(|known| {
            let find = |used: &String| {
                known.columns(rule).find(|column| column.is_named(notes.present_name(name, used)))
            };
            rule.used.iter().map(find).collect()
        });
        let remembered = (notes.types.contains_key(name))
            .then(|| rule.used.iter().map(|used| notes.type_of(name, used)).collect());
        present.into_iter().chain(remembered).collect()
    }
}
