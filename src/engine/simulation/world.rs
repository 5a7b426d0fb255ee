//! The simulated servers and daemons, and all that can happen to them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::cache::{CACHES, Cache};
use super::checks::{self, Broken};
use super::process::{Deployment, Process, Reply};
use super::readers::Readers;
use super::source::Source;
use super::upsets::Spoilt;
use crate::base::time::Time;
use crate::model::applied::{PrimaryState, ReplicaState};
use crate::model::bookmark::Bookmark;
use crate::model::ids::{CacheId, ReplicaId};
use crate::model::position::{FilePosition, RequiredPosition};
use crate::schedule::{Checkpoint, Delivery, Input, ParkedWork};
use crate::state::stored::{self, Encoder};

/// A fault in the daemon itself, which the checks must find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    NoGate,
    EagerCheckpoint,
    ShortReplay,
    ForgetServers,
    ForgetParked,
    ForgetRepeats,
    ForgetAbsent,
    IgnoreStamps,
    BlindClear,
    NoPause,
    NoFirstVoid,
    NoSecondVoid,
    NoScanVoid,
    NoLastDelete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Commit,
    Read,
    Replay,
    Apply,
    /// The daemon asks the primary and the replicas what they have.
    Poll,
    /// The daemon asks a cache who it is.
    Look,
    Wait,
    LongWait,
    /// A server does what it was sent, and replies.
    Serve,
    /// It does so, but the reply is lost.
    ServeUnheard,
    /// It does a part, as a cluster with a dead shard would, or a lookup gives too many rows.
    ServePart,
    Refuse,
    Reply,
    BrokerUp,
    BrokerDown,
    Deliver,
    /// The daemon counts the broker's messages.
    Count,
    Save,
    Crash,
    /// Another instance takes the leadership, while the old leader goes on.
    Depose,
    SourceFailsOver,
    BinlogExpires,
    ReplicaIsRestored,
    CacheSaves,
    CacheRestarts,
    CacheFailsOver,
    BrokerLosesData,
    /// Somebody runs `binsweep purge` or `binsweep replay`, with good reason.
    Command,
    UnloggedWrite,
    CheckpointIsLost,
    /// Another environment runs on the checkpoint, or production does so again.
    Staging,
}

impl Step {
    /// Each with its usual weight.
    pub const ALL: [(Self, u32); 31] = [
        (Self::Commit, 16),
        (Self::Read, 24),
        (Self::Replay, 12),
        (Self::Apply, 16),
        (Self::Poll, 10),
        (Self::Look, 8),
        (Self::Wait, 10),
        (Self::LongWait, 2),
        (Self::Serve, 24),
        (Self::ServeUnheard, 3),
        (Self::ServePart, 4),
        (Self::Refuse, 8),
        (Self::Reply, 40),
        (Self::BrokerUp, 4),
        (Self::BrokerDown, 1),
        (Self::Deliver, 6),
        (Self::Count, 2),
        (Self::Save, 6),
        (Self::Crash, 1),
        (Self::Depose, 1),
        (Self::SourceFailsOver, 1),
        (Self::BinlogExpires, 1),
        (Self::ReplicaIsRestored, 1),
        (Self::CacheSaves, 2),
        (Self::CacheRestarts, 1),
        (Self::CacheFailsOver, 1),
        (Self::BrokerLosesData, 1),
        (Self::Command, 1),
        (Self::UnloggedWrite, 1),
        (Self::CheckpointIsLost, 1),
        (Self::Staging, 1),
    ];
}

