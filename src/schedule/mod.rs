//! What is owed to each cache, and when. No I/O: an input and the time go in, and commands come out.
//!
//! This file is the life of a change, from top to bottom:
//!
//! 1. `read` takes a batch from the stream, and `owe` marks its keys, gives each cache a *debt* and
//!    lines the batch up at the gate.
//! 2. `advance` sends the first deletes at once. When the gate and the delay have passed, the batch is
//!    *due*, and `advance` sends the second deletes and starts the scans of its purges.
//! 3. `deleted` hears each reply. Only a reply pays a debt. One that keeps failing is parked in the
//!    broker, which then stands in for the cache.
//! 4. When a batch has no debt left it is *settled*: its marks are cleared, and the checkpoint may
//!    pass it.
//! 5. If a cache, a replica or the broker may have undone some of this, a replay reads the binlog
//!    again from the cache's *frontier*, and what it finds goes back to step 1.
//!
//! `source` has what belongs to the source, `cache` what belongs to one cache, and `parking` what
//! belongs to the broker. `room` keeps all of it within the memory limit.

mod absent;
mod cache;
pub mod checkpoint;
mod errand;
mod messages;
mod owed;
mod parking;
mod report;
mod room;
mod source;
mod under_way;

use std::sync::Arc;

use self::absent::AbsentCaches;
use self::cache::debt::Debt;
pub use self::cache::purges::Scan;
use self::cache::purges::{PurgeOrigin, PurgeRequest};
pub use self::cache::restores::{Disk, Finished, Identity, Look, Masters, Stamp};
use self::cache::{CacheQueue, Deleted};
pub use self::checkpoint::Checkpoint;
use self::checkpoint::GatePlace;
use self::errand::Errand;
pub use self::errand::{ErrandInput, Outline};
pub use self::messages::{
    CachePlace, Command, Delete, DeleteOutcome, DeleteTicket, Delivery, Flow, Input, LookupTicket,
    MarkChange, Notice, ParkTicket, Pass, ScheduledCache, Settings, Turn,
};
pub use self::owed::{Owed, OwedWork, Wait};
pub use self::parking::{Gated, ParkedWork};
use self::parking::{Parking, Parts};
pub use self::report::{CacheReport, Report};
use self::source::SourceSchedule;
pub use self::source::edits::RuleSet;
use self::source::frontiers::Scope;
pub use self::source::lookups::Found;
pub use self::source::used_rules::SavedRules;
use crate::base::time::Time;
use crate::model::actions::Actions;
use crate::model::frontier::Frontier;
use crate::model::ids::{BatchId, CacheId};
use crate::model::position::RequiredPosition;
use crate::model::problem::{Dismissals, Problem};
use crate::model::work::{Batch, Work};

pub struct Schedule {
    pub settings: Settings,
    source: SourceSchedule,
    caches: Vec<CacheQueue>,
    absent: AbsentCaches,
    parking: Parking,
    pub errand: Option<Errand>,
    /// The time of the step that is being taken, and what it has ordered so far.
    turn: Turn,
}

impl Schedule {
    pub fn new(mut settings: Settings, checkpoint: Option<Checkpoint>, now: Time) -> Self {
        settings.deployment =
            checkpoint.as_ref().and_then(|it| it.deployment).unwrap_or(settings.deployment);
        let caches = CacheId::each(&settings.caches).map(|(id, _)| CacheQueue::new(id, &settings));
        let mut schedule = Self {
            source: SourceSchedule::new(&settings, now),
            caches: caches.collect(),
            absent: AbsentCaches::default(),
            parking: Parking::new(&settings, now),
            errand: None,
            turn: Turn::at(now),
            settings,
        };
        if let Some(checkpoint) = checkpoint {
            checkpoint.restore(&mut schedule);
        }
        schedule
    }

