//! `binsweep explain --key KEY`
//!
//! The running daemon answers, since the file may say something else than what runs. Only where no
//! leader does are the file's rules tried.

use serde_json::json;

use super::conclusion::{conclude, describe_fate, describe_owed};
use crate::audit::{KeyVerdict, Verdict};
use crate::cache::words::printable;
use crate::cli::{Failure, File, remote, report};
use crate::config::Config;
use crate::model::ids::CacheId;
use crate::state;
use crate::store::Mark;
use crate::telemetry::{KeyInCache, KeyReport, Maker, PastAction};

const STANDBY_FIX: &str =
    "give the leader's address with --address; `binsweep status` names its host";

pub async fn explain(
    load: impl Fn() -> Result<File, Failure>,
    key: &[u8],
    address: Option<String>,
    json: bool,
) -> Result<(), Failure> {
    let (address, file) = match address {
        Some(address) => (address, None),
        None => load().map(|file| (remote::local_address(&file.deployment), Some(file)))?,
    };
    let (error, fix) =
        match remote::ask::<Option<KeyReport>>(&address, remote::Method::POST, "/key", key).await {
            Ok(Some(daemon)) => return report_daemon(key, &daemon, json),
            Ok(None) => (format!("the daemon at {address} is a standby"), STANDBY_FIX),
            Err(error) => (error.to_string(), remote::FIX),
        };
    let Some(file) = file.or_else(|| load().ok()) else {
        return Err(Failure::Failed(format!("{error}\n  fix: {fix}")));
    };
    let mut makers = Vec::new();
    for config in &file.sources {
        makers_in_file(config, key).await.into_iter().for_each(|it| it.add_to(&mut makers));
    }
    if json {
        let answer = json!({ "key": printable(key), "rules": makers, "daemon": null, "daemon_error": error });
        report(format_args!("{answer:#}"))?;
    } else {
        let others =
            file.sources[0].caches.iter().filter(|cache| !key.starts_with(cache.prefix.as_bytes()));
        let others = Vec::from_iter(others.map(|it| (it.name.clone(), it.prefix.clone())));
        describe_makers(&makers, &others).iter().try_for_each(report)?;
        report(format_args!(
            "that is what the file says. What runs, and what was done to the key, are unknown: {error}\n  fix: {fix}"
        ))?;
    }
    if makers.is_empty() { Err(Failure::Reported) } else { Ok(()) }
}

/// By the columns' types, if a checkpoint remembers those.
async fn makers_in_file(config: &Config, whole: &[u8]) -> Vec<Maker> {
    let checkpoint = state::read(&config.state).await.ok().flatten();
    let notes = checkpoint.map(|it| it.bookmark.notes.clone()).unwrap_or_default();
    let (context, mut makers) = (super::context(config, None), Vec::new());
    for (id, cache) in CacheId::each(&config.caches) {
        let Some(key) = whole.strip_prefix(cache.prefix.as_bytes()) else { continue };
        let rules = config.rules.for_caches().filter(|rule| rule.caches.contains(&id));
        makers
            .extend(rules.filter_map(|it| {
                Some(Maker::new(it, &cache.name, it.fit(key, &notes, &context)?))
            }));
    }
    makers
}

fn report_daemon(key: &[u8], daemon: &KeyReport, json: bool) -> Result<(), Failure> {
    let conclusion = conclude(daemon);
    if json {
        let answer = json!({
            "key": printable(key), "rules": daemon.rules, "daemon": daemon, "daemon_error": null, "conclusion": conclusion,
        });
        report(format_args!("{answer:#}"))?;
    } else {
        let mut lines = describe_makers(&daemon.rules, &daemon.other_prefixes);
        lines.extend(
            daemon
                .problems
                .iter()
                .map(|it| format!("{}: {}: {}", it.kind.label(), it.subject, it.message)),
        );
        lines.push(describe_mark(daemon.mark).into());
        lines.extend(
            daemon
                .caches
                .iter()
                .flat_map(|it| describe_cache(it, daemon.changes_remembered_seconds)),
        );
        lines.extend(describe_audit(daemon.audit.as_deref()));
        report(format_args!("{}\n\nconclusion: {conclusion}", lines.join("\n")))?;
    }
    if daemon.rules.is_empty() { Err(Failure::Reported) } else { Ok(()) }
}