pub struct World {
    pub now: Time,
    pub sabotage: Option<Sabotage>,
    deployment: Deployment,
    pub source: Source,
    pub caches: Vec<Cache>,
    pub readers: Readers,
    /// Production's first cache, while staging's has its place.
    pub production: Option<Cache>,
    /// What a command is putting right, and the newest change whose key has ever gone stale again.
    pub command: Option<Spoilt>,
    pub spoilt_to: u64,
    /// Something has happened after which no place may be known to replay from.
    pub may_purge: bool,
    pub broker: Vec<ParkedWork>,
    pub has_broker_lost_data: bool,
    deliveries: u64,
    is_healing: bool,
    /// The holder of the leadership, and then any leader that has not noticed its loss.
    pub processes: Vec<Process>,
    pub runs: u32,
    /// The last checkpoint that was saved, as it is read back.
    pub saved: Option<Checkpoint>,
    pub recoveries: BTreeSet<&'static str>,
    /// Each step so far with its process, for whoever must explain a failure.
    pub story: Vec<(Step, usize)>,
}

impl World {
    pub fn new(random: &mut Rng, sabotage: Option<Sabotage>) -> Self {
        let deployment = Deployment {
            // The smaller has to drop marks.
            store_memory: if random.bool() { 1024 } else { 1 << 20 },
            max_replica_wait: if random.bool() { Duration::from_secs(1) } else { Duration::MAX },
            is_staging: false,
            sabotage,
        };
        let takes_stamps = random.bool();
        let cache = |_| {
            let mut cache = Cache::default();
            (cache.takes_stamps, cache.is_opaque) = (takes_stamps, random.u8(..4) == 0);
            cache
        };
        let caches = CACHES.map(cache).into();
        let mut world = Self {
            now: Time(0) + Duration::from_secs(86_400),
            sabotage,
            deployment,
            source: Source { has_gtids: random.bool(), ..Source::default() },
            caches,
            readers: Readers::default(),
            production: None,
            command: None,
            spoilt_to: 0,
            may_purge: false,
            broker: Vec::new(),
            has_broker_lost_data: false,
            deliveries: 0,
            is_healing: false,
            processes: Vec::new(),
            runs: 0,
            saved: None,
            recoveries: BTreeSet::new(),
            story: Vec::new(),
        };
        world.start_leader(random);
        world.save();
        world
    }

    pub fn start_leader(&mut self, random: &mut Rng) {
        let mut saved = self.saved.clone();
        for cache in saved.iter_mut().flat_map(|saved| saved.caches.values_mut()) {
            cache.servers.take_if(|_| self.sabotage == Some(Sabotage::ForgetServers));
            cache.parked.take_if(|_| self.sabotage == Some(Sabotage::ForgetParked));
        }
        (self.runs, self.deployment.is_staging) = (self.runs + 1, self.production.is_some());
        // No instance takes the leadership before the last holder's has lapsed.
        for old in &self.processes {
            old.core.store.lapse();
        }
        let leader =
            Process::start(self.runs, self.deployment, saved, &mut self.source, self.now, random);
        self.processes.insert(0, leader);
        self.hand_over_command();
    }

    pub fn end(&mut self, process: usize) {
        self.broker.extend(self.processes.remove(process).lent.into_values());
    }

    /// What the leader would save now.
    pub fn checkpoint(&self) -> Checkpoint {
        let leader = &self.processes[0];
        let mut checkpoint = Checkpoint::of(&leader.core.schedule).unwrap();
        if self.sabotage == Some(Sabotage::EagerCheckpoint) {
            checkpoint.bookmark = Arc::new(Bookmark::at(leader.position.clone(), self.now));
        }
        checkpoint
    }

    pub fn save(&mut self) {
        let rows = Encoder::default().encode_rows(&self.checkpoint());
        self.keep(stored::decode_rows(rows.main.as_bytes(), rows.tables.as_bytes()).unwrap());
    }

    fn keep(&mut self, checkpoint: Checkpoint) {
        self.processes[0].core.schedule.note_saved(self.saved.insert(checkpoint));
    }

