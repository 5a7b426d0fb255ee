//! What a server is, how it is set, and what its binlog holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use super::{Connection, Error, Row};
use crate::base::time::{Offset, Time};
use crate::model::dialect::Dialect;
use crate::model::gtid::GtidSet;
use crate::model::lexer::quote;
use crate::model::position::FilePosition;

#[derive(Debug)]
pub struct Server {
    pub dialect: Dialect,
    /// MySQL's `server_uuid` or MariaDB's `server_id`.
    pub id: Arc<str>,
    variables: BTreeMap<String, String>,
}

const VARIABLES: &str = "'version', 'server_id', 'server_uuid', 'log_bin', 'gtid_mode', 'binlog_format', \
    'binlog_row_image', 'binlog_row_metadata', 'lower_case_table_names', 'log_slave_updates', \
    'log_replica_updates', 'wsrep_on', 'binlog_expire_logs_seconds', 'expire_logs_days', 'basedir', \
    'innodb_native_foreign_keys', 'binlog_checksum', 'aurora_server_id', 'read_only', 'sync_binlog', \
    'innodb_flush_log_at_trx_commit', 'group_replication_group_name', 'hostname', 'port', \
    'gtid_domain_id', 'time_zone', 'system_time_zone'";

pub(super) async fn variables(
    connection: &mut Connection,
    condition: &str,
) -> Result<BTreeMap<String, String>, Error> {
    let rows = connection.rows(&format!("SHOW GLOBAL VARIABLES {condition}")).await?;
    Ok(rows.iter().map(|row| (row.text(0).into(), row.text(1).into())).collect())
}

impl Server {
    pub async fn describe(connection: &mut Connection) -> Result<Self, Error> {
        let variables =
            variables(connection, &format!("WHERE Variable_name IN ({VARIABLES})")).await?;
        let mut server = Self { dialect: Dialect::Mysql, id: "".into(), variables };
        // Its `version` can be set to anything, for clients that expect MySQL. MySQL lacks this one.
        if server.variables.contains_key("gtid_domain_id") {
            server.dialect = Dialect::Mariadb;
        } else if server.version() < [8, 0, 0] {
            server.dialect = Dialect::Mysql57;
        }
        server.id =
            server.variable(if server.is_mariadb() { "server_id" } else { "server_uuid" }).into();
        Ok(server)
    }

