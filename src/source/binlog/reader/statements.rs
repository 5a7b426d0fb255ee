//! What a logged statement means for the transaction and for the rules.

use tracing::warn;

use super::{Interruption, Reader};
use crate::model::lexer::Mode;
use crate::model::reason::Reason;
use crate::source::binlog::event::Query;
use crate::source::binlog::gather::Gather;
use crate::source::binlog::schema::Affected;
use crate::source::binlog::statement::{self, Statement};
use crate::source::client::Error;

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
/// For transactional tables, or for all.
const STRICT: u64 = 1 << 21 | 1 << 22;

impl Reader {
    pub(super) fn hear_begin(&mut self, xa: bool) {
        (self.transaction.open, self.transaction.begun) = (true, true);
        self.transaction.held = xa.then(Gather::default);
    }

    pub(super) async fn query(&mut self, query: &Query<'_>) -> Result<(), Interruption> {
        let statement = self.parse(query).await?;
        if !matches!(statement, Statement::Begin { .. } | Statement::End | Statement::Harmless) {
            self.occasion(statement::kind(&query.text), statement.tables().into());
        }
        let affected = match statement {
            Statement::Begin { xa } => {
                self.hear_begin(xa);
                return Ok(());
            }
            Statement::End => {
                self.transaction.begun = false;
                Affected::new()
            }
            Statement::XaEnd { xid, commits } => {
                while commits && let Some(batch) = self.prepared.take_batch(&xid) {
                    self.release(batch);
                    self.flush().await?;
                }
                self.transaction.begun = false;
                match (self.prepared.finish(&xid), commits) {
                    (None, true) => self.schema.everything(Reason::Xa),
                    (work, _) => {
                        self.transaction.held = work.filter(|_| commits);
                        Affected::new()
                    }
                }
            }
            Statement::Define(_) if self.transaction.has_no_effect => Affected::new(),
            Statement::Define(ddl) => {
                let is_strict = query.settings().0 & STRICT != 0;
                self.schema.define(ddl, is_strict, &self.tracker.cursor).await?
            }
            Statement::Write { tables, calls_function } => {
                self.schema.write(tables, calls_function, &self.tracker.cursor).await?
            }
            Statement::Harmless => Affected::new(),
            Statement::Unrecognised => {
                warn!(at = %self.tracker.cursor, "a statement is not understood, so it may have changed any table");
                self.schema.distrust(Reason::Statement, &self.tracker.cursor).await?
            }
        };
        self.affect(affected);
        if !self.transaction.begun {
            self.commit();
        }
        Ok(())
    }

    async fn parse(&mut self, query: &Query<'_>) -> Result<Statement, Error> {
        let catalogue = &mut self.schema.survey.catalogue;
        let (sql_mode, collation) = query.settings();
        let mode = Mode {
            ansi_quotes: sql_mode & ANSI_QUOTES != 0,
            no_backslash_escapes: sql_mode & NO_BACKSLASH_ESCAPES != 0,
            mariadb: catalogue.server.is_mariadb(),
        };
        let name = collation
            .and_then(|id| catalogue.collation_name(id))
            .filter(|name| !name.starts_with("utf8") && *name != "binary");
        let (ignores_case, schema) =
            (catalogue.server.ignores_case(), String::from_utf8_lossy(query.schema));
        let text = match name.filter(|_| !query.text.is_ascii()).map(str::to_owned) {
            // In Shift JIS and others, a character's second byte can be a backslash or a backtick.
            Some(name) => {
                let collation = catalogue.collation(&name).await?;
                catalogue.hang_up().await;
                let Some(text) = collation.charset.decode(&query.text) else {
                    return Ok(Statement::Unrecognised);
                };
                text
            }
            None => query.text.as_ref().into(),
        };
        Ok(statement::parse(&String::from_utf8_lossy(&text), mode, &schema, ignores_case))
    }
}
