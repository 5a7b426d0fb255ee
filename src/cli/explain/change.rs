//! `binsweep explain TABLE COL=VALUE...`

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::cache::words;
use crate::check;
use crate::cli::Failure;
use crate::cli::file::Account;
use crate::config::{Config, rule_targets};
use crate::model::column::Kind;
use crate::model::lookup::ImageShape;
use crate::model::reason::Reason;
use crate::model::table_name::TableName;
use crate::model::work::LookupRequest;
use crate::rules::section::Operation;
use crate::rules::trial::{TypedRow, Verdict, guess_kind};
use crate::rules::{Made, Rule, TablePattern};
use crate::source::binlog::Survey;
use crate::source::binlog::cascade::{Cascade, Cause, Effect};
use crate::source::finder::Finder;

/// A column in lower case, and its value unless that is NULL.
pub type Assignment = (String, Option<String>);

/// A change as the command line gives it.
pub struct Request {
    table: String,
    row: TypedRow,
    old: Option<TypedRow>,
}

/// A change as one table's rules see it.
struct Change {
    table: TableName,
    row: TypedRow,
    old: Option<TypedRow>,
    cascade: Option<Cascade>,
}

pub fn assignment(text: &str) -> Result<Assignment, &'static str> {
    let (column, value) = (text.split_once('=').filter(|(column, _)| !column.is_empty()))
        .ok_or("write a column and its value, such as id=7")?;
    let value = match value {
        "NULL" => None,
        "'NULL'" => Some("NULL"),
        other => Some(other),
    };
    Ok((column.to_lowercase(), value.map(Into::into)))
}

impl Request {
    pub fn new(table: String, row: Vec<Assignment>, old: Vec<Assignment>) -> Result<Self, Failure> {
        let old = (!old.is_empty()).then(|| typed_row(old)).transpose()?;
        Ok(Self { table, row: typed_row(row)?, old })
    }

    pub fn names_no_table(&self) -> Failure {
        let table = &self.table;
        Failure::Usage(format!("{table:?} does not name one table\n  fix: write schema.table"))
    }
}

/// `None` if this source has no such table. It has `Failure::Reported` if no rule covers the change.
pub async fn explain(
    config: &Config,
    mut survey: Option<&mut Survey>,
    request: &Request,
) -> Result<Option<Account>, Failure> {
    let ignores_case = survey.as_ref().is_some_and(|survey| survey.ignores_case());
    let Some(table) = resolve(config, survey.as_deref(), request)? else { return Ok(None) };
    let (table, row, old) = (table.folded(ignores_case), request.row.clone(), request.old.clone());
    let change = Change { table: table.clone(), row, old, cascade: None };
    if let Some(survey) = &survey {
        require_columns(survey, &change)?;
    }

    let rules_of = |table: TableName| {
        config.rules.for_caches().filter(move |rule| rule.covers(&table, ignores_case))
    };
    let cascades =
        survey.as_deref().map_or_else(Vec::new, |survey| hidden_cascades(survey, &table));
    let mut answers = Vec::new();
    for rule in rules_of(table.clone()) {
        answers.push(answer(config, survey.as_deref_mut(), rule, &change).await?);
    }
    for cascade in &cascades {
        let Some(below) = change.through(cascade) else { continue };
        for rule in rules_of(below.table.clone()).filter(|rule| cascade.matters_to(rule)) {
            answers.push(answer(config, survey.as_deref_mut(), rule, &below).await?);
        }
    }

    let is_covered = !answers.is_empty() || !cascades.is_empty();
    let (texts, rules): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    let mut lines = Vec::from_iter(texts.iter().flat_map(|text| text.lines()).map(String::from));
    if lines.is_empty() {
        lines.push(format!("no rule covers this change to {table}, so it causes nothing"));
    }
    let json = json!({ "table": table.to_string(), "rules": rules });
    Ok(Some(Account { lines, json, failure: (!is_covered).then_some(Failure::Reported) }))
}

/// A name without a schema will do, if only one of the rules' tables has it.
fn resolve(
    config: &Config,
    survey: Option<&Survey>,
    request: &Request,
) -> Result<Option<TableName>, Failure> {
    let text = &*request.table;
    if let Some(name) = TablePattern::parse(text).ok().and_then(|pattern| pattern.exact()) {
        return Ok(Some(name));
    }
    let named = config.rules.for_caches().flat_map(|rule| &rule.tables);
    let surveyed = survey.iter().flat_map(|survey| survey.tables.keys().cloned());
    let known = named.filter_map(TablePattern::exact).chain(surveyed);
    let mut fitting: BTreeSet<_> = known.filter(|name| name.table == text).collect();
    if fitting.len() > 1 { Err(request.names_no_table()) } else { Ok(fitting.pop_first()) }
}

