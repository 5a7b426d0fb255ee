//! What must outlive the process. Everything else is read from the binlog again.
//!
//! These are values in memory, and may change freely. `state::stored` has the formats.

use super::source::Start;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::absent::{AbsentCaches, Legacy};
use super::cache::purges::PurgeOrigin;
pub use super::cache::restores::{Master, Repeat, Repeats, ServerRecord};
use super::source::edits::CatchUp;
pub use super::source::edits::FileTimes;
use super::source::frontiers::Scope;
use super::source::lasting::LastingProblems;
use super::source::used_rules::UsedRules;
use super::{CachePlace, Notice, SavedRules, Schedule};
use crate::base::time::Time;
use crate::model::bookmark::Bookmark;
use crate::model::frontier::Frontier;
use crate::model::gtid::GtidSet;
use crate::model::ids::CacheId;
use crate::model::pattern::Pattern;
use crate::model::position::RequiredPosition;
use crate::model::problem::{Kind, Lasting};
use crate::model::witness::Witness;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// A random number that is drawn at the first start. Version 1 had none.
    pub deployment: Option<u64>,
    /// Everything before this is settled.
    pub bookmark: Arc<Bookmark>,
    /// The newest transactions after the bookmark that were acted on. A new source must have them.
    pub also_read: GtidSet,
    /// What work waits for that was settled before it was due. Its marks will not be made again.
    pub settled_early: Option<GatePlace>,
    /// By address.
    pub replicas: BTreeMap<String, SavedReplica>,
    /// By name.
    pub caches: BTreeMap<String, SavedCache>,
    pub absent: Vec<AbsentCache>,
    pub replays: Vec<SavedReplay>,
    /// Where work is parked, so that it is not left behind if that changes.
    pub queues: Option<String>,
    pub problems: Vec<Lasting>,
    pub witness: Witness,
    pub rules: SavedRules,
    /// By name, where each disabled rule stopped.
    pub disabled: BTreeMap<Arc<str>, Frontier>,
    pub file: FileTimes,
    /// The subjects of the leader's broken rules and refused logins, which a standby need not do better.
    /// The daemon fills this in.
    pub failing: BTreeSet<String>,
    /// The source's address, by which it finds this after a change of name. The daemon fills this in too.
    pub source: Option<String>,
}

