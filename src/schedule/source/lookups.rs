//! Runs each lookup at its change, and again after the gate, when the primary surely shows the change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::frontiers::Hold;
use crate::base::time::{Time, backoff};
use crate::model::actions::{Actions, Purge};
use crate::model::ids::{BatchId, CacheId};
use crate::model::lookup::Image;
use crate::model::occasion::Occasion;
use crate::model::position::RequiredPosition;
use crate::model::reason::Reason;
use crate::model::work::{CacheActions, LookupRequest, Unknown, Work};
use crate::schedule::under_way::UnderWay;
use crate::schedule::{Command, Flow, LookupTicket, Pass, Turn};

/// Each takes a connection to the primary. Past the first figure, a flow may start one only if it has
/// none running, so that a slow or locked table holds up no other.
const AT_ONCE: usize = 4;
const MAX_AT_ONCE: usize = 32;

/// What the rule has made of the rows that some lookups gave.
#[derive(Debug, Default)]
pub struct Found {
    /// How many of the last rows were left for another lookup, since the others gave so many keys.
    pub rows_left: usize,
    pub actions: Vec<Arc<Actions>>,
    /// Its globs.
    pub purge: Option<Purge>,
    /// It is equal for equal actions and globs.
    pub digest: u64,
    /// Why there may be more.
    pub unknown: Option<Reason>,
}

/// What follows from a lookup's result.
pub struct Answer {
    /// The batch of the change, which has one debt for the lookup.
    pub batch: BatchId,
    pub work: Work,
    pub hold: Hold,
    pub is_replayed: bool,
    /// Some rows have become a lookup of their own, and so one debt more.
    pub is_split: bool,
    /// The lookup will not run again, so that debt is paid.
    pub is_last: bool,
}

#[derive(Clone)]
pub struct PendingLookup {
    flow: Flow,
    request: Arc<LookupRequest>,
    /// Its batch, and a number of its own.
    pub place: (BatchId, u64),
    pub required: Arc<RequiredPosition>,
    pub committed: Time,
    pub hold: Hold,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unanswered,
    /// It has had an answer with this digest, from before its batch was due.
    Answered(u64),
}

struct Running {
    lookup: PendingLookup,
    was_due: bool,
}

type Queue = BTreeMap<(BatchId, u64), PendingLookup>;

#[derive(Default)]
pub struct Lookups {
    /// By the pass that each is to find the keys for, and by flow. No queue is empty.
    queues: [BTreeMap<Flow, Queue>; 2],
    running: UnderWay<Running>,
    /// How many have been added so far.
    added: u64,
    /// How often in a row the primary has not answered.
    failures: u32,
    pub retry_at: Time,
    /// Of the live stream's, and of those that replays have brought.
    bytes: [usize; 2],
}

impl PendingLookup {
    fn bytes(&self) -> usize {
        4 * size_of::<Self>() + self.request.images.iter().map(Image::bytes).sum::<usize>()
    }

    fn with_rows(&self, images: &[Image]) -> Self {
        let request =
            LookupRequest { images: images.into(), ..LookupRequest::clone(&self.request) };
        Self { request: request.into(), ..self.clone() }
    }

    fn pass(&self) -> Pass {
        match self.stage {
            Stage::Unanswered => Pass::First,
            Stage::Answered(_) => Pass::Second,
        }
    }
}

impl Lookups {
    pub fn add(
        &mut self,
        batch: BatchId,
        (request, is_replayed): (LookupRequest, bool),
        required: Arc<RequiredPosition>,
        committed: Time,
        hold: Hold,
    ) {
        let (flow, request) =
            (Flow { rule: request.rule.name.clone(), is_replayed }, Arc::new(request));
        let (place, stage) = ((batch, 0), Stage::Unanswered);
        self.begin(PendingLookup { flow, request, place, required, committed, hold, stage });
    }

    fn begin(&mut self, lookup: PendingLookup) {
        self.added += 1;
        *self.bytes_of(&lookup) += lookup.bytes();
        self.enqueue(PendingLookup {
            place: (lookup.place.0, self.added),
            stage: Stage::Unanswered,
            ..lookup
        });
    }

    fn enqueue(&mut self, lookup: PendingLookup) {
        let queue = self.queues[lookup.pass() as usize].entry(lookup.flow.clone()).or_default();
        queue.insert(lookup.place, lookup);
    }

    fn bytes_of(&mut self, lookup: &PendingLookup) -> &mut usize {
        &mut self.bytes[usize::from(lookup.flow.is_replayed)]
    }

    pub fn bytes(&self) -> usize {
        self.bytes.iter().sum()
    }

    pub fn replayed_bytes(&self) -> usize {
        self.bytes[1]
    }