fn typed_row(assignments: Vec<Assignment>) -> Result<TypedRow, Failure> {
    let mut row = TypedRow::new();
    for (column, value) in assignments {
        if row.insert(column.clone(), value).is_some() {
            let fix = "give it once, and its earlier value with --old";
            return Err(Failure::Usage(format!("`{column}` is given twice\n  fix: {fix}")));
        }
    }
    Ok(row)
}

fn require_columns(survey: &Survey, change: &Change) -> Result<(), Failure> {
    let Some(table) = survey.table(&change.table) else { return Ok(()) };
    let mut given = change.row.keys().chain(change.old.iter().flat_map(TypedRow::keys));
    let Some(missing) = given.find(|name| table.column(name).is_none()) else { return Ok(()) };
    let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
    Err(Failure::Usage(format!(
        "{} has no column `{missing}`\n  fix: use one of: {:.400}",
        change.table,
        names.join(", ")
    )))
}

/// A server that logs its cascades makes them changes of their own.
fn hidden_cascades(survey: &Survey, parent: &TableName) -> Vec<Cascade> {
    let are_hidden = survey.catalogue.server.variable("innodb_native_foreign_keys") != "OFF";
    let own = survey.cascades.iter().filter(|cascade| are_hidden && cascade.parent == *parent);
    own.cloned().collect()
}

impl Change {
    /// What this tells of the child's rows, if it sets the cascade off.
    fn through(&self, cascade: &Cascade) -> Option<Self> {
        let sets_off = match (&cascade.cause, &self.old) {
            (Cause::Delete, old) => old.is_none(),
            (Cause::Update(_), None) => false,
            (Cause::Update(columns), Some(old)) => columns
                .iter()
                .any(|name| old.get(name).is_some_and(|value| Some(value) != self.row.get(name))),
        };
        let rename = |row: &TypedRow| -> TypedRow {
            let columns = cascade.columns.iter();
            columns
                .filter_map(|(ours, theirs)| Some((ours.clone(), row.get(theirs)?.clone())))
                .collect()
        };
        let mut before = rename(&self.row);
        before.extend(self.old.iter().flat_map(rename));
        let (row, old) = match cascade.effect {
            Effect::Delete => (before, None),
            Effect::Update { to_null: false, .. } => (rename(&self.row), Some(before)),
            Effect::Update { to_null: true, .. } => {
                (before.keys().map(|name| (name.clone(), None)).collect(), Some(before))
            }
        };
        sets_off.then(|| Self {
            table: cascade.child.clone(),
            row,
            old,
            cascade: Some(cascade.clone()),
        })
    }

    async fn kinds(
        &self,
        rule: &Rule,
        survey: Option<&mut Survey>,
    ) -> Result<Vec<Option<Kind>>, Failure> {
        let Some(survey) = survey else {
            let guess = |name: &String| {
                let images = [&self.row].into_iter().chain(&self.old);
                let values = images.filter_map(|row| row.get(&name.to_lowercase())?.as_deref());
                Some(guess_kind(&values.collect::<Vec<_>>()))
            };
            return Ok(rule.used.iter().map(guess).collect());
        };
        let mut kinds = Vec::new();
        for (index, name) in rule.used.iter().enumerate() {
            let column = survey.table(&self.table).and_then(|table| table.column(name));
            if column.is_none() && rule.may_look_up(index) {
                kinds.push(None);
                continue;
            }
            let Some(column) = column.map(|(_, column)| column.clone()) else {
                return Err(Failure::Failed(format!(
                    "rule {} uses `{name}`, and the source shows no {} with that column\n  \
                     fix: see what `binsweep check` says",
                    rule.name, self.table
                )));
            };
            kinds.push(Some(survey.catalogue.kind(&column).await?));
        }
        Ok(kinds)
    }
}

