//! Remembers the latest changes by the keys that they made or would have made, for `explain --key`.
//!
//! A key is kept only as a hash. Dropped changes are kept apart, so that a busy counter does not push
//! the others out.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::model::actions::Action;
use crate::model::glob;
use crate::model::keys::Keys;
use crate::model::occasion::Occasion;
use crate::model::pattern::{Effect, Matcher, Pattern};
use crate::rules::Made;

/// For each of the two lists, outside `limits.memory`.
const MAX_BYTES: usize = 2 << 20;
const MAX_ANSWERS: usize = 10;
/// Each must be compiled, and whoever asks does so on the thread that deletes.
const MAX_GLOBS_TRIED: usize = 100;

/// What a rule did with a change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Acted,
    /// Dropped by the setting of that name. `Columns` also stands for `ignore_columns`.
    On,
    Columns,
    Where,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TrailedChange {
    pub seconds_ago: f64,
    pub statement: String,
    pub table: Arc<str>,
    pub rule: Arc<str>,
    pub fate: Fate,
}

/// For each action, how many of a `Made`'s items the trail has had.
pub type Traced = [usize; Action::ALL.len()];

#[derive(Default)]
pub struct Trail {
    hasher: RandomState,
    /// Of the changes that were acted on, and of the others.
    lists: [List; 2],
}

#[derive(Default)]
struct List {
    entries: VecDeque<Entry>,
    /// Those of every entry, in the same order.
    hashes: VecDeque<u64>,
    bytes: usize,
    has_forgotten: bool,
}

/// What one rule did with some rows of one event.
struct Entry {
    occasion: Occasion,
    rule: Arc<str>,
    fate: Fate,
    hashes: usize,
    globs: Option<Box<Keys>>,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Self>() + 8 * self.hashes + self.globs.as_ref().map_or(0, |it| 64 + it.bytes())
    }
}

impl Trail {
    /// Adds what `made` has gained since `traced`, and brings that up to date.
    pub fn add(
        &mut self,
        occasion: &Occasion,
        (rule, fate): (&Arc<str>, Fate),
        made: &Made,
        traced: &mut Traced,
    ) {
        let list = &mut self.lists[usize::from(fate != Fate::Acted)];
        let (before, mut globs) = (list.hashes.len(), None::<Box<Keys>>);
        for action in Action::ALL.into_iter().filter(|action| action.has_key()) {
            let keys = made.keys(action);
            let start = std::mem::replace(&mut traced[action as usize], keys.len());
            for key in (start..keys.len()).step_by(action.width()).map(|index| keys.get(index)) {
                match action {
                    Action::Pattern => globs.get_or_insert_default().push(key),
                    _ => list.hashes.push_back(self.hasher.hash_one(key)),
                }
            }
        }
        let hashes = list.hashes.len() - before;
        if hashes > 0 || globs.is_some() {
            list.push(Entry {
                occasion: occasion.clone(),
                rule: rule.clone(),
                fate,
                hashes,
                globs,
            });
        }
    }

    /// Newest first. `key` is without the cache's prefix.
    pub fn changes_to(
        &self,
        key: &[u8],
        is_wanted: impl Fn(&str) -> bool,
        now: Time,
    ) -> Vec<TrailedChange> {
        let (hash, mut found) = (self.hasher.hash_one(key), Vec::new());
        for list in &self.lists {
            let (mut end, mut tries) = (list.hashes.len(), 0..MAX_GLOBS_TRIED);
            let concerns = |entry: &&Entry| {
                end -= entry.hashes;
                let mut globs = entry.globs.iter().flat_map(|globs| globs.iter());
                is_wanted(&entry.rule)
                    && (list.hashes.range(end..end + entry.hashes).any(|&it| it == hash)
                        || globs.any(|glob| matches(glob, key, &mut tries)))
            };
            found.extend(list.entries.iter().rev().filter(concerns).take(MAX_ANSWERS));
        }
        found.sort_by_key(|entry| std::cmp::Reverse(entry.occasion.committed));
        let shown = found.into_iter().map(|Entry { occasion, rule, fate, .. }| TrailedChange {
            seconds_ago: now.since(occasion.committed).as_secs_f64(),
            statement: occasion.statement.into(),
            table: occasion.tables.clone(),
            rule: rule.clone(),
            fate: *fate,
        });
        shown.collect()
    }

    /// From when on no change has been forgotten. `None` if none has.
    pub fn complete_since(&self) -> Option<Time> {
        let full = self.lists.iter().filter(|list| list.has_forgotten);
        full.filter_map(|list| Some(list.entries.front()?.occasion.committed)).max()
    }
}

impl List {
    fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.entries.pop_front()
        {
            self.hashes.drain(..oldest.hashes);
            (self.bytes, self.has_forgotten) = (self.bytes - oldest.bytes(), true);
        }
    }
}

fn matches(glob: &[u8], key: &[u8], tries: &mut std::ops::Range<usize>) -> bool {
    let start = glob.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
    let pieces =
        (key.starts_with(start) && tries.next().is_some()).then(|| glob::pieces(glob)).flatten();
    pieces.is_some_and(|it| {
        Matcher::new([&Pattern::of(it, Effect::Delete)]).is_ok_and(|it| it.matches(key))
    })
}
