//! The schedule's part for one cache: its debts, its purges and what its servers could bring back.
//! Caches never wait for each other.

pub mod debt;
mod flows;
mod lane;
mod late;
pub mod purges;
pub mod restores;
mod stragglers;

use crate::model::actions::{Actions, Purge};
use crate::model::frontier::Frontier;
use std::sync::Arc;

use self::debt::{Debt, DebtId, Debts};
use self::lane::{Balance, Lane, Shipment};
use self::late::LateDeletes;
use self::purges::{PurgeOrigin, PurgeRequest, Purges, Readiness};
use self::restores::{Look, Restores, RulePurge, Stamper};
use super::checkpoint::GatePlace;
use super::source::frontiers::Scope;
use super::source::{SourceSchedule, Start};
use super::under_way::UnderWay;
use super::{
    Command, Delete, DeleteOutcome, DeleteTicket, Delivery, Notice, ParkedWork, Pass, Settings,
    Turn,
};
use crate::base::time::Time;
use crate::model::ids::{BatchId, CacheId};

pub struct CacheQueue {
    pub id: CacheId,
    pub lane: Lane,
    pub purges: Purges,
    pub late: LateDeletes,
    pub restores: Restores,
    /// What the servers said while the stream had no position yet.
    early_look: Option<Look>,
    /// The round of the last look, until its stamp has been ordered.
    unstamped: Option<u64>,
    deletes: UnderWay<Sent>,
}

/// What a delete that is under way was sent for.
enum Sent {
    Debts(Shipment),
    Parked(Delivery, Box<ParkedWork>),
    Late,
}

/// What follows from a delete's outcome.
pub enum Deleted {
    /// The batches that have one debt more, and those that have one less.
    Debts {
        added: Vec<BatchId>,
        paid: Vec<BatchId>,
    },
    /// Nothing waits for a late delete.
    Late,
    Parked {
        delivery: Delivery,
        message: Box<ParkedWork>,
        outcome: DeleteOutcome,
    },
}

impl CacheQueue {
    pub fn new(id: CacheId, settings: &Settings) -> Self {
        let times = &settings.caches[id];
        let stamper = Stamper { deployment: settings.deployment, run: settings.run };
        Self {
            id,
            lane: Lane::default(),
            purges: Purges::new(id, times.purge_interval),
            late: LateDeletes::new(
                settings.late_delay,
                settings.memory / 4 / settings.caches.len(),
            ),
            restores: Restores::new(stamper, times.replay_window),
            early_look: None,
            unstamped: None,
            deletes: UnderWay::default(),
        }
    }

    pub fn add(&mut self, id: DebtId, debt: Debt, now: Time) {
        debt.actions.iter().for_each(|actions| self.late.add(actions, now));
        self.lane.add(id, debt);
    }

    /// Sends first deletes, second deletes for the batches before `due`, and late deletes.
    pub fn send_deletes(&mut self, due: BatchId, turn: &mut Turn) {
        while let Some(shipment) = self.lane.take_to_delete(due, turn.now) {
            let (pass, debts) = (shipment.pass, &shipment.debts);
            let commits = debt::commits(debts);
            let (actions, is_retry) = (debt::actions(debts), debt::are_stragglers(debts));
            let delete = self.delete(Sent::Debts(shipment), pass, actions);
            turn.order(Command::Delete(Delete { is_retry, commits, ..delete }));
        }
        let actions = self.late.take_due(turn.now);
        if !actions.is_empty() {
            turn.order(Command::Delete(self.delete(Sent::Late, Pass::Second, actions)));
        }
    }

    /// Sends the delete that a parked message is owed next.
    pub fn send_parked(&mut self, delivery: Delivery, message: ParkedWork, turn: &mut Turn) {
        let (pass, actions) = (message.owed, message.actions.clone());
        let commits = vec![(0..actions.len(), debt::by_key(&actions, message.committed))];
        let delete = self.delete(Sent::Parked(delivery, message.into()), pass, actions);
        turn.order(Command::Delete(Delete { commits, ..delete }));
    }

    fn delete(&mut self, sent: Sent, pass: Pass, actions: Vec<Arc<Actions>>) -> Delete {
        Delete {
            pass,
            is_retry: true,
            is_late: matches!(sent, Sent::Late),
            is_recovering: self.restores.recovering_from().is_some(),
            actions,
            commits: Vec::new(),
            ticket: DeleteTicket { cache: self.id, number: self.deletes.add(sent) },
        }
    }

    pub fn start_scan(&mut self, due: BatchId, is_errand_due: bool, turn: &mut Turn) {
        let (keeps_tags, is_recovering) =
            (self.restores.keeps_tags(), self.restores.recovering_from().is_some());
        self.purges.start_scan(Readiness { due, is_errand_due, keeps_tags, is_recovering }, turn);
    }

    pub fn scanned(&mut self, failed: &[Arc<str>], now: Time) {
        for purge in self.purges.scanned(failed, now) {
            self.restores.repeats.add_purge(purge, now);
        }
    }

    /// Owes a purge that no batch has asked for. It waits at the gate at `place`.
    pub fn owe_purge(
        &mut self,
        (rule, patterns): RulePurge,
        GatePlace { required, from }: GatePlace,
        (origin, committed): (PurgeOrigin, Time),
        source: &mut SourceSchedule,
        now: Time,
    ) {
        let batch = source.open(Arc::new(required.clone()), from.clone(), 0, false, now);
        let purge = Purge::new(rule, [self.id].into(), patterns)
            .because("it was owed before a restart, or a restore undid it");
        let request = PurgeRequest { batch, required: &required, committed, before: &from, origin };
        self.purges.request(&purge, request, source, now);
    }

