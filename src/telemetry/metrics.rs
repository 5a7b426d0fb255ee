//! Every metric. `docs/metrics.md` follows this file.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{GaugeVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

use super::lag::LagHistogram;
use crate::cache::ERROR_REASONS;
use crate::config::Config;
use crate::health::status::{Role, Status};
use crate::model::problem::Problem;
use crate::model::reason::Reason;
use crate::rules::Rules;
use crate::schedule::Pass;

const VALID: &str = "the names and labels here are constants";

/// What is counted as it happens. Gauges are made from a `Status` at each scrape.
pub struct Metrics {
    registry: Registry,
    pub lag: LagHistogram,
    pub rows: IntCounterVec,
    pub deletes: IntCounterVec,
    pub deletes_found: IntCounterVec,
    pub action_errors: IntCounterVec,
    pub parked: IntCounterVec,
    pub unknown_keys: IntCounterVec,
    pub unpurged: IntCounterVec,
    pub purges: IntCounterVec,
    pub lookups: IntCounterVec,
    pub lookups_empty: IntCounterVec,
    pub replays: IntCounterVec,
    pub checkpoint_errors: IntCounter,
}

fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> C {
    let collector = collector.expect(VALID);
    registry.register(Box::new(collector.clone())).expect(VALID);
    collector
}

impl Metrics {
    pub fn new(config: &Config) -> Self {
        let registry = Registry::new();
        let counter = |name: &str, labels: &[&str], help: &str| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let metrics = Self {
            lag: registered(&registry, LagHistogram::new(HashMap::new())),
            rows: counter("binsweep_rows_total", &["rule"], "Row changes matched"),
            deletes: counter(
                "binsweep_deletes_total",
                &["rule", "cache", "pass"],
                "Deletes sent and confirmed",
            ),
            deletes_found: counter(
                "binsweep_deletes_found_total",
                &["rule", "cache", "pass"],
                "Deletes that removed a key",
            ),
            action_errors: counter(
                "binsweep_action_errors_total",
                &["rule", "cache", "reason"],
                "Actions that failed",
            ),
            parked: counter("binsweep_parked_total", &["cache"], "Actions parked in RabbitMQ"),
            unknown_keys: counter(
                "binsweep_unknown_keys_total",
                &["rule", "reason"],
                "Changes whose keys could not be known",
            ),
            unpurged: counter(
                "binsweep_unpurged_total",
                &["rule"],
                "Changes with unknown keys that no purge makes good",
            ),
            purges: counter("binsweep_purges_total", &["rule"], "Purges done, one for each cache"),
            lookups: counter("binsweep_lookups_total", &["rule"], "Lookup queries run"),
            lookups_empty: counter(
                "binsweep_lookups_empty_total",
                &["rule"],
                "Lookup queries that gave no row",
            ),
            replays: counter("binsweep_replays_total", &["cause"], "Replays that became owed"),
            checkpoint_errors: registered(
                &registry,
                IntCounter::new("binsweep_checkpoint_errors_total", "Failed saves"),
            ),
            registry,
        };
        for cause in ["broker", "cache", "replica", "memory", "rules"] {
            metrics.replays.with_label_values(&[cause]);
        }
        metrics.start_at_zero(config, &config.rules);
        metrics
    }

    /// `increase()` does not see the step of a series that appears with its first event.
    pub fn start_at_zero(&self, config: &Config, rules: &Rules) {
        for rule in rules.for_caches() {
            let name = &*rule.name;
            for counter in [&self.rows, &self.unpurged, &self.purges] {
                counter.with_label_values(&[name]);
            }
            for counter in
                [&self.lookups, &self.lookups_empty].iter().filter(|_| rule.lookup.is_some())
            {
                counter.with_label_values(&[name]);
            }
            for reason in Reason::ALL {
                self.unknown_keys.with_label_values(&[name, reason.describe().0]);
            }
            for cache in rule.caches.iter().map(|&index| config.caches[index].name.as_str()) {
                self.parked.with_label_values(&[cache]);
                for reason in ERROR_REASONS {
                    self.action_errors.with_label_values(&[name, cache, reason]);
                }
                for pass in [Pass::First, Pass::Second].map(Pass::label) {
                    self.lag.start_at_zero(cache, pass);
                    self.deletes.with_label_values(&[name, cache, pass]);
                    self.deletes_found.with_label_values(&[name, cache, pass]);
                }
            }
        }
    }

