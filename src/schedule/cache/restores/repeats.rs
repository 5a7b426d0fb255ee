//! The work that must be repeated if a cache goes back to before it, and that a replay from the
//! cache's frontier of that time would not find.
//!
//! A purge for a gap or for `binsweep purge` is in no binlog. And a replay, such as the one for a
//! restored replica, deletes again for changes that the frontier had long passed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Finished;
use crate::base::time::Time;
use crate::model::frontier::Frontier;
use crate::model::pattern::Pattern;

/// They fill the checkpoint, so they are not kept for ever. A cache that goes back further is purged.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_REPLAYS: usize = 32;
/// The newest stay apart, since a failover or a restart takes a cache back to between two of those.
const EXACT_REPLAYS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repeats {
    /// How many there have been.
    pub generation: u64,
    /// The generation of the newest that is no longer listed.
    pub forgotten: u64,
    /// Oldest first, and so with ever later frontiers.
    pub replays: Vec<Repeat<Frontier>>,
    /// At most one for each rule.
    pub purges: Vec<Repeat<RulePurge>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Repeat<Work> {
    pub generation: u64,
    pub at: Time,
    pub work: Work,
}

/// A rule's name, and the patterns of all of its keys.
pub type RulePurge = (Arc<str>, BTreeSet<Pattern>);

impl Repeats {
    fn next<Work>(&mut self, work: Work, at: Time) -> Repeat<Work> {
        self.generation = self.generation.saturating_add(1);
        Repeat { generation: self.generation, at, work }
    }

    pub fn add_replay(&mut self, from: Frontier, now: Time) {
        self.replays.retain(|older| older.work.earlier(&from) != from);
        let repeat = self.next(from, now);
        self.replays.push(repeat);
        // Of the others, the two closest in time become one, which lengthens the fewest later replays.
        // A leader whose clock is behind notes a later one as earlier, which must not count as no gap.
        let gap = |&later: &usize| self.replays[later].at.0.abs_diff(self.replays[later - 1].at.0);
        if self.replays.len() > MAX_REPLAYS
            && let Some(later) = (1..self.replays.len() - EXACT_REPLAYS).min_by_key(gap)
        {
            let older = self.replays.remove(later - 1);
            self.replays[later - 1].work.lower_to(&older.work);
        }
    }

    pub fn add_purge(&mut self, (rule, mut patterns): RulePurge, now: Time) {
        let older = self.purges.extract_if(.., |older| older.work.0 == rule);
        patterns.extend(older.flat_map(|older| older.work.1));
        let repeat = self.next((rule, patterns), now);
        self.purges.push(repeat);
    }

    pub fn forget_old(&mut self, now: Time) {
        let replays = self.replays.extract_if(.., |it| now.since(it.at) > KEPT_FOR);
        let purges = self.purges.extract_if(.., |it| now.since(it.at) > KEPT_FOR);
        let forgotten = replays.map(|it| it.generation).chain(purges.map(|it| it.generation));
        self.forgotten = forgotten.fold(self.forgotten, u64::max);
    }

    /// The same, with a frontier that is before all that has been replayed since.
    pub fn lowered(&self, finished: &Finished) -> Finished {
        let since = self.replays.iter().filter(|it| it.generation > finished.generation);
        let frontier = match finished.generation < self.forgotten {
            true => Frontier::Unknown,
            false => since.fold(finished.frontier.clone(), |from, it| from.earlier(&it.work)),
        };
        Finished { frontier, generation: finished.generation }
    }

    pub fn purges_since(&self, finished: &Finished) -> Vec<RulePurge> {
        let since = self.purges.iter().filter(|it| it.generation > finished.generation);
        since.map(|it| it.work.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn finished(time: u64, generation: u64) -> Finished {
        Finished { frontier: Frontier::Since(Time(time)), generation }
    }

    #[test]
    fn only_later_purges_are_repeated_and_what_is_forgotten_is_unknown() {
        let mut repeats = Repeats::default();
        for rule in ["a", "b", "a"] {
            repeats.add_purge((rule.into(), BTreeSet::new()), Time(1));
        }
        let rules = |generation| {
            let purges = repeats.purges_since(&finished(5, generation));
            purges.iter().map(|(rule, _)| &**rule).collect::<String>()
        };
        assert_eq!([0, 2, 3].map(rules), ["ba", "a", ""]);

        repeats.forget_old(Time(1) + KEPT_FOR);
        assert_eq!(repeats.lowered(&finished(5, 2)), finished(5, 2));
        repeats.forget_old(Time(2) + KEPT_FOR);
        assert_eq!(repeats.lowered(&finished(5, 2)).frontier, Frontier::Unknown);
        assert_eq!(repeats.lowered(&finished(5, 3)), finished(5, 3));
    }

    #[test]
    fn a_clock_that_is_behind_does_not_join_a_new_replay_to_an_old_one() {
        let mut repeats = Repeats::default();
        for time in (1..=MAX_REPLAYS as u64).map(|number| 5000 + 100 * number) {
            repeats.add_replay(Frontier::Since(Time(time)), Time(time));
        }
        let before = finished(9000, repeats.generation);
        // So many follow that the first of them may be joined to another.
        for time in (0..=EXACT_REPLAYS as u64).map(|number| 9000 + 100 * number) {
            repeats.add_replay(Frontier::Since(Time(time)), Time(time - 7200));
        }
        assert_eq!(repeats.lowered(&before), before);
    }

    #[test]
    fn takeovers_soon_after_a_long_replay_do_not_bring_that_back_whatever_their_clocks_say() {
        for clock in [90_001, 90_000 - 7200] {
            let mut repeats = Repeats::default();
            for time in (1..=MAX_REPLAYS as u64).map(|number| 1000 * number) {
                repeats.add_replay(Frontier::Since(Time(time)), Time(time));
            }
            repeats.add_replay(Frontier::Since(Time(50_000)), Time(90_000));
            let recovered = finished(90_000, repeats.generation);
            for takeover in 0..EXACT_REPLAYS as u64 {
                repeats
                    .add_replay(Frontier::Since(Time(90_001 + takeover)), Time(clock + takeover));
                assert_eq!(repeats.lowered(&recovered), recovered);
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn few_replays_are_kept_and_they_cover_all(starts in prop::collection::vec(1..50_u64, 0..100)) {
            let mut repeats = Repeats::default();
            for (&start, now) in starts.iter().zip(0..) {
                repeats.add_replay(Frontier::Since(Time(start + 30 * now)), Time(now * start));
            }
            prop_assert!(repeats.replays.len() <= MAX_REPLAYS);
            for (&start, earlier) in starts.iter().zip(0..) {
                let from = repeats.lowered(&finished(9999, earlier)).frontier;
                prop_assert!(matches!(from, Frontier::Since(it) if it <= Time(start + 30 * earlier)));
            }
            let latest = finished(9999, starts.len() as u64);
            prop_assert_eq!(repeats.lowered(&latest), latest);
        }
    }
}
