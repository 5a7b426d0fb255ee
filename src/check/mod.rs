//! Finds what would make binsweep miss changes or purge again and again. It changes nothing.
//!
//! Each finding gives the setting, the value found and the fix.

pub mod caches;
mod file;
mod letter_case;
mod logins;
mod redis;
mod replicas;
mod servers;
mod services;
mod settings;
mod spelling;
mod unlisted;
mod upstream;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use self::file::offline_for;
pub use self::logins::refused_logins;
pub use self::servers::{ReplicaCheck, SourceCheck};
use crate::audit::Sources;
use crate::config::{Config, Deployment};
use crate::model::bookmark::Notes;
pub use crate::model::problem::{Finding, Severity};
use crate::net::endpoint::Endpoint;
use crate::rules::Rules;
use crate::source::binlog::{self, Survey};
use crate::source::client::Error;

/// So many sources are tested at a time.
const AT_ONCE: usize = 16;

/// What a table or a column means that a rule names, and the source lacks.
#[derive(Clone, Copy)]
pub enum Missing {
    IsFault,
    MayCome,
}

/// The source's settings and grants, and the rules against its tables.
pub async fn source(config: &Config, rules: &Rules) -> Result<Vec<Finding>, Error> {
    let mut survey = Survey::of(&config.source, rules).await?;
    let access = access(config, &mut survey).await;
    let letter_case = letter_case::check(&mut survey).await;
    survey.catalogue.hang_up().await;
    let settings = SourceCheck::new(&config.source).run(rules).await?;
    Ok([access?, settings, survey.findings(), letter_case].concat())
}

/// Whether a stream could start. For a running daemon, its own stream is this test.
async fn access(config: &Config, survey: &mut Survey) -> Result<Vec<Finding>, Error> {
    let (server, endpoint) = (survey.catalogue.server.clone(), &config.source.endpoint);
    let (subject, end) = (format!("source {endpoint}"), survey.catalogue.log_end().await?);
    // Only asking for the log shows that the account may have it.
    let mut findings = vec![match binlog::created(endpoint, &server, &end.file).await {
        Ok(_) => {
            let version = server.variable("version");
            Finding::ok(&subject, format!("version {version}, and its binlog can be read"))
        }
        Err(error @ Error::Refused { .. }) => {
            let fix = "grant the account REPLICATION SLAVE, as `binsweep grants` prints";
            Finding::fatal(&subject, format!("the binlog cannot be read: {error}"), fix)
        }
        Err(error) => return Err(error),
    }];
    if config.source.server_id.is_some_and(|id| id.to_string() == server.variable("server_id")) {
        let message = "source.server_id is the server's own id";
        findings.push(Finding::error(&subject, message, "remove it to get a random one"));
    }
    Ok(findings)
}

/// What is found of some new rules: first what they must be refused for, and then the rest.
/// A failing example is such a fault, and so is whatever would stop a first start.
pub async fn new_rules(
    config: &Config,
    rules: &Rules,
    missing: Missing,
) -> Result<[Vec<Finding>; 2], Error> {
    let (mut faults, mut others): (Vec<_>, Vec<_>) =
        offline_for(config, rules).into_iter().partition(|it| it.severity == Severity::Error);
    if !rules.is_empty() {
        let mut survey = Survey::of(&config.source, rules).await?;
        survey.catalogue.hang_up().await;
        others.extend(match missing {
            Missing::IsFault => survey.findings(),
            Missing::MayCome => survey.findings_after(&Notes::default()),
        });
        faults.extend(others.extract_if(.., |finding| finding.stops_first_start));
    }
    Ok([faults, others])
}

/// What can be found with no server at hand.
pub fn offline(sources: &[Arc<Config>]) -> Vec<Finding> {
    merged(sources.iter().map(|config| (config, file::offline(config))))
}

/// Every server that some of a file's sources use, and their checkpoints.
pub async fn online(deployment: &Deployment, sources: &[Arc<Config>]) -> Vec<Finding> {
    let of_each = sources.iter().map(async |config| (config, databases(config).await));
    let mut findings = merged(stream::iter(of_each).buffered(AT_ONCE).collect::<Vec<_>>().await);
    // What a cache must allow depends on the rules, and not on their schemas.
    let mut tested = BTreeSet::new();
    for config in sources {
        if tested.insert(Vec::from_iter(config.rules.iter().map(|rule| &rule.name))) {
            let found = caches::check(config).await;
            let new = Vec::from_iter(found.into_iter().filter(|it| !findings.contains(it)));
            findings.extend(new);
        }
    }
    let audited = Sources::of(sources.iter().map(Arc::as_ref), deployment.sources.len());
    findings.extend(spelling::check(&sources[0], &audited).await);
    let of_each =
        sources.iter().map(async |config| (config, services::check(deployment, config).await));
    findings.extend(merged(stream::iter(of_each).buffered(AT_ONCE).collect::<Vec<_>>().await));
    findings
}

/// One source and its replicas.
async fn databases(config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    let servers = async {
        findings = source(config, &config.rules).await?;
        ReplicaCheck::new(&config.source).run(replicas::SAMPLES).await
    };
    let rest =
        servers.await.unwrap_or_else(|error| vec![unusable(&config.source.endpoint, &error)]);
    [findings, rest].concat()
}

/// What several sources have in common is said once, with their names.
fn merged<'a>(
    by_source: impl IntoIterator<Item = (&'a Arc<Config>, Vec<Finding>)>,
) -> Vec<Finding> {
    let (mut all, mut places) = (Vec::<Finding>::new(), HashMap::new());
    for (config, findings) in by_source {
        for finding in findings {
            let place = match config.name {
                Some(_) => *places.entry(finding.to_string()).or_insert(all.len()),
                None => all.len(),
            };
            all.extend((place == all.len()).then_some(finding));
            all[place].sources.extend(config.name.clone());
            all[place].sources.dedup();
        }
    }
    all
}

pub fn unusable(source: &Endpoint, error: &Error) -> Finding {
    Finding::fatal(format!("source {source}"), error.to_string(), fix_for(error))
}

/// The same, for a command that cannot go on.
pub fn cannot_use(source: impl std::fmt::Display, error: &Error) -> String {
    format!("source {source}: {error}\n  fix: {}", fix_for(error))
}

fn fix_for(error: &Error) -> &'static str {
    match error {
        _ if error.is_denied() => "give the account the grants that `binsweep grants` prints",
        Error::Refused { code: 3159, .. } => {
            "add `tls = {}` to [source], with a `ca_file` if the certificate is private"
        }
        // MySQL answers for an unknown account as if it had some plugin, chosen by its name.
        Error::Refused { code: 1524, .. } => {
            "create the account if there is none, or give it caching_sha2_password"
        }
        Error::Refused { .. } => {
            "check the account's name, host and password, and whether it must use `tls`"
        }
        Error::Tls(_) => "check `tls` in [source] against the server's certificate",
        Error::Unusable(_) => "change that on the server",
        Error::Unreachable(_) => {
            "check the URL, and that the server is running and can be reached from here"
        }
    }
}
