//! `binsweep purge`

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use indicatif::{MultiProgress, ProgressBar};
use serde_json::json;

use super::file::{Account, report_all};
use super::{Failure, File, dismiss, errand, label, progress_bar, with_stand_ins};
use crate::cache::{self, Cache, Sweep};
use crate::config::Config;
use crate::engine::Commons;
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

/// What is to be purged for one source.
struct Plan {
    checkpoint: Option<Checkpoint>,
    rules: Rules,
    patterns: RulePatterns,
}

impl Plan {
    /// Which keys it takes, and from which caches.
    fn reach(&self) -> impl Ord + use<> {
        let caches = self.rules.iter().map(|rule| (rule.name.clone(), rule.caches.clone()));
        (self.patterns.clone(), BTreeSet::from_iter(caches))
    }
}

async fn plan(config: &Config, rules: &Rules) -> Result<Plan, Failure> {
    // Read first: the scan answers only for what the daemon had noticed before it began.
    let checkpoint = state::read(&config.state).await?;
    let rules = with_stand_ins(config, rules.clone(), checkpoint.as_ref());
    let patterns = patterns_of(config, &rules, checkpoint.as_ref()).await?;
    Ok(Plan { checkpoint, rules, patterns })
}

impl Purge {
    pub(super) async fn execute(self, file: &File, json: bool) -> Result<(), Failure> {
        let (sources, bars) = (file.rules_named(&self.rules)?, MultiProgress::new());
        let plans = sources.iter().map(async |(config, rules)| (config, plan(config, rules).await));
        let mut plans = join_all(plans).await;
        if self.dry_run {
            // A purge takes every source's keys, so the same patterns would count the same keys again.
            let mut seen = BTreeSet::new();
            plans.retain(|(_, plan)| plan.as_ref().map_or(true, |it| seen.insert(it.reach())));
        }
        let purges =
            plans.into_iter().zip(file.commons()).map(async |((config, plan), commons)| {
                let (mut account, mut cleared) = (Account::default(), Vec::new());
                let outputs = (&mut account, &mut cleared);
                let purge = async { self.purge((config, &commons), plan?, &bars, outputs).await };
                account.failure = purge.await.err();
                ((&**config, account), cleared)
            });
        let (accounts, cleared): (Vec<_>, Vec<_>) = join_all(purges).await.into_iter().unzip();
        for subject in BTreeSet::from_iter(cleared.concat()) {
            dismiss::wait_until_gone(file, "problems", Kind::RuleMayBeStale, &subject).await;
        }
        report_all(accounts, json)
    }

    /// `cleared` gets the subjects of the rules that are no longer in doubt.
    async fn purge(
        &self,
        (config, commons): (&Arc<Config>, &Commons),
        Plan { checkpoint, rules, patterns }: Plan,
        bars: &MultiProgress,
        (account, cleared): (&mut Account, &mut Vec<String>),
    ) -> Result<(), Failure> {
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

        let bar = bars.add(progress_bar()?.with_prefix(label(config)));
        let show = |progress: &Progress| show(&bar, progress);
        let outcome = match self.dry_run {
            true => look(config, &patterns, show)
                .await
                .map(|(progress, counts)| (progress, Some(counts))),
            false => {
                errand::run((config, commons), rules.iter().cloned().collect(), Task::Purge, show)
                    .await?
                    .map(|it| (it, None))
            }
        };
        bar.finish_and_clear();
        let (outcome, counts) = outcome.map_err(|error| {
            Failure::Failed(format!("{error}\n  fix: run the purge again when it answers"))
        })?;
        *account = describe(&rules, &outcome, counts.as_ref());

        if let Some(replica) = outcome.left_out.first() {
            return Err(Failure::Failed(format!(
                "replica {replica} did not catch up in time, so keys may be filled from its old rows\n  fix: purge again when it has"
            )));
        }
        for rule in rules.iter().filter(|rule| !self.dry_run && rule.can_be_purged_whole()) {
            let subject = format!("rule {}", rule.name);
            if let Some(lasting) = checkpoint.as_ref().and_then(|it| it.suspicion_of(&subject)) {
                dismiss::clear(config, lasting).await?;
                cleared.push(subject);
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
fn describe(rules: &[Arc<Rule>], outcome: &Progress, counts: Option<&Counts>) -> Account {
    let (mut lines, mut results) = (Vec::new(), Vec::new());
    for (name, ScanProgress { matched, examples, removed, .. }) in &outcome.scans {
        results.push(
            json!({ "cache": name, "matched": matched, "removed": removed, "examples": examples }),
        );
        if counts.is_some() {
            lines.push(format!("{name}: would remove {matched} keys"));
            lines.extend(examples.iter().map(|key| format!("  {key}")));
        } else {
            lines.push(format!("{name}: removed {removed} keys"));
        }
    }
    let by_rule = counts.into_iter().filter(|counts| counts.len() > 1).flatten();
    lines.extend(by_rule.map(|(rule, keys)| format!("rule {rule}: {keys} keys")));
    let names = Vec::from_iter(BTreeSet::from_iter(rules.iter().map(|rule| &*rule.name)));
    let json = json!({
        "rule": names.join(", "), "rules": names, "dry_run": counts.is_some(), "matched": counts,
        "caches": results, "left_out": outcome.left_out,
    });
    Account { lines, json, failure: None }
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
