//! Finds the checkpoint to go on from, for a source that has none of its own.
//!
//! A fresh start would skip the changes since another checkpoint of the same server was last saved. So a
//! source takes over the one that `inherits` names, or else one that its deployment has left behind, as
//! when `[source]` is given a name. It only reads that one.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::{Error, Leadership, Place, StateSettings, file, with_source};
use crate::model::gtid::GtidSet;
use crate::net::endpoint::Endpoint;
use crate::schedule::Checkpoint;
use crate::source::client::{self, Connection, Server};

pub struct Heir<'a> {
    pub source: &'a Endpoint,
    pub inherits: Option<&'a Place>,
    /// The `[state]` section, and the names of all the sources that the file has.
    pub state: &'a StateSettings,
    pub in_use: BTreeSet<Option<&'a str>>,
}

impl Heir<'_> {
    /// With the place where it was found.
    pub async fn find(&self) -> Result<Option<(Place, Checkpoint)>, Error> {
        if let Some(place) = self.inherits {
            let checkpoint = place.read().await?;
            let checkpoint = checkpoint.ok_or(Error::NoHeritage { place: place.to_string() })?;
            return Ok(Some((place.clone(), checkpoint)));
        }
        let mut left = self.left_behind().await?;
        let address = Some(self.source.to_string());
        if left.iter().any(|(_, it)| it.source == address) {
            left.retain(|(_, it)| it.source == address);
        } else if !left.is_empty() {
            let (server, gtids) = self.identify().await.map_err(Error::Source)?;
            left.retain(|(_, it)| {
                let position = &it.bookmark.position;
                let related = position.gtids.as_ref().zip(gtids.as_ref());
                position.server == server.id || related.is_some_and(|(a, b)| a.is_related_to(b))
            });
        }
        Ok(left.into_iter().max_by_key(|(_, it)| it.bookmark.offset.to_source(it.bookmark.as_of)))
    }

    /// The checkpoints under names that the file does not have, but for those that a source has taken over.
    async fn left_behind(&self) -> Result<Vec<(Place, Checkpoint)>, Error> {
        let names = self.stored_names().await?;
        let (used, unused): (Vec<_>, Vec<_>) =
            names.iter().map(Option::as_deref).partition(|name| self.in_use.contains(name));
        let mut left = Vec::new();
        for name in unused {
            left.extend(self.read(name).await?);
        }
        for name in used {
            if left.is_empty() {
                break;
            }
            // Its own source reports a checkpoint that cannot be read.
            let Ok(found) = self.read(name).await else { continue };
            left.retain(|(_, old)| !found.iter().any(|(_, new)| descends_from(new, old)));
        }
        Ok(left)
    }

    async fn stored_names(&self) -> Result<BTreeSet<Option<String>>, Error> {
        let path = &self.state.file;
        let start = with_source(&path.file_name().unwrap_or_default().to_string_lossy(), Some(""));
        let mut names = Vec::new();
        match std::fs::read_dir(path.with_file_name(".")) {
            Ok(files) => names.extend(files.flatten().filter_map(|file| {
                Some(file.file_name().to_str()?.strip_prefix(&start)?.to_owned())
            })),
            Err(cause) if cause.kind() == ErrorKind::NotFound || self.state.table.is_some() => {}
            Err(cause) => return Err(Error::Io { path: path.clone(), cause }),
        }
        if let Some(table) = &self.state.table {
            let mut leadership = Leadership::new(table.clone());
            names.extend(leadership.sources().await?);
            leadership.close().await;
        }
        // Those are the files and rows that stand beside a checkpoint.
        names.retain(|name| !name.contains(['.', '#']));
        Ok(names.into_iter().map(Some).chain([None]).collect())
    }

    async fn read(&self, name: Option<&str>) -> Result<Vec<(Place, Checkpoint)>, Error> {
        let StateSettings { file, table } = self.state.of_source(name);
        let mut found = Vec::new();
        for place in table.map(|it| Place::Row(it.into())).into_iter().chain([Place::File(file)]) {
            found.extend(place.read().await?.map(|checkpoint| (place, checkpoint)));
        }
        Ok(found)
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
