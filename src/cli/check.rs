//! `binsweep check`

use serde_json::json;

use super::{Failure, report};
use crate::check::{self, Finding, Severity};
use crate::config::{self, Config};

/// Check the configuration and its examples, then the servers, grants, tables and columns
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep check --offline --json")]
pub struct Check {
    /// Check only the file, and connect to nothing
    #[arg(long)]
    pub(super) offline: bool,
}

impl Check {
    pub(super) async fn execute(self, config: &Config, json: bool) -> Result<(), Failure> {
        let counts = format!(
            "it is valid (rules: {}, caches: {})",
            config.rules.for_caches().count(),
            config.caches.len()
        );
        let mut findings = vec![Finding::ok("configuration", counts)];
        findings.extend(check::offline(config));
        if !self.offline {
            findings.extend(check::online(config).await);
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
