//! The problems that single events leave behind. They are saved with the checkpoint.

use std::collections::BTreeMap;

use crate::base::time::Time;
use crate::model::problem::{Dismissals, Kind, Lasting, Problem};
use crate::model::reason::Reason;
use crate::model::work::Unknown;

/// Warnings name tables, of which an application can make any number. The first ones say enough.
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct LastingProblems(BTreeMap<(Kind, String), Lasting>);

impl LastingProblems {
    pub fn new(saved: Vec<Lasting>) -> Self {
        Self(saved.into_iter().map(|lasting| (lasting.problem.identity(), lasting)).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lasting> {
        self.0.values()
    }

    /// Forgets those that the user has dealt with.
    pub fn heed(&mut self, dismissals: &Dismissals) {
        self.0.retain(|_, it| !dismissals.has_cleared(it) && !dismissals.hides(&it.problem));
    }

    pub fn warn(&mut self, problem: Problem) {
        if self.0.keys().filter(|(kind, _)| *kind == problem.kind).count() < MAX_WARNINGS {
            let latest = problem.since;
            self.0.entry(problem.identity()).or_insert(Lasting { problem, latest });
        }
    }

    /// Some of the rule's keys are unknown, and nothing will delete them.
    fn suspect(&mut self, rule: &str, reason: Reason, now: Time) {
        let problem = Problem {
            sources: Vec::new(),
            kind: Kind::RuleMayBeStale,
            subject: subject_of(rule),
            message: format!("{}, and no purge covers all of its keys", reason.describe().1),
            fix: "run `binsweep purge` for the rule, or dismiss this once its keys are gone".into(),
            since: now,
        };
        self.0.entry(problem.identity()).or_insert(Lasting { problem, latest: now }).latest = now;
    }

    /// A purge of the whole rule takes the keys that earlier changes left, too.
    pub fn hear_of(&mut self, unknown: &[Unknown], now: Time) {
        for Unknown { rule, .. } in
            unknown.iter().filter(|it| it.purged && !it.reason.spares_some())
        {
            self.0.remove(&(Kind::RuleMayBeStale, subject_of(rule)));
        }
        self.suspect_all(unknown, now);
    }

    pub fn suspect_all(&mut self, unknown: &[Unknown], now: Time) {
        for Unknown { rule, reason, .. } in unknown.iter().filter(|it| !it.purged) {
            self.suspect(rule, *reason, now);
        }
    }
}

fn subject_of(rule: &str) -> String {
    format!("rule {rule}")
}
