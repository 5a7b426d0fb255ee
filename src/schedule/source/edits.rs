//! Works out what a new or edited rule has missed: the changes since its file was written, or since it
//! was disabled. A replay of that rule alone then makes up for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::used_rules::SavedRules;
use crate::base::time::{Offset, Time};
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
    pub offset: Offset,
}

/// What a leader tells its successor about its file, on the source's clock.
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
    /// On the source's clock: since when the file has had the running rules.
    written_at: Option<Time>,
    /// On our own: since when it has had others, which the daemon refuses.
    pub refused_since: Option<Time>,
    /// As it was when the stream last connected.
    pub offset: Offset,
    /// The last leader's, until the stream has first connected.
    inherited: Option<FileTimes>,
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
        if let Some((time, last)) = self.places.last_mut() {
            let is_migrated = !Arc::ptr_eq(&last.notes.definitions, &place.notes.definitions);
            if is_migrated && last.position == place.position {
                // The stream's first bookmark comes before it has taken the catalogue's definitions.
                Arc::make_mut(last).notes = place.notes.clone();
                return;
            }
            // A replay that starts before a migration may need rules that have since been forgotten.
            if !is_migrated && now.since(*time) < NEWEST_GAP {
                return;
            }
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
        let is_known = !before.is_empty() || self.written_at.is_some();
        let (offset, inherited) = (next.offset, self.inherited.take());
        // The checkpoint's place has a time from the last leader's clock.
        let recalled = self.places.iter_mut().filter(|_| inherited.is_some());
        recalled.for_each(|(time, place)| *time = place.as_of_by(offset));
        let correct =
            |time| offset.to_own(inherited.unwrap_or_default().correct(offset.to_source(time)));
        self.written_at = self.written_at.max(next.written_at.map(|it| offset.to_source(it)));
        self.offset = offset;
        let stopped =
            places.map_or(Frontier::Since(offset.to_source(now)), |[it, _]| it.frontier());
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
            let (from, notes) = match (enabled.get(&rule.name), written.map(correct)) {
                (Some(stopped), _) => (stopped.clone(), None),
                (None, Some(time)) if is_new && time <= reached.as_of_by(offset) + MARGIN => {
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
        (self.inherited, self.written_at) = (Some(file), file.written_at);
    }

    pub fn to_save(&self) -> FileTimes {
        let own = self.refused_since.map(|time| self.offset.to_source(time));
        let refused_since = self.inherited.and_then(|it| it.refused_since).or(own);
        FileTimes { written_at: self.written_at, refused_since }
    }

    fn place_before(&self, time: Time) -> (Frontier, Option<Arc<Notes>>) {
        let first = self.places.first().filter(|_| self.is_first_start);
        match self.places.iter().rfind(|(reached, _)| *reached <= time).or(first) {
            Some((_, place)) => (place.frontier(), Some(place.notes.clone())),
            None => (Frontier::Since(self.offset.to_source(time)), None),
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
            offset: Offset::default(),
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
    fn a_catch_up_starts_after_a_migration_that_was_read_before_the_edit() {
        let start = |is_migration: bool| {
            let (mut edits, first) = (Edits::default(), place(100));
            let notes = if is_migration { Arc::default() } else { first.notes.clone() };
            edits.note_place(&first, time(100));
            let second = Arc::new(Bookmark { notes, ..Bookmark::clone(&place(101)) });
            edits.note_place(&second, time(100) + NEWEST_GAP / 2);
            edits.place_before(time(102)).0
        };
        assert_eq!([start(false), start(true)], [100, 101].map(|it| place(it).frontier()));
    }

    #[test]
    fn a_catch_up_from_the_very_start_has_the_definitions_that_were_learnt_there() {
        let (mut edits, learnt) = (Edits { is_first_start: true, ..Edits::default() }, place(100));
        edits.note_place(&place(100), time(100));
        edits.note_place(&learnt, time(101));
        assert!(Arc::ptr_eq(&edits.place_before(time(99)).1.unwrap(), &learnt.notes));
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
            .clone()
        };
        assert_eq!(
            [start(700, None), start(5, None), start(901, Some(time(600)))],
            [700, 500, 600].map(|it| Frontier::Since(time(it)))
        );
    }

    #[test]
    fn a_catch_up_starts_at_the_same_moment_whatever_the_clocks_of_two_leaders_say() {
        // By the source's clock the old file is from 5000, and the checkpoint from 6000.
        let start = |[old, new]: [i64; 2], written: i64| {
            let offset = |ahead: i64| Offset(-ahead * 1_000_000);
            let saved = Bookmark { offset: offset(old), ..Bookmark::clone(&place(6000)) };
            let saved = Arc::new(Bookmark { as_of: time((6000 + old) as u64), ..saved });
            let (mut edits, before) = (Edits::default(), set(&[("old", 0)], &[]).saved());
            edits.note_place(&saved, saved.as_of);
            edits.recall(FileTimes { written_at: Some(time(5000)), refused_since: None });
            let next =
                RuleSet { offset: offset(new), ..set(&[("new", (written + new) as u64)], &[]) };
            let replays =
                edits.switch(&before, &next, Some([&saved; 2]), time((7000 + new) as u64));
            replays.first().map(|(from, _)| from.clone())
        };
        for clocks in [[0, 0], [3600, 0], [0, 3600], [-3600, 0], [0, -3600], [3600, -3600]] {
            assert_eq!(start(clocks, 5500), Some(Frontier::Since(time(5500))), "{clocks:?}");
            assert_eq!(start(clocks, 4000), Some(Frontier::Since(time(5000))), "{clocks:?}");
            assert_eq!(start(clocks, 6500), None, "{clocks:?}");
        }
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
