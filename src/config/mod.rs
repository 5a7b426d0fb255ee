//! The file, the environment and secrets, as validated values.
//!
//! A mistake is reported with its setting, its place and its fix, and never with a password.

mod access;
mod cache;
mod file;
mod load;
mod name;
mod place;
mod rules;
mod secrets;
mod sources;
mod state;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::access::mysql_endpoint;
pub use self::cache::cache_at;
pub use self::file::{Audit, Http, Log, LogFormat, SecondDelete};
pub use self::load::read;
use self::place::Places;
pub use self::secrets::Secrets;
use crate::broker::BrokerSettings;
use crate::cache::CacheSettings;
use crate::net::endpoint::Password;
use crate::rules::{Rules, TargetCache};
use crate::schedule::Checkpoint;
use crate::source::SourceSettings;
use crate::state::{Claimant, Heir, Place, StateSettings};

/// One file.
#[derive(Debug)]
pub struct Deployment {
    pub path: PathBuf,
    /// Of the file's text.
    pub checksum: u32,
    /// At least one, sorted by name.
    pub sources: Vec<Arc<Config>>,
    /// With `Some`, a daemon follows only the sources of this group.
    pub group: Option<String>,
    pub state: StateSettings,
    pub store: Store,
    pub http: Http,
    pub log: Log,
}

/// All that it takes to follow one source. The caches and the delays are the same in each of a file's.
#[derive(Debug)]
pub struct Config {
    /// `None` for the one source that `[source]` names.
    pub name: Option<Arc<str>>,
    pub group: Option<String>,
    pub source: SourceSettings,
    /// Where its own checkpoint is kept.
    pub state: StateSettings,
    /// The `[state]` section, from which that is derived.
    pub shared_state: StateSettings,
    /// The checkpoint to start from while it has none of its own.
    pub inherits: Option<Place>,
    /// The file says that it has taken no earlier source's place.
    pub is_new: bool,
    pub second_delete: SecondDelete,
    /// One for each prefix of each section, sorted by section. A `CacheId` is an index into this list.
    pub caches: Vec<CacheSettings>,
    pub rabbitmq: Option<BrokerSettings>,
    /// With `Some`, the leader audits the caches.
    pub audit: Option<Audit>,
    /// Bytes of owed work held in memory: its share of `limits.memory`.
    pub memory: usize,
    /// As they were at the start. A daemon may have reloaded them since.
    pub rules: Rules,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub listen: SocketAddr,
    pub memory: u64,
    pub login: Option<(String, Password)>,
}

impl Deployment {
    /// Reads `path` and applies the process's `BINSWEEP__*` variables.
    pub fn load(path: &Path, secrets: Secrets) -> Result<Self, Error> {
        Self::parse(path, &read(path)?, secrets)
    }

    pub fn parse(path: &Path, text: &str, secrets: Secrets) -> Result<Self, Error> {
        let environment = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        load::parse(path, text, environment, secrets)
    }

    /// The sources that a daemon follows, of which there is at least one.
    pub fn followed(&self) -> impl Iterator<Item = &Arc<Config>> {
        self.sources.iter().filter(|it| self.group.is_none() || it.group == self.group)
    }

    /// A source that stands for them all in what they share, such as the caches.
    pub fn any(&self) -> &Arc<Config> {
        self.followed().next().expect("a group with no source is refused")
    }

    fn heir<'a>(&'a self, config: &'a Config) -> Heir<'a> {
        let all = self.sources.iter().map(|it| it.claimant()).collect();
        Heir { source: config.claimant(), all, state: &self.state }
    }

    /// Refuses a checkpoint file that would be passed over on the way to the state table.
    pub fn require_no_stray_file(&self) -> Result<(), crate::state::Error> {
        let inherited = Vec::from_iter(self.sources.iter().filter_map(|it| it.inherits.as_ref()));
        self.heir(self.any()).require_no_stray_file(&inherited)
    }

    /// The checkpoint that a source goes on from, given its `own`, with its place if that is another.
    pub async fn start_of(
        &self,
        config: &Config,
        own: Option<Checkpoint>,
    ) -> Result<Option<(Option<Place>, Checkpoint)>, crate::state::Error> {
        let heir = self.heir(config);
        let other = match &own {
            // An older position only repeats deletes, so a failure here is no reason to wait.
            Some(own) => heir.find_later(own).await.unwrap_or_default(),
            None => heir.find().await?,
        };
        Ok(other.map(|(place, other)| (Some(place), other)).or(own.map(|own| (None, own))))
    }

    /// Whether the file has `[sources.NAME]` sections.
    pub fn has_named_sources(&self) -> bool {
        self.any().name.is_some()
    }

    /// The sections, apart from the rules, in which `other` differs.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let (own, others) = (self.any(), other.any());
        let sources = |it: &Self| Vec::from_iter(it.sources.iter().map(|it| it.source.clone()));
        let sections = [
            ("source", sources(self) == sources(other)),
            ("state", self.state == other.state),
            ("second_delete", own.second_delete == others.second_delete),
            ("cache", own.caches == others.caches),
            ("rabbitmq", own.rabbitmq == others.rabbitmq),
            ("audit", own.audit == others.audit),
            ("store", self.store == other.store),
            ("http", self.http == other.http),
            ("limits", own.memory == others.memory),
            ("log", self.log == other.log),
        ];
        sections.into_iter().filter(|(_, is_same)| !is_same).map(|(name, _)| name).collect()
    }
}

impl Config {
    fn claimant(&self) -> Claimant<'_> {
        Claimant {
            name: self.name.as_deref(),
            endpoint: &self.source.endpoint,
            inherits: self.inherits.as_ref(),
            is_new: self.is_new,
        }
    }

    /// The end of the key of this source's stamp in a cache. Its name and its group play no part.
    pub fn stamp_name(&self, cache: &CacheSettings) -> String {
        let owner = format!(
            "{}\n{}\n{}",
            self.shared_state.identity(),
            self.source.endpoint,
            cache.section()
        );
        hex::encode(&Sha256::digest(owner)[..8])
    }

    /// Whether `other`'s rules mean the same keys on the same servers under these settings.
    pub fn has_same_keys_as(&self, other: &Self) -> bool {
        let place = |it: &CacheSettings| (it.name.clone(), it.kind(), it.place());
        self.source.time_zone == other.source.time_zone
            && self.caches.iter().map(place).eq(other.caches.iter().map(place))
    }
}

/// What the rules need to know of each cache.
pub fn rule_targets(caches: &[CacheSettings]) -> Vec<TargetCache> {
    let target = |cache: &CacheSettings| {
        let (kind, cannot_do) = cache.kind();
        TargetCache { name: cache.section().into(), kind, cannot_do }
    };
    caches.iter().map(target).collect()
}

#[derive(Debug, Serialize, thiserror::Error)]
pub struct Error {
    /// A file and line, or an environment variable.
    pub place: String,
    /// Empty if the mistake is in the file as a whole.
    pub setting: String,
    pub problem: String,
    pub fix: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.place)?;
        if !self.setting.is_empty() {
            write!(f, "{}: ", self.setting)?;
        }
        write!(f, "{}\n  fix: {}", self.problem, self.fix)
    }
}
