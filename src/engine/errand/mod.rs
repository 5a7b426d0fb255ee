//! Follows the work of `binsweep purge`, `replay` or `audit --repair`, and says how far it has got.
//!
//! The leader runs it if there is one, and otherwise the command has a core of its own. Where the
//! core would keep trying for ever, the errand gives up and says so, since somebody is waiting.

mod job;
mod preview;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use self::job::Kind;
pub use self::job::{Job, Task, request};
pub use self::preview::{Preview, preview};
use super::workers::Workers;
use super::{Event, Tasks};
use crate::base::time::Time;
use crate::config::Config;
use crate::model::ids::CacheId;
use crate::model::reason::Reason;
use crate::model::work::{Batch, Work};
use crate::schedule::{ErrandInput, Input, Report, Schedule};
use crate::source::binlog::{StreamEvent, StreamInputs, Stretch};
use crate::state::stored::errands::{End, Progress, ScanProgress, StretchProgress, Tally};

/// How long a server may keep failing.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a finished errand waits for a checkpoint that knows of it.
const SAVE_PATIENCE: Duration = Duration::from_secs(3);

/// What a driver is given to do.
pub struct Order {
    pub job: Job,
    /// A command has done the job itself, so it is only to be remembered.
    pub is_done: bool,
    /// The errand ends early if nothing watches its progress any more.
    pub watchers: watch::Sender<Progress>,
}

pub(super) struct Errand {
    config: Arc<Config>,
    workers: Arc<Workers>,
    caches: Arc<[CacheId]>,
    is_purge: bool,
    /// Only a replay has one.
    stretch: Option<Stretch>,
    events: mpsc::Receiver<StreamEvent>,
    stream: Tasks<std::convert::Infallible>,
    /// What is failing, and since when.
    failing: BTreeMap<String, Time>,
    done_at: Option<Time>,
    progress: Progress,
    watchers: watch::Sender<Progress>,
}

impl Errand {
    /// Returns what the schedule must be told, and the errand to follow.
    pub fn start(
        Order { job, is_done, watchers }: Order,
        config: Arc<Config>,
        workers: Arc<Workers>,
        source: StreamInputs,
    ) -> (Vec<ErrandInput>, Self) {
        let stretch =
            if let Kind::Replay(stretch, _) = &job.kind { Some(stretch.clone()) } else { None };
        let is_purge = matches!(job.kind, Kind::Purge(..));
        let progress = Progress {
            stretch: stretch.as_ref().map(StretchProgress::of),
            rules: job.rules.iter().map(|rule| (rule.name.clone(), Tally::default())).collect(),
            ..Progress::default()
        };
        workers.caches.iter().for_each(|cache| *cache.scan.lock() = ScanProgress::default());
        let (outline, (output, events), mut stream) =
            (job.outline.clone(), mpsc::channel(super::driver::READ_AHEAD), Tasks::default());
        let mut inputs = vec![ErrandInput::Began(outline.clone())];
        if is_done {
            inputs.extend([job.into_note(), ErrandInput::AllRead]);
        } else {
            stream.spawn(async {
                job.stream(source, output).await;
                None
            });
        }
        let (caches, failing, done_at) = (outline.caches.clone(), BTreeMap::new(), None);
        let errand = Self {
            config,
            workers,
            caches,
            is_purge,
            stretch,
            events,
            stream,
            failing,
            done_at,
            progress,
            watchers,
        };
        (inputs, errand)
    }

    /// It is safe to cancel.
    pub async fn next_event(&mut self) -> Result<StreamEvent, super::Stopped> {
        tokio::select! {
            Some(event) = self.events.recv() => Ok(event),
            Err(stopped) = self.stream.next() => Err(stopped),
        }
    }

    /// Sees each event before the core does.
    pub fn watch(&mut self, event: &Event) {
        match event {
            Event::Errand(event) => {
                self.note(
                    "the binlog stream".into(),
                    matches!(event, StreamEvent::Disconnected(_)),
                );
                if let StreamEvent::Batch(batch) = event {
                    self.count(batch);
                }
            }
            Event::Input(Input::Primary(state)) => self.note("the primary".into(), state.is_none()),
            Event::Input(Input::LookedUp(_, found)) if self.stretch.is_some() => {
                self.note("a lookup".into(), found.is_none())
            }
            Event::Input(Input::Scanned { cache, .. }) if self.caches.contains(cache) => {
                self.scanned(*cache)
            }
            Event::Stream(_) | Event::Replay(_) | Event::Input(_) | Event::Tick => {}
        }
    }

    fn count(&mut self, batch: &Batch) {
        batch.work.iter().for_each(|work| self.progress.count(work));
        if let Some((stretch, shown)) = self.stretch.as_ref().zip(self.progress.stretch.as_mut()) {
            shown.bytes_read = stretch.bytes_before(&batch.reached.position.at);
        }
    }

