//! Which servers hold a cache, and how fast it may be worked on.

use crate::schedule::CachePlace;
use std::time::Duration;

use crate::model::actions::Action;
use crate::net::endpoint::Endpoint;
use crate::net::url::Topology;

#[derive(Clone, Debug, PartialEq)]
pub struct CacheSettings {
    /// That of its section. A section's further prefixes have names such as `main[:2:]`.
    pub name: String,
    pub topology: Topology,
    /// The URL's addresses, each with the login of the servers that hold the keys.
    pub servers: Vec<Endpoint>,
    /// The same addresses with the Sentinels' own login. It is empty for other topologies.
    pub sentinels: Vec<Endpoint>,
    pub database: u32,
    pub prefix: String,
    /// The rest of its section's. The keys under those are another cache's business.
    pub other_prefixes: Vec<String>,
    pub purge_rate: u32,
    pub purge_interval: Duration,
    /// The file does not set that.
    pub has_default_interval: bool,
    pub replay_window: Duration,
    pub delete_rate: Option<u32>,
    /// Whether a stamp is kept on each master.
    pub stamp: bool,
    /// Globs for the keys that the audit leaves alone.
    pub ignore: Vec<String>,
}

impl CacheSettings {
    /// The name by which the file and the rules know it.
    pub fn section(&self) -> &str {
        self.name.split_once('[').map_or(&self.name, |(section, _)| section)
    }

    /// Whether another of the section's prefixes fits the key better than this cache's own.
    pub fn leaves_to_other_prefix(&self, whole: &[u8]) -> bool {
        let fit = |prefix: &String| whole.starts_with(prefix.as_bytes()).then_some(prefix.len());
        self.other_prefixes.iter().any(|other| fit(other) > fit(&self.prefix))
    }

    /// What it is called in a message, and the actions that it cannot do.
    pub fn kind(&self) -> (&'static str, &'static [Action]) {
        match self.topology {
            Topology::Redis | Topology::Cluster | Topology::Sentinel { .. } => ("Redis", &[]),
            // It has no hashes, sets or channels.
            Topology::Memcached => ("Memcached", &[Action::Field, Action::Tag, Action::Publish]),
        }
    }

    pub fn place(&self) -> CachePlace {
        let mut servers: Vec<_> = self.servers.iter().map(ToString::to_string).collect();
        servers.sort();
        if let Topology::Sentinel { master } = &self.topology {
            servers.push(master.clone());
        }
        CachePlace {
            servers: servers.join(","),
            keyspace: format!("{}/{}", self.database, self.prefix),
        }
    }

    /// How logs and reports name its servers.
    pub fn address(&self) -> String {
        self.servers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }
}