    /// Empty if this server has no such variable.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn version(&self) -> [u32; 3] {
        let mut numbers =
            self.variable("version").split(['.', '-']).map(|part| part.parse().unwrap_or(0));
        [(); 3].map(|()| numbers.next().unwrap_or(0))
    }

    /// Tells apart servers that share an id, as Aurora's instances do and Galera's nodes may.
    pub fn machine(&self) -> String {
        let parts = ["aurora_server_id", "hostname", "port"].map(|name| self.variable(name));
        format!("{} {}", self.id, parts.join(" "))
    }

    pub fn is_mariadb(&self) -> bool {
        self.dialect == Dialect::Mariadb
    }

    pub fn has_gtids(&self) -> bool {
        self.is_mariadb() || self.variable("gtid_mode") == "ON"
    }

    pub fn ignores_case(&self) -> bool {
        self.variable("lower_case_table_names") != "0"
    }

    /// The variable that limits how long binlogs are kept, and that limit.
    pub fn expiry(&self) -> Option<(&'static str, Duration)> {
        let settings = [("binlog_expire_logs_seconds", 1.0), ("expire_logs_days", 86_400.0)];
        settings.into_iter().find_map(|(setting, unit)| {
            let value = self.variable(setting).parse::<f64>().ok().filter(|&value| value > 0.0)?;
            Some((setting, Duration::try_from_secs_f64(unit * value).ok()?))
        })
    }

    pub fn is_rds(&self) -> bool {
        self.variable("basedir").starts_with("/rdsdbbin")
    }

    /// RDS goes by this, whatever the usual variables say. Any other server refuses the question.
    pub async fn rds_retention(&self, connection: &mut Connection) -> Result<Duration, Error> {
        let sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
        let hours = connection.rows(sql).await?.first().and_then(|row| row.parse::<u32>(0).ok());
        Ok(Duration::from_secs(3600) * hours.unwrap_or(0))
    }

    /// The file, offset and filters of the binlog.
    pub async fn log_status(&self, connection: &mut Connection) -> Result<Row, Error> {
        let renamed = !self.is_mariadb() && self.version() >= [8, 2, 0];
        let rows = connection
            .rows(if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
            .await?;
        let off = "log_bin is OFF; restart the server with log_bin and a server_id set";
        rows.into_iter().next().ok_or_else(|| Error::Unusable(off.into()))
    }

    pub async fn log_end(&self, connection: &mut Connection) -> Result<FilePosition, Error> {
        let status = self.log_status(connection).await?;
        Ok(FilePosition::new(&status.text(0), status.parse(1)?))
    }

    /// The end of the binlog, with the transactions up to it that are committed.
    pub async fn log_end_with_gtids(
        &self,
        connection: &mut Connection,
    ) -> Result<(FilePosition, Option<GtidSet>), Error> {
        // Read first, so that a commit in between is read again rather than lost.
        let mut gtids = None;
        if self.has_gtids() {
            let name = if self.is_mariadb() { "gtid_binlog_pos" } else { "gtid_executed" };
            gtids = Some(connection.row(&format!("SELECT @@global.{name}")).await?.parse(0)?);
        }
        Ok((self.log_end(connection).await?, gtids))
    }

    /// The end of each binlog file, oldest first.
    pub async fn log_files(&self, connection: &mut Connection) -> Result<Vec<FilePosition>, Error> {
        let rows = connection.rows("SHOW BINARY LOGS").await?;
        rows.iter().map(|row| Ok(FilePosition::new(&row.text(0), row.parse(1)?))).collect()
    }

    /// The transactions that this server has but cannot send. `oldest` is its first binlog file.
    pub async fn unsendable_gtids(
        &self,
        connection: &mut Connection,
        oldest: &str,
    ) -> Result<GtidSet, Error> {
        let mut unsendable = self.gtids_in_no_file(connection).await?;
        if self.is_mariadb() {
            let sql = format!("SELECT BINLOG_GTID_POS({}, 4)", quote(oldest));
            unsendable.extend(&connection.row(&sql).await?.parse(0)?);
        }
        Ok(unsendable)
    }

    /// What it has applied without logging it. MySQL adds what was in files that it has removed.
    pub async fn gtids_in_no_file(&self, connection: &mut Connection) -> Result<GtidSet, Error> {
        if !self.is_mariadb() {
            return connection.row("SELECT @@global.gtid_purged").await?.parse(0);
        }
        // Read first, since a transaction is logged before it counts as applied.
        let applied = mariadb_gtids(connection, "gtid_slave_pos").await?;
        let (logged, mut unlogged) =
            (mariadb_gtids(connection, "gtid_binlog_state").await?, GtidSet::default());
        let is_unlogged = |gtid: &&GtidSet| gtid.shared_with(&logged) != **gtid;
        applied.iter().filter(is_unlogged).for_each(|gtid| unlogged.extend(gtid));
        Ok(unlogged)
    }

    /// Every transaction that this server has, for `GtidSet::shared_with`.
    pub async fn known_gtids(&self, connection: &mut Connection) -> Result<Vec<GtidSet>, Error> {
        if !self.is_mariadb() {
            return Ok(vec![connection.row("SELECT @@global.gtid_executed").await?.parse(0)?]);
        }
        Ok([
            mariadb_gtids(connection, "gtid_binlog_state").await?,
            mariadb_gtids(connection, "gtid_slave_pos").await?,
        ]
        .concat())
    }

    /// The servers that made the transactions after `read` in its binlog, which ends with `end`.
    pub async fn authors_between(
        &self,
        connection: &mut Connection,
        read: &GtidSet,
        end: &GtidSet,
    ) -> Result<BTreeSet<String>, Error> {
        if !self.is_mariadb() {
            return Ok(end.authors_beyond(read));
        }
        // MariaDB's position names only the last server of each domain.
        let each = mariadb_gtids(connection, "gtid_binlog_state").await?;
        Ok(each
            .iter()
            .filter(|it| end.contains(it))
            .flat_map(|it| it.authors_beyond(read))
            .collect())
    }
}

/// One set for each GTID in a variable, which may list several of one domain.
async fn mariadb_gtids(connection: &mut Connection, variable: &str) -> Result<Vec<GtidSet>, Error> {
    let row = connection.row(&format!("SELECT @@global.{variable}")).await?;
    row.text(0).split(',').map(|gtid| gtid.parse().map_err(|_| Error::unexpected("GTID"))).collect()
}

/// How far the source's clock is ahead of ours, in microseconds.
#[derive(Clone, Debug, Default)]
pub struct Skew(Arc<AtomicI64>);

impl Skew {
    pub async fn measure(&self, connection: &mut Connection) -> Result<(), Error> {
        let before = Time::now();
        let sql = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
        let theirs: u64 = connection.row(sql).await?.parse(0)?;
        // Their clock was read at some moment of the round trip. A slow trip proves little, so
        // move the estimate only as far as this one requires.
        let [least, most] = [Time::now(), before].map(|ours| theirs.wrapping_sub(ours.0) as i64);
        self.0.store(self.0.load(Ordering::Relaxed).clamp(least, most), Ordering::Relaxed);
        Ok(())
    }

    pub fn offset(&self) -> Offset {
        Offset(self.0.load(Ordering::Relaxed))
    }

    /// One of the source's times, on our clock.
    pub fn local(&self, theirs: Time) -> Time {
        self.offset().to_own(theirs)
    }
}
