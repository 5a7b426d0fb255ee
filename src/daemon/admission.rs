//! Decides whether a standby may become ready, and so replace the pods that work.
//!
//! It need not do better than the leader. But a rule or a login that fails here, and not there, is a
//! mistake in this pod's file, and must stop a rollout.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::check::{self, Finding, Missing};
use crate::config::Config;
use crate::rules::{Rule, Rules};
use crate::schedule::Checkpoint;
use crate::state;

const WAIT_FOR_CHECKPOINT: Duration = Duration::from_millis(200);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// `None` until the leader has a checkpoint to compare with. With no findings the standby is fit.
pub type Faults = Option<Vec<Finding>>;

/// It tests until the standby is fit, since a table, a password or the file may yet be put right.
pub async fn test(config: Arc<Config>, rules: watch::Receiver<Rules>, to: watch::Sender<Faults>) {
    loop {
        let Ok(Some(leaders)) = state::read(&config.state).await else {
            tokio::time::sleep(WAIT_FOR_CHECKPOINT).await;
            continue;
        };
        let rules = rules.borrow().clone();
        let faults = faults(&config, &rules, &leaders).await;
        let is_fit = faults.is_empty();
        to.send_replace(Some(faults));
        if is_fit {
            return;
        }
        tokio::time::sleep(TRY_AGAIN_AFTER).await;
    }
}

async fn faults(config: &Config, rules: &Rules, leaders: &Checkpoint) -> Vec<Finding> {
    // The checkpoint has no Bloom filters, so those are compared only by what fails.
    let is_shared = |rule: &Arc<Rule>| rule.bloom.is_some() || leaders.rules.contains(&rule.saved);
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
    let others = shared.chain(logins).filter(|it| !leaders.failing.contains(&it.subject));
    own.into_iter().chain(others).collect()
}
