//! Collects what changes ask for, rule by rule, until it is sent on as one batch.

use std::collections::VecDeque;
use std::sync::Arc;

use super::trail::Traced;
use crate::base::time::Time;
use crate::model::actions::Purge;
use crate::model::occasion::Occasion;
use crate::model::reason::Reason;
use crate::model::work::{BATCH_BYTES, FilterChange, Unknown, Work};
use crate::rules::{Made, Rule};

/// Each update of a parent's key asks for a scan of its own, until a batch has so many.
const FEW_PURGES: usize = 256;

#[derive(Default)]
pub struct Gather {
    slots: Vec<Slot>,
    /// For a transaction that is held: the slots that have filled a batch each, and their size.
    full: VecDeque<Vec<Slot>>,
    full_bytes: usize,
    /// Each with the number of changes whose keys it could not tell.
    unknown: Vec<(Arc<Rule>, Unknown)>,
    purges: Vec<Purge>,
    pub has_unlogged_cause: bool,
    /// With `Some`, every action is for this one statement.
    pub occasion: Option<Arc<Occasion>>,
}

pub struct Slot {
    pub rule: Arc<Rule>,
    pub rows: u64,
    pub made: Made,
    pub traced: Traced,
}

impl Gather {
    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(|slot| slot.rows == 0) && self.unknown.is_empty()
    }

    pub fn slot(&mut self, rule: &Arc<Rule>) -> &mut Slot {
        let index =
            self.slots.iter().rposition(|slot| Arc::ptr_eq(&slot.rule, rule)).unwrap_or_else(
                || {
                    self.slots.push(Slot {
                        rule: rule.clone(),
                        rows: 0,
                        made: Made::default(),
                        traced: Traced::default(),
                    });
                    self.slots.len() - 1
                },
            );
        &mut self.slots[index]
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.full.iter().flatten().chain(&self.slots).map(|slot| &slot.rule)
    }

    pub fn bytes(&self) -> usize {
        self.full_bytes + bytes_of(&self.slots)
    }

    /// Sets the slots aside if they fill a batch.
    pub fn close_batch(&mut self) {
        if bytes_of(&self.slots) >= BATCH_BYTES {
            self.slots.iter_mut().for_each(|slot| slot.made.shrink_to_fit());
            self.full_bytes += bytes_of(&self.slots);
            self.full.push_back(std::mem::take(&mut self.slots));
        }
    }

    /// One of the batches that were set aside.
    pub fn take_batch(&mut self) -> Option<Self> {
        let slots = self.full.pop_front()?;
        self.full_bytes -= bytes_of(&slots);
        Some(Self { slots, ..Self::default() })
    }

    pub fn has_few_purges(&self) -> bool {
        self.purges.len() < FEW_PURGES
    }

    pub fn add_unknown(
        &mut self,
        rule: &Arc<Rule>,
        (reason, occasion): (Reason, Option<&Occasion>),
        purges: impl IntoIterator<Item = Purge>,
    ) {
        let mut purges = purges.into_iter().peekable();
        let is_same = |(own, known): &&mut (Arc<Rule>, Unknown)| {
            known.reason == reason && Arc::ptr_eq(own, rule)
        };
        let purged = purges.peek().is_some() && rule.can_be_purged_whole();
        let (name, occasion) = (rule.name.clone(), occasion.cloned());
        let unknown = Unknown { rule: name, reason, changes: 1, purged, occasion };
        // The patterns are made anew when a table changes, and then both are wanted.
        for purge in purges {
            if !self.purges.iter().any(|old| Arc::ptr_eq(&old.patterns, &purge.patterns)) {
                self.purges.push(purge.because(unknown.cause()));
            }
        }
        match self.unknown.iter_mut().find(is_same) {
            Some((_, known)) => known.changes += 1,
            None => self.unknown.push((rule.clone(), unknown)),
        }
    }

    pub fn drop_actions(&mut self) {
        (self.slots, self.full, self.full_bytes) = Default::default();
    }

    pub fn fill(self, work: &mut Work, mut purge: impl FnMut(&Rule) -> Option<Purge>) {
        (work.purges, work.has_unlogged_cause) = (self.purges, self.has_unlogged_cause);
        for (rule, unknown) in self.unknown {
            match &rule.bloom {
                Some(bloom) => work
                    .filters
                    .push(FilterChange { filter: bloom.name.clone(), values: Err(unknown.reason) }),
                None => work.unknown.push(unknown),
            }
        }
        for Slot { rule, rows, made, .. } in self.slots.into_iter().filter(|slot| slot.rows > 0) {
            made.add_to(work, &rule, (rows, self.occasion.as_ref()), || purge(&rule));
        }
    }

    /// Takes in what an XA transaction has held, whose rows count from its commit.
    pub fn append(&mut self, mut other: Self, committed: Time) {
        for mut slot in other.full.into_iter().flatten().chain(other.slots) {
            slot.made.commits.move_to(committed);
            self.slots.push(slot);
        }
        self.unknown.append(&mut other.unknown);
        self.purges.append(&mut other.purges);
        self.has_unlogged_cause |= other.has_unlogged_cause;
    }
}

fn bytes_of(slots: &[Slot]) -> usize {
    slots.iter().map(|slot| slot.made.bytes()).sum()
}
