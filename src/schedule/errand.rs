//! The work that `binsweep purge` or `binsweep replay` has asked for, and waits for.
//!
//! Its batches are owed like any others. This only keeps track of which they are.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::Schedule;
use super::cache::purges::PurgeOrigin;
use super::source::frontiers::Scope;
use crate::model::actions::Purge;
use crate::model::frontier::Frontier;
use crate::model::ids::{BatchId, CacheId};
use crate::model::reason::Reason;
use crate::model::work::Work;

/// What an errand does to which caches.
#[derive(Clone, Debug)]
pub struct Outline {
    pub caches: Arc<[CacheId]>,
    /// Where its replay starts, if it is one.
    pub from: Option<Frontier>,
}

#[derive(Debug)]
pub enum ErrandInput {
    /// There is one errand at a time.
    Began(Outline),
    Work(Box<Work>),
    AllRead,
    /// Nobody waits for it any more. Its deletes stay owed, and its purges do not.
    Ended,
    /// A command has done this while there was no leader.
    DoneElsewhere(Outline, Vec<Purge>),
}

pub struct Errand {
    outline: Outline,
    /// From the oldest that still has a debt on.
    batches: VecDeque<BatchId>,
    /// Once all is read: the first batch after its own.
    end: Option<BatchId>,
    /// Each rule with a reason why some of its keys are unknown, and whether a purge takes them.
    /// The text is the first such cause.
    pub unknown: BTreeMap<(Arc<str>, Reason, bool), String>,
}

impl Errand {
    pub(super) fn owns(&self, batch: BatchId) -> bool {
        self.batches.binary_search(&batch).is_ok()
    }

    pub(super) fn is_due(&self, due: BatchId) -> bool {
        self.end.is_some_and(|end| end <= due)
    }

    pub(super) fn hear_of(&mut self, work: &Work) {
        for it in &work.unknown {
            self.unknown
                .entry((it.rule.clone(), it.reason, it.purged))
                .or_insert_with(|| it.cause());
        }
    }
}

impl Schedule {
    pub(super) fn hear_errand(&mut self, input: ErrandInput) {
        match input {
            ErrandInput::Began(outline) => {
                self.hear_errand(ErrandInput::Ended);
                let (batches, end, unknown) = Default::default();
                self.errand = Some(Errand { outline, batches, end, unknown });
            }
            ErrandInput::Work(work) => self.owe_for_errand(*work),
            ErrandInput::AllRead => {
                self.errand.iter_mut().for_each(|it| it.end = Some(self.source.ledger.next()))
            }
            ErrandInput::Ended => {
                self.caches.iter_mut().for_each(|cache| cache.purges.forget_errand());
                self.errand = None
            }
            ErrandInput::DoneElsewhere(outline, purges) => self.remember(outline, &purges),
        }
    }

    fn owe_for_errand(&mut self, mut work: Work) {
        let Some(mut errand) = self.errand.take() else { return };
        let before = errand.outline.from.clone().or(self.source.stream.frontier());
        self.source.stream.adopt(&mut work.required);
        errand.hear_of(&work);
        while errand.batches.front().is_some_and(|&batch| self.source.ledger.debts(batch) == 0) {
            errand.batches.pop_front();
        }
        if work.concerns_a_cache() {
            let work = Work { committed: self.turn.now, ..work };
            let before = before.unwrap_or(Frontier::Unknown);
            errand.batches.push_back(self.owe(work, &before, PurgeOrigin::Errand, true));
        }
        self.errand = Some(errand);
    }

    /// Makes it a repeat. If the cache has gone back already, it may have been undone already.
    fn remember(&mut self, Outline { caches, from }: Outline, purges: &[Purge]) {
        let (source, now) = (&mut self.source, self.turn.now);
        for &id in caches.iter() {
            let cache = &mut self.caches[id];
            let purges = purges
                .iter()
                .filter(|it| it.caches.contains(&id))
                .map(|it| (it.rule.clone(), BTreeSet::clone(&it.patterns)));
            if cache.restores.has_seen_loss {
                let read = source.stream.frontier().unwrap_or(Frontier::Unknown);
                purges.for_each(|purge| cache.repeat(purge, &read, source, now));
                from.iter().for_each(|from| source.request_replay(from, Scope::One(id), now));
            } else {
                purges.for_each(|purge| cache.restores.repeats.add_purge(purge, now));
                from.iter().for_each(|from| cache.restores.hold_back(from, now));
            }
        }
    }

    /// Whether some of a replay's work waits in the broker, or must be read again. All such work
    /// holds the frontier where the replay began, and other work seldom holds it that far back.
    pub fn is_errand_parked(&self) -> bool {
        let Some(Outline { caches, from: Some(from) }) = self.errand.as_ref().map(|it| &it.outline)
        else {
            return false;
        };
        caches.iter().any(|&cache| {
            let unread = self.source.replays.unread().filter(|it| it.hold.scope().includes(cache));
            let mut held = unread
                .map(|it| it.hold.frontier().clone())
                .chain(self.parking.outstanding[cache].from());
            held.any(|at| at.earlier(from) == at)
        })
    }

    /// Whether each of the errand's caches has confirmed all of it.
    pub fn is_errand_done(&self) -> bool {
        let Self { source, caches, errand: Some(errand), .. } = self else { return false };
        errand.is_due(source.due)
            && errand.batches.iter().all(|&batch| source.ledger.debts(batch) == 0)
            && errand.outline.caches.iter().all(|&cache| !caches[cache].purges.is_asked_for())
 && !self.is_errand_parked()
            // Nobody else would make up for a failover that has come meanwhile.
            && (!self.settings.is_for_one_errand || self.is_idle())
    }
}
