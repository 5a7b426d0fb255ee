//! `binsweep explain`, of a change or of a key. It alters nothing.

mod change;
mod conclusion;
mod key;

use std::ffi::OsString;

use futures_util::future::join_all;

use super::file::report_all;
use super::{Failure, File, remote};
use crate::config::Config;
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::source::binlog::Survey;

const EXAMPLES: &str = "Example:
  binsweep explain shop.users id=7 email=new@example.com --old email=old@example.com
  binsweep explain --key user:7";

/// Print the actions that a change causes, or what is known about a cache key
#[derive(clap::Args)]
#[command(
    after_help = EXAMPLES,
    override_usage = "binsweep explain [OPTIONS] <TABLE> [COL=VALUE]... [--old <COL=VALUE>]...
       binsweep explain [OPTIONS] --key <KEY>"
)]
pub struct Explain {
    /// The table that changes, as schema.table
    #[arg(required_unless_present = "key")]
    table: Option<String>,
    /// The row's values as SELECT shows them; NULL is null, and 0x starts binary
    #[arg(value_name = "COL=VALUE", value_parser = change::assignment)]
    row: Vec<change::Assignment>,
    /// A value before the change, which makes it an update
    #[arg(long, value_name = "COL=VALUE", value_parser = change::assignment)]
    old: Vec<change::Assignment>,
    /// A whole cache key, with its prefix: why it may be stale
    #[arg(long, conflicts_with_all = ["table", "row", "old"])]
    key: Option<OsString>,
    /// With --key, the daemon's HTTP address [default: http.listen from the configuration]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "table", value_parser = remote::address)]
    address: Option<String>,
}

impl Explain {
    pub(super) async fn execute(
        self,
        load: impl Fn() -> Result<File, Failure>,
        json: bool,
    ) -> Result<(), Failure> {
        if let Some(key) = self.key {
            return key::explain(load, key.as_encoded_bytes(), self.address, json).await;
        }
        let (File { sources, .. }, table) = (load()?, self.table.unwrap_or_default());
        let change = change::Request::new(table, self.row, self.old)?;
        let answers = sources.iter().map(async |config| {
            let mut survey = survey(config).await;
            let answer = change::explain(config, survey.as_mut(), &change).await;
            if let Some(survey) = &mut survey {
                survey.catalogue.hang_up().await;
            }
            Some((&**config, answer.unwrap_or_else(|failure| Some(failure.into()))?))
        });
        let (covered, uncovered): (Vec<_>, Vec<_>) =
            (join_all(answers).await.into_iter().flatten())
                .partition(|(_, account)| !matches!(account.failure, Some(Failure::Reported)));
        let accounts = if covered.is_empty() { uncovered } else { covered };
        if accounts.is_empty() { Err(change.names_no_table()) } else { report_all(accounts, json) }
    }
}

/// Rules can be tried with no server at hand, so its absence is only a warning.
async fn survey(config: &Config) -> Option<Survey> {
    let source = &config.source.endpoint;
    let warn = |error: &_| {
        eprintln!("warning: column types are guessed and cascades unseen: source {source}: {error}")
    };
    Survey::of(&config.source, &config.rules).await.inspect_err(warn).ok()
}

fn context(config: &Config, survey: Option<&Survey>) -> Context {
    let offline = || Context::offline(config.source.time_zone.as_ref(), Dialect::Mysql);
    survey.map_or_else(offline, |survey| survey.context.clone())
}
