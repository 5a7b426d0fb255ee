//! Keeps the survey and the definitions in step with the stream.
//!
//! Rows are read with their table's followed definition. Without one they are read with the
//! catalogue's, which may be from later in the log, and that leaves a *doubt*. If DDL on the table
//! turns up before the place where the catalogue was read, its rules are purged.

mod ddl;
mod renames;
mod settling;
mod writes;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use self::writes::Reaches;
use super::input::{Input, Malformed};
use super::migrations::Role;
use super::plan::Plan;
use super::survey::Survey;
use super::table_map;
use crate::model::actions::Purge;
use crate::model::bookmark::Notes;
use crate::model::definitions::Definitions;
use crate::model::position::FilePosition;
use crate::model::reason::Reason;
use crate::model::table::Harm;
use crate::model::table_name::TableName;
use crate::rules::Rule;
use crate::source::client::Error;

/// A server gives a table a new id each time that it opens it, so old ones pile up.
const MAX_PLANS: usize = 16_384;

pub type Affected = Vec<(Arc<Rule>, Reason)>;

pub struct Schema {
    pub survey: Survey,
    pub notes: Arc<Notes>,
    /// By table id, with the table map that each was made for: ids are reused.
    plans: foldhash::HashMap<u64, (Box<[u8]>, Arc<Plan>)>,
    /// By the rule's saved form, since an edited rule shares its name with its former self, and by
    /// whether it is only for the templates that have lost a column.
    purges: HashMap<(Arc<str>, bool), Option<Purge>>,
    pub reaches: Reaches,
    /// Rows this wide have hidden columns of a kind that the definition does not show.
    odd_widths: HashMap<TableName, usize>,
    /// The survey has changed under the plans, which a statement may still be using.
    plans_are_old: bool,
    /// The earliest place at which `settle` has something to do.
    next_settling: Option<FilePosition>,
    /// The notes may name tables that the survey does not have.
    has_leftovers: bool,
}

impl Schema {
    /// `state_table` is binsweep's own, which it writes to all the time.
    pub fn new(mut survey: Survey, notes: Arc<Notes>, state_table: Option<TableName>) -> Self {
        let start = FilePosition::new("", 0);
        let (plans, purges, odd_widths) = Default::default();
        survey.unsettled.extend(survey.tables.keys().cloned());
        survey.follow(&notes);
        let mut schema = Self {
            reaches: Reaches::new(state_table.map(|name| name.folded(survey.ignores_case()))),
            survey,
            notes,
            plans,
            purges,
            odd_widths,
            plans_are_old: false,
            next_settling: Some(start.clone()),
            has_leftovers: true,
        };
        schema.settle(&start);
        schema
    }

    pub fn plan(&self, id: u64) -> Option<&Arc<Plan>> {
        self.plans.get(&id).map(|(_, plan)| plan)
    }

    pub fn knows_map(&self, id: u64, description: &[u8]) -> bool {
        self.plans.get(&id).is_some_and(|(known, _)| **known == *description)
    }

    pub async fn map_table(
        &mut self,
        id: u64,
        description: &[u8],
        at: &FilePosition,
    ) -> Result<Result<(), Malformed>, Error> {
        self.plans.remove(&id);
        let Ok((name, rest)) = table_map::name(description) else { return Ok(Err(Malformed)) };
        let name = name.folded(self.survey.ignores_case());
        self.meet(&name, at).await?;
        let sharing = self.survey.sharing_rows_with(&name).chain([&name]);
        for table in sharing
            .filter(|it| self.notes.definitions.is_empty_table(it))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.definitions().note_rows(&table);
        }

