//! Version 1 of the checkpoint, which is only read.
//!
//! It said by the wall clock how far back a cache or the broker would have to be replayed. Those
//! times stay times, as `Frontier::Since`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::each;
use super::parts::{StoredNotes, StoredPattern, StoredPosition, StoredRequired};
use crate::base::time::Time;
use crate::model::bookmark::Bookmark;
use crate::model::definitions::Definitions;
use crate::model::frontier::Frontier;
use crate::model::gtid::GtidSet;
use crate::model::position::Position;
use crate::schedule::checkpoint::{
    GatePlace, Master, SavedCache, SavedParking, SavedPurge, SavedReplay, SavedReplica,
    ServerRecord,
};
use crate::schedule::{Checkpoint, Disk, Finished};

#[derive(Deserialize)]
pub struct Stored {
    position: StoredPosition,
    #[serde(flatten)]
    notes: StoredNotes,
    settled_xa: Vec<String>,
    as_of: Time,
    also_read: GtidSet,
    /// What work waits for that was parked before its gate, and a place before that work.
    parked: Option<StoredRequired>,
    waiting_from: Option<StoredPosition>,
    purges: Vec<StoredPurge>,
    left_out: Vec<StoredLeftOut>,
    replays: Vec<StoredReplay>,
    parked_in: Option<StoredParkedIn>,
    caches: BTreeMap<String, StoredServers>,
}

#[derive(Deserialize)]
struct StoredPurge {
    cache: String,
    rule: Arc<str>,
    patterns: Vec<StoredPattern>,
    committed: Time,
    need: StoredRequired,
}

#[derive(Deserialize)]
struct StoredLeftOut {
    replica: String,
    from: Option<StoredPosition>,
}

#[derive(Deserialize)]
struct StoredReplay {
    start: StoredStart,
    cache: Option<String>,
    owed_since: Time,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredStart {
    At(StoredPosition),
    Since(Time),
    Unknown,
}

#[derive(Deserialize)]
struct StoredParkedIn {
    queues: String,
    since: Time,
}

#[derive(Deserialize)]
struct StoredServers {
    began: Time,
    masters: BTreeMap<String, StoredMaster>,
}

#[derive(Deserialize)]
struct StoredMaster {
    id: String,
    seen: Time,
    after_failover: Time,
    snapshot: Option<u64>,
    after_restart: Time,
}

impl Stored {
    pub fn migrate(self) -> Checkpoint {
        // A history that is not the bookmark's own is taken to be an earlier one.
        let own = self.position.history;
        let position = |stored: StoredPosition| {
            let mut position = Position::from(stored);
            position.history.number = u32::from(position.history.id == own);
            position
        };
        let frontier =
            |stored: Option<_>| stored.map(position).map_or(Frontier::Unknown, Frontier::at);

        let mut caches: BTreeMap<_, _> = (self.caches.into_iter())
            .map(|(name, it)| {
                (name, SavedCache { servers: Some(it.into()), ..SavedCache::default() })
            })
            .collect();
        for StoredPurge { cache, rule, patterns, committed, need } in self.purges {
            let place = GatePlace { required: need.into(), from: Frontier::Since(committed) };
            let purge =
                SavedPurge { rule, patterns: each(patterns), committed, is_repeat: true, place };
            caches.entry(cache).or_default().purges.push(purge);
        }
        for cache in self.replays.iter().filter_map(|replay| replay.cache.clone()) {
            caches.entry(cache).or_default();
        }
        // It did not say for which caches work was parked, nor which messages.
        if let Some(StoredParkedIn { since, .. }) = self.parked_in {
            let parked =
                SavedParking { from: Frontier::Since(since), oldest: [None; 2], ids: None };
            caches.values_mut().for_each(|cache| cache.parked = Some(parked.clone()));
        }
        let left_out = self.left_out.into_iter().map(|StoredLeftOut { replica, from }| {
            (replica, SavedReplica { had: None, left_out_from: Some(frontier(from)) })
        });
        let replays = self.replays.into_iter().map(|StoredReplay { start, cache, owed_since }| {
            let from = match start {
                StoredStart::At(start) => frontier(Some(start)),
                StoredStart::Since(time) => Frontier::Since(time),
                StoredStart::Unknown => Frontier::Unknown,
            };
            SavedReplay { from, cache, rules: None, owed_since }
        });
        let (position, notes) =
            (position(self.position).into(), self.notes.with(Definitions::default()).into());
        Checkpoint {
            disabled: BTreeMap::new(),
            file: Default::default(),
            bookmark: Arc::new(Bookmark {
                offset: Default::default(),
                position,
                notes,
                settled_xa: self.settled_xa,
                as_of: self.as_of,
            }),
            also_read: self.also_read,
            settled_early: self
                .parked
                .map(|it| GatePlace { required: it.into(), from: frontier(self.waiting_from) }),
            replicas: left_out.collect(),
            caches,
            replays: replays.collect(),
            queues: self.parked_in.map(|parked_in| parked_in.queues),
            deployment: None,
            absent: Vec::new(),
            failing: Default::default(),
            source: None,
            problems: Vec::new(),
            witness: Default::default(),
            rules: Default::default(),
        }
    }
}

impl From<StoredServers> for ServerRecord {
    fn from(StoredServers { began, masters }: StoredServers) -> Self {
        let since = |time| Finished { frontier: Frontier::Since(time), generation: 0 };
        let master = |StoredMaster { id, seen, after_failover, snapshot, after_restart }| Master {
            id,
            seen,
            seen_here: seen,
            stamped_since: None,
            disk: snapshot
                .map_or(Disk::Log, |it| Disk::Snapshot(Time(0) + Duration::from_secs(it))),
            after_failover: since(after_failover),
            after_restart: since(after_restart),
            replicas: BTreeMap::new(),
        };
        let masters = masters.into_iter().map(|(address, stored)| (address, master(stored)));
        Self {
            began: since(began),
            masters: masters.collect(),
            recovering_from: None,
            has_lost_a_shard: false,
        }
    }
}
