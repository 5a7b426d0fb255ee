//! Notices when a cache may have got deleted keys back, and works out what it has lost.
//!
//! A server that takes a master's place brings a copy of that master's stamp, which says what had
//! been finished on it. With no stamp there is only an estimate: a failover can lose the deletes of
//! the last `replay_window`, and a restart all since the snapshot. So each look notes what is finished.

mod look;
mod master;
mod periods;
mod repeats;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::look::{Disk, Finished, Identity, Look, Masters, Stamp};
pub use self::master::Master;
use self::periods::Periods;
pub use self::repeats::{Repeat, Repeats, RulePurge};
use crate::base::time::Time;
use crate::model::frontier::Frontier;

/// The checkpoint has times in steps of ten seconds, so that it does not change with each look.
const STEP: u64 = 10_000_000;

/// What a cache's servers could bring back. It is saved with the checkpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerRecord {
    /// No earlier change was ever deleted here.
    pub began: Finished,
    /// By address.
    pub masters: BTreeMap<String, Master>,
    /// What the cache had gone back to, until all that it lost has been done again.
    pub recovering_from: Option<Finished>,
    /// One of several masters has lost keys, so a tag may be gone whose members are not.
    pub has_lost_a_shard: bool,
}

/// The process that looks.
#[derive(Clone, Copy)]
pub struct Stamper {
    pub deployment: u64,
    pub run: u32,
}

pub struct Restores {
    stamper: Stamper,
    window: Duration,
    /// `None` until the first look or the first owed work.
    pub record: Option<ServerRecord>,
    pub repeats: Repeats,
    periods: Periods,
    /// The cache's frontier at the last look. Work from before it is a repeat.
    frontier: Option<Frontier>,
    /// The generation in the last checkpoint that was saved. A stamp never has a later one, which
    /// the next process could give to other work.
    pub saved_generation: Option<u64>,
    /// The position in that checkpoint, from which any successor has gone on.
    pub saved_at: Option<Frontier>,
    /// Whether every master has said that it never evicts. `None` until all have answered.
    pub keeps_keys: Option<bool>,
    /// This process has seen the cache go back.
    pub has_seen_loss: bool,
}

impl ServerRecord {
    fn beginning_at(frontier: &Frontier) -> Self {
        let began = Finished { frontier: frontier.clone(), generation: 0 };
        Self { began, masters: BTreeMap::new(), recovering_from: None, has_lost_a_shard: false }
    }
}

impl Restores {
    pub fn new(stamper: Stamper, window: Duration) -> Self {
        let (record, repeats, periods, frontier, saved_generation) = Default::default();
        let (keeps_keys, has_seen_loss) = (None, false);
        Self {
            stamper,
            window,
            record,
            repeats,
            periods,
            frontier,
            saved_generation,
            saved_at: None,
            keeps_keys,
            has_seen_loss,
        }
    }

    /// Goes on from an earlier process, whose checkpoint is at `start`.
    pub fn recall(
        &mut self,
        mut record: Option<ServerRecord>,
        repeats: Repeats,
        start: &Frontier,
        now: Time,
    ) {
        // That process stopped before now, so its last window is no later than ours would be.
        let masters = record.iter().flat_map(|record| record.masters.values());
        if let Some(finished) = Finished::earliest(masters.map(|master| &master.after_failover)) {
            self.periods.begin(finished, now - self.window);
        }
        let recovering = record.iter_mut().flat_map(|record| &mut record.recovering_from);
        recovering.for_each(|from| from.frontier.lower_to(start));
        (self.record, self.saved_generation, self.repeats) =
            (record, Some(repeats.generation), repeats);
        // Its stamps may be after `start`, in a history that this process will draw anew.
        self.repeats.add_replay(start.clone(), now);
        (self.frontier, self.saved_at) = (Some(start.clone()), Some(start.clone()));
    }

    /// Something holds the cache's frontier at `low`.
    pub fn hold_back(&mut self, low: &Frontier, now: Time) {
        self.record.get_or_insert_with(|| ServerRecord::beginning_at(low));
        let frontier = self.frontier.get_or_insert_with(|| low.clone());
        if frontier.earlier(low) != *frontier {
            frontier.lower_to(low);
            self.repeats.add_replay(frontier.clone(), now);
        }
    }

