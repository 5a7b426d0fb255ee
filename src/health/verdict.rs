//! Turns what is wrong at each moment into the list that users see: it remembers when each problem
//! began, and leaves out what is brief or dismissed.

use std::collections::BTreeMap;

use crate::base::time::Time;
use crate::model::problem::{Dismissals, Kind, Problem};

#[derive(Default)]
pub struct Verdict {
    /// When each present problem was first seen.
    starts: BTreeMap<(Kind, String), Time>,
    /// The worst come first.
    pub problems: Vec<Problem>,
    pub dismissed: Vec<Problem>,
}

/// A change in the list.
#[derive(Debug, PartialEq)]
pub enum Turn {
    Began(Problem),
    Ended(Problem),
}

impl Verdict {
    /// `found` is all that is wrong now. Of several with one identity, the first speaks for all,
    /// and names the sources of them all.
    pub fn review(&mut self, found: Vec<Problem>, dismissals: &Dismissals, now: Time) -> Vec<Turn> {
        let mut present = BTreeMap::new();
        for mut problem in found {
            let start = self.starts.get(&problem.identity());
            problem.since = start.map_or(problem.since, |&start| start.min(problem.since));
            let sources = std::mem::take(&mut problem.sources);
            let first = present.entry(problem.identity()).or_insert(problem);
            first.sources.extend(sources);
            first.sources.dedup();
        }
        self.starts = present.iter().map(|(identity, it)| (identity.clone(), it.since)).collect();

        let unusual =
            present.into_values().filter(|it| now.since(it.since) >= it.kind.usual_time());
        let (dismissed, problems): (_, Vec<_>) = unusual.partition(|it| dismissals.hides(it));
        let began = only_in(&problems, &self.problems).map(Turn::Began);
        let turns = began.chain(only_in(&self.problems, &problems).map(Turn::Ended)).collect();
        (self.problems, self.dismissed) = (problems, dismissed);
        turns
    }
}

/// Both lists are sorted by identity.
fn only_in(list: &[Problem], other: &[Problem]) -> impl Iterator<Item = Problem> {
    let place = |problem: &Problem| {
        other.binary_search_by_key(&(problem.kind, &problem.subject), |it| (it.kind, &it.subject))
    };
    list.iter().filter(move |problem| place(problem).is_err()).cloned()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::model::problem::Level;

    fn at(seconds: u64) -> Time {
        Time(0) + Duration::from_secs(seconds)
    }

    fn problem(kind: Kind, subject: &str, since: Time) -> Problem {
        Problem {
            kind,
            subject: subject.into(),
            message: "it is".into(),
            fix: "mend".into(),
            since,
            sources: Vec::new(),
        }
    }

    #[test]
    fn a_problem_keeps_its_start_until_it_ends() {
        let (mut verdict, none) = (Verdict::default(), Dismissals::default());
        let down = |now| problem(Kind::CacheDown, "cache main", at(now));
        assert_eq!(verdict.review(vec![down(1)], &none, at(1)), [Turn::Began(down(1))]);
        assert_eq!(verdict.review(vec![down(2)], &none, at(2)), []);
        assert_eq!(verdict.review(vec![], &none, at(3)), [Turn::Ended(down(1))]);
        assert_eq!(verdict.review(vec![down(4)], &none, at(4)), [Turn::Began(down(4))]);
    }

    #[test]
    fn a_connection_that_is_being_made_is_no_problem() {
        let (mut verdict, none) = (Verdict::default(), Dismissals::default());
        let down = |now| problem(Kind::BrokerDown, "broker", at(now));
        assert_eq!(verdict.review(vec![down(1)], &none, at(1)), []);
        assert_eq!(verdict.review(vec![down(4)], &none, at(4)), [Turn::Began(down(1))]);
    }

    fn identities() -> impl Strategy<Value = Vec<(Kind, String)>> {
        prop::collection::vec((prop::sample::select(Kind::ALL), "[ab]"), 0..40)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_problem_is_listed_once_with_the_stale_first_and_none_of_those_hidden(
            found in identities(),
            dismissed in identities(),
        ) {
            let (mut verdict, mut dismissals) = (Verdict::default(), Dismissals::default());
            let dismissed = dismissed.iter().filter(|(kind, _)| *kind != Kind::RuleMayBeStale);
            dismissed.for_each(|(kind, subject)| dismissals.dismiss(*kind, subject));
            let problems = found.iter().map(|(kind, subject)| problem(*kind, subject, at(0)));
            verdict.review(problems.collect(), &dismissals, at(60));

            prop_assert!(verdict.problems.is_sorted_by_key(|it| it.kind.level()));
            prop_assert!(verdict.dismissed.iter().all(|it| it.kind.level() == Level::Warning));
            for identity in &found {
                let listed = verdict.problems.iter().chain(&verdict.dismissed);
                prop_assert_eq!(listed.filter(|it| it.identity() == *identity).count(), 1);
            }
        }
    }
}
