//! `binsweep init`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Failure, progress_bar, report};
use crate::config::cache_at;
use crate::init::{self, CACHE_PASSWORD_VARIABLE, Draft, PASSWORD_VARIABLE, Preset};
use crate::net::endpoint::{Endpoint, Password};
use crate::net::tls::Tls;
use crate::source::{SourceSettings, client};
use crate::{audit, check};

const EXAMPLE: &str = "Example:
  export BINSWEEP__SOURCE__PASSWORD=secret
  binsweep init mysql://binsweep@db:3306/shop --cache redis://cache:6379 > binsweep.toml";

/// Print a configuration, with rules learnt from a cache or guessed from the schema's keys
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Init {
    /// mysql://USER@HOST:PORT/SCHEMA; with no schema, all that the account can see
    url: String,
    /// A cache that the application has filled, to learn the rules from
    #[arg(long, value_name = "CACHE_URL")]
    cache: Option<String>,
    /// The private certificate authority of that cache
    #[arg(long, value_name = "FILE", requires = "cache")]
    cache_ca_file: Option<PathBuf>,
    /// The framework whose way of naming keys to follow [default: plain]
    #[arg(long, value_name = "NAME")]
    preset: Option<Preset>,
    /// Connect with verified TLS
    #[arg(long)]
    tls: bool,
    /// The same, with a private certificate authority
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Init {
    pub(super) async fn execute(self, json: bool) -> Result<(), Failure> {
        let source = self.source()?;
        let (text, drafts) = match &self.cache {
            Some(url) => self.learn(&source, url).await?,
            None => self.guess(&source).await?,
        };
        if json {
            let tables: Vec<_> = (drafts.iter())
                .map(|it| json!({ "table": it.table.to_string(), "rule": it.rule, "further_rules": it.further_rules, "notes": it.notes }))
                .collect();
            return Ok(report(format_args!("{:#}", json!({ "file": text, "tables": tables })))?);
        }
        report(&text)?;
        let rules = drafts.iter().filter(|draft| draft.rule.is_some()).count();
        let summary = match self.cache {
            Some(_) => {
                format!("{} rules were learnt", text.lines().filter(|it| *it == "[[rule]]").count())
            }
            None => format!("{rules} of {} tables have a rule", drafts.len()),
        };
        eprintln!("{summary}. The file's first lines say what to do next.");
        if source.password.is_some() && std::env::var_os(PASSWORD_VARIABLE).is_none() {
            eprintln!("The password is not in the file: set {PASSWORD_VARIABLE}.");
        }
        Ok(())
    }

    async fn learn(&self, source: &Endpoint, url: &str) -> Result<(String, Vec<Draft>), Failure> {
        let ca_file =
            self.cache_ca_file.as_ref().map(|it| absolute(it, "--cache-ca-file")).transpose()?;
        let password = std::env::var(CACHE_PASSWORD_VARIABLE).ok();
        let cache = cache_at(url, password.clone(), ca_file)
            .map_err(|it| usage(&format!("--cache: {}", it.problem), &it.fix))?;
        let settings = SourceSettings {
            endpoint: source.clone(),
            replicas: Vec::new(),
            time_zone: None,
            server_id: None,
        };
        let bar = progress_bar()?;
        let learnt = init::learn(&settings, cache.clone(), self.preset, |done| {
            bar.set_position((done * 1000.0) as u64)
        })
        .await;
        bar.finish_and_clear();
        let learnt = learnt.map_err(|error| match error {
            audit::Error::Source(error) | audit::Error::SourceAt(_, error) => {
                cannot_use(source, &error)
            }
            audit::Error::Cache(error) => super::audit::cannot_read(&cache, error),
        })?;
        if learnt.drafts.iter().all(|draft| draft.rule.is_none()) {
            let (address, keys) = (cache.address(), learnt.keys);
            let shapes = Vec::from_iter(
                learnt
                    .left
                    .iter()
                    .take(10)
                    .map(|(shape, why)| format!("\n  {}: {why}", shape.name())),
            );
            return Err(Failure::Failed(match keys {
                0 => format!(
                    "the cache at {address} is empty\n  fix: check the database's number in its URL, or let the application fill it first"
                ),
                _ => format!(
                    "none of the {keys} keys at {address} proves a rule{}\n  fix: check the schema's name in the URL, let the application cache \
                     more rows, or leave out --cache to guess the rules from the schema",
                    shapes.concat()
                ),
            }));
        }
        if cache.servers[0].password.is_some() && password.is_none() {
            eprintln!("The cache's password is not in the file: set {CACHE_PASSWORD_VARIABLE}.");
        }
        Ok((init::write_learnt(source, (url, &cache), &learnt), learnt.drafts))
    }

    async fn guess(&self, source: &Endpoint) -> Result<(String, Vec<Draft>), Failure> {
        let preset = self.preset.unwrap_or(Preset::Plain);
        let drafts =
            init::draft(source, preset).await.map_err(|error| cannot_use(source, &error))?;
        if drafts.iter().all(|draft| draft.rule.is_none()) {
            let place = match source.path.as_str() {
                "" => source.to_string(),
                schema => format!("the schema {schema:?}"),
            };
            let wanted = match preset {
                Preset::Wordpress => "of WordPress's",
                _ => "with a usable primary or unique key",
            };
            return Err(Failure::Failed(format!(
                "in {place}, the account sees no table {wanted}\n  \
                 fix: check the schema's name in the URL, and GRANT SELECT on it to the account"
            )));
        }
        Ok((init::write(source, preset, &drafts), drafts))
    }

    fn source(&self) -> Result<Endpoint, Failure> {
        let mut source = crate::config::mysql_endpoint(&self.url.as_str().into())
            .map_err(|mistake| usage(&mistake.problem, &mistake.fix))?;
        if source.username.is_none() {
            return Err(usage("the URL names no account", "write mysql://USER@HOST:PORT/SCHEMA"));
        }
        let from_environment = std::env::var(PASSWORD_VARIABLE).ok();
        source.password = source.password.or(from_environment.map(|it| Password::Given(it.into())));
        let ca_file = self.ca_file.as_ref().map(|it| absolute(it, "--ca-file")).transpose()?;
        source.tls = (self.tls || ca_file.is_some()).then_some(Tls {
            ca_file,
            client_files: None,
            server_name: None,
        });
        Ok(source)
    }
}

fn usage(problem: &str, fix: &str) -> Failure {
    Failure::Usage(format!("{problem}\n  fix: {fix}"))
}

/// The file may be saved anywhere, so a path in it must not be relative.
fn absolute(path: &Path, flag: &str) -> Result<PathBuf, Failure> {
    path.canonicalize().map_err(|error| {
        usage(&format!("cannot read {}: {error}", path.display()), &format!("correct {flag}"))
    })
}

fn cannot_use(source: &Endpoint, error: &client::Error) -> Failure {
    Failure::Failed(match error.code() {
        Some(3159) => format!("source {source}: {error}\n  fix: add --tls or --ca-file"),
        _ => check::cannot_use(source, error),
    })
}
