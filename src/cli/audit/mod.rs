//! `binsweep audit`

mod outcome;
mod repair;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde_json::Value;

use self::outcome::Outcome;
use super::{Failure, progress_bar, remote, rule_named};
use crate::audit::learn::{self, Lesson, RuleDraft};
use crate::audit::{self, Auditor, Board, Census, Scope, Watchlist};
use crate::base::time::{Time, every};
use crate::cache::{self, CacheSettings, Pace};
use crate::check;
use crate::config::{self, Config};
use crate::engine::shadow::Shadow;
use crate::model::ids::CacheId;
use crate::model::problem::Kind;
use crate::source::binlog::Survey;

/// Keys a second. The daemon's `audit.rate` is lower, since nobody waits for that.
const RATE: u32 = 10_000;
/// Where there is no terminal for a bar, a line says how far it is this often.
const LINE_EVERY: Duration = Duration::from_secs(5);

/// Find stale keys, misspelt templates and keys that no rule covers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep audit --rule shop.users --repair")]
pub struct Audit {
    /// Judge only this rule's keys
    #[arg(long)]
    rule: Option<String>,
    /// Look at no more keys than these in each cache
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    keys: u32,
    /// Delete the stale keys
    #[arg(long)]
    repair: bool,
    /// A running daemon, whose owed deletes to wait for [default: http.listen from the configuration]
    #[arg(long, value_name = "HOST:PORT", value_parser = remote::address)]
    address: Option<String>,
}

impl Audit {
    pub(super) async fn execute(self, config: Arc<Config>, json: bool) -> Result<(), Failure> {
        let rule = self.rule.as_deref().map(|name| rule_named(&config, name)).transpose()?;
        require_fitting_rules(&config, self.rule.as_deref()).await?;
        let scope = Scope { rule: rule.map(|it| it.name.clone()), keys: Some(self.keys as usize) };
        let address = self.address.clone().unwrap_or_else(|| remote::local_address(&config));
        let (mut shadow, bar, mut outcomes) =
            (Shadow::start(config.clone()), progress_bar()?, Vec::new());
        let daemon_settled = shadow.not_beyond.clone();
        for (id, cache) in CacheId::each(&config.caches)
            .filter(|(id, _)| rule.is_none_or(|it| it.caches.contains(id)))
        {
            let shared = (Arc::new(Mutex::default()), shadow.watchlist(id));
            let result = tokio::select! {
                result = self.audit(&config, id, scope.clone(), shared.clone()) => result,
                failure = shadow.run() => Err(Failure::Failed(failure))?,
                never = show(&bar, &shared.0) => never,
                never = follow_daemon(&address, &daemon_settled) => never,
            };
            bar.finish_and_clear();
            let (census, lessons) = result.map_err(|error| match error {
                audit::Error::Source(error) => {
                    Failure::Failed(check::cannot_use(&config.source.endpoint, &error))
                }
                audit::Error::Cache(error) => cannot_read(cache, error),
            })?;
            outcomes.push(Outcome {
                cache,
                census,
                lessons,
                board: std::mem::take(&mut shared.0.lock()),
            });
        }
        drop(shadow);
        let repaired = if self.repair { repair::all(&config, &mut outcomes).await } else { Ok(()) };
        let reported = outcome::report_all(&outcomes, json);
        repaired.and(reported)
    }

    /// With a lesson for each uncovered shape, unless it is about one rule.
    async fn audit(
        &self,
        config: &Config,
        id: CacheId,
        scope: Scope,
        shared: (Arc<Mutex<Board>>, Arc<Watchlist>),
    ) -> Result<(Census, Vec<Lesson>), audit::Error> {
        let pace = Pace::new(Some(RATE.min(config.caches[id].purge_rate)));
        let settings = (config::Audit { rate: RATE, repair: false }, pace.into());
        let mut auditor =
            Auditor::open((config, &config.rules), id, settings, scope, shared).await?;
        let mut census = auditor.sweep().await?;
        auditor.wait_until(|suspects| suspects == 0).await?;
        let mut lessons = Vec::new();
        match &self.rule {
            Some(rule) => census.unused.retain(|it| *it.rule == **rule),
            None => {
                let ignores_case = auditor.inspector.reader.catalogue.server.ignores_case();
                let wanted = |schema: &str| {
                    config
                        .rules
                        .iter()
                        .flat_map(|it| &it.tables)
                        .any(|it| it.schema.matches(schema, ignores_case))
                };
                lessons = learn::learn(
                    &mut auditor.inspector,
                    (&config.source, wanted),
                    &census.uncovered,
                    |_| {},
                )
                .await?;
                fit_to_file(config, id, &mut lessons).await?;
            }
        }
        auditor.inspector.reader.hang_up().await;
        Ok((census, lessons))
    }
}

