//! Remembers one cache's latest actions, for `explain --key`.
//!
//! A delete's keys are kept as the batch that was sent, so remembering copies and hashes nothing;
//! the search is paid for by whoever asks.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::time::Time;
use crate::model::actions::{Action, Actions};
use crate::model::keys::Keys;
use crate::schedule::{Delete, DeleteOutcome, Pass};
use crate::telemetry::{PastAction, RecentActions};

/// For each cache, outside `limits.memory`.
const MAX_BYTES: usize = 4 << 20;
const MAX_ANSWERS: usize = 20;

#[derive(Default)]
pub struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
}

struct Entry {
    at: Time,
    /// `None` for a purge, which lists no keys.
    pass: Option<Pass>,
    actions: Arc<Actions>,
    error: Option<&'static str>,
}

impl Entry {
    fn bytes(&self) -> usize {
        2 * (size_of::<Self>() + size_of::<Actions>()) + self.actions.keys.bytes()
    }
}

impl Recent {
    pub fn note_delete(
        &mut self,
        sent: &Delete,
        outcome: &DeleteOutcome,
        error: Option<&'static str>,
    ) {
        let (at, pass) = (Time::now(), Some(sent.pass));
        let whole_error = error.filter(|_| *outcome == DeleteOutcome::Failed);
        for actions in sent.actions.iter().cloned() {
            self.push(Entry { at, pass, actions, error: whole_error });
        }
        if let DeleteOutcome::Partial(left) = outcome {
            for (_, actions) in left.iter().cloned() {
                self.push(Entry { at, pass, actions, error });
            }
        }
    }

    pub fn note_purge(&mut self, rule: &Arc<str>, error: Option<&'static str>) {
        let actions = Arc::new(Actions::new(rule.clone(), Action::Pattern, Keys::default()));
        self.push(Entry { at: Time::now(), pass: None, actions, error });
    }

    fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
        while self.bytes > MAX_BYTES {
            self.bytes -= self.entries.pop_front().map_or(0, |oldest| oldest.bytes());
        }
    }

    /// `key` is without the cache's prefix.
    pub fn recent_actions(&self, key: &[u8]) -> RecentActions {
        let now = Time::now();
        let age = |entry: &Entry| now.since(entry.at).as_secs_f64();
        let action = |entry: &Entry| PastAction {
            seconds_ago: age(entry),
            rule: entry.actions.rule.clone(),
            action: entry.pass.map_or("purge", |_| entry.actions.action.label()).into(),
            pass: entry.pass,
            error: entry.error.map(Into::into),
        };
        let newest_first = || self.entries.iter().rev();
        let mut deletes: Vec<_> =
            newest_first().filter(|entry| entry.actions.targets().any(|it| it == key)).collect();
        // What a delete left undone is noted after the whole of it, and overrules that.
        deletes.dedup_by_key(|entry| (entry.at, &entry.actions.rule, entry.actions.action));
        let mut purges: Vec<PastAction> = Vec::new();
        for entry in newest_first().filter(|entry| entry.pass.is_none()) {
            if purges.iter().all(|newer| newer.rule != entry.actions.rule) {
                purges.push(action(entry));
            }
        }
        RecentActions {
            remembered_seconds: self.entries.front().map(age),
            deletes: deletes.into_iter().take(MAX_ANSWERS).map(action).collect(),
            purges,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_actions_give_way_and_an_answer_is_short() {
        let mut recent = Recent::default();
        for number in 0..100_000 {
            let keys = [format!("user:{number}"), "hot".into()].into_iter().collect();
            let actions = Arc::new(Actions::new("r".into(), Action::Delete, keys));
            recent.push(Entry { at: Time(number), pass: Some(Pass::First), actions, error: None });
            assert!(recent.bytes <= MAX_BYTES);
        }
        let count = |key: &str| recent.recent_actions(key.as_bytes()).deletes.len();
        assert_eq!([count("user:0"), count("user:99999"), count("hot")], [0, 1, MAX_ANSWERS]);
    }
}
