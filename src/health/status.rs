//! What `/status` says. The gauges are set from the same figures.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::model::position::Position;
use crate::model::problem::{Problem, shown};
use crate::rules::{Rule, Rules};

#[derive(Serialize)]
pub struct Status {
    pub version: &'static str,
    #[serde(flatten)]
    pub role: Role,
    pub ready: bool,
    pub dry_run: bool,
    pub rules: Vec<RuleStatus>,
    /// Why the file's rules are not the ones that are running.
    pub reload_error: Option<String>,
    /// The verdict, with the worst first.
    #[serde(serialize_with = "shown")]
    pub problems: Vec<Problem>,
    /// Warnings that would be in it, had the user not dismissed them.
    #[serde(serialize_with = "shown")]
    pub dismissed: Vec<Problem>,
}

impl Status {
    pub fn new(role: Role) -> Self {
        let (ready, dry_run, rules, reload_error, problems, dismissed) = Default::default();
        let version = env!("CARGO_PKG_VERSION");
        Self { version, role, ready, dry_run, rules, reload_error, problems, dismissed }
    }
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Role {
    Leader(Box<Leading>),
    /// With the address of the leader's store, if one is known.
    Standby {
        leader: Option<Arc<str>>,
    },
}

#[derive(Serialize)]
pub struct RuleStatus {
    pub name: Arc<str>,
    pub tables: Vec<String>,
    pub actions: Vec<String>,
}

impl RuleStatus {
    /// A rule that several sources run is listed once, with all of their tables.
    pub fn of_all(by_source: impl Iterator<Item = Rules>) -> Vec<Self> {
        let (mut all, mut places, mut seen) = (Vec::<Self>::new(), HashMap::new(), Vec::new());
        for rules in by_source {
            if seen.iter().any(|other| rules.is_copy_of(other)) {
                continue;
            }
            for rule in rules.for_caches() {
                let place = *places.entry(rule.name.clone()).or_insert(all.len());
                let Some(known) = all.get_mut(place) else {
                    all.push(Self::of(rule));
                    continue;
                };
                let tables = rule.tables.iter().map(ToString::to_string);
                let more = Vec::from_iter(tables.filter(|it| !known.tables.contains(it)));
                known.tables.extend(more);
            }
            seen.push(rules);
        }
        all
    }

    fn of(rule: &Rule) -> Self {
        let actions = rule.templates().map(|(action, text)| format!("{} {text}", action.label()));
        let tables = rule.tables.iter().map(ToString::to_string).collect();
        Self { name: rule.name.clone(), tables, actions: actions.collect() }
    }
}

#[derive(Default, Serialize)]
pub struct Leading {
    /// `None` with a checkpoint file.
    pub lease_held: Option<bool>,
    #[serde(flatten, serialize_with = "one_or_named")]
    pub sources: Vec<Following>,
    pub store: StoreStatus,
    /// By cache. `None` without an `[audit]` section.
    pub audit: Option<Vec<AuditStatus>>,
    /// The problems that no figure shows, and that are no one source's.
    #[serde(skip)]
    pub found: Vec<Problem>,
}

/// All that belongs to one source.
#[derive(Default, Serialize)]
pub struct Following {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    pub source: SourceStatus,
    pub checkpoint: CheckpointStatus,
    pub owed: OwedStatus,
    /// What this source owes each.
    pub caches: Vec<CacheStatus>,
    pub replicas: Vec<ReplicaStatus>,
    pub broker: Option<BrokerStatus>,
    pub blooms: Vec<BloomStatus>,
    /// Of its own row.
    #[serde(skip)]
    pub lease_held: Option<bool>,
    /// It is a reason why the store is unsure.
    #[serde(skip)]
    pub is_unsure: bool,
    /// `second_delete.delay`, for which work waits on purpose.
    #[serde(skip)]
    pub delay: Duration,
    /// The problems that no figure shows: those that tests have found, and those that events left.
    #[serde(skip)]
    pub found: Vec<Problem>,
}

impl Following {
    /// The age of the oldest change that any cache is still owed its first delete for, and its second.
    pub fn lag_seconds(&self) -> [f64; 2] {
        let lags = self.caches.iter().map(|it| [it.oldest_first_seconds, it.oldest_second_seconds]);
        lags.fold([0.0; 2], |worst, own| [worst[0].max(own[0]), worst[1].max(own[1])])
    }
}

/// The figures of `[source]` stand beside the daemon's own, and those of named sources in a list.
fn one_or_named<S: Serializer>(sources: &[Following], to: S) -> Result<S::Ok, S::Error> {
    match sources {
        [only] if only.name.is_none() => only.serialize(to),
        _ => to.collect_map([("sources", sources)]),
    }
}

#[derive(Serialize)]
pub struct AuditStatus {
    pub cache: String,
    /// Of the last 10 to 20 minutes.
    pub recent: Tally,
    pub stale_keys: usize,
    pub uncovered_keys: u64,
    pub unused_templates: usize,
    /// Since this instance began to lead.
    #[serde(skip)]
    pub by_rule: BTreeMap<Arc<str>, Tally>,
}

/// How many keys the audit has given each verdict.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub fresh: u64,
    pub stale: u64,
    pub unknown: u64,
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            fresh: a.fresh + b.fresh,
            stale: a.stale + b.stale,
            unknown: a.unknown + b.unknown,
        })
    }
}

#[derive(Serialize)]
pub struct BloomStatus {
    pub name: String,
    pub ready: bool,
    pub values: u64,
}

#[derive(Default, Serialize)]
pub struct SourceStatus {
    pub address: String,
    pub up: bool,
    /// Why the last connection failed, while it is down.
    pub error: Option<String>,
    pub position: Option<Position>,
    pub gate_wait_seconds: f64,
    pub retention_seconds: Option<u64>,
}

#[derive(Default, Serialize)]
pub struct CheckpointStatus {
    pub position: Option<Position>,
    pub age_seconds: f64,
    /// The last save failed.
    pub is_failing: bool,
}

#[derive(Default, Serialize)]
pub struct OwedStatus {
    pub bytes: usize,
    /// Memory is full, so the binlog is not being read.
    pub paused: bool,
    pub replays: usize,
}

#[derive(Default, Serialize)]
pub struct CacheStatus {
    pub name: String,
    pub address: String,
    pub up: bool,
    /// In memory. Parked ones are in the broker's backlog.
    pub owed_keys: usize,
    pub owed_purges: Vec<String>,
    pub oldest_first_seconds: f64,
    pub oldest_second_seconds: f64,
    pub oldest_purge_seconds: f64,
    /// The last scan failed.
    pub is_purge_failing: bool,
}

#[derive(Default, Serialize)]
pub struct ReplicaStatus {
    pub address: String,
    pub up: bool,
    pub left_out: bool,
    pub gate_wait_seconds: f64,
}

#[derive(Default, Serialize)]
pub struct BrokerStatus {
    pub address: String,
    pub up: bool,
    pub backlog: u64,
    pub dead_letters: u64,
}

#[derive(Default, Serialize)]
pub struct StoreStatus {
    pub marks: usize,
    pub unsure: bool,
}
