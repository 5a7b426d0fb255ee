//! What the leader keeps doing for each cache: the census, and with `[audit]` the sweeps.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::debug;

use super::{Auditor, Board, Error, Scope, Sources, Watchlist, take_census};
use crate::base::time::Time;
use crate::cache::{Cache, Pace};
use crate::config::{Audit, Config};
use crate::model::ids::CacheId;
use crate::model::problem::{Finding, Kind};
use crate::store::Voider;

/// Nothing waits for the leader's census, so it lists no more keys a second than these.
const CENSUS_RATE: u32 = 10_000;
/// While some template has not been seen, the pause doubles from the first of these to the second.
const CENSUS_EVERY: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(3600)];
const REST_BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
/// A sweep that begins later than this reads the tables' definitions anew.
const DEFINITIONS_LAST: Duration = Duration::from_secs(60);

/// One cache, and what the audit shares with the rest of the daemon about it.
#[derive(Clone)]
pub struct Post {
    /// Any source's, for the caches and the delay.
    pub config: Arc<Config>,
    pub cache: CacheId,
    /// With the rules that are running.
    pub sources: watch::Receiver<Sources>,
    pub board: Arc<Mutex<Board>>,
    pub watchlist: Arc<Watchlist>,
    pub voider: Arc<Voider>,
}

impl Post {
    /// A failure is no finding, since the cache's and the source's own problems tell of it.
    pub async fn keep_census(mut self) {
        let settings = &self.config.caches[self.cache];
        let (rate, mut pause) = (settings.purge_rate.min(CENSUS_RATE), CENSUS_EVERY[0]);
        loop {
            let (sources, began, cache) = (
                self.sources.borrow_and_update().clone(),
                Time::now(),
                Cache::new(settings.clone()).into(),
            );
            match take_census(&sources, (self.cache, &cache), rate).await {
                Ok(census) => {
                    let (mut board, unused) =
                        (self.board.lock(), census.iter().flat_map(|it| &it.unused));
                    board.unused_templates = unused.clone().count();
                    board.misspelt = unused.filter_map(|it| it.finding(&settings.name)).collect();
                    if census.is_some_and(|it| it.unused.is_empty()) {
                        pause = CENSUS_EVERY[1];
                    }
                }
                Err(error) => debug!(
                    cache = settings.name,
                    "the keys' names were not compared with the templates: {error}"
                ),
            }
            drop(cache);
            // A large cache is listed for no more than a tenth of the time.
            let rest = pause.max(9 * Time::now().since(began));
            pause = match tokio::time::timeout(rest, self.sources.changed()).await {
                Ok(Ok(())) => CENSUS_EVERY[0],
                Ok(Err(_)) => return std::future::pending().await,
                Err(_) => CENSUS_EVERY[1].min(2 * pause),
            };
        }
    }

    /// The `pace` is shared by all caches.
    pub async fn keep_sweeping(mut self, audit: Audit, pace: Arc<Pace>) {
        let (mut auditor, mut failures, mut are_rules_the_same) = (None, 0, true);
        loop {
            let (mut sources, post) = (self.sources.clone(), self.clone());
            sources.mark_unchanged();
            let result = tokio::select! {
                result = post.sweep_for_a_while(&mut auditor, are_rules_the_same, (audit, pace.clone())) => result,
                Ok(()) = sources.changed() => Ok(()),
            };
            are_rules_the_same = !self.sources.has_changed().unwrap_or(false);
            self.sources.mark_unchanged();
            // A table may have been altered, or a connection dropped. Starting anew cures those.
            failures = if result.is_ok() { 0 } else { failures + 1 };
            let Err(error) = result else { continue };
            if failures > 1 {
                let subject = format!("cache {}", self.config.caches[self.cache].name);
                let finding = Finding::warning(
                    subject,
                    format!("it is not being audited: {}", error.without_values()),
                    error.fix(),
                );
                self.board.lock().failure = Some(finding.of_kind(Kind::AuditFailing));
                // What it knows of stale keys may be why it fails.
                are_rules_the_same = false;
            }
            tokio::time::sleep(REST_BETWEEN_SWEEPS).await;
        }
    }

    async fn sweep_for_a_while(
        &self,
        slot: &mut Option<Auditor>,
        are_rules_the_same: bool,
        rate: (Audit, Arc<Pace>),
    ) -> Result<(), Error> {
        let (sources, shared, began) = (
            self.sources.borrow().clone(),
            (self.board.clone(), self.watchlist.clone()),
            Time::now(),
        );
        let mut auditor =
            Auditor::open((&self.config, &sources), self.cache, rate, Scope::default(), shared)
                .await?;
        auditor.inspector.cache.void_with(&self.voider);
        if let Some(earlier) = slot.take() {
            auditor.succeed(earlier, are_rules_the_same);
        }
        let auditor = slot.insert(auditor);
        while Time::now().since(began) < DEFINITIONS_LAST {
            let (uncovered, rested) =
                (auditor.sweep().await?.uncovered, Time::now() + REST_BETWEEN_SWEEPS);
            {
                let mut board = self.board.lock();
                (board.uncovered_keys, board.failure) =
                    (uncovered.iter().map(|it| it.keys).sum(), None);
            }
            auditor.wait_until(|_| Time::now() >= rested).await?;
        }
        auditor.inspector.hang_up().await;
        Ok(())
    }
}
