//! Carries events from real servers to the core, and its commands back. It decides nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::Interval;

use super::errand::{Errand, Order};
use super::filters::BuildChange;
use super::polls::{self, Interest};
use super::workers::Workers;
use super::workers::filter::Builder;
use super::{Commons, Core, Event, Mode, News, Stopped, Tasks};
use crate::base::time::{Time, every};
use crate::broker::{Backlog, BrokerSettings, Consumer, Owner, Publisher};
use crate::cache::StampFormat;
use crate::config::{Config, rule_targets};
use crate::model::ids::{CacheId, ReplicaId};
use crate::rules::{Rule, Rules};
use crate::schedule::{
    Command, Delivery, ErrandInput, Input, ParkTicket, ParkedWork, SavedRules, Schedule,
    ScheduledCache, Settings,
};
use crate::source::binlog::{self, StreamEvent, StreamInputs};
use crate::source::client::Skew;
use crate::source::client::watch::Sighting;
use crate::source::sifter::Sifter;
use crate::state::stored::{decode_stamp, encode_stamp};
use crate::telemetry::Metrics;

const TICK: Duration = Duration::from_millis(200);
/// How many batches may be on their way to the core. Owed work can pass `limits.memory` by these.
pub(super) const READ_AHEAD: usize = 2;

/// Dropping this ends every task.
pub struct Driver {
    pub core: Core,
    pub workers: Arc<Workers>,
    /// What a stream needs. Whoever starts the live one gives it `stream_sender` too.
    pub source: StreamInputs,
    pub broker: Option<BrokerLink>,
    /// The audit is told of nothing as settled that is later than this.
    pub settled_limit: Arc<Mutex<Option<Time>>>,
    config: Arc<Config>,
    /// The source's place among those of the process.
    index: usize,
    mode: Mode,
    tasks: Tasks<Input>,
    /// The driver keeps a sender of each channel. So none ever closes, and only a message or a
    /// task's failure means anything.
    stream: (mpsc::Sender<StreamEvent>, mpsc::Receiver<StreamEvent>),
    replay: (mpsc::Sender<StreamEvent>, mpsc::Receiver<StreamEvent>),
    inputs: (mpsc::UnboundedSender<Input>, mpsc::UnboundedReceiver<Input>),
    /// What the polls and the streams must know of the core.
    interest: watch::Sender<Interest>,
    has_room: watch::Sender<bool>,
    has_room_to_replay: watch::Sender<bool>,
    /// By the filter's name.
    builders: HashMap<Arc<str>, AbortHandle>,
    errand: Option<Errand>,
    ticks: Interval,
}

pub struct BrokerLink {
    to_park: mpsc::UnboundedSender<(ParkTicket, ParkedWork)>,
    to_release: mpsc::UnboundedSender<(Delivery, bool)>,
    pub backlog: watch::Receiver<Backlog>,
}

impl Driver {
    /// Starts to poll the source's servers and, unless this is a dry run, the caches.
    pub fn start(
        schedule: Schedule,
        commons: &Commons,
        config: Arc<Config>,
        rules: watch::Receiver<Rules>,
        mode: Mode,
        metrics: Arc<Metrics>,
    ) -> Self {
        let core = Core::new(schedule, commons.store.clone(), commons.voiders());
        let ((sight, sightings), has_room) = (watch::channel(None), watch::Sender::new(true));
        let source = StreamInputs {
            keeps_events_apart: matches!(mode, Mode::Dry { .. }),
            ..stream_inputs(&config, rules, sightings, has_room.subscribe())
        };
        let (interest, inputs) =
            (watch::Sender::new(Interest::default()), mpsc::unbounded_channel());
        let (workers, mut tasks) =
            (Workers::new(&config, commons, mode, metrics), Tasks::default());
        for (worker, voider) in workers.caches.iter().zip(&core.voiders) {
            worker.cache.void_with(voider);
        }

        let poll = polls::primary(source.clone(), sight, interest.subscribe(), inputs.0.clone());
        tasks.keep("the primary's poll", poll);
        for (id, replica) in ReplicaId::each(config.source.replicas.iter().cloned()) {
            tasks.keep(
                "a replica's poll",
                polls::replica(id, replica, interest.subscribe(), inputs.0.clone()),
            );
        }
        for (id, cache) in CacheId::each(&config.caches).filter(|_| mode == Mode::Real) {
            let stamps = (cache.stamp && !core.schedule.settings.is_for_one_errand)
                .then(|| StampFormat { name: config.stamp_name(cache), decode: decode_stamp });
            let (workers, inputs) = (workers.clone(), inputs.0.clone());
            let report = move |look| drop(inputs.send(Input::Looked(id, look)));
            tasks.keep("a cache's probe", async move {
                workers.caches[id].keep_watch(stamps, report).await
            });
        }
        Self {
            core,
            workers,
            source,
            broker: None,
            settled_limit: Arc::default(),
            config,
            index: commons.index,
            mode,
            tasks,
            stream: mpsc::channel(READ_AHEAD),
            replay: mpsc::channel(READ_AHEAD),
            inputs,
            interest,
            has_room,
            has_room_to_replay: watch::Sender::new(true),
            builders: HashMap::new(),
            errand: None,
            ticks: every(TICK),
        }
    }

