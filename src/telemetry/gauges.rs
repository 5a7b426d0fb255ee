//! The metrics that are made from a `Status` at each scrape. `docs/metrics.md` follows this file.

use std::collections::HashMap;

use prometheus::{GaugeVec, IntCounterVec, Opts, Registry};

use super::metrics::{registered, source_label};
use crate::health::status::{AuditStatus, Following, Role, Status};
use crate::model::problem::{Level, Problem};
use crate::schedule::Pass;

/// Makes gauges that all have some labels.
struct Maker<'a>(&'a Registry, HashMap<String, String>);

impl Maker<'_> {
    fn gauge(&self, name: &str, labels: &[&str], help: &str) -> impl Fn(&[&str], f64) + use<> {
        let options = Opts::new(name, help).const_labels(self.1.clone());
        let gauge = registered(self.0, GaugeVec::new(options, labels));
        move |values, figure| gauge.with_label_values(values).set(figure)
    }

    fn single(&self, name: &str, figure: f64, help: &str) {
        self.gauge(name, &[], help)(&[], figure);
    }
}

pub fn gauges(status: &Status) -> Registry {
    let registry = Registry::new();
    let make = Maker(&registry, HashMap::new());
    verdict(&make, status);
    // A standby's zeros would distort every average and minimum.
    let Role::Leader(leading) = &status.role else { return registry };
    if let Some(is_held) = leading.lease_held {
        make.single(
            "binsweep_lease_held",
            is_held.into(),
            "0 while the leader cannot renew its leadership",
        );
    }
    make.single("binsweep_marks", leading.store.marks as f64, "Live marks");
    make.single(
        "binsweep_store_unsure",
        leading.store.unsure.into(),
        "1 while every key reads as marked",
    );
    audits(&make, leading.audit.as_deref().unwrap_or_default());
    for following in &leading.sources {
        let make = Maker(&registry, source_label(following.name.as_deref()));
        source(&make, following);
        servers(&make, following);
        source_problems(&make, following, &status.problems);
    }
    registry
}

fn verdict(make: &Maker<'_>, status: &Status) {
    let is_leader = matches!(status.role, Role::Leader(_));
    make.single("binsweep_leader", is_leader.into(), "1 on the instance that reads the binlog");
    make.single(
        "binsweep_rules_reload_failed",
        status.reload_error.is_some().into(),
        "1 while the file's rules are not the ones that are running",
    );
    let problem = make.gauge(
        "binsweep_problem",
        &["kind", "severity", "subject", "fix"],
        "1 for each problem in the daemon's verdict",
    );
    let start = make.gauge(
        "binsweep_problem_start_time_seconds",
        &["kind", "severity", "subject"],
        "When the problem began, in seconds since 1970",
    );
    for Problem { kind, subject, fix, since, .. } in &status.problems {
        problem(&[kind.label(), kind.level().label(), subject, fix], 1.0);
        start(&[kind.label(), kind.level().label(), subject], (since.0 / 1_000_000) as f64);
    }
}

fn source_problems(make: &Maker<'_>, following: &Following, problems: &[Problem]) {
    let Some(name) = &following.name else { return };
    let count =
        make.gauge("binsweep_source_problems", &["severity"], "Problems that name this source");
    for level in [Level::Stale, Level::Warning] {
        let own =
            problems.iter().filter(|it| it.kind.level() == level && it.sources.contains(name));
        count(&[level.label()], own.count() as f64);
    }
}

fn source(make: &Maker<'_>, following: &Following) {
    let Following { source, checkpoint, owed, broker, .. } = following;
    if let Some(seconds) = source.retention_seconds {
        make.single(
            "binsweep_binlog_retention_seconds",
            seconds as f64,
            "How long the source keeps its binlogs",
        );
    }
    make.single("binsweep_source_up", source.up.into(), "1 while the binlog is being streamed");
    make.single(
        "binsweep_checkpoint_age_seconds",
        checkpoint.age_seconds,
        "How far the saved position trails the source",
    );
    make.single("binsweep_owed_bytes", owed.bytes as f64, "Memory held by owed work");
    make.single("binsweep_owed_replays", owed.replays as f64, "Replays that are not finished");
    let (backlog, dead) = broker.as_ref().map_or((0, 0), |it| (it.backlog, it.dead_letters));
    make.single("binsweep_retry_backlog", backlog as f64, "Messages waiting in RabbitMQ");
    make.single("binsweep_dead_letters", dead as f64, "Messages set aside in RabbitMQ");
    if let Some(broker) = broker {
        make.single("binsweep_broker_up", broker.up.into(), "1 while RabbitMQ takes messages");
    }
    let ready = make.gauge("binsweep_bloom_ready", &["bloom"], "1 while the filter is complete");
    following.blooms.iter().for_each(|bloom| ready(&[&bloom.name], bloom.ready.into()));
}

fn servers(make: &Maker<'_>, Following { source, caches, replicas, .. }: &Following) {
    let up =
        make.gauge("binsweep_cache_up", &["cache"], "1 while the cache answers and takes deletes");
    let oldest = make.gauge(
        "binsweep_oldest_owed_seconds",
        &["cache", "pass"],
        "Age of the oldest change still owed this delete",
    );
    let purges =
        make.gauge("binsweep_owed_purges", &["cache"], "Rules whose purge is not finished");
    for cache in caches {
        up(&[&cache.name], cache.up.into());
        oldest(&[&cache.name, Pass::First.label()], cache.oldest_first_seconds);
        oldest(&[&cache.name, Pass::Second.label()], cache.oldest_second_seconds);
        purges(&[&cache.name], cache.owed_purges.len() as f64);
    }

    let wait = make.gauge(
        "binsweep_gate_wait_seconds",
        &["server"],
        "How long the gate has waited for this server",
    );
    let left_out = make.gauge(
        "binsweep_replica_left_out",
        &["server"],
        "1 while the gate does not wait for this replica",
    );
    wait(&[&source.address], source.gate_wait_seconds);
    for replica in replicas {
        wait(&[&replica.address], replica.gate_wait_seconds);
        left_out(&[&replica.address], replica.left_out.into());
    }
}

fn audits(make: &Maker<'_>, audits: &[AuditStatus]) {
    let audited = Opts::new("binsweep_audited_keys_total", "Keys that the audit has judged");
    let audited = registered(make.0, IntCounterVec::new(audited, &["rule", "cache", "verdict"]));
    let stale =
        make.gauge("binsweep_stale_keys", &["cache"], "Keys that the audit knows to be stale now");
    let uncovered = make.gauge(
        "binsweep_uncovered_keys",
        &["cache"],
        "Keys that no rule covers and that are not ignored",
    );
    let unused = make.gauge("binsweep_unused_templates", &["cache"], "Templates that no key fits");
    for audit in audits {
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
}