    /// Returns what the cache has gone back to, if it may have.
    pub fn look(&mut self, look: &Look, frontier: Frontier, now: Time) -> Option<Finished> {
        let is_after_lost_checkpoint = self.shows_lost_checkpoint(look);
        self.hold_back(&frontier, now);
        self.repeats.forget_old(now);
        self.frontier = Some(frontier.clone());
        let mut record =
            self.record.take().unwrap_or_else(|| ServerRecord::beginning_at(&frontier));
        self.periods.begin(Finished { frontier, generation: self.repeats.generation }, now);

        let (masters, mut masters_now, mut losses) = (&look.masters, BTreeMap::new(), Vec::new());
        let is_gone = |address: &String| !masters.contains_key(address);
        // Those that answer may all be on the wrong side of a partition, and have been replaced.
        let is_certain = look.is_certain && 2 * masters.values().flatten().count() > masters.len();
        for (address, identity) in masters {
            let Some(identity) = identity else { continue };
            let same = record.masters.values().find(|master| master.id == identity.id);
            let replaced = (record.masters.iter())
                .filter(|(other, _)| same.is_none() && (*other == address || is_gone(other)));
            let replaced: Vec<_> = replaced.map(|(_, master)| master).collect();
            let loaded = replaced.iter().filter_map(|master| {
                master.loaded_by(identity, self.own_stamp(identity).is_some(), self.window, now)
            });
            let loaded = Finished::earliest(&Vec::from_iter(loaded));

            if !identity.is_empty {
                let estimates = replaced.iter().map(|master| &master.after_failover).chain(&loaded);
                match self.lost_by_stamp(identity, same.is_none()) {
                    Some(loss) => losses.push(loss),
                    None => losses.extend(estimates.cloned()),
                }
            }
            let has_restarted = |old: &&Master| old.is_older_than(identity, now);
            let is_emptied = |old: &&Master| identity.is_empty || has_restarted(old);
            let has_lost_keys = masters.len() > 1 && replaced.iter().any(is_emptied);

            let mut master = self.master(identity, same, loaded, &record.began, now);
            if let Some(same) = same.filter(|_| !is_certain) {
                master.after_failover = same.after_failover.clone();
            }
            // Among several masters that are gone, it has replaced the one that it used to follow.
            let knew = |old: &&Master| old.replicas.contains_key(address);
            let before =
                record.masters.get(address).or_else(|| replaced.iter().copied().find(knew));
            let known =
                before.map(|old| old.replicas_for(identity, address, now)).unwrap_or_default();
            master.replicas = master::replicas_of(identity, &known);
            masters_now.insert(address.clone(), master);
            record.has_lost_a_shard |= has_lost_keys;
        }

        // One that is gone is remembered until whoever took its place has answered.
        let is_pending = masters.values().all(Option::is_none)
            || masters.iter().any(|(at, it)| it.is_none() && !record.masters.contains_key(at));
        record.masters.retain(|address, _| is_pending || !is_gone(address));
        record.masters.extend(masters_now);
        if look.is_answering {
            self.keeps_keys = Some(masters.values().flatten().all(|identity| identity.keeps_keys));
        }
        losses.extend(is_after_lost_checkpoint.then_some(Finished::UNKNOWN));
        let losses: Vec<_> = losses.iter().map(|loss| self.repeats.lowered(loss)).collect();
        let loss = Finished::earliest(&losses);
        record.recovering_from = Finished::earliest(record.recovering_from.iter().chain(&loss));
        self.has_seen_loss |= loss.is_some();
        self.record = Some(record);
        loss
    }

