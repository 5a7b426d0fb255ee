//! Works out what a new or edited rule has missed: the changes since its file was written, or since it
//! was disabled. A replay of that rule alone then makes up for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::used_rules::SavedRules;
use crate::base::time::Time;
use crate::model::bookmark::{Bookmark, Notes};
use crate::model::frontier::Frontier;
use crate::model::work::RuleId;

/// So many places are kept, ever further apart as they age.
const MAX_PLACES: usize = 48;
const NEWEST_GAP: Duration = Duration::from_millis(250);
/// The source's clock is known only to about this.
const MARGIN: Duration = Duration::from_secs(1);

/// What the stream runs from now on.
#[derive(Debug, Default)]
pub struct RuleSet {
    /// Each with the time since which the file has had it, if that is known.
    pub rules: Vec<(RuleId, Option<Time>)>,
    /// The names of those that have `enabled = false`.
    pub disabled: Vec<Arc<str>>,
}

/// The rules that a replay is for, when it is not for all.
#[derive(Clone, Debug)]
pub struct CatchUp {
    pub rules: SavedRules,
    /// What was known of the tables where it starts, which lets it follow a migration.
    pub notes: Option<Arc<Notes>>,
}

#[derive(Default)]
pub struct Edits {
    /// Oldest first: where the stream had got to by each time.
    places: Vec<(Time, Arc<Bookmark>)>,
    /// There was no checkpoint, so no rule answers for what came before the first of those.
    is_first_start: bool,
    /// By name, where each disabled rule stopped.
    pub disabled: BTreeMap<Arc<str>, Frontier>,
}

impl RuleSet {
    pub fn saved(&self) -> SavedRules {
        Arc::new(self.rules.iter().map(|(rule, _)| rule.saved.clone()).collect())
    }
}

impl Edits {
    pub fn note_place(&mut self, place: &Arc<Bookmark>, now: Time) {
        if self.places.last().is_some_and(|(last, _)| now.since(*last) < NEWEST_GAP) {
            return;
        }
        self.places.push((now, place.clone()));
        // The one goes whose neighbours are closest together, for their age.
        let gap_without = |&index: &usize| {
            let (before, after) = (self.places[index - 1].0, self.places[index + 1].0);
            1000 * after.since(before).as_micros() / (1 + now.since(before).as_micros())
        };
        if self.places.len() > MAX_PLACES
            && let Some(index) = (1..self.places.len() - 1).min_by_key(gap_without)
        {
            self.places.remove(index);
        }
    }

    /// The stream has read up to `read` under the rules `before`. Returns the replays that are owed.
    pub fn switch(
        &mut self,
        before: &SavedRules,
        next: &RuleSet,
        read: Option<&Bookmark>,
        now: Time,
    ) -> Vec<(Frontier, CatchUp)> {
        let Some(read) = read else {
            self.is_first_start = true;
            self.disabled =
                next.disabled.iter().map(|name| (name.clone(), Frontier::Since(now))).collect();
            return Vec::new();
        };
        let mut replays: Vec<(Frontier, CatchUp)> = Vec::new();
        // A checkpoint of version 1 does not say which rules it had.
        let is_known = !before.is_empty() || !self.disabled.is_empty();
        for (rule, written) in
            next.rules.iter().filter(|(it, _)| is_known && !before.contains(&it.saved))
        {
            let start = match (self.disabled.get(&rule.name), *written) {
                (Some(stopped), _) => (stopped.clone(), None),
                (None, Some(time)) if time <= read.as_of + MARGIN => self.place_before(time),
                (None, _) => continue,
            };
            match replays.iter_mut().find(|(from, _)| *from == start.0) {
                Some((_, catch_up)) => {
                    Arc::make_mut(&mut catch_up.rules).extend([rule.saved.clone()])
                }
                None if start.0 == read.frontier() => {}
                None => replays.push((
                    start.0,
                    CatchUp { rules: Arc::new([rule.saved.clone()].into()), notes: start.1 },
                )),
            }
        }
        let stopped = |name: &Arc<str>| self.disabled.get(name).cloned().unwrap_or(read.frontier());
        self.disabled = next.disabled.iter().map(|name| (name.clone(), stopped(name))).collect();
        replays
    }

    fn place_before(&self, time: Time) -> (Frontier, Option<Arc<Notes>>) {
        let first = self.places.first().filter(|_| self.is_first_start);
        match self.places.iter().rfind(|(reached, _)| *reached <= time).or(first) {
            Some((_, place)) => (place.frontier(), Some(place.notes.clone())),
            None => (Frontier::Since(time), None),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::position::{FilePosition, History, Position};

    /// The log grows by one byte each second.
    fn place(second: u64) -> Arc<Bookmark> {
        let (history, at) = (History { id: 1, number: 0 }, FilePosition::new("log.1", second));
        let position = Position { history, server: "a".into(), at, file_created: 1, gtids: None };
        Bookmark::at(position, time(second)).into()
    }

    fn time(second: u64) -> Time {
        Time(second * 1_000_000)
    }

    fn set(rules: &[(&str, u64)], disabled: &[&str]) -> RuleSet {
        let rule = |&(name, written): &(&str, u64)| {
            (RuleId { name: name.into(), saved: name.into() }, Some(time(written)))
        };
        RuleSet {
            rules: rules.iter().map(rule).collect(),
            disabled: disabled.iter().map(|&it| it.into()).collect(),
        }
    }

    #[test]
    fn only_a_new_rule_that_has_missed_something_is_replayed() {
        let (mut edits, before) = (Edits::default(), set(&[("old", 0)], &[]).saved());
        (100..=110).for_each(|second| edits.note_place(&place(second), time(second)));
        let next = set(
            &[("old", 0), ("a", 105), ("b", 105), ("early", 50), ("just", 110), ("ahead", 200)],
            &["off"],
        );
        let replays = edits.switch(&before, &next, Some(&place(110)), time(110));
        let shown = Vec::from_iter(replays.iter().map(|(from, it)| (from.clone(), it.rules.len())));
        assert_eq!(shown, [(place(105).frontier(), 2), (Frontier::Since(time(50)), 1)]);

        assert!(
            edits
                .switch(&before, &set(&[("old", 0)], &["off"]), Some(&place(300)), time(300))
                .is_empty()
        );
        let replays = edits.switch(
            &before,
            &set(&[("old", 0), ("off", 400)], &[]),
            Some(&place(400)),
            time(400),
        );
        assert_eq!((&replays[0].0, edits.disabled.len()), (&place(110).frontier(), 0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..crate::seeded() })]

        #[test]
        fn few_places_are_kept_and_one_is_never_far_before_an_edit(end in 100..20_000_u64, share in 0.0..1.0) {
            let mut edits = Edits::default();
            (0..=end).for_each(|second| edits.note_place(&place(second), time(second)));
            let written = (end as f64 * share) as u64;
            let start = edits.place_before(time(written)).0.time().unwrap_or_default().0 / 1_000_000;
            prop_assert!(edits.places.len() <= MAX_PLACES && start <= written);
            prop_assert!(end - start <= 2 * (end - written) + 2, "{} for {}", start, written);
        }
    }
}
