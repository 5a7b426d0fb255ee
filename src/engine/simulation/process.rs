//! One simulated daemon: the real core, its streams, and the commands that are under way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::cache::{CACHES, WINDOW};
use super::source::{self, DELAY, Source};
use super::world::Sabotage;
use crate::base::time::Time;
use crate::engine::{Core, Event};
use crate::model::bookmark::Bookmark;
use crate::model::frontier::Frontier;
use crate::model::position::{History, Position};
use crate::model::work::{Batch, Work};
use crate::rules::Rules;
use crate::schedule::{
    CachePlace, Checkpoint, Command, ErrandInput, Input, Notice, ParkedWork, Pass, Schedule,
    ScheduledCache, Settings,
};
use crate::source::binlog::StreamEvent;
use crate::store::{Store, Voider};

pub const MEMORY: usize = 8 * 1024;

/// What a process's file says.
#[derive(Clone, Copy)]
pub struct Deployment {
    pub store_memory: u64,
    pub max_replica_wait: Duration,
    /// Its first cache is in another place.
    pub is_staging: bool,
    pub sabotage: Option<Sabotage>,
}

pub struct Process {
    pub core: Core,
    sabotage: Option<Sabotage>,
    /// Its clock is ahead of the world's by this.
    skew: Duration,
    /// Where its live stream stands.
    pub position: Position,
    /// Where the log ended when that stream connected, until it gets there.
    end_at_start: Option<u64>,
    /// Where its replay stands, while it has one.
    pub replay: Option<Frontier>,
    /// What its errand has yet to read.
    pub errand: VecDeque<Work>,
    /// Commands that no server has seen yet, and replies that have yet to arrive.
    pub sent: Vec<Command>,
    pub replies: Vec<Reply>,
    /// Messages that the broker has lent it, and those that it has given back.
    pub lent: BTreeMap<u64, ParkedWork>,
    pub returned: Vec<ParkedWork>,
    /// The changes whose keys a lookup has told it.
    pub looked_up: BTreeSet<u64>,
    /// The kinds of recovery that it has come to.
    pub recoveries: BTreeSet<&'static str>,
}

pub struct Reply {
    pub input: Input,
    /// The change whose keys it tells, if it is a lookup's.
    pub tells: Option<u64>,
    /// The keys that it confirms, if it is a second delete's.
    pub finishes: Vec<Vec<u8>>,
}

impl Process {
    pub fn start(
        run: u32,
        deployment: Deployment,
        checkpoint: Option<Checkpoint>,
        source: &mut Source,
        now: Time,
        random: &mut Rng,
    ) -> Self {
        let cache = |name: &str| ScheduledCache {
            name: name.into(),
            place: CachePlace {
                servers: format!("{name} {}", deployment.is_staging && name == CACHES[0]),
                keyspace: String::new(),
            },
            purge_interval: Duration::from_millis(200),
            replay_window: WINDOW,
        };
        let settings = Settings {
            delay: DELAY,
            late_delay: Duration::ZERO,
            max_replica_wait: deployment.max_replica_wait,
            memory: MEMORY,
            replicas: vec!["0".into(), "1".into()],
            caches: CACHES.map(cache).into(),
            is_for_one_errand: false,
            deployment: run.into(),
            queues: Some("queues".into()),
            run,
        };
        let skew = Duration::from_secs(random.u64(..3600));
        let saved = checkpoint.as_ref().map(|it| Position::clone(&it.bookmark.position));
        let (schedule, store) = (
            Schedule::new(settings, checkpoint, now + skew),
            Store::repeatable(deployment.store_memory),
        );
        let (sent, replies, lent, returned, looked_up, recoveries) = Default::default();
        let mut process = Self {
            core: Core::new(
                schedule,
                store.clone(),
                Vec::from_iter(
                    CACHES.iter().map(|_| Voider::new(store.clone(), String::new()).into()),
                ),
            ),
            sabotage: deployment.sabotage,
            skew,
            position: saved.unwrap_or_else(|| {
                source.position(History { id: run, number: 0 }, source.committed)
            }),
            end_at_start: None,
            replay: None,
            errand: VecDeque::new(),
            sent,
            replies,
            lent,
            returned,
            looked_up,
            recoveries,
        };
        process.connect(source, now, random);
        process
    }

    pub fn clock(&self, now: Time) -> Time {
        now + self.skew
    }

    pub fn read(&self) -> u64 {
        self.position.at.offset
    }

    pub fn is_connected(&self, source: &Source) -> bool {
        self.position.server == source.name() && source.find(&self.position).is_some()
    }

    fn connect(&mut self, source: &mut Source, now: Time, random: &mut Rng) {
        let (has_gap, new_history) =
            (source.find(&self.position).is_none(), !self.is_connected(source));
        let next = History { id: random.u32(..), number: self.position.history.number + 1 };
        let history = if new_history { next } else { self.position.history };
        self.position =
            source.position(history, if has_gap { source.committed } else { self.read() });
        self.end_at_start = Some(source.committed);
        let end = source.position(history, source.committed).required();
        let gap = has_gap.then(|| Work {
            has_unlogged_cause: true,
            ..source::gap(end.clone(), self.clock(now))
        });
        if has_gap {
            source.skipped_to = source.committed;
            self.recoveries.insert("gap");
        }
        self.hear(
            Event::Stream(StreamEvent::Connected {
                end,
                new_history,
                rules: Rules::default(),
                offset: Default::default(),
            }),
            now,
        );
        self.send_batch(gap, now);
    }

