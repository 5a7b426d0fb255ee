//! Reloads the rules on SIGHUP and when the file changes. A bad file leaves the old ones running.
//!
//! The file is read by its name and compared, which also follows a ConfigMap's symlink swap.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use super::preflight;
use crate::base::time::Time;
use crate::check::{self, Finding, Missing};
use crate::config::{self, Config, Secrets};
use crate::rules::Rules;
use crate::telemetry::Metrics;

const READ_EVERY: Duration = Duration::from_secs(1);
/// Half of a file that is being written can be valid, so it must stand still for this long.
const SETTLE: Duration = Duration::from_millis(200);
/// The source, or a grant that a rule needs, can appear without any change to the file.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A file from an image or a backup can be much older than its use.
const MAX_AGE_AT_START: Duration = Duration::from_secs(3600);
/// A log line names no more rules of each kind.
const MAX_NAMED: usize = 50;

pub struct Reloader {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    hangups: Signal,
    pub rules: watch::Sender<Rules>,
    /// Why the file's rules are not the ones that are running, and since when.
    pub error: watch::Sender<Option<(String, Time)>>,
}

impl Reloader {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>) -> std::io::Result<Self> {
        // Unlike the time of its content, that of its inode is not carried over by a copy.
        let changed =
            config.path.metadata().map_or(0, |it| it.ctime() * 1_000_000 + it.ctime_nsec() / 1000);
        let written =
            Time(changed.try_into().unwrap_or_default()).max(Time::now() - MAX_AGE_AT_START);
        let (rules, error) =
            (watch::Sender::new(config.rules.written_at(written)), watch::Sender::new(None));
        Ok(Self { config, metrics, hangups: signal(SignalKind::hangup())?, rules, error })
    }

    pub async fn run(mut self) {
        // A pipe can be read only once.
        let is_file = self.config.path.is_file();
        let (mut tried, mut tried_at) = (Ok(self.config.checksum), Instant::now());
        // When the file was last seen to have the rules that are running.
        let mut in_step_at = Time::now();
        loop {
            let is_asked = tokio::select! {
                _ = self.hangups.recv() => true,
                () = sleep(READ_EVERY), if is_file => false,
            };
            let (read_at, text) = (Time::now(), self.read().await);
            let checksum =
                text.as_ref().map(|text| crc32fast::hash(text.as_bytes())).map_err(String::clone);
            let is_due = self.error.borrow().is_some() && tried_at.elapsed() >= RETRY_AFTER;
            if !is_asked && !is_due && tried == checksum {
                if self.error.borrow().is_none() {
                    in_step_at = read_at;
                }
                continue;
            }
            if !is_asked {
                sleep(SETTLE).await;
                if self.read().await != text {
                    continue;
                }
            }
            let result = match &text {
                Ok(text) => self.apply(text, in_step_at, is_asked).await,
                Err(error) => Err(error.clone()),
            };
            if result.is_ok() {
                in_step_at = read_at;
            }
            let older = self
                .error
                .send_replace(result.clone().err().map(|it| (it, in_step_at)))
                .map(|it| it.0);
            if let Some(error) = result.err().filter(|it| is_asked || older.as_ref() != Some(it)) {
                error!("the rules were not reloaded, and the old ones go on: {error}");
            }
            (tried, tried_at) = (checksum, Instant::now());
        }
    }

    async fn read(&self) -> Result<String, String> {
        let path = self.config.path.clone();
        let read = tokio::task::spawn_blocking(move || config::read(&path)).await;
        read.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    /// The text was written after `since`.
    async fn apply(&self, text: &str, since: Time, is_asked: bool) -> Result<(), String> {
        let new = Config::parse(&self.config.path, text, Secrets::OnDemand)
            .map_err(|error| error.to_string())?;
        if !self.config.has_same_keys_as(&new) {
            let problem = "the file has other caches, prefixes or `source.time_zone`";
            return Err(format!("{problem}\n  fix: restart binsweep"));
        }
        let sections = self.config.differences(&new);
        if !sections.is_empty() {
            warn!(?sections, "only rules are reloaded; restart binsweep for these to change");
        }

        let running = self.rules.borrow().clone();
        let rules = new.rules.written_at(since).following(&running);
        let fresh = rules.without(&running);
        if !fresh.is_empty() {
            require_sound(&self.config, &fresh).await?;
        }
        if fresh.is_empty()
            && running.without(&rules).is_empty()
            && rules.disabled() == running.disabled()
        {
            if is_asked {
                info!("the rules have not changed");
            }
            return Ok(());
        }
        self.metrics.start_at_zero(&self.config, &rules);
        log_differences(&running, &rules);
        self.rules.send_replace(rules);
        Ok(())
    }
}

fn log_differences(old: &Rules, new: &Rules) {
    let [was, is] = [old, new].map(|all| BTreeMap::from_iter(all.iter().map(|it| (&it.name, it))));
    let [was_off, is_off] = [old, new].map(|all| BTreeSet::from_iter(all.disabled()));
    let (added, kept): (Vec<&Arc<str>>, _) = is.keys().partition(|name| !was.contains_key(*name));
    let changed = kept.into_iter().filter(|name| !Arc::ptr_eq(was[name], is[name]));
    let removed = was
        .keys()
        .chain(&was_off)
        .filter(|name| !is.contains_key(*name) && !is_off.contains(*name));
    let list = |names: Vec<&Arc<str>>| {
        let more = names
            .len()
            .checked_sub(MAX_NAMED)
            .filter(|&more| more > 0)
            .map(|it| format!("and {it} more"));
        let named = names.iter().take(MAX_NAMED).map(ToString::to_string).chain(more);
        (!names.is_empty()).then(|| Vec::from_iter(named).join(", "))
    };
    info!(
        added = list(added),
        changed = list(changed.collect()),
        removed = list(removed.copied().collect()),
        disabled = list(is_off.difference(&was_off).copied().collect()),
        running = is.len(),
        "the rules are reloaded"
    );
}

async fn require_sound(config: &Config, rules: &Rules) -> Result<(), String> {
    let findings = check::new_rules(config, rules, Missing::MayCome).await;
    let [problems, others] =
        findings.map_err(|it| check::cannot_use(&config.source.endpoint, &it))?;
    if problems.is_empty() {
        // The verdict reports the others.
        others.iter().filter(|finding| finding.kind.is_none()).for_each(preflight::log);
        return Ok(());
    }
    let describe = |Finding { subject, message, fix, .. }| {
        format!("{subject}: {message}\n  fix: {}", fix.unwrap_or_default())
    };
    Err(problems.into_iter().map(describe).collect::<Vec<_>>().join("\n"))
}
