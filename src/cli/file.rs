//! The configuration as a command sees it, and one report made from those of its sources.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Failure, report};
use crate::config::{Config, Deployment};
use crate::engine::Commons;
use crate::rules::{Rule, Rules};

pub(super) struct File {
    pub deployment: Deployment,
    /// Those that the command is about, whichever groups they are in. There is at least one.
    pub sources: Vec<Arc<Config>>,
}

/// What a command has to say of one source.
#[derive(Default)]
pub(super) struct Account {
    pub lines: Vec<String>,
    /// Null if it has nothing to say.
    pub json: Value,
    pub failure: Option<Failure>,
}

impl From<Failure> for Account {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

impl File {
    /// With no `names`, it is about every source.
    pub fn new(deployment: Deployment, names: &[String]) -> Result<Self, Failure> {
        let known = Vec::from_iter(deployment.sources.iter().filter_map(|it| it.name.as_deref()));
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let fix = match known.is_empty() {
                true => "leave --source out, since the file has only [source]".into(),
                false => format!("name one of: {:.1000}", known.join(", ")),
            };
            return Err(Failure::Usage(format!("there is no source \"{name}\"\n  fix: {fix}")));
        }
        let is_wanted = |config: &&Arc<Config>| {
            names.is_empty() || names.iter().any(|name| config.name.as_deref() == Some(name))
        };
        Ok(Self {
            sources: deployment.sources.iter().filter(is_wanted).cloned().collect(),
            deployment,
        })
    }

    /// The sources that have any of the rules, each with those. With no names, it is every rule.
    pub fn rules_named(&self, names: &[String]) -> Result<Vec<(Arc<Config>, Rules)>, Failure> {
        names.iter().try_for_each(|name| self.require_rule(name))?;
        let is_wanted =
            |rule: &&Arc<Rule>| names.is_empty() || names.iter().any(|it| **it == *rule.name);
        let own = |config: &Arc<Config>| {
            (config.clone(), Rules::from_iter(config.rules.for_caches().filter(is_wanted).cloned()))
        };
        let is_concerned =
            |(config, rules): &(Arc<Config>, Rules)| config.name.is_none() || !rules.is_empty();
        Ok(self.sources.iter().map(own).filter(is_concerned).collect())
    }

    fn require_rule(&self, name: &str) -> Result<(), Failure> {
        let all = || self.sources.iter().map(|config| &config.rules);
        if all().any(|rules| rules.named(name).is_some()) {
            return Ok(());
        } else if all().flat_map(Rules::disabled).any(|disabled| **disabled == *name) {
            let fix = "remove `enabled = false` from it";
            return Err(Failure::Usage(format!("the rule \"{name}\" is disabled\n  fix: {fix}")));
        }
        let mut seen = HashSet::new();
        let names = all().flat_map(Rules::for_caches).map(|rule| &*rule.name);
        let names = Vec::from_iter(names.filter(|name| seen.insert(*name))).join(", ");
        Err(Failure::Usage(format!(
            "there is no rule \"{name}\"\n  fix: name one of: {names:.1000}"
        )))
    }

    /// For work that the command does itself, on all of its sources together.
    pub fn commons(&self) -> impl Iterator<Item = Commons> + use<> {
        let count = self.sources.len();
        let commons = Commons::for_command(count, &self.deployment.any().caches);
        (0..count).map(move |index| commons.for_source(index))
    }
}

/// That of `[source]` is printed as it is. It fails if any of them has.
pub(super) fn report_all(accounts: Vec<(&Config, Account)>, json: bool) -> Result<(), Failure> {
    let (mut by_name, mut failures) = (Map::new(), Vec::new());
    for (config, Account { lines, json: value, failure }) in accounts {
        match (config.name.as_deref(), json) {
            (None, true) if value.is_null() => {}
            (None, true) => report(format_args!("{value:#}"))?,
            (None, false) => lines.iter().try_for_each(report)?,
            (Some(name), true) => drop(by_name.insert(name.into(), value)),
            (Some(name), false) => {
                lines.iter().try_for_each(|it| report(format_args!("[{name}] {it}")))?
            }
        }
        match (config.name.as_deref(), failure) {
            (_, None) => {}
            (None, Some(failure)) => return Err(failure),
            (Some(_), Some(Failure::Reported)) => failures.push(None),
            (Some(name), Some(Failure::Failed(why) | Failure::Usage(why))) => {
                failures.push(Some(format!("[{name}] {why}")))
            }
        }
    }
    if !by_name.is_empty() {
        report(format_args!("{:#}", json!({ "sources": by_name })))?;
    }
    match (failures.is_empty(), failures.into_iter().flatten().reduce(|all, one| all + "\n" + &one))
    {
        (true, _) => Ok(()),
        (false, reasons) => Err(reasons.map_or(Failure::Reported, Failure::Failed)),
    }
}
