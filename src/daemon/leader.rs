//! What a process does while it leads: it drives the core on the live stream, saves checkpoints, and
//! repeats `check`'s tests.

use crate::audit::Board;
use crate::audit::watch::Post;
use crate::engine::errand::Order;
use crate::health::Verdict;
use crate::model::ids::CacheId;
use crate::model::problem::Kind;
use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::checkpoints::Checkpoints;
use super::instance::Instance;
use super::monitor::{self, Findings};
use super::notices::Notices;
use super::{Error, auditing, errands, preflight};
use crate::base::time::Time;
use crate::config::{Config, rule_targets};
use crate::engine::{Core, Driver, Event, Mode, Stopped, Tasks, schedule_settings};
use crate::rules::Rules;
use crate::schedule::{Checkpoint, Input, Schedule};
use crate::source::binlog::{Follower, StreamStart};
use crate::store::Store;
use crate::telemetry::Metrics;

pub struct Leader {
    pub(super) config: Arc<Config>,
    pub(super) mode: Mode,
    pub(super) driver: Driver,
    pub(super) checkpoints: Checkpoints,
    /// What the repeated tests have found.
    pub(super) source_findings: watch::Receiver<Findings>,
    pub(super) replica_findings: watch::Receiver<Findings>,
    pub(super) cache_findings: watch::Receiver<Findings>,
    /// What the audit has found, by cache.
    pub(super) boards: Vec<Arc<Mutex<Board>>>,
    is_any_down: watch::Sender<bool>,
    refused_logins: watch::Receiver<Findings>,
    /// What commands have asked for.
    orders: mpsc::Receiver<Order>,
    /// The subjects of what does not work, for the checkpoint.
    failing: BTreeSet<String>,
    /// The stream and those tests. Only a failure ends one of them.
    tasks: Tasks<Error>,
    metrics: Arc<Metrics>,
    notices: Notices,
}

impl Leader {
    pub fn start(instance: &Instance, checkpoints: Checkpoints) -> Self {
        let Instance { config, mode, metrics, rules, .. } = instance;
        let settings = schedule_settings(config);
        let schedule = Schedule::new(settings, checkpoints.saved().cloned(), Time::now());
        let store = Store::new(config.store.memory);
        checkpoints.leads_until.iter().for_each(|&until| store.set_sure_until(until));
        let core = Core::new(schedule, store, config.prefixes());
        let mut driver = Driver::start(core, config.clone(), rules.clone(), *mode, metrics.clone());
        if let (Some(broker), Mode::Real) = (&config.rabbitmq, mode) {
            driver.connect_broker(broker, metrics);
        }

        let mut tasks = Tasks::default();
        tasks.spawn(stream(&driver, config.clone(), *mode, checkpoints.saved()));
        let (found, source_findings) = watch::channel(None);
        tasks.keep(
            "the source's check",
            monitor::source(config.source.clone(), rules.clone(), found),
        );
        let (found, replica_findings) = watch::channel(None);
        tasks.keep("the replicas' check", monitor::replicas(config.source.clone(), found));
        let ((found, cache_findings), (order, orders)) = (watch::channel(None), mpsc::channel(1));
        let (is_any_down, (refused, refused_logins)) =
            (watch::Sender::new(false), watch::channel(None));
        let boards = Vec::from_iter(config.caches.iter().map(|_| Arc::default()));
        if *mode == Mode::Real {
            let posts = CacheId::each(&driver.workers.caches).map(|(cache, worker)| Post {
                config: config.clone(),
                cache,
                rules: rules.clone(),
                board: Arc::clone(&boards[cache]),
                watchlist: worker.watchlist.clone(),
                voider: driver.core.voiders[cache].clone(),
            });
            tasks.keep("the audit", auditing::start(posts.collect(), config.audit));
            tasks.keep(
                "the logins' check",
                monitor::logins(config.clone(), is_any_down.subscribe(), refused),
            );
            tasks.keep("the caches' check", monitor::caches(config.clone(), found));
            tasks.keep("the errands' desk", errands::serve(config.clone(), order));
        }

        let mut leader = Self {
            config: config.clone(),
            mode: *mode,
            driver,
            checkpoints,
            source_findings,
            replica_findings,
            cache_findings,
            boards,
            is_any_down,
            refused_logins,
            orders,
            failing: BTreeSet::new(),
            tasks,
            metrics: metrics.clone(),
            notices: Notices::new(config.clone(), metrics.clone()),
        };
        // Until the first test of the replicas has said otherwise.
        leader.step(Event::Input(Input::Unlisted(true)));
        leader
    }

