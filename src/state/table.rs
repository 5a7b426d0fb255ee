//! The leadership and the checkpoint in one row of a MySQL table, with a second for the tables' definitions.
//!
//! Every write is one conditional UPDATE, so an instance that has lost the leadership changes nothing.
//! The leadership's time is the server's; an instance relies on its own clock only to stop early.

use std::collections::BTreeMap;
use std::time::Instant;

use super::stored::{self, Encoder, Rows};
use super::{Error, Links, Place, StateTable, with_source};
use crate::model::lexer::quote;
use crate::model::table_name::quote_name;
use crate::schedule::Checkpoint;
use crate::source::client;

/// An account with SUPER could write on a replica, and so break its replication.
const IS_WRITABLE: &str = "CONCAT(@@global.read_only) IN ('0', 'OFF')";

pub struct Leadership {
    pub settings: StateTable,
    /// Names this process.
    holder: String,
    /// Of the term that it holds, or last held.
    epoch: u64,
    links: Links,
    encoder: Encoder,
    /// The checksum of the second row, as this process last wrote it.
    tables_crc32: Option<u32>,
}

/// What a write does to the second row, in the same statement.
#[derive(Clone, Copy)]
enum Tables<'a> {
    Untouched,
    /// Nothing is written unless it has this checksum, which its `address` holds.
    Expected(u32),
    Replaced(&'a Rows),
}

#[derive(Clone)]
pub struct Row {
    /// The store's address, while another instance holds the leadership.
    pub leader: Option<String>,
    pub epoch: u64,
    /// Counts every write.
    pub saves: u64,
    /// Empty until a leader has found its first position.
    pub checkpoint: Vec<u8>,
    tables: Vec<u8>,
    /// Another instance has not handed the leadership back, though it may have run out.
    pub has_holder: bool,
    pub server: String,
    is_writable: bool,
}

/// Whether there is no such schema or table.
pub fn is_missing(error: &client::Error) -> bool {
    matches!(error.code(), Some(1049 | 1146))
}

/// The statements that make the schema and the table.
pub fn definition(settings: &StateTable) -> [String; 2] {
    let table = format!(
        "CREATE TABLE IF NOT EXISTS {} (
  name VARCHAR(100) NOT NULL PRIMARY KEY,
  holder VARCHAR(32) NOT NULL,
  address VARCHAR(255) NOT NULL,
  epoch BIGINT UNSIGNED NOT NULL,
  saves BIGINT UNSIGNED NOT NULL,
  expires DATETIME(6) NOT NULL,
  checkpoint LONGTEXT NOT NULL
) ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        settings.table.quoted()
    );
    [format!("CREATE DATABASE IF NOT EXISTS {}", quote_name(&settings.table.schema)), table]
}

impl Leadership {
    pub fn new(settings: StateTable) -> Self {
        Self {
            links: settings.shared_links.clone().unwrap_or_default(),
            settings,
            holder: format!("{:016x}", fastrand::u64(..)),
            epoch: 0,
            encoder: Encoder::default(),
            tables_crc32: None,
        }
    }

    /// `None` if there is no such table or row. It changes nothing.
    pub async fn read(&mut self) -> Result<Option<Row>, Error> {
        let sql = format!(
            "SELECT holder NOT IN ('', '{}'), expires > UTC_TIMESTAMP(6), address, epoch, saves, \
             checkpoint, @@server_id, {IS_WRITABLE}, (SELECT checkpoint FROM {table} other WHERE name = {}) \
             FROM {table} WHERE name = {}",
            self.holder,
            quote(&self.settings.beside("tables")),
            quote(&self.settings.name),
            table = self.settings.table.quoted(),
        );
        let rows = match self.query(&sql).await {
            Err(error) if is_missing(&error) => Vec::new(),
            result => result.map_err(|cause| self.failure(cause))?.0,
        };
        let row = rows.first().map(|row| {
            let is = |index| row.text(index) == "1";
            Ok(Row {
                leader: (is(0) && is(1)).then(|| row.text(2).into()),
                epoch: row.parse(3)?,
                saves: row.parse(4)?,
                checkpoint: row.bytes(5).unwrap_or_default().into(),
                tables: row.bytes(8).unwrap_or_default().into(),
                has_holder: is(0),
                server: row.text(6).into(),
                is_writable: is(7),
            })
        });
        row.transpose().map_err(|cause| self.failure(cause))
    }

