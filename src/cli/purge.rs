//! `binsweep purge`

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indicatif::ProgressBar;
use serde_json::json;

use super::{Failure, dismiss, errand, progress_bar, report, rules_named, with_stand_ins};
use crate::cache::{self, Cache, Sweep};
use crate::config::Config;
use crate::engine::errand::{Task, failed_scan};
use crate::engine::workers::{add_end, add_step};
use crate::model::ids::CacheId;
use crate::model::pattern::{Matcher, RulePatterns};
use crate::model::problem::Kind;
use crate::rules::{Rule, Rules};
use crate::schedule::Checkpoint;
use crate::source::binlog::Survey;
use crate::state::stored::errands::{End, Progress, ScanProgress};
use crate::{check, state};

/// Remove every key that some rules could have made, once the replicas have caught up
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep purge shop.users shop.orders --dry-run")]
pub struct Purge {
    /// The rules' names, which by default are their tables
    #[arg(value_name = "RULE", required_unless_present = "all")]
    rules: Vec<String>,
    /// Every rule
    #[arg(long, conflicts_with = "rules")]
    all: bool,
    /// Count the keys and show some, but remove none
    #[arg(long)]
    dry_run: bool,
}

impl Purge {
    pub(super) async fn execute(self, config: Arc<Config>, json: bool) -> Result<(), Failure> {
        let rules = rules_named(&config, &self.rules)?;
        // Read first: the scan answers only for what the daemon had noticed before it began.
        let checkpoint = state::read(&config.state).await?;
        let rules = with_stand_ins(&config, rules, checkpoint.as_ref());
        let patterns = patterns_of(&config, &rules, checkpoint.as_ref()).await?;
        let (rules, skipped): (Vec<_>, Vec<_>) =
            rules.iter().cloned().partition(|it| patterns.contains_key(&it.name));
        let cannot_purge = skipped.first().map(|rule| {
            let problem = "no template has both literal text and columns of a known type";
            Failure::Failed(format!(
                "rule {} cannot be purged: {problem}\n  fix: see what `binsweep check` says of it",
                rule.name
            ))
        });
        if rules.is_empty() {
            return cannot_purge.map_or(Ok(()), Err);
        }

        let bar = progress_bar()?;
        let show = |progress: &Progress| show(&bar, progress);
        let outcome = match self.dry_run {
            true => look(&config, &patterns, show)
                .await
                .map(|(progress, counts)| (progress, Some(counts))),
            false => errand::run(&config, rules.iter().cloned().collect(), Task::Purge, show)
                .await?
                .map(|it| (it, None)),
        };
        bar.finish_and_clear();
        let (outcome, counts) = outcome.map_err(|error| {
            Failure::Failed(format!("{error}\n  fix: run the purge again when it answers"))
        })?;
        report_outcome(&rules, &outcome, counts.as_ref(), json)?;

        if let Some(replica) = outcome.left_out.first() {
            return Err(Failure::Failed(format!(
                "replica {replica} did not catch up in time, so keys may be filled from its old rows\n  fix: purge again when it has"
            )));
        }
        for rule in rules.iter().filter(|rule| !self.dry_run && rule.can_be_purged_whole()) {
            let subject = format!("rule {}", rule.name);
            if let Some(lasting) = checkpoint.as_ref().and_then(|it| it.suspicion_of(&subject)) {
                dismiss::clear(&config, lasting).await?;
                dismiss::wait_until_gone(&config, "problems", Kind::RuleMayBeStale, &subject).await;
            }
        }
        let left = rules.iter().find_map(|rule| rule.unpurgeable_templates().next()).map(|template| {
            Failure::Failed(format!(
                "the keys of {template} are left: with no literal text, nothing tells them from others"
            ))
        });
        cannot_purge.or(left).map_or(Ok(()), Err)
    }
}

