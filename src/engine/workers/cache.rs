//! Carries out the schedule's commands on one cache, or prints them, and counts the outcomes.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tracing::{info, warn};

use super::recent::Recent;
use super::watch::Watch;
use crate::audit::Watchlist;
use crate::base::throttle::Throttle;
use crate::base::time::Time;
use crate::cache::{self, CacheSettings, Manner, Purged, Report, Sweep, words};
use crate::engine::Mode;
use crate::engine::commons::CacheCommons;
use crate::schedule::{Delete, DeleteOutcome, Input, Pass, Scan};
use crate::source::sifter::Sifter;
use crate::state::stored::errands::{End, ScanProgress};
use crate::telemetry::{Metrics, RecentActions};

const EXAMPLES: usize = 10;

/// Adds one step of a scan to what a command is shown.
pub fn add_step(scan: &mut ScanProgress, step: cache::Progress<'_>) {
    (scan.done, scan.matched) = (step.done, scan.matched + step.matched.len() as u64);
    let examples = step.matched.iter().take(EXAMPLES - scan.examples.len());
    scan.examples.extend(examples.map(|key| words::printable(key)));
}

pub fn add_end(scan: &mut ScanProgress, Purged { removed, failed }: &Purged) {
    let error = failed.values().next().map(ToString::to_string);
    (scan.removed, scan.end) = (*removed, Some(error.map_or(End::Done, End::Failed)));
}

pub struct CacheWorker {
    pub(in crate::engine) cache: cache::Cache,
    mode: Mode,
    metrics: Arc<Metrics>,
    pub watch: Watch,
    pub watchlist: Arc<Watchlist>,
    complaints: Mutex<Throttle<&'static str>>,
    recent: Mutex<Recent>,
    /// How the errand's scan has gone so far.
    pub scan: Mutex<ScanProgress>,
}

