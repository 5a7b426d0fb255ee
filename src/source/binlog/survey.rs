//! The tables that rules cover and those that they depend on, as the catalogue shows them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::cascade::{self, Cascade};
use super::fallout::Fallout;
use super::filters::Filter;
use super::former_rows::Watch;
use super::migrations::Role;
use crate::model::column::Definition;
use crate::model::context::Context;
use crate::model::position::FilePosition;
use crate::model::table::{Renames, Table};
use crate::model::table_name::TableName;
use crate::rules::{Rule, Rules, TablePattern};
use crate::source::SourceSettings;
use crate::source::catalogue::{Catalogue, Look, Trouble};
use crate::source::client::Error;
use crate::source::client::lookup::{Failure, Session};

const MAX_STRANGERS: usize = 16_384;

pub struct Survey {
    pub catalogue: Catalogue,
    pub rules: Rules,
    /// Those among the rules that the configuration no longer has.
    pub former: Rules,
    /// By saved form, for the former rules and for those that they stand in for.
    pub(super) roles: HashMap<Arc<str>, Role>,
    /// What the tables' rules follow.
    pub(super) renames: BTreeMap<TableName, Renames>,
    pub context: Context,
    pub tables: BTreeMap<TableName, Known>,
    /// The tables that have been read, and not yet compared with their followed definitions.
    pub unsettled: BTreeSet<TableName>,
    pub cascades: Vec<Cascade>,
    /// The tables that lookups read.
    pub watches: Vec<Watch>,
    /// Each MERGE table with each of its parts.
    merges: Vec<(TableName, TableName)>,
    /// Tables that are known not to be a MERGE of any that a rule covers.
    strangers: HashSet<TableName>,
    has_myisam: bool,
    pub filter: Filter,
    /// Counts the times that the catalogue was read.
    pub revision: u64,
}

pub struct Known {
    /// `None` if it does not exist, or the account cannot see it.
    /// With other `trouble`, it is the last definition that the server did show.
    pub table: Option<Arc<Table>>,
    pub trouble: Option<Trouble>,
    /// It has been repaired, or cascades went into it while they could not be seen.
    pub may_have_lost_rows: bool,
    /// The end of the log just before the definition was read. It shows all DDL up to here.
    pub began: FilePosition,
    /// The end of the log just after. Rows before this may have been written under another.
    pub noted: FilePosition,
    /// Each knows this table's columns by their present names.
    pub rules: Vec<Arc<Rule>>,
    /// By the saved form of the rule as it is written: the columns of its lookup's result.
    lookups: BTreeMap<Arc<str>, Result<Vec<Definition>, Refusal>>,
}

/// Why the server refuses a lookup.
pub struct Refusal {
    pub message: String,
    /// It names a table or a column that is not there, so a migration may yet cure it.
    pub lacks_a_name: bool,
}

impl Known {
    /// The definition, if it is the one that the server showed at `noted`.
    pub fn shown(&self) -> Option<&Arc<Table>> {
        self.table.as_ref().filter(|_| self.trouble.is_none())
    }

    pub fn is_unreadable(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| *trouble != Trouble::Denied)
    }

    pub fn lookup(&self, rule: &Rule) -> Option<&Result<Vec<Definition>, Refusal>> {
        self.lookups.get(&rule.written().saved)
    }

    /// The table's columns, and then those that the rule's lookup gives.
    pub fn columns(&self, rule: &Rule) -> impl Iterator<Item = &Definition> {
        let looked_up = self.lookup(rule).into_iter().flatten().flatten();
        self.table.iter().flat_map(|table| &table.columns).chain(looked_up)
    }
}

impl Survey {
    /// On a connection of its own.
    pub async fn of(source: &SourceSettings, rules: &Rules) -> Result<Self, Error> {
        Self::take(Catalogue::open(&source.endpoint).await?, source, rules).await
    }

