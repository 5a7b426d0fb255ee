//! What `/key` says of one cache key. It never holds the key, nor any value of a row.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::KeyVerdict;
use crate::model::problem::{Kind, Problem};
use crate::rules::{Fit, Rule};
use crate::schedule::{Owed, Pass};
use crate::source::binlog::TrailedChange;
use crate::store::Mark;

#[derive(Serialize, Deserialize)]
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

impl Maker {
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
