//! One cache's debts, and how that cache has been answering.

use std::time::Duration;

use super::debt::{self, Debt, DebtId, Debts, are_stragglers};
use super::flows::{Flows, PIPELINE_BYTES, Pipeline};
use super::stragglers::Stragglers;
use crate::base::time::{Time, backoff};
use crate::model::ids::BatchId;
use crate::schedule::{DeleteOutcome, Pass};

/// The keys' bytes in one parked message.
const MESSAGE_BYTES: usize = 32 * 1024;
const FAILURES_BEFORE_PARKING: u32 = 3;
/// A cache that is down gets few, full messages rather than one for each change.
const PARKING_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Lane {
    /// By pass.
    flows: [Flows; 2],
    stragglers: Stragglers,
    /// Of every debt that is not settled, wherever it is.
    bytes: usize,
    keys: usize,
    /// The part of `bytes` that replays have brought.
    pub replayed_bytes: usize,
    /// How many deletes in a row the cache has not answered.
    failures: u32,
    /// The earliest times for the next delete, the next try of a parked message, and the next parking.
    retry_at: Time,
    message_retry_at: Time,
    park_at: Time,
}

/// Debts that go to the cache together.
pub struct Shipment {
    pub pass: Pass,
    pub debts: Debts,
    /// `None` for stragglers.
    pipeline: Option<Pipeline>,
}

/// How the debts have changed with a delete's outcome.
#[derive(Default)]
pub struct Balance {
    /// The batches that have one debt more.
    pub added: Vec<BatchId>,
    pub paid: Debts,
}

impl Lane {
    pub fn add(&mut self, id: DebtId, debt: Debt) {
        self.count(&debt);
        self.flows[Pass::First as usize].add(id, debt);
    }

    pub fn add_last_delete(&mut self, id: DebtId, debt: Debt) {
        self.count(&debt);
        self.stragglers.add(Pass::Second, vec![(id, debt)]);
    }

    fn count(&mut self, debt: &Debt) {
        self.bytes += debt.bytes;
        self.keys += debt.keys();
        self.replayed_bytes += if debt.flow.is_replayed { debt.bytes } else { 0 };
    }

    pub fn release(&mut self, debt: &Debt) {
        self.bytes -= debt.bytes;
        self.keys -= debt.keys();
        self.replayed_bytes -= if debt.flow.is_replayed { debt.bytes } else { 0 };
    }

    pub fn put_back(&mut self, pass: Pass, debts: Debts) {
        match are_stragglers(&debts) {
            true => self.stragglers.add(pass, debts),
            false => {
                debts.into_iter().for_each(|(id, debt)| self.flows[pass as usize].add(id, debt))
            }
        }
    }

    /// Debts of a pass from before batch `end`, for one message.
    fn take(&mut self, pass: Pass, end: BatchId) -> Option<(Pass, Debts)> {
        Some((pass, self.flows[pass as usize].take(end, MESSAGE_BYTES)?))
    }

    /// Second deletes are due for the batches before `due`.
    pub fn take_to_delete(&mut self, due: BatchId, now: Time) -> Option<Shipment> {
        // A cache that is failing is tried with one pipeline at a time.
        let is_resting =
            self.failures > 0 && (now < self.retry_at || self.flows.iter().any(Flows::is_sending));
        for (pass, end) in [(Pass::First, BatchId::END), (Pass::Second, due)] {
            if !is_resting && let Some((pipeline, debts)) = self.flows[pass as usize].send(end) {
                return Some(Shipment { pass, debts, pipeline: Some(pipeline) });
            }
        }
        let (pass, debts) = self.stragglers.take_to_delete(PIPELINE_BYTES, now)?;
        Some(Shipment { pass, debts, pipeline: None })
    }