    /// Connects again if it must, and otherwise reads one change if there is one.
    pub fn read_next(&mut self, source: &mut Source, now: Time, random: &mut Rng) {
        if !self.is_connected(source) {
            self.connect(source, now, random);
        } else if self.read() < source.committed {
            self.position = source.position(self.position.history, self.read() + 1);
            self.send_batch(
                Some(source::work(self.read(), self.position.required(), self.clock(now))),
                now,
            );
        }
    }

    pub fn send_batch(&mut self, work: Option<Work>, now: Time) {
        let read = self.read();
        let caught_up =
            self.end_at_start.take_if(|end| *end == read).map(|_| self.position.required());
        let bookmark = Arc::new(Bookmark::at(self.position.clone(), self.clock(now)));
        let batch = Batch::at(bookmark, work, caught_up);
        self.hear(Event::Stream(StreamEvent::Batch(batch.into())), now);
    }

    /// Has its replay read the next change, or the one after so many `skipped`, or finish.
    pub fn replay_next(&mut self, source: &Source, skipped: u64, now: Time) {
        let read = match self.replay.take() {
            Some(Frontier::At { position, .. }) => source.find(&position),
            Some(_) => None,
            None => return,
        };
        let (has_gap, change) =
            (read.is_none(), read.map_or(source.committed, |read| read + skipped + 1));
        if change > source.committed {
            return self.hear(Event::Replay(StreamEvent::Finished), now);
        }
        // A replay draws a history of its own.
        let (position, clock) =
            (source.position(History { id: 7, number: 0 }, change), self.clock(now));
        self.replay = Some(Frontier::at(position.clone()));
        let required = position.required();
        let work = Some(if has_gap {
            source::gap(required, clock)
        } else {
            source::work(change, required, clock)
        });
        let bookmark = Arc::new(Bookmark::at(position, clock));
        let batch = Batch::at(bookmark, work, None);
        self.hear(Event::Replay(StreamEvent::Batch(batch.into())), now);
    }

    pub fn errand_next(&mut self, now: Time) {
        if let Some(work) = self.errand.pop_front() {
            self.tell(Input::Errand(ErrandInput::Work(work.into())), now);
        }
        if self.errand.is_empty() {
            self.tell(Input::Errand(ErrandInput::AllRead), now);
        }
    }

    pub fn tell(&mut self, input: Input, now: Time) {
        self.hear(Event::Input(input), now);
    }

    pub fn tick(&mut self, now: Time) {
        if self.sabotage != Some(Sabotage::NoLastDelete) {
            self.hear(Event::Tick, now);
        }
    }

    /// Stands in for a cache's client. Any time may pass between this and the command itself.
    fn void_claims(&self, command: &Command, now: Time) {
        let (voiders, now) = (&self.core.voiders, self.clock(now));
        match (command, self.sabotage) {
            (Command::Delete(it), Some(Sabotage::NoFirstVoid)) if it.pass == Pass::First => {}
            (Command::Delete(it), Some(Sabotage::NoSecondVoid)) if it.pass == Pass::Second => {}
            (Command::Scan(_), Some(Sabotage::NoScanVoid)) => {}
            (Command::Delete(it), _) => voiders[it.ticket.cache].before_actions(&it.actions, now),
            (Command::Scan(scan), _) => voiders[scan.cache].before_scan(&scan.rules, now),
            _ => {}
        }
    }

    /// Stands in for the driver.
    fn hear(&mut self, event: Event, now: Time) {
        self.core.store.set_time(self.clock(now));
        let effects = self.core.step(event, self.clock(now));
        for command in effects.commands {
            self.void_claims(&command, now);
            match command {
                Command::Release { delivery, done } => {
                    self.returned.extend(self.lent.remove(&delivery.0).filter(|_| !done))
                }
                Command::Replay { from, .. } => {
                    self.recoveries
                        .extend((!matches!(from, Frontier::At { .. })).then_some("unknown"));
                    self.replay = Some(from);
                }
                command => self.sent.push(command),
            }
        }
        self.recoveries.extend(effects.news.notices.iter().map(|notice| match notice {
            Notice::LeftOut(_) => "left out",
            Notice::GoneBack(_) => "gone back",
            Notice::Returned(_) => "returned",
            Notice::Restored { .. } => "restored",
            Notice::QueuesChanged => "moved",
            Notice::CacheAbsent(_) => "absent",
            Notice::ParkedLost => "lost",
            Notice::CatchingUp => "new rule",
            Notice::Deferred => "deferred",
            Notice::ParkedStranded => "stranded",
            Notice::Unknown(unknown) => unknown.reason.describe().0,
        }));
    }
}