    /// Owes a purge again that was done once, and may have been undone.
    pub fn repeat(
        &mut self,
        purge: RulePurge,
        from: &Frontier,
        source: &mut SourceSchedule,
        now: Time,
    ) {
        let Some(read) = source.stream.latest.clone() else { return };
        let place = GatePlace { required: read.position.required(), from: from.clone() };
        self.owe_purge(purge, place, (PurgeOrigin::NoEvent, now), source, now);
    }

    pub fn deleted(&mut self, ticket: DeleteTicket, outcome: DeleteOutcome, now: Time) -> Deleted {
        match self.deletes.take(ticket.number) {
            Sent::Debts(shipment) => {
                let Balance { added, paid } = self.lane.deleted(shipment, outcome, now);
                paid.iter().for_each(|(_, debt)| self.lane.release(debt));
                Deleted::Debts {
                    added,
                    paid: paid.into_iter().map(|((batch, _), _)| batch).collect(),
                }
            }
            Sent::Parked(delivery, message) => {
                self.lane.hear(&outcome, now);
                Deleted::Parked { delivery, message, outcome }
            }
            Sent::Late => {
                self.late.deleted(&outcome, now);
                Deleted::Late
            }
        }
    }

    /// Something durable has taken these debts over.
    pub fn settle(&mut self, debts: Debts, source: &mut SourceSchedule, turn: &mut Turn) {
        for ((batch, _), debt) in debts {
            self.lane.release(&debt);
            source.pay(batch, turn);
        }
    }

    /// Leaves to a later replay the second deletes that are waiting at the gate.
    pub fn defer(&mut self, source: &mut SourceSchedule, turn: &mut Turn) {
        let debts = self.lane.take_waiting(source.due);
        for ((batch, _), debt) in &debts {
            source.defer(*batch, &debt.required, &debt.hold, debt.committed);
        }
        self.settle(debts, source, turn);
    }

    /// Owes again all that the cache has lost, if one of its masters may have older keys than it had.
    pub fn look(&mut self, look: Look, source: &mut SourceSchedule, turn: &mut Turn) {
        let Some((frontier, read)) = source.frontier(self.id).zip(source.stream.frontier()) else {
            return self.early_look = Some(look);
        };
        // All that a recovery owes holds the frontier where the cache had gone back to.
        let has_passed = |from: &Frontier| frontier == read || frontier.earlier(from) != frontier;
        if self.restores.recovering_from().is_some_and(|from| has_passed(&from.frontier))
            && !source.replays.owed().any(|replay| replay.hold.scope().includes(self.id))
        {
            self.restores.end_recovery();
        }
        self.unstamped = Some(look.round);
        let is_lost =
            source.start != Start::Checkpoint && self.restores.shows_lost_checkpoint(&look);
        let Some(loss) = self.restores.look(&look, frontier, turn.now) else { return };
        // Changes were skipped for every cache, whichever of them has the stamp to show it.
        if is_lost && std::mem::replace(&mut source.start, Start::LostCheckpoint) != Start::First {
            return;
        }
        self.purges.distrust_scan();
        for purge in self.restores.repeats.purges_since(&loss) {
            self.repeat(purge, &loss.frontier, source, turn.now);
        }
        source.request_replay(
            &loss.frontier,
            if is_lost { Scope::All } else { Scope::One(self.id) },
            turn.now,
        );
        turn.notice(Notice::Restored { cache: self.id, from: loss.frontier });
    }

    /// Takes up a look that came before the stream's first position.
    pub fn look_again(&mut self, source: &mut SourceSchedule, turn: &mut Turn) {
        if let Some(look) = self.early_look.take() {
            self.look(look, source, turn);
        }
    }

    /// Notes how far this step has set the frontier back, and orders the last look's stamp.
    pub fn keep_record(&mut self, source: &mut SourceSchedule, turn: &mut Turn) {
        if let Some(low) = source.frontiers.take_low(self.id) {
            self.restores.hold_back(&low, turn.now);
        }
        if let Some(round) = self.unstamped
            && let Some(stamp) = self.restores.stamp()
        {
            self.unstamped = None;
            turn.order(Command::Stamp { cache: self.id, round, stamp });
        }
    }

    /// The batch, the pass and the rule of each debt in memory that names the key.
    pub fn debts_on(&self, key: &[u8]) -> Vec<(BatchId, Pass, &Arc<str>)> {
        let sent = self.deletes.iter().filter_map(|sent| match sent {
            Sent::Debts(sent) => Some(sent.debts.iter().map(|(id, debt)| (sent.pass, id, debt))),
            _ => None,
        });
        let all = sent.flatten().chain(self.lane.waiting());
        all.filter(|(.., debt)| debt.actions.iter().any(|it| it.targets().any(|own| own == key)))
            .map(|(pass, id, debt)| (id.0, pass, &debt.flow.rule))
            .collect()
    }

    /// When the oldest change was committed that is owed this pass, among those in memory.
    pub fn oldest(&self, pass: Pass) -> Option<Time> {
        let under_way = self.deletes.iter().filter_map(|sent| match sent {
            Sent::Debts(sent) if sent.pass == pass => {
                sent.debts.iter().map(|(_, debt)| debt.committed).min()
            }
            _ => None,
        });
        under_way.chain(self.lane.oldest(pass)).min()
    }
}