/// Only a dry run has `counts`.
fn report_outcome(
    rules: &[Arc<Rule>],
    outcome: &Progress,
    counts: Option<&Counts>,
    json: bool,
) -> std::io::Result<()> {
    let mut results = Vec::new();
    for (name, ScanProgress { matched, examples, removed, .. }) in &outcome.scans {
        match (json, counts) {
            (true, _) => results.push(json!({ "cache": name, "matched": matched, "removed": removed, "examples": examples })),
            (false, None) => report(format_args!("{name}: removed {removed} keys"))?,
            (false, Some(_)) => {
                report(format_args!("{name}: would remove {matched} keys"))?;
                examples.iter().try_for_each(|key| report(format_args!("  {key}")))?;
            }
        }
    }
    if json {
        let names = Vec::from_iter(BTreeSet::from_iter(rules.iter().map(|rule| &*rule.name)));
        let summary = json!({
            "rule": names.join(", "), "rules": names, "dry_run": counts.is_some(), "matched": counts,
            "caches": results, "left_out": outcome.left_out,
        });
        return report(format_args!("{summary:#}"));
    }
    let mut by_rule = counts.into_iter().filter(|counts| counts.len() > 1).flatten();
    by_rule.try_for_each(|(rule, keys)| report(format_args!("rule {rule}: {keys} keys")))
}

/// By the tables' types now and, for a table that is gone, by those that the checkpoint remembers.
/// A rule that has none is left out.
async fn patterns_of(
    config: &Config,
    rules: &Rules,
    checkpoint: Option<&Checkpoint>,
) -> Result<RulePatterns, Failure> {
    let source = &config.source.endpoint;
    let cannot_use = |error| Failure::Failed(check::cannot_use(source, &error));
    let mut survey = Survey::of(&config.source, rules).await.map_err(cannot_use)?;
    survey.catalogue.hang_up().await;
    let notes = checkpoint.map(|checkpoint| checkpoint.bookmark.notes.clone()).unwrap_or_default();
    let mut all = RulePatterns::new();
    for rule in rules.iter() {
        all.entry(rule.name.clone()).or_default().extend(survey.patterns(rule, &notes));
    }
    all.retain(|_, patterns| !patterns.is_empty());
    Ok(all)
}

/// By rule, how many keys fit it in all caches together.
pub(super) type Counts = BTreeMap<Arc<str>, u64>;

/// Only finds the keys, so there is nothing to wait for.
pub(super) async fn look(
    config: &Config,
    rules: &RulePatterns,
    show: impl Fn(&Progress),
) -> Result<(Progress, Counts), String> {
    let (mut progress, mut counts) =
        (Progress::default(), Counts::from_iter(rules.keys().map(|it| (it.clone(), 0))));
    for (id, settings) in CacheId::each(&config.caches) {
        let mut own = rules.clone();
        own.retain(|name, _| {
            config.rules.named(name).is_some_and(|rule| rule.caches.contains(&id))
        });
        if own.is_empty() {
            continue;
        }
        let matchers = own.iter().map(|(rule, patterns)| Ok((rule, Matcher::new(patterns)?)));
        let matchers =
            matchers.collect::<Result<Vec<_>, regex::Error>>().map_err(|it| it.to_string())?;
        let step = |step: cache::Progress<'_>| {
            for (rule, matcher) in &matchers {
                let keys = step
                    .matched
                    .iter()
                    .filter_map(|it| it.strip_prefix(settings.prefix.as_bytes()));
                *counts.entry(Arc::clone(rule)).or_default() +=
                    keys.filter(|key| matcher.matches(key)).count() as u64;
            }
            add_step(progress.scans.entry(settings.name.clone()).or_default(), step);
            show(&progress);
        };
        let purged = Cache::new(settings.clone()).purge(&own, Sweep::Look, step).await;
        add_end(progress.scans.entry(settings.name.clone()).or_default(), &purged);
    }
    if let Some(End::Failed(why)) = failed_scan(&progress) {
        Err(why)
    } else {
        Ok((progress, counts))
    }
}

fn show(bar: &ProgressBar, Progress { scans, waiting_for, .. }: &Progress) {
    let done: f64 = scans.values().map(|scan| scan.done).sum();
    bar.set_position((done * 1000.0) as u64 / scans.len().max(1) as u64);
    bar.set_message(match (waiting_for, scans.values().map(|scan| scan.matched).sum::<u64>()) {
        (Some(replica), 0) => format!("waiting for replica {replica}"),
        (_, matched) => format!("{matched} keys"),
    });
}
