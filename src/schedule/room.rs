//! Keeps owed work within `limits.memory`, so that it holds up as few first deletes as it can.
//!
//! Work goes to the broker if there is one. What waits at the gate can also be dropped, and read from
//! the binlog again. Only when neither helps does reading pause.

use std::time::Duration;

use super::parking::Parts;
use super::{Flow, Schedule};
use crate::model::ids::CacheId;

/// A gate that has waited for less than this is merely doing its work. The primary is slow only when
/// semi-sync holds a commit, or when this process is too busy to ask it.
const REPLICA_PATIENCE: Duration = Duration::from_millis(500);
const PRIMARY_PATIENCE: Duration = Duration::from_secs(2);
/// Replays may fill one part in so many, which leaves the rest to the live stream.
const REPLAYS_SHARE: usize = 4;

impl Schedule {
    pub(super) fn make_room(&mut self) {
        let is_crowded = self.is_crowded();
        let Self { source, caches, parking, turn, .. } = self;
        let (gate, now) = (&source.gate, turn.now);
        let must_defer = is_crowded
            && (gate.primary_wait(now) >= PRIMARY_PATIENCE
                || gate.replicas.iter().any(|it| gate.replica_wait(it, now) >= REPLICA_PATIENCE));
        if parking.takes_work(now) {
            parking.park_failed(Parts { source, caches, turn });
            if is_crowded {
                parking.park_for_room(Parts { source, caches, turn });
            }
        } else if must_defer {
            caches.iter_mut().for_each(|cache| cache.defer(source, turn));
        }
        // A lookup cannot be parked.
        if must_defer {
            for lookup in source.lookups.take_waiting(source.due) {
                source.defer(lookup.place.0, &lookup.required, &lookup.hold, lookup.committed);
                source.pay(lookup.place.0, turn);
            }
        }
    }

    pub(super) fn start_lookups(&mut self) {
        // Lookups that fill the memory must not keep their own answers out.
        let (memory, replayed) = (self.settings.memory, self.replayed_debt_bytes());
        if self.bytes() - self.source.bytes() < memory / 2 || self.has_room() {
            let may_start = |flow: &Flow| !flow.is_replayed || replayed < memory / REPLAYS_SHARE;
            self.source.lookups.start(self.source.due, may_start, &mut self.turn);
        }
    }

    /// Whether more may be read. If not, the binlog is the buffer.
    pub fn has_room(&self) -> bool {
        self.bytes() < self.settings.memory
    }

    /// The same for a replay or an errand.
    pub fn has_room_to_replay(&self) -> bool {
        let own = self.replayed_debt_bytes() + self.source.lookups.replayed_bytes();
        self.has_room() && own < self.settings.memory / REPLAYS_SHARE
    }

    /// If not, they are left with the voider, which keeps only one for each key.
    pub fn has_room_for_last_deletes(&self, cache: CacheId) -> bool {
        self.source.stream.latest.is_some()
            && !(self.caches[cache].lane.is_failing() && self.is_crowded())
    }

    /// Roughly the memory that owed work fills.
    pub fn bytes(&self) -> usize {
        self.source.bytes() + self.caches.iter().map(|cache| cache.lane.bytes()).sum::<usize>()
    }

    fn replayed_debt_bytes(&self) -> usize {
        self.caches.iter().map(|cache| cache.lane.replayed_bytes).sum()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.bytes() > self.settings.memory / 4 * 3
    }
}