    /// The row, from a server that takes writes. What is missing is created.
    pub async fn look(&mut self) -> Result<Row, Error> {
        let mut row = self.read().await?;
        if row.is_none() {
            self.create().await.map_err(|cause| self.failure(cause))?;
            row = self.read().await?;
        }
        if let Some(row) = row.filter(|row| row.is_writable) {
            return Ok(row);
        }
        self.links.close().await;
        Err(self.failure(client::Error::Unreachable("the server is read-only".into())))
    }

    /// The sources that have a row after this one, as in `shop@eu`. For each: whether an instance holds it.
    pub async fn sources(&mut self) -> Result<BTreeMap<String, bool>, Error> {
        let start = with_source(&self.settings.name, Some(""));
        let sql = format!(
            "SELECT name, holder != '' AND expires > UTC_TIMESTAMP(6) FROM {} WHERE LEFT(name, {}) = {}",
            self.settings.table.quoted(),
            start.len(),
            quote(&start)
        );
        let rows = match self.query(&sql).await {
            Err(error) if is_missing(&error) => Vec::new(),
            result => result.map_err(|cause| self.failure(cause))?.0,
        };
        let sources = rows.iter().filter_map(|row| {
            Some((row.text(0).strip_prefix(&start)?.to_owned(), row.text(1) == "1"))
        });
        // The others stand beside a source's row.
        Ok(sources.filter(|(name, _)| !name.contains('#')).collect())
    }

    async fn create(&mut self) -> Result<(), client::Error> {
        let (answer, _) = self.query(&format!("SELECT {IS_WRITABLE}")).await?;
        if answer.first().is_none_or(|row| row.text(0) != "1") {
            return Ok(());
        }
        let insert = self.insertion(&self.settings.name);
        // Each needs more grants than the last, so each is tried only when it must be.
        let ([schema, table], mut undone) = (definition(&self.settings), Vec::new());
        for sql in [insert, table, schema] {
            match self.query(&sql).await {
                Err(error) if is_missing(&error) => undone.push(sql),
                result => {
                    result?;
                    break;
                }
            }
        }
        for sql in undone.iter().rev() {
            self.query(sql).await?;
        }
        Ok(())
    }

    fn insertion(&self, name: &str) -> String {
        let (table, name) = (self.settings.table.quoted(), quote(name));
        format!("INSERT IGNORE INTO {table} VALUES ({name}, '', '', 0, 0, UTC_TIMESTAMP(6), '')")
    }

    /// Whether the account may write the row. It changes nothing.
    pub async fn try_writing(&mut self) -> Result<(), Error> {
        let table = self.settings.table.quoted();
        let insert = format!("EXPLAIN INSERT INTO {table} VALUES ('', '', '', 0, 0, NOW(), '')");
        for sql in [format!("EXPLAIN UPDATE {table} SET saves = 0 WHERE name = ''"), insert] {
            self.query(&sql).await.map_err(|cause| self.failure(cause))?;
        }
        Ok(())
    }

    pub fn decode(&self, row: &Row) -> Result<Option<Checkpoint>, Error> {
        let bytes = Some(&row.checkpoint).filter(|bytes| !bytes.is_empty());
        let decoded = bytes.map(|bytes| stored::decode_rows(bytes, &row.tables)).transpose();
        decoded.map_err(|cause| Error::Unreadable { place: self.place(), cause })
    }