    pub fn deleted(&mut self, shipment: Shipment, outcome: DeleteOutcome, now: Time) -> Balance {
        let (Shipment { pass, debts, pipeline }, mut balance) = (shipment, Balance::default());
        match pipeline {
            None => self.stragglers.hear(outcome != DeleteOutcome::Confirmed),
            Some(pipeline) => {
                self.flows[pass as usize].sent(pipeline, &debts);
                self.hear(&outcome, now);
            }
        }
        match outcome {
            DeleteOutcome::Confirmed => {}
            DeleteOutcome::Partial(left) => {
                let left = debt::stragglers(&debts, left);
                left.iter().for_each(|(_, debt)| self.count(debt));
                balance.added = left.iter().map(|((batch, _), _)| *batch).collect();
                self.stragglers.add(pass, left);
            }
            DeleteOutcome::Failed => {
                self.put_back(pass, debts);
                return balance;
            }
        }
        match (pass, pipeline) {
            (Pass::First, Some(_)) => self.put_back(Pass::Second, debts),
            _ => balance.paid = debts,
        }
        balance
    }

    /// Whether a parked message may be tried now. While the cache is down one at a time is, so that
    /// they do not hold the broker's deliveries back from other caches.
    pub fn admit_message(&mut self, now: Time) -> bool {
        if self.failures < FAILURES_BEFORE_PARKING {
            return true;
        }
        let is_turn = now >= self.message_retry_at;
        if is_turn {
            self.message_retry_at = now + backoff(self.failures);
        }
        is_turn
    }

    pub fn hear(&mut self, outcome: &DeleteOutcome, now: Time) {
        let answered = *outcome != DeleteOutcome::Failed;
        self.failures = if answered { 0 } else { self.failures.saturating_add(1) };
        self.retry_at = now + if answered { Duration::ZERO } else { backoff(self.failures) };
    }

    /// Debts that this cache has failed for long enough.
    pub fn take_failed(&mut self, due: BatchId, now: Time) -> Option<(Pass, Debts)> {
        if now < self.park_at {
            return None;
        }
        let mut taken = None;
        if self.failures >= FAILURES_BEFORE_PARKING {
            taken = (self.take(Pass::First, BatchId::END)).or_else(|| self.take(Pass::Second, due));
        }
        let parks_stragglers = self.stragglers.failures >= FAILURES_BEFORE_PARKING;
        if taken.is_none() && parks_stragglers {
            taken = self.stragglers.take_to_park(MESSAGE_BYTES);
        }
        let has_more = (parks_stragglers && !self.stragglers.is_empty())
            || self.flows[0].has_any_before(BatchId::END)
            || self.flows[1].has_any_before(due);
        if taken.is_some() && !has_more {
            self.park_at = now + PARKING_PERIOD;
        }
        taken
    }

    /// Debts to park for lack of memory. Those that would wait anyway go first.
    pub fn take_any(&mut self) -> Option<(Pass, Debts)> {
        (self.stragglers.take_to_park(MESSAGE_BYTES))
            .or_else(|| self.take(Pass::Second, BatchId::END))
            .or_else(|| self.take(Pass::First, BatchId::END))
    }

    /// The live stream's debts that have had their first delete, and are not yet due.
    pub fn take_waiting(&mut self, due: BatchId) -> Debts {
        self.flows[Pass::Second as usize].take_live_from(due)
    }

    /// When the oldest change in a queue was committed.
    pub fn oldest(&self, pass: Pass) -> Option<Time> {
        self.flows[pass as usize].oldest().into_iter().chain(self.stragglers.oldest(pass)).min()
    }

    /// Every debt that is not on its way to the cache, with the pass that it is owed next.
    pub fn waiting(&self) -> impl Iterator<Item = (Pass, &DebtId, &Debt)> {
        Pass::BOTH.into_iter().flat_map(|pass| {
            let queues = self.flows[pass as usize].queues().chain([self.stragglers.queue(pass)]);
            queues.flatten().map(move |(id, debt)| (pass, id, debt))
        })
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0 || self.stragglers.is_failing()
    }

    pub fn retry_times(&self) -> [Time; 2] {
        [self.retry_at, self.stragglers.retry_at]
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn keys(&self) -> usize {
        self.keys
    }
}
