//! Owed replays. One is read at a time, and each is owed until all that it has read is settled.

use std::collections::VecDeque;

use super::edits::CatchUp;
use super::frontiers::{Frontiers, Hold, Scope};
use super::ledger::Ledger;
use crate::base::time::Time;
use crate::model::frontier::Frontier;
use crate::model::ids::{BatchId, CacheId};

pub struct Replay {
    /// It says where the replay starts, and for which caches.
    pub hold: Hold,
    pub owed_since: Time,
    /// With `Some`, it is only for some new rules.
    pub catch_up: Option<CatchUp>,
}

#[derive(Default)]
pub struct Replays {
    waiting: VecDeque<Replay>,
    reading: Option<Replay>,
    /// Those that have been read, each with the first batch that came after it.
    settling: Vec<(BatchId, Replay)>,
    /// One that stands in for second deletes. It starts when the oldest of their batches is due.
    deferred: Option<(BatchId, Replay)>,
}

impl Replays {
    pub fn request(
        &mut self,
        from: &Frontier,
        scope: Scope,
        frontiers: &mut Frontiers,
        owed_since: Time,
    ) {
        // A replay from an unknown place only purges, so it cannot stand in for one that reads.
        let can_join = |waiting: &&mut Replay| {
            let own = waiting.hold.frontier();
            waiting.catch_up.is_none()
                && waiting.hold.scope() == scope
                && (own == from || own.earlier(from) != Frontier::Unknown)
        };
        match self.waiting.iter_mut().find(can_join) {
            Some(waiting) => frontiers.lower(&mut waiting.hold, from),
            None => self.waiting.push_back(Replay {
                hold: frontiers.hold(from, scope),
                owed_since,
                catch_up: None,
            }),
        }
    }

    pub fn catch_up(
        &mut self,
        from: &Frontier,
        catch_up: CatchUp,
        frontiers: &mut Frontiers,
        owed_since: Time,
    ) {
        let hold = frontiers.hold(from, Scope::All);
        self.waiting.push_back(Replay { hold, owed_since, catch_up: Some(catch_up) });
    }

    pub fn defer(
        &mut self,
        batch: BatchId,
        from: &Frontier,
        committed: Time,
        frontiers: &mut Frontiers,
    ) {
        let (first, replay) = self.deferred.get_or_insert_with(|| {
            (
                batch,
                Replay {
                    hold: frontiers.hold(from, Scope::All),
                    owed_since: committed,
                    catch_up: None,
                },
            )
        });
        (*first, replay.owed_since) = (batch.min(*first), committed.min(replay.owed_since));
        frontiers.lower(&mut replay.hold, from);
    }

    /// Returns whether the deferred one has now been requested.
    pub fn take_up_deferred(&mut self, due: BatchId, frontiers: &mut Frontiers, now: Time) -> bool {
        let deferred = self.deferred.take_if(|(first, _)| *first < due);
        deferred
            .map(|(_, replay)| self.request(replay.hold.frontier(), Scope::All, frontiers, now))
            .is_some()
    }

    /// When the oldest change was committed whose second delete is deferred.
    pub fn oldest_deferred(&self) -> Option<Time> {
        self.deferred.as_ref().map(|(_, replay)| replay.owed_since)
    }

    /// The next replay, if one is waiting and none is being read.
    pub fn start_next(&mut self) -> Option<&Replay> {
        if self.reading.is_some() {
            return None;
        }
        Some(self.reading.insert(self.waiting.pop_front()?))
    }

    pub fn reading(&self) -> Option<&Replay> {
        self.reading.as_ref()
    }

    /// All that the replay has read is in batches before `next`.
    pub fn end_reading(&mut self, next: BatchId) {
        self.settling.extend(self.reading.take().map(|replay| (next, replay)));
    }

    pub fn forget_settled(&mut self, ledger: &Ledger) {
        self.settling.retain(|(end, _)| !ledger.is_settled_before(*end));
    }

    pub fn owed(&self) -> impl Iterator<Item = &Replay> {
        let waiting_for_batches = self.settling.iter().chain(&self.deferred);
        waiting_for_batches.map(|(_, replay)| replay).chain(&self.reading).chain(&self.waiting)
    }

    pub fn unread(&self) -> impl Iterator<Item = &Replay> {
        self.reading.iter().chain(&self.waiting)
    }

    /// Since when a cache has waited for deletes that a replay has yet to find.
    pub fn unread_since(&self, cache: CacheId) -> Option<Time> {
        self.unread()
            .filter(|it| it.hold.scope().includes(cache))
            .map(|replay| replay.owed_since)
            .min()
    }
}
