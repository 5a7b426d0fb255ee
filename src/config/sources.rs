//! Validates `[source]`, or the `[sources.NAME]` sections and what `[source]` gives them all.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::access::{self, MYSQL};
use super::file::{InheritsSection, SourceSection};
use super::name::is_plain;
use crate::base::mistake::Mistake;
use crate::net::endpoint::Endpoint;
use crate::source::SourceSettings;

/// A daemon has a thread for each source that it follows.
const MAX_SOURCES: usize = 1024;
pub const MAX_NAME_LENGTH: usize = 32;

pub struct Source<'a> {
    /// `None` for the one source that `[source]` names.
    pub name: Option<Arc<str>>,
    /// The name of its section.
    pub place: String,
    pub group: Option<String>,
    pub inherits: Option<&'a InheritsSection>,
    pub is_new: bool,
    pub settings: SourceSettings,
}

/// There is at least one. `group` is the one that the daemon is to follow.
pub fn sources<'a>(
    shared: Option<&'a SourceSection>,
    named: &'a BTreeMap<String, SourceSection>,
    group: Option<&str>,
    folder: &Path,
) -> Result<Vec<Source<'a>>, Mistake> {
    let sources = match (shared, named.len()) {
        (None, 0) => return Err(Mistake::new("source", "it is missing", "add `source`")),
        (Some(section), 0) => vec![source(None, section, None, folder)?],
        (_, ..=MAX_SOURCES) => {
            shared.map(|it| require_shareable(it, folder)).transpose()?;
            let source = |(name, own): (&String, _)| source(Some(name), own, shared, folder);
            named.iter().map(source).collect::<Result<_, _>>()?
        }
        _ => {
            let problem = format!("there are over {MAX_SOURCES}");
            return Err(Mistake::new("sources", problem, "split them between several files"));
        }
    };
    require_own_servers(&sources)?;
    group.map(|group| require_groups(&sources, group)).transpose()?;
    Ok(sources)
}

fn source<'a>(
    name: Option<&str>,
    section: &'a SourceSection,
    shared: Option<&SourceSection>,
    folder: &Path,
) -> Result<Source<'a>, Mistake> {
    let place = name.map_or("source".into(), |name| format!("sources.{name}"));
    name.map(|name| require_plain(&place, name)).transpose()?;
    if let Some(group) = &section.group {
        let setting = format!("{place}.group");
        if name.is_none() {
            let fix = "remove it, or write the section as [sources.NAME]";
            return Err(Mistake::new(setting, "only a source with a name can be in a group", fix));
        }
        require_plain(&setting, group)?;
    }
    if section.new && section.inherits.is_some() {
        let problem = "a new source has nothing to inherit";
        return Err(Mistake::new(format!("{place}.new"), problem, "remove `new` or `inherits`"));
    }
    Ok(Source {
        name: name.map(Into::into),
        group: section.group.clone(),
        inherits: section.inherits.as_ref(),
        is_new: section.new,
        settings: settings(section, shared, folder).map_err(|mistake| mistake.within(&place))?,
        place,
    })
}

/// A name goes into those of rows, files, queues and environment variables.
fn require_plain(setting: &str, name: &str) -> Result<(), Mistake> {
    if name.len() <= MAX_NAME_LENGTH && is_plain(name, &['-', '_']) {
        return Ok(());
    }
    let fix = format!(
        "use up to {MAX_NAME_LENGTH} lower-case letters and digits, with single - or _ between them"
    );
    Err(Mistake::new(setting, "this name cannot be used", fix))
}

fn require_shareable(shared: &SourceSection, folder: &Path) -> Result<(), Mistake> {
    let settings = [
        ("url", shared.url.is_some()),
        ("replicas", !shared.replicas.is_empty()),
        ("group", shared.group.is_some()),
        ("inherits", shared.inherits.is_some()),
        ("new", shared.new),
    ];
    let result = match settings.into_iter().find(|(_, is_set)| *is_set) {
        Some((setting, _)) => Err(Mistake::new(
            setting,
            "beside [sources.NAME] sections, [source] holds only what they all share",
            "move it into a [sources.NAME] section",
        )),
        None => shared.access().validate(folder).and(own_options(shared).map(drop)),
    };
    result.map_err(|mistake| mistake.within("source"))
}

fn require_own_servers(sources: &[Source<'_>]) -> Result<(), Mistake> {
    let mut places = BTreeMap::new();
    for Source { place, settings, .. } in sources {
        if let Some(other) = places.insert(settings.endpoint.to_string(), place) {
            return Err(Mistake::new(
                format!("{place}.url"),
                format!("{other} names the same server"),
                "keep one of the two; a source reads all of its server's schemas, and a rule's `table` takes a glob",
            ));
        }
    }
    Ok(())
}

/// A source in no group would be followed by nobody.
fn require_groups(sources: &[Source<'_>], group: &str) -> Result<(), Mistake> {
    if sources.iter().all(|source| source.group.as_deref() != Some(group)) {
        let problem = format!("no source is in the group \"{group:.60}\"");
        return Err(Mistake::new("group", problem, "name the `group` of some [sources.NAME]"));
    }
    match sources.iter().find(|source| source.group.is_none()) {
        Some(Source { place, .. }) => Err(Mistake::new(
            format!("{place}.group"),
            "it is missing, so no daemon that follows a group would follow this source",
            "put every source in a group",
        )),
        None => Ok(()),
    }
}

fn settings(
    section: &SourceSection,
    shared: Option<&SourceSection>,
    folder: &Path,
) -> Result<SourceSettings, Mistake> {
    let url = section.url.as_ref().ok_or(Mistake::new("url", "it is missing", "add `url`"))?;
    let mut endpoint = section.access().apply_to(access::endpoint("url", url, MYSQL)?, folder)?;
    if let Some(shared) = shared {
        let lent = shared.access().apply_to(endpoint.clone(), folder)?;
        endpoint = endpoint.with_login_of(&lent);
    }
    let (shared_zone, shared_id) = shared.map(own_options).transpose()?.unwrap_or_default();
    if endpoint.username.is_none() {
        return Err(Mistake::new(
            "url",
            "no account is named",
            "put one in the URL, or set `username`",
        ));
    }
    let mut replicas: Vec<Endpoint> = Vec::new();
    for (index, url) in section.replicas.iter().enumerate() {
        let setting = format!("replicas[{index}]");
        let replica = access::endpoint(&setting, url, MYSQL)?;
        if replicas.iter().any(|other| other.to_string() == replica.to_string()) {
            return Err(Mistake::new(
                setting,
                format!("{replica} is listed twice"),
                "list it once",
            ));
        }
        replicas.push(replica.with_login_of(&endpoint));
    }
    let (time_zone, server_id) = own_options(section)?;
    Ok(SourceSettings {
        endpoint,
        replicas,
        time_zone: time_zone.or(shared_zone),
        server_id: server_id.or(shared_id),
    })
}

fn own_options(section: &SourceSection) -> Result<(Option<TimeZone>, Option<u32>), Mistake> {
    if section.server_id == Some(0) {
        return Err(Mistake::new(
            "server_id",
            "0 is not a server id",
            "remove it to get a random one",
        ));
    }
    let time_zone = match &section.time_zone {
        None => None,
        Some(name) => Some(jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name).map_err(|_| {
            let fix = "write an offset such as \"+02:00\", or a name from this machine's tzdata such as \"Europe/Oslo\"";
            Mistake::new("time_zone", format!("\"{name}\" is not a known time zone"), fix)
        })?),
    };
    Ok((time_zone, section.server_id))
}

#[cfg(test)]
mod tests;
