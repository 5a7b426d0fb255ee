//! Notes which columns a statement has renamed, so that rules can go on using the earlier names.

use std::sync::Arc;

use super::{Affected, Schema, because};
use crate::model::bookmark::Notes;
use crate::model::reason::Reason;
use crate::model::table::{Harm, Renames};
use crate::model::table_name::TableName;
use crate::rules::Rule;

impl Schema {
    /// Returns the rules whose keys can no longer be accounted for.
    pub(super) fn note_renames(&mut self, name: &TableName, harm: &Harm) -> Affected {
        let rules = self.survey.rules_of(name);
        let mut renames = self.notes.renames.get(name).cloned().unwrap_or_default();
        renames.then(&harm.renamed);

        // From here on the name means another column, and nothing makes the keys of the first.
        let is_taken = |earlier: &str| {
            harm.arrived.contains(&earlier.to_lowercase())
                && renames.present_name(earlier).is_some()
        };
        let is_displaced = |rule: &Arc<Rule>| rule.written().used.iter().any(|it| is_taken(it));
        // It has waited for a column that was there all along, and no other version knew that one.
        let has_missed = |rule: &Arc<Rule>| {
            harm.renamed.iter().any(|(from, to)| {
                let is_version =
                    |other: &Rule| other.name == rule.name || other.shares_a_key_start_with(rule);
                keys_use(rule, to)
                    && !rules.iter().any(|other| keys_use(other, from) && is_version(other))
            })
        };
        let affected =
            because(Reason::Schema, rules.iter().filter(|it| is_displaced(it) || has_missed(it)));
        let affected = affected.collect();

        renames.retain(|earlier| !harm.arrived.contains(earlier) && is_written(rules, earlier));
        set(&mut self.notes, name, renames);
        affected
    }
}

fn keys_use(rule: &Rule, column: &str) -> bool {
    let index = rule.used.iter().position(|it| it.to_lowercase() == column.to_lowercase());
    index.is_some_and(|index| rule.keys_use(index))
}

/// Whether the file knows a column by this name, which is in lower case.
pub(super) fn is_written(rules: &[Arc<Rule>], column: &str) -> bool {
    rules.iter().flat_map(|rule| rule.written().columns()).any(|it| it.to_lowercase() == column)
}

/// Bookmarks share the notes, so they are copied only if this changes them.
pub(super) fn set(notes: &mut Arc<Notes>, name: &TableName, renames: Renames) {
    if notes.renames.get(name).map_or(!renames.is_empty(), |old| *old != renames) {
        let all = &mut Arc::make_mut(notes).renames;
        all.insert(name.clone(), renames);
        all.retain(|_, renames| !renames.is_empty());
    }
}