/// What one rule does, in words and in JSON.
async fn answer(
    config: &Config,
    mut survey: Option<&mut Survey>,
    rule: &Arc<Rule>,
    change: &Change,
) -> Result<(String, Value), Failure> {
    let kinds = change.kinds(rule, survey.as_deref_mut()).await?;
    let context = super::context(config, survey.as_deref());
    let own = rule.used.iter().zip(&kinds).filter(|(_, kind)| kind.is_some()).map(|it| it.0);
    let not_given: Vec<_> =
        own.filter(|name| !change.row.contains_key(&name.to_lowercase())).collect();
    let verdict = rule
        .try_change(
            ImageShape::new(change.table.clone(), kinds),
            &context,
            &change.row,
            change.old.as_ref(),
        )
        .map_err(|problem| Failure::Usage(format!("rule {}: {problem}", rule.name)))?;

    let on = [
        (Operation::Insert, "insert"),
        (Operation::Update, "update"),
        (Operation::Delete, "delete"),
    ];
    let on: Vec<_> =
        on.iter().filter(|(it, _)| rule.on.contains(it)).map(|(_, word)| *word).collect();
    let mut text = format!("rule {}", rule.name);
    match (change.cascade.is_some(), &change.old) {
        (true, _) => text += &format!(", if a foreign key cascades into {}", change.table),
        (false, None) if on.len() < 3 => text += &format!(", only on {}", on.join(" or ")),
        (false, _) => {}
    }
    let mut json =
        json!({ "rule": rule.name, "on": on, "cascade": change.cascade.is_some(), "actions": [] });
    let (mut made, mut unknown) = match verdict {
        Verdict::Matched { made, unknown } => (made, unknown),
        Verdict::Ignored(why) => {
            json["ignored"] = why.into();
            return Ok((format!("{text}\n  nothing: {why}"), json));
        }
    };

    let fallout = survey
        .as_deref()
        .zip(change.cascade.as_ref())
        .and_then(|(it, cascade)| it.fallout(cascade, rule));
    let (mut looked_up, mut finds_no_row) = (Made::default(), false);
    if let Some(survey) = survey.filter(|_| rule.lookup.is_some()) {
        let (caches, images) = (rule.caches.clone(), std::mem::take(&mut made.images).into());
        let request = LookupRequest {
            rule: rule.id(),
            caches,
            images,
            purge: None,
            purge_takes_all: false,
            occasion: None,
        };
        let finder = Finder::new(config.source.clone(), rule_targets(&config.caches));
        let answer = (finder.find(&request, &survey.catalogue.server.id).await)
            .map_err(|error| Failure::Failed(check::cannot_use(&config.source.endpoint, &error)))?;
        (looked_up, finds_no_row, unknown) =
            (answer.made, answer.empty > 0, unknown.or(answer.unknown));
        text.extend(
            answer.problem.iter().map(|problem| format!("\n  the lookup failed: {problem}")),
        );
        text.extend(finds_no_row.then_some("\n  the lookup finds no row"));
    }
    let (mut actions, mut seen) = (Vec::new(), BTreeSet::new());
    let items: Vec<_> =
        made.items().chain(looked_up.items()).filter(|it| seen.insert(*it)).collect();
    for cache in rule.caches.iter().map(|&index| &config.caches[index]) {
        for &(action, key, argument) in &items {
            let (words, json) = words::action(cache, action, key, argument);
            text += &format!("\n  {}: {words}", cache.name);
            actions.push(json);
        }
    }
    let reason = match unknown {
        Some(Reason::RowImage) => change.cascade.is_some().then_some(Reason::Cascade),
        other => other,
    };
    if let Some((label, cause)) = reason.map(Reason::describe) {
        let is_sifted =
            reason == Some(Reason::Cascade) && fallout.is_some_and(|it| it.purge.is_none());
        let action = match (rule.purges(), is_sifted) {
            (false, _) => "alert",
            (true, true) => "sift",
            (true, false) => "purge",
        };
        text += &format!("\n  {action}, since some keys are unknown: {cause}");
        actions.push(json!({ "action": action, "reason": label }));
    } else if !not_given.is_empty() && change.cascade.is_none() {
        let wanted: Vec<_> = not_given.iter().map(|name| format!("{name}=VALUE")).collect();
        text += &format!("\n  for the whole answer, add {}", wanted.join(" "));
        json["not_given"] = json!(not_given);
    } else if actions.is_empty() && !finds_no_row {
        text += "\n  nothing: every key has a placeholder that is NULL";
    }
    json["actions"] = actions.into();
    Ok((text, json))
}
