//! Templates and expressions: a change turned into actions. No I/O.
//!
//! A placeholder renders the bytes that `SELECT` gives a utf8mb4 connection. Where those cannot be
//! known the result says so, with a `Reason`; there is never a guess.

mod anatomy;
mod bind;
mod bloom;
mod compare;
mod dates;
mod entry;
mod eval;
mod example;
mod expression;
mod form;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lint;
pub mod lookup;
mod made;
mod makers;
mod mapper;
mod overlap;
mod parse;
mod renames;
mod rule;
pub mod section;
mod shape;
pub mod spell;
mod strings;
mod table;
mod template;
#[cfg(test)]
mod tests;
pub mod trial;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use self::form::{Form, Stretch};
pub use self::lint::Flaw;
pub use self::made::Made;
pub use self::makers::Fit;
pub use self::mapper::Mapper;
pub use self::rule::Rule;
use self::section::{BloomSection, RuleSection};
pub use self::table::TablePattern;
use crate::base::mistake::Mistake;
use crate::base::time::Time;
use crate::model::actions::Action;
use crate::model::table_name::TableName;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    list: Arc<[Arc<Rule>]>,
    /// The names of the rules that have `enabled = false`, which are not in the list.
    disabled: Arc<[Arc<str>]>,
    pub file_written_at: Option<Time>,
}

/// What a rule must know of a configured cache.
#[derive(Clone, Debug)]
pub struct TargetCache {
    pub name: String,
    /// Such as `Memcached`.
    pub kind: &'static str,
    pub cannot_do: &'static [Action],
}

impl Rules {
    pub fn new(
        rules: Vec<RuleSection>,
        blooms: Vec<BloomSection>,
        caches: &[TargetCache],
    ) -> Result<Self, Mistake> {
        Self::numbered((0..).zip(rules).collect(), (0..).zip(blooms).collect(), caches)
    }

    /// Of some of a file's sections, each with its index there.
    pub fn numbered(
        rules: Vec<(usize, RuleSection)>,
        blooms: Vec<(usize, BloomSection)>,
        caches: &[TargetCache],
    ) -> Result<Self, Mistake> {
        if rules.is_empty() && blooms.is_empty() {
            return Err(Mistake::new(
                "rule",
                "there is no rule",
                "add a [[rule]] with a `table` and `keys`",
            ));
        }
        let is_enabled =
            Vec::from_iter(rules.iter().map(|(_, section)| section.enabled != Some(false)));
        let cache_names: Vec<_> = caches.iter().map(|cache| cache.name.as_str()).collect();
        let rules = rules
            .into_iter()
            .map(|(index, section)| (format!("rule[{index}]"), Rule::new(section, &cache_names)));
        let blooms = blooms
            .into_iter()
            .map(|(index, section)| (format!("bloom[{index}]"), Rule::for_bloom(section)));
        let mut names = HashSet::new();
        let load = |(place, rule): (String, Result<Rule, Mistake>)| {
            let rule = rule
                .and_then(|rule| fit(rule, caches))
                .map_err(|mistake| mistake.within(&place))?;
            if !names.insert(rule.name.clone()) {
                let problem = format!("another is also called \"{}\"", rule.name);
                return Err(
                    Mistake::new("name", problem, "give each its own `name`").within(&place)
                );
            }
            Ok(Arc::new(rule))
        };
        let mut list = rules.chain(blooms).map(load).collect::<Result<Vec<_>, _>>()?;
        let mut is_enabled = is_enabled.into_iter();
        let disabled = list.extract_if(.., |_| is_enabled.next() == Some(false));
        Ok(Self {
            disabled: disabled.map(|rule| rule.name.clone()).collect(),
            list: list.into(),
            file_written_at: None,
        })
    }

    /// The same rules, which the file has had since `time`.
    pub fn written_at(&self, time: Time) -> Self {
        let dated = |rule: &Arc<Rule>| Rule { written_at: Some(time), ..Rule::clone(rule) }.into();
        Self { file_written_at: Some(time), ..self.with(self.iter().map(dated)) }
    }