    fn own_stamp<'a>(&self, identity: &'a Identity) -> Option<&'a Stamp> {
        identity.stamp.as_ref().filter(|stamp| stamp.deployment == self.stamper.deployment)
    }

    /// Whether the first stamp that this checkpoint finds here is another's, which has been lost.
    pub fn shows_lost_checkpoint(&self, look: &Look) -> bool {
        let mut known = self.record.iter().flat_map(|record| record.masters.values()).peekable();
        let (is_first, has_had_none) =
            (known.peek().is_none(), known.all(|it| it.stamped_since.is_none()));
        look.masters.values().flatten().any(|identity| {
            let is_foreign = identity.stamp.is_some() && self.own_stamp(identity).is_none();
            is_foreign && (is_first || (identity.is_stamp_late && has_had_none))
        })
    }

    /// What a server has gone back to, if its stamp tells.
    fn lost_by_stamp(&self, identity: &Identity, is_new: bool) -> Option<Finished> {
        let stamp = self.own_stamp(identity)?;
        let is_unheard = stamp.is_recovering && stamp.run != self.stamper.run;
        // Even the latest stamp does not show that a new server has the deletes that followed it.
        (is_new || identity.has_gone_back || identity.is_stamp_late || is_unheard).then(|| {
            let generation = stamp.finished.generation.min(self.saved_generation.unwrap_or(0));
            let mut lost = Finished { generation, frontier: stamp.finished.frontier.clone() };
            // A successor draws the next history for itself, and no place in it compares with ours.
            if let Some(saved) = self.saved_at.as_ref().filter(|_| stamp.run != self.stamper.run) {
                lost = self.repeats.lowered(&lost);
                lost.frontier.lower_to(saved);
            }
            lost
        })
    }

    /// `loaded` is what a new server has read from its disk, which holds that until it saves again.
    fn master(
        &self,
        identity: &Identity,
        same: Option<&Master>,
        loaded: Option<Finished>,
        began: &Finished,
        now: Time,
    ) -> Master {
        let before = |time| self.periods.finished_by(time - self.window).cloned();
        let after_failover = before(now).unwrap_or_else(|| began.clone());
        let after_restart = match (identity.disk, same) {
            (Disk::Unknown, _) => Some(Finished::UNKNOWN),
            (Disk::Log, _) => Some(after_failover.clone()),
            (disk, Some(same)) if disk == same.disk => Some(same.after_restart.clone()),
            // A snapshot from before this process started is at least newer than the last one.
            (Disk::Snapshot(begun), Some(same)) => {
                before(now - identity.clock.since(begun)).or(Some(same.after_restart.clone()))
            }
            (Disk::Snapshot(begun), None) => {
                loaded.or_else(|| before(now - identity.clock.since(begun)))
            }
        };
        let stamped_since = same.and_then(|same| same.stamped_since).unwrap_or(identity.clock);
        Master {
            id: identity.id.clone(),
            seen: identity.clock,
            seen_here: now,
            stamped_since: self.own_stamp(identity).map(|_| stamped_since),
            disk: identity.disk,
            after_failover,
            after_restart: after_restart.unwrap_or_else(|| began.clone()),
            replicas: BTreeMap::new(),
        }
    }

    pub fn recovering_from(&self) -> Option<&Finished> {
        self.record.as_ref()?.recovering_from.as_ref()
    }

    pub fn end_recovery(&mut self) {
        self.record.iter_mut().for_each(|record| record.recovering_from = None);
    }

    /// What to write on the masters after a look. There is none until a checkpoint has been saved,
    /// since a stamp with no checkpoint behind it means that one was lost.
    pub fn stamp(&self) -> Option<Stamp> {
        let now = Finished { frontier: self.frontier.clone()?, generation: self.saved_generation? };
        let Stamper { deployment, run } = self.stamper;
        let from = self.recovering_from();
        let finished = from.map_or(now.clone(), |from| from.earlier(&now));
        Some(Stamp { deployment, run, finished, is_recovering: from.is_some() })
    }

    pub fn has_lost_a_shard(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.has_lost_a_shard)
    }

    /// Whether a tag surely lists every member that is in the cache.
    pub fn keeps_tags(&self) -> bool {
        self.keeps_keys == Some(true) && !self.has_lost_a_shard()
    }

    /// The addresses of the replicas that have stopped following their masters.
    pub fn missing_replicas(&self) -> Vec<String> {
        let masters = self.record.iter().flat_map(|record| record.masters.values());
        let replicas = masters.flat_map(|master| &master.replicas);
        replicas.filter(|(_, follows)| !**follows).map(|(address, _)| address.clone()).collect()
    }

    pub fn to_save(&self) -> Option<ServerRecord> {
        let mut record = self.record.clone()?;
        let times = record.masters.values_mut().flat_map(|it| [&mut it.seen, &mut it.seen_here]);
        times.for_each(|time| time.0 -= time.0 % STEP);
        Some(record)
    }
}