impl CacheWorker {
    pub fn new(
        settings: CacheSettings,
        commons: &CacheCommons,
        mode: Mode,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            cache: cache::Cache::sharing(commons.limits.clone(), settings),
            mode,
            metrics,
            watch: Watch::new(mode),
            watchlist: commons.watchlist.clone(),
            complaints: Mutex::default(),
            recent: Mutex::default(),
            scan: Mutex::default(),
        }
    }

    /// `key` is without the cache's prefix, as in `has`.
    pub fn recent_actions(&self, key: &[u8]) -> RecentActions {
        self.recent.lock().recent_actions(key)
    }

    /// Whether the key is cached. `None` if the cache does not say in time, or is not to be touched.
    pub async fn has(&self, key: &[u8]) -> Option<bool> {
        (self.mode == Mode::Real).then_some(())?;
        tokio::time::timeout(Duration::from_secs(2), self.cache.has(key)).await.ok()?.ok()?
    }

    pub async fn delete(&self, delete: Delete) -> Input {
        let (name, pass, metrics) = (self.name(), delete.pass_label(), &self.metrics);
        self.watchlist.touch(&delete.actions);
        let mut report = match self.mode {
            Mode::Shadow => return Input::Deleted(delete.ticket, DeleteOutcome::Confirmed),
            Mode::Real => {
                let Delete { is_retry, is_recovering, .. } = delete;
                self.cache.perform(&delete.actions, Manner { is_retry, is_recovering }).await
            }
            Mode::Dry { json } => match self.print_actions(&delete, json) {
                Ok(()) => Report::all_done(&delete.actions),
                Err(error) => {
                    self.complain("a dry run's actions are still owed", Some(&error));
                    return Input::Deleted(delete.ticket, DeleteOutcome::Failed);
                }
            },
        };
        let error = report.error.take();
        self.complain("some actions failed, and are still owed", error.as_ref());
        let (outcome, tallies) = report.finish();
        self.recent.lock().note_delete(&delete, &outcome, error.as_ref().map(cache::Error::label));
        for (rule, tally) in tallies {
            metrics.deletes.with_label_values(&[&rule, name, pass]).inc_by(tally.done);
            metrics.deletes_found.with_label_values(&[&rule, name, pass]).inc_by(tally.found);
            for (reason, count) in tally.errors {
                metrics.action_errors.with_label_values(&[&rule, name, reason]).inc_by(count);
            }
        }
        if !delete.is_late {
            metrics.lag.observe(name, pass, delete.rows_done(&outcome), Time::now());
        }
        if outcome == DeleteOutcome::Confirmed && !delete.is_late && delete.pass == Pass::Second {
            self.watchlist.finish(&delete.actions);
        }
        Input::Deleted(delete.ticket, outcome)
    }

    pub async fn purge(&self, scan: Scan, mut sifter: Sifter) -> Input {
        let (name, Scan { cache, rules, causes, is_asked_for, is_recovering }) =
            (self.name(), scan);
        let cause = |rule: &Arc<str>| causes.get(rule).map_or("", |cause| &**cause);
        self.watchlist.touch_by_scan(&rules);
        let shown = || is_asked_for.then(|| self.scan.lock());
        shown().iter_mut().for_each(|scan| **scan = ScanProgress::default());
        let purged = match self.mode {
            Mode::Shadow => Purged::default(),
            Mode::Real => {
                let progress = |step: cache::Progress<'_>| {
                    shown().iter_mut().for_each(|it| add_step(it, step))
                };
                let sweep = Sweep::Delete { is_recovering, sifter: &mut sifter };
                let scan = self.cache.purge(&rules, sweep, progress);
                self.cache.shared.scan_once((&rules, is_recovering), scan).await
            }
            Mode::Dry { json } => {
                let printed = print(rules.keys().map(|rule| match json {
                    true => json!({ "action": "purge", "cache": name, "rule": rule, "cause": cause(rule) }).to_string(),
                    false => format!("{name}: purge rule {rule} ({})", cause(rule)),
                }));
                let failed =
                    rules.keys().filter_map(|rule| Some((rule.clone(), printed.clone().err()?)));
                Purged { removed: 0, failed: failed.collect() }
            }
        };
        sifter.close().await;
        for rule in rules.keys() {
            let reason = purged.failed.get(rule).map(cache::Error::label);
            self.recent.lock().note_purge(rule, reason);
            match reason {
                None => self.metrics.purges.with_label_values(&[rule]).inc(),
                Some(why) => self.metrics.action_errors.with_label_values(&[rule, name, why]).inc(),
            }
        }
        let done: Vec<_> = rules.keys().filter(|rule| !purged.failed.contains_key(*rule)).collect();
        if !done.is_empty() {
            let causes =
                Vec::from_iter(BTreeSet::from_iter(done.iter().map(|rule| cause(rule)))).join("; ");
            info!(cache = name, rules = ?done, removed = purged.removed, cause = causes, "purged");
        }
        self.complain("a purge failed, and will start again", purged.failed.values().next());
        shown().iter_mut().for_each(|scan| add_end(scan, &purged));
        Input::Scanned { cache, failed: purged.failed.into_keys().collect() }
    }

    pub(super) fn name(&self) -> &str {
        &self.cache.settings.name
    }

    pub(super) fn complain(&self, what: &'static str, error: Option<&cache::Error>) {
        if let Some(error) = error.filter(|_| self.complaints.lock().allows(what)) {
            warn!(cache = self.name(), "{what}: {error}");
        }
    }

    fn print_actions(&self, delete: &Delete, json: bool) -> Result<(), cache::Error> {
        let (settings, pass) = (&self.cache.settings, delete.pass_label());
        print(delete.actions.iter().flat_map(|actions| {
            actions.items().map(move |(key, argument)| {
                let (text, mut line) = words::action(settings, actions.action, key, argument);
                (line["rule"], line["pass"]) = (json!(actions.rule), pass.into());
                let mut cause = String::new();
                if let Some(occasion) = &actions.occasion {
                    let time = occasion.committed.to_string();
                    cause = format!(", for {occasion} at {time}");
                    (line["time"], line["table"]) = (time.into(), json!(occasion.tables));
                    line["cause"] = occasion.statement.into();
                }
                match json {
                    true => line.to_string(),
                    false => {
                        format!("{}: {pass} {text} (rule {}){cause}", settings.name, actions.rule)
                    }
                }
            })
        }))
    }
}

fn print(lines: impl Iterator<Item = String>) -> Result<(), cache::Error> {
    let text: String = lines.map(|line| line + "\n").collect();
    std::io::stdout()
        .write_all(text.as_bytes())
        .map_err(|error| cache::Error::Unreachable(format!("cannot print: {error}")))
}