    /// `may_start` says for which flows there is room.
    pub fn start(&mut self, due: BatchId, may_start: impl Fn(&Flow) -> bool, turn: &mut Turn) {
        let most = if self.failures > 0 { 1 } else { MAX_AT_ONCE };
        while self.running.iter().len() < most && turn.now >= self.retry_at {
            // A flow's second ones go first: they free memory, and would else wait for a quiet moment.
            let ready = [(Pass::Second, due), (Pass::First, BatchId::END)].into_iter().flat_map(
                |(pass, end)| {
                    let queues = self.queues[pass as usize].iter();
                    queues.filter_map(move |(flow, queue)| {
                        Some((flow, pass, *queue.range(..(end, 0)).next()?.0))
                    })
                },
            );
            let running =
                |flow: &Flow| self.running.iter().filter(|it| it.lookup.flow == *flow).count();
            let next = ready
                .filter(|it| may_start(it.0))
                .min_by_key(|&(flow, pass, place)| (running(flow), pass == Pass::First, place));
            let next = next.filter(|it| running(it.0) == 0 || self.running.iter().len() < AT_ONCE);
            let Some((flow, pass, place)) =
                next.map(|(flow, pass, place)| (flow.clone(), pass, place))
            else {
                return;
            };
            let queues = &mut self.queues[pass as usize];
            let Some(lookup) = queues.get_mut(&flow).and_then(|queue| queue.remove(&place)) else {
                return;
            };
            queues.retain(|_, queue| !queue.is_empty());
            let (request, was_due) = (lookup.request.clone(), lookup.place.0 < due);
            let ticket = LookupTicket(self.running.add(Running { lookup, was_due }));
            turn.order(Command::LookUp(ticket, request));
        }
    }

    /// The live stream's lookups that have run once, and are not yet due.
    pub fn take_waiting(&mut self, due: BatchId) -> Vec<PendingLookup> {
        let queues = &mut self.queues[Pass::Second as usize];
        let live = queues.iter_mut().filter(|(flow, _)| !flow.is_replayed);
        let taken: Vec<_> =
            live.flat_map(|(_, queue)| queue.split_off(&(due, 0)).into_values()).collect();
        queues.retain(|_, queue| !queue.is_empty());
        taken.iter().for_each(|lookup| *self.bytes_of(lookup) -= lookup.bytes());
        taken
    }

    /// With nothing `found`, the lookup will run again after a pause.
    pub fn hear(
        &mut self,
        ticket: LookupTicket,
        found: Option<Box<Found>>,
        now: Time,
    ) -> Option<Answer> {
        let Running { mut lookup, was_due } = self.running.take(ticket.0);
        let Some(found) = found else {
            self.failures = self.failures.saturating_add(1);
            self.retry_at = now + backoff(self.failures);
            self.enqueue(lookup);
            return None;
        };
        self.failures = 0;
        let is_split = found.rows_left > 0;
        if is_split {
            let images = &lookup.request.images;
            let (done, left) = images.split_at(images.len() - found.rows_left);
            let (done, left) = (lookup.with_rows(done), lookup.with_rows(left));
            *self.bytes_of(&done) += done.bytes();
            *self.bytes_of(&lookup) -= lookup.bytes();
            self.begin(left);
            lookup = done;
        }

        let LookupRequest { rule, caches, purge, purge_takes_all, .. } = &*lookup.request;
        let mut work = Work::new(RequiredPosition::clone(&lookup.required), lookup.committed);
        if let Some(reason) = found.unknown {
            let (rule, purged) = (rule.name.clone(), *purge_takes_all);
            let occasion = lookup.request.images.first().map(|image| Occasion {
                statement: "a change",
                tables: image.shape.table.to_string().into(),
                committed: lookup.committed,
            });
            let unknown = Unknown { rule, reason, changes: 1, purged, occasion };
            work.purges.extend(purge.clone().map(|purge| purge.because(unknown.cause())));
            work.unknown.push(unknown);
        }
        let stage = Stage::Answered(found.digest);
        if stage != lookup.stage {
            let for_caches = |actions| CacheActions::new(caches.clone(), actions);
            work.actions.extend(found.actions.into_iter().map(for_caches));
            work.purges.extend(found.purge);
        }
        work.keep_to(caches);

        let is_last = was_due || (found.unknown.is_some() && *purge_takes_all);
        let (batch, hold, is_replayed) =
            (lookup.place.0, lookup.hold.clone(), lookup.flow.is_replayed);
        let answer = Answer { batch, work, hold, is_replayed, is_split, is_last };
        match is_last {
            true => *self.bytes_of(&lookup) -= lookup.bytes(),
            false => self.enqueue(PendingLookup { stage, ..lookup }),
        }
        Some(answer)
    }

    /// Those that are running, and the oldest of each flow that waits.
    fn foremost(&self, pass: Pass) -> impl Iterator<Item = &PendingLookup> {
        let running = self.running.iter().map(|running| &running.lookup);
        let waiting = self.queues[pass as usize].values().filter_map(|queue| queue.values().next());
        running.filter(move |lookup| lookup.pass() == pass).chain(waiting)
    }

    /// When the oldest change was committed whose keys are yet to be found for this pass.
    pub fn oldest(&self, cache: CacheId, pass: Pass) -> Option<Time> {
        let own = self.foremost(pass).filter(|lookup| lookup.request.caches.contains(&cache));
        own.map(|lookup| lookup.committed).min()
    }

    /// Whether a batch from before `end` still lacks the marks of its first lookup.
    pub fn lack_marks_before(&self, end: BatchId) -> bool {
        self.foremost(Pass::First).any(|lookup| lookup.place.0 < end)
    }
}