    pub fn is_ready(&self) -> bool {
        self.driver.core.server.is_some() && self.checkpoints.saved().is_some()
    }

    pub fn heed(&mut self, verdict: &Verdict) {
        // Late deletes are sent while the verdict warns of an unlisted replica.
        if self.replica_findings.borrow().is_some() {
            let is_warned = verdict.problems.iter().any(|it| it.kind == Kind::ReplicaUnlisted);
            self.step(Event::Input(Input::Unlisted(is_warned)));
        }
        let mut problems = verdict.problems.iter().chain(&verdict.dismissed);
        let broken = problems
            .clone()
            .filter(|it| matches!(it.kind, Kind::RuleBroken | Kind::RuleOutdated))
            .map(|it| &it.subject);
        let refused = self.refused_logins.borrow();
        self.failing =
            broken.chain(refused.iter().flatten().map(|it| &it.subject)).cloned().collect();
        self.is_any_down.send_replace(problems.any(|it| {
            matches!(
                it.kind,
                Kind::SourceDown | Kind::ReplicaDown | Kind::CacheDown | Kind::BrokerDown
            )
        }));
    }

    /// Waits for one thing to happen, and does what follows from it. It is safe to cancel.
    pub async fn turn(&mut self) -> Result<(), Error> {
        tokio::select! {
            event = self.driver.next_event() => self.step(event?),
            // An errand is lined up with the stream's own work, so it waits for a first position.
            Some(order) = self.orders.recv(), if self.is_ready() => self.driver.take(order),
            failure = self.tasks.next() => return Err(failure?),
            result = self.checkpoints.saving() => {
                self.metrics.checkpoint_errors.inc_by(u64::from(!result?));
                let Core { store, schedule, .. } = &mut self.driver.core;
                self.checkpoints.saved().inspect(|saved| schedule.note_saved(saved));
                self.checkpoints.leads_until.iter().for_each(|&until| store.set_sure_until(until));
            }
        }
        Ok(())
    }

    fn step(&mut self, event: Event) {
        let is_tick = matches!(event, Event::Tick);
        self.notices.hear(self.driver.step(event));
        let checkpoint = || checkpoint(&self.driver.core.schedule, &self.failing);
        self.checkpoints.offer_first(checkpoint);
        if is_tick {
            self.checkpoints.offer(checkpoint);
        }
    }

    pub async fn stop(mut self, is_deposed: bool) -> Result<(), Error> {
        self.driver.core.stop(Time::now());
        let last = checkpoint(&self.driver.core.schedule, &self.failing);
        drop((self.driver, self.tasks));
        if is_deposed { Ok(()) } else { self.checkpoints.finish(last).await }
    }
}

fn checkpoint(schedule: &Schedule, failing: &BTreeSet<String>) -> Option<Checkpoint> {
    Some(Checkpoint { failing: failing.clone(), ..Checkpoint::of(schedule)? })
}

/// Reads the binlog from the checkpoint, or else from its end. It ends only with a failure.
fn stream(
    driver: &Driver,
    config: Arc<Config>,
    mode: Mode,
    checkpoint: Option<&Checkpoint>,
) -> impl Future<Output = Option<Error>> + use<> {
    let start = checkpoint.map_or(StreamStart::Present, |checkpoint| StreamStart::Checkpoint {
        bookmark: checkpoint.bookmark.clone(),
        also_read: checkpoint.also_read.clone(),
        witness: checkpoint.witness.clone(),
        rules: Rules::revive(checkpoint.rules.iter(), &rule_targets(&config.caches)),
    });
    let (mut source, output) = (driver.source.clone(), driver.stream_sender());
    // A dry run must not end the stream of a daemon that has the same settings.
    source.config.server_id.take_if(|_| mode != Mode::Real);
    async move {
        if matches!(start, StreamStart::Present)
            && let Err(refusal) = preflight::require(&config, &source.rules).await
        {
            return Some(refusal);
        }
        Follower::new(source, start, output).run().await;
        Some(Stopped("the stream".into()).into())
    }
}