    /// Hears one input, and returns all that follows from it. `Input::TimePassed` must come by
    /// `next_deadline`, and a few times a second anyway.
    pub fn step(&mut self, input: Input, now: Time) -> Turn {
        self.turn.now = now;
        let Self { source, caches, parking, turn, .. } = self;
        match input {
            Input::Connected { end, new_history, rules } => {
                source.connected(end, new_history, rules, turn)
            }
            Input::Read(batch) => self.read(*batch),
            Input::Warned(problem) => source.lasting.warn(problem),
            Input::Witnessed(witness) => source.witness = witness,
            Input::Primary(state) => source.gate.hear_primary(state),
            Input::Replica(replica, states) => source.gate.hear_replica(replica, states),
            Input::Unlisted(is_any) => caches.iter_mut().for_each(|it| it.late.set_wanted(is_any)),
            Input::LookedUp(ticket, found) => self.looked_up(ticket, found),
            Input::Deleted(ticket, outcome) => self.deleted(ticket, outcome),
            Input::Scanned { cache, failed } => caches[cache].scanned(&failed, now),
            Input::Broker(is_up) => parking.hear_of_broker(is_up, now),
            Input::Parked { ticket, confirmed } => {
                parking.parked(ticket, confirmed, Parts { source, caches, turn })
            }
            Input::Delivered(delivery, message) => {
                parking.deliver(delivery, message, Parts { source, caches, turn })
            }
            Input::BrokerEmpty => parking.replay_what_is_lost(source, turn),
            Input::Looked(cache, look) => self.looked(cache, look),
            Input::Replayed(work) => self.replayed(*work),
            Input::ReplayEnded => source.replays.end_reading(source.ledger.next()),
            Input::Errand(input) => self.hear_errand(input),
            Input::ClaimsEnded(due) => self.owe_last_deletes(due),
            Input::TimePassed => {}
        }
        self.advance();
        std::mem::replace(&mut self.turn, Turn::at(now))
    }

    fn read(&mut self, mut batch: Batch) {
        if let Some(work) = batch.work.take() {
            self.source.stream.also_read = work.required.gtids.clone().unwrap_or_default();
            self.source.lasting.hear_of(&work.unknown, self.turn.now);
            // Only a stream's very first batch has no earlier one, and it begins at its bookmark.
            let before = self.source.stream.frontier().unwrap_or_else(|| batch.bookmark.frontier());
            let origin =
                if work.has_unlogged_cause { PurgeOrigin::NoEvent } else { PurgeOrigin::Binlog };
            if origin == PurgeOrigin::NoEvent {
                self.absent.miss_purge();
            }
            self.owe(work, &before, origin, false);
        }
        self.source.reach(batch, self.turn.now);
        for cache in &mut self.caches {
            cache.look_again(&mut self.source, &mut self.turn);
        }
    }

    /// Makes a batch of some work. Until a cache has done its part, that holds the cache's frontier
    /// at `before`.
    fn owe(
        &mut self,
        work: Work,
        before: &Frontier,
        origin: PurgeOrigin,
        is_replayed: bool,
    ) -> BatchId {
        let Self { source, caches, turn, .. } = self;
        // Every field is named, so that a new kind of work cannot be left out. The filters and the
        // counts are not for any cache.
        let Work {
            required,
            committed,
            actions,
            purges,
            lookups,
            unknown,
            has_unlogged_cause: _,
            filters: _,
            counts: _,
        } = work;
        let required = Arc::new(required);
        let (batch, mut debts) = (source.ledger.next(), 0);

        for cache in caches.iter_mut() {
            let own: Vec<_> = actions.iter().filter(|it| it.caches.contains(&cache.id)).collect();
            let hold =
                (!own.is_empty()).then(|| source.frontiers.hold(before, Scope::One(cache.id)));
            let by_rule = own.chunk_by(|a, b| a.actions.rule == b.actions.rule);
            for (parts, hold) in by_rule.zip(hold.iter().cycle()) {
                let flow = Flow { rule: parts[0].actions.rule.clone(), is_replayed };
                let debt = Debt::for_rows(flow, parts, committed, required.clone(), hold.clone());
                cache.add((batch, debts as usize), debt, turn.now);
                debts += 1;
            }
            for purge in purges.iter().filter(|it| it.caches.contains(&cache.id)) {
                let request =
                    PurgeRequest { batch, required: &required, committed, before, origin };
                cache.purges.request(purge, request, source, turn.now);
            }
        }
        for request in lookups {
            let hold = source.frontiers.hold(before, Scope::All);
            source.lookups.add(batch, (request, is_replayed), required.clone(), committed, hold);
            debts += 1;
        }
        unknown.into_iter().for_each(|unknown| turn.notice(Notice::Unknown(unknown)));
        turn.marks.push(MarkChange::Set { batch, actions });

        let (from, is_crowded) = (source.stream.frontier(), self.is_crowded());
        let from = from.unwrap_or_else(|| before.clone());
        self.source.open(required, from, debts, is_crowded, self.turn.now)
    }