    /// Takes the leadership if the row is still as it was seen, and says until when it surely holds.
    /// The new term comes after the row's, and after the one with epoch `after`.
    pub async fn take(
        &mut self,
        row: &Row,
        after: u64,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Option<Instant>, Error> {
        self.epoch = row.epoch.max(after) + 1;
        let condition = format!("own.epoch = {} AND own.saves = {}", row.epoch, row.saves);
        // The row was seen on a server that takes writes.
        let insert = self.insertion(&self.settings.beside("tables"));
        self.query(&insert).await.map_err(|cause| self.failure(cause))?;
        self.tables_crc32 = None;
        self.write_checkpoint(&condition, true, checkpoint).await
    }

    /// For a row that nobody leads by: writes `text`, if the row is still as it was seen.
    pub(super) async fn replace(&mut self, row: &Row, text: &str) -> Result<bool, Error> {
        Ok(self
            .write(&format!("own.saves = {}", row.saves), false, Some(text), Tables::Untouched)
            .await?
            .is_some())
    }

    /// Saves the checkpoint, and keeps the leadership or hands it back.
    pub async fn save(
        &mut self,
        checkpoint: Option<&Checkpoint>,
        keeps: bool,
    ) -> Result<Instant, Error> {
        let condition = format!("own.holder = '{}' AND own.epoch = {}", self.holder, self.epoch);
        if let Some(until) = self.write_checkpoint(&condition, keeps, checkpoint).await? {
            return Ok(until);
        }
        // A server that is read-only says nothing of who leads.
        let row = self.look().await?;
        // A successor has a later epoch. So a failover has taken the row back in time, and only
        // this instance may know what the new primary has lost.
        if keeps && row.epoch <= self.epoch {
            let epoch = self.epoch;
            let taken = self.take(&row, epoch, checkpoint).await;
            return taken?.ok_or_else(|| {
                self.epoch = epoch;
                self.failure(client::Error::Unreachable("another instance is writing it".into()))
            });
        }
        Err(Error::Deposed)
    }

    async fn write_checkpoint(
        &mut self,
        condition: &str,
        holds: bool,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Option<Instant>, Error> {
        let Some(rows) = checkpoint.map(|it| self.encoder.encode_rows(it)) else {
            return self.write(condition, holds, None, Tables::Untouched).await;
        };
        // A failover may have taken the second row back in time, so it is never taken on trust.
        if self.tables_crc32.replace(rows.tables_crc32) == Some(rows.tables_crc32)
            && let Some(until) = self
                .write(condition, holds, Some(&rows.main), Tables::Expected(rows.tables_crc32))
                .await?
        {
            return Ok(Some(until));
        }
        self.write(condition, holds, Some(&rows.main), Tables::Replaced(&rows)).await
    }

    async fn write(
        &mut self,
        condition: &str,
        holds: bool,
        text: Option<&str>,
        tables: Tables<'_>,
    ) -> Result<Option<Instant>, Error> {
        let StateTable { table, name, term, advertise, .. } = &self.settings;
        let table = table.quoted();
        let join = format!(
            "JOIN {table} other ON other.name = {}",
            quote(&self.settings.beside("tables"))
        );
        let (join, more) = match tables {
            Tables::Untouched => Default::default(),
            Tables::Expected(crc32) => {
                (format!("{join} AND other.address = '{crc32}'"), String::new())
            }
            Tables::Replaced(Rows { tables, tables_crc32, .. }) => (
                join,
                format!(", other.address = '{tables_crc32}', other.checkpoint = {}", quote(tables)),
            ),
        };
        // In statement format a replica runs this again. It gets the variable's value with it, but
        // would read its own `read_only`.
        let sql = format!(
            "SET @is_writable = {IS_WRITABLE}; UPDATE {table} own {join} SET own.holder = '{}', own.address = {}, \
             own.epoch = {}, own.saves = own.saves + 1, own.expires = UTC_TIMESTAMP(6) + INTERVAL {} MICROSECOND, \
             own.checkpoint = {}{more} WHERE own.name = {} AND {condition} AND @is_writable",
            if holds { &self.holder } else { "" },
            quote(advertise),
            self.epoch,
            if holds { term.as_micros() } else { 0 },
            text.map_or("own.checkpoint".into(), quote),
            quote(name),
        );
        // From before the server reads its clock, and a little less for one that runs faster.
        let until = Instant::now() + term.mul_f64(0.98);
        let (_, changed) = self.query(&sql).await.map_err(|cause| self.failure(cause))?;
        Ok((changed > 0).then_some(until))
    }

    async fn query(&mut self, sql: &str) -> Result<(Vec<client::Row>, u64), client::Error> {
        self.links.query(&self.settings.endpoint, sql, self.settings.term).await
    }

    pub async fn close(&mut self) {
        self.links.close().await;
    }

    pub(super) fn place(&self) -> String {
        Place::Row(self.settings.clone().into()).to_string()
    }

    fn failure(&self, cause: client::Error) -> Error {
        Error::Table { place: self.place(), cause }
    }
}
