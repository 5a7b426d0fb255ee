//! What `/key` says of one cache key. It never holds the key, nor any value of a row.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::KeyVerdict;
use crate::model::problem::{Kind, Problem};
use crate::rules::{Fit, Rule};
use crate::schedule::{Owed, Pass};
use crate::source::binlog::TrailedChange;
use crate::store::Mark;

#[derive(Default, Serialize, Deserialize)]
pub struct KeyReport {
    pub mark: Mark,
    pub dry_run: bool,
    /// The running rules that can make the key.
    pub rules: Vec<Maker>,
    /// The names of all rules that have `enabled = false`.
    pub disabled: Vec<Arc<str>>,
    /// Those whose prefix the key has.
    pub caches: Vec<KeyInCache>,
    /// The other caches' names and prefixes.
    pub other_prefixes: Vec<(String, String)>,
    /// No change from within so many seconds has been forgotten. `None` if none has since it began to lead.
    pub changes_remembered_seconds: Option<f64>,
    /// For each cache in which it has been audited lately. `None` without an `[audit]` section.
    pub audit: Option<Vec<KeyVerdict>>,
    /// Those in the verdict that may bear on the key.
    pub problems: Vec<ProblemInBrief>,
}

/// A rule that can make the key in one cache.
#[derive(Clone, Serialize, Deserialize)]
pub struct Maker {
    pub rule: Arc<str>,
    pub cache: String,
    pub tables: Vec<String>,
    /// False if it fits only a template with no literal text, which any key might.
    pub certain: bool,
    /// The file no longer has this version, which goes on while the new one waits.
    pub stands_in: bool,
}

#[derive(Serialize, Deserialize)]
pub struct KeyInCache {
    pub cache: String,
    /// `None` if the cache has not said. It is asked only about a key that a rule makes.
    pub cached: Option<bool>,
    /// Newest first.
    pub changes: Vec<TrailedChange>,
    pub owed: Vec<Owed>,
    #[serde(flatten)]
    pub recent: RecentActions,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RecentActions {
    /// The age of the oldest action that is remembered, on any key.
    pub remembered_seconds: Option<f64>,
    /// Newest first.
    pub deletes: Vec<PastAction>,
    /// The latest scan for each rule that makes the key. It may have been for other keys.
    pub purges: Vec<PastAction>,
}

#[derive(Serialize, Deserialize)]
pub struct PastAction {
    pub seconds_ago: f64,
    pub rule: Arc<str>,
    pub action: String,
    pub pass: Option<Pass>,
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ProblemInBrief {
    pub kind: Kind,
    pub subject: String,
    pub message: String,
}

impl KeyReport {
    /// Adds what one source knows of the key.
    pub fn add(&mut self, part: Self) {
        part.rules.into_iter().for_each(|maker| maker.add_to(&mut self.rules));
        self.disabled.extend(part.disabled);
        self.disabled.sort();
        self.disabled.dedup();
        self.other_prefixes = part.other_prefixes;
        shorten(&mut self.changes_remembered_seconds, part.changes_remembered_seconds);
        for cache in part.caches {
            match self.caches.iter_mut().find(|it| it.cache == cache.cache) {
                Some(known) => known.add(cache),
                None => self.caches.push(cache),
            }
        }
    }
}

impl KeyInCache {
    fn add(&mut self, Self { cached, changes, owed, recent, .. }: Self) {
        self.cached = self.cached.or(cached);
        self.changes.extend(changes);
        self.changes.sort_by(|a, b| a.seconds_ago.total_cmp(&b.seconds_ago));
        self.owed.extend(owed);
        let RecentActions { remembered_seconds, deletes, purges } = &mut self.recent;
        shorten(remembered_seconds, recent.remembered_seconds);
        for (known, more) in [(deletes, recent.deletes), (purges, recent.purges)] {
            known.extend(more);
            known.sort_by(|a, b| a.seconds_ago.total_cmp(&b.seconds_ago));
        }
    }
}

/// Together, the sources remember only as far back as each of them does.
fn shorten(seconds: &mut Option<f64>, other: Option<f64>) {
    *seconds = seconds.iter().copied().chain(other).reduce(f64::min);
}

impl Maker {
    /// A rule that several sources run is listed once, with all of their tables.
    pub fn add_to(self, makers: &mut Vec<Self>) {
        let is_same = |it: &&mut Self| {
            (&it.rule, &it.cache, it.stands_in) == (&self.rule, &self.cache, self.stands_in)
        };
        let Some(known) = makers.iter_mut().find(is_same) else { return makers.push(self) };
        known.certain |= self.certain;
        let more = Vec::from_iter(self.tables.into_iter().filter(|it| !known.tables.contains(it)));
        known.tables.extend(more);
    }

    pub fn new(rule: &Rule, cache: &str, fit: Fit) -> Self {
        let tables = rule.tables.iter().map(ToString::to_string).collect();
        Self {
            rule: rule.name.clone(),
            cache: cache.into(),
            tables,
            certain: fit == Fit::Template,
            stands_in: false,
        }
    }
}

impl From<&Problem> for ProblemInBrief {
    fn from(Problem { kind, subject, message, .. }: &Problem) -> Self {
        Self { kind: *kind, subject: subject.clone(), message: message.clone() }
    }
}