    pub fn step(&mut self, step: Step, random: &mut Rng) -> Result<(), Broken> {
        let (index, cache, now) =
            (random.usize(..self.processes.len()), CacheId(random.usize(..2)), self.now);
        self.story.push((step, index));
        let (process, source) = (&mut self.processes[index], &mut self.source);
        let (schedule, never_pauses) =
            (&process.core.schedule, self.sabotage == Some(Sabotage::NoPause));
        let has_room = never_pauses
            || if step == Step::Replay {
                schedule.has_room_to_replay()
            } else {
                schedule.has_room()
            };
        match step {
            Step::Commit => source.committed += 1,
            // The stream follows its source even while reading is paused.
            Step::Read if has_room || !process.is_connected(source) => {
                process.read_next(source, now, random)
            }
            Step::Replay if has_room && !process.errand.is_empty() => process.errand_next(now),
            Step::Replay if has_room => process.replay_next(
                source,
                u64::from(self.sabotage == Some(Sabotage::ShortReplay)),
                now,
            ),
            Step::Apply => {
                let times = &mut source.applied[random.usize(..2)];
                times
                    .resize((times.len() + random.usize(1..4)).min(source.committed as usize), now);
            }
            Step::Poll => self.poll(index),
            Step::Look => {
                let mut look = self.caches[cache].look(process.core.schedule.settings.run, now);
                let identities = look.masters.values_mut().flatten();
                identities.for_each(|it| {
                    drop(it.stamp.take_if(|_| self.sabotage == Some(Sabotage::IgnoreStamps)))
                });
                process.tell(Input::Looked(cache, look), now)
            }
            Step::Wait => self.now = now + Duration::from_millis(random.u64(..500)),
            Step::LongWait => self.now = now + Duration::from_millis(random.u64(..6000)),
            Step::Serve | Step::ServeUnheard | Step::ServePart | Step::Refuse => {
                if let Some(command) = take_any(&mut process.sent, random) {
                    if matches!(step, Step::Serve | Step::ServeUnheard) {
                        self.readers.see(
                            &command,
                            process.core.schedule.settings.run,
                            source.committed,
                        );
                    }
                    let reply = self.serve(command, step, random);
                    self.processes[index].replies.push(reply);
                }
            }
            Step::Reply => {
                if let Some(Reply { input, tells, finishes }) =
                    take_any(&mut process.replies, random)
                {
                    process.tell(input, now);
                    process.looked_up.extend(tells);
                    let blindly =
                        finishes.iter().filter(|_| self.sabotage == Some(Sabotage::BlindClear));
                    blindly.for_each(|key| process.core.store.unmark(key));
                }
            }
            Step::BrokerUp => process.tell(Input::Broker(true), now),
            Step::BrokerDown => process.tell(Input::Broker(false), now),
            Step::Deliver => {
                if let Some(message) = take_any(&mut self.broker, random) {
                    self.deliveries += 1;
                    process.lent.insert(self.deliveries, message.clone());
                    process.tell(Input::Delivered(Delivery(self.deliveries), message), now);
                }
            }
            Step::Count if self.broker.is_empty() && process.lent.is_empty() => {
                process.tell(Input::BrokerEmpty, now)
            }
            // No process starts while healing, and the format would take half of the whole time.
            Step::Save if self.is_healing => self.keep(self.checkpoint()),
            Step::Save if index == 0 => self.save(),
            // Its save is refused, which is how it finds out.
            Step::Save => self.end(index),
            Step::Crash => {
                self.end(0);
                self.start_leader(random);
            }
            Step::Depose => self.start_leader(random),
            Step::SourceFailsOver => source.server += 1,
            Step::BinlogExpires => source.expired = random.u64(source.expired..=source.committed),
            Step::ReplicaIsRestored => self.restore_replica(random),
            Step::CacheSaves
            | Step::CacheRestarts
            | Step::CacheFailsOver
            | Step::Command
            | Step::UnloggedWrite
            | Step::CheckpointIsLost
            | Step::Staging => self.upset(step, cache, random),
            Step::BrokerLosesData => self.has_broker_lost_data |= self.broker.drain(..).count() > 0,
            Step::Read | Step::Replay | Step::Count => {}
        }
        self.end_command();
        for process in &mut self.processes {
            self.broker.append(&mut process.returned);
            self.recoveries.append(&mut process.recoveries);
        }
        checks::all(self)
    }

