//! Finds a source's checkpoint where it is not under the source's present name.
//!
//! A fresh start would skip the changes since another checkpoint of the same server was last saved. So a
//! source takes over one that its deployment has left behind, as when `[source]` is given a name, or the
//! one that `inherits` names. It only reads that one. Where nothing tells whether such a checkpoint is its
//! own, the file must say.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::{Error, Leadership, Place, StateSettings, file, with_source};
use crate::model::gtid::GtidSet;
use crate::net::endpoint::Endpoint;
use crate::schedule::Checkpoint;
use crate::source::client::{self, Connection, Server};

/// What the file says about one source.
#[derive(Clone, Copy)]
pub struct Claimant<'a> {
    pub name: Option<&'a str>,
    pub endpoint: &'a Endpoint,
    pub inherits: Option<&'a Place>,
    /// It has taken no earlier source's place.
    pub is_new: bool,
}

pub struct Heir<'a> {
    pub source: Claimant<'a>,
    /// Each of the file's sources, and so this one too.
    pub all: Vec<Claimant<'a>>,
    pub state: &'a StateSettings,
}

/// A checkpoint, and where it is.
type Found = (Place, Checkpoint);

impl Heir<'_> {
    /// For a source that has no checkpoint of its own.
    pub async fn find(&self) -> Result<Option<Found>, Error> {
        let (at_same_address, mut others): (Vec<_>, Vec<_>) =
            self.left_behind().await?.into_iter().partition(|(_, it)| self.source.wrote(it));
        if !at_same_address.is_empty() {
            return Ok(newest(at_same_address));
        }
        if let Some(place) = self.source.inherits {
            let missing = Error::NoHeritage { place: place.to_string() };
            return Ok(Some((place.clone(), place.read().await?.ok_or(missing)?)));
        }
        others.retain(|(_, it)| !self.all.iter().any(|source| source.wrote(it)));
        if others.is_empty() { Ok(None) } else { self.find_by_identity(others).await }
    }

    /// For a source that has gone back to an earlier name, whose checkpoint is `own`: how far it has
    /// got under another name since.
    pub async fn find_later(&self, own: &Checkpoint) -> Result<Option<Found>, Error> {
        let mut left = self.left_behind().await?;
        left.retain(|(_, it)| {
            let (old, new) = (&own.bookmark.position, &it.bookmark.position);
            self.source.wrote(it)
                && descends_from(it, own)
                && old != new
                && old.is_at_or_before(new)
        });
        Ok(newest(left))
    }

    /// The address has changed, or is not in a checkpoint of version 1. So the server is asked who it is.
    async fn find_by_identity(&self, left: Vec<Found>) -> Result<Option<Found>, Error> {
        let identity = Identity::ask(self.source.endpoint).await.map_err(Error::Source)?;
        let others = || self.all.iter().filter(|it| it.name != self.source.name);
        let (mut current, mut rivals) = (Vec::new(), Vec::new());
        for source in others() {
            // Its own source reports a checkpoint that cannot be read.
            match self.place_of(source.name).read().await.ok().flatten() {
                Some(checkpoint) => current.push(checkpoint),
                None if source.inherits.is_none() => rivals.push(source),
                None => {}
            }
        }
        let (own, mut doubtful): (Vec<_>, Vec<_>) =
            left.into_iter().partition(|(_, old)| identity.goes_on_from(old, &current));
        if !own.is_empty() || self.source.is_new {
            return Ok(newest(own));
        }

        // A promoted replica at a new address looks just like a new shard.
        doubtful.retain(|(_, old)| {
            !identity.is_stranger_to(old) && !current.iter().any(|new| descends_from(new, old))
        });
        for place in others().filter_map(|it| it.inherits) {
            if !doubtful.is_empty()
                && let Ok(Some(inherited)) = place.read().await
            {
                doubtful.retain(|(_, old)| inherited != *old && !descends_from(&inherited, old));
            }
        }
        for rival in rivals {
            if !doubtful.is_empty()
                && let Ok(identity) = Identity::ask(rival.endpoint).await
            {
                doubtful.retain(|(_, old)| !identity.goes_on_from(old, &current));
            }
        }
        newest(doubtful)
            .map_or(Ok(None), |(place, _)| Err(Error::Unclaimed { place: place.to_string() }))
    }

    /// The checkpoints under names that the file does not have.
    async fn left_behind(&self) -> Result<Vec<Found>, Error> {
        let names = match &self.state.table {
            None => self.names_of_files()?,
            Some(table) => {
                let mut leadership = Leadership::new(table.clone());
                let names = leadership.sources().await?.into_keys().collect();
                leadership.close().await;
                names
            }
        };
        let mut left = Vec::new();
        for place in self.unused(&names).map(|name| self.place_of(name)) {
            left.extend(place.read().await?.map(|checkpoint| (place, checkpoint)));
        }
        Ok(left)
    }

    /// With a table, another instance may be the one that leads, and would never see a file that is here.
    /// Only a file under a source's own name is moved into the table, so any other is an error.
    pub fn require_no_stray_file(&self, inherited: &[&Place]) -> Result<(), Error> {
        if self.state.table.is_none() {
            return Ok(());
        }
        // A pod has no need of the folder.
        let names = self.names_of_files().unwrap_or_default();
        let mut paths = self.unused(&names).map(|name| self.state.of_source(name).file);
        let stray =
            paths.find(|path| path.exists() && !inherited.contains(&&Place::File(path.clone())));
        stray.map_or(Ok(()), |path| Err(Error::Stray { path }))
    }

    /// Those of the stored `names`, and that of `[source]`, which the file does not have.
    fn unused<'n>(&'n self, names: &'n BTreeSet<String>) -> impl Iterator<Item = Option<&'n str>> {
        let all = names.iter().map(|name| Some(name.as_str())).chain([None]);
        all.filter(|name| self.all.iter().all(|source| source.name != *name))
    }

    fn names_of_files(&self) -> Result<BTreeSet<String>, Error> {
        let path = &self.state.file;
        let start = with_source(&path.file_name().unwrap_or_default().to_string_lossy(), Some(""));
        let files = match std::fs::read_dir(path.with_file_name(".")) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
            files => files.map_err(|cause| Error::Io { path: path.clone(), cause })?,
        };
        let names = files
            .flatten()
            .filter_map(|file| Some(file.file_name().to_str()?.strip_prefix(&start)?.to_owned()));
        // The others stand beside a checkpoint, as its lock does.
        Ok(names.filter(|name| !name.contains('.')).collect())
    }

    fn place_of(&self, name: Option<&str>) -> Place {
        let StateSettings { file, table } = self.state.of_source(name);
        table.map_or(Place::File(file), |table| Place::Row(table.into()))
    }
}

