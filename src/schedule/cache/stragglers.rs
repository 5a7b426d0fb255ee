//! What a cache left undone while it did the rest: a dead shard's keys, or those an ACL forbids.
//!
//! They wait apart, so that they hold up no other delete. They are tried in rounds, so that those
//! which keep failing do not hold up those which would now succeed.

use std::ops::Range;
use std::time::Duration;

use super::debt::{DebtId, Debts, Queue, take};
use crate::base::time::{Time, backoff};
use crate::model::ids::BatchId;
use crate::schedule::Pass;

/// After this long with none, earlier failures no longer count.
const FORGIVE_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Stragglers {
    /// By pass.
    queues: [Queue; 2],
    round: Option<Round>,
    is_sending: bool,
    /// Rounds in a row that left something.
    pub failures: u32,
    pub retry_at: Time,
}

struct Round {
    began: Time,
    /// By pass, the debts that it has yet to try.
    untried: [Range<DebtId>; 2],
    has_failed: bool,
}

impl Stragglers {
    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(Queue::is_empty)
    }

    pub fn queue(&self, pass: Pass) -> &Queue {
        &self.queues[pass as usize]
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0 && (self.is_sending || !self.is_empty())
    }

    pub fn add(&mut self, pass: Pass, debts: Debts) {
        self.queues[pass as usize].extend(debts);
    }

    pub fn take_to_delete(&mut self, bytes: usize, now: Time) -> Option<(Pass, Debts)> {
        if self.is_sending || now < self.retry_at || (self.round.is_none() && self.is_empty()) {
            return None;
        }
        if self.round.is_none() && now > self.retry_at + FORGIVE_AFTER {
            self.failures = 0;
        }
        let round = self.round.get_or_insert_with(|| {
            let all = |queue: &Queue| {
                (BatchId(0), 0)
                    ..(queue.keys().next_back().map_or(BatchId(0), |last| last.0.next()), 0)
            };
            Round { began: now, untried: self.queues.each_ref().map(all), has_failed: false }
        });
        for pass in [Pass::First, Pass::Second] {
            let untried = &mut round.untried[pass as usize];
            let debts = take(&mut self.queues[pass as usize], untried.clone(), bytes);
            if let Some(&((batch, number), _)) = debts.last() {
                (untried.start, self.is_sending) = ((batch, number + 1), true);
                return Some((pass, debts));
            }
        }
        // Resting for as long as the round took keeps a large backlog from filling the thread.
        self.failures = if round.has_failed { self.failures.saturating_add(1) } else { 0 };
        let rest = if round.has_failed { now.since(round.began) } else { Duration::ZERO };
        (self.retry_at, self.round) = (now + backoff(self.failures) + rest, None);
        None
    }

    pub fn hear(&mut self, has_failed: bool) {
        self.is_sending = false;
        self.round.iter_mut().for_each(|round| round.has_failed |= has_failed);
    }

    pub fn take_to_park(&mut self, bytes: usize) -> Option<(Pass, Debts)> {
        [Pass::First, Pass::Second].into_iter().find_map(|pass| {
            let debts = take(&mut self.queues[pass as usize], .., bytes);
            (!debts.is_empty()).then_some((pass, debts))
        })
    }

    pub fn oldest(&self, pass: Pass) -> Option<Time> {
        self.queues[pass as usize].values().next().map(|debt| debt.committed)
    }
}
