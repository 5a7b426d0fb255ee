//! The broker, and where the checkpoint is kept.

use super::Finding;
use crate::broker;
use crate::config::{Config, Deployment};
use crate::state::{self, Leadership, StateTable};

pub async fn check(deployment: &Deployment, config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(settings) = &config.rabbitmq {
        let subject = format!("rabbitmq {}", settings.endpoint);
        let fix = "check the URL, the virtual host, the password and `tls`";
        findings.push(match broker::check(settings).await {
            Ok(None) => Finding::ok(subject, "the login works, and has the permissions"),
            Ok(Some(lacking)) => {
                let fix = "allow configure and read on the queues, and write on amq.default";
                Finding::error(subject, format!("the account lacks the {lacking}"), fix)
            }
            Err(error) => Finding::error(subject, error.to_string(), fix),
        });
    }
    let saved = async {
        let saved = state::read(&config.state).await?;
        match &config.state.table {
            Some(table) => findings.extend(shared_state(table).await?),
            None => state::try_writing(&config.state.file)?,
        }
        deployment.require_no_stray_file()?;
        deployment.start_of(config, saved).await
    };
    let subject = "checkpoint";
    let finding = match saved.await {
        Ok(Some((place, saved))) => {
            let origin = place.map(|place| format!(", as {place} has it")).unwrap_or_default();
            Finding::ok(
                subject,
                format!("reading will go on from {}{origin}", saved.bookmark.position.at),
            )
        }
        Ok(None) => Finding::ok(
            subject,
            "there is none yet, so reading will start at the source's current position",
        ),
        Err(error) => Finding::error(subject, error.to_string(), error.fix()),
    };
    findings.push(finding);
    findings
}

async fn shared_state(settings: &StateTable) -> Result<Vec<Finding>, state::Error> {
    let (subject, mut leadership) =
        (format!("state {}", settings.table), Leadership::new(settings.clone()));
    let finding = match leadership.try_writing().await {
        Ok(()) => Finding::ok(&subject, "the account may use the table"),
        Err(error) if error.is_missing_table() => Finding::warning(
            &subject,
            "there is no such table, and `run` can create it only if the account may",
            "run the statements that `binsweep grants` prints",
        ),
        Err(error) => return Err(error),
    };
    leadership.close().await;
    let is_local =
        ["127.", "[::1]", "localhost:"].iter().any(|it| settings.advertise.starts_with(it));
    let local = is_local.then(|| {
        let message =
            format!("standbys on other machines cannot reach a store at {}", settings.advertise);
        Finding::warning(&subject, message, "set store.listen and store.advertise")
    });
    Ok([finding].into_iter().chain(local).collect())
}
