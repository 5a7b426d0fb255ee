//! What one rule has made of some changes so far, and how that becomes work.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::Rule;
use crate::model::actions::{Action, Actions, Purge};
use crate::model::commits::Commits;
use crate::model::keys::Keys;
use crate::model::lookup::Image;
use crate::model::occasion::Occasion;
use crate::model::pattern::Pattern;
use crate::model::work::{CacheActions, Count, FilterChange, LookupRequest, Work};

/// The rows in one request for lookups. They are so few that their largest results fit in memory.
const IMAGES_AT_ONCE: usize = 32;

#[derive(Debug, Default)]
pub struct Made {
    /// By action.
    pub(super) keys: [Keys; Action::ALL.len()],
    /// For each glob, what every glob of its template could match.
    pub(super) wider: Vec<Arc<Pattern>>,
    /// What to publish when the scan for the globs has ended.
    pub(super) after_scan: BTreeSet<Arc<Pattern>>,
    /// What the first of the globs was made for, if that has been told.
    pub first_glob_for: Option<Occasion>,
    /// Rows that wait for their lookup.
    pub images: Vec<Image>,
    /// The rows that it was made of. Only the stream notes them.
    pub commits: Commits,
    pub(super) bytes: usize,
}

impl Made {
    pub fn look_up(&mut self, image: Image) {
        self.bytes += image.bytes();
        self.images.push(image);
    }

    pub fn keys(&self, action: Action) -> &Keys {
        &self.keys[action as usize]
    }

    /// It is equal for the same actions in the same order.
    pub fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.keys)
    }

    pub fn items(&self) -> impl Iterator<Item = (Action, &[u8], &[u8])> {
        Action::ALL.into_iter().flat_map(|action| {
            action.items(self.keys(action)).map(move |(key, argument)| (action, key, argument))
        })
    }

    /// Roughly the memory that this fills.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn clear(&mut self) {
        self.keys.iter_mut().for_each(|keys| keys.truncate(0));
        (self.wider, self.after_scan, self.images, self.commits, self.bytes) = Default::default();
    }

    pub fn shrink_to_fit(&mut self) {
        self.keys.iter_mut().for_each(Keys::shrink_to_fit);
    }

    /// Adds what `rule` has made of so many `rows`. `whole_purge` is asked only if there are lookups.
    pub fn add_to(
        mut self,
        work: &mut Work,
        rule: &Rule,
        (rows, occasion): (u64, Option<&Arc<Occasion>>),
        mut whole_purge: impl FnMut() -> Option<Purge>,
    ) {
        if let Some(bloom) = &rule.bloom {
            let values = Ok(std::mem::take(&mut self.keys[Action::Delete as usize]));
            work.filters.push(FilterChange { filter: bloom.name.clone(), values });
        }
        work.purges.extend(self.purge(rule));
        let mut images = std::mem::take(&mut self.images).into_iter().peekable();
        while images.peek().is_some() {
            let purge = whole_purge();
            work.lookups.push(LookupRequest {
                rule: rule.id(),
                caches: rule.caches.clone(),
                images: images.by_ref().take(IMAGES_AT_ONCE).collect(),
                purge_takes_all: purge.is_some() && rule.can_be_purged_whole(),
                purge,
                occasion: occasion.cloned(),
            });
        }
        let (mut keys, mut commits) = (0, std::mem::take(&mut self.commits));
        for actions in self.into_actions(rule) {
            keys += actions.len();
            let actions = Actions { occasion: occasion.cloned(), ..actions };
            let (caches, commits) = (rule.caches.clone(), std::mem::take(&mut commits));
            work.actions.push(CacheActions { caches, actions: actions.into(), commits });
        }
        work.counts.push(Count { rule: rule.name.clone(), rows, keys });
    }

    /// Its globs, as a request to scan for them.
    pub fn purge(&self, rule: &Rule) -> Option<Purge> {
        (!self.wider.is_empty()).then(|| {
            let globs = self.keys(Action::Pattern).iter().zip(&self.wider);
            let patterns = globs.map(|(glob, wider)| Pattern::of_glob(glob, wider));
            let messages = self.after_scan.iter().map(|message| Pattern::clone(message));
            let purge = Purge::new(
                rule.name.clone(),
                rule.caches.clone(),
                patterns.chain(messages).collect(),
            );
            purge.because(match &self.first_glob_for {
                Some(occasion) => format!("{occasion}: the rule has `patterns`"),
                None => "the rule has `patterns`".into(),
            })
        })
    }

    /// All that it has made but for the globs, in the order in which a cache does it.
    pub fn into_actions(self, rule: &Rule) -> impl Iterator<Item = Actions> {
        let all = Action::ALL.into_iter().zip(self.keys);
        all.filter(|(action, keys)| *action != Action::Pattern && !keys.is_empty()).map(
            |(action, mut keys)| {
                // Many rows tend to share one counter or tag, and these cost more than a delete.
                if action != Action::Delete {
                    let distinct: BTreeSet<_> = action.items(&keys).collect();
                    let parts = |(key, argument)| [key, argument].into_iter().take(action.width());
                    keys = distinct.into_iter().flat_map(parts).collect();
                }
                keys.shrink_to_fit();
                Actions::new(rule.name.clone(), action, keys)
            },
        )
    }
}