    fn with(&self, list: impl Iterator<Item = Arc<Rule>>) -> Self {
        Self { list: list.collect(), ..self.clone() }
    }

    pub fn disabled(&self) -> &[Arc<str>] {
        &self.disabled
    }

    /// These rules, sharing with `older` those that are written alike. Then identity tells change.
    pub fn following(&self, older: &Self) -> Self {
        let older: HashMap<_, _> = older.iter().map(|rule| (&rule.name, rule)).collect();
        let unchanged =
            |rule: &Rule| older.get(&rule.name).copied().filter(|old| old.is_written_as(rule));
        self.with(self.iter().map(|rule| unchanged(rule).unwrap_or(rule).clone()))
    }

    /// Makes rules again from their `saved` forms, for those of their caches that are still there.
    pub fn revive<'a>(
        saved: impl IntoIterator<Item = &'a Arc<str>>,
        caches: &[TargetCache],
    ) -> Self {
        let names: Vec<_> = caches.iter().map(|cache| cache.name.as_str()).collect();
        let revive = |saved: &Arc<str>| {
            let (mut section, renames) = renames::read_saved(saved)?;
            section.caches.as_mut()?.retain(|name| names.contains(&name.as_str()));
            let rule = Rule::new(section, &names).and_then(|rule| fit(rule, caches)).ok()?;
            Some(Arc::new(rule).following(&renames))
        };
        saved.into_iter().filter_map(revive).collect()
    }

    /// The rules for caches among `earlier` that these no longer have.
    pub fn dropped_from(&self, earlier: &Self) -> Self {
        let kept: HashSet<_> = self.iter().map(|rule| &rule.saved).collect();
        earlier.for_caches().filter(|rule| !kept.contains(&rule.saved)).cloned().collect()
    }

    pub fn without(&self, others: &Self) -> Self {
        let others: HashSet<_> = others.iter().map(Arc::as_ptr).collect();
        self.with(self.iter().filter(|rule| !others.contains(&Arc::as_ptr(rule))).cloned())
    }

    pub fn and(&self, more: &Self) -> Self {
        self.with(self.iter().chain(more.iter()).cloned())
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether the two are clones of each other.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list)
    }

    pub fn has(&self, rule: &Arc<Rule>) -> bool {
        self.iter().any(|own| Arc::ptr_eq(own, rule))
    }

    /// Without the rules that stand for Bloom filters.
    pub fn for_caches(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.iter().filter(|rule| rule.bloom.is_none())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.list.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Rule>> {
        self.for_caches().find(|rule| *rule.name == *name)
    }

    pub fn of_table<'a>(
        &'a self,
        table: &'a TableName,
        ignores_case: bool,
    ) -> impl Iterator<Item = &'a Arc<Rule>> {
        self.iter().filter(move |rule| rule.covers(table, ignores_case))
    }
}

/// Refuses a rule that asks one of its caches for what that cannot do.
fn fit(rule: Rule, caches: &[TargetCache]) -> Result<Rule, Mistake> {
    let unfit = rule.caches.iter().map(|id| &caches[id.0]).find_map(|cache| {
        let mut needed =
            rule.entries.iter().map(|it| if it.finds_tags { Action::Tag } else { it.action });
        Some((cache, needed.find(|action| cache.cannot_do.contains(action))?))
    });
    let Some((cache, action)) = unfit else { return Ok(rule) };
    Err(Mistake::new(
        action.setting(),
        format!("the cache \"{}\" is a {}, which cannot do this", cache.name, cache.kind),
        "use `keys`, `bump` or `patterns` there, and give Redis a rule of its own",
    ))
}

/// Some of a configuration's rules.
impl FromIterator<Arc<Rule>> for Rules {
    fn from_iter<I: IntoIterator<Item = Arc<Rule>>>(rules: I) -> Self {
        Self { list: rules.into_iter().collect(), ..Self::default() }
    }
}