impl Claimant<'_> {
    /// Whether the checkpoint was saved for a source at this address.
    fn wrote(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.source.as_ref().is_some_and(|address| *address == self.endpoint.to_string())
    }
}

/// Who a server says that it is.
struct Identity {
    server: Server,
    /// MariaDB's are left out, since servers that have nothing in common share a domain.
    gtids: Option<GtidSet>,
}

impl Identity {
    async fn ask(endpoint: &Endpoint) -> Result<Self, client::Error> {
        let mut connection = Connection::open(endpoint).await?;
        let server = Server::describe(&mut connection).await?;
        let (_, gtids) = server.log_end_with_gtids(&mut connection).await?;
        connection.close().await;
        Ok(Self { gtids: gtids.filter(|_| !server.is_mariadb()), server })
    }

    /// Whether `old` is known to be this server's, given the checkpoints that other sources have.
    fn goes_on_from(&self, old: &Checkpoint, current: &[Checkpoint]) -> bool {
        let mut heirs = current.iter().filter(|new| descends_from(new, old));
        if is_of_server(old, &self.server.id) {
            return heirs.all(|heir| heir.bookmark.position.server != self.server.id);
        }
        // A promoted replica has all of it. So has a shard that was split off later, but by then the
        // checkpoint has an heir.
        self.gtids_beside(old)
            .is_some_and(|(own, read)| own.is_related_to(read) && own.contains(read))
            && heirs.next().is_none()
    }

    /// Whether this server is known never to have been a replica of the one that `old` is for.
    fn is_stranger_to(&self, old: &Checkpoint) -> bool {
        self.gtids_beside(old)
            .is_some_and(|(own, read)| *read != GtidSet::default() && !own.is_related_to(read))
    }

    fn gtids_beside<'a>(&'a self, old: &'a Checkpoint) -> Option<(&'a GtidSet, &'a GtidSet)> {
        Some((self.gtids.as_ref()?, old.bookmark.position.gtids.as_ref()?))
    }
}

fn newest(found: Vec<Found>) -> Option<Found> {
    found.into_iter().max_by_key(|(_, it)| it.bookmark.offset.to_source(it.bookmark.as_of))
}

/// A checkpoint keeps its random number for good. One of version 1 has none.
fn descends_from(new: &Checkpoint, old: &Checkpoint) -> bool {
    match old.deployment {
        Some(number) => new.deployment == Some(number),
        None => is_of_server(old, &new.bookmark.position.server),
    }
}

/// Only MySQL's UUID tells. MariaDB has a number in its place, which unrelated shards often share.
fn is_of_server(checkpoint: &Checkpoint, id: &str) -> bool {
    *checkpoint.bookmark.position.server == *id && id.parse::<u32>().is_err()
}

impl Place {
    /// It takes no lock and no leadership.
    pub(super) async fn read(&self) -> Result<Option<Checkpoint>, Error> {
        match self {
            Self::File(path) => file::read(path),
            Self::Row(table) => {
                let mut leadership = Leadership::new((**table).clone());
                let row = leadership.read().await?;
                leadership.close().await;
                Ok(row.map(|row| leadership.decode(&row)).transpose()?.flatten())
            }
        }
    }
}