/// All that is needed to line some work up at the gate again.
#[derive(Clone, Debug, PartialEq)]
pub struct GatePlace {
    pub required: RequiredPosition,
    /// A place before the work.
    pub from: Frontier,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedReplica {
    /// What it was proved to have, so that its restore from a snapshot shows.
    pub had: Option<RequiredPosition>,
    /// Where its replay will start, if it is left out.
    pub left_out_from: Option<Frontier>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedCache {
    /// Version 1 did not say.
    pub place: Option<CachePlace>,
    pub servers: Option<ServerRecord>,
    pub repeats: Repeats,
    pub purges: Vec<SavedPurge>,
    pub parked: Option<SavedParking>,
}

/// A cache that an earlier file had, and the present one does not.
#[derive(Clone, Debug, PartialEq)]
pub struct AbsentCache {
    pub name: String,
    /// Its frontier, from which it is replayed if it comes back.
    pub from: Frontier,
    pub saved: SavedCache,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SavedPurge {
    pub rule: Arc<str>,
    pub patterns: BTreeSet<Pattern>,
    pub committed: Time,
    /// No replay would ask for it again.
    pub is_repeat: bool,
    pub place: GatePlace,
}

/// The messages that are parked for one cache.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedParking {
    /// Where their replay starts, should they be lost.
    pub from: Frontier,
    /// By the pass that is owed: when the oldest change was committed.
    pub oldest: [Option<Time>; 2],
    /// `None` if they are not listed.
    pub ids: Option<Vec<RangeInclusive<u64>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SavedReplay {
    pub from: Frontier,
    /// The name of the only cache that needs it.
    pub cache: Option<String>,
    /// The only rules that need it.
    pub rules: Option<SavedRules>,
    pub owed_since: Time,
}

impl Checkpoint {
    /// `None` until the stream has given a first position.
    pub fn of(schedule: &Schedule) -> Option<Self> {
        let Schedule { settings, source, caches, absent, parking, .. } = schedule;
        let replicas =
            settings.replicas.iter().zip(&source.gate.replicas).map(|(address, replica)| {
                let (had, left_out_from) =
                    (replica.had.as_deref().cloned(), replica.left_out_from().cloned());
                (address.clone(), SavedReplica { had, left_out_from })
            });
        let name = |cache: CacheId| settings.caches[cache].name.clone();
        let caches = caches.iter().map(|cache| {
            let saved = SavedCache {
                place: Some(settings.caches[cache.id].place.clone()),
                servers: cache.restores.to_save(),
                repeats: cache.restores.repeats.clone(),
                purges: cache.purges.to_save(),
                parked: parking.outstanding[cache.id].to_save(),
            };
            (name(cache.id), saved)
        });
        let replays = source.replays.owed().map(|replay| SavedReplay {
            from: replay.hold.frontier().clone(),
            cache: match replay.hold.scope() {
                Scope::One(cache) => Some(name(cache)),
                Scope::All => None,
            },
            rules: replay.catch_up.as_ref().map(|it| it.rules.clone()),
            owed_since: replay.owed_since,
        });
        let is_all_settled = source.stream.first_live.is_some() && source.is_settled();
        Some(Self {
            deployment: Some(settings.deployment),
            bookmark: source.ledger.settled()?.clone(),
            also_read: if is_all_settled {
                GtidSet::default()
            } else {
                source.stream.also_read.clone()
            },
            settled_early: source.settled_early().cloned(),
            replicas: replicas.collect(),
            caches: caches.collect(),
            absent: absent.iter().cloned().collect(),
            failing: BTreeSet::new(),
            source: None,
            replays: replays.collect(),
            queues: settings.queues.clone(),
            problems: source.lasting.iter().cloned().collect(),
            witness: source.witness.clone(),
            rules: source.used_rules.all.clone(),
            disabled: source.edits.disabled.clone(),
            file: source.edits.to_save(),
        })
    }

    /// What it says, if the rule that `subject` names may be stale.
    pub fn suspicion_of(&self, subject: &str) -> Option<&Lasting> {
        let wanted = (Kind::RuleMayBeStale, subject.to_owned());
        self.problems.iter().find(|lasting| lasting.problem.identity() == wanted)
    }

    pub(super) fn restore(self, schedule: &mut Schedule) {
        // Every field is named, so that none can be saved and then forgotten.
        let Self {
            bookmark,
            also_read,
            settled_early,
            replicas,
            caches,
            absent,
            replays,
            queues,
            problems,
            witness,
            rules,
            disabled,
            file,
            deployment: _,
            failing: _,
            source: _,
        } = self;
        let Schedule { settings, source, turn, .. } = schedule;
        // The stream may draw its next history anew, and then no place after the bookmark compares.
        let (start, now) = (bookmark.frontier(), turn.now);

        source.ledger.reach(bookmark.clone());
        if bookmark.as_of != Time(0) {
            source.edits.note_place(&bookmark, bookmark.as_of);
        }
        source.edits.recall(file);
        source.edits.disabled =
            disabled.into_iter().map(|(name, from)| (name, from.earlier(&start))).collect();
        (source.stream.latest, source.stream.also_read) = (Some(bookmark), also_read);
        (source.used_rules, source.lasting) =
            (UsedRules::new(rules), LastingProblems::new(problems));
        (source.start, source.witness) = (Start::Checkpoint, witness);
        if let Some(place) = settled_early {
            source.open_unmarked(place.no_later_than(&start), now);
        }
        for replay in replays.iter().filter(|replay| replay.cache.is_none()) {
            let (from, since) = (replay.from.earlier(&start), replay.owed_since);
            match replay.rules.clone().map(|rules| CatchUp { rules, notes: None }) {
                Some(catch_up) => {
                    source.replays.catch_up(&from, catch_up, &mut source.frontiers, since)
                }
                None => source.request_replay(&from, Scope::All, since),
            }
        }
        for (address, SavedReplica { had, left_out_from }) in replicas {
            let from = left_out_from.map(|from| from.earlier(&start));
            match settings.replicas.iter().position(|listed| *listed == address) {
                Some(index) => {
                    let replica = &mut source.gate.replicas[index];
                    replica.had = had.map(Arc::new);
                    from.inspect(|from| replica.leave_out(from, &mut source.frontiers));
                }
                // It will never be heard of again, and what it served may still be cached.
                None => from.iter().for_each(|from| source.request_replay(from, Scope::All, now)),
            }
        }

        // So far, all that is held is held for every cache.
        let shared = source.frontiers.of(CacheId(0), start.clone());
        let replays_of = |name: &str| {
            Vec::from_iter(replays.iter().filter(|it| it.cache.as_deref() == Some(name)))
        };
        let frontier_of = |name: &str, saved: &SavedCache| {
            let own = replays_of(name).into_iter().map(|replay| &replay.from);
            let own = own.chain(saved.parked.iter().map(|parked| &parked.from));
            own.fold(shared.clone(), |frontier, from| frontier.earlier(from))
        };
        let present = caches.into_iter().collect();
        let (absent, legacies) =
            AbsentCaches::match_up(&settings.caches, present, absent, frontier_of);
        absent.iter().for_each(|it| turn.notice(Notice::CacheAbsent(it.name.clone())));
        schedule.absent = absent;

        for (id, legacy) in CacheId::each(legacies) {
            for (index, legacy) in legacy.into_iter().enumerate() {
                let (saved, start, owed) = match legacy {
                    Legacy::Own(name, saved) => {
                        let own = replays_of(&name).into_iter();
                        (
                            saved,
                            start.clone(),
                            own.map(|it| (it.from.clone(), it.owed_since)).collect(),
                        )
                    }
                    Legacy::Missed(from, saved) => (saved, from.earlier(&start), vec![(from, now)]),
                };
                for (from, since) in owed {
                    schedule.source.request_replay(&from.earlier(&start), Scope::One(id), since);
                }
                saved.restore(id, index == 0, queues == schedule.settings.queues, &start, schedule);
            }
        }
    }
}

impl GatePlace {
    fn no_later_than(self, start: &Frontier) -> Self {
        Self { from: self.from.earlier(start), ..self }
    }
}

impl SavedCache {
    /// A cache may take over from several, but has the servers and the messages of only the first.
    fn restore(
        self,
        id: CacheId,
        is_first: bool,
        has_same_queues: bool,
        start: &Frontier,
        Schedule { settings, source, caches, parking, turn, .. }: &mut Schedule,
    ) {
        let (Self { place, servers, repeats, purges, parked }, now) = (self, turn.now);
        if let Some(mut parked) = parked {
            parked.from.lower_to(start);
            let is_same_cache = is_first && place.is_none_or(|it| it == settings.caches[id].place);
            if has_same_queues && is_same_cache {
                parking.outstanding[id].inherit(parked, &mut source.frontiers);
            } else {
                source.request_replay(&parked.from, Scope::One(id), now);
                turn.notice(Notice::QueuesChanged);
            }
        }
        if is_first {
            caches[id].restores.recall(servers, repeats, start, now);
        }
        for SavedPurge { rule, patterns, committed, is_repeat, place } in purges {
            let origin = if is_repeat { PurgeOrigin::NoEvent } else { PurgeOrigin::Binlog };
            let place = place.no_later_than(start);
            caches[id].owe_purge((rule, patterns), place, (origin, committed), source, now);
        }
    }
}
