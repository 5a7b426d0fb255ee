//! The schedule's part for one source: which batches wait for its servers, which are settled, and
//! how far back each cache would have to be replayed.

pub mod edits;
pub mod frontiers;
mod gate;
pub mod lasting;
mod ledger;
pub mod lookups;
mod replays;
mod stream;
pub mod used_rules;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::edits::{Edits, RuleSet};
use self::frontiers::{Frontiers, Hold, Scope};
use self::gate::Gate;
use self::lasting::LastingProblems;
use self::ledger::Ledger;
use self::lookups::Lookups;
use self::replays::Replays;
use self::stream::StreamProgress;
use self::used_rules::UsedRules;
use super::checkpoint::GatePlace;
use super::{Command, MarkChange, Notice, Settings, Turn};
use crate::base::time::Time;
use crate::model::frontier::Frontier;
use crate::model::ids::{BatchId, CacheId};
use crate::model::position::RequiredPosition;
use crate::model::witness::Witness;
use crate::model::work::{Batch, Work};

/// What this process began with.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Checkpoint,
    First,
    /// It had no checkpoint, and a stamp has shown that there once was one.
    LostCheckpoint,
}

pub struct SourceSchedule {
    pub start: Start,
    pub stream: StreamProgress,
    pub ledger: Ledger,
    pub gate: Gate,
    delay: Duration,
    /// Batches that have passed the gate: the last of each group, and the end of its delay.
    delays: VecDeque<(BatchId, Time)>,
    /// The gate and the delay of every batch before this one have passed.
    pub due: BatchId,
    /// The store may lack marks until every batch before this one is due.
    unsure_before: BatchId,
    /// Work that was settled before it was due, so that a restart would not mark its keys again:
    /// its newest batch, and what it all waits for.
    settled_early: Option<(BatchId, GatePlace)>,
    pub frontiers: Frontiers,
    pub lookups: Lookups,
    pub replays: Replays,
    pub used_rules: UsedRules,
    pub edits: Edits,
    pub witness: Witness,
    pub lasting: LastingProblems,
}

impl SourceSchedule {
    pub fn new(settings: &Settings, now: Time) -> Self {
        Self {
            start: Start::First,
            stream: StreamProgress::new(now),
            ledger: Ledger::default(),
            gate: Gate::new(settings),
            delay: settings.delay,
            delays: VecDeque::new(),
            due: BatchId::default(),
            unsure_before: BatchId::default(),
            settled_early: None,
            frontiers: Frontiers::new(settings.caches.len()),
            lookups: Lookups::default(),
            replays: Replays::default(),
            used_rules: UsedRules::default(),
            edits: Edits::default(),
            witness: Witness::default(),
            lasting: LastingProblems::default(),
        }
    }

    pub fn connected(
        &mut self,
        end: RequiredPosition,
        new_history: bool,
        rules: RuleSet,
        turn: &mut Turn,
    ) {
        let (StreamProgress { latest, reached, .. }, now) = (&self.stream, turn.now);
        let read = latest.as_deref().map(|held| [held, reached.as_deref().unwrap_or(held)]);
        for (from, catch_up) in self.edits.switch(&self.used_rules.running, &rules, read, now) {
            self.replays.catch_up(&from, catch_up, &mut self.frontiers, now);
            turn.notice(Notice::CatchingUp);
        }
        let place = self.stream.reached.as_ref().map(|bookmark| bookmark.position.clone());
        self.used_rules.switch_to(rules.saved(), self.ledger.next(), place);
        self.stream.caught_up.take_if(|_| new_history);
        self.gate.follow(Arc::new(end), new_history, now);
    }

    /// Reading has got to the end of `batch`, whose work has been owed.
    pub fn reach(&mut self, batch: Batch, now: Time) {
        self.edits.note_place(&batch.bookmark, now);
        self.ledger.reach(batch.bookmark.clone());
        self.stream.reach(batch, self.ledger.next());
    }

    /// Numbers a batch and lines it up at the gate. A replica that lacks this batch but none before
    /// it has everything before `from`.
    pub fn open(
        &mut self,
        required: Arc<RequiredPosition>,
        from: Frontier,
        debts: u32,
        is_crowded: bool,
        now: Time,
    ) -> BatchId {
        let batch = self.ledger.open(debts);
        self.gate.push(batch, required, from, is_crowded, now);
        batch
    }

    /// Numbers a batch that asks nothing of any server. It is due with the one before it.
    pub fn open_ungated(&mut self, debts: u32) -> BatchId {
        let batch = self.ledger.open(debts);
        match self.gate.last_waiting().or(self.delays.back_mut().map(|(last, _)| last)) {
            Some(last) => *last = batch,
            None => self.due = batch.next(),
        }
        batch
    }

    /// A batch for work whose marks were lost. The store is unsure until it is due.
    pub fn open_unmarked(&mut self, place: GatePlace, now: Time) -> BatchId {
        let batch = self.open(place.required.clone().into(), place.from.clone(), 0, false, now);
        self.unsure_before = batch.next();
        self.note_settled_early(batch, place);
        batch
    }

