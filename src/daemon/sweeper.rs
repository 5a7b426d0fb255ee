//! One source's thread: it drives the core on the live stream, offers checkpoints to be saved, and
//! repeats `check`'s tests of that source.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};

use super::checkpoints::Checkpoints;
use super::instance::Source;
use super::monitor::{self, Findings};
use super::notices::Notices;
use super::{Error, preflight, seat};
use crate::base::time::Time;
use crate::config::{Config, rule_targets};
use crate::engine::errand::Order;
use crate::engine::{Commons, Core, Driver, Event, Mode, Stopped, Tasks, schedule_settings};
use crate::health::Verdict;
use crate::health::status::Following;
use crate::model::problem::{Dismissals, Kind};
use crate::rules::Rules;
use crate::schedule::{Checkpoint, Input, Schedule};
use crate::source::binlog::{Follower, StreamStart};
use crate::telemetry::{KeyReport, Metrics};

pub struct Sweeper {
    pub(super) config: Arc<Config>,
    pub(super) driver: Driver,
    pub(super) checkpoints: Checkpoints,
    /// What the repeated tests have found.
    pub(super) source_findings: watch::Receiver<Findings>,
    pub(super) replica_findings: watch::Receiver<Findings>,
    /// The verdict has been given what a test of the replicas has found.
    has_shown_replicas: bool,
    is_any_down: watch::Sender<bool>,
    refused_logins: watch::Receiver<Findings>,
    /// Since when the file has had rules that are refused, with the reason.
    reload_error: watch::Receiver<Option<(String, Time)>>,
    /// The subjects of what does not work, for the checkpoint.
    failing: BTreeSet<String>,
    /// The stream and those tests. Only a failure ends one of them.
    tasks: Tasks<Error>,
    metrics: Arc<Metrics>,
    notices: Notices,
}

/// What reaches a sweeper from the main thread.
pub struct Orders {
    pub asks: mpsc::UnboundedReceiver<Ask>,
    /// What commands have asked for.
    pub errands: mpsc::Receiver<Order>,
    pub stop: watch::Receiver<bool>,
}

pub enum Ask {
    Readiness(oneshot::Sender<Readiness>),
    /// The figures, once the dismissals have been taken into account.
    Status(Dismissals, oneshot::Sender<Following>),
    Key(Bytes, oneshot::Sender<KeyReport>),
    Heed(Heed),
}

#[derive(Clone, Copy)]
pub struct Readiness {
    pub is_saved: bool,
    pub has_connected: bool,
}

/// What the verdict means for one source.
pub struct Heed {
    warns_of_unlisted_replica: bool,
    /// The subjects of the rules that are broken or outdated.
    broken: BTreeSet<String>,
    is_any_down: bool,
}

impl Heed {
    pub fn of(verdict: &Verdict, source: Option<&Arc<str>>) -> Self {
        use Kind::*;
        let mut shown = verdict.problems.iter().filter(|it| it.concerns(source));
        let mut all =
            shown.clone().chain(verdict.dismissed.iter().filter(|it| it.concerns(source)));
        let broken = all.clone().filter(|it| matches!(it.kind, RuleBroken | RuleOutdated));
        Self {
            warns_of_unlisted_replica: shown.any(|it| it.kind == ReplicaUnlisted),
            broken: broken.map(|it| it.subject.clone()).collect(),
            is_any_down: all
                .any(|it| matches!(it.kind, SourceDown | ReplicaDown | CacheDown | BrokerDown)),
        }
    }
}

/// What is left when the thread has ended.
pub struct Ending {
    pub result: Result<(), Error>,
    pub checkpoints: Checkpoints,
    /// It has yet to be saved.
    pub last: Option<Checkpoint>,
}

/// Starts the thread, which goes on from the checkpoint in `start`, and waits for its end.
pub async fn run(
    source: Source,
    mode: Mode,
    commons: Commons,
    start: (Checkpoints, Option<Checkpoint>),
    orders: Orders,
) -> Result<Ending, Error> {
    let (end, ending) = oneshot::channel();
    let name = source.config.name.as_deref().unwrap_or("source").to_owned();
    std::thread::Builder::new().name(name).spawn(move || {
        let _named = source.span.enter();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        end.send(runtime.map(|runtime| {
            let sweep = async { Sweeper::start(&source, mode, &commons, start).run(orders).await };
            let ending = runtime.block_on(sweep);
            // Its tasks end here, so that none touches the store after the seat has heard of the end.
            runtime.shutdown_background();
            ending
        }))
        .ok()
    })?;
    Ok(ending.await.map_err(|_| Stopped("a source's thread".into()))??)
}

