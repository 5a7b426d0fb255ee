//! One cache's owed purges. Requests for one rule merge, and the cache has one scan at a time.
//!
//! A request is paid only by a scan that starts after its gate and delay, and runs to its end.

use super::restores::RulePurge;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Time, backoff};
use crate::model::actions::Purge;
use crate::model::frontier::Frontier;
use crate::model::ids::{BatchId, CacheId};
use crate::model::pattern::{Effect, Matcher, Pattern, RulePatterns};
use crate::model::position::RequiredPosition;
use crate::schedule::checkpoint::{GatePlace, SavedPurge};
use crate::schedule::source::SourceSchedule;
use crate::schedule::source::frontiers::{Frontiers, Hold, Scope, earliest};
use crate::schedule::{Command, Turn};

/// Past this many for one rule, or this much text, the globs of single rows give way to their
/// templates' patterns. A scan's regex is about a hundred times as large as its text.
const MAX_PATTERNS: (usize, usize) = (1000, 128 << 10);
/// The same in the checkpoint, which a state table writes to the binlog every second.
const MAX_SAVED_PATTERNS: (usize, usize) = (16, 4 << 10);
/// Requests that come within this time of each other wait as one, so that they stay few.
const MERGE_WINDOW: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Scan {
    pub cache: CacheId,
    pub rules: RulePatterns,
    /// By rule: why the first request that it pays was made.
    pub causes: BTreeMap<Arc<str>, Arc<str>>,
    /// It is for the errand, and for nothing else.
    pub is_asked_for: bool,
    /// As for a `Delete`.
    pub is_recovering: bool,
}

/// An owed scan that would take some key.
pub struct OwedScan<'a> {
    pub rule: &'a Arc<str>,
    /// It waits for this batch to be due, and for the rule's rest to end.
    pub batch: BatchId,
    pub not_before: Time,
    pub has_failed: bool,
}

/// Where a purge comes from, which says when it runs and whether it is a *repeat*.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PurgeOrigin {
    /// A replay of the same changes would ask for it again.
    Binlog,
    /// It is for a gap, a rollback or the like, which no event shows.
    NoEvent,
    /// A command waits for it, so it does not wait for `purge_interval`.
    Errand,
}

/// What decides which scan may start.
#[derive(Clone, Copy)]
pub struct Readiness {
    pub due: BatchId,
    /// The errand will ask for no more purges, so one scan can serve them all.
    pub is_errand_due: bool,
    pub keeps_tags: bool,
    pub is_recovering: bool,
}

/// The changes that ask for a purge.
#[derive(Clone, Copy)]
pub struct PurgeRequest<'a> {
    pub batch: BatchId,
    pub required: &'a RequiredPosition,
    pub committed: Time,
    /// A place before them.
    pub before: &'a Frontier,
    pub origin: PurgeOrigin,
}

/// A rule's name and a lane. Requests merge only if both are the same.
type Key = (Arc<str>, Lane);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    /// The rule rests for `purge_interval` after each scan, so that the cache can fill.
    Purge,
    /// A sift empties nothing, so the rule rests only for as long as the scan took.
    Sift,
    Errand,
}

pub struct Purges {
    cache: CacheId,
    /// How long a rule rests after a scan.
    interval: Duration,
    owed: BTreeMap<Key, OwedPurge>,
    /// The earliest time for each rule's next scan.
    not_before: BTreeMap<Key, Time>,
    scanner: Scanner,
}

enum Scanner {
    Idle,
    /// The scan pays the requests from before this batch.
    Running {
        pays_before: BatchId,
        began: Time,
    },
}

pub struct OwedPurge {
    /// Each with the batch of its newest request.
    patterns: BTreeMap<Pattern, BatchId>,
    /// The requests that the running scan will pay.
    being_paid: Vec<Request>,
    /// The others, oldest first.
    waiting: VecDeque<Request>,
    required: RequiredPosition,
    /// Its last scan did not get to its end.
    has_failed: bool,
}

/// One or more requests that have merged.
struct Request {
    /// The newest of their batches.
    batch: BatchId,
    /// When the first was made, and when the oldest change behind them was committed.
    made: Time,
    committed: Time,
    hold: Hold,
    is_repeat: bool,
    cause: Option<Arc<str>>,
}

impl Purges {
    pub fn new(cache: CacheId, interval: Duration) -> Self {
        let (owed, not_before) = Default::default();
        Self { cache, interval, owed, not_before, scanner: Scanner::Idle }
    }

