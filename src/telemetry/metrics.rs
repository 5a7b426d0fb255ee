//! The counters and the histogram. `docs/metrics.md` follows this file and `gauges`.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

use super::gauges::gauges;
use super::lag::LagHistogram;
use crate::cache::ERROR_REASONS;
use crate::config::Config;
use crate::health::status::Status;
use crate::model::reason::Reason;
use crate::rules::Rules;
use crate::schedule::Pass;

const VALID: &str = "the names and labels here are constants";

/// What is counted as it happens. Gauges are made from a `Status` at each scrape.
///
/// Each source has one of these, and all of a daemon's have one registry. The counters that have both a
/// rule and a cache are shared too, since a series for each source would multiply them.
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

pub(super) fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> C {
    let collector = collector.expect(VALID);
    registry.register(Box::new(collector.clone())).expect(VALID);
    collector
}

impl Metrics {
    pub fn new(config: &Config) -> Self {
        Self::within(&Registry::new(), &mut HashMap::new(), config)
    }

    pub fn of_each<'a>(sources: impl Iterator<Item = &'a Config>) -> Vec<Self> {
        let (registry, mut shared) = (Registry::new(), HashMap::new());
        sources.map(|config| Self::within(&registry, &mut shared, config)).collect()
    }

    /// `shared` has the counters that another source has made already, by name.
    fn within(
        registry: &Registry,
        shared: &mut HashMap<&'static str, IntCounterVec>,
        config: &Config,
    ) -> Self {
        let mut counter = |name, labels: &[&str], help: &str| {
            let new = || registered(registry, IntCounterVec::new(Opts::new(name, help), labels));
            shared.entry(name).or_insert_with(new).clone()
        };
        let source = source_label(config.name.as_deref());
        let of_source = |name: &str, help: &str| Opts::new(name, help).const_labels(source.clone());
        let own_counter = |name, labels: &[&str], help| {
            registered(registry, IntCounterVec::new(of_source(name, help), labels))
        };
        let metrics = Self {
            lag: registered(registry, LagHistogram::new(source.clone())),
            rows: own_counter("binsweep_rows_total", &["rule"], "Row changes matched"),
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
            parked: own_counter("binsweep_parked_total", &["cache"], "Actions parked in RabbitMQ"),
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
            replays: own_counter("binsweep_replays_total", &["cause"], "Replays that became owed"),
            checkpoint_errors: registered(
                registry,
                IntCounter::with_opts(of_source(
                    "binsweep_checkpoint_errors_total",
                    "Failed saves",
                )),
            ),
            registry: registry.clone(),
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

    /// For each of the counters: its totals by rule, summed over the other labels.
    pub(super) fn totals_by_rule<const N: usize>(
        &self,
        names: [&str; N],
    ) -> [HashMap<String, u64>; N] {
        let families = self.registry.gather();
        names.map(|name| {
            let mut totals = HashMap::new();
            for series in
                families.iter().filter(|it| it.name() == name).flat_map(|it| it.get_metric())
            {
                for rule in series.get_label().iter().filter(|label| label.name() == "rule") {
                    *totals.entry(rule.value().into()).or_default() +=
                        series.get_counter().get_value() as u64;
                }
            }
            totals
        })
    }
}

/// `[source]` has no name, and its series have no such label.
pub(super) fn source_label(name: Option<&str>) -> HashMap<String, String> {
    name.map(|name| ("source".into(), name.into())).into_iter().collect()
}