    fn poll(&mut self, process: usize) {
        let (process, source, now) = (&mut self.processes[process], &mut self.source, self.now);
        for (replica, times) in ReplicaId::each(&source.applied) {
            let offset = if self.sabotage == Some(Sabotage::NoGate) {
                source.committed
            } else {
                times.len() as u64
            };
            let at = ReplicaState::at(&source.name(), FilePosition::new("log.1", offset));
            let state = ReplicaState { executed: source.gtids(offset), ..at };
            process.tell(Input::Replica(replica, Some(vec![state])), now);
        }
        process.tick(now);
        source.shown = source.committed;
        let asked = process.clock(now);
        let state = PrimaryState { asked, readable_before: asked, ..PrimaryState::default() };
        process
            .tell(Input::Primary((process.position.server == source.name()).then_some(state)), now);
    }

    /// A restore shows only against what the replica was proved to have, and only if it is seen and
    /// saved before the replica has caught up.
    fn restore_replica(&mut self, random: &mut Rng) {
        let replica = random.usize(..2);
        let had = self.checkpoint().replicas.remove(&replica.to_string()).and_then(|it| it.had);
        let is_further = |had: &RequiredPosition, kept| match &had.gtids {
            Some(gtids) => !self.source.gtids(kept).contains(gtids),
            None => had.server == self.source.name() && had.at.offset > kept,
        };
        let kept = random.usize(..=self.source.applied[replica].len());
        if self.production.is_none() && had.is_some_and(|had| is_further(&had, kept as u64)) {
            self.source.applied[replica].truncate(kept);
            self.caches.iter_mut().for_each(|cache| drop(cache.paid.split_off(&(kept as u64 + 1))));
            self.poll(0);
            self.save();
        }
    }

    /// Lets everything work, after which nothing may be left.
    pub fn heal(&mut self, random: &mut Rng) -> Result<(), Broken> {
        (1..self.processes.len()).for_each(|_| self.end(1));
        if self.production.is_some() {
            self.switch_environment(random);
        }
        let committed = self.source.committed;
        self.source.applied.iter_mut().for_each(|times| times.resize(committed as usize, self.now));
        self.is_healing = true;
        for _ in 0..8 * committed + 50 {
            self.now = self.now + Duration::from_millis(1100);
            for step in [
                Step::BrokerUp,
                Step::Read,
                Step::Poll,
                Step::Look,
                Step::Look,
                Step::Count,
                Step::Save,
            ] {
                self.step(step, random)?;
            }
            while let Some(step) = self.reading_left() {
                self.step(step, random)?;
            }
            (0..self.broker.len()).try_for_each(|_| self.step(Step::Deliver, random))?;
            while !self.processes[0].sent.is_empty() || !self.processes[0].replies.is_empty() {
                self.step(Step::Serve, random)?;
                self.step(Step::Reply, random)?;
            }
            if checks::is_all_done(self) {
                self.is_healing = false;
                return Ok(());
            }
        }
        Err(Broken::Lost("work never ends, or is never done".into()))
    }

    fn reading_left(&self) -> Option<Step> {
        let leader = &self.processes[0];
        let (schedule, is_replaying) =
            (&leader.core.schedule, leader.replay.is_some() || !leader.errand.is_empty());
        (schedule.has_room() && leader.read() < self.source.committed)
            .then_some(Step::Read)
            .or((schedule.has_room_to_replay() && is_replaying).then_some(Step::Replay))
    }
}

fn take_any<T>(items: &mut Vec<T>, random: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(random.usize(..items.len())))
}