    /// A replay's scan is tried again. A purge reports the first outcome in each cache.
    fn scanned(&mut self, cache: CacheId) {
        self.show_scan(cache);
        let has_failed = matches!(self.workers.caches[cache].scan.lock().end, Some(End::Failed(_)));
        self.note(format!("a purge of {}", self.config.caches[cache].name), has_failed);
    }

    fn show_scan(&mut self, cache: CacheId) {
        let shown = self.progress.scans.entry(self.config.caches[cache].name.clone()).or_default();
        if self.stretch.is_some() || shown.end.as_ref().is_none_or(|end| *end == End::Done) {
            shown.clone_from(&self.workers.caches[cache].scan.lock());
        }
    }

    /// Only a fresh failure can use up the patience, so a long scan that follows one does not.
    fn note(&mut self, subject: String, is_failing: bool) {
        let now = Time::now();
        if !is_failing {
            self.failing.remove(&subject);
        } else if now.since(*self.failing.entry(subject.clone()).or_insert(now)) > PATIENCE {
            self.progress.end =
                Some(End::Failed(format!("{subject} has been failing for {PATIENCE:?}")));
        }
    }

    /// Tells the watchers how it stands, and returns whether it has ended.
    pub fn review(&mut self, schedule: &Schedule) -> bool {
        let (config, now) = (self.config.clone(), Time::now());
        let report = Report::of(schedule, now);
        (self.progress.owed_keys, self.progress.owed_purges, self.progress.waiting_for) =
            (0, 0, None);
        for (id, cache) in CacheId::each(&report.caches) {
            if self.caches.contains(&id) {
                self.progress.owed_keys += cache.keys;
                self.progress.owed_purges += cache.purges.len();
                self.show_scan(id);
            }
            // Another cache's work can fill the memory, and so keep a replay from being read.
            let matters =
                !self.is_purge && (self.caches.contains(&id) || !schedule.has_room_to_replay());
            self.note(format!("the cache {}", config.caches[id].name), matters && cache.is_failing);
        }
        self.note(
            "the work that is parked".into(),
            schedule.is_errand_parked() && report.replays == 0,
        );
        for (replica, report) in config.source.replicas.iter().zip(&report.replicas) {
            if report.is_left_out {
                self.progress.left_out.insert(replica.to_string());
            } else if !report.wait.is_zero() {
                self.progress.waiting_for = Some(replica.to_string());
            }
        }
        for ((rule, reason, purged), cause) in
            schedule.errand.iter().flat_map(|errand| &errand.unknown)
        {
            self.progress.note_unknown(rule, (*reason, cause.clone()), *purged);
        }

        if schedule.is_errand_done() {
            let waited = now.since(*self.done_at.get_or_insert(now));
            if !schedule.has_unsaved_repeats() || waited > SAVE_PATIENCE {
                self.progress.end = Some(End::Done);
            }
        } else if self.is_purge {
            self.progress.end = self.progress.end.take().or_else(|| failed_scan(&self.progress));
        }
        self.watchers.send(self.progress.clone()).is_err() || self.progress.end.is_some()
    }
}

impl StretchProgress {
    fn of(stretch: &Stretch) -> Self {
        Self {
            file: stretch.start.at.file.clone(),
            offset: stretch.start.at.offset,
            only_seconds: stretch.only_back_to.map(|reach| reach.as_secs()),
            bytes: stretch.bytes(),
            bytes_read: 0,
        }
    }
}

impl Progress {
    fn count(&mut self, work: &Work) {
        for count in &work.counts {
            let tally = self.rules.entry(count.rule.clone()).or_default();
            (tally.changes, tally.keys) = (tally.changes + count.rows, tally.keys + count.keys);
        }
    }

    /// Of each reason, it keeps the first cause.
    fn note_unknown(
        &mut self,
        rule: &Arc<str>,
        (reason, cause): (Reason, String),
        is_purged: bool,
    ) {
        let tally = self.rules.entry(rule.clone()).or_default();
        let reasons = if is_purged { &mut tally.purged_for } else { &mut tally.left_for };
        if reasons.insert(reason.describe().0.into()) {
            tally.causes.push(cause);
        }
    }
}

/// The first scan that has failed, once every cache has had its own.
pub fn failed_scan(progress: &Progress) -> Option<End> {
    let ends = progress.scans.iter().map(|(name, scan)| Some((name, scan.end.as_ref()?)));
    ends.collect::<Option<Vec<_>>>()?.into_iter().find_map(|(name, end)| match end {
        End::Failed(why) => Some(End::Failed(format!("cache {name}: {why}"))),
        End::Done | End::Declined(_) => None,
    })
}
