//! Whether the templates are spelt as the caches' keys are. It reads names, and no value.

use std::time::Duration;

use super::Finding;
use crate::audit::{Sources, take_census};
use crate::cache::Cache;
use crate::config::Config;
use crate::model::ids::CacheId;

/// For each cache. It ends sooner once every template has been seen.
const PATIENCE: Duration = Duration::from_secs(60);

/// A server that fails here has a finding from its own test.
pub async fn check(config: &Config, sources: &Sources) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (id, settings) in CacheId::each(&config.caches) {
        let cache = Cache::new(settings.clone()).into();
        let census = take_census(sources, (id, &cache), settings.purge_rate);
        match tokio::time::timeout(PATIENCE, census).await {
            Ok(Ok(Some(census))) => findings.extend(census.unused.iter().filter_map(|it| it.finding(&settings.name))),
            Ok(Ok(None) | Err(_)) => {}
            Err(_) => findings.push(Finding::warning(
                format!("cache {}", settings.name),
                "it is too large to list here, and some template fitted none of the keys that were listed",
                "see whether the running daemon, which lists them all, warns of a misspelt template",
            )),
        }
    }
    findings
}
