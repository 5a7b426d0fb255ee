//! Finds a source's checkpoint where it is not under the source's present name.
//!
//! A fresh start would skip the changes since another checkpoint of the same server was last saved. So a
//! source takes over one that its deployment has left behind, as when `[source]` is given a name, or the
//! one that `inherits` names. It only reads that one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use super::{Error, Leadership, Place, StateSettings, file, with_source};
use crate::model::gtid::GtidSet;
use crate::net::endpoint::Endpoint;
use crate::schedule::Checkpoint;
use crate::source::client::{self, Connection, Server};

pub struct Heir<'a> {
    pub source: &'a Endpoint,
    pub inherits: Option<&'a Place>,
    pub state: &'a StateSettings,
    /// By name, the address of each of the file's sources.
    pub in_use: BTreeMap<Option<&'a str>, String>,
}

/// A checkpoint, and where it is.
type Found = (Place, Checkpoint);

impl Heir<'_> {
    /// For a source that has no checkpoint of its own.
    pub async fn find(&self) -> Result<Option<Found>, Error> {
        let (at_same_address, mut others): (Vec<_>, Vec<_>) =
            self.left_behind().await?.into_iter().partition(|(_, it)| self.has_address_of(it));
        if !at_same_address.is_empty() {
            return Ok(newest(at_same_address));
        }
        if let Some(place) = self.inherits {
            let missing = Error::NoHeritage { place: place.to_string() };
            return Ok(Some((place.clone(), place.read().await?.ok_or(missing)?)));
        }
        let is_anothers =
            |it: &Checkpoint| self.in_use.values().any(|own| it.source.as_ref() == Some(own));
        others.retain(|(_, it)| !is_anothers(it));
        if others.is_empty() { Ok(None) } else { self.of_same_server(others).await }
    }

    /// For a source that has gone back to an earlier name, whose checkpoint is `own`: how far it has
    /// got under another name since.
    pub async fn find_later(&self, own: &Checkpoint) -> Result<Option<Found>, Error> {
        let mut left = self.left_behind().await?;
        left.retain(|(_, it)| {
            let (old, new) = (&own.bookmark.position, &it.bookmark.position);
            self.has_address_of(it)
                && descends_from(it, own)
                && old != new
                && old.is_at_or_before(new)
        });
        Ok(newest(left))
    }

    fn has_address_of(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.source == Some(self.source.to_string())
    }

    /// The address has changed, or is not in a checkpoint of version 1. So the server is asked who it is.
    async fn of_same_server(&self, mut left: Vec<Found>) -> Result<Option<Found>, Error> {
        let (server, gtids) = self.identify().await.map_err(Error::Source)?;
        let mut current = Vec::new();
        for name in self.in_use.keys() {
            // Its own source reports a checkpoint that cannot be read.
            current.extend(self.place_of(*name).read().await.ok().flatten());
        }
        left.retain(|(_, old)| {
            let position = &old.bookmark.position;
            let mut heirs = current.iter().filter(|new| descends_from(new, old));
            if position.server == server.id {
                return heirs.all(|heir| heir.bookmark.position.server != server.id);
            }
            // A promoted replica has all of it. So has a shard that was split off later, but by then
            // the checkpoint has an heir.
            let has_all = gtids
                .as_ref()
                .zip(position.gtids.as_ref())
                .is_some_and(|(own, read)| own.is_related_to(read) && own.contains(read));
            has_all && heirs.next().is_none()
        });
        Ok(newest(left))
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
        all.filter(|name| !self.in_use.contains_key(name))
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

    /// MariaDB's GTIDs are left out, since servers that have nothing in common share a domain.
    async fn identify(&self) -> Result<(Server, Option<GtidSet>), client::Error> {
        let mut connection = Connection::open(self.source).await?;
        let server = Server::describe(&mut connection).await?;
        let (_, gtids) = server.log_end_with_gtids(&mut connection).await?;
        connection.close().await;
        let gtids = gtids.filter(|_| !server.is_mariadb());
        Ok((server, gtids))
    }
}

fn newest(found: Vec<Found>) -> Option<Found> {
    found.into_iter().max_by_key(|(_, it)| it.bookmark.offset.to_source(it.bookmark.as_of))
}

/// A checkpoint keeps its random number for good. One of version 1 has none.
fn descends_from(new: &Checkpoint, old: &Checkpoint) -> bool {
    match old.deployment {
        Some(number) => new.deployment == Some(number),
        None => new.bookmark.position.server == old.bookmark.position.server,
    }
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
