//! The command line: one file for each command.
//!
//! Exit status: 0 fine, 1 failed or found a problem, 2 bad usage or configuration. Reports go to
//! stdout, and everything else to stderr.

mod audit;
mod check;
mod completions;
mod dismiss;
mod errand;
mod explain;
mod file;
mod grants;
mod init;
mod purge;
mod remote;
mod replay;
mod run;
mod status;

use crate::base::text::escaped;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};

use self::file::File;
use crate::config::{Config, Deployment, Secrets, rule_targets};
use crate::rules::{Rule, Rules};
use crate::schedule::Checkpoint;

/// Keeps caches in step with MySQL by following its binlog.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  binsweep check && binsweep run")]
struct Arguments {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "binsweep.toml")]
    config: PathBuf,
    /// Only this one of the file's [sources.NAME]; may be repeated
    #[arg(long, global = true, value_name = "NAME")]
    source: Vec<String>,
    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Check(check::Check),
    Grants(grants::Grants),
    Init(init::Init),
    Audit(audit::Audit),
    Explain(explain::Explain),
    Purge(purge::Purge),
    Replay(replay::Replay),
    Status(status::Status),
    Dismiss(dismiss::Dismiss),
    Completions(completions::Completions),
}

/// Why a command did not succeed.
enum Failure {
    /// The report has said why.
    Reported,
    Failed(String),
    Usage(String),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let (status, message) = match execute(Arguments::parse()) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Reported) => return ExitCode::FAILURE,
        Err(Failure::Failed(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
    };
    eprintln!("error: {}", escaped(&message, LAYOUT));
    status.into()
}

fn execute(Arguments { config, source, json, command }: Arguments) -> Result<(), Failure> {
    let is_check = matches!(command, Command::Check(_));
    let secrets = match &command {
        Command::Run(run) if !run.dry_run => Secrets::Required,
        Command::Check(check) if !check.offline => Secrets::Required,
        _ => Secrets::OnDemand,
    };
    let load = || match Deployment::load(&config, secrets) {
        Ok(deployment) => File::new(deployment, &source),
        Err(mistake) => {
            if json && is_check {
                report(check::as_json(&[check::of_mistake(&mistake)]))?;
            }
            Err(Failure::Usage(mistake.to_string()))
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(_) if !source.is_empty() => Err(Failure::Usage(
                "`run` does not take --source\n  fix: give the sources a `group`, and set BINSWEEP__GROUP".into(),
            )),
            Command::Run(command) => command.execute(load()?.deployment, json).await,
            Command::Check(command) => command.execute(&load()?, json).await,
            Command::Grants(command) => command.execute(&load()?, json),
            Command::Init(command) => command.execute(json).await,
            Command::Audit(command) => command.execute(&load()?, json).await,
            Command::Explain(command) => command.execute(load, json).await,
            Command::Purge(command) => command.execute(&load()?, json).await,
            Command::Replay(command) => command.execute(&load()?, json).await,
            Command::Status(command) => command.execute(load, &source, json).await,
            Command::Dismiss(command) => command.execute(&load()?, json).await,
            Command::Completions(command) => command.execute(),
        }
    });
    // A name look-up that hangs cannot be cancelled, and must not hold up the exit. And the broker's
    // client would panic on a thread of its own, if the runtime ended while it was connecting.
    std::mem::forget(runtime);
    result
}

/// The only control characters that reach the terminal.
const LAYOUT: &[char] = &['\n', '\t'];

/// Unlike `println!`, this does not panic when the reader of a pipe has gone.
fn report(line: impl Display) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", escaped(&line.to_string(), LAYOUT))
}

/// What goes before a line that is about one of several sources.
fn label(config: &Config) -> String {
    config.name.as_ref().map(|name| format!("[{name}] ")).unwrap_or_default()
}

/// It has 1,000 steps, and shows only on a terminal.
fn progress_bar() -> Result<ProgressBar, Failure> {
    Ok(ProgressBar::new(1000)
        .with_style(ProgressStyle::with_template("{prefix}{wide_bar} {percent}%  {msg}")?))
}

/// Adds the earlier versions that the daemon still runs beside them, whose keys are those rules' too.
fn with_stand_ins(config: &Config, rules: Rules, checkpoint: Option<&Checkpoint>) -> Rules {
    let Some(running) = checkpoint.map(|it| &it.rules) else { return rules };
    let earlier =
        config.rules.dropped_from(&Rules::revive(running.iter(), &rule_targets(&config.caches)));
    let is_wanted = |old: &&Arc<Rule>| {
        let mut beside = rules.iter().filter(|rule| running.contains(&rule.saved));
        beside.any(|rule| rule.name == old.name)
    };
    rules.and(&earlier.iter().filter(is_wanted).cloned().collect())
}
