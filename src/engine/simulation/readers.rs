//! Simulated applications that fill a cache under claims. They are as slow as they like, and may die.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::checks::Broken;
use super::source;
use super::world::World;
use crate::base::time::Time;
use crate::model::ids::CacheId;
use crate::schedule::{Command, Delete, Pass};
use crate::store::tests::Client;

/// Both caches have the same keys, so the other's deletes void the same claims, and mostly come first.
const CACHE: CacheId = CacheId(1);
const TTL: Duration = Duration::from_secs(8);
const AT_ONCE: usize = 3;

#[derive(Default)]
pub struct Readers {
    all: Vec<Reader>,
    /// By change: its key holds the value from before it. With the run whose store had the claim, if
    /// the reader has died.
    old_values: BTreeMap<u64, Option<u32>>,
}

struct Reader {
    change: u64,
    /// The process whose store it has its claim from.
    run: u32,
    token: String,
    fills_before: Time,
    is_marked: bool,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Claimed,
    Loaded(Value),
    Filled(Value),
    /// It has learnt that its claim was void.
    Refused,
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    New,
    /// From a server that did not show the change yet.
    Lagging,
    /// From before the commit.
    Earlier,
    /// From before the commit, and a delete for that commit has been done since.
    Overtaken,
}

impl Readers {
    /// A cache has removed this key, though it may have left the rest of its command undone.
    pub fn see_removed(&mut self, cache: CacheId, key: &[u8]) {
        if cache == CACHE {
            self.old_values.retain(|&change, _| source::key_of(change).as_bytes() != key);
        }
    }

    /// A cache has done the whole of this command from the process `run`.
    pub fn see(&mut self, command: &Command, run: u32, committed: u64) {
        // A scan, or a last delete, may have been sent for something else before the commit.
        let Command::Delete(delete @ Delete { pass: Pass::First, .. }) = command else { return };
        let removes = |change: u64| {
            let mut keys = delete.actions.iter().flat_map(|actions| actions.targets());
            delete.ticket.cache == CACHE && keys.any(|key| key == source::key_of(change).as_bytes())
        };
        for reader in self.all.iter_mut().filter(|it| it.run == run && it.change <= committed) {
            if reader.stage == Stage::Loaded(Value::Earlier) && removes(reader.change) {
                reader.stage = Stage::Loaded(Value::Overtaken);
            }
        }
    }
}

impl World {
    /// Starts a reader, or has one take its next step.
    pub fn read_with_claim(&mut self, random: &mut Rng) -> Result<(), Broken> {
        let index = random.usize(..AT_ONCE);
        if index < self.readers.all.len() {
            return self.advance_reader(index, random);
        }
        let reader = self.claim(random);
        self.readers.all.extend(reader);
        Ok(())
    }

    fn advance_reader(&mut self, index: usize, random: &mut Rng) -> Result<(), Broken> {
        let reader = self.readers.all.swap_remove(index);
        let (key, old_values) = (source::key_of(reader.change), &mut self.readers.old_values);
        let stage = match reader.stage {
            Stage::Claimed => Stage::Loaded(self.load(&reader)),
            // Some are slow enough for both deletes to pass them.
            Stage::Loaded(_) if random.u8(..4) > 0 => reader.stage,
            Stage::Loaded(_) if self.now >= reader.fills_before => return Ok(()),
            Stage::Loaded(value) => {
                old_values.remove(&reader.change);
                old_values.extend((value != Value::New).then_some((reader.change, None)));
                Stage::Filled(value)
            }
            Stage::Filled(_) | Stage::Refused if random.u8(..4) == 0 => {
                old_values.entry(reader.change).and_modify(|run| *run = Some(reader.run));
                return Ok(());
            }
            Stage::Filled(value) => {
                match self
                    .ask(reader.run, &format!("md binsweep:claim:{key} C{}|", reader.token))
                    .as_str()
                {
                    "HD|" if value == Value::Overtaken => return Err(Broken::Overtaken(key)),
                    "HD|" => return Ok(()),
                    _ => Stage::Refused,
                }
            }
            Stage::Refused => {
                old_values.remove(&reader.change);
                return Ok(());
            }
        };
        self.readers.all.push(Reader { stage, ..reader });
        Ok(())
    }

    fn claim(&mut self, random: &mut Rng) -> Option<Reader> {
        let change = (self.source.committed + 2).saturating_sub(random.u64(..6)).max(1);
        let process = &self.processes[random.usize(..self.processes.len())];
        let (key, run) = (source::key_of(change), process.core.schedule.settings.run);
        let request =
            format!("ms binsweep:claim:{key} 1 ME T{} c|1|get mark:{key}|", TTL.as_secs());
        let reply = self.ask(run, &request);
        let (token, mark) = reply.strip_prefix("HD c")?.split_once('|')?;
        let (token, is_marked) = (token.into(), mark != "END|");
        Some(Reader {
            change,
            run,
            token,
            fills_before: self.now + TTL,
            is_marked,
            stage: Stage::Claimed,
        })
    }

    /// As old a value as the servers can give.
    fn load(&self, Reader { change, is_marked, .. }: &Reader) -> Value {
        let has_it = |applied: &Vec<Time>| applied.len() as u64 >= *change;
        match is_marked {
            _ if *change > self.source.committed => Value::Earlier,
            true if *change <= self.source.shown => Value::New,
            false if self.source.applied.iter().all(has_it) => Value::New,
            true | false => Value::Lagging,
        }
    }

    /// The reply is empty if that process has ended.
    fn ask(&self, run: u32, request: &str) -> String {
        let process = self.processes.iter().find(|it| it.core.schedule.settings.run == run);
        process.map_or(String::new(), |process| {
            process.core.store.set_time(process.clock(self.now));
            Client::new(&process.core.store).ask(request)
        })
    }

    /// Lets the readers end and their claims expire, after which no old value may be cached.
    pub fn heal_readers(&mut self, random: &mut Rng) -> Result<(), Broken> {
        while !self.readers.all.is_empty() {
            self.advance_reader(0, random)?;
        }
        self.now = self.now + 2 * TTL;
        self.heal(random)?;
        // A dead reader's last delete is lost with its store, or with the broker that it was parked in.
        let leader = self.processes[0].core.schedule.settings.run;
        let is_excused =
            |dead: Option<u32>| dead.is_some_and(|run| run != leader || self.has_broker_lost_data);
        let mut stale = self.readers.old_values.iter();
        match stale.find(|(change, dead)| **change <= self.source.committed && !is_excused(**dead))
        {
            Some((&change, _)) => Err(Broken::Stale(source::key_of(change))),
            None => Ok(()),
        }
    }
}
