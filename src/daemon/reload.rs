//! Reloads the rules on SIGHUP and when the file changes. A bad file leaves the old ones running.
//!
//! The file is read by its name and compared, which also follows a ConfigMap's symlink swap.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span, error, error_span, info, warn};

use super::preflight;
use crate::audit::Sources;
use crate::base::time::Time;
use crate::check::{self, Finding, Missing};
use crate::config::{self, Config, Deployment, Secrets};
use crate::rules::Rules;
use crate::store::{Route, Store};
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
    deployment: Arc<Deployment>,
    hangups: Signal,
    routes: watch::Receiver<Route>,
    /// Those that the daemon follows.
    pub sources: Vec<Reloaded>,
    /// The same, as the audit sees them.
    pub audited: watch::Sender<Sources>,
    pub filters: watch::Sender<FilterNames>,
}

/// Each source takes the new rules once they have passed on its own tables, so that one which is down
/// does not keep them from the others.
pub struct Reloaded {
    pub config: Arc<Config>,
    pub metrics: Arc<Metrics>,
    pub span: Span,
    pub rules: watch::Sender<Rules>,
    /// Why the file's rules are not the ones that are running, and since when.
    pub error: watch::Sender<Option<(String, Time)>>,
    /// When the file was last seen to have the rules that are running.
    in_step_at: Time,
}

/// By source: the Bloom filters that the newest file gives it a part of, even if it has refused that file.
pub struct FilterNames(Vec<Vec<Arc<str>>>);

impl FilterNames {
    fn of(file: &Deployment) -> Self {
        let names = |config: &Arc<Config>| {
            config.rules.iter().filter_map(|rule| Some(rule.bloom.as_ref()?.name.clone())).collect()
        };
        Self(file.followed().map(names).collect())
    }

    pub fn tell(&self, store: &Store) {
        for (index, names) in self.0.iter().enumerate() {
            store.for_source(index).expect_filters(names.iter().map(|name| &**name));
        }
    }
}

/// Dates rules, so that sources which share them still do afterwards.
#[derive(Default)]
struct Dated(Vec<(Rules, Time, Rules)>);

impl Dated {
    fn written_at(&mut self, rules: &Rules, time: Time) -> Rules {
        let known = self.0.iter().find(|it| it.0.is_copy_of(rules) && it.1 == time);
        known.map(|it| it.2.clone()).unwrap_or_else(|| {
            let dated = rules.written_at(time);
            self.0.push((rules.clone(), time, dated.clone()));
            dated
        })
    }
}

impl Reloader {
    /// `metrics` are by source.
    pub fn new(
        deployment: Arc<Deployment>,
        metrics: Vec<Metrics>,
        routes: watch::Receiver<Route>,
    ) -> std::io::Result<Self> {
        // Unlike the time of its content, that of its inode is not carried over by a copy.
        let changed = deployment
            .path
            .metadata()
            .map_or(0, |it| it.ctime() * 1_000_000 + it.ctime_nsec() / 1000);
        let (now, mut dated) = (Time::now(), Dated::default());
        let written =
            Time(changed.try_into().unwrap_or_default()).clamp(now - MAX_AGE_AT_START, now);
        let sources = deployment.followed().zip(metrics).map(|(config, metrics)| Reloaded {
            config: config.clone(),
            metrics: metrics.into(),
            // At any level of the log, a line must say whose it is.
            span: (config.name.as_deref())
                .map_or(Span::none(), |source| error_span!("following", source)),
            rules: watch::Sender::new(dated.written_at(&config.rules, written)),
            error: watch::Sender::new(None),
            in_step_at: now,
        });
        let audited = Sources::of(deployment.followed().map(Arc::as_ref), deployment.sources.len());
        Ok(Self {
            sources: sources.collect(),
            audited: watch::Sender::new(audited),
            filters: watch::Sender::new(FilterNames::of(&deployment)),
            hangups: signal(SignalKind::hangup())?,
            deployment,
            routes,
        })
    }

