//! The rules that unsettled work was made by. They are saved with the checkpoint, so that a restart
//! with an edited file still finishes that work under them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ledger::Ledger;
use crate::model::ids::BatchId;
use crate::model::position::Position;

/// The saved form of each of some rules.
pub type SavedRules = Arc<BTreeSet<Arc<str>>>;

#[derive(Default)]
pub struct UsedRules {
    pub running: SavedRules,
    retired: Vec<Retired>,
    /// Both of those together.
    pub all: SavedRules,
}

struct Retired {
    rules: Vec<Arc<str>>,
    /// The first batch that was made without them.
    batch: BatchId,
    /// How far the stream had got by then.
    place: Option<Arc<Position>>,
}

impl UsedRules {
    pub fn new(saved: SavedRules) -> Self {
        Self { running: saved.clone(), retired: Vec::new(), all: saved }
    }

    /// From `batch` on, which the stream begins at `place`, every batch is made by `rules`.
    pub fn switch_to(&mut self, rules: SavedRules, batch: BatchId, place: Option<Arc<Position>>) {
        let retired: Vec<_> = self.running.difference(&rules).cloned().collect();
        if !retired.is_empty() {
            self.retired.push(Retired { rules: retired, batch, place });
        }
        self.running = rules;
        self.gather();
    }

    /// Forgets those whose changes a restart would not read again.
    pub fn forget_retired(&mut self, ledger: &Ledger) {
        let is_over = |retired: &mut Retired| {
            let places = retired.place.as_ref().zip(ledger.settled());
            places.is_none_or(|(place, settled)| place.is_at_or_before(&settled.position))
                && ledger.is_settled_before(retired.batch)
        };
        if self.retired.extract_if(.., is_over).count() > 0 {
            self.gather();
        }
    }

    fn gather(&mut self) {
        let retired = self.retired.iter().flat_map(|retired| &retired.rules);
        let all: BTreeSet<_> = self.running.iter().chain(retired).cloned().collect();
        // An unchanged set keeps its identity, which spares the checkpoint from packing it again.
        if all != *self.all {
            self.all = Arc::new(all);
        }
    }
}