    /// These follow no change, so they have no mark and one pass, which waits for no gate.
    fn owe_last_deletes(&mut self, due: Vec<(CacheId, Actions)>) {
        let now = self.turn.now;
        let Self { source, caches, .. } = self;
        // None is due before a first position, since there is no room for them until then.
        let place = source.stream.latest.clone().zip(source.stream.frontier());
        let Some((read, from)) = place.filter(|_| !due.is_empty()) else { return };
        let required = Arc::new(read.position.required());
        let batch = source.open_ungated(due.len() as u32);
        for (number, (cache, actions)) in due.into_iter().enumerate() {
            let flow = Flow { rule: actions.rule.clone(), is_replayed: false };
            let hold = source.frontiers.hold(&from, Scope::One(cache));
            let debt = Debt::new(flow, vec![actions.into()], now, required.clone(), hold);
            caches[cache].lane.add_last_delete((batch, number), debt);
        }
    }

    /// Does whatever has become due.
    fn advance(&mut self) {
        self.source.pass_gate(&mut self.turn);
        for cache in &mut self.caches {
            cache.send_deletes(self.source.due, &mut self.turn);
        }
        self.start_lookups();
        self.make_room();
        let Self { source, caches, turn, errand, .. } = self;
        let is_errand_due = errand.as_ref().is_none_or(|errand| errand.is_due(source.due));
        caches.iter_mut().for_each(|cache| cache.start_scan(source.due, is_errand_due, turn));
        source.advance_replays(turn);
        caches.iter_mut().for_each(|cache| cache.keep_record(source, turn));
    }

    /// What a lookup finds becomes a batch of its own, with marks and both deletes.
    fn looked_up(&mut self, ticket: LookupTicket, found: Option<Box<Found>>) {
        let Some(answer) = self.source.lookups.hear(ticket, found, self.turn.now) else { return };
        if answer.is_split {
            self.source.ledger.add_debt(answer.batch);
        }
        if answer.work.concerns_a_cache() {
            let origin = match self.errand.as_mut().filter(|errand| errand.owns(answer.batch)) {
                Some(errand) => {
                    errand.hear_of(&answer.work);
                    PurgeOrigin::Errand
                }
                None => {
                    self.source.lasting.suspect_all(&answer.work.unknown, self.turn.now);
                    PurgeOrigin::Binlog
                }
            };
            for work in answer.work.into_batches() {
                let made = self.owe(work, answer.hold.frontier(), origin, answer.is_replayed);
                self.source.ledger.make_wait_for(answer.batch, made);
            }
        }
        if answer.is_last {
            self.source.pay(answer.batch, &mut self.turn);
        }
    }

