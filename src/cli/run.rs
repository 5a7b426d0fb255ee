//! `binsweep run`

use super::Failure;
use crate::config::Deployment;
use crate::daemon;
use crate::engine::Mode;
use crate::telemetry::logs;

/// Run the daemon
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep run --dry-run --config shop.toml")]
pub struct Run {
    /// Print what would be done, and touch no cache and no state
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Run {
    pub(super) async fn execute(self, deployment: Deployment, json: bool) -> Result<(), Failure> {
        logs::start(deployment.log);
        let mode = if self.dry_run { Mode::Dry { json } } else { Mode::Real };
        daemon::run(deployment, mode).await.map_err(|error| {
            tracing::error!("{error}");
            Failure::Reported
        })
    }
}