        let mut plan = self.make_plan(&name, rest).await?;
        let is_too_wide =
            plan.excess_width.is_some_and(|it| self.odd_widths.get(&name) != Some(&it));
        if is_too_wide || !plan.is_complete() {
            // DDL can be kept out of the log, and a grant can be added.
            let mut is_outdated = is_too_wide || !plan.fits;
            if self
                .survey
                .tables
                .get(&name)
                .is_some_and(|it| at.reached(&it.noted) && it.trouble.is_none())
            {
                self.read(std::slice::from_ref(&name), at).await?;
                let real = self.survey.tables.get(&name).and_then(|known| known.shown());
                is_outdated = real.is_some_and(|it| !self.notes.definitions.agrees_with(&name, it));
            }
            if is_outdated && self.notes.definitions.current(&name).is_some() {
                self.definitions().outdate(&name);
                self.survey.unsettled.insert(name.clone());
            }
            plan = self.make_plan(&name, rest).await?;
            self.odd_widths.extend(plan.excess_width.map(|width| (name, width)));
        }
        self.survey.catalogue.hang_up().await;
        self.plans.insert(id, (description.into(), Arc::new(plan)));
        Ok(Ok(()))
    }

    async fn make_plan(&mut self, name: &TableName, rest: Input<'_>) -> Result<Plan, Error> {
        let known = self.survey.tables.get(name);
        let (table, noted) = match self.notes.definitions.current(name) {
            Some(table) => (Some(table.clone()), None),
            None => (known.and_then(|it| it.shown()).cloned(), known.map(|it| it.noted.clone())),
        };
        Plan::make((&mut self.survey, &self.notes), name.clone(), rest, table, noted).await
    }

    /// Rows at `at` are about to be read with `plan`.
    pub fn rely_on(&mut self, plan: &Plan, at: &FilePosition) {
        let (table, Some(noted)) = (&plan.table, &plan.noted) else { return };
        if !at.reached(noted)
            && self.notes.doubts.get(table).is_none_or(|until| !until.reached(noted))
        {
            Arc::make_mut(&mut self.notes).doubts.insert(table.clone(), noted.clone());
            self.next_settling = Some(at.clone());
        }
    }

    /// Reads a table that the log names, if it may matter and the survey lacks it.
    async fn meet(&mut self, name: &TableName, at: &FilePosition) -> Result<(), Error> {
        if self.survey.meet(name).await? {
            self.survey_changed(at);
        }
        Ok(())
    }

    pub async fn read(&mut self, names: &[TableName], at: &FilePosition) -> Result<(), Error> {
        self.survey.read(names).await?;
        self.survey.catalogue.hang_up().await;
        self.survey_changed(at);
        Ok(())
    }

    fn survey_changed(&mut self, at: &FilePosition) {
        self.follow_notes();
        (self.plans_are_old, self.next_settling) = (true, Some(at.clone()));
    }

    fn definitions(&mut self) -> &mut Definitions {
        // The findings depend on these too.
        self.survey.revision += 1;
        Arc::make_mut(&mut Arc::make_mut(&mut self.notes).definitions)
    }

    /// After something that was not understood, which may have changed any table.
    pub async fn distrust(&mut self, reason: Reason, at: &FilePosition) -> Result<Affected, Error> {
        if !self.survey.tables.values().all(|known| known.began.reached(at)) {
            self.survey.read_all().await?;
            self.survey.catalogue.hang_up().await;
        }
        *self.definitions() = Definitions::default();
        self.survey.unsettled.extend(self.survey.tables.keys().cloned());
        self.survey_changed(at);
        Ok(self.everything(reason))
    }

    pub fn everything(&self, reason: Reason) -> Affected {
        because(reason, self.survey.rules.iter()).collect()
    }

    /// The rules that a change in one of these schemas can reach.
    pub fn in_schemas(&self, schemas: &BTreeSet<String>, reason: Reason) -> Affected {
        let tables = self.survey.tables.keys().filter(|name| schemas.contains(&name.schema));
        because(reason, tables.flat_map(|name| self.survey.rules_reached_by(name))).collect()
    }

    /// Those of the table's rules whose cached values may be wrong after `harm`.
    fn harmed_by(&self, name: &TableName, harm: &Harm) -> Affected {
        let generated: Vec<_> =
            self.survey.table(name).iter().flat_map(|it| it.generated()).collect();
        let reason_for = |rule: &Arc<Rule>| {
            let is_changed = !harm.changed.is_empty()
                && harm.changed.iter().chain(&generated).any(|column| rule.watches(column));
            let is_lost = |&column: &usize| {
                let name = rule.used[column].to_lowercase();
                let is_followed =
                    harm.renamed.present_name(&name).is_some() && rule.bloom.is_none();
                harm.gone.contains(&name) && !is_followed && rule.keys_use(column)
            };
            let lost = Vec::from_iter((0..rule.used.len()).filter(is_lost));
            if harm.to_partitions {
                Some(Reason::Partition)
            } else if harm.to_rows || is_changed {
                Some(Reason::Alter)
            } else if lost.is_empty() || self.survey.role(rule) == Some(Role::Retiring) {
                None
            } else if lost.iter().any(|&column| rule.is_parameter(column)) {
                Some(Reason::Schema)
            } else {
                Some(Reason::Column)
            }
        };
        let rules = self.survey.rules_showing(name);
        rules.filter_map(|rule| Some((rule.clone(), reason_for(rule)?))).collect()
    }

    /// The request that purges `rule`, unless it may not be purged or has nothing to match keys by.
    pub fn purge(&mut self, rule: &Rule, reason: Reason) -> Option<Purge> {
        let (Self { survey, notes, .. }, is_for_lost) = (&*self, reason == Reason::Column);
        let id = (rule.saved.clone(), is_for_lost);
        if let Some(purge) = self.purges.get(&id) {
            return purge.clone();
        }
        let of_lost = is_for_lost.then(|| survey.patterns_of_lost(rule, notes)).flatten();
        let patterns = of_lost.unwrap_or_else(|| survey.patterns(rule, notes));
        let purge = (rule.purges() && !patterns.is_empty())
            .then(|| Purge::new(rule.name.clone(), rule.caches.clone(), patterns));
        self.purges.insert(id, purge.clone());
        purge
    }

    /// The notes or the survey have changed, and the rules may have to change with them.
    fn follow_notes(&mut self) {
        if self.survey.follow(&self.notes) {
            self.plans_are_old = true;
        }
        self.purges.clear();
    }
}

fn because<'a>(
    reason: Reason,
    rules: impl IntoIterator<Item = &'a Arc<Rule>>,
) -> impl Iterator<Item = (Arc<Rule>, Reason)> {
    rules.into_iter().map(move |rule| (rule.clone(), reason))
}
