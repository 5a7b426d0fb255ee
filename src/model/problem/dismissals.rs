//! What the user has said about problems, through `binsweep dismiss` and `binsweep purge`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Kind, Lasting, Problem};
use crate::base::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dismissals {
    /// The subjects of each kind of warning. Kinds are text, since a later version may add some.
    pub warnings: BTreeMap<String, BTreeSet<String>>,
    /// For each rule that may have been stale: the `latest` of the problem that was dealt with.
    /// A named source's have `@` and its name after the subject.
    /// That is the daemon's own figure, so the clocks of two machines are never compared.
    pub cleared: BTreeMap<String, Time>,
}

impl Dismissals {
    pub fn dismiss(&mut self, kind: Kind, subject: &str) {
        self.warnings.entry(kind.label().into()).or_default().insert(subject.into());
    }

    /// Whether it was dismissed until now.
    pub fn undo(&mut self, kind: Kind, subject: &str) -> bool {
        self.warnings.get_mut(kind.label()).is_some_and(|subjects| subjects.remove(subject))
    }

    /// Ends a problem as it stands. It comes back if its cause does.
    pub fn clear(&mut self, Lasting { problem, latest }: &Lasting, source: Option<&str>) {
        let subject = &problem.subject;
        self.cleared
            .insert(source.map_or(subject.clone(), |it| format!("{subject}@{it}")), *latest);
    }

    /// As one source sees them.
    pub fn for_source(&self, source: Option<&str>) -> Self {
        let own = self.cleared.iter().filter_map(|(key, latest)| {
            Some((key.strip_suffix(source?)?.strip_suffix('@')?.to_owned(), *latest))
        });
        let cleared = self.cleared.clone().into_iter().chain(own).collect();
        Self { warnings: self.warnings.clone(), cleared }
    }

    pub fn hides(&self, problem: &Problem) -> bool {
        let subjects = self.warnings.get(problem.kind.label());
        problem.kind.can_be_dismissed() && subjects.is_some_and(|it| it.contains(&problem.subject))
    }

    pub fn has_cleared(&self, Lasting { problem, latest }: &Lasting) -> bool {
        problem.kind == Kind::RuleMayBeStale && self.cleared.get(&problem.subject) == Some(latest)
    }
}