    /// The request's batch must not be due yet.
    pub fn request(
        &mut self,
        purge: &Purge,
        request: PurgeRequest<'_>,
        source: &mut SourceSchedule,
        now: Time,
    ) {
        let PurgeRequest { batch, required, committed, before, origin } = request;
        let hold = source.frontiers.hold(before, Scope::One(self.cache));
        let lane = match origin {
            PurgeOrigin::Errand => Lane::Errand,
            _ if purge.patterns.iter().any(Pattern::is_sift) => Lane::Sift,
            _ => Lane::Purge,
        };
        let owed = self.owed.entry((purge.rule.clone(), lane)).or_insert_with(|| {
            let (patterns, being_paid, waiting) = Default::default();
            OwedPurge {
                patterns,
                being_paid,
                waiting,
                required: required.clone(),
                has_failed: false,
            }
        });
        owed.required.extend(required);
        owed.add_request(
            Request {
                batch,
                made: now,
                committed,
                hold,
                is_repeat: origin != PurgeOrigin::Binlog,
                cause: purge.cause.clone(),
            },
            source.due,
            &mut source.frontiers,
        );
        // A wide pattern stands only for the globs that it replaced, or a trickle would keep it for ever.
        purge.patterns.iter().for_each(|pattern| owed.add_pattern(pattern, batch));
        if purge.patterns.iter().any(|it| it.wider.is_some())
            && owed.has_more_globs_than(MAX_PATTERNS)
        {
            for (pattern, batch) in std::mem::take(&mut owed.patterns) {
                owed.add_pattern(pattern.wider.as_deref().unwrap_or(&pattern), batch);
            }
        }
    }

    /// Starts a scan for the rules that have rested and have a request that is due.
    pub fn start_scan(&mut self, ready: Readiness, turn: &mut Turn) {
        let Scanner::Idle = self.scanner else { return };
        let (Readiness { due, is_errand_due, keeps_tags, is_recovering }, now) = (ready, turn.now);
        let may_start = |key: &Key, owed: &OwedPurge| {
            self.not_before.get(key).is_none_or(|&time| time <= now)
                && owed.waiting.iter().any(|request| request.batch < due)
        };
        let is_asked_for = is_errand_due
            && self.owed.iter().any(|(key, owed)| key.1 == Lane::Errand && may_start(key, owed));
        let (mut rules, mut causes) = (RulePatterns::new(), BTreeMap::new());
        for (key, owed) in
            self.owed.iter_mut().filter(|(key, _)| (key.1 == Lane::Errand) == is_asked_for)
        {
            if keeps_tags && owed.is_only_for_members() {
                owed.waiting.retain(|request| request.batch >= due);
            } else if may_start(key, owed) {
                let (paid, unpaid): (Vec<_>, Vec<_>) =
                    owed.waiting.drain(..).partition(|it| it.batch < due);
                (owed.being_paid, owed.waiting) = (paid, unpaid.into());
                causes.extend(
                    owed.being_paid.iter().find_map(|it| Some((key.0.clone(), it.cause.clone()?))),
                );
                let wanted =
                    owed.patterns.keys().filter(|it| !keeps_tags || it.effect != Effect::Members);
                rules.entry(key.0.clone()).or_default().extend(wanted.cloned());
            }
        }
        self.owed.retain(|_, owed| owed.requests().next().is_some());
        if !rules.is_empty() {
            self.scanner = Scanner::Running { pays_before: due, began: now };
            turn.order(Command::Scan(Scan {
                cache: self.cache,
                rules,
                causes,
                is_asked_for,
                is_recovering,
            }));
        }
    }

    /// The running scan may be on a server that has been replaced, so it pays nothing.
    pub fn distrust_scan(&mut self) {
        self.owed.values_mut().for_each(OwedPurge::put_back);
    }

    /// Returns the purges that are done, and must be repeated if the cache goes back.
    pub fn scanned(&mut self, failed: &[Arc<str>], now: Time) -> Vec<RulePurge> {
        let Scanner::Running { pays_before, began } =
            std::mem::replace(&mut self.scanner, Scanner::Idle)
        else {
            return Vec::new();
        };
        let mut repeats = Vec::new();
        for (key, owed) in self.owed.iter_mut().filter(|(_, owed)| !owed.being_paid.is_empty()) {
            owed.has_failed = failed.contains(&key.0);
            if owed.has_failed {
                owed.put_back();
                self.not_before.insert(key.clone(), now + backoff(u32::MAX));
                continue;
            }
            if std::mem::take(&mut owed.being_paid).iter().any(|request| request.is_repeat) {
                let whole = owed.patterns.keys().filter(|it| it.wider.is_none() || it.is_sift());
                repeats.push((key.0.clone(), whole.cloned().collect()));
            }
            owed.patterns.retain(|_, batch| *batch >= pays_before);
            let rest = match key.1 {
                Lane::Purge => self.interval,
                Lane::Sift => now.since(began).min(self.interval),
                Lane::Errand => Duration::ZERO,
            };
            self.not_before.insert(key.clone(), now + rest);
        }
        self.owed.retain(|_, owed| !owed.waiting.is_empty());
        repeats
    }

