//! One thing that is wrong with a running daemon.

mod dismissals;
mod finding;
mod kind;

use std::sync::Arc;

use serde::Serializer;
use serde_json::json;

pub use self::dismissals::Dismissals;
pub use self::finding::{Finding, Severity};
pub use self::kind::{Kind, Level};
use crate::base::time::Time;

/// Its kind and its subject tell it from any other.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: Kind,
    /// What it is about, such as `cache main` or `rule users`.
    pub subject: String,
    pub message: String,
    /// It is a metric's label, so it holds no figure that changes.
    pub fix: String,
    pub since: Time,
    /// The named sources that have it. There are none if it is the whole daemon's.
    pub sources: Vec<Arc<str>>,
}

/// A problem that one event caused. Nothing could find it again, so it is saved with the checkpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Lasting {
    pub problem: Problem,
    /// When it last happened. A purge or a dismissal answers only for what came before.
    pub latest: Time,
}

impl Problem {
    /// `None` for a finding that is fine, or is mere advice.
    pub fn of(finding: &Finding, since: Time) -> Option<Self> {
        let Finding { subject, message, fix, kind, sources, .. } = finding.clone();
        Some(Self { kind: kind?, subject, message, fix: fix?, since, sources })
    }

    pub fn identity(&self) -> (Kind, String) {
        (self.kind, self.subject.clone())
    }

    /// Whether it is this source's, or everyone's.
    pub fn concerns(&self, source: Option<&Arc<str>>) -> bool {
        self.sources.is_empty() || source.is_some_and(|name| self.sources.contains(name))
    }

    /// Its start, to the second, as in RFC 3339.
    pub fn start(&self) -> String {
        let seconds = (self.since.0 / 1_000_000) as i64;
        jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX).to_string()
    }

    /// The command that dismisses it, if one does.
    pub fn dismissal(&self) -> Option<String> {
        let (kind, subject) = (self.kind.label(), self.subject.replace('\'', r"'\''"));
        self.kind.can_be_dismissed().then(|| format!("binsweep dismiss {kind} '{subject}'"))
    }
}

/// Problems as `/status` shows them.
pub fn shown<S: Serializer>(problems: &[Problem], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(problems.iter().map(|problem| {
        let mut shown = json!({
            "kind": problem.kind,
            "severity": problem.kind.level().label(),
            "subject": problem.subject,
            "since": problem.start(),
            "message": problem.message,
            "fix": problem.fix,
            "dismiss": problem.dismissal(),
        });
        if !problem.sources.is_empty() {
            shown["sources"] = json!(problem.sources);
        }
        shown
    }))
}

/// What follows a subject, to say which sources it is about: nothing, or ` [eu, us]`.
pub fn on_sources(names: &[impl AsRef<str>]) -> String {
    const NAMED: usize = 4;
    let named = Vec::from_iter(names.iter().take(NAMED).map(AsRef::as_ref)).join(", ");
    match names.len() {
        0 => String::new(),
        1..=NAMED => format!(" [{named}]"),
        all => format!(" [{named} and {} more]", all - NAMED),
    }
}
