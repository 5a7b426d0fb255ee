//! What one cache is owed by one rule for one batch.

use std::collections::BTreeMap;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use crate::base::time::Time;
use crate::model::actions::{Action, Actions};
use crate::model::commits::Commits;
use crate::model::ids::BatchId;
use crate::model::position::RequiredPosition;
use crate::model::work::CacheActions;
use crate::schedule::Flow;
use crate::schedule::source::frontiers::Hold;

pub struct Debt {
    pub flow: Flow,
    pub actions: Vec<Arc<Actions>>,
    pub bytes: usize,
    pub committed: Time,
    /// The rows that it is for, if they are known.
    commits: Option<Arc<Commits>>,
    pub required: Arc<RequiredPosition>,
    pub hold: Hold,
    /// It is owed for one pass only: it is a last delete, or what a cache left undone of another debt.
    is_straggler: bool,
}

/// A debt's batch, and a number that tells it from the batch's other debts.
pub type DebtId = (BatchId, usize);
pub type Debts = Vec<(DebtId, Debt)>;
pub type Queue = BTreeMap<DebtId, Debt>;

impl Debt {
    pub fn new(
        flow: Flow,
        actions: Vec<Arc<Actions>>,
        committed: Time,
        required: Arc<RequiredPosition>,
        hold: Hold,
    ) -> Self {
        let keys: usize =
            actions.iter().map(|actions| 2 * size_of::<Actions>() + actions.keys.bytes()).sum();
        let bytes = 3 * size_of::<Self>() + required.bytes() + keys;
        let is_straggler = actions.iter().all(|actions| actions.are_last);
        Self { flow, actions, bytes, committed, commits: None, required, hold, is_straggler }
    }

    /// For one rule's part of a batch. No row counts as older than the batch, which for a replay is
    /// as old as its reading.
    pub fn for_rows(
        flow: Flow,
        parts: &[&CacheActions],
        committed: Time,
        required: Arc<RequiredPosition>,
        hold: Hold,
    ) -> Self {
        let commits = parts.iter().flat_map(|part| part.commits.iter());
        let commits: Commits = commits.map(|(time, rows)| (time.max(committed), rows)).collect();
        let actions = parts.iter().map(|part| part.actions.clone()).collect();
        Self::new(flow, actions, committed, required, hold)
            .with_commits((!commits.is_empty()).then(|| commits.into()))
    }

    fn with_commits(mut self, commits: Option<Arc<Commits>>) -> Self {
        self.commits = commits;
        Self { bytes: self.bytes + self.commits_bytes(), ..self }
    }

    fn commits_bytes(&self) -> usize {
        self.commits.as_ref().map_or(0, |commits| 2 * size_of::<Commits>() + commits.bytes())
    }

    /// A tag may have any number of members, so its size says nothing of how long it will take.
    pub fn has_tags(&self) -> bool {
        self.actions.iter().any(|actions| actions.action == Action::Tag)
    }

    pub fn is_last_delete(&self) -> bool {
        self.actions.iter().all(|actions| actions.are_last)
    }

    pub fn keys(&self) -> usize {
        self.actions.iter().map(|actions| actions.len()).sum()
    }

    /// What it adds to a pipeline or a message.
    pub fn weight(&self) -> usize {
        self.bytes - self.required.bytes() - self.commits_bytes()
    }
}

pub fn actions(debts: &Debts) -> Vec<Arc<Actions>> {
    debts.iter().flat_map(|(_, debt)| debt.actions.iter().cloned()).collect()
}

/// The rows behind each debt, with that debt's place in the debts' `actions`.
pub fn commits(debts: &Debts) -> Vec<(Range<usize>, Arc<Commits>)> {
    let mut end = 0;
    let rows = |(_, debt): &(DebtId, Debt)| {
        let own = end..end + debt.actions.len();
        end = own.end;
        let commits =
            || debt.commits.clone().unwrap_or_else(|| by_key(&debt.actions, debt.committed));
        (!debt.is_last_delete()).then(|| (own, commits()))
    };
    debts.iter().filter_map(rows).collect()
}

/// Where the rows are not known, each key stands for one, with the oldest commit's time.
pub fn by_key(actions: &[Arc<Actions>], oldest: Time) -> Arc<Commits> {
    Commits::at(oldest, actions.iter().map(|actions| actions.len() as u64).sum()).into()
}

/// Stragglers never travel with other debts.
pub fn are_stragglers(debts: &Debts) -> bool {
    debts.first().is_some_and(|(_, debt)| debt.is_straggler)
}

/// Gives each debt its part of `left`, whose indexes are into the debts' `actions` and in order.
pub fn stragglers(debts: &Debts, left: Vec<(usize, Arc<Actions>)>) -> Debts {
    let (mut left, mut end) = (left.into_iter().peekable(), 0);
    let straggler = |(id, debt): &(DebtId, Debt)| {
        end += debt.actions.len();
        let own = std::iter::from_fn(|| left.next_if(|(index, _)| *index < end));
        let own: Vec<_> = own.map(|(_, actions)| actions).collect();
        (!own.is_empty()).then(|| {
            let (required, hold) = (debt.required.clone(), debt.hold.clone());
            let rest = Debt::new(debt.flow.clone(), own, debt.committed, required, hold);
            (*id, Debt { is_straggler: true, ..rest.with_commits(debt.commits.clone()) })
        })
    };
    debts.iter().filter_map(straggler).collect()
}

pub fn weight(debts: &Debts) -> usize {
    debts.iter().map(|(_, debt)| debt.weight()).sum()
}

/// The oldest debts among `ids`, up to about `bytes`.
pub fn take(queue: &mut Queue, ids: impl RangeBounds<DebtId> + Clone, bytes: usize) -> Debts {
    let (mut debts, mut taken) = (Debts::new(), 0);
    while taken < bytes
        && let Some((&id, debt)) = queue.range(ids.clone()).next()
    {
        taken += debt.weight();
        debts.extend(queue.remove_entry(&id));
    }
    debts
}
