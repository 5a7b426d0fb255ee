//! Validates a `[cache.NAME]` section.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::ExposeSecret;

use super::access::{Access, endpoints, url_mistake};
use super::file::CacheSection;
use super::name::is_plain;
use crate::base::mistake::Mistake;
use crate::cache::CacheSettings;
use crate::model::glob;
use crate::net::endpoint::Endpoint;
use crate::net::url::{CACHE_SCHEMES, CacheUrl, SENTINEL, Scheme, Topology, UrlError};

/// Each has its own scans and connections.
const MAX_PREFIXES: usize = 16;

/// One cache for each of the section's prefixes, since each has a history of its own.
pub fn caches(
    name: String,
    section: CacheSection,
    folder: &Path,
) -> Result<Vec<CacheSettings>, Mistake> {
    let place = format!("cache.{name}");
    if !is_plain(&name, &['_']) {
        let problem = "this name could not be set from the environment";
        let fix = "use lower-case letters, digits and single underscores";
        return Err(Mistake::new(place, problem, fix));
    }
    let prefixes = prefixes(&section).map_err(|mistake| mistake.within(&place))?;
    let cache = settings(name, section, folder).map_err(|mistake| mistake.within(&place))?;
    let with_prefix = |prefix: &String| CacheSettings {
        name: match *prefix == prefixes[0] {
            true => cache.name.clone(),
            false => format!("{}[{prefix}]", cache.name),
        },
        prefix: prefix.clone(),
        other_prefixes: prefixes.iter().filter(|other| *other != prefix).cloned().collect(),
        ..cache.clone()
    };
    Ok(prefixes.iter().map(with_prefix).collect())
}

fn prefixes(CacheSection { prefix, prefixes, .. }: &CacheSection) -> Result<Vec<String>, Mistake> {
    let mistake = |problem: &str, fix| Err(Mistake::new("prefixes", problem, fix));
    if prefixes.is_empty() {
        Ok(vec![prefix.clone().unwrap_or_default()])
    } else if prefix.is_some() {
        mistake("`prefix` is set too", "keep one of the two")
    } else if prefixes.len() > MAX_PREFIXES {
        mistake(&format!("there are over {MAX_PREFIXES}"), "put what varies in the rules' `each`")
    } else if BTreeSet::from_iter(prefixes).len() < prefixes.len() {
        mistake("one of them is listed twice", "list it once")
    } else {
        Ok(prefixes.clone())
    }
}

/// The cache at a URL, with every other setting at its default.
pub fn cache_at(
    url: &str,
    password: Option<String>,
    ca_file: Option<PathBuf>,
) -> Result<CacheSettings, Mistake> {
    settings("main".into(), CacheSection::at(url, password, ca_file), Path::new(""))
}

fn settings(name: String, section: CacheSection, folder: &Path) -> Result<CacheSettings, Mistake> {
    let CacheUrl { url, topology, database } = parse_url(section.url.expose_secret())?;
    let servers = endpoints(&url).into_iter().map(|it| section.access().apply_to(it, folder));
    let servers = servers.collect::<Result<Vec<_>, _>>()?;
    for (setting, rate) in
        [("purge_rate", section.purge_rate), ("delete_rate", section.delete_rate)]
    {
        if rate == Some(0) {
            return Err(Mistake::new(setting, "nothing would be done", "write 1 or more"));
        }
    }
    if let Some(index) = section.ignore.iter().position(|it| glob::pieces(it.as_bytes()).is_none())
    {
        let fix = "close each [, and write \\\\ for a backslash";
        return Err(Mistake::new(
            format!("ignore[{index}]"),
            "a bracket or a backslash is left open",
            fix,
        ));
    }
    Ok(CacheSettings {
        name,
        sentinels: sentinels(&topology, &servers, &section, folder)?,
        topology,
        servers,
        database,
        prefix: String::new(),
        other_prefixes: Vec::new(),
        purge_rate: section.purge_rate.unwrap_or(50_000),
        purge_interval: section.purge_interval.unwrap_or(Duration::from_secs(60)),
        has_default_interval: section.purge_interval.is_none(),
        replay_window: section.replay_window.unwrap_or(Duration::from_secs(60)),
        delete_rate: section.delete_rate,
        stamp: section.stamp.unwrap_or(true),
        ignore: section.ignore,
    })
}

fn parse_url(url: &str) -> Result<CacheUrl, Mistake> {
    CacheUrl::parse(url).map_err(|error| {
        let problem = format!("the URL {error}");
        match (Scheme::of_cache(url), error) {
            (None, _) => {
                let examples = CACHE_SCHEMES.map(|scheme| scheme.example).join(", ");
                let fix =
                    format!("write it like one of {examples}; rediss stands for redis with TLS");
                Mistake::new("url", problem, fix)
            }
            (_, UrlError::SeveralServers) => {
                let fix = "name one, or start with redis+cluster:// or redis+sentinel://";
                Mistake::new("url", problem, fix)
            }
            (Some(scheme), _) => url_mistake("url", error, scheme),
        }
    })
}

/// The URL's addresses with the Sentinels' own login, if they are Sentinels.
fn sentinels(
    topology: &Topology,
    servers: &[Endpoint],
    section: &CacheSection,
    folder: &Path,
) -> Result<Vec<Endpoint>, Mistake> {
    let login = Access {
        username: section.sentinel_username.as_deref(),
        password: section.sentinel_password.as_ref(),
        password_file: section.sentinel_password_file.as_deref(),
        tls: None,
    };
    let sentinel = |server: &Endpoint| {
        let sentinel = Endpoint { username: None, password: None, ..server.clone() };
        login.apply_to(sentinel, folder).map_err(|mistake| Mistake {
            setting: format!("sentinel_{}", mistake.setting),
            ..mistake
        })
    };
    if let Topology::Sentinel { .. } = topology {
        servers.iter().map(sentinel).collect()
    } else if login.username.is_some() || login.password.is_some() || login.password_file.is_some()
    {
        let problem = "a `sentinel_` setting is given, but the URL names no Sentinels";
        Err(Mistake::new("url", problem, format!("write it like \"{}\"", SENTINEL.example)))
    } else {
        Ok(Vec::new())
    }
}
