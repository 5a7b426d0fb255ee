//! The schedule, the marks, the claims and the filters, kept in step with each other. No I/O.
//!
//! One event and the time go in, and what must be done on servers comes out.

use std::sync::Arc;

use super::filters::{BuildChange, Filters};
use crate::base::time::Time;
use crate::model::ids::CacheId;
use crate::model::problem::{Finding, Problem};
use crate::model::work::{Count, Work};
use crate::rules::Rules;
use crate::schedule::{Command, ErrandInput, Input, MarkChange, Notice, RuleSet, Schedule};
use crate::source::binlog::StreamEvent;
use crate::store::{Store, Voider};

pub struct Core {
    pub schedule: Schedule,
    pub store: Store,
    pub filters: Filters,
    pub stream: StreamState,
    /// The id of the server that the stream reads, or last read.
    pub server: Option<Arc<str>>,
    /// What the stream runs: the file's rules, and earlier ones that are still needed.
    pub rules: Rules,
    /// What the stream has found in the rules' tables.
    pub table_findings: Vec<Finding>,
    /// By cache. Whoever carries out a delete or a scan must call on the cache's voider first.
    pub voiders: Vec<Arc<Voider>>,
    /// What the store was last told.
    is_unsure: bool,
}

#[derive(PartialEq)]
pub enum StreamState {
    Starting,
    Connected,
    /// With the reason why its last connection failed.
    Disconnected(String),
}

pub enum Event {
    /// From the stream that the checkpoint follows.
    Stream(StreamEvent),
    /// From the stream of a `Command::Replay`.
    Replay(StreamEvent),
    /// From the stream of a command's errand.
    Errand(StreamEvent),
    /// From any other server.
    Input(Input),
    /// It must come a few times a second.
    Tick,
}

/// All that follows from one event. The marks and the filters have been changed already.
#[derive(Default)]
pub struct Effects {
    pub commands: Vec<Command>,
    pub builds: Vec<BuildChange>,
    pub news: News,
}

/// What is worth a line in the log, or a count.
#[derive(Default)]
pub struct News {
    pub notices: Vec<Notice>,
    pub counts: Vec<Count>,
}

impl Core {
    /// What an earlier core of this source has left in the store is dropped, so the store is unsure.
    pub fn new(schedule: Schedule, store: Store, voiders: Vec<Arc<Voider>>) -> Self {
        store.forget_source();
        let (filters, stream) = (Filters::new(store.clone()), StreamState::Starting);
        store.set_voiding(true);
        Self {
            schedule,
            store,
            filters,
            stream,
            server: None,
            rules: Rules::default(),
            table_findings: Vec::new(),
            voiders,
            is_unsure: true,
        }
    }

    pub fn step(&mut self, event: Event, now: Time) -> Effects {
        let mut effects = Effects::default();
        let input = match event {
            Event::Stream(event) => self.hear_stream(event, &mut effects, now),
            Event::Replay(event) => hear_replay(event),
            Event::Errand(event) => hear_errand(event).map(Input::Errand),
            Event::Input(input) => Some(input),
            Event::Tick => {
                let voiders = CacheId::each(&self.voiders)
                    .filter(|(cache, _)| self.schedule.has_room_for_last_deletes(*cache));
                let due = voiders.flat_map(|(cache, voider)| {
                    voider.take_due(now).into_iter().map(move |actions| (cache, actions))
                });
                Some(Input::ClaimsEnded(due.collect()))
            }
        };
        let turn = self.schedule.step(input.unwrap_or(Input::TimePassed), now);
        // The store must have every mark before a delete goes out, and before it says that it is sure.
        turn.marks.into_iter().for_each(|change| self.change_marks(change));
        if self.is_unsure != self.schedule.is_unsure() {
            self.is_unsure ^= true;
            self.store.set_unsure(self.is_unsure);
        }
        (effects.commands, effects.news.notices) = (turn.commands, turn.notices);
        effects
    }

    /// Nothing keeps the marks, the claims and the filters up to date any more, so readers must not trust them.
    pub fn stop(&mut self, now: Time) {
        self.store.set_unsure(true);
        self.store.set_voiding(false);
        self.filters.stream_stopped(now);
    }

    fn hear_stream(
        &mut self,
        event: StreamEvent,
        effects: &mut Effects,
        now: Time,
    ) -> Option<Input> {
        match event {
            StreamEvent::Connected { end, new_history, rules, offset } => {
                effects.builds = self.filters.follow(&rules, new_history);
                (self.stream, self.server) = (StreamState::Connected, Some(end.server.clone()));
                self.rules = rules;
                let rules = RuleSet {
                    rules: self
                        .rules
                        .for_caches()
                        .map(|rule| (rule.id(), rule.written_at))
                        .collect(),
                    disabled: self.rules.disabled().into(),
                    written_at: self.rules.file_written_at,
                    offset,
                };
                Some(Input::Connected { end, new_history, rules })
            }
            StreamEvent::Batch(mut batch) => {
                self.filters.feed(&batch, now);
                batch.work.iter_mut().for_each(|work| effects.news.counts.append(&mut work.counts));
                batch.work.take_if(|work| !work.concerns_a_cache());
                Some(Input::Read(batch))
            }
            StreamEvent::Surveyed(findings) => {
                self.table_findings = findings;
                None
            }
            StreamEvent::Warned(finding) => Problem::of(&finding, now).map(Input::Warned),
            StreamEvent::Witnessed(witness) => Some(Input::Witnessed(witness)),
            StreamEvent::Disconnected(reason) => {
                self.stream = StreamState::Disconnected(reason);
                self.filters.stream_stopped(now);
                None
            }
            // Only a second stream ends.
            StreamEvent::Finished => None,
        }
    }

    fn change_marks(&self, change: MarkChange) {
        match change {
            MarkChange::Set { batch, actions } => {
                let keys = actions.iter().flat_map(|it| {
                    let prefixes = it.caches.iter().map(|&cache| self.voiders[cache].prefix());
                    prefixes.flat_map(|prefix| it.actions.targets().map(move |key| (prefix, key)))
                });
                self.store.mark(batch.0, keys);
            }
            MarkChange::Clear { batch } => self.store.clear(batch.0),
        }
    }
}

fn hear_replay(event: StreamEvent) -> Option<Input> {
    Some(work_in(event)?.map_or(Input::ReplayEnded, Input::Replayed))
}

fn hear_errand(event: StreamEvent) -> Option<ErrandInput> {
    Some(work_in(event)?.map_or(ErrandInput::AllRead, ErrandInput::Work))
}

/// Some work of a stream that ends, or else its end. The live stream has told all else that such a
/// stream could tell about the source.
fn work_in(event: StreamEvent) -> Option<Option<Box<Work>>> {
    match event {
        StreamEvent::Batch(batch) => Some(Some(batch.work?.into())),
        StreamEvent::Finished => Some(None),
        StreamEvent::Connected { .. }
        | StreamEvent::Surveyed(_)
        | StreamEvent::Warned(_)
        | StreamEvent::Witnessed(_)
        | StreamEvent::Disconnected(_) => None,
    }
}