impl Sweeper {
    fn start(
        Source { config, metrics, rules, reload_error, .. }: &Source,
        mode: Mode,
        commons: &Commons,
        (checkpoints, start): (Checkpoints, Option<Checkpoint>),
    ) -> Self {
        let schedule = Schedule::new(schedule_settings(config), start.clone(), Time::now());
        let mut driver =
            Driver::start(schedule, commons, config.clone(), rules.clone(), mode, metrics.clone());
        if let (Some(broker), Mode::Real) = (&config.rabbitmq, mode) {
            driver.connect_broker(broker, metrics, &checkpoints.runtime);
        }

        let mut tasks = Tasks::default();
        tasks.spawn(stream(&driver, config.clone(), mode, start.as_ref()));
        let (found, source_findings) = watch::channel(None);
        tasks.keep(
            "the source's check",
            monitor::source(config.source.clone(), rules.clone(), found),
        );
        let (found, replica_findings) = watch::channel(None);
        tasks.keep("the replicas' check", monitor::replicas(config.source.clone(), found));
        let (is_any_down, (refused, refused_logins)) =
            (watch::Sender::new(false), watch::channel(None));
        if mode == Mode::Real {
            // It connects to the broker too.
            tasks.keep_on(
                &checkpoints.runtime,
                "the logins' check",
                monitor::logins(config.clone(), is_any_down.subscribe(), refused),
            );
        }

        let mut sweeper = Self {
            config: config.clone(),
            driver,
            checkpoints,
            source_findings,
            replica_findings,
            has_shown_replicas: false,
            is_any_down,
            refused_logins,
            reload_error: reload_error.clone(),
            failing: BTreeSet::new(),
            tasks,
            metrics: metrics.clone(),
            notices: Notices::new(config.clone(), metrics.clone()),
        };
        sweeper.note_leadership();
        // Until the first test of the replicas has said otherwise.
        sweeper.step(Event::Input(Input::Unlisted(true)));
        sweeper
    }

    async fn run(mut self, mut orders: Orders) -> Ending {
        let mut stop = orders.stop.clone();
        let result = tokio::select! {
            result = self.keep_turning(&mut orders) => result,
            () = seat::stopped(&mut stop) => Ok(()),
        };
        self.driver.core.stop(Time::now());
        let last = checkpoint(&self.driver.core.schedule, &self.config, &self.failing);
        Ending { result, checkpoints: self.checkpoints, last }
    }

    /// It ends only with a failure, and is safe to cancel.
    async fn keep_turning(&mut self, orders: &mut Orders) -> Result<(), Error> {
        loop {
            let Readiness { is_saved, has_connected } = self.readiness();
            tokio::select! {
                event = self.driver.next_event() => self.step(event?),
                Some(ask) = orders.asks.recv() => self.answer(ask),
                // An errand is lined up with the stream's own work, so it waits for a first position.
                Some(order) = orders.errands.recv(), if is_saved && has_connected => self.driver.take(order),
                failure = self.tasks.next() => return Err(failure?),
                result = self.checkpoints.saving() => {
                    self.metrics.checkpoint_errors.inc_by(u64::from(!result?));
                    let schedule = &mut self.driver.core.schedule;
                    self.checkpoints.saved().inspect(|saved| schedule.note_saved(saved));
                    self.note_leadership();
                }
            }
        }
    }

    /// Only the row of `[source]` is the leadership too.
    fn note_leadership(&self) {
        let until = self.checkpoints.leads_until.filter(|_| self.config.name.is_none());
        until.into_iter().for_each(|until| self.driver.core.store.set_sure_until(until));
    }

    fn readiness(&self) -> Readiness {
        let Core { server, .. } = &self.driver.core;
        Readiness { is_saved: self.checkpoints.saved().is_some(), has_connected: server.is_some() }
    }

    /// If nobody waits for an answer any more, it is dropped.
    fn answer(&mut self, ask: Ask) {
        match ask {
            Ask::Readiness(reply) => _ = reply.send(self.readiness()),
            Ask::Status(dismissals, reply) => {
                let schedule = &mut self.driver.core.schedule;
                schedule.heed(&dismissals);
                schedule.note_refusal(self.reload_error.borrow().as_ref().map(|(_, since)| *since));
                self.has_shown_replicas = self.replica_findings.borrow().is_some();
                drop(reply.send(self.status()));
            }
            Ask::Key(key, reply) => {
                let report = self.report_on(key);
                self.tasks.spawn(async {
                    drop(reply.send(report.await));
                    None
                });
            }
            Ask::Heed(heed) => self.heed(heed),
        }
    }

    fn heed(&mut self, Heed { warns_of_unlisted_replica, broken, is_any_down }: Heed) {
        // Late deletes are sent while the verdict warns of an unlisted replica.
        if self.has_shown_replicas {
            self.step(Event::Input(Input::Unlisted(warns_of_unlisted_replica)));
        }
        self.failing = broken;
        self.failing
            .extend(self.refused_logins.borrow().iter().flatten().map(|it| it.subject.clone()));
        self.is_any_down.send_replace(is_any_down);
    }

    fn step(&mut self, event: Event) {
        let is_tick = matches!(event, Event::Tick);
        self.notices.hear(self.driver.step(event));
        let checkpoint = || checkpoint(&self.driver.core.schedule, &self.config, &self.failing);
        self.checkpoints.offer_first(checkpoint);
        if is_tick {
            self.checkpoints.offer(checkpoint);
        }
    }
}

fn checkpoint(
    schedule: &Schedule,
    config: &Config,
    failing: &BTreeSet<String>,
) -> Option<Checkpoint> {
    let own = Checkpoint::of(schedule)?;
    Some(Checkpoint {
        failing: failing.clone(),
        source: Some(config.source.endpoint.to_string()),
        ..own
    })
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
