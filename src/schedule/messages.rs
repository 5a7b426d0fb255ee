//! What goes into the schedule, and what comes out.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ErrandInput, Found, Look, ParkedWork, RuleSet, SavedRules, Scan, Stamp};
use crate::base::time::Time;
use crate::model::actions::Actions;
use crate::model::applied::{PrimaryState, ReplicaState};
use crate::model::bookmark::Notes;
use crate::model::commits::Commits;
use crate::model::frontier::Frontier;
use crate::model::ids::{BatchId, CacheId, ReplicaId};
use crate::model::position::RequiredPosition;
use crate::model::problem::Problem;
use crate::model::witness::Witness;
use crate::model::work::{Batch, CacheActions, LookupRequest, Unknown, Work};

#[derive(Clone, Debug)]
pub struct Settings {
    pub delay: Duration,
    pub max_replica_wait: Duration,
    pub late_delay: Duration,
    /// The bytes of owed work at which reading pauses.
    pub memory: usize,
    /// Their addresses, by which the checkpoint names them.
    pub replicas: Vec<String>,
    pub caches: Vec<ScheduledCache>,
    /// A command runs the schedule, and ends it with its errand. It has no stamps.
    pub is_for_one_errand: bool,
    /// Names the broker and the queues that work is parked in.
    pub queues: Option<String>,
    /// Tells this process's parked messages from those of any other.
    pub run: u32,
    /// Tells this checkpoint's stamps and messages from those of any other. A checkpoint keeps its own.
    pub deployment: u64,
}

#[derive(Clone, Debug)]
pub struct ScheduledCache {
    pub name: String,
    pub place: CachePlace,
    pub purge_interval: Duration,
    pub replay_window: Duration,
}

/// Which keys a cache is, whatever the file calls it.
#[derive(Clone, Debug, PartialEq)]
pub struct CachePlace {
    pub servers: String,
    /// The database and the prefix.
    pub keyspace: String,
}

/// The work of one rule, from the live stream or else from replays. No flow waits for another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub rule: Arc<str>,
    pub is_replayed: bool,
}

/// Which of a change's two deletes is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    First,
    Second,
}

/// Names a `Command::Delete` in its outcome.
#[derive(Debug)]
pub struct DeleteTicket {
    pub cache: CacheId,
    pub(super) number: u64,
}

/// Names a `Command::LookUp` in its outcome.
#[derive(Debug)]
pub struct LookupTicket(pub(super) u64);

/// Names a `Command::Park` in its outcome.
#[derive(Debug)]
pub struct ParkTicket(pub(super) u64);

/// Names a parked message while the broker has lent it to this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Delivery(pub u64);

#[derive(Debug)]
pub enum Input {
    /// The stream has connected to a log that ends at `end`. Every later batch is made by `rules`.
    Connected {
        end: RequiredPosition,
        new_history: bool,
        rules: RuleSet,
    },
    Read(Box<Batch>),
    /// A risk that one event has shown.
    Warned(Problem),
    Witnessed(Witness),
    /// What the primary has applied, or `None` if it did not answer.
    Primary(Option<PrimaryState>),
    /// The same for each server behind a replica's name.
    Replica(ReplicaId, Option<Vec<ReplicaState>>),
    /// Whether the source may have a replica that is not listed.
    Unlisted(bool),
    /// `None` if the primary did not answer.
    LookedUp(LookupTicket, Option<Box<Found>>),
    Deleted(DeleteTicket, DeleteOutcome),
    Scanned {
        cache: CacheId,
        /// The rules for which it did not get to its end.
        failed: Vec<Arc<str>>,
    },
    /// Whether the broker takes messages.
    Broker(bool),
    Parked {
        ticket: ParkTicket,
        confirmed: bool,
    },
    Delivered(Delivery, ParkedWork),
    /// The broker holds no parked message.
    BrokerEmpty,
    /// What a cache's servers say of themselves.
    Looked(CacheId, Look),
    Replayed(Box<Work>),
    /// The replay has sent all of its work.
    ReplayEnded,
    Errand(ErrandInput),
    /// The last deletes of keys whose void claims would have expired by now.
    ClaimsEnded(Vec<(CacheId, Actions)>),
    TimePassed,
}

#[derive(Debug, PartialEq)]
pub enum DeleteOutcome {
    Confirmed,
    /// The cache did all but these. Each has the index of the actions that it is a part of.
    Partial(Vec<(usize, Arc<Actions>)>),
    Failed,
}

