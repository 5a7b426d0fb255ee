//! What the audit must know of the deletes in one cache: which of its suspects they have touched, how
//! far they are done, and which keys they have just finished with.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::hash;
use crate::base::time::Time;
use crate::model::actions::{Action, Actions};
use crate::model::keys::Name;
use crate::model::pattern::{Matcher, RulePatterns};

/// So many keys wait for each of their two looks, and so many are taken from one batch.
const MAX_RECENT: (usize, usize) = (2000, 16);
/// From a key's second delete to the first look at it, which gives readers time to fill it, and from
/// that to the second.
const LOOK_AFTER: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];

pub struct Watchlist(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the hash of a key and a field: the key, and whether an action has touched it.
    watched: HashMap<u64, (Vec<u8>, Weak<AtomicBool>)>,
    /// By source.
    settled: Vec<Time>,
    /// For each look. `None` while nobody looks.
    recent: Option<[VecDeque<(Time, Name)>; 2]>,
}

/// The key is watched for as long as this lives.
pub struct Watch(Arc<AtomicBool>);

impl Watch {
    pub fn is_touched(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Watchlist {
    pub fn new(sources: usize) -> Self {
        Self(State { settled: vec![Time(0); sources], ..State::default() }.into())
    }

    pub(super) fn watch(&self, name: &Name) -> Watch {
        let (mut state, id) = (self.0.lock(), hash((&name.key[..], name.field.as_deref())));
        let shared =
            state.watched.get(&id).and_then(|(_, it)| it.upgrade()).filter(|it| !it.load(Relaxed));
        let watch = Watch(shared.unwrap_or_default());
        state.watched.insert(id, (name.key.clone(), Arc::downgrade(&watch.0)));
        watch
    }

    /// On every source, every change from before this has had both of its deletes.
    pub(super) fn settled(&self) -> Time {
        self.0.lock().settled.iter().copied().min().unwrap_or_default()
    }

    /// `settled` is asked only if some suspect waits for it.
    pub fn settle(&self, source: usize, settled: impl FnOnce() -> Option<Time>) {
        let mut state = self.0.lock();
        state.watched.retain(|_, (_, watch)| watch.strong_count() > 0);
        if !state.watched.is_empty() {
            state.settled[source] = settled().unwrap_or_default();
        }
    }

    /// It must be called before the actions are sent.
    pub fn touch(&self, actions: &[Arc<Actions>]) {
        let state = self.0.lock();
        for name in names(actions).take(if state.watched.is_empty() { 0 } else { usize::MAX }) {
            state
                .watched
                .get(&hash(name))
                .and_then(|(_, it)| it.upgrade())
                .inspect(|it| it.store(true, Relaxed));
        }
    }

    /// The same for a scan. A sift takes only keys whose rows are gone or changed, which a look shows.
    pub fn touch_by_scan(&self, rules: &RulePatterns) {
        let state = self.0.lock();
        if !state.watched.is_empty() {
            let matcher = Matcher::new(rules.values().flatten().filter(|it| !it.is_sift()));
            let touched = state
                .watched
                .values()
                .filter(|(key, _)| matcher.as_ref().map_or(true, |it| it.matches(key)));
            touched.filter_map(|(_, it)| it.upgrade()).for_each(|it| it.store(true, Relaxed));
        }
    }

    /// These have had their second delete.
    pub fn finish(&self, actions: &[Arc<Actions>]) {
        let Some([fresh, _]) = &mut self.0.lock().recent else { return };
        let room = MAX_RECENT.1.min(MAX_RECENT.0 - fresh.len());
        let names = names(actions)
            .take(room)
            .map(|(key, field)| Name { key: key.into(), field: field.map(Into::into) });
        fresh.extend(names.map(|name| (Time::now(), name)));
    }

    /// Up to so many of the keys that have been changed lately and are due a look.
    pub(super) fn take_recent(&self, most: usize) -> Vec<Name> {
        let (mut state, now, mut due) = (self.0.lock(), Time::now(), Vec::new());
        let queues = state.recent.get_or_insert_default();
        for look in [1, 0] {
            while due.len() < most
                && queues[look].front().is_some_and(|(since, _)| *since + LOOK_AFTER[look] <= now)
            {
                due.extend(queues[look].pop_front().map(|(_, name)| name));
                if look == 0 && queues[1].len() < MAX_RECENT.0 {
                    queues[1].extend(due.last().map(|name| (now, name.clone())));
                }
            }
        }
        due
    }
}

fn names(actions: &[Arc<Actions>]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    let own = actions.iter().filter(|it| matches!(it.action, Action::Delete | Action::Field));
    own.flat_map(|it| {
        it.items().map(|(key, field)| (key, (it.action == Action::Field).then_some(field)))
    })
}
