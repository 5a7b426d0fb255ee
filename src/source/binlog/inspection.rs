//! Each rule against the tables that it covers.

use std::sync::Arc;

use super::cascade::{Cascade, Cause};
use super::fallout::purging_column;
use super::migrations::Role;
use super::{Known, Survey};
use crate::model::bookmark::Notes;
use crate::model::column::Kind;
use crate::model::problem;
use crate::model::problem::Finding;
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::rules::{Flaw, Mapper, Rule};

const SEE_GRANTS: &str = "or give the account the grants that `binsweep grants` prints";

impl Survey {
    /// What stands in the way of each rule, or that it fits. Every missing name is an error.
    pub fn findings(&self) -> Vec<Finding> {
        self.inspect(None)
    }

    /// The same for a running daemon, whose `notes` tell a name that is gone from one that is yet to come.
    pub fn findings_after(&self, notes: &Notes) -> Vec<Finding> {
        self.inspect(Some(notes))
    }

    fn inspect(&self, notes: Option<&Notes>) -> Vec<Finding> {
        let mut findings = self.filter_findings();
        findings
            .extend(self.tables.iter().filter(|(_, it)| it.is_unreadable()).flat_map(unreadable));
        for rule in self.rules.iter().filter(|it| self.role(it) != Some(Role::Retiring)) {
            let subject = format!("rule {}", rule.name);
            let mut inspection =
                Inspection { survey: self, notes, rule, subject, findings: Vec::new() };
            inspection.run();
            // The file no longer has a stand-in, so nobody can mend it.
            let matters =
                |it: &Finding| self.role(rule) != Some(Role::StandIn) || it.stops_first_start;
            findings.extend(inspection.findings.into_iter().filter(matters));
        }
        findings
    }
}

struct Inspection<'a> {
    survey: &'a Survey,
    notes: Option<&'a Notes>,
    rule: &'a Arc<Rule>,
    subject: String,
    findings: Vec<Finding>,
}

