//! What logged DDL does to the definitions, and which rules it purges.

use std::collections::BTreeSet;

use super::{Affected, Schema, because};
use crate::model::definitions::Circumstances;
use crate::model::position::FilePosition;
use crate::model::reason::Reason;
use crate::model::table::{Base, Clause, Edit, Harm, Table};
use crate::model::table_name::TableName;
use crate::source::binlog::statement::Ddl;
use crate::source::client::Error;

impl Schema {
    /// Follows DDL that ends at `at`, and returns the rules to purge for it.
    pub async fn define(
        &mut self,
        mut ddl: Ddl,
        is_strict: bool,
        at: &FilePosition,
    ) -> Result<Affected, Error> {
        let known = (self.survey.tables.keys().chain(self.notes.types.keys()))
            .chain(self.notes.definitions.names());
        let dropped = known.filter(|name| Some(&name.schema) == ddl.dropped_schema.as_ref());
        for name in dropped.collect::<BTreeSet<_>>() {
            ddl.reshaped.push(name.clone());
            ddl.emptied.push((name.clone(), Reason::Drop));
        }
        self.survey.forget_strangers(&ddl.reshaped);

        let mut affected = Affected::new();
        for (name, reason) in &ddl.emptied {
            if *reason == Reason::Truncate {
                self.meet(name, at).await?;
                let parts = self.survey.sharing_rows_with(name);
                affected.extend(because(*reason, parts.flat_map(|it| self.survey.rules_of(it))));
            }
            affected.extend(because(*reason, self.survey.rules_showing(name)));
        }
        ddl.reshaped.iter().for_each(|name| affected.extend(self.misled(name, &ddl, at)));
        if ddl.calls_function || self.reaches.were_misjudged_before(&ddl, at) {
            affected.extend(self.everything(Reason::Statement));
        }
        self.read_again(&ddl.reshaped, at).await?;
        // Nothing may fail from here on, or the statement would be applied again after a reconnection.
        affected.extend(self.follow(&ddl, is_strict));
        Ok(affected)
    }

    /// The rules whose earlier changes were judged by a catalogue that already showed this statement.
    fn misled(&self, name: &TableName, ddl: &Ddl, at: &FilePosition) -> Affected {
        let survey = &self.survey;
        let altered = ddl.edit.as_ref().filter(|it| it.table == *name && it.base == Base::Itself);
        let clauses = altered.map(|edit| edit.clauses.as_slice());
        let keeps_layout = ddl.emptied.is_empty()
            && clauses.is_some_and(|clauses| clauses.iter().all(Clause::keeps_layout));

        // A survey from after this statement cannot show the cascades that there were before it.
        let is_ahead = survey.tables.get(name).is_some_and(|known| known.noted.reached(at));
        let drops_cascade = clauses.into_iter().flatten().any(|clause| {
            let Clause::DropForeignKey(key) = clause else { return false };
            self.notes.definitions.current(name).is_none_or(|table| {
                let mut keys = table.foreign_keys.iter();
                keys.any(|it| it.cascades() && (it.name.is_none() || it.is_named(key)))
            })
        });
        let parents: BTreeSet<_> =
            survey.table(name).into_iter().flat_map(Table::cascading_parents).collect();
        let lost_parent = (self.notes.parents.get(name))
            .is_some_and(|before| before.iter().any(|parent| !parents.contains(parent)));
        let misread = (self.notes.doubts.contains_key(name) && !keeps_layout)
            || (is_ahead && (drops_cascade || lost_parent));

        // A change of type can change every value in a filter.
        let own = (survey.rules_showing(name))
            .filter(|rule| misread || (rule.bloom.is_some() && !keeps_layout));
        let below = (survey.rules_below(name))
            .filter(|_| misread || (is_ahead && ddl.renamed_to.contains(name)));
        because(Reason::Schema, own.chain(below)).collect()
    }

    async fn read_again(&mut self, names: &[TableName], at: &FilePosition) -> Result<(), Error> {
        // What was read after this statement already shows its effect.
        let is_shown = |name| self.survey.tables.get(name).is_some_and(|it| it.began.reached(at));
        let unread = names.iter().filter(|name| self.survey.is_relevant(name) && !is_shown(name));
        let unread: Vec<_> = unread.cloned().collect();
        if !unread.is_empty() {
            self.read(&unread, at).await?;
        } else if !names.is_empty() && self.survey.rules.iter().any(|it| it.lookup.is_some()) {
            self.survey.describe_lookups().await?;
            self.survey_changed(at);
        }
        self.survey.catalogue.hang_up().await;
        Ok(())
    }

    fn follow(&mut self, ddl: &Ddl, is_strict: bool) -> Affected {
        let matters =
            |name: &&TableName| self.survey.is_relevant(name) || self.notes.definitions.has(name);
        let names: BTreeSet<_> = ddl.reshaped.iter().filter(matters).collect();
        if names.is_empty() {
            return Affected::new();
        }
        self.plans.clear();
        let mut affected = Affected::new();
        for name in names {
            self.survey.unsettled.insert(name.clone());
            let is_renamed = ddl.emptied.contains(&(name.clone(), Reason::Rename));
            let harm = match ddl.edit.as_ref().filter(|edit| edit.table == *name && !is_renamed) {
                _ if ddl.cut_overs.contains(name) => self.definitions().cut_over(name),
                Some(edit) => self.edit(edit, is_strict),
                None => {
                    self.definitions().forget(name);
                    continue;
                }
            };
            affected.extend(self.harmed_by(name, &harm));
            affected.extend(self.note_renames(name, &harm));
        }
        self.follow_notes();
        affected
    }

    fn edit(&mut self, edit: &Edit, is_strict: bool) -> Harm {
        let collation = self.survey.table(&edit.table).and_then(|table| table.collation.clone());
        let defaults = &self.survey.catalogue.default_collations().clone();
        self.definitions().edit(edit, Circumstances { is_strict, defaults, collation })
    }
}
