//! Puts the state of the leader and its sweepers together for the HTTP endpoints and the gauges.

use std::time::Instant;

use futures_util::future::join_all;

use super::leader::Leader;
use super::seat::Seat;
use super::sweeper::{Ask, Sweeper};
use crate::base::time::Time;
use crate::check::caches;
use crate::engine::{Mode, StreamState};
use crate::health::status::{
    BrokerStatus, CacheStatus, CheckpointStatus, Following, Leading, OwedStatus, ReplicaStatus,
    SourceStatus, StoreStatus,
};
use crate::model::ids::CacheId;
use crate::model::position::Position;
use crate::model::problem::{Dismissals, Finding, Kind, Problem};
use crate::schedule::{CacheReport, Report};

impl Leader {
    pub(super) fn is_auditing(&self) -> bool {
        self.config.audit.is_some() && self.mode == Mode::Real
    }

    pub(super) async fn status(&self, dismissals: &Dismissals) -> Leading {
        let sources = join_all(self.seats.iter().map(|seat| seat.status(dismissals))).await;
        let own_lease = self.leads_until.borrow().map(|until| Instant::now() < until);
        let boards = self.config.caches.iter().map(|it| &it.name).zip(&self.boards);
        let mut findings =
            self.findings.each_ref().map(|it| it.borrow().clone().unwrap_or_default()).concat();
        findings.extend(boards.clone().flat_map(|(cache, board)| board.lock().findings(cache)));
        Leading {
            lease_held: sources.iter().filter_map(|it| it.lease_held).chain(own_lease).min(),
            sources,
            store: StoreStatus { marks: self.store.marks(), unsure: self.store.is_unsure() },
            audit: (self.is_auditing())
                .then(|| boards.map(|(cache, board)| board.lock().status(cache)).collect()),
            found: findings.iter().filter_map(|it| Problem::of(it, Time::now())).collect(),
        }
    }
}

impl Seat {
    async fn status(&self, dismissals: &Dismissals) -> Following {
        let dismissals = dismissals.for_source(self.config.name.as_deref());
        let following = self.ask(|reply| Ask::Status(dismissals, reply)).await;
        following.unwrap_or_else(|| {
            let (address, error) = (self.config.source.endpoint.to_string(), self.hindrance());
            let source = SourceStatus { address, error, ..SourceStatus::default() };
            Following {
                name: self.config.name.clone(),
                source,
                is_unsure: true,
                ..Following::default()
            }
        })
    }
}

impl Sweeper {
    pub(super) fn status(&self) -> Following {
        let (now, config, core) = (Time::now(), &self.config, &self.driver.core);
        let (report, sighting) =
            (Report::of(&core.schedule, now), self.driver.source.sightings.borrow());
        let backlog =
            self.driver.broker.as_ref().map(|it| *it.backlog.borrow()).unwrap_or_default();
        let (saved, found) = (self.checkpoints.saved(), self.found(&report, now));
        let caches = self.driver.workers.caches.iter().zip(report.caches).zip(&config.caches).map(
            |((cache, report), settings)| CacheStatus {
                name: settings.name.clone(),
                address: settings.address(),
                up: cache.watch.sight().is_answering && !report.is_failing,
                owed_keys: report.keys,
                owed_purges: report.purges,
                oldest_first_seconds: report.oldest[0].as_secs_f64(),
                oldest_second_seconds: report.oldest[1].as_secs_f64(),
                oldest_purge_seconds: report.oldest_purge.as_secs_f64(),
                is_purge_failing: report.is_purge_failing,
            },
        );
        let replicas =
            config.source.replicas.iter().zip(report.replicas).map(|(endpoint, report)| {
                ReplicaStatus {
                    address: endpoint.to_string(),
                    up: report.is_answering,
                    left_out: report.is_left_out,
                    gate_wait_seconds: report.wait.as_secs_f64(),
                }
            });
        Following {
            name: config.name.clone(),
            is_unsure: core.store.is_source_unsure(),
            lease_held: self.checkpoints.leads_until.map(|until| Instant::now() < until),
            source: SourceStatus {
                address: config.source.endpoint.to_string(),
                // A paused stream does not notice that its connection has died.
                up: core.stream == StreamState::Connected
                    && (core.schedule.has_room() || sighting.is_some()),
                error: match &core.stream {
                    StreamState::Disconnected(reason) => Some(reason.clone()),
                    StreamState::Starting | StreamState::Connected => None,
                },
                position: report.position,
                gate_wait_seconds: report.primary_wait.as_secs_f64(),
                retention_seconds: sighting.as_ref().and_then(|it| Some(it.retention?.as_secs())),
            },
            checkpoint: CheckpointStatus {
                position: saved.map(|saved| Position::clone(&saved.bookmark.position)),
                age_seconds: Report::age_of(saved, &core.schedule, now).as_secs_f64(),
                is_failing: self.checkpoints.has_failed,
            },
            owed: OwedStatus {
                bytes: report.bytes,
                paused: !core.schedule.has_room(),
                replays: report.replays,
            },
            caches: caches.collect(),
            replicas: replicas.collect(),
            broker: config.rabbitmq.as_ref().map(|settings| BrokerStatus {
                address: settings.endpoint.to_string(),
                up: report.broker_up,
                backlog: backlog.waiting,
                dead_letters: backlog.dead,
            }),
            blooms: core.filters.status(),
            delay: config.second_delete.delay,
            found,
        }
    }

    fn found(&self, report: &Report, now: Time) -> Vec<Problem> {
        let checks = [&self.source_findings, &self.replica_findings].map(|it| it.borrow());
        let of_caches: Vec<_> = CacheId::each(&report.caches)
            .flat_map(|(id, cache)| self.found_of(id, cache))
            .collect();
        let findings = checks.iter().flat_map(|it| it.iter().flatten());
        let findings = findings.chain(&self.driver.core.table_findings).chain(&of_caches);
        let problems = findings.filter_map(|finding| Problem::of(finding, now));
        problems.chain(self.driver.core.schedule.lasting_problems().cloned()).collect()
    }

    /// What the looks at one cache have shown.
    fn found_of(&self, id: CacheId, cache: &CacheReport) -> Vec<Finding> {
        let (name, rules) = (&self.config.caches[id].name, self.driver.source.rules.borrow());
        let mut findings = caches::tags(&rules, id, name, cache.may_evict, cache.has_lost_a_shard);
        if self.driver.workers.caches[id].watch.sight().is_doubtful {
            findings.push(caches::sentinels_away(&format!("cache {name}")));
        }
        findings.extend(cache.missing_replicas.iter().map(|address| {
            let message = "it has stopped following its master, so it may still serve deleted keys";
            let fix = "connect it again, or dismiss this if nothing reads from it any more";
            Finding::warning(format!("cache {name} replica {address}"), message, fix)
                .of_kind(Kind::CacheReplicaLost)
        }));
        findings
    }
}