/// All that follows from one step. The marks must change before any command is carried out.
#[derive(Debug)]
pub struct Turn {
    pub now: Time,
    pub marks: Vec<MarkChange>,
    pub commands: Vec<Command>,
    pub notices: Vec<Notice>,
}

#[derive(Debug)]
pub enum MarkChange {
    Set { batch: BatchId, actions: Vec<CacheActions> },
    Clear { batch: BatchId },
}

/// Something to do on a server.
#[derive(Debug)]
pub enum Command {
    Delete(Delete),
    Scan(Scan),
    /// Writes it on the servers that answered this round's look. Nothing waits for that.
    Stamp {
        cache: CacheId,
        round: u64,
        stamp: Stamp,
    },
    LookUp(LookupTicket, Arc<LookupRequest>),
    Park(ParkTicket, ParkedWork),
    /// Gives a delivery back to the broker, which delivers it again unless it is `done`.
    Release {
        delivery: Delivery,
        done: bool,
    },
    /// Reads the binlog again, under the running rules and these earlier ones.
    Replay {
        from: Frontier,
        notes: Arc<Notes>,
        rules: SavedRules,
        /// With `Some`, these take the place of the running rules.
        only: Option<SavedRules>,
    },
}

/// What is worth a line in the log, or a count.
#[derive(Debug)]
pub enum Notice {
    /// The gate has stopped waiting for a replica.
    LeftOut(ReplicaId),
    /// A replica lacks changes that it once had, and is left out for it.
    GoneBack(ReplicaId),
    Returned(ReplicaId),
    /// A cache may have got deleted keys back.
    Restored {
        cache: CacheId,
        from: Frontier,
    },
    /// The checkpoint has a cache of this name that is not configured, and keeps what it is owed.
    CacheAbsent(String),
    /// Work was parked in other queues than the configured ones, or for a cache at another address.
    QueuesChanged,
    /// The broker is empty, though some parked work never came back.
    ParkedLost,
    /// A cache answers again, but its parked work is in a broker that does not.
    ParkedStranded,
    /// Second deletes did not fit in memory while they waited, and are read from the binlog again.
    Deferred,
    /// New rules are given the changes that they have missed.
    CatchingUp,
    Unknown(Unknown),
}

#[derive(Debug)]
pub struct Delete {
    pub ticket: DeleteTicket,
    pub pass: Pass,
    /// No other delete waits for this one, so it may wait long for a slow server.
    pub is_retry: bool,
    /// It repeats a second delete, for replicas that are not listed.
    pub is_late: bool,
    /// The cache has gone back, so a counter must not count through values that it has had before.
    pub is_recovering: bool,
    pub actions: Vec<Arc<Actions>>,
    /// The rows behind each run of `actions`, in order. A last delete and a late one have none.
    pub commits: Vec<(Range<usize>, Arc<Commits>)>,
}

impl std::fmt::Display for CachePlace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.servers, self.keyspace)
    }
}

impl Pass {
    pub const BOTH: [Self; 2] = [Self::First, Self::Second];

    pub fn label(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Second => "second",
        }
    }
}

impl Turn {
    pub(super) fn at(now: Time) -> Self {
        Self { now, marks: Vec::new(), commands: Vec::new(), notices: Vec::new() }
    }

    pub(super) fn order(&mut self, command: Command) {
        self.commands.push(command);
    }

    pub(super) fn notice(&mut self, notice: Notice) {
        self.notices.push(notice);
    }
}

impl Delete {
    /// What the metrics and a dry run call its pass.
    pub fn pass_label(&self) -> &'static str {
        if self.is_late { "late" } else { self.pass.label() }
    }

    /// The commits whose rows have had this pass. The rest will be in a later delete.
    pub fn rows_done(&self, outcome: &DeleteOutcome) -> impl Iterator<Item = (Time, u64)> {
        let is_done = move |own: &Range<usize>| match outcome {
            DeleteOutcome::Confirmed => true,
            DeleteOutcome::Partial(left) => {
                let next = left.partition_point(|(index, _)| *index < own.start);
                left.get(next).is_none_or(|(index, _)| *index >= own.end)
            }
            DeleteOutcome::Failed => false,
        };
        self.commits.iter().filter(move |(own, _)| is_done(own)).flat_map(|(_, it)| it.iter())
    }
}
