//! Logs and counts what the stream and the schedule have to tell.

use crate::model::frontier::Frontier;
use std::sync::Arc;

use tracing::{error, info, warn};

use crate::base::throttle::Throttle;
use crate::base::time::Time;
use crate::config::Config;
use crate::engine::News;
use crate::model::reason::Reason;
use crate::model::work::Unknown;
use crate::schedule::Notice;
use crate::telemetry::Metrics;

pub struct Notices {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    unknown_log: Throttle<(Arc<str>, Reason)>,
}

impl Notices {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>) -> Self {
        Self { config, metrics, unknown_log: Throttle::default() }
    }

    pub fn hear(&mut self, News { notices, counts }: News) {
        for count in counts {
            self.metrics.rows.with_label_values(&[&*count.rule]).inc_by(count.rows);
        }
        notices.into_iter().for_each(|notice| self.notice(notice));
    }

    fn notice(&mut self, notice: Notice) {
        let replicas = &self.config.source.replicas;
        let cause = match notice {
            Notice::Unknown(unknown) => return self.unknown(unknown),
            Notice::LeftOut(replica) => {
                return error!(
                    replica = %replicas[replica],
                    "the replica is left out of the gate; until it is back, what is read from it can stay stale"
                );
            }
            Notice::GoneBack(replica) => {
                return error!(
                    replica = %replicas[replica],
                    "the replica lacks changes that it had, as after a restore, so it is left out until it has caught up"
                );
            }
            Notice::Returned(replica) => {
                info!(
                    replica = %replicas[replica],
                    "the replica has caught up, and the changes that it missed will be replayed"
                );
                "replica"
            }
            Notice::Restored { cache, from: Frontier::Unknown } => {
                error!(
                    cache = self.config.caches[cache].name,
                    "the cache has keys of unknown age, or the stamp of a checkpoint that was lost, so its rules will be purged"
                );
                "cache"
            }
            Notice::Restored { cache, from } => {
                warn!(
                    cache = self.config.caches[cache].name,
                    seconds = from.time().map(|since| Time::now().since(since).as_secs()),
                    "a failover or a restart may have brought deleted keys back, so recent changes will be replayed"
                );
                "cache"
            }
            Notice::CacheAbsent(cache) => {
                return info!(
                    cache,
                    "the checkpoint keeps what is owed to a cache that is not in the file, in case it returns"
                );
            }
            Notice::Deferred => {
                info!(
                    "second deletes that waited at the gate did not fit in memory, so their changes will be replayed"
                );
                "memory"
            }
            Notice::CatchingUp => {
                info!("new or edited rules will be given the changes that they have missed");
                "rules"
            }
            Notice::ParkedLost => {
                warn!("parked work has gone from the broker, so its changes will be replayed");
                "broker"
            }
            Notice::ParkedStranded => {
                warn!(
                    "a cache answers but the broker does not, so the changes of its parked work will be replayed"
                );
                "broker"
            }
            Notice::QueuesChanged => {
                warn!(
                    "work was parked in queues or for a cache that are no longer configured, so its changes will be replayed"
                );
                "broker"
            }
        };
        self.metrics.replays.with_label_values(&[cause]).inc();
    }

    fn unknown(&mut self, Unknown { rule, reason, changes, purged, occasion }: Unknown) {
        let (name, (label, cause)) = (&*rule, reason.describe());
        self.metrics.unknown_keys.with_label_values(&[name, label]).inc_by(changes);
        self.metrics.unpurged.with_label_values(&[name]).inc_by(if purged { 0 } else { changes });
        if !self.unknown_log.allows((rule.clone(), reason)) {
            return;
        }
        let table = occasion.as_ref().map(|it| &*it.tables).filter(|tables| !tables.is_empty());
        let statement = occasion.as_ref().map(|it| it.statement);
        match (purged, reason) {
            (true, Reason::Cascade) => {
                info!(
                    rule = name,
                    reason = label,
                    table,
                    statement,
                    "unknown keys: {cause}; a scan will find them"
                )
            }
            (true, Reason::Column) => {
                warn!(
                    rule = name,
                    reason = label,
                    table,
                    statement,
                    "unknown keys: {cause}; that template will be purged"
                )
            }
            (true, _) => {
                warn!(
                    rule = name,
                    reason = label,
                    table,
                    statement,
                    "unknown keys: {cause}; the rule will be purged"
                )
            }
            (false, _) => error!(
                rule = name,
                reason = label,
                table,
                statement,
                "unknown keys: {cause}; no purge covers them, so some may stay stale"
            ),
        }
    }
}