    pub fn render(&self, status: &Status) -> String {
        let families = [self.registry.gather(), gauges(status).gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect(VALID)
    }
}

/// Summed over the other labels.
pub(super) fn totals_by_rule(counter: &IntCounterVec) -> HashMap<String, u64> {
    let mut totals = HashMap::new();
    for series in counter.collect().iter().flat_map(|family| family.get_metric()) {
        for rule in series.get_label().iter().filter(|label| label.name() == "rule") {
            *totals.entry(rule.value().into()).or_default() +=
                series.get_counter().get_value() as u64;
        }
    }
    totals
}

fn gauges(status: &Status) -> Registry {
    let registry = Registry::new();
    let gauge = |name: &str, labels: &[&str], help: &str| {
        let gauge = registered(&registry, GaugeVec::new(Opts::new(name, help), labels));
        move |values: &[&str], figure: f64| gauge.with_label_values(values).set(figure)
    };
    let single = |name, figure: f64, help| gauge(name, &[], help)(&[], figure);
    single(
        "binsweep_leader",
        matches!(status.role, Role::Leader(_)).into(),
        "1 on the instance that reads the binlog",
    );
    single(
        "binsweep_rules_reload_failed",
        status.reload_error.is_some().into(),
        "1 while the file's rules are not the ones that are running",
    );
    let problem = gauge(
        "binsweep_problem",
        &["kind", "severity", "subject", "fix"],
        "1 for each problem in the daemon's verdict",
    );
    let start = gauge(
        "binsweep_problem_start_time_seconds",
        &["kind", "severity", "subject"],
        "When the problem began, in seconds since 1970",
    );
    for Problem { kind, subject, fix, since, .. } in &status.problems {
        problem(&[kind.label(), kind.level().label(), subject, fix], 1.0);
        start(&[kind.label(), kind.level().label(), subject], (since.0 / 1_000_000) as f64);
    }
    // A standby's zeros would distort every average and minimum.
    let Role::Leader(status) = &status.role else { return registry.clone() };
    let (backlog, dead) =
        status.broker.as_ref().map_or((0, 0), |broker| (broker.backlog, broker.dead_letters));
    if let Some(is_held) = status.lease_held {
        single(
            "binsweep_lease_held",
            is_held.into(),
            "0 while the leader cannot renew its leadership",
        );
    }
    if let Some(seconds) = status.source.retention_seconds {
        single(
            "binsweep_binlog_retention_seconds",
            seconds as f64,
            "How long the source keeps its binlogs",
        );
    }
    single("binsweep_source_up", status.source.up.into(), "1 while the binlog is being streamed");
    single(
        "binsweep_checkpoint_age_seconds",
        status.checkpoint.age_seconds,
        "How far the saved position trails the source",
    );
    single("binsweep_owed_bytes", status.owed.bytes as f64, "Memory held by owed work");
    single("binsweep_owed_replays", status.owed.replays as f64, "Replays that are not finished");
    single("binsweep_retry_backlog", backlog as f64, "Messages waiting in RabbitMQ");
    single("binsweep_dead_letters", dead as f64, "Messages set aside in RabbitMQ");
    single("binsweep_marks", status.store.marks as f64, "Live marks");
    single(
        "binsweep_store_unsure",
        status.store.unsure.into(),
        "1 while every key reads as marked",
    );
    if let Some(broker) = &status.broker {
        single("binsweep_broker_up", broker.up.into(), "1 while RabbitMQ takes messages");
    }

    let up = gauge("binsweep_cache_up", &["cache"], "1 while the cache answers and takes deletes");
    let oldest = gauge(
        "binsweep_oldest_owed_seconds",
        &["cache", "pass"],
        "Age of the oldest change still owed this delete",
    );
    let purges = gauge("binsweep_owed_purges", &["cache"], "Rules whose purge is not finished");
    for cache in &status.caches {
        up(&[&cache.name], cache.up.into());
        oldest(&[&cache.name, Pass::First.label()], cache.oldest_first_seconds);
        oldest(&[&cache.name, Pass::Second.label()], cache.oldest_second_seconds);
        purges(&[&cache.name], cache.owed_purges.len() as f64);
    }

    let wait = gauge(
        "binsweep_gate_wait_seconds",
        &["server"],
        "How long the gate has waited for this server",
    );
    let left_out = gauge(
        "binsweep_replica_left_out",
        &["server"],
        "1 while the gate does not wait for this replica",
    );
    wait(&[&status.source.address], status.source.gate_wait_seconds);
    for replica in &status.replicas {
        wait(&[&replica.address], replica.gate_wait_seconds);
        left_out(&[&replica.address], replica.left_out.into());
    }

    let audited = Opts::new("binsweep_audited_keys_total", "Keys that the audit has judged");
    let audited = registered(&registry, IntCounterVec::new(audited, &["rule", "cache", "verdict"]));
    let stale =
        gauge("binsweep_stale_keys", &["cache"], "Keys that the audit knows to be stale now");
    let uncovered = gauge(
        "binsweep_uncovered_keys",
        &["cache"],
        "Keys that no rule covers and that are not ignored",
    );
    let unused = gauge("binsweep_unused_templates", &["cache"], "Templates that no key fits");
    for audit in status.audit.iter().flatten() {
        for (rule, tally) in &audit.by_rule {
            for (verdict, count) in
                [("fresh", tally.fresh), ("stale", tally.stale), ("unknown", tally.unknown)]
            {
                audited.with_label_values(&[rule, &*audit.cache, verdict]).inc_by(count);
            }
        }
        stale(&[&audit.cache], audit.stale_keys as f64);
        uncovered(&[&audit.cache], audit.uncovered_keys as f64);
        unused(&[&audit.cache], audit.unused_templates as f64);
    }

    let ready = gauge("binsweep_bloom_ready", &["bloom"], "1 while the filter is complete");
    status.blooms.iter().for_each(|bloom| ready(&[&bloom.name], bloom.ready.into()));
    registry.clone()
}
