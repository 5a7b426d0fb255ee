//! The debts that wait for one pass, in one queue for each flow, so that no flow waits for another.
//!
//! A flow with much to do, or with tags, gets pipelines of its own. Those with little share one, so
//! that a thousand rules do not cost a thousand round trips.

use std::collections::BTreeMap;

use super::debt::{self, Debt, DebtId, Debts, Queue};
use crate::base::time::Time;
use crate::model::ids::BatchId;
use crate::schedule::Flow;

/// The keys' bytes in one pipeline, and the most that a flow adds to a shared one.
pub const PIPELINE_BYTES: usize = 128 * 1024;
const LITTLE: usize = 4 * 1024;
/// With two on the way for a flow, the cache has the next while we hear of the last.
const PIPELINES_PER_FLOW: usize = 2;
/// The most that are on the way in all: those of single flows, and shared ones.
const MAX_PIPELINES: [usize; 2] = [8, 4];

/// Whether several flows may have had a part in a pipeline.
#[derive(Clone, Copy, PartialEq)]
pub enum Pipeline {
    Own,
    Shared,
}

#[derive(Default)]
pub struct Flows {
    /// None is empty. A debt that is on its way somewhere is in none.
    queues: BTreeMap<Flow, Queue>,
    /// How many pipelines are on their way, by flow and by kind.
    sending: BTreeMap<Flow, usize>,
    pipelines: [usize; 2],
    /// No debt from before this batch can be sent until something here changes.
    idle_before: Option<BatchId>,
}

impl Flows {
    pub fn add(&mut self, id: DebtId, debt: Debt) {
        self.idle_before.take_if(|end| id.0 < *end);
        self.queues.entry(debt.flow.clone()).or_default().insert(id, debt);
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.values()
    }

    pub fn is_sending(&self) -> bool {
        self.pipelines != [0, 0]
    }

    /// The next pipeline, of debts from before batch `end`.
    pub fn send(&mut self, end: BatchId) -> Option<(Pipeline, Debts)> {
        if self.idle_before == Some(end) {
            return None;
        }
        let mut ready = Vec::new();
        for (flow, queue) in &self.queues {
            let (sending, mut debts) =
                (self.sending.get(flow).copied().unwrap_or(0), queue.range(..(end, 0)));
            let Some((&oldest, _)) = debts.clone().next().filter(|_| sending < PIPELINES_PER_FLOW)
            else {
                continue;
            };
            let little = debts.try_fold(0, |bytes, (_, debt)| {
                Some(bytes + debt.weight()).filter(|&bytes| bytes <= LITTLE && !debt.has_tags())
            });
            let kind = if little.is_some() { Pipeline::Shared } else { Pipeline::Own };
            if self.pipelines[kind as usize] < MAX_PIPELINES[kind as usize] {
                ready.push(((kind == Pipeline::Own, sending, oldest), kind, flow.clone()));
            }
        }
        ready.sort_unstable_by_key(|(turn, ..)| *turn);
        let Some(&(_, kind, _)) = ready.first() else {
            self.idle_before = Some(end);
            return None;
        };
        let (mut debts, mut bytes) = (Debts::new(), 0);
        for (.., flow) in ready.into_iter().take_while(|it| it.1 == kind) {
            let own = self.take_from(&flow, end, PIPELINE_BYTES);
            *self.sending.entry(flow).or_default() += 1;
            bytes += debt::weight(&own);
            debts.extend(own);
            if kind == Pipeline::Own || bytes >= PIPELINE_BYTES {
                break;
            }
        }
        self.pipelines[kind as usize] += 1;
        Some((kind, debts))
    }

    /// A pipeline has had its outcome.
    pub fn sent(&mut self, kind: Pipeline, debts: &Debts) {
        for own in debts.chunk_by(|a, b| a.1.flow == b.1.flow) {
            let flow = &own[0].1.flow;
            let left =
                self.sending.remove(flow).map(|sending| sending - 1).filter(|&left| left > 0);
            self.sending.extend(left.map(|left| (flow.clone(), left)));
        }
        self.pipelines[kind as usize] -= 1;
        self.idle_before = None;
    }

    fn take_from(&mut self, flow: &Flow, end: BatchId, bytes: usize) -> Debts {
        let Some(queue) = self.queues.get_mut(flow) else { return Debts::new() };
        let debts = debt::take(queue, ..(end, 0), bytes);
        if queue.is_empty() {
            self.queues.remove(flow);
        }
        debts
    }

    /// Any debts from before batch `end`, up to about `bytes`.
    pub fn take(&mut self, end: BatchId, bytes: usize) -> Option<Debts> {
        let (mut debts, mut left) = (Debts::new(), bytes);
        for queue in self.queues.values_mut() {
            let own = debt::take(queue, ..(end, 0), left);
            left = left.saturating_sub(debt::weight(&own));
            debts.extend(own);
        }
        self.queues.retain(|_, queue| !queue.is_empty());
        (!debts.is_empty()).then_some(debts)
    }

    /// The live stream's debts from batch `first` on.
    pub fn take_live_from(&mut self, first: BatchId) -> Debts {
        let live = self.queues.iter_mut().filter(|(flow, _)| !flow.is_replayed);
        let debts = live.flat_map(|(_, queue)| queue.split_off(&(first, 0))).collect();
        self.queues.retain(|_, queue| !queue.is_empty());
        debts
    }

    pub fn has_any_before(&self, end: BatchId) -> bool {
        self.queues.values().any(|queue| queue.range(..(end, 0)).next().is_some())
    }

    /// When the oldest change was committed.
    pub fn oldest(&self) -> Option<Time> {
        self.queues.values().filter_map(|queue| Some(queue.values().next()?.committed)).min()
    }
}