    pub fn owed(&self) -> impl Iterator<Item = (&Arc<str>, &OwedPurge)> {
        self.owed.iter().map(|((rule, _), owed)| (rule, owed))
    }

    pub fn scans_taking(&self, key: &[u8]) -> impl Iterator<Item = OwedScan<'_>> {
        self.owed.iter().filter_map(move |(id, owed)| {
            let takes = |pattern: &Pattern| {
                !matches!(pattern.effect, Effect::Publish { .. })
                    && key.starts_with(pattern.start.as_bytes())
                    && Matcher::new([pattern]).is_ok_and(|it| it.matches(key))
            };
            let batch =
                *owed.patterns.iter().filter(|(pattern, _)| takes(pattern)).map(|it| it.1).max()?;
            let not_before = self.not_before.get(id).copied().unwrap_or_default();
            Some(OwedScan { rule: &id.0, batch, not_before, has_failed: owed.has_failed })
        })
    }

    /// The next leader will find the errand's request, and do its purges from that.
    pub fn to_save(&self) -> Vec<SavedPurge> {
        let own = self.owed.iter().filter(|((_, lane), _)| *lane != Lane::Errand);
        own.filter_map(|((rule, _), owed)| owed.to_save(rule)).collect()
    }

    /// Whoever has asked for these has been told that they were not done.
    pub fn forget_errand(&mut self) {
        self.owed.retain(|(_, lane), _| *lane != Lane::Errand);
    }

    pub fn is_asked_for(&self) -> bool {
        self.owed.keys().any(|(_, lane)| *lane == Lane::Errand)
    }

    pub fn is_failing(&self) -> bool {
        self.owed.values().any(|owed| owed.has_failed)
    }

    /// When the oldest change was committed that is owed a purge.
    pub fn oldest(&self) -> Option<Time> {
        self.owed.values().filter_map(OwedPurge::committed).min()
    }
}

impl OwedPurge {
    fn add_request(&mut self, new: Request, due: BatchId, frontiers: &mut Frontiers) {
        // Any one scan pays all that are due.
        while self
            .waiting
            .get(1)
            .is_some_and(|second| self.waiting[0].batch.max(second.batch) < due)
            && let Some(second) = self.waiting.remove(1)
        {
            self.waiting[0].absorb(second, frontiers);
        }
        match self.waiting.back_mut() {
            Some(last) if last.batch >= due && new.made < last.made + MERGE_WINDOW => {
                last.absorb(new, frontiers)
            }
            _ => self.waiting.push_back(new),
        }
    }

    fn add_pattern(&mut self, pattern: &Pattern, batch: BatchId) {
        match self.patterns.get_mut(pattern) {
            Some(newest) => *newest = batch.max(*newest),
            None => drop(self.patterns.insert(pattern.clone(), batch)),
        }
    }

    fn has_more_globs_than(&self, (count, bytes): (usize, usize)) -> bool {
        let globs = self.patterns.keys().filter(|pattern| pattern.wider.is_some());
        self.patterns.len() > count
            || globs.map(|it| it.start.len() + it.rest.len()).sum::<usize>() > bytes
    }

    fn put_back(&mut self) {
        self.being_paid.drain(..).rev().for_each(|request| self.waiting.push_front(request));
    }

    /// Whether it is only for the members of tags, and for the messages that follow a scan.
    fn is_only_for_members(&self) -> bool {
        let mut effects = self.patterns.keys().map(|pattern| &pattern.effect);
        effects.clone().any(|effect| *effect == Effect::Members)
            && effects.all(|effect| matches!(effect, Effect::Members | Effect::Publish { .. }))
    }

    fn requests(&self) -> impl Iterator<Item = &Request> {
        self.being_paid.iter().chain(&self.waiting)
    }

    fn committed(&self) -> Option<Time> {
        self.requests().map(|request| request.committed).min()
    }

    fn to_save(&self, rule: &Arc<str>) -> Option<SavedPurge> {
        let are_many = self.has_more_globs_than(MAX_SAVED_PATTERNS);
        let patterns =
            self.patterns.keys().map(|it| it.wider.as_deref().filter(|_| are_many).unwrap_or(it));
        let from = earliest(self.requests().map(|request| &request.hold))?;
        Some(SavedPurge {
            rule: rule.clone(),
            patterns: patterns.collect::<BTreeSet<_>>().into_iter().cloned().collect(),
            committed: self.committed()?,
            is_repeat: self.requests().any(|request| request.is_repeat),
            place: GatePlace { required: self.required.clone(), from },
        })
    }
}

impl Request {
    fn absorb(&mut self, other: Self, frontiers: &mut Frontiers) {
        (self.batch, self.committed) =
            (self.batch.max(other.batch), self.committed.min(other.committed));
        self.is_repeat |= other.is_repeat;
        frontiers.lower(&mut self.hold, other.hold.frontier());
    }
}