fn describe_makers(makers: &[Maker], other_prefixes: &[(String, String)]) -> Vec<String> {
    let describe = |Maker { rule, cache, tables, certain, stands_in }: &Maker| {
        let version = if *stands_in { "the earlier version of " } else { "" };
        let verb = if *certain { "can" } else { "has a template with no literal text, so it may" };
        format!("{version}rule {rule} {verb} make this key in {cache}, from {}", tables.join(", "))
    };
    if !makers.is_empty() {
        return makers.iter().map(describe).collect();
    }
    let hints = other_prefixes
        .iter()
        .map(|(cache, prefix)| format!("  it lacks the prefix of {cache}, {prefix:?}"));
    ["no rule can make this key, so no change deletes it unless a tag lists it".into()]
        .into_iter()
        .chain(hints)
        .collect()
}

fn describe_mark(mark: Mark) -> &'static str {
    match mark {
        Mark::Unmarked => "not marked: readers may fill it from a replica",
        Mark::Daemon => "marked: a change is still owed a delete",
        Mark::Client => "marked by a client",
        Mark::Unsure => "reads as marked, like every key, while the store is unsure",
    }
}

fn describe_cache(
    KeyInCache { cache, cached, changes, owed, recent }: &KeyInCache,
    remembered: Option<f64>,
) -> Vec<String> {
    let heading = |things: &str, is_any: bool, seconds: Option<f64>| {
        let period = seconds
            .map_or("since the daemon began to lead".into(), |it| format!("in the last {it:.0}s"));
        format!("{}{things} {period}", if is_any { "" } else { "no " })
    };
    let mut lines = Vec::from_iter(
        cached.map(|is| format!("{} in {cache} now", if is { "cached" } else { "not cached" })),
    );
    lines.push(heading("changes to its row", !changes.is_empty(), remembered));
    lines.extend(changes.iter().rev().map(|it| {
        format!(
            "  {:.1}s ago: {} on {}, {}",
            it.seconds_ago,
            it.statement,
            it.table,
            describe_fate(it)
        )
    }));

    let mut actions = Vec::from_iter(recent.deletes.iter().chain(&recent.purges));
    actions.sort_by(|a, b| b.seconds_ago.total_cmp(&a.seconds_ago));
    lines.push(heading(
        &format!("actions in {cache}"),
        !actions.is_empty(),
        recent.remembered_seconds,
    ));
    for PastAction { seconds_ago, rule, action, pass, error } in actions {
        let action = pass.map_or(action.clone(), |pass| format!("{} {action}", pass.label()));
        let outcome = error.as_ref().map_or("confirmed".into(), |why| format!("failed ({why})"));
        lines.push(format!("  {seconds_ago:.1}s ago: {action} by rule {rule}, {outcome}"));
    }
    lines.extend(owed.iter().map(|it| format!("owed to {cache}: {}", describe_owed(it))));
    lines
}

fn describe_audit(verdicts: Option<&[KeyVerdict]>) -> Vec<String> {
    let describe =
        |KeyVerdict { cache, verdict, seconds_ago, columns, is_repaired }: &KeyVerdict| {
            let found = match verdict {
                Verdict::Fresh => "found it fresh".into(),
                Verdict::Stale if *is_repaired => "found it stale, and deleted it".into(),
                Verdict::Stale => format!(
                    "found it stale, and it differs from its row in: {}",
                    columns.join(", ")
                ),
                Verdict::Unknown => "could not judge it".into(),
            };
            format!("{seconds_ago:.1}s ago in {cache}, the audit {found}")
        };
    match verdicts {
        None => vec!["the daemon does not audit, since its file has no [audit] section".into()],
        Some([]) => vec!["the audit has not seen it lately".into()],
        Some(verdicts) => verdicts.iter().map(describe).collect(),
    }
}