    pub async fn take(
        mut catalogue: Catalogue,
        source: &SourceSettings,
        rules: &Rules,
    ) -> Result<Self, Error> {
        let context = super::context::of(source, &mut catalogue).await?;
        let server = catalogue.server.clone();
        let filter = Filter::of(&server.log_status(catalogue.connection().await?).await?);
        let mut survey = Self {
            catalogue,
            rules: rules.clone(),
            context,
            tables: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            former: Rules::default(),
            roles: HashMap::new(),
            renames: BTreeMap::new(),
            cascades: Vec::new(),
            watches: Vec::new(),
            merges: Vec::new(),
            strangers: HashSet::new(),
            has_myisam: false,
            filter,
            revision: 1,
        };
        survey.read_all().await?;
        Ok(survey)
    }

    pub fn ignores_case(&self) -> bool {
        self.catalogue.server.ignores_case()
    }

    pub async fn read_all(&mut self) -> Result<(), Error> {
        let (rules, ignores_case) = (self.rules.clone(), self.ignores_case());
        let patterns = rules.iter().flat_map(|rule| &rule.tables);
        let (exact, globs): (Vec<_>, Vec<_>) = patterns.partition(|it| it.exact().is_some());
        let exact = exact.into_iter().filter_map(TablePattern::exact);
        let mut names: Vec<_> = exact.map(|name| name.folded(ignores_case)).collect();
        if !globs.is_empty() {
            let wanted =
                |schema: &str| globs.iter().any(|it| it.schema.matches(schema, ignores_case));
            names.extend(self.catalogue.table_names(wanted).await?);
        }
        names.extend(self.tables.keys().cloned());
        self.read(&names).await
    }

    pub fn is_relevant(&self, name: &TableName) -> bool {
        self.tables.contains_key(name)
            || self.rules.of_table(name, self.ignores_case()).next().is_some()
    }

    /// Reads a table that the log names, if it matters and has not been read. Returns whether it did.
    pub async fn meet(&mut self, name: &TableName) -> Result<bool, Error> {
        if self.tables.contains_key(name) {
            return Ok(false);
        } else if self.is_relevant(name) || self.is_merge_of_covered(name).await? {
            self.read_with_neighbours([name.clone()].into()).await?;
            return Ok(true);
        }
        Ok(false)
    }

    /// A part does not tell what it is merged into, and only a MyISAM table can be one.
    async fn is_merge_of_covered(&mut self, name: &TableName) -> Result<bool, Error> {
        if !self.has_myisam || self.strangers.contains(name) {
            return Ok(false);
        }
        let table = self.catalogue.table(name).await?.unwrap_or_default();
        let is_merge =
            table.is_some_and(|it| it.merged.iter().any(|it| self.tables.contains_key(it)));
        if self.strangers.len() >= MAX_STRANGERS {
            self.strangers.clear();
        }
        self.strangers.extend((!is_merge).then(|| name.clone()));
        Ok(is_merge)
    }

    pub fn forget_strangers(&mut self, redefined: &[TableName]) {
        for name in redefined {
            self.strangers.remove(name);
        }
    }

    /// Reads again those of `names` that matter.
    pub async fn read(&mut self, names: &[TableName]) -> Result<(), Error> {
        let relevant = names.iter().filter(|name| self.is_relevant(name)).cloned().collect();
        self.read_with_neighbours(relevant).await
    }