/// A rule that does not fit its table has no keys to judge, and the audit would pass in silence.
async fn require_fitting_rules(config: &Config, only: Option<&str>) -> Result<(), Failure> {
    let rules = config
        .rules
        .for_caches()
        .filter(|rule| only.is_none_or(|name| *rule.name == *name))
        .cloned()
        .collect();
    let survey = Survey::of(&config.source, &rules).await;
    let mut survey = survey
        .map_err(|error| Failure::Failed(check::cannot_use(&config.source.endpoint, &error)))?;
    survey.catalogue.hang_up().await;
    match survey.findings().into_iter().find(|it| it.kind == Some(Kind::RuleBroken)) {
        Some(it) => Err(Failure::Failed(format!(
            "{}: {}\n  fix: {}",
            it.subject,
            it.message,
            it.fix.unwrap_or_default()
        ))),
        None => Ok(()),
    }
}

/// Makes the rules ready to be added to the file: each with a name of its own, its cache, and `on_unknown`.
async fn fit_to_file(
    config: &Config,
    id: CacheId,
    lessons: &mut [Lesson],
) -> Result<(), audit::Error> {
    let mut names = BTreeSet::from_iter(config.rules.iter().map(|rule| rule.name.to_string()));
    for lesson in lessons {
        let Lesson::Rules(drafts) = lesson else { continue };
        *drafts = RuleDraft::merge(drafts.drain(..));
        let mut survey =
            Survey::of(&config.source, &drafts.iter().filter_map(RuleDraft::rule).collect())
                .await?;
        survey.catalogue.hang_up().await;
        for draft in drafts {
            let numbered = (2..).map(|number| format!("{}.{number}", draft.table));
            let name = [draft.table.clone()]
                .into_iter()
                .chain(numbered)
                .find(|name| names.insert(name.clone()));
            draft.name = name.filter(|name| *name != draft.table);
            let section = config.caches[id].section();
            draft.cache =
                config.caches.iter().any(|it| it.section() != section).then(|| section.into());
            let notes =
                draft.accept_cascades(|name| survey.table(name)).unwrap_or_else(|why| vec![why]);
            draft.evidence.extend(notes);
        }
    }
    Ok(())
}

async fn show<T>(bar: &ProgressBar, board: &Mutex<Board>) -> T {
    let (mut ticks, mut said) = (every(Duration::from_millis(200)), Time::now());
    loop {
        ticks.tick().await;
        let board = board.lock();
        let total = board.total();
        let message = format!(
            "{} keys judged, {} wait for a second look",
            total.fresh + total.stale + total.unknown,
            board.suspects
        );
        if !std::io::stderr().is_terminal() && Time::now().since(said) >= LINE_EVERY {
            eprintln!("{:.0}%  {message}", 100.0 * board.done);
            said = Time::now();
        }
        bar.set_position((board.done * 1000.0) as u64);
        bar.set_message(message);
    }
}

/// Keeps `settled` at the time before which a daemon has done all deletes, or at `None` if none leads.
async fn follow_daemon<T>(address: &str, settled: &Mutex<Option<Time>>) -> T {
    /// A daemon calls itself current until it has heard nothing for about so long.
    const SLACK: Duration = Duration::from_millis(1500);
    let mut ticks = every(Duration::from_millis(500));
    loop {
        ticks.tick().await;
        let asked = Time::now();
        let status = remote::ask::<Value>(address, remote::Method::GET, "/status", b"")
            .await
            .unwrap_or_default();
        let caches = status["caches"]
            .as_array()
            .filter(|_| status["dry_run"] == false)
            .into_iter()
            .flatten();
        let waits = caches.filter_map(|cache| {
            Duration::try_from_secs_f64(cache["oldest_second_seconds"].as_f64()?).ok()
        });
        *settled.lock() = waits.max().map(|wait| asked - wait.max(SLACK));
    }
}

pub(super) fn cannot_read(cache: &CacheSettings, error: cache::Error) -> Failure {
    let message = format!("cache {} ({}): {error}", cache.name, cache.address());
    Failure::Failed(format!("{message}\n  fix: {}", audit::Error::Cache(error).fix()))
}