    /// For a command that runs a core of its own. That core has no checkpoint and no readers, its
    /// rules never change, and its purges do not rest.
    pub fn for_command(
        commons: &Commons,
        config: Arc<Config>,
        mut settings: Settings,
        rules: Rules,
        mode: Mode,
    ) -> Self {
        settings.caches.iter_mut().for_each(|cache| cache.purge_interval = Duration::ZERO);
        let schedule = Schedule::new(settings, None, Time::now());
        let metrics = Arc::new(Metrics::new(&config));
        Self::start(schedule, commons, config, watch::channel(rules).1, mode, metrics)
    }

    /// Where the live stream must send its events.
    pub fn stream_sender(&self) -> mpsc::Sender<StreamEvent> {
        self.stream.0.clone()
    }

    /// Until this is called, the core hears of no broker and parks nothing. The `runtime` must
    /// outlive the driver, since the client's own threads panic if it ends while they connect.
    pub fn connect_broker(
        &mut self,
        settings: &BrokerSettings,
        metrics: &Metrics,
        runtime: &Handle,
    ) {
        let (to_park, orders) = mpsc::unbounded_channel();
        let (to_release, releases) = mpsc::unbounded_channel();
        let (count, backlog) = watch::channel(Backlog::default());
        let caches = self.config.caches.iter().map(|it| (it.name.clone(), it.place().to_string()));
        let owner =
            Owner { deployment: self.core.schedule.settings.deployment, caches: caches.collect() };
        let publisher = Publisher {
            settings: settings.clone(),
            owner: owner.clone(),
            orders,
            outcomes: self.inputs.0.clone(),
            backlog: backlog.clone(),
            parked: metrics.parked.clone(),
        };
        let (settings, deliveries) = (settings.clone(), self.inputs.0.clone());
        let consumer = Consumer { settings, owner, releases, deliveries, backlog: count };
        self.tasks.keep_on(runtime, "the publisher", publisher.run());
        self.tasks.keep_on(runtime, "the consumer", consumer.run());
        self.broker = Some(BrokerLink { to_park, to_release, backlog });
    }

    /// An errand that is still running has lost its watchers, and makes way.
    pub fn take(&mut self, order: Order) {
        let (config, workers) = (self.config.clone(), self.workers.clone());
        let (inputs, errand) = Errand::start(order, config, workers, self.source_to_replay());
        self.errand = Some(errand);
        inputs.into_iter().for_each(|input| drop(self.step(Event::Input(Input::Errand(input)))));
    }

    /// Waits for one thing to happen, which must then be given to `step`. It is safe to cancel.
    pub async fn next_event(&mut self) -> Result<Event, Stopped> {
        let now = Time::now();
        let deadline = self.core.schedule.next_deadline(now).map(|deadline| deadline.since(now));
        let errand = OptionFuture::from(self.errand.as_mut().map(Errand::next_event));
        Ok(tokio::select! {
            Some(event) = errand => Event::Errand(event?),
            input = self.tasks.next() => Event::Input(input?),
            Some(input) = self.inputs.1.recv() => Event::Input(input),
            Some(event) = self.stream.1.recv() => Event::Stream(event),
            Some(event) = self.replay.1.recv() => Event::Replay(event),
            _ = self.ticks.tick() => Event::Tick,
            () = tokio::time::sleep(deadline.unwrap_or_default()), if deadline.is_some() => {
                Event::Input(Input::TimePassed)
            }
        })
    }

    pub fn step(&mut self, event: Event) -> News {
        self.errand.iter_mut().for_each(|errand| errand.watch(&event));
        let is_tick = matches!(event, Event::Tick);
        let event =
            match self.errand.take_if(|errand| is_tick && errand.review(&self.core.schedule)) {
                Some(_) => Event::Input(Input::Errand(ErrandInput::Ended)),
                None => event,
            };
        let effects = self.core.step(event, Time::now());
        effects.commands.into_iter().for_each(|command| self.perform(command));
        effects.builds.into_iter().for_each(|change| self.change_builds(change));

        let Core { schedule, server, .. } = &self.core;
        let interest =
            Interest { server: server.clone(), is_waiting: schedule.is_waiting_at_gate() };
        publish(&self.interest, interest);
        publish(&self.has_room, schedule.has_room());
        publish(&self.has_room_to_replay, schedule.has_room_to_replay());
        for (id, cache) in CacheId::each(&self.workers.caches).filter(|_| is_tick) {
            let own = || schedule.frontier(id).filter(|_| !schedule.is_unsure())?.time();
            cache.watchlist.settle(self.index, || {
                own().map(|own| self.settled_limit.lock().map_or(own, |it| it.min(own)))
            });
        }
        effects.news
    }

