//! The `[state]` section: a file for one instance, or a table that several can share.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use super::access::{self, MYSQL};
use super::file::{InheritsSection, StateSection, StoreSection};
use super::sources;
use crate::base::mistake::Mistake;
use crate::model::table_name::TableName;
use crate::net::endpoint::Endpoint;
use crate::rules::TablePattern;
use crate::state::{Links, Place, StateSettings, StateTable, with_source};

const MAX_NAME_LENGTH: usize = 100;
const DEFAULT_LEASE: Duration = Duration::from_secs(3);

/// `source` is the server of a file that names only one.
pub fn state(
    section: &StateSection,
    source: Option<&Endpoint>,
    store: &StoreSection,
    folder: &Path,
) -> Result<StateSettings, Mistake> {
    let file = folder.join(section.file.as_deref().unwrap_or(Path::new("binsweep.state")));
    let advertise = advertise(store).map_err(|mistake| mistake.within("store"));
    let table = match &section.table {
        Some(table) => Some(
            state_table(table, section, source, advertise?, folder)
                .map_err(|mistake| mistake.within("state"))?,
        ),
        None if section.url.is_some() || section.name.is_some() || section.lease.is_some() => {
            let problem = "it is missing, and `url`, `name` and `lease` mean nothing without it";
            let fix = "add `table`, such as \"binsweep.state\", or remove those";
            return Err(Mistake::new("state.table", problem, fix));
        }
        None => None,
    };
    Ok(StateSettings { file, table })
}

fn state_table(
    table: &str,
    section: &StateSection,
    source: Option<&Endpoint>,
    advertise: String,
    folder: &Path,
) -> Result<StateTable, Mistake> {
    let (table, name) = (table_name(table)?, section.name.clone().unwrap_or_default());
    // A source's own row has its name after this one.
    let most = MAX_NAME_LENGTH - if source.is_some() { 0 } else { 1 + sources::MAX_NAME_LENGTH };
    if !(1..=most).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        let fix = format!(
            "name this deployment in up to {most} ASCII characters with no space, \
                 such as \"shop\"; its instances share the name"
        );
        return Err(Mistake::new("name", "`table` needs a name for its row", fix));
    }
    let lease = section.lease.unwrap_or(DEFAULT_LEASE);
    if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&lease) {
        let problem = "it is too short to renew in time, or too long to wait for";
        return Err(Mistake::new("lease", problem, "write from \"1s\" to \"1h\""));
    }
    let endpoint = match (&section.url, source) {
        (Some(url), _) => access::endpoint("url", url, MYSQL)?,
        (None, Some(source)) => source.clone(),
        (None, None) => {
            let problem = "it is missing, and with [sources.NAME] no server is the obvious one";
            return Err(Mistake::new("url", problem, "name the server that has the table"));
        }
    };
    let endpoint = section.access().apply_to(endpoint, folder)?;
    if endpoint.username.is_none() {
        let fix = "put one in the URL, or set `username`";
        return Err(Mistake::new("url", "no account is named", fix));
    }
    let shared_links = source.is_none().then(Links::default);
    Ok(StateTable { endpoint, table, name, term: lease, advertise, shared_links })
}

fn table_name(text: &str) -> Result<TableName, Mistake> {
    let table = TablePattern::parse(text).ok().and_then(|pattern| pattern.exact());
    table.ok_or(Mistake::new("table", "it does not name one table", "write \"schema.table\""))
}

/// Where `inherits` says that the checkpoint of `source` was kept.
pub fn inherited(
    InheritsSection { file, name, table, url }: &InheritsSection,
    source: &Endpoint,
    own: &StateSettings,
    folder: &Path,
) -> Result<Place, Mistake> {
    let name = match (file, name) {
        (Some(file), None) if table.is_none() && url.is_none() => {
            return Ok(Place::File(folder.join(file)));
        }
        (None, Some(name)) => name.clone(),
        _ => {
            let fix = "give the other deployment's `file` alone, or else its `name`";
            return Err(Mistake::new("name", "this does not name one checkpoint", fix));
        }
    };
    let own_table = own.table.as_ref().map(|it| it.table.clone());
    let table = table.as_deref().map(table_name).transpose()?.or(own_table).ok_or_else(|| {
        Mistake::new("table", "it is missing", "give the other deployment's `state.table`")
    })?;
    let is_own_row = |own: &&StateTable| {
        own.table == table && name.starts_with(&with_source(&own.name, Some("")))
    };
    let endpoint = match url {
        Some(url) => access::endpoint("url", url, MYSQL)?.with_login_of(source),
        None => own.table.as_ref().filter(is_own_row).map_or(source, |it| &it.endpoint).clone(),
    };
    // It is only read, so nobody leads by it.
    let (term, advertise) = (DEFAULT_LEASE, String::new());
    Ok(Place::Row(StateTable { endpoint, table, name, term, advertise, shared_links: None }.into()))
}

fn advertise(store: &StoreSection) -> Result<String, Mistake> {
    let address = store.advertise.clone().unwrap_or_else(|| store.listen.to_string());
    let is_name = |host: &str| {
        (1..=200).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    // Kubernetes gives a pod's IPv6 address without brackets.
    let usable = address.rsplit_once(':').and_then(|(host, port)| {
        let port = port.parse().ok().filter(|&port| port != 0)?;
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => (!ip.is_unspecified()).then(|| SocketAddr::new(ip, port).to_string()),
            Err(_) => is_name(host).then(|| format!("{host}:{port}")),
        }
    });
    usable.ok_or_else(|| {
        let fix = "set it to this instance's own address and port, such as \"10.1.2.3:11311\"";
        Mistake::new("advertise", format!("standbys could not reach a store at {address}"), fix)
    })
}
