//! Version 2 of the checkpoint. `schedule::checkpoint` says what each field means.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caches::{StoredAbsent, StoredCache};
use super::packed::unpack;
use super::parts::{StoredFilePosition, StoredNotes, StoredPosition, StoredRequired};
use super::tables::StoredDefinitions;
use super::{Encoder, Unreadable, each};
use crate::base::time::{Offset, Time};
use crate::model::bookmark::Bookmark;
use crate::model::frontier::Frontier;
use crate::model::gtid::GtidSet;
use crate::model::position::Position;
use crate::model::problem::{Kind, Lasting, Problem};
use crate::model::witness::Witness;
use crate::schedule::Checkpoint;
use crate::schedule::checkpoint::{FileTimes, GatePlace, SavedReplay, SavedReplica};

#[derive(Serialize, Deserialize)]
pub struct Stored {
    deployment: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    position: StoredPosition,
    as_of: Time,
    #[serde(default, skip_serializing_if = "Offset::is_zero")]
    source_clock_ahead: Offset,
    also_read: GtidSet,
    settled_xa: Vec<String>,
    #[serde(flatten)]
    notes: StoredNotes,
    settled_early: Option<StoredPlace>,
    replicas: BTreeMap<String, StoredReplica>,
    caches: BTreeMap<String, StoredCache>,
    absent: Vec<StoredAbsent>,
    replays: Vec<StoredReplay>,
    queues: Option<String>,
    problems: Vec<StoredProblem>,
    failing: BTreeSet<String>,
    witness: StoredWitness,
    /// A packed `StoredDefinitions`.
    definitions: Arc<str>,
    /// A packed list of texts, each of which has a rule's settings as JSON.
    rules: Arc<str>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    disabled: BTreeMap<Arc<str>, StoredFrontier>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file_written_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file_refused_since: Option<Time>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoredFrontier {
    At { position: StoredPosition, as_of: Time },
    Since(Time),
    Both { position: StoredPosition, since: Time },
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct StoredPlace {
    required: StoredRequired,
    from: StoredFrontier,
}

#[derive(Serialize, Deserialize)]
struct StoredReplica {
    had: Option<StoredRequired>,
    left_out_from: Option<StoredFrontier>,
}

#[derive(Serialize, Deserialize)]
struct StoredReplay {
    from: StoredFrontier,
    cache: Option<String>,
    /// Each has a rule's settings as JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rules: Option<Arc<BTreeSet<Arc<str>>>>,
    owed_since: Time,
}

#[derive(Serialize, Deserialize)]
struct StoredProblem {
    /// It is stored as its label, which is public and so stays.
    kind: Kind,
    subject: String,
    message: String,
    fix: String,
    since: Time,
    latest: Time,
}

#[derive(Serialize, Deserialize)]
struct StoredWitness {
    server: Option<Arc<str>>,
    is_fragile: bool,
    fragile_until: Option<StoredFilePosition>,
    hid_what_it_applied: bool,
    applied_unlogged: bool,
    unlogged_places: Vec<StoredFilePosition>,
    log_was_off: bool,
    unlogged_schemas: BTreeSet<String>,
}

impl Stored {
    pub fn of(checkpoint: &Checkpoint, encoder: &mut Encoder) -> Self {
        let Checkpoint {
            deployment,
            absent,
            failing,
            source,
            bookmark,
            also_read,
            settled_early,
            replicas,
            caches,
            replays,
            queues,
            problems,
            witness,
            rules,
            disabled,
            file,
        } = checkpoint;
        let Bookmark { position, notes, settled_xa, as_of, offset } = &**bookmark;
        Self {
            deployment: *deployment,
            position: StoredPosition::from(&**position),
            as_of: *as_of,
            source_clock_ahead: *offset,
            source: source.clone(),
            also_read: also_read.clone(),
            settled_xa: settled_xa.clone(),
            notes: StoredNotes::of(notes),
            settled_early: settled_early.as_ref().map(Into::into),
            replicas: replicas.iter().map(|(address, it)| (address.clone(), it.into())).collect(),
            caches: caches.iter().map(|(name, it)| (name.clone(), StoredCache::of(it))).collect(),
            absent: absent.iter().map(StoredAbsent::of).collect(),
            failing: failing.clone(),
            replays: each(replays),
            queues: queues.clone(),
            problems: each(problems),
            witness: witness.into(),
            definitions: encoder
                .definitions
                .pack(&notes.definitions, |it| StoredDefinitions::from(it)),
            rules: encoder.rules.pack(rules, BTreeSet::clone),
            file_written_at: file.written_at,
            file_refused_since: file.refused_since,
            disabled: disabled.iter().map(|(name, from)| (name.clone(), from.into())).collect(),
        }
    }

    pub fn read(self) -> Result<Checkpoint, Unreadable> {
        let notes = self.notes.with(unpack::<StoredDefinitions>(&self.definitions)?.into()).into();
        let position = Position::from(self.position).into();
        let caches = self.caches.into_iter().map(|(name, it)| Ok((name, it.read()?)));
        Ok(Checkpoint {
            bookmark: Arc::new(Bookmark {
                position,
                notes,
                settled_xa: self.settled_xa,
                as_of: self.as_of,
                offset: self.source_clock_ahead,
            }),
            also_read: self.also_read,
            settled_early: self.settled_early.map(Into::into),
            replicas: self.replicas.into_iter().map(|(address, it)| (address, it.into())).collect(),
            caches: caches.collect::<Result<_, Unreadable>>()?,
            absent: self.absent.into_iter().map(StoredAbsent::read).collect::<Result<_, _>>()?,
            deployment: self.deployment,
            failing: self.failing,
            source: self.source,
            replays: each(self.replays),
            queues: self.queues,
            problems: each(self.problems),
            witness: self.witness.into(),
            rules: Arc::new(unpack(&self.rules)?),
            file: FileTimes {
                written_at: self.file_written_at,
                refused_since: self.file_refused_since,
            },
            disabled: self.disabled.into_iter().map(|(name, from)| (name, from.into())).collect(),
        })
    }
}

impl From<&Frontier> for StoredFrontier {
    fn from(frontier: &Frontier) -> Self {
        match frontier {
            Frontier::At { position, as_of } => {
                Self::At { position: (&**position).into(), as_of: *as_of }
            }
            Frontier::Since(time) => Self::Since(*time),
            Frontier::Both(position, since) => {
                Self::Both { position: (&**position).into(), since: *since }
            }
            Frontier::Unknown => Self::Unknown,
        }
    }
}

impl From<StoredFrontier> for Frontier {
    fn from(stored: StoredFrontier) -> Self {
        match stored {
            StoredFrontier::At { position, as_of } => {
                Self::At { position: Arc::new(position.into()), as_of }
            }
            StoredFrontier::Since(time) => Self::Since(time),
            StoredFrontier::Both { position, since } => {
                Self::Both(Arc::new(position.into()), since)
            }
            StoredFrontier::Unknown => Self::Unknown,
        }
    }
}

impl From<&GatePlace> for StoredPlace {
    fn from(GatePlace { required, from }: &GatePlace) -> Self {
        Self { required: required.into(), from: from.into() }
    }
}

impl From<StoredPlace> for GatePlace {
    fn from(StoredPlace { required, from }: StoredPlace) -> Self {
        Self { required: required.into(), from: from.into() }
    }
}

impl From<&SavedReplica> for StoredReplica {
    fn from(SavedReplica { had, left_out_from }: &SavedReplica) -> Self {
        Self {
            had: had.as_ref().map(Into::into),
            left_out_from: left_out_from.as_ref().map(Into::into),
        }
    }
}

impl From<StoredReplica> for SavedReplica {
    fn from(StoredReplica { had, left_out_from }: StoredReplica) -> Self {
        Self { had: had.map(Into::into), left_out_from: left_out_from.map(Into::into) }
    }
}

impl From<&SavedReplay> for StoredReplay {
    fn from(SavedReplay { from, cache, rules, owed_since }: &SavedReplay) -> Self {
        Self {
            from: from.into(),
            cache: cache.clone(),
            rules: rules.clone(),
            owed_since: *owed_since,
        }
    }
}

impl From<StoredReplay> for SavedReplay {
    fn from(StoredReplay { from, cache, rules, owed_since }: StoredReplay) -> Self {
        Self { from: from.into(), cache, rules, owed_since }
    }
}

impl From<&Lasting> for StoredProblem {
    fn from(Lasting { problem, latest }: &Lasting) -> Self {
        let Problem { kind, subject, message, fix, since, sources: _ } = problem.clone();
        Self { kind, subject, message, fix, since, latest: *latest }
    }
}

impl From<StoredProblem> for Lasting {
    fn from(StoredProblem { kind, subject, message, fix, since, latest }: StoredProblem) -> Self {
        Self {
            problem: Problem { kind, subject, message, fix, since, sources: Vec::new() },
            latest,
        }
    }
}

impl From<&Witness> for StoredWitness {
    fn from(witness: &Witness) -> Self {
        Self {
            server: witness.server.clone(),
            is_fragile: witness.is_fragile,
            fragile_until: witness.fragile_until.as_ref().map(Into::into),
            hid_what_it_applied: witness.hid_what_it_applied,
            applied_unlogged: witness.applied_unlogged,
            unlogged_places: each(&witness.unlogged_places),
            log_was_off: witness.log_was_off,
            unlogged_schemas: witness.unlogged_schemas.clone(),
        }
    }
}

impl From<StoredWitness> for Witness {
    fn from(stored: StoredWitness) -> Self {
        Self {
            server: stored.server,
            is_fragile: stored.is_fragile,
            fragile_until: stored.fragile_until.map(Into::into),
            hid_what_it_applied: stored.hid_what_it_applied,
            applied_unlogged: stored.applied_unlogged,
            unlogged_places: each(stored.unlogged_places),
            log_was_off: stored.log_was_off,
            unlogged_schemas: stored.unlogged_schemas,
        }
    }
}