    fn perform(&mut self, command: Command) {
        let workers = self.workers.clone();
        match command {
            Command::Delete(delete) => self.tasks.spawn(async move {
                Some(workers.caches[delete.ticket.cache].delete(delete).await)
            }),
            Command::Scan(scan) => {
                let sifter =
                    Sifter::new(self.config.source.clone(), rule_targets(&self.config.caches));
                self.tasks.spawn(async move {
                    Some(workers.caches[scan.cache].purge(scan, sifter).await)
                })
            }
            Command::Stamp { cache, round, stamp } => {
                let value =
                    encode_stamp(&stamp, &self.config.source.endpoint.to_string(), Time::now());
                workers.caches[cache].watch.stamps.send_replace((round, value));
            }
            Command::LookUp(ticket, request) => {
                let server = self.core.server.clone().unwrap_or_default();
                self.tasks.spawn(async move {
                    Some(Input::LookedUp(ticket, workers.look_up(&request, &server).await))
                })
            }
            // If the other end of either channel is gone, its task's ending stops the driver.
            Command::Park(ticket, message) => {
                self.broker.as_ref().and_then(|it| it.to_park.send((ticket, message)).ok());
            }
            Command::Release { delivery, done } => {
                self.broker.as_ref().and_then(|it| it.to_release.send((delivery, done)).ok());
            }
            Command::Replay { from, notes, rules, only } => {
                let revive = |saved: &SavedRules| {
                    Rules::revive(saved.iter(), &rule_targets(&self.config.caches))
                };
                let running = self.source.rules.borrow().clone();
                let mut earlier_rules = running.dropped_from(&revive(&rules));
                let only = only.as_ref().map(revive);
                // An edited rule needs its earlier version to account for a renamed column.
                if let Some(only) = &only {
                    let is_replaced = |rule: &&Arc<Rule>| only.named(&rule.name).is_some();
                    earlier_rules = earlier_rules.iter().filter(is_replaced).cloned().collect();
                }
                let rules = watch::channel(only.unwrap_or(running)).1;
                let source = StreamInputs { rules, earlier_rules, ..self.source_to_replay() };
                let replay = binlog::replay(source, from, notes, self.replay.0.clone());
                self.tasks.spawn(async {
                    replay.await;
                    None
                });
            }
        }
    }

    fn source_to_replay(&self) -> StreamInputs {
        StreamInputs { has_room: self.has_room_to_replay.subscribe(), ..self.source.clone() }
    }

    fn change_builds(&mut self, change: BuildChange) {
        match change {
            BuildChange::Start(bloom) if self.mode == Mode::Real => {
                let (name, builder) =
                    (bloom.name.clone(), Builder::new(bloom, self.config.clone()));
                self.builders.insert(name, self.tasks.keep("a filter's scan", builder.run()));
            }
            BuildChange::Start(_) => {}
            BuildChange::Stop { name } => {
                drop(self.builders.remove(&name).inspect(|it| it.abort()))
            }
        }
    }
}

pub(super) fn stream_inputs(
    config: &Config,
    rules: watch::Receiver<Rules>,
    sightings: watch::Receiver<Option<Sighting>>,
    has_room: watch::Receiver<bool>,
) -> StreamInputs {
    StreamInputs {
        config: config.source.clone(),
        rules,
        earlier_rules: Rules::default(),
        trail: Arc::default(),
        keeps_events_apart: false,
        state_table: config.state.table.as_ref().map(|state| state.table.clone()),
        skew: Skew::default(),
        sightings,
        memory: config.memory,
        has_room,
    }
}

/// Wakes those who watch the value only if it has changed.
fn publish<T: PartialEq>(to: &watch::Sender<T>, new: T) {
    to.send_if_modified(|value| std::mem::replace(value, new) != *value);
}

pub fn schedule_settings(config: &Config) -> Settings {
    let caches = config.caches.iter().map(|cache| ScheduledCache {
        name: cache.name.clone(),
        place: cache.place(),
        purge_interval: cache.purge_interval,
        replay_window: cache.replay_window,
    });
    let queues = |it: &BrokerSettings| format!("{}/{}/{}", it.endpoint, it.endpoint.path, it.queue);
    Settings {
        delay: config.second_delete.delay,
        max_replica_wait: config.second_delete.max_replica_wait,
        late_delay: config.second_delete.late_delay,
        memory: config.memory,
        replicas: config.source.replicas.iter().map(ToString::to_string).collect(),
        caches: caches.collect(),
        is_for_one_errand: false,
        queues: config.rabbitmq.as_ref().map(queues),
        run: fastrand::u32(..),
        // JSON tools keep no more bits than these.
        deployment: fastrand::u64(..1 << 53),
    }
}