    pub async fn run(mut self) {
        // A pipe can be read only once.
        let is_file = self.deployment.path.is_file();
        let (mut tried, mut tried_at) = (Ok(self.deployment.checksum), Instant::now());
        loop {
            let is_asked = tokio::select! {
                _ = self.hangups.recv() => true,
                () = sleep(READ_EVERY), if is_file => false,
            };
            let (read_at, text) = (Time::now(), self.read().await);
            let checksum =
                text.as_ref().map(|text| crc32fast::hash(text.as_bytes())).map_err(String::clone);
            let is_refused = self.sources.iter().any(|it| it.error.borrow().is_some());
            let is_due = is_refused && tried_at.elapsed() >= RETRY_AFTER;
            if is_asked || is_due || tried != checksum {
                if !is_asked {
                    sleep(SETTLE).await;
                    if self.read().await != text {
                        continue;
                    }
                }
                self.reload(text.and_then(|text| self.parse(&text)), is_asked).await;
                (tried, tried_at) = (checksum, Instant::now());
            }
            let in_step = self.sources.iter_mut().filter(|it| it.error.borrow().is_none());
            in_step.for_each(|source| source.in_step_at = read_at);
        }
    }

    async fn read(&self) -> Result<String, String> {
        let path = self.deployment.path.clone();
        let read = tokio::task::spawn_blocking(move || config::read(&path)).await;
        read.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    fn parse(&self, text: &str) -> Result<Deployment, String> {
        let old = &self.deployment;
        let new =
            Deployment::parse(&old.path, text, Secrets::OnDemand).map_err(|it| it.to_string())?;
        let problem = if !old.followed().map(|it| &it.name).eq(new.followed().map(|it| &it.name)) {
            "the file gives this daemon other sources"
        } else if !old.followed().zip(new.followed()).all(|(old, new)| old.has_same_keys_as(new)) {
            "the file has other caches, prefixes or `source.time_zone`"
        } else {
            let sections = old.differences(&new);
            if !sections.is_empty() {
                warn!(?sections, "only rules are reloaded; restart binsweep for these to change");
            }
            return Ok(new);
        };
        Err(format!("{problem}\n  fix: restart binsweep"))
    }

    async fn reload(&self, file: Result<Deployment, String>, is_asked: bool) {
        let file = match file {
            Ok(file) => file,
            Err(error) => {
                let are_news = self.sources.iter().map(|it| it.note_error(Some(&error)));
                return log_refusal(&error, are_news.fold(is_asked, |any, one| any | one));
            }
        };
        // Before any source builds its part of a new filter, which must not answer by itself.
        self.filters.send_replace(FilterNames::of(&file));
        self.filters.borrow().tell(&self.routes.borrow().store);

        let mut dated = Dated::default();
        let reloads = self.sources.iter().zip(file.followed()).enumerate();
        let reloads = reloads.map(|(index, (source, new))| {
            let rules = dated.written_at(&new.rules, source.in_step_at);
            self.reload_source(index, rules, is_asked).instrument(source.span.clone())
        });
        join_all(Vec::from_iter(reloads)).await;
    }

    async fn reload_source(&self, index: usize, rules: Rules, is_asked: bool) {
        let source = &self.sources[index];
        let running = source.rules.borrow().clone();
        let rules = rules.following(&running);
        let fresh = rules.without(&running);
        if !fresh.is_empty()
            && let Err(error) = require_sound(&source.config, &fresh).await
        {
            return log_refusal(&error, source.note_error(Some(&error)) || is_asked);
        }
        source.note_error(None);
        if fresh.is_empty()
            && running.without(&rules).is_empty()
            && rules.disabled() == running.disabled()
        {
            if is_asked {
                info!("the rules have not changed");
            }
            return;
        }
        source.metrics.start_at_zero(&source.config, &rules);
        log_differences(&running, &rules);
        self.audited.send_modify(|audited| audited.list[index].1 = rules.clone());
        source.rules.send_replace(rules);
    }
}

impl Reloaded {
    /// Whether it differs from the last.
    fn note_error(&self, error: Option<&String>) -> bool {
        let older = self.error.send_replace(error.map(|it| (it.clone(), self.in_step_at)));
        older.as_ref().map(|it| &it.0) != error
    }
}

fn log_refusal(error: &str, is_news: bool) {
    if is_news {
        error!("the rules were not reloaded, and the old ones go on: {error}");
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
