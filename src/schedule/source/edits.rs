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
    /// Since when the file has had all of them.
    pub written_at: Option<Time>,
}

/// What a leader tells its successor about its file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileTimes {
    /// Since when it has had the running rules.
    pub written_at: Option<Time>,
    /// Since when it has had others, which the leader refuses.
    pub refused_since: Option<Time>,
}

impl FileTimes {
    /// From when on a successor's rule has been missed, if its own file has had that since `written`.
    /// An older file than the leader's has rules that the leader ran until its own was written.
    fn correct(self, written: Time) -> Time {
        let written = self.written_at.map_or(written, |newer| written.max(newer));
        self.refused_since.map_or(written, |refused| written.min(refused))
    }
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
    pub file: FileTimes,
    /// The last leader's, until the stream has first connected.
    inherited: FileTimes,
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

    /// The stream has got to `reached` under the rules `before`, and all that it still holds is after
    /// `held`. Returns the replays that are owed.
    pub fn switch(
        &mut self,
        before: &SavedRules,
        next: &RuleSet,
        places: Option<[&Bookmark; 2]>,
        now: Time,
    ) -> Vec<(Frontier, CatchUp)> {
        // A checkpoint of version 1 does not say which rules it had.
        let is_known = !before.is_empty() || self.file.written_at.is_some();
        let inherited = std::mem::take(&mut self.inherited);
        self.file.written_at = self.file.written_at.max(next.written_at);
        let stopped = places.map_or(Frontier::Since(now), |[held, _]| held.frontier());
        let stopped =
            |name: &Arc<str>| (name.clone(), self.disabled.get(name).unwrap_or(&stopped).clone());
        let disabled = next.disabled.iter().map(stopped).collect();
        let mut enabled = std::mem::replace(&mut self.disabled, disabled);
        enabled.retain(|name, _| !self.disabled.contains_key(name));
        let Some([_, reached]) = places else {
            self.is_first_start = true;
            return Vec::new();
        };

        let mut replays: Vec<(Frontier, CatchUp)> = Vec::new();
        for (rule, written) in &next.rules {
            let is_new = is_known && !before.contains(&rule.saved);
            let (from, notes) =
                match (enabled.get(&rule.name), written.map(|it| inherited.correct(it))) {
                    (Some(stopped), _) => (stopped.clone(), None),
                    (None, Some(time)) if is_new && time <= reached.as_of + MARGIN => {
                        self.place_before(time)
                    }
                    (None, _) => continue,
                };
            match replays.iter_mut().find(|(other, _)| *other == from) {
                Some((_, catch_up)) => {
                    Arc::make_mut(&mut catch_up.rules).extend([rule.saved.clone()])
                }
                None if from == reached.frontier() => {}
                None => replays
                    .push((from, CatchUp { rules: Arc::new([rule.saved.clone()].into()), notes })),
            }
        }
        replays
    }

    /// Goes on from an earlier process.
    pub fn recall(&mut self, file: FileTimes) {
        (self.inherited, self.file.written_at) = (file, file.written_at);
    }

    pub fn to_save(&self) -> FileTimes {
        FileTimes {
            refused_since: self.inherited.refused_since.or(self.file.refused_since),
            ..self.file
        }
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
            written_at: rules.iter().map(|rule| time(rule.1)).max(),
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
        let replays =
            edits.switch(&before, &next, Some([&place(110); 2].map(|it| &**it)), time(110));
        let shown = Vec::from_iter(replays.iter().map(|(from, it)| (from.clone(), it.rules.len())));
        assert_eq!(shown, [(place(105).frontier(), 2), (Frontier::Since(time(50)), 1)]);

        assert!(
            edits
                .switch(
                    &before,
                    &set(&[("old", 0)], &["off"]),
                    Some([&place(300); 2].map(|it| &**it)),
                    time(300)
                )
                .is_empty()
        );
        let replays = edits.switch(
            &before,
            &set(&[("old", 0), ("off", 400)], &[]),
            Some([&place(400); 2].map(|it| &**it)),
            time(400),
        );
        assert_eq!((&replays[0].0, edits.disabled.len()), (&place(110).frontier(), 0));
    }

    #[test]
    fn a_successor_starts_where_a_refused_file_was_written_and_not_before_the_leaders_own() {
        let start = |written, refused_since| {
            let (mut edits, before) = (Edits::default(), set(&[("old", 0)], &[]).saved());
            edits.recall(FileTimes { written_at: Some(time(500)), refused_since });
            edits.switch(
                &before,
                &set(&[("new", written)], &[]),
                Some([&place(900); 2].map(|it| &**it)),
                time(901),
            )[0]
            .0
            .time()
        };
        assert_eq!(
            [start(700, None), start(5, None), start(901, Some(time(600)))],
            [700, 500, 600].map(|it| Some(time(it)))
        );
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