    pub fn note_settled_early(&mut self, batch: BatchId, place: GatePlace) {
        match self.settled_early.as_mut().filter(|(newest, _)| *newest >= self.due) {
            Some((newest, all)) => {
                // A position from an earlier history must not take the place of a later one.
                if batch >= *newest || place.required.history == all.required.history {
                    all.required.extend(&place.required);
                }
                *newest = batch.max(*newest);
                all.from.lower_to(&place.from);
            }
            None => self.settled_early = Some((batch, place)),
        }
    }

    /// A replay will stand in for what `batch` is owed after the gate. Its marks stay until then.
    pub fn defer(
        &mut self,
        batch: BatchId,
        required: &RequiredPosition,
        hold: &Hold,
        committed: Time,
    ) {
        self.note_settled_early(
            batch,
            GatePlace { required: required.clone(), from: hold.frontier().clone() },
        );
        self.replays.defer(batch, hold.frontier(), committed, &mut self.frontiers);
    }

    pub fn settled_early(&self) -> Option<&GatePlace> {
        self.settled_early
            .as_ref()
            .filter(|(newest, _)| *newest >= self.due)
            .map(|(_, place)| place)
    }

    /// Lets through what every server has, and makes due what has also waited for the delay.
    pub fn pass_gate(&mut self, turn: &mut Turn) {
        let passage = self.gate.advance(&mut self.frontiers, turn);
        self.delays.extend(passage.last.map(|last| (last, turn.now + self.delay)));
        for returned in passage.returned {
            let mut from = returned.hold.frontier().clone();
            self.stream.frontier().inspect(|read| from.lower_to(read));
            // The replica may still lack the last few changes, whose marks were cleared without it.
            // If it stalls again before those, the next replay must start where this one does.
            let required = RequiredPosition::clone(&returned.newest);
            self.open_unmarked(GatePlace { required, from: from.clone() }, turn.now);
            self.request_replay(&from, Scope::All, turn.now);
            turn.notice(Notice::Returned(returned.replica));
        }
        while let Some(&(last, _)) = self.delays.front().filter(|(_, end)| *end <= turn.now) {
            self.delays.pop_front();
            let settled =
                (self.due.0..=last.0).map(BatchId).filter(|&it| self.ledger.debts(it) == 0);
            turn.marks.extend(settled.map(|batch| MarkChange::Clear { batch }));
            self.due = last.next();
        }
    }

    /// When a batch is or will be due. `None` while it is at the gate.
    pub fn due_at(&self, batch: BatchId) -> Option<Time> {
        let delayed = || self.delays.iter().find(|(last, _)| batch <= *last).map(|&(_, end)| end);
        if batch < self.due { Some(Time(0)) } else { delayed() }
    }

    /// When the next delay ends.
    pub fn next_due(&self) -> Option<Time> {
        self.delays.front().map(|&(_, end)| end)
    }

    /// One of the batch's debts is paid, or something durable has taken it over.
    pub fn pay(&mut self, batch: BatchId, turn: &mut Turn) {
        let due =
            self.ledger.pay(batch).into_iter().flatten().filter(|&settled| settled < self.due);
        turn.marks.extend(due.map(|batch| MarkChange::Clear { batch }));
    }

    pub fn frontier(&self, cache: CacheId) -> Option<Frontier> {
        Some(self.frontiers.of(cache, self.stream.frontier()?))
    }

    pub fn request_replay(&mut self, from: &Frontier, scope: Scope, owed_since: Time) {
        self.replays.request(from, scope, &mut self.frontiers, owed_since);
    }

    /// Fits a replay's work to the present, and returns the place before it. `None` if nothing is left.
    pub fn take_replayed(&mut self, work: &mut Work, now: Time) -> Option<Frontier> {
        let hold = &self.replays.reading()?.hold;
        if let Scope::One(cache) = hold.scope() {
            work.keep_to(&[cache]);
        }
        self.stream.adopt(&mut work.required);
        self.lasting.suspect_all(&work.unknown, now);
        work.concerns_a_cache().then(|| hold.frontier().clone())
    }

    pub fn advance_replays(&mut self, turn: &mut Turn) {
        self.replays.forget_settled(&self.ledger);
        if self.replays.take_up_deferred(self.due, &mut self.frontiers, turn.now) {
            turn.notice(Notice::Deferred);
        }
        if let Some(replay) = self.replays.start_next() {
            let (from, catch_up) = (replay.hold.frontier().clone(), replay.catch_up.as_ref());
            let latest = || Some(self.stream.latest.as_ref()?.notes.for_replay());
            let notes =
                catch_up.and_then(|it| it.notes.clone()).or_else(latest).unwrap_or_default();
            let only = catch_up.map(|it| it.rules.clone());
            turn.order(Command::Replay { from, notes, rules: self.used_rules.all.clone(), only });
        }
        if self.replays.owed().next().is_none() && !self.gate.has_left_out_any() {
            self.used_rules.forget_retired(&self.ledger);
        }
    }

    pub fn is_unsure(&self) -> bool {
        self.stream.first_live.is_none_or(|end| self.lookups.lack_marks_before(end))
            || self.due < self.unsure_before
    }

    /// Whether every batch so far is settled.
    pub fn is_settled(&self) -> bool {
        self.ledger.is_settled_before(self.ledger.next())
    }

    pub fn bytes(&self) -> usize {
        self.ledger.bytes() + self.gate.bytes() + self.lookups.bytes() + self.stream.held_bytes
    }
}
