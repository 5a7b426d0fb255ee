//! Keeps the verdict's outside inputs up to date: `check`'s findings, and the user's dismissals.

use crate::cache::Cache;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tracing::warn;

use crate::base::throttle::Throttle;
use crate::base::time::every;
use crate::check::{self, ReplicaCheck, SourceCheck};
use crate::config::{Config, Deployment};
use crate::model::problem::{Dismissals, Finding, Kind};
use crate::rules::Rules;
use crate::source::SourceSettings;
use crate::state::{Leadership, Sidecar, StateSettings, StateTable};

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// Enough to see in one round that a balancer takes two or three servers in turn.
const CONNECTIONS_IN_A_ROUND: usize = 4;
const READ_DISMISSALS_EVERY: Duration = Duration::from_secs(1);

/// `None` until the servers have first answered.
pub type Findings = Option<Vec<Finding>>;

/// While the source does not answer, the last findings stand. The stream reports that outage.
pub async fn source(
    source: SourceSettings,
    rules: watch::Receiver<Rules>,
    to: watch::Sender<Findings>,
) {
    let (mut check, mut rounds) = (SourceCheck::new(&source), every(CHECK_EVERY));
    loop {
        rounds.tick().await;
        let rules = rules.borrow().clone();
        if let Ok(findings) = check.run(&rules).await {
            to.send_replace(Some(findings));
        }
    }
}

/// Apart from the source's tests, which a replica that hangs must not delay.
pub async fn replicas(source: SourceSettings, to: watch::Sender<Findings>) {
    let (mut check, mut rounds) = (ReplicaCheck::new(&source), every(CHECK_EVERY));
    loop {
        rounds.tick().await;
        if let Ok(findings) = check.run(CONNECTIONS_IN_A_ROUND).await {
            to.send_replace(Some(findings));
        }
    }
}

/// The caches' own probes show the rest. This needs new connections each time.
pub async fn caches(config: Arc<Config>, to: watch::Sender<Findings>) {
    let (caches, mut rounds) =
        (Vec::from_iter(config.caches.iter().cloned().map(Cache::new)), every(CHECK_EVERY));
    loop {
        rounds.tick().await;
        let checks = caches.iter().map(async |cache| {
            let subject = format!("cache {}", cache.settings.name);
            check::caches::balanced(&config, cache, &subject, CONNECTIONS_IN_A_ROUND).await
        });
        to.send_replace(Some(
            join_all(Vec::from_iter(checks)).await.into_iter().flatten().collect(),
        ));
    }
}

/// Which of the servers that are down refuse this process's login. That alone excuses a standby's.
pub async fn logins(
    config: Arc<Config>,
    is_any_down: watch::Receiver<bool>,
    to: watch::Sender<Findings>,
) {
    let mut rounds = every(CHECK_EVERY);
    loop {
        rounds.tick().await;
        let is_any_down = *is_any_down.borrow();
        to.send_replace(if is_any_down {
            Some(check::refused_logins(&config).await)
        } else {
            None
        });
    }
}

/// A group with no daemon has no verdict, so the other groups' leaders must tell of its sources.
pub async fn other_groups(
    deployment: Arc<Deployment>,
    table: StateTable,
    to: watch::Sender<Findings>,
) {
    let (mut leadership, mut rounds) = (Leadership::new(table), every(CHECK_EVERY));
    loop {
        rounds.tick().await;
        let Ok(are_held) = leadership.sources().await else { continue };
        let unfollowed = deployment.sources.iter().filter_map(|config| {
            let (name, group) = config.name.as_deref().zip(config.group.as_deref())?;
            let message = format!(
                "no daemon of its group \"{group}\" follows it, so its keys are not deleted"
            );
            let fix = "start that group, or correct the source's `group`";
            (config.group != deployment.group && are_held.get(name) != Some(&true)).then(|| {
                Finding::warning(format!("source {name}"), message, fix)
                    .of_kind(Kind::SourceUnfollowed)
            })
        });
        to.send_replace(Some(unfollowed.collect()));
    }
}

pub fn dismissals(
    state: &StateSettings,
    to: watch::Sender<Dismissals>,
) -> impl Future<Output = ()> + use<> {
    let (mut store, mut complaints) = (Sidecar::new(state), Throttle::default());
    async move {
        let mut rounds = every(READ_DISMISSALS_EVERY);
        loop {
            rounds.tick().await;
            match store.read().await {
                Ok(dismissals) => drop(to.send_replace(dismissals)),
                Err(error) if complaints.allows(()) => {
                    warn!("new dismissals have no effect yet: {error}")
                }
                Err(_) => {}
            }
        }
    }
}
