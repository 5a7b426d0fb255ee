//! Turns a command's request into a stream that ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use crate::base::time::Time;
use crate::config::{Config, rule_targets};
use crate::model::actions::{Action, Actions, Purge};
use crate::model::bookmark::{Bookmark, Notes};
use crate::model::frontier::Frontier;
use crate::model::ids::CacheId;
use crate::model::keys::Keys;
use crate::model::position::Position;
use crate::model::work::{Batch, CacheActions, Work};
use crate::rules::Rules;
use crate::schedule::{ErrandInput, Outline};
use crate::source::binlog::{self, StreamEvent, StreamInputs, Stretch, Survey};
use crate::source::catalogue::Catalogue;
use crate::source::client;
use crate::state;
use crate::state::stored::errands::{End, Request, StaleName};

pub struct Job {
    pub(super) rules: Rules,
    pub(super) outline: Outline,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// With what the checkpoint knows about tables, if there is one.
    Replay(Stretch, Arc<Notes>),
    /// Each of these waits until every server has all that is before the position.
    Purge(Vec<Purge>, Position),
    Repair(Vec<CacheActions>, Position),
}

/// What a command wants done.
pub enum Task {
    Purge,
    /// From so long ago.
    Replay(Duration),
    Repair(Vec<StaleName>),
}

pub fn request(config: &Config, rules: &Rules, task: Task) -> Request {
    let (since, stale) = match task {
        Task::Purge => (None, Vec::new()),
        Task::Replay(since) => (Some(since), Vec::new()),
        Task::Repair(stale) => (None, stale),
    };
    let caches = caches_of(rules).into_iter().map(|id| &config.caches[id]);
    Request {
        id: fastrand::u64(..),
        asked: Time::now(),
        rules: rules.iter().map(|rule| rule.saved.clone()).collect(),
        caches: caches.map(|cache| (cache.name.clone(), cache.place().to_string())).collect(),
        since,
        stale,
        is_done: false,
    }
}

fn caches_of(rules: &Rules) -> BTreeSet<CacheId> {
    rules.iter().flat_map(|rule| rule.caches.iter().copied()).collect()
}

impl Job {
    pub async fn of(request: &Request, config: &Config) -> Result<Self, End> {
        let is_configured = |(name, place): (&String, &String)| {
            config.caches.iter().any(|it| it.name == *name && it.place().to_string() == *place)
        };
        let rules = Rules::revive(&request.rules, &rule_targets(&config.caches));
        if !request.caches.iter().all(is_configured) || rules.iter().count() != request.rules.len()
        {
            return Err(End::Declined("it has other caches, or is of another version".into()));
        }
        // A damaged checkpoint is a good reason for a replay, so it can do without.
        let saved = state::read(&config.state).await.ok().flatten();
        let notes = saved.map(|saved| saved.bookmark.notes.clone()).unwrap_or_default();
        let (source, now) = (&config.source.endpoint, Time::now());
        let period = request.since.map(|since| since.saturating_add(now.since(request.asked)));
        let kind = match period {
            Some(period) => Stretch::of_last(period, source)
                .await
                .map(|it| Kind::Replay(it, notes.for_replay())),
            None if request.stale.is_empty() => purge(config, &rules, &notes).await,
            None => repair(config, &request.stale).await,
        };
        let kind = kind.map_err(|it| End::Failed(format!("source {source}: {it}")))?;
        let outline = Outline {
            caches: caches_of(&rules).into_iter().collect(),
            from: if let Kind::Replay(it, _) = &kind {
                Some(Frontier::Since(it.since))
            } else {
                None
            },
        };
        Ok(Self { rules, outline, kind })
    }

    /// What the schedule is told of a job that a command has done itself.
    pub(super) fn into_note(self) -> ErrandInput {
        let purges = if let Kind::Purge(purges, _) = self.kind { purges } else { Vec::new() };
        ErrandInput::DoneElsewhere(self.outline, purges)
    }

    pub(super) async fn stream(self, source: StreamInputs, output: mpsc::Sender<StreamEvent>) {
        let (purges, actions, end) = match self.kind {
            Kind::Purge(purges, end) => (purges, Vec::new(), end),
            Kind::Repair(actions, end) => (Vec::new(), actions, end),
            Kind::Replay(stretch, notes) => {
                let source = StreamInputs { rules: watch::channel(self.rules).1, ..source };
                return stretch.replay(source, notes, output).await;
            }
        };
        // It stands in for a stream that has one change at `end`, which asks for all of it.
        let (required, now) = (end.required(), Time::now());
        let work = Some(Work { purges, actions, ..Work::new(required.clone(), now) });
        let bookmark = Arc::new(Bookmark::at(end, now));
        let batch = Batch::at(bookmark, work, Some(required.clone()));
        let connected = StreamEvent::Connected {
            end: required,
            new_history: false,
            rules: self.rules,
            offset: source.skew.offset(),
        };
        for event in [connected, StreamEvent::Batch(batch.into()), StreamEvent::Finished] {
            // If nothing listens, the errand has ended.
            output.send(event).await.ok();
        }
    }
}

async fn purge(config: &Config, rules: &Rules, notes: &Notes) -> Result<Kind, client::Error> {
    let mut survey = Survey::of(&config.source, rules).await?;
    let end = binlog::log_end(&mut survey.catalogue, &config.source.endpoint).await?;
    survey.catalogue.hang_up().await;
    let purges = rules.iter().map(|rule| {
        Purge::new(rule.name.clone(), rule.caches.clone(), survey.patterns(rule, notes))
            .because("`binsweep purge`")
    });
    Ok(Kind::Purge(purges.collect(), end))
}

async fn repair(config: &Config, stale: &[StaleName]) -> Result<Kind, client::Error> {
    let mut catalogue = Catalogue::open(&config.source.endpoint).await?;
    let end = binlog::log_end(&mut catalogue, &config.source.endpoint).await?;
    catalogue.hang_up().await;
    let mut groups = BTreeMap::<_, Keys>::new();
    for StaleName { cache, rule, key, field } in stale {
        let cache = config.caches.iter().position(|it| it.name == *cache).map(CacheId);
        let action = if field.is_some() { Action::Field } else { Action::Delete };
        let parts = (cache, hex::decode(key), hex::decode(field.as_deref().unwrap_or_default()));
        let (Some(cache), Ok(key), Ok(field)) = parts else {
            return Err(client::Error::Unusable("the request is damaged".into()));
        };
        action.push(groups.entry((cache, rule.clone(), action)).or_default(), &key, &field);
    }
    let actions = groups.into_iter().map(|((cache, rule, action), keys)| {
        CacheActions::new([cache].into(), Actions::new(rule, action, keys).into())
    });
    Ok(Kind::Repair(actions.collect(), end))
}