    /// A table's neighbours are its children, its parents, its parts and those that its lookups read.
    async fn read_with_neighbours(
        &mut self,
        mut pending: BTreeSet<TableName>,
    ) -> Result<(), Error> {
        // A child's foreign key follows its parent through a rename.
        let is_child =
            |table: &Table| table.foreign_keys.iter().any(|key| pending.contains(&key.parent));
        let children =
            self.tables.iter().filter(|(_, known)| known.table.as_deref().is_some_and(is_child));
        pending.extend(children.map(|(name, _)| name.clone()).collect::<Vec<_>>());
        if pending.is_empty() {
            return Ok(());
        }

        let (began, mut read) = (self.catalogue.log_end().await?, BTreeMap::new());
        while let Some(name) = pending.pop_first() {
            let look = self.catalogue.table(&name).await?;
            let rules = self.rules.of_table(&name, self.ignores_case());
            let looked_up = rules.flat_map(|rule| rule.lookup_tables(&name, self.ignores_case()));
            let neighbours = (look.iter().flatten())
                .flat_map(|table| table.cascading_parents().chain(&table.merged).cloned())
                .chain(looked_up);
            pending.extend(neighbours.filter(|other| {
                *other != name && !read.contains_key(other) && self.table(other).is_none()
            }));
            read.insert(name, look);
        }
        let noted = self.catalogue.log_end().await?;
        let names: BTreeSet<_> = read.keys().cloned().collect();
        for (name, look) in read {
            let known = self.known(&name, look, began.clone(), noted.clone());
            self.tables.insert(name, known);
        }
        self.relate_tables(&names);
        self.unsettled.extend(names);
        self.describe_lookups().await
    }

    fn known(
        &self,
        name: &TableName,
        look: Look,
        began: FilePosition,
        noted: FilePosition,
    ) -> Known {
        let old = self.tables.get(name);
        let (table, trouble) = match look {
            Ok(table) => (table, None),
            Err(Trouble::Denied) => (None, Some(Trouble::Denied)),
            Err(trouble) => (old.and_then(|old| old.table.clone()), Some(trouble)),
        };
        let has_cascades = table.as_ref().is_some_and(|it| it.cascading_parents().next().is_some());
        let may_have_lost_rows = old.is_some_and(|old| {
            old.may_have_lost_rows
                || matches!(old.trouble, Some(Trouble::Crashed(_)))
                || (old.is_unreadable() && old.table.is_none() && has_cascades)
        });
        // A glob also fits a MariaDB sequence, whose one row changes at each refill of its cache.
        let is_sequence = table.as_ref().is_some_and(|table| table.is_sequence);
        let rules = self.rules.of_table(name, self.ignores_case()).filter(|_| !is_sequence);
        let renames = self.renames.get(name).cloned().unwrap_or_default();
        let (rules, lookups) = (rules.map(|it| it.following(&renames)).collect(), BTreeMap::new());
        Known { table, trouble, may_have_lost_rows, began, noted, rules, lookups }
    }

    /// Works out again what depends on the tables that were `read`. A glob can cover thousands of others.
    pub(super) fn relate_tables(&mut self, read: &BTreeSet<TableName>) {
        let children = self.cascades.iter().filter(|it| read.contains(&it.parent));
        let watchers = self.watches.iter().filter(|it| read.contains(&it.table));
        let touched: BTreeSet<_> = (children.map(|it| &it.child))
            .chain(watchers.map(|it| &it.changed))
            .chain(read)
            .cloned()
            .collect();
        self.cascades.retain(|it| !touched.contains(&it.child));
        self.watches.retain(|it| !touched.contains(&it.changed));
        for name in &touched {
            let Some(known) = self.tables.get(name).filter(|it| !it.rules.is_empty()) else {
                continue;
            };
            let cascades = cascade::into_table(name, |name| self.table(name));
            let watches = Watch::all(self, name, known);
            self.cascades.extend(cascades);
            self.watches.extend(watches);
        }
        let tables = self.tables.iter().filter_map(|(name, it)| Some((name, it.table.as_ref()?)));
        self.has_myisam = tables.clone().any(|(_, table)| table.engine == "myisam");
        self.merges = tables
            .flat_map(|(name, table)| table.merged.iter().map(|part| (name.clone(), part.clone())))
            .collect();
    }

    /// Under a glob, tables come and go without end. Their keys went with the purge at the DROP.
    /// Returns whether it forgot any.
    pub fn forget_dropped(&mut self, at: &FilePosition) -> bool {
        let is_gone = |known: &Known| {
            known.table.is_none() && !known.is_unreadable() && at.reached(&known.noted)
        };
        if !self.tables.values().any(is_gone) {
            return false;
        }
        let patterns = self.rules.iter().flat_map(|rule| &rule.tables);
        let named = patterns.filter_map(|it| Some(it.exact()?.folded(self.ignores_case())));
        let needed: HashSet<_> = named
            .chain(self.cascades.iter().map(|cascade| cascade.parent.clone()))
            .chain(self.watches.iter().map(|watch| watch.table.clone()))
            .chain(self.merges.iter().map(|(_, part)| part.clone()))
            .collect();
        let before = self.tables.len();
        self.tables.retain(|name, known| !is_gone(known) || needed.contains(name));
        self.tables.len() < before
    }

