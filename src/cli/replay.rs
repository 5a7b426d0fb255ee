//! `binsweep replay`

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humantime_serde::re::humantime::{format_duration, parse_duration};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde_json::json;

use super::file::{Account, report_all};
use super::{Failure, File, errand, label, purge, with_stand_ins};
use crate::base::text::escaped;
use crate::cache::Cache;
use crate::config::{Config, Log};
use crate::engine::Commons;
use crate::engine::errand::{Preview, Task, preview};
use crate::model::position::FilePosition;
use crate::rules::Rules;
use crate::state;
use crate::state::stored::errands::Progress;
use crate::telemetry::logs;

/// Invalidate again everything that changed recently, with or without a running daemon
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep replay --since 10m --rule shop.users --dry-run")]
pub struct Replay {
    /// How far back to go, such as 90s, 10m or 2h
    #[arg(long, value_name = "DURATION", value_parser = period)]
    since: Duration,
    /// Only this rule, whose name by default is its table; may be repeated
    #[arg(long)]
    rule: Vec<String>,
    /// Count the changes, the keys and the purges, but touch no cache
    #[arg(long)]
    dry_run: bool,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let period = parse_duration(text).ok().filter(|period| !period.is_zero());
    period.ok_or("write a duration above zero with its unit, such as 90s, 10m or 2h")
}

impl Replay {
    pub(super) async fn execute(self, file: &File, json: bool) -> Result<(), Failure> {
        let (sources, bars) = (file.rules_named(&self.rule)?, MultiProgress::new());
        let used = sources.iter().flat_map(|(_, rules)| rules.iter()).cloned().collect();
        require_caches(file.deployment.any(), &used).await?;
        let log = file.deployment.log;
        logs::start(Log { level: log.level.min(tracing::Level::WARN), ..log });
        let replays = sources.iter().zip(file.commons()).map(async |((config, rules), commons)| {
            let account = self.replay((config, &commons), rules, &bars).await;
            (&**config, account.unwrap_or_else(Account::from))
        });
        report_all(join_all(replays).await, json)
    }

    async fn replay(
        &self,
        (config, commons): (&Arc<Config>, &Commons),
        rules: &Rules,
        bars: &MultiProgress,
    ) -> Result<Account, Failure> {
        // A damaged checkpoint is a good reason for a replay, so it can do without.
        let checkpoint = state::read(&config.state).await.ok().flatten();
        let (rules, label) =
            (with_stand_ins(config, rules.clone(), checkpoint.as_ref()), label(config));
        let style =
            ProgressStyle::with_template("{prefix}{wide_bar} {bytes}/{total_bytes}  {msg}")?;
        let (bar, mut has_warned) =
            (bars.add(ProgressBar::new(0).with_style(style).with_prefix(label.clone())), false);
        let mut announced = BTreeSet::new();
        let mut show = |Progress { stretch, owed_keys, owed_purges, rules, .. }: &Progress| {
            for (rule, tally) in
                rules.iter().filter(|(_, it)| !self.dry_run && !it.purged_for.is_empty())
            {
                for cause in tally
                    .causes
                    .iter()
                    .filter(|it| announced.insert((rule.clone(), it.to_string())))
                {
                    let cause = escaped(cause, &[]);
                    bar.suspend(|| eprintln!("warning: {label}rule {rule} is about to be purged ({cause}). Interrupt this command to stop that."));
                }
            }
            let Some(stretch) = stretch else { return };
            if let Some(seconds) =
                stretch.only_seconds.filter(|_| !std::mem::replace(&mut has_warned, true))
            {
                eprintln!(
                    "warning: {label}the oldest binlog goes back only {}, not {}. What changed before it is \
                     unknown, so each rule is purged unless its `on_unknown` is \"alert\".",
                    format_duration(Duration::from_secs(seconds)),
                    format_duration(self.since)
                );
            }
            bar.set_length(stretch.bytes);
            bar.set_position(stretch.bytes_read);
            bar.set_message(format!("owed: {owed_keys} keys, {owed_purges} purges"));
        };
        if self.dry_run {
            let notes = checkpoint.map(|it| it.bookmark.notes.for_replay()).unwrap_or_default();
            let preview = preview(config, (rules, notes), self.since, &mut show).await;
            bar.finish_and_clear();
            return describe_preview(config, preview).await;
        }
        let outcome =
            errand::run((config, commons), rules, Task::Replay(self.since), &mut show).await?;
        outcome.iter().for_each(show);
        bar.finish_and_clear();
        let outcome = outcome.map_err(|error| {
            let fix = "see what `binsweep check` says, and then run the replay again";
            Failure::Failed(format!("the replay is not complete: {error}\n  fix: {fix}"))
        })?;

        let is_complete = outcome.left_out.is_empty()
            && outcome.rules.values().all(|tally| tally.left_for.is_empty());
        let mut account = from_where(&outcome, "replayed");
        account.lines.extend(describe(&outcome));
        (account.json["complete"], account.json["left_out"]) =
            (is_complete.into(), json!(outcome.left_out));
        Ok(Account { failure: (!is_complete).then_some(Failure::Reported), ..account })
    }
}