    fn deleted(&mut self, ticket: DeleteTicket, outcome: DeleteOutcome) {
        let Self { source, caches, parking, turn, .. } = self;
        match caches[ticket.cache].deleted(ticket, outcome, turn.now) {
            // A first delete leaves its debt waiting for the second, and a failed one for a retry.
            // What is left undone of a debt becomes one more, so only the rest can be paid.
            Deleted::Debts { added, paid } => {
                added.into_iter().for_each(|batch| source.ledger.add_debt(batch));
                // With its last debt a batch is settled, which clears its marks and moves the checkpoint.
                paid.into_iter().for_each(|batch| source.pay(batch, turn));
            }
            Deleted::Late => {}
            Deleted::Parked { delivery, message, outcome } => {
                parking.deleted(delivery, *message, outcome, Parts { source, caches, turn })
            }
        }
    }

    /// Replays what a cache may have lost to a failover or a restart.
    fn looked(&mut self, cache: CacheId, look: Look) {
        if look.is_answering {
            self.parking.replay_what_is_stranded(cache, &mut self.source, &mut self.turn);
        }
        self.absent.recognize(cache, &look.masters);
        self.caches[cache].look(look, &mut self.source, &mut self.turn);
    }

    fn replayed(&mut self, mut work: Work) {
        let Some(before) = self.source.take_replayed(&mut work, self.turn.now) else { return };
        // Its lag was reported the first time.
        self.owe(Work { committed: self.turn.now, ..work }, &before, PurgeOrigin::Binlog, true);
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let retries = self.caches.iter().flat_map(|cache| cache.lane.retry_times());
        let retries = retries.chain([self.source.lookups.retry_at]).filter(|&retry| retry > now);
        retries.chain(self.source.next_due()).min()
    }

    /// Whether the servers should be asked often what they have applied.
    pub fn is_waiting_at_gate(&self) -> bool {
        self.source.gate.is_waiting()
    }

    /// Whether the store may lack marks.
    pub fn is_unsure(&self) -> bool {
        self.source.is_unsure()
    }

    /// Whether nothing at all is owed, apart from what is parked.
    fn is_idle(&self) -> bool {
        self.source.is_settled()
            && self.source.replays.owed().next().is_none()
            && self.caches.iter().all(|cache| cache.purges.owed().next().is_none())
    }

    /// The place before which the cache has confirmed both deletes of every change. There is none
    /// until the stream has given a first position.
    pub fn frontier(&self, cache: CacheId) -> Option<Frontier> {
        self.source.frontier(cache)
    }

    /// For a process that starts at the log's `end`, while another may still owe deletes from before
    /// there. It is unsure until the gate and the delay have passed for all of those.
    pub fn wait_for_earlier_changes(&mut self, end: RequiredPosition, now: Time) {
        let from = Frontier::Since(self.source.edits.offset.to_source(now));
        self.source.open_unmarked(GatePlace { required: end, from }, now);
    }

    /// This process has saved `checkpoint`, so the stamps may say what it does.
    pub fn note_saved(&mut self, checkpoint: &Checkpoint) {
        for (cache, settings) in self.caches.iter_mut().zip(&self.settings.caches) {
            let saved = checkpoint.caches.get(&settings.name);
            cache.restores.saved_generation = saved.map(|saved| saved.repeats.generation);
            cache.restores.saved_at = Some(checkpoint.bookmark.frontier());
        }
    }

    /// Whether a crash would make the next process forget some work that it may have to repeat.
    pub fn has_unsaved_repeats(&self) -> bool {
        let mut all = self.caches.iter().map(|cache| &cache.restores);
        all.any(|it| it.saved_generation.is_some_and(|saved| saved < it.repeats.generation))
    }

    pub fn lasting_problems(&self) -> impl Iterator<Item = &Problem> {
        self.source.lasting.iter().map(|lasting| &lasting.problem)
    }

    /// With `Some`, the file has had rules since then that the daemon refuses.
    pub fn note_refusal(&mut self, since: Option<Time>) {
        self.source.edits.refused_since = since;
    }

    /// Forgets the lasting problems that the user has dealt with.
    pub fn heed(&mut self, dismissals: &Dismissals) {
        self.source.lasting.heed(dismissals);
    }
}