    /// Their types depend on tables that no rule need cover.
    pub async fn describe_lookups(&mut self) -> Result<(), Error> {
        self.revision += 1;
        let mut open = None;
        for (name, known) in self.tables.iter_mut().filter(|(_, known)| known.table.is_some()) {
            for (rule, lookup) in
                known.rules.iter().filter_map(|it| Some((it, it.lookup.as_ref()?)))
            {
                let mut session = match open.take() {
                    Some(session) => session,
                    None => Session::open(&mut self.catalogue).await?,
                };
                let columns = match session
                    .prepare(&self.catalogue, &name.schema, &lookup.query)
                    .await
                {
                    Ok(prepared) => Ok(prepared.columns),
                    Err(Failure::Away(error)) => return Err(error),
                    Err(refusal) => Err(Refusal {
                        lacks_a_name: matches!(&refusal, Failure::Refused(it) if it.lacks_a_name()),
                        message: refusal.to_string(),
                    }),
                };
                open = columns.is_ok().then_some(session);
                known.lookups.insert(rule.written().saved.clone(), columns);
                self.unsettled.insert(name.clone());
            }
        }
        if let Some(session) = open {
            session.close().await;
        }
        Ok(())
    }

    pub fn table(&self, name: &TableName) -> Option<&Table> {
        self.tables.get(name)?.table.as_deref()
    }

    pub fn rules_of(&self, name: &TableName) -> &[Arc<Rule>] {
        self.tables.get(name).map_or(&[], |known| &known.rules)
    }

    /// The rules of the table, read or not, and of each MERGE table that shows its rows.
    pub fn rules_showing<'a>(&'a self, name: &'a TableName) -> impl Iterator<Item = &'a Arc<Rule>> {
        let unread = (!self.tables.contains_key(name))
            .then(|| self.rules.of_table(name, self.ignores_case()));
        let merges = self.merges.iter().filter(move |(_, part)| part == name);
        (self.rules_of(name).iter().chain(unread.into_iter().flatten()))
            .chain(merges.flat_map(|(merge, _)| self.rules_of(merge)))
    }

    /// The parts of a MERGE table, or the MERGE tables of a part.
    pub fn sharing_rows_with<'a>(
        &'a self,
        name: &'a TableName,
    ) -> impl Iterator<Item = &'a TableName> {
        let own = self.table(name).map_or(&[][..], |table| &table.merged);
        let merges = self.merges.iter().filter(move |(_, part)| part == name || own.contains(part));
        merges.map(|(merge, _)| merge).filter(move |merge| *merge != name).chain(own)
    }

    /// Every rule whose rows can change by a write to this table, triggers aside.
    pub fn rules_reached_by<'a>(
        &'a self,
        name: &'a TableName,
    ) -> impl Iterator<Item = &'a Arc<Rule>> {
        let shared = self.sharing_rows_with(name).flat_map(|table| self.rules_of(table));
        self.rules_showing(name).chain(shared).chain(self.rules_below(name))
    }

    /// The rules of the tables that a change to `parent` cascades into.
    pub fn rules_below(&self, parent: &TableName) -> impl Iterator<Item = &Arc<Rule>> {
        self.cascades
            .iter()
            .filter(move |cascade| cascade.parent == *parent)
            .flat_map(|cascade| self.rules_of(&cascade.child))
    }

    /// `None` if the cascade purges the rule whole.
    pub fn fallout(&self, cascade: &Cascade, rule: &Arc<Rule>) -> Option<Fallout> {
        Fallout::of(cascade, rule, self.table(&cascade.child)?, &self.context)
    }
}