/// What a replay and its dry run both begin with.
fn from_where(Progress { stretch, rules, .. }: &Progress, verb: &str) -> Account {
    let from = stretch.as_ref().map(|it| FilePosition::new(&it.file, it.offset));
    let only_seconds = stretch.as_ref().and_then(|it| it.only_seconds);
    let json = json!({ "from": from, "binlog_only_seconds": only_seconds, "rules": rules });
    Account {
        lines: Vec::from_iter(from.map(|from| format!("{verb} from {from}"))),
        json,
        failure: None,
    }
}

async fn describe_preview(
    config: &Config,
    preview: Result<Preview, String>,
) -> Result<Account, Failure> {
    let failure =
        |error| Failure::Failed(format!("{error}\n  fix: see what `binsweep check` says"));
    let Preview { progress, scans, lookups } = preview.map_err(failure)?;
    let (_, scanned) = purge::look(config, &scans, |_| {}).await.map_err(failure)?;
    let Account { mut lines, mut json, .. } = from_where(&progress, "would replay");
    (json["dry_run"], json["scans"], json["lookups"]) =
        (true.into(), json!(scanned), json!(lookups));
    for (rule, tally) in &progress.rules {
        lines
            .push(format!("rule {rule}: {} changes, {} keys to delete", tally.changes, tally.keys));
        lines.extend(
            lookups
                .get(rule)
                .map(|rows| format!("  and those that its lookup finds for {rows} rows")),
        );
        lines.extend(tally.causes.iter().map(|cause| format!("  unknown keys: {cause}")));
        let scan =
            if tally.purged_for.is_empty() { "the scan for its `patterns`" } else { "a purge" };
        lines.extend(
            scanned.get(rule).map(|keys| format!("  {scan} would remove up to {keys} keys")),
        );
    }
    Ok(Account { lines, json, failure: None })
}

/// Finding the start can take long, so a cache that is away is found out first.
async fn require_caches(config: &Config, rules: &Rules) -> Result<(), Failure> {
    let used: BTreeSet<_> = rules.iter().flat_map(|rule| rule.caches.iter()).collect();
    for cache in used.into_iter().map(|&index| &config.caches[index]) {
        Cache::new(cache.clone()).probe(None).await.result.map_err(|error| {
            let name = &cache.name;
            Failure::Failed(format!("cache {name}: {error}\n  fix: run the replay when it answers"))
        })?;
    }
    Ok(())
}

fn describe(outcome: &Progress) -> Vec<String> {
    let mut lines = Vec::new();
    for (rule, tally) in &outcome.rules {
        let (changes, keys) = (tally.changes, tally.keys);
        lines.push(format!("rule {rule}: {changes} changes, {keys} keys deleted twice"));
        lines.extend(
            tally.purged_for.iter().map(|why| format!("  purged for unknown keys ({why})")),
        );
        lines.extend(tally.left_for.iter().map(|why| {
            format!("  unknown keys ({why}) were not purged and may be stale: see `binsweep purge`")
        }));
    }
    lines.extend(outcome.left_out.iter().map(|replica| {
        format!("replica {replica} did not catch up in time: replay again when it has")
    }));
    lines
}
