//! Says in a sentence or two why a key may be stale, from what the daemon knows of it.

use crate::audit::Verdict;
use crate::model::problem::{Kind, Level};
use crate::schedule::{Owed, OwedWork, Wait};
use crate::source::binlog::{Fate, TrailedChange};
use crate::telemetry::{KeyReport, ProblemInBrief};

/// The first reason that applies, with the most particular ones first.
pub fn conclude(report: &KeyReport) -> String {
    let caches =
        || report.caches.iter().filter(|it| report.rules.iter().any(|rule| rule.cache == it.cache));
    let problem = |wanted: fn(Kind) -> bool| report.problems.iter().find(|it| wanted(it.kind));
    let is_refused = problem(|kind| kind == Kind::ReloadFailed).is_some();
    let owed = || caches().flat_map(|cache| &cache.owed);
    let dropped = caches().find_map(|cache| unheeded(&cache.changes));
    let verdicts = report.audit.iter().flatten();
    let judged = |wanted| verdicts.clone().find(|it| it.verdict == wanted && !it.is_repaired);

    if report.dry_run {
        "the daemon is a dry run, and deletes nothing.".into()
    } else if report.rules.is_empty() && is_refused {
        "no running rule makes this key. The daemon has refused the file, so its edits are not in force.".into()
    } else if report.rules.is_empty() && !report.disabled.is_empty() {
        format!(
            "no running rule makes this key. See whether a disabled one does: {:.200}.",
            report.disabled.join(", ")
        )
    } else if report.rules.is_empty() {
        "no running rule makes this key, so binsweep does not keep it fresh. Add a rule, or correct a template.".into()
    } else if caches().all(|cache| cache.cached == Some(false)) {
        "it is not cached now, so the next read loads it anew. If that is stale too, look at the replica, or at a copy in the application.".into()
    } else if let Some(owed) = owed().rfind(|owed| owed.rule.is_some()) {
        format!("it may be stale until binsweep has done {}.", describe_owed(owed))
    } else if let Some(verdict) = judged(Verdict::Stale) {
        format!(
            "the audit found it stale {:.0}s ago, and nothing is owed that would delete it. Run `binsweep audit --repair`.",
            verdict.seconds_ago
        )
    } else if let Some(ProblemInBrief { kind, subject, .. }) = problem(|kind| {
        kind.level() == Level::Stale || matches!(kind, Kind::RuleWaiting | Kind::ReloadFailed)
    }) {
        format!(
            "changes may not be reaching it, because of {} on {subject}. See `binsweep status`.",
            kind.label()
        )
    } else if let Some(change) = dropped {
        format!(
            "the last change to its row, {:.0}s ago, was {}. If the value shows that change, it is stale, and the rule is too narrow.",
            change.seconds_ago,
            describe_fate(change)
        )
    } else if let Some(owed) = owed().next() {
        format!(
            "nothing that is owed names it, but it may be among the keys of {}.",
            describe_owed(owed)
        )
    } else if judged(Verdict::Fresh).is_some() {
        "nothing is owed, and the audit found it fresh.".into()
    } else {
        "nothing is owed, and no change is known to have been missed. If it is stale, it shows a table that its rule does not \
         name, or a slow reader filled it after both deletes. `binsweep audit` compares it with its row.".into()
    }
}

/// The newest change, unless some rule has acted on it. `changes` are newest first.
fn unheeded(changes: &[TrailedChange]) -> Option<&TrailedChange> {
    let newest = changes.first()?;
    let mut same = changes.iter().take_while(|it| it.seconds_ago == newest.seconds_ago);
    same.all(|it| it.fate != Fate::Acted).then_some(newest)
}

pub fn describe_fate(TrailedChange { rule, fate, .. }: &TrailedChange) -> String {
    match fate {
        Fate::Acted => format!("which rule {rule} acted on"),
        Fate::On => format!("dropped by `on` in rule {rule}"),
        Fate::Columns => format!("dropped by `columns` or `ignore_columns` in rule {rule}"),
        Fate::Where => format!("dropped by `where` in rule {rule}"),
    }
}

pub fn describe_owed(Owed { rule, work, waits_for, due_in_seconds }: &Owed) -> String {
    let work = match work {
        OwedWork::FirstDelete => "a first delete",
        OwedWork::SecondDelete => "a second delete",
        OwedWork::Scan => "a scan",
        OwedWork::Lookup => "a lookup",
        OwedWork::Replay => "a replay",
        OwedWork::Parked => "the work that is parked in the broker",
    };
    let (rule, seconds) =
        (rule.as_ref().map(|rule| format!(" for rule {rule}")), due_in_seconds.unwrap_or_default());
    let when = match waits_for {
        Wait::Nothing => "which is under way".into(),
        Wait::Gate => "which waits until the primary and every replica have the change".into(),
        Wait::Delay => format!("which is due in {seconds:.1}s, after `second_delete.delay`"),
        Wait::PurgeInterval => format!("which is due in {seconds:.0}s, after `purge_interval`"),
        Wait::Cache => "which the cache has failed, and is being tried again".into(),
    };
    format!("{work}{}, {when}", rule.unwrap_or_default())
}
