//! What a stretch of the binlog asks for. The stream makes it, and the schedule owes it.

use std::sync::Arc;
use std::time::Duration;

use super::actions::{Action, Actions, Purge};
use super::bookmark::Bookmark;
use super::commits::Commits;
use super::ids::CacheId;
use super::keys::Keys;
use super::lookup::Image;
use super::occasion::Occasion;
use super::position::RequiredPosition;
use super::reason::Reason;
use crate::base::time::Time;

/// An idle stream hears from its source this often, and then sends a batch with no work.
pub const HEARTBEAT: Duration = Duration::from_millis(500);

/// About 2,000 short keys: few enough to delete without stalling the cache, and to park as one.
pub const BATCH_BYTES: usize = 32 * 1024;

/// One stretch of the binlog. It may begin and end inside a transaction.
#[derive(Debug)]
pub struct Batch {
    pub work: Option<Work>,
    /// Where reading may start again once this batch, and every one before it, is settled.
    pub bookmark: Arc<Bookmark>,
    /// How far reading has got, which a prepared XA transaction does not hold back.
    pub reached: Arc<Bookmark>,
    /// It is set once for each connection, when reading has got to where the log ended at its start.
    pub caught_up: Option<RequiredPosition>,
    /// The memory that the stream holds for XA transactions that wait for their commit.
    pub held_bytes: usize,
}

#[derive(Debug)]
pub struct Work {
    pub required: RequiredPosition,
    /// When its oldest change was committed.
    pub committed: Time,
    pub actions: Vec<CacheActions>,
    pub purges: Vec<Purge>,
    /// Some of those are for a cause that no event shows, so a replay would not ask for them again.
    pub has_unlogged_cause: bool,
    pub lookups: Vec<LookupRequest>,
    pub unknown: Vec<Unknown>,
    pub filters: Vec<FilterChange>,
    pub counts: Vec<Count>,
}

/// Actions, and the caches that they are for.
#[derive(Debug)]
pub struct CacheActions {
    pub caches: Arc<[CacheId]>,
    pub actions: Arc<Actions>,
    /// The rows that the stream made them of. If those gave several kinds of action, the first has them.
    pub commits: Commits,
}

impl CacheActions {
    pub fn new(caches: Arc<[CacheId]>, actions: Arc<Actions>) -> Self {
        Self { caches, actions, commits: Commits::default() }
    }
}

/// One version of a rule. An edit keeps the rule's name and changes its saved form.
#[derive(Clone, Debug)]
pub struct RuleId {
    pub name: Arc<str>,
    /// The rule's settings as JSON, from which it can be made again.
    pub saved: Arc<str>,
}

/// Changed rows whose keys depend on their rule's lookup.
#[derive(Clone, Debug)]
pub struct LookupRequest {
    pub rule: RuleId,
    pub caches: Arc<[CacheId]>,
    pub images: Arc<[Image]>,
    /// What to do if the lookup cannot tell the keys.
    pub purge: Option<Purge>,
    /// Whether that purge takes every key that the rule could have made.
    pub purge_takes_all: bool,
    /// For the actions that it finds.
    pub occasion: Option<Arc<Occasion>>,
}

/// Changes for which a rule cannot tell its keys.
#[derive(Clone, Debug)]
pub struct Unknown {
    pub rule: Arc<str>,
    pub reason: Reason,
    pub changes: u64,
    /// Whether a purge will take every key that the rule could have made.
    pub purged: bool,
    /// That of the first of those changes. A gap, for one, has none.
    pub occasion: Option<Occasion>,
}

impl Unknown {
    /// What a purge for it is logged with.
    pub fn cause(&self) -> String {
        let reason = self.reason.describe().1;
        self.occasion.as_ref().map_or(reason.into(), |occasion| format!("{occasion}: {reason}"))
    }
}

/// What some changes mean for one Bloom filter.
#[derive(Debug)]
pub struct FilterChange {
    pub filter: Arc<str>,
    /// The values that now exist, or the reason why they cannot be known.
    pub values: Result<Keys, Reason>,
}

/// How many changed rows a rule has met, and how many keys it has made of them.
#[derive(Debug)]
pub struct Count {
    pub rule: Arc<str>,
    pub rows: u64,
    pub keys: usize,
}

impl Batch {
    /// For a stream that holds nothing back.
    pub fn at(
        bookmark: Arc<Bookmark>,
        work: Option<Work>,
        caught_up: Option<RequiredPosition>,
    ) -> Self {
        Self { work, reached: bookmark.clone(), bookmark, caught_up, held_bytes: 0 }
    }
}

impl Work {
    pub fn new(required: RequiredPosition, committed: Time) -> Self {
        let (actions, purges, lookups, unknown, filters, counts) = Default::default();
        Self {
            required,
            committed,
            actions,
            purges,
            has_unlogged_cause: false,
            lookups,
            unknown,
            filters,
            counts,
        }
    }

    /// Whether any cache is concerned.
    pub fn concerns_a_cache(&self) -> bool {
        // Every field is named, so that a new one does not compile until it is thought of here.
        let Self {
            actions,
            purges,
            lookups,
            unknown,
            required: _,
            committed: _,
            has_unlogged_cause: _,
            filters: _,
            counts: _,
        } = self;
        !(actions.is_empty() && purges.is_empty() && lookups.is_empty() && unknown.is_empty())
    }

    /// The same work with its actions spread over as many batches as they fill. The last has the rest.
    pub fn into_batches(mut self) -> Vec<Self> {
        // A message must follow every delete of its change, so nothing may overtake it or lag behind.
        if self.actions.iter().any(|it| it.actions.action == Action::Publish) {
            return vec![self];
        }
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for next in std::mem::take(&mut self.actions) {
            if bytes >= BATCH_BYTES {
                let actions = std::mem::take(&mut self.actions);
                batches.push(Self { actions, ..Self::new(self.required.clone(), self.committed) });
                bytes = 0;
            }
            bytes += next.actions.keys.bytes();
            self.actions.push(next);
        }
        batches.push(self);
        batches
    }

    /// Leaves out what is for other caches.
    pub fn keep_to(&mut self, caches: &[CacheId]) {
        let narrow = |own: &mut Arc<[CacheId]>| {
            *own = own.iter().copied().filter(|cache| caches.contains(cache)).collect();
            !own.is_empty()
        };
        self.actions.retain_mut(|actions| narrow(&mut actions.caches));
        self.purges.retain_mut(|purge| narrow(&mut purge.caches));
        self.lookups.retain_mut(|lookup| narrow(&mut lookup.caches));
    }
}
