//! Does on real servers what the core has ordered, and counts the outcomes.

mod cache;
pub(super) mod filter;
mod recent;
mod watch;

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

pub use self::cache::{CacheWorker, add_end, add_step};
use super::{Commons, Mode};
use crate::base::throttle::Throttle;
use crate::config::{Config, rule_targets};
use crate::model::actions::Actions;
use crate::model::work::{BATCH_BYTES, LookupRequest};
use crate::schedule::Found;
use crate::source::finder::Finder;
use crate::telemetry::Metrics;

pub struct Workers {
    /// By cache.
    pub caches: Vec<CacheWorker>,
    finder: Finder,
    metrics: Arc<Metrics>,
    /// By rule.
    complaints: Mutex<Throttle<Arc<str>>>,
}

impl Workers {
    pub fn new(config: &Config, commons: &Commons, mode: Mode, metrics: Arc<Metrics>) -> Arc<Self> {
        let caches = (config.caches.iter().zip(&*commons.caches))
            .map(|(it, commons)| CacheWorker::new(it.clone(), commons, mode, metrics.clone()));
        let finder = Finder::new(config.source.clone(), rule_targets(&config.caches));
        Arc::new(Self { caches: caches.collect(), finder, metrics, complaints: Mutex::default() })
    }

    /// `server` is the one that the stream reads. `None` means that it must be asked again.
    pub(super) async fn look_up(
        &self,
        request: &LookupRequest,
        server: &str,
    ) -> Option<Box<Found>> {
        let rule = &request.rule.name;
        let complain = |what: &str, why: &dyn std::fmt::Display| {
            if self.complaints.lock().allows(rule.clone()) {
                warn!(rule = &**rule, "{what}: {why}");
            }
        };
        let answer = self.finder.find(request, server).await;
        let answer =
            answer.inspect_err(|error| complain("a lookup will be tried again", error)).ok()?;
        self.metrics.lookups.with_label_values(&[rule]).inc_by(answer.queries);
        self.metrics.lookups_empty.with_label_values(&[rule]).inc_by(answer.empty);
        answer.problem.iter().for_each(|problem| complain("a lookup failed", problem));
        let (made, rule) = (answer.made, &answer.rule);
        let (digest, purge, unknown) = (made.digest(), made.purge(rule), answer.unknown);
        Some(Box::new(Found {
            rows_left: answer.rows_left,
            actions: made
                .into_actions(rule)
                .flat_map(|it| it.into_pieces(BATCH_BYTES))
                .map(|it| Arc::new(Actions { occasion: request.occasion.clone(), ..it }))
                .collect(),
            purge,
            digest,
            unknown,
        }))
    }
}
