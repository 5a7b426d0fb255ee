//! `binsweep check`

use std::collections::BTreeSet;

use serde_json::json;

use super::{Failure, File, report};
use crate::check::{self, Finding, Severity};
use crate::config;

/// Check the configuration and its examples, then the servers, grants, tables and columns
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep check --offline --json")]
pub struct Check {
    /// Check only the file, and connect to nothing
    #[arg(long)]
    pub(super) offline: bool,
}

impl Check {
    pub(super) async fn execute(self, file: &File, json: bool) -> Result<(), Failure> {
        let File { deployment, sources } = file;
        let rules = BTreeSet::from_iter(
            sources.iter().flat_map(|it| it.rules.for_caches()).map(|it| &it.name),
        );
        let mut counts =
            format!("rules: {}, caches: {}", rules.len(), deployment.any().caches.len());
        if deployment.has_named_sources() {
            counts = format!("sources: {}, {counts}", sources.len());
        }
        let mut findings = vec![Finding::ok("configuration", format!("it is valid ({counts})"))];
        findings.extend(check::offline(sources));
        if !self.offline {
            findings.extend(check::online(deployment, sources).await);
        }
        if json {
            report(as_json(&findings))?;
        } else {
            findings.iter().try_for_each(report)?;
        }
        if passes(&findings) { Ok(()) } else { Err(Failure::Reported) }
    }
}

fn passes(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.severity != Severity::Error)
}

pub fn as_json(findings: &[Finding]) -> String {
    format!("{:#}", json!({ "ok": passes(findings), "findings": findings }))
}

pub fn of_mistake(mistake: &config::Error) -> Finding {
    Finding::error(
        format!("{} {}", mistake.place, mistake.setting).trim_end(),
        &mistake.problem,
        &mistake.fix,
    )
}