impl Inspection<'_> {
    fn run(&mut self) {
        let (survey, rule, ignores_case) = (self.survey, self.rule, self.survey.ignores_case());
        let covered: Vec<_> = (survey.tables.iter())
            .filter(|(name, known)| !known.rules.is_empty() && rule.covers(name, ignores_case))
            .filter(|(_, known)| known.table.is_some() || known.is_unreadable())
            .collect();
        let tables: Vec<_> = covered
            .iter()
            .filter_map(|(name, known)| Some((*name, known.table.as_ref()?)))
            .collect();
        for pattern in rule
            .tables
            .iter()
            .filter(|pattern| !covered.iter().any(|(name, _)| pattern.matches(name, ignores_case)))
        {
            let message = format!("there is no table {pattern} that the account can see");
            let fix = format!("correct `table` (a view has no rows of its own), {SEE_GRANTS}");
            let mut seen = self.notes.iter().flat_map(|notes| notes.types.keys());
            let is_lost = seen.any(|name| pattern.matches(name, ignores_case));
            self.add_missing(Finding::fatal(&self.subject, message, fix), !is_lost);
        }
        for (name, table) in &tables {
            self.columns(name, table);
            for part in table.merged.iter().filter(|part| survey.table(part).is_none()) {
                let message = format!("{name} merges {part}, which the account cannot see");
                let fix = format!("GRANT SELECT ON {} to the account", part.quoted());
                self.add(Finding::fatal(&self.subject, message, fix));
            }
            if rule.bloom.is_some() && table.scan_key().is_none() {
                let message = format!("{name} has no primary key that a scan can step through");
                self.add(Finding::fatal(
                    &self.subject,
                    message,
                    "give it one, without FLOAT or SET columns",
                ));
            }
            survey
                .cascades
                .iter()
                .filter(|cascade| cascade.child == **name)
                .for_each(|cascade| self.cascade(cascade));
        }
        if self.findings.is_empty() {
            let message = match tables.as_slice() {
                [(only, _)] => format!("it fits {only}"),
                several => format!("it fits {} tables", several.len()),
            };
            self.add(Finding::ok(&self.subject, message));
        }
    }

    /// Tables under one glob tend to have the same faults.
    fn add(&mut self, mut finding: Finding) {
        if finding.stops_first_start {
            finding.kind.get_or_insert(problem::Kind::RuleBroken);
        }
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    fn has_lost(&self, rule: &Arc<Rule>, table: &TableName, column: &str) -> bool {
        self.notes.is_some_and(|notes| self.survey.has_lost(rule, (table, column), notes))
    }

    /// A running daemon waits for a name that a migration may yet bring.
    fn add_missing(&mut self, finding: Finding, is_awaited: bool) {
        if !is_awaited || self.notes.is_none() {
            return self.add(finding);
        }
        let Finding { subject, message, fix, .. } = finding;
        let meanwhile = match self.survey.role(self.rule) == Some(Role::StoodInFor) {
            true => "its earlier version goes on",
            false => "meanwhile makes the keys that it can",
        };
        let message = format!("{message}, so the rule waits, and {meanwhile}");
        let fix = format!("run the migration that adds it, or else {}", fix.unwrap_or_default());
        self.add(Finding::warning(subject, message, fix).of_kind(problem::Kind::RuleWaiting));
    }

    fn add_outdated(&mut self, message: String, fix: &str) {
        self.add(
            Finding::warning(&self.subject, message, fix).of_kind(problem::Kind::RuleOutdated),
        );
    }

    /// Something that would purge again and again, which the rule must accept in so many words.
    fn standing_cause(&mut self, message: String, fix: &str) {
        if self.rule.on_unknown.is_none() {
            let fix = format!(
                "{fix}, or accept it by setting `on_unknown` to \"purge\" or \"alert\" in the rule"
            );
            self.add(
                Finding::error(&self.subject, message, fix).of_kind(problem::Kind::RulePurges),
            );
        }
    }

    fn columns(&mut self, name: &TableName, table: &Table) {
        let known = &self.survey.tables[name];
        let rule = known.own(self.rule);
        if let Some(problem) = lookup_problem(rule, table, known) {
            let fix = format!("correct `lookup`, {SEE_GRANTS}");
            let finding = Finding::fatal(&self.subject, format!("for {name}, {problem}"), fix);
            let may_come = matches!(known.lookup(rule), Some(Err(refusal)) if refusal.lacks_a_name);
            let mut looked_up = rule.used.iter().filter(|used| table.column(used).is_none());
            let is_awaited = may_come && !looked_up.any(|used| self.has_lost(rule, name, used));
            return self.add_missing(finding, is_awaited);
        }
        // The stream has yet to read what has become of such a column, which may be a rename.
        let followed = self.notes.and_then(|notes| notes.definitions.current(name));
        let is_ahead = |column: &str| followed.is_some_and(|it| it.column(column).is_some());
        let find = |wanted: &String| known.columns(rule).find(|column| column.is_named(wanted));
        let names =
            Vec::from_iter(known.columns(rule).map(|column| column.name.as_str())).join(", ");
        for (index, (written, present)) in rule.written().columns().zip(rule.columns()).enumerate()
        {
            let message = format!("{name} has no column `{present}`");
            let is_lost = self.has_lost(rule, name, present) && !is_ahead(present);
            if find(present).is_some() && written != present {
                let message = format!(
                    "`{written}` in {name} has been renamed to `{present}`, which the rule follows"
                );
                self.add_outdated(message, "write the new name in the rule");
            } else if is_lost && (index >= rule.used.len() || !rule.keys_use(index)) {
                self.add_outdated(
                    format!("{message} any more, and no key needs it"),
                    "take it out of the rule",
                );
            } else if find(present).is_none() && !is_ahead(present) {
                let fix = format!("use one of: {names:.400}");
                self.add_missing(Finding::fatal(&self.subject, message, fix), !is_lost);
            }
        }
        let Some(columns) = rule.used.iter().map(find).collect::<Option<Vec<_>>>() else {
            return;
        };
        let kinds: Vec<_> = columns.iter().map(|column| column.outline()).collect();
        let mapper = match Mapper::new(rule, name, &kinds, &self.survey.context) {
            Ok(mapper) => mapper,
            Err(problem) => {
                return self.add(Finding::fatal(
                    &self.subject,
                    format!("for {name}, {problem}"),
                    "change the rule; docs/rules.md lists what each type allows",
                ));
            }
        };
        for Flaw { problem, fix } in mapper.flaws(rule) {
            self.add(Finding::error(&self.subject, problem, fix));
        }
        for template in mapper.open_ended(rule).into_iter().filter(|_| rule.purges()) {
            let message = format!(
                "{template} has too little literal text before its free text, so a purge also takes other keys that only look a little like it"
            );
            self.add(Finding::warning(
                &self.subject,
                message,
                "start the keys with a fixed word and a separator, as in user:{name}",
            ));
        }

        let has_metadata = self.survey.catalogue.server.variable("binlog_row_metadata") == "FULL";
        for (index, (column, kind)) in columns.iter().zip(&kinds).enumerate() {
            if table.misreports(&column.name) && rule.keys_use(index) {
                let message = format!(
                    "each change would purge the rule: in a versioned table, MariaDB can log another row's value for the virtual column `{}`",
                    column.name
                );
                self.standing_cause(
                    message,
                    "make it STORED or a VARCHAR, or write its expression in the template",
                );
            }
            match kind {
                Kind::Enum(labels) | Kind::Set(labels)
                    if !has_metadata && labels.labels.contains(&None) && rule.keys_use(index) =>
                {
                    let message = format!(
                        "`{}` has a label with a question mark, which is also how the catalogue shows an emoji, so its keys are unknown",
                        column.name
                    );
                    if rule.on_unknown.is_none() || rule.bloom.is_some() {
                        self.add(Finding::fatal(&self.subject, message, "set binlog_row_metadata=FULL, or accept it by setting `on_unknown` in the rule"));
                    }
                }
                _ => {}
            }
        }
    }

    fn cascade(&mut self, cascade: &Cascade) {
        let (rule, parent) = (self.survey.tables[&cascade.child].own(self.rule), &cascade.parent);
        let server = &self.survey.catalogue.server;
        if !cascade.matters_to(rule) || server.variable("innodb_native_foreign_keys") == "OFF" {
            return;
        }
        if self.survey.tables.get(parent).is_none_or(|it| it.table.is_none() && !it.is_unreadable())
        {
            let message = format!(
                "changes to {parent} cascade into {}, and the account cannot see that table",
                cascade.child
            );
            return self.add(Finding::fatal(
                &self.subject,
                message,
                format!("GRANT SELECT ON {} to the account", parent.quoted()),
            ));
        }
        let child = self.survey.table(&cascade.child);
        if let Some(column) =
            child.and_then(|it| purging_column(cascade, rule, it, &self.survey.context))
        {
            let change =
                if cascade.cause == Cause::Delete { "delete from" } else { "key update in" };
            let message = format!(
                "each {change} {parent} would purge the rule: it cascades into {} unlogged, and does not tell `{column}` exactly",
                cascade.child
            );
            self.standing_cause(message, "have the application change the child rows itself and drop the foreign key's cascade");
        }
    }
}

fn unreadable((name, known): (&TableName, &Known)) -> Option<Finding> {
    let message = format!("the server does not show its definition: {}", known.trouble.as_ref()?);
    let fix = "end what holds its lock, or repair or drop the table";
    Some(
        Finding::warning(format!("table {name}"), message, fix)
            .of_kind(problem::Kind::TableUnreadable),
    )
}

fn lookup_problem(rule: &Rule, table: &Table, known: &Known) -> Option<String> {
    let columns = match known.lookup(rule)? {
        Ok(columns) => columns,
        Err(refusal) => return Some(format!("the server refuses the lookup: {}", refusal.message)),
    };
    columns.iter().find_map(|column| {
        let (name, used) = (&column.name, rule.used.iter().position(|it| column.is_named(it)));
        if table.column(name).is_some() {
            return Some(format!("the lookup's column `{name}` is also the table's; rename it with AS"));
        }
        let is_needed_first = used.is_some_and(|index| !rule.may_look_up(index))
            || rule.watched.iter().flatten().chain(&rule.ignored).any(|it| column.is_named(it));
        is_needed_first.then(|| {
            format!("`{name}` comes from the lookup, so it cannot be a parameter or be in `where` or `columns`")
        })
    })
}
