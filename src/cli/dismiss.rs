//! `binsweep dismiss`

use std::time::Duration;

use serde_json::{Value, json};

use super::{Failure, File, remote, report};
use crate::config::Config;
use crate::model::problem::{Dismissals, Kind, Lasting};
use crate::state::{self, Sidecar};

/// How often, and how many times, the daemon is asked whether it has read the change.
const ASK_EVERY: Duration = Duration::from_millis(100);
const ASKS: usize = 30;

/// Stop showing a warning for good, or end a rule's "may be stale"
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep dismiss no_gtids 'source db:3306'")]
pub struct Dismiss {
    /// The problem's kind, as `binsweep status` prints it
    #[arg(value_parser = kind)]
    kind: Kind,
    /// The problem's subject, as `binsweep status` prints it
    #[arg(required = true)]
    subject: Vec<String>,
    /// Show a dismissed warning again
    #[arg(long)]
    undo: bool,
}

fn kind(label: &str) -> Result<Kind, String> {
    match Kind::named(label) {
        Some(kind) if kind.can_be_dismissed() => Ok(kind),
        Some(_) => Err("it cannot be dismissed, and ends when its cause does".into()),
        None => {
            let kinds = Kind::ALL.iter().filter(|kind| kind.can_be_dismissed());
            Err(format!("name one of: {}", Vec::from_iter(kinds.map(|it| it.label())).join(", ")))
        }
    }
}

impl Dismiss {
    pub(super) async fn execute(self, file: &File, json: bool) -> Result<(), Failure> {
        let deployment = &file.deployment;
        let (kind, subject) = (self.kind, self.subject.join(" "));
        let unknown = |state: &str| {
            let fix = "copy the kind and the subject from `binsweep status`";
            Failure::Failed(format!("no {} of {subject} is {state}\n  fix: {fix}", kind.label()))
        };
        if self.undo {
            let mut store = Sidecar::<Dismissals>::new(&deployment.state);
            let was_dismissed = store.change(|it| it.undo(kind, &subject)).await;
            store.close().await;
            if !was_dismissed.map_err(failure)? {
                return Err(unknown("dismissed"));
            }
        } else if kind == Kind::RuleMayBeStale {
            let mut is_found = false;
            for config in &file.sources {
                let Some(lasting) = suspicion(config, &subject).await? else { continue };
                clear(config, &lasting).await?;
                is_found = true;
            }
            if !is_found {
                return Err(unknown("in the checkpoint"));
            }
        } else {
            if file.sources.len() < deployment.sources.len() {
                let problem = "a warning is dismissed for all sources or for none";
                return Err(Failure::Usage(format!("{problem}\n  fix: leave --source out")));
            }
            // A slip of the keyboard would otherwise look like a dismissal that does not work.
            if lists(file, &["problems", "dismissed"], kind, &subject).await == Some(false) {
                return Err(unknown("reported"));
            }
            let mut store = Sidecar::<Dismissals>::new(&deployment.state);
            let saved = store.change(|it| it.dismiss(kind, &subject)).await;
            store.close().await;
            saved.map_err(failure)?;
        }
        wait_until_gone(file, if self.undo { "dismissed" } else { "problems" }, kind, &subject)
            .await;
        let done = if self.undo { "shown again" } else { "dismissed" };
        Ok(report(match json {
            true => {
                json!({ "kind": kind, "subject": subject, "dismissed": !self.undo }).to_string()
            }
            false => format!("{} of {subject} is {done}", kind.label()),
        })?)
    }
}

/// What the checkpoint says, if the rule that `subject` names may be stale.
async fn suspicion(config: &Config, subject: &str) -> Result<Option<Lasting>, Failure> {
    let checkpoint = state::read(&config.state).await.map_err(failure)?;
    Ok(checkpoint.and_then(|checkpoint| checkpoint.suspicion_of(subject).cloned()))
}

/// Tells the daemon, now or at its next start, that a rule's stale keys are gone.
pub(super) async fn clear(config: &Config, lasting: &Lasting) -> Result<(), Failure> {
    let mut store = Sidecar::<Dismissals>::new(&config.shared_state);
    let saved = store.change(|it| it.clear(lasting, config.name.as_deref())).await;
    store.close().await;
    saved.map_err(failure)
}

/// So that a `binsweep status` right after this command agrees with it.
pub(super) async fn wait_until_gone(file: &File, list: &str, kind: Kind, subject: &str) {
    for _ in 0..ASKS {
        if lists(file, &[list], kind, subject).await != Some(true) {
            return;
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}

/// Whether one of these lists of `/status` has the problem. `None` unless a leader runs here.
async fn lists(file: &File, lists: &[&str], kind: Kind, subject: &str) -> Option<bool> {
    let status: Value =
        remote::ask(&remote::local_address(&file.deployment), remote::Method::GET, "/status", b"")
            .await
            .ok()?;
    let mut problems = lists.iter().filter_map(|list| status[list].as_array()).flatten();
    let is_wanted =
        |name: &Value| file.sources.iter().any(|it| it.name.as_deref() == name.as_str());
    let is_listed = problems.any(|it| {
        let sources = it["sources"].as_array();
        it["kind"] == kind.label()
            && it["subject"] == subject
            && sources.is_none_or(|it| it.iter().any(is_wanted))
    });
    // Another group's daemon may have it.
    let is_known = is_listed || file.deployment.followed().count() == file.deployment.sources.len();
    (status["role"] == "leader" && is_known).then_some(is_listed)
}

fn failure(error: state::Error) -> Failure {
    Failure::Failed(format!("{error}\n  fix: {}", error.fix()))
}
