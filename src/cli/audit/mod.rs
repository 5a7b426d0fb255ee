//! `binsweep audit`

mod outcome;
mod repair;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde_json::Value;

use self::outcome::Outcome;
use super::{Failure, File, label, progress_bar, remote};
use crate::audit::learn::{self, Lesson, RuleDraft};
use crate::audit::{self, Auditor, Board, Census, Scope, Sources, Watchlist};
use crate::base::time::{Time, every};
use crate::cache::{self, CacheSettings, Pace};
use crate::check;
use crate::config::{self, Config};
use crate::engine::shadow::Shadow;
use crate::model::ids::CacheId;
use crate::model::problem::Kind;
use crate::rules::Rules;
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
    pub(super) async fn execute(self, file: &File, json: bool) -> Result<(), Failure> {
        let (config, wanted) = (&file.sources[0], file.rules_named(self.rule.as_slice())?);
        for (config, rules) in &wanted {
            require_fitting_rules(config, rules).await?;
        }
        let rule = wanted.first().and_then(|(_, rules)| rules.named(self.rule.as_deref()?));
        let scope = Scope { rule: rule.map(|it| it.name.clone()), keys: Some(self.keys as usize) };
        let sources =
            Sources::of(file.sources.iter().map(Arc::as_ref), file.deployment.sources.len());
        let address =
            self.address.clone().unwrap_or_else(|| remote::local_address(&file.deployment));
        let commons = Vec::from_iter(file.commons());
        let shadows =
            commons.iter().zip(&file.sources).map(|(it, config)| Shadow::start(it, config.clone()));
        let (mut shadows, bar, mut outcomes) =
            (Vec::from_iter(shadows), progress_bar()?, Vec::new());
        let daemon_settled = Vec::from_iter(shadows.iter().map(|it| it.not_beyond.clone()));
        for (id, cache) in CacheId::each(&config.caches)
            .filter(|(id, _)| rule.is_none_or(|it| it.caches.contains(id)))
        {
            let shared = (Arc::new(Mutex::default()), commons[0].caches[id.0].watchlist.clone());
            let result = tokio::select! {
                result = self.audit((config, &sources), id, scope.clone(), shared.clone()) => result,
                (failure, ..) = select_all(shadows.iter_mut().map(|it| Box::pin(it.run()))) => Err(Failure::Failed(failure))?,
                never = show(&bar, &shared.0) => never,
                never = follow_daemon(&address, &daemon_settled) => never,
            };
            bar.finish_and_clear();
            let (census, lessons) = result.map_err(|error| match error {
                audit::Error::Source(error) if file.sources.len() == 1 => {
                    Failure::Failed(check::cannot_use(&config.source.endpoint, &error))
                }
                audit::Error::Source(_) => {
                    Failure::Failed(format!("{error}\n  fix: {}", error.fix()))
                }
                audit::Error::SourceAt(at, error) => Failure::Failed(check::cannot_use(at, &error)),
                audit::Error::Cache(error) => cannot_read(cache, error),
            })?;
            outcomes.push(Outcome {
                cache,
                census,
                lessons,
                board: std::mem::take(&mut shared.0.lock()),
            });
        }
        drop(shadows);
        let repaired = if self.repair { repair::all(file, &mut outcomes).await } else { Ok(()) };
        let reported = outcome::report_all(&outcomes, json);
        repaired.and(reported)
    }

    /// With a lesson for each uncovered shape, unless it is about one rule.
    async fn audit(
        &self,
        (config, sources): (&Config, &Sources),
        id: CacheId,
        scope: Scope,
        shared: (Arc<Mutex<Board>>, Arc<Watchlist>),
    ) -> Result<(Census, Vec<Lesson>), audit::Error> {
        let pace = Pace::new(Some(RATE.min(config.caches[id].purge_rate)));
        let settings = (config::Audit { rate: RATE, repair: false }, pace.into());
        let mut auditor = Auditor::open((config, sources), id, settings, scope, shared).await?;
        let mut census = auditor.sweep().await?;
        auditor.wait_until(|suspects| suspects == 0).await?;
        let mut lessons = Vec::new();
        match &self.rule {
            Some(rule) => census.unused.retain(|it| *it.rule == **rule),
            None => {
                let ignores_case = auditor.inspector.reader().catalogue.server.ignores_case();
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
        auditor.inspector.hang_up().await;
        Ok((census, lessons))
    }
}

/// A rule that does not fit its table has no keys to judge, and the audit would pass in silence.
async fn require_fitting_rules(config: &Config, rules: &Rules) -> Result<(), Failure> {
    let survey = Survey::of(&config.source, rules).await;
    let mut survey = survey
        .map_err(|error| Failure::Failed(check::cannot_use(&config.source.endpoint, &error)))?;
    survey.catalogue.hang_up().await;
    match survey.findings().into_iter().find(|it| it.kind == Some(Kind::RuleBroken)) {
        Some(it) => Err(Failure::Failed(format!(
            "{}{}: {}\n  fix: {}",
            label(config),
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

/// Keeps each of `settled` at the time before which a daemon has done all deletes, or at `None` if none leads.
async fn follow_daemon<T>(address: &str, settled: &[Arc<Mutex<Option<Time>>>]) -> T {
    /// A daemon calls itself current until it has heard nothing for about so long.
    const SLACK: Duration = Duration::from_millis(1500);
    let mut ticks = every(Duration::from_millis(500));
    loop {
        ticks.tick().await;
        let asked = Time::now();
        let status = remote::ask::<Value>(address, remote::Method::GET, "/status", b"")
            .await
            .unwrap_or_default();
        let sources =
            status["sources"].as_array().map_or(std::slice::from_ref(&status), Vec::as_slice);
        let caches = sources.iter().filter_map(|it| it["caches"].as_array()).flatten();
        let caches = caches.filter(|_| status["dry_run"] == false);
        let waits = caches.filter_map(|cache| {
            Duration::try_from_secs_f64(cache["oldest_second_seconds"].as_f64()?).ok()
        });
        let time = waits.max().map(|wait| asked - wait.max(SLACK));
        settled.iter().for_each(|settled| *settled.lock() = time);
    }
}

pub(super) fn cannot_read(cache: &CacheSettings, error: cache::Error) -> Failure {
    let message = format!("cache {} ({}): {error}", cache.name, cache.address());
    Failure::Failed(format!("{message}\n  fix: {}", audit::Error::Cache(error).fix()))
}
