//! The settings as they are written, with their defaults. `docs/configuration.md` follows this file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::{self, Deserializer};

use crate::base::list::List;
use crate::config::access::{Access, TlsSection};
use crate::rules::section::{BloomSection, RuleSection};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section")]
pub struct File {
    /// The group of sources that `binsweep run` follows.
    pub group: Option<String>,
    pub source: Option<SourceSection>,
    #[serde(default)]
    pub sources: BTreeMap<String, SourceSection>,
    #[serde(default)]
    pub state: StateSection,
    #[serde(default)]
    pub second_delete: SecondDelete,
    #[serde(default)]
    pub cache: BTreeMap<String, CacheSection>,
    pub rabbitmq: Option<RabbitmqSection>,
    pub audit: Option<Audit>,
    #[serde(default)]
    pub store: StoreSection,
    #[serde(default)]
    pub http: Http,
    #[serde(default)]
    pub limits: LimitsSection,
    #[serde(default)]
    pub log: Log,
    #[serde(default)]
    pub rule: Vec<RuleSection>,
    #[serde(default)]
    pub bloom: Vec<BloomSection>,
}

/// A section that names a server. Serde's `flatten` would let misspelt settings through.
macro_rules! server_section {
    ($name:ident, $url:ty { $($fields:tt)* }) => {
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a section")]
        pub struct $name {
            pub url: $url,
            username: Option<String>,
            password: Option<SecretString>,
            password_file: Option<PathBuf>,
            tls: Option<TlsSection>,
            $($fields)*
        }

        impl $name {
            pub fn access(&self) -> Access<'_> {
                Access {
                    username: self.username.as_deref(),
                    password: self.password.as_ref(),
                    password_file: self.password_file.as_deref(),
                    tls: self.tls.as_ref(),
                }
            }
        }
    };
}

server_section!(SourceSection, Option<SecretString> {
    /// The replicas that the application reads.
    #[serde(default, deserialize_with = "list_or_commas")]
    pub replicas: Vec<SecretString>,
    /// How TIMESTAMP columns are rendered: an offset or an IANA name.
    pub time_zone: Option<String>,
    pub server_id: Option<u32>,
    pub group: Option<String>,
    pub inherits: Option<InheritsSection>,
    /// It has taken no earlier source's place.
    #[serde(default)]
    pub new: bool,
});

/// Where another deployment kept the checkpoint of a source.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { name = \"shop-eu\" }")]
pub struct InheritsSection {
    pub file: Option<PathBuf>,
    pub name: Option<String>,
    pub table: Option<String>,
    pub url: Option<SecretString>,
}

server_section!(CacheSection, SecretString {
    /// Goes before every key.
    pub prefix: Option<String>,
    /// In place of `prefix`: each key is kept under every one of these.
    #[serde(default, deserialize_with = "texts_or_commas")]
    pub prefixes: Vec<String>,
    /// Keys scanned per second.
    pub purge_rate: Option<u32>,
    /// The least time between two scans for one rule.
    #[serde(default, with = "humantime_serde")]
    pub purge_interval: Option<Duration>,
    /// How far back a failover may have lost deletes.
    #[serde(default, with = "humantime_serde")]
    pub replay_window: Option<Duration>,
    /// Keys deleted per second.
    pub delete_rate: Option<u32>,
    /// Whether a stamp is kept on each master.
    pub stamp: Option<bool>,
    /// Globs for the keys that the audit leaves alone.
    #[serde(default, deserialize_with = "texts_or_commas")]
    pub ignore: Vec<String>,
    pub sentinel_username: Option<String>,
    pub sentinel_password: Option<SecretString>,
    pub sentinel_password_file: Option<PathBuf>,
});

impl CacheSection {
    pub fn at(url: &str, password: Option<String>, ca_file: Option<PathBuf>) -> Self {
        let tls = ca_file.map(TlsSection::trusting);
        Self { url: url.into(), password: password.map(Into::into), tls, ..Self::default() }
    }
}

server_section!(RabbitmqSection, SecretString {
    /// The prefix of the queues' names.
    pub queue: Option<String>,
});

server_section!(StateSection, Option<SecretString> {
    pub file: Option<PathBuf>,
    /// `schema.table`. It takes the place of the file, and allows standbys.
    pub table: Option<String>,
    /// This deployment's row in that table.
    pub name: Option<String>,
    #[serde(default, with = "humantime_serde")]
    pub lease: Option<Duration>,
});

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section")]
pub struct SecondDelete {
    /// From the gate to the second delete. It covers readers that were already under way.
    #[serde(with = "humantime_serde")]
    pub delay: Duration,
    /// How long a replica may keep a transaction waiting before it is left out.
    #[serde(with = "humantime_serde")]
    pub max_replica_wait: Duration,
    /// From a change to one more delete of its keys, while some replica is not listed.
    #[serde(with = "humantime_serde")]
    pub late_delay: Duration,
}

impl Default for SecondDelete {
    fn default() -> Self {
        let [delay, max_replica_wait, late_delay] = [1, 300, 30].map(Duration::from_secs);
        Self { delay, max_replica_wait, late_delay }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section")]
pub struct Audit {
    /// Keys read per second, from all caches together.
    pub rate: u32,
    /// Whether a stale key is deleted.
    pub repair: bool,
}

impl Default for Audit {
    fn default() -> Self {
        Self { rate: 200, repair: false }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section")]
pub struct StoreSection {
    pub listen: SocketAddr,
    /// Where standbys reach this instance's store.
    pub advertise: Option<String>,
    pub memory: ByteSize,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub password_file: Option<PathBuf>,
}

impl Default for StoreSection {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 11311).into(),
            advertise: None,
            memory: ByteSize::mib(128),
            username: None,
            password: None,
            password_file: None,
        }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section")]
pub struct Http {
    pub listen: SocketAddr,
}

impl Default for Http {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 9311).into() }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section")]
pub struct LimitsSection {
    pub memory: ByteSize,
}

impl Default for LimitsSection {
    fn default() -> Self {
        Self { memory: ByteSize::mib(256) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section")]
pub struct Log {
    #[serde(deserialize_with = "level")]
    pub level: tracing::Level,
    #[serde(deserialize_with = "word")]
    pub format: LogFormat,
}

impl Default for Log {
    fn default() -> Self {
        Self { level: tracing::Level::INFO, format: LogFormat::Text }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// The `config` crate's own error for a wrong choice does not list the right ones; serde's does.
fn word<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    T::deserialize(de::value::StringDeserializer::new(String::deserialize(input)?))
}

fn level<'de, D: Deserializer<'de>>(input: D) -> Result<tracing::Level, D::Error> {
    let name = String::deserialize(input)?;
    let levels = &["error", "warn", "info", "debug", "trace"];
    name.parse().map_err(|_| de::Error::unknown_variant(&name, levels))
}

/// The environment gives lists with commas.
fn texts_or_commas<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let split = |text: &str| {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
    };
    input.deserialize_any(List(split))
}

fn list_or_commas<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<SecretString>, D::Error> {
    Ok(texts_or_commas(input)?.into_iter().map(Into::into).collect())
}
