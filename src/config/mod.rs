//! The file, the environment and secrets, as validated values.
//!
//! A mistake is reported with its setting, its place and its fix, and never with a password.

mod access;
mod cache;
mod file;
mod load;
mod place;
mod secrets;
mod state;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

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
use crate::source::SourceSettings;
use crate::state::StateSettings;

#[derive(Debug)]
pub struct Config {
    pub path: PathBuf,
    /// Of the file's text.
    pub checksum: u32,
    pub source: SourceSettings,
    pub state: StateSettings,
    pub second_delete: SecondDelete,
    /// One for each prefix of each section, sorted by section. A `CacheId` is an index into this list.
    pub caches: Vec<CacheSettings>,
    pub rabbitmq: Option<BrokerSettings>,
    /// With `Some`, the leader audits the caches.
    pub audit: Option<Audit>,
    pub store: Store,
    pub http: Http,
    /// Bytes of owed work held in memory.
    pub memory: usize,
    pub log: Log,
    /// As they were at the start. A daemon may have reloaded them since.
    pub rules: Rules,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub listen: SocketAddr,
    pub memory: u64,
    pub login: Option<(String, Password)>,
}

impl Config {
    /// Reads `path` and applies the process's `BINSWEEP__*` variables.
    pub fn load(path: &Path, secrets: Secrets) -> Result<Self, Error> {
        Self::parse(path, &read(path)?, secrets)
    }

    pub fn parse(path: &Path, text: &str, secrets: Secrets) -> Result<Self, Error> {
        let environment = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        load::parse(path, text, environment, secrets)
    }

    /// By cache.
    pub fn prefixes(&self) -> Vec<String> {
        self.caches.iter().map(|cache| cache.prefix.clone()).collect()
    }

    /// The end of the key of this deployment's stamp in a cache.
    pub fn stamp_name(&self, cache: &CacheSettings) -> String {
        let owner =
            format!("{}\n{}\n{}", self.state.identity(), self.source.endpoint, cache.section());
        hex::encode(&Sha256::digest(owner)[..8])
    }

    /// Whether `other`'s rules mean the same keys on the same servers under these settings.
    pub fn has_same_keys_as(&self, other: &Self) -> bool {
        let place = |it: &CacheSettings| (it.name.clone(), it.kind(), it.place());
        self.source.time_zone == other.source.time_zone
            && self.caches.iter().map(place).eq(other.caches.iter().map(place))
    }

    /// The sections, apart from the rules, in which `other` differs.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let sections = [
            ("source", self.source == other.source),
            ("state", self.state == other.state),
            ("second_delete", self.second_delete == other.second_delete),
            ("cache", self.caches == other.caches),
            ("rabbitmq", self.rabbitmq == other.rabbitmq),
            ("audit", self.audit == other.audit),
            ("store", self.store == other.store),
            ("http", self.http == other.http),
            ("limits", self.memory == other.memory),
            ("log", self.log == other.log),
        ];
        sections.into_iter().filter(|(_, is_same)| !is_same).map(|(name, _)| name).collect()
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
