//! Voids the claims on one cache's keys, and says when each such key is owed its *last delete*.
//!
//! A reader with a void claim deletes what it has filled. The last delete is for a reader that dies
//! first, and so it comes when the claim would have expired.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Store;
use crate::base::time::Time;
use crate::model::actions::{Action, Actions};
use crate::model::keys::Keys;
use crate::model::pattern::{Effect, Matcher, Pattern, RulePatterns};
use crate::model::work::BATCH_BYTES;
use crate::protocol::store_key::is_digest;

/// Two voids of one claim read the clocks at different moments, and so differ a little on its end.
/// A last delete waits this much longer, and serves for every claim that ends by then.
const SAME_END: Duration = Duration::from_millis(20);

pub struct Voider {
    store: Store,
    prefix: String,
    owed: Mutex<Owed>,
}

/// A counter is bumped again and a tag is walked again, since deleting those would do harm.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct LastDelete {
    action: Action,
    key: Arc<[u8]>,
    argument: Arc<[u8]>,
}

/// Until its time, each is for a claim that the store remembers, so the store's limit bounds these too.
#[derive(Default)]
struct Owed {
    /// Each with its rule, and the end of the newest claim. It is done at the end of the oldest too.
    all: BTreeMap<LastDelete, (Arc<str>, Time)>,
    by_time: BTreeSet<(Time, LastDelete)>,
}

impl LastDelete {
    fn new(action: Action, key: &[u8], argument: &[u8]) -> Self {
        let (action, argument) = match action {
            Action::Bump | Action::Tag => (action, argument),
            // A claim is on a whole key.
            Action::Delete | Action::Field | Action::Pattern | Action::Publish => {
                (Action::Delete, &[][..])
            }
        };
        Self { action, key: key.into(), argument: argument.into() }
    }
}

impl Voider {
    pub fn new(store: Store, prefix: String) -> Self {
        Self { store, prefix, owed: Mutex::default() }
    }

    /// A mark and a claim are for a whole key, which starts with this.
    pub fn prefix(&self) -> &[u8] {
        self.prefix.as_bytes()
    }

    /// It must come before the actions are sent to the cache, each time that they are.
    pub fn before_actions(&self, all: &[Arc<Actions>], now: Time) {
        if !self.store.has_claims() {
            return;
        }
        for actions in all.iter().filter(|it| it.action.has_key() && !it.are_last) {
            for (key, argument) in actions.items() {
                if let Some(left) = self.store.void(self.prefix(), key) {
                    self.owe(
                        LastDelete::new(actions.action, key, argument),
                        &actions.rule,
                        left,
                        now,
                    );
                }
            }
        }
    }

    /// It must come before a `tag`'s member, which is a whole key, is deleted.
    pub fn before_member(
        &self,
        Actions { rule, are_last, .. }: &Actions,
        (tag, member_prefix): (&[u8], &[u8]),
        member: &[u8],
        now: Time,
    ) {
        if !are_last && let Some(left) = self.store.void(b"", member) {
            let last = match member.strip_prefix(self.prefix()) {
                Some(key) => LastDelete::new(Action::Delete, key, b""),
                // Only its tag leads to a key outside the cache's prefix.
                None => LastDelete::new(Action::Tag, tag, member_prefix),
            };
            self.owe(last, rule, left, now);
        }
    }

    /// It must come before a scan starts, which does not meet a key that is yet to be filled.
    pub fn before_scan(&self, rules: &RulePatterns, now: Time) {
        let (digests, claimed): (Vec<_>, Vec<_>) =
            self.store.claimed_keys().into_iter().partition(|key| is_digest(key));
        // These could be any key, so no last delete can be sent for them.
        digests.iter().for_each(|digest| _ = self.store.void(b"", digest));
        let mut keys: BTreeSet<_> =
            claimed.iter().filter_map(|whole| whole.strip_prefix(self.prefix())).collect();

        let mut groups = BTreeMap::<_, Vec<&Pattern>>::new();
        for (rule, pattern) in
            rules.iter().flat_map(|(rule, all)| all.iter().map(move |it| (rule, it)))
        {
            let start = pattern.start.as_bytes();
            let action = match &pattern.effect {
                _ if keys.range(start..).next().is_none_or(|key| !key.starts_with(start)) => {
                    continue;
                }
                Effect::Publish { .. } => continue,
                Effect::Bump => (Action::Bump, ""),
                Effect::Tag { member_prefix } => (Action::Tag, &**member_prefix),
                Effect::Delete | Effect::Members | Effect::Sift(_) | Effect::Fields(_) => {
                    (Action::Delete, "")
                }
            };
            groups.entry((action, rule)).or_default().push(pattern);
        }
        // Counters and tags come first: they must stay, even where a looser template would take them.
        for (((action, argument), rule), patterns) in groups.into_iter().rev() {
            // If the patterns cannot be used, the scan fails too, and starts again.
            let Ok(matcher) = Matcher::new(patterns) else { continue };
            let matched: Vec<_> = keys.iter().copied().filter(|key| matcher.matches(key)).collect();
            for key in matched {
                keys.remove(key);
                if let Some(left) = self.store.void(self.prefix(), key) {
                    self.owe(LastDelete::new(action, key, argument.as_bytes()), rule, left, now);
                }
            }
        }
    }

    fn owe(&self, last: LastDelete, rule: &Arc<str>, left: Duration, now: Time) {
        let (mut owed, end) = (self.owed.lock(), now + left + SAME_END);
        match owed.all.get_mut(&last) {
            Some((_, newest)) if end > *newest + SAME_END => *newest = end,
            Some(_) => {}
            None => {
                owed.by_time.insert((end, last.clone()));
                owed.all.insert(last, (rule.clone(), end));
            }
        }
    }

    /// Hands over the last deletes whose time has come.
    pub fn take_due(&self, now: Time) -> Vec<Actions> {
        let (mut owed, mut due) = (self.owed.lock(), BTreeMap::<_, Keys>::new());
        while owed.by_time.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, last)) = owed.by_time.pop_first()
            && let Some((rule, newest)) = owed.all.remove(&last)
        {
            let keys = due.entry((rule.clone(), last.action)).or_default();
            last.action.push(keys, &last.key, &last.argument);
            if newest > now {
                owed.by_time.insert((newest, last.clone()));
                owed.all.insert(last, (rule, newest));
            }
        }
        let actions = due.into_iter().map(|((rule, action), keys)| Actions {
            are_last: true,
            ..Actions::new(rule, action, keys)
        });
        actions.flat_map(|actions| actions.into_pieces(BATCH_BYTES)).collect()
    }
}

#[cfg(test)]
mod tests;
