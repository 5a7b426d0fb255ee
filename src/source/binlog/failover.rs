//! Whether a failover may have lost transactions that the stream never read.
//!
//! Readers may have cached such a transaction's rows, and no binlog that is left tells of them.

use std::time::Duration;

use futures_util::future::join_all;

use crate::base::time::Time;
use crate::model::gtid::GtidSet;
use crate::model::position::{FilePosition, Position};
use crate::model::work::HEARTBEAT;
use crate::net::endpoint::Endpoint;
use crate::source::catalogue::Catalogue;
use crate::source::client::{Connection, Error, Server};

/// A stream that was further behind than this when its connection ended did not see the end.
const MAX_LAG: Duration = HEARTBEAT.saturating_mul(4);
/// After longer than this with no connection, the old primary may have been up without us.
const MAX_ABSENCE: Duration = Duration::from_secs(30);

/// How the stream's last connection ended.
#[derive(Clone, Copy, Default)]
pub struct Parting {
    pub at: Time,
    /// Every change committed before this had been read.
    pub current: Time,
}

impl Parting {
    /// Whether the stream had read to the end of the log, and has been away no longer than `absence`.
    fn saw_the_end(self, absence: Duration) -> bool {
        self.at.since(self.current) <= MAX_LAG && Time::now().since(self.at) <= absence
    }
}

/// `last` is the place in the old primary's log, and `new` is the server that has taken over.
pub async fn may_have_lost(
    last: &Position,
    parting: Parting,
    new: &mut Catalogue,
    replicas: &[Endpoint],
) -> Result<bool, Error> {
    let server = new.server.clone();
    // A group or a cluster shows no commit to readers before a majority has it.
    let group = server.group().and_then(|name| format!("{name}:1").parse::<GtidSet>().ok());
    let is_same_group =
        group.zip(last.gtids.as_ref()).is_some_and(|(it, ours)| it.is_related_to(ours));
    if parting.saw_the_end(MAX_ABSENCE) || is_same_group || server.is_galera() {
        return Ok(false);
    }
    Ok(!has_all_of(&last.server, Intact::HasPlace(&last.at), new, replicas).await?)
}

/// Whether another primary has come and gone unwatched, and may have taken transactions with it.
/// Those that it passed on are in the log of `new`, between `read` and `end`. That shows it even if
/// `new` is the server of `last` again.
pub async fn may_have_lost_between(
    last: &Position,
    (read, end): (&GtidSet, &GtidSet),
    parting: Parting,
    new: &mut Catalogue,
    replicas: &[Endpoint],
) -> Result<bool, Error> {
    let server = new.server.clone();
    if parting.saw_the_end(MAX_LAG) || server.group().is_some() || server.is_galera() {
        return Ok(false);
    }
    let connection = new.connection().await?;
    let mut authors = server.authors_between(connection, read, end).await?;
    authors.retain(|author| **author != *server.id && **author != *last.server);
    if authors.is_empty() || is_replica(&server, connection).await? {
        return Ok(false);
    }
    for author in authors {
        if !has_all_of(&author, Intact::HasOwnAfter(read), new, replicas).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A replica's log is always another server's work. A promotion may leave a stopped channel behind,
/// so such a channel counts only on a server that takes no writes.
async fn is_replica(server: &Server, connection: &mut Connection) -> Result<bool, Error> {
    let is_read_only = server.variable("read_only") != "OFF";
    match server.channels(connection).await {
        // The verdict asks for the grant.
        Err(error) if error.is_denied() => Ok(is_read_only),
        channels => Ok(channels?.iter().any(|channel| channel.is_applying || is_read_only)),
    }
}

/// What an old primary's binlog has, unless the server has been rebuilt.
#[derive(Clone, Copy)]
enum Intact<'a> {
    HasPlace(&'a FilePosition),
    /// The transactions that it made after these.
    HasOwnAfter(&'a GtidSet),
}

/// Whether `new` is shown to have every transaction of the old primary with this `id`. After a
/// switchover that one is often a listed replica, and can say what it had.
async fn has_all_of(
    id: &str,
    intact: Intact<'_>,
    new: &mut Catalogue,
    replicas: &[Endpoint],
) -> Result<bool, Error> {
    let answers = join_all(replicas.iter().map(|it| ask_if_old_primary(it, id, intact))).await;
    let Some(had) = answers.into_iter().find_map(|answer| answer.ok().flatten()) else {
        return Ok(false);
    };
    let known = new.server.clone().known_gtids(new.connection().await?).await?;
    Ok(had.iter().all(|gtids| gtids.shared_with(&known) == *gtids))
}

/// Its transactions, if it is the old primary and has not been rebuilt since.
async fn ask_if_old_primary(
    replica: &Endpoint,
    id: &str,
    intact: Intact<'_>,
) -> Result<Option<Vec<GtidSet>>, Error> {
    let mut connection = Connection::open(replica).await?;
    connection.patience = Duration::from_secs(5);
    let (server, mut had) = (Server::describe(&mut connection).await?, None);
    if *server.id == *id {
        let files = server.log_files(&mut connection).await?;
        let is_intact = match (intact, files.first()) {
            (_, None) => false,
            (Intact::HasPlace(at), _) => {
                files.iter().any(|end| end.file == at.file && end.reached(at))
            }
            (Intact::HasOwnAfter(read), Some(oldest)) => {
                let gone = server.unsendable_gtids(&mut connection, &oldest.file).await?;
                !gone.authors_beyond(read).contains(id)
            }
        };
        if is_intact {
            had = Some(server.known_gtids(&mut connection).await?);
        }
    }
    connection.close().await;
    Ok(had)
}
