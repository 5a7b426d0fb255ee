//! Decides whether a standby may become ready, and so replace the pods that work.
//!
//! It need not do better than the leader. But a rule or a login that fails here, and not there, is a
//! mistake in this pod's file, and must stop a rollout.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use crate::check::{self, Finding, Missing};
use crate::config::{Config, Deployment};
use crate::rules::{Rule, Rules};
use crate::schedule::SavedRules;
use crate::state;

const WAIT_FOR_CHECKPOINT: Duration = Duration::from_millis(200);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// `None` until the leader has a checkpoint to compare with. With no findings the standby is fit.
pub type Faults = Option<Vec<Finding>>;

/// It tests until the standby is fit, since a table, a password or the file may yet be put right.
pub async fn test(
    deployment: Arc<Deployment>,
    sources: Vec<(Arc<Config>, watch::Receiver<Rules>)>,
    to: watch::Sender<Faults>,
) {
    let mut unfit = sources;
    while !unfit.is_empty() {
        let tests = Vec::from_iter(
            unfit.iter().map(|(config, rules)| test_one(&deployment, config, rules)),
        );
        let found = join_all(tests).await;
        let mut each = found.iter();
        unfit.retain(|_| each.next().is_some_and(|faults| !faults.is_empty()));
        to.send_replace(Some(found.concat()));
        if !unfit.is_empty() {
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
        }
    }
}

async fn test_one(
    deployment: &Deployment,
    config: &Config,
    rules: &watch::Receiver<Rules>,
) -> Vec<Finding> {
    let leaders = loop {
        match state::read(&config.state).await {
            Ok(Some(checkpoint)) => break Some(checkpoint),
            // The leader may know this source by another name, or not at all.
            Ok(None) => match deployment.start_of(config, None).await {
                Ok(Some((_, checkpoint))) => break Some(checkpoint),
                Err(error @ (state::Error::NoHeritage { .. } | state::Error::Unclaimed { .. })) => {
                    return vec![Finding::error("checkpoint", error.to_string(), error.fix())];
                }
                _ if config.name.is_some() => break None,
                _ => {}
            },
            Err(_) => {}
        }
        tokio::time::sleep(WAIT_FOR_CHECKPOINT).await;
    };
    let leaders = leaders.map(|it| (it.rules, it.failing)).unwrap_or_default();
    let rules = rules.borrow().clone();
    let (faults, sources) =
        (faults(config, &rules, leaders).await, Vec::from_iter(config.name.clone()));
    faults.into_iter().map(|fault| Finding { sources: sources.clone(), ..fault }).collect()
}

/// `running` are the leader's rules, and `failing` the subjects of what does not work there.
async fn faults(
    config: &Config,
    rules: &Rules,
    (running, failing): (SavedRules, BTreeSet<String>),
) -> Vec<Finding> {
    // The checkpoint has no Bloom filters, so those are compared only by what fails.
    let is_shared = |rule: &Arc<Rule>| rule.bloom.is_some() || running.contains(&rule.saved);
    let (shared, own): (Vec<_>, Vec<_>) = rules.iter().cloned().partition(is_shared);
    let refusals = async |rules: Vec<_>| {
        let findings = check::new_rules(config, &Rules::from_iter(rules), Missing::IsFault).await;
        findings.map(|[faults, _]| faults)
    };
    let (own, shared, logins) =
        tokio::join!(refusals(own), refusals(shared), check::refused_logins(config));
    // Rules that differ, and cannot be tested, would be refused by a reload too.
    let own = own.unwrap_or_else(|error| vec![check::unusable(&config.source.endpoint, &error)]);
    // A rule that the leader has reloaded, and that waits there, may be misspelt. It is not `failing`.
    let shared = shared.into_iter().flatten().filter(|it| it.stops_first_start);
    let others = shared.chain(logins).filter(|it| !failing.contains(&it.subject));
    own.into_iter().chain(others).collect()
}
