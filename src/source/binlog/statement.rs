//! Says what a logged statement does, and to which tables.
//!
//! A statement that is not understood is `Unrecognised`, never `Harmless`.

mod ddl;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::model::lexer::{Lexer, Mode, Token};
use crate::model::reason::Reason;
use crate::model::table::Edit;
use crate::model::table_name::TableName;

/// The server joins at most 61 tables, but aliases and subqueries are counted here too.
const MAX_WRITTEN_TABLES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Statement {
    Begin {
        xa: bool,
    },
    /// A rollback is logged only when it leaves changes behind, so it ends as a commit does.
    End,
    XaEnd {
        xid: String,
        commits: bool,
    },
    Define(Ddl),
    /// DML in statement format. `tables` may name more than it writes.
    Write {
        tables: BTreeSet<TableName>,
        calls_function: bool,
    },
    Harmless,
    Unrecognised,
}

#[derive(Debug, Default, PartialEq)]
pub struct Ddl {
    /// Names whose columns may be different from here on.
    pub reshaped: Vec<TableName>,
    /// Names whose rows have changed without being logged.
    pub emptied: Vec<(TableName, Reason)>,
    /// Names that now stand for a table that had another.
    pub renamed_to: Vec<TableName>,
    /// Names that an online schema change has given to its copy of their table.
    pub cut_overs: Vec<TableName>,
    pub edit: Option<Box<Edit>>,
    pub dropped_schema: Option<String>,
    /// Its query calls a function, which can write to any table.
    pub calls_function: bool,
    /// A trigger or view, through which earlier statements may have written, is gone.
    pub drops_indirection: bool,
}

const HARMLESS_VERBS: [&str; 19] = [
    "SAVEPOINT",
    "RELEASE",
    "ROLLBACK TO",
    "XA END",
    "GRANT",
    "REVOKE",
    "FLUSH",
    "OPTIMIZE",
    "REPAIR",
    "CHECK",
    "INSTALL",
    "UNINSTALL",
    "RENAME USER",
    "SET PASSWORD",
    "SET DEFAULT ROLE",
    "SET ROLE",
    "CACHE INDEX",
    "LOAD INDEX",
    "ROLLBACK WORK TO",
];

/// Words before a parenthesis that are not stored functions. One that is missing only widens a purge.
const BUILT_IN: &str = "abs all and any as avg between bit_xor by case cast char char_length coalesce concat \
    concat_ws conv convert count crc32 curdate current_timestamp date date_add date_format date_sub decimal distinct else \
    exists floor from from_unixtime greatest hex if ifnull in index interval isnull join json_array json_extract \
    json_object json_remove json_set key least left length like lower lpad max md5 min mod name_const not now nullif \
    on or partition rand replace right round row select set sha1 sha2 substr substring sum then trim unhex union \
    unix_timestamp upper using utc_timestamp uuid value values when where";

pub fn parse(text: &str, mode: Mode, schema: &str, ignores_case: bool) -> Statement {
    let mut parser = Parser { tokens: Lexer::new(text, mode), schema, ignores_case };
    parser.statement().unwrap_or(Statement::Unrecognised)
}

/// What a log may say of a statement, whose text can hold rows' values.
pub fn kind(text: &[u8]) -> &'static str {
    const KINDS: [&str; 17] = [
        "ALTER TABLE",
        "CREATE TABLE",
        "DROP TABLE",
        "RENAME TABLE",
        "DROP DATABASE",
        "DROP SCHEMA",
        "TRUNCATE",
        "ALTER",
        "CREATE",
        "DROP",
        "INSERT",
        "REPLACE",
        "UPDATE",
        "DELETE",
        "LOAD",
        "SELECT",
        "XA COMMIT",
    ];
    let start = String::from_utf8_lossy(&text[..text.len().min(4096)]);
    let mut tokens = Lexer::new(&start, Mode::default());
    KINDS.into_iter().find(|kind| tokens.accept(kind)).unwrap_or("a statement")
}

impl Statement {
    /// The first few that it names, with commas between them.
    pub fn tables(&self) -> String {
        let names: BTreeSet<_> = match self {
            Self::Define(ddl) => {
                ddl.reshaped.iter().chain(ddl.emptied.iter().map(|it| &it.0)).collect()
            }
            Self::Write { tables, .. } => tables.iter().collect(),
            _ => BTreeSet::new(),
        };
        let schema = if let Self::Define(ddl) = self { ddl.dropped_schema.clone() } else { None };
        Vec::from_iter(names.iter().take(5).map(ToString::to_string).chain(schema)).join(", ")
    }
}

struct Parser<'a> {
    tokens: Lexer<'a>,
    schema: &'a str,
    ignores_case: bool,
}

impl Parser<'_> {
    fn statement(&mut self) -> Option<Statement> {
        while self.tokens.accept("SET STATEMENT") {
            self.skip_to(&["FOR"])?;
        }
        // MariaDB's ANALYZE also runs an UPDATE or DELETE.
        if self.tokens.accept("ANALYZE") {
            if self.tokens.accept_any(&["TABLE", "TABLES", "LOCAL", "NO_WRITE_TO_BINLOG"]) {
                return Some(Statement::Harmless);
            }
            self.tokens.accept_any(&["FORMAT = JSON", "FORMAT = TRADITIONAL"]);
        }
        // The server writes a comment in place of an event that it may not send.
        if self.tokens.peek().is_none() || self.tokens.accept_any(&HARMLESS_VERBS) {
            return Some(Statement::Harmless);
        }
        let Token::Word(verb) = self.tokens.next()? else { return None };
        match verb.to_ascii_uppercase().as_str() {
            "BEGIN" => Some(Statement::Begin { xa: false }),
            "COMMIT" | "ROLLBACK" => Some(Statement::End),
            "XA" => self.xa(),
            "INSERT" | "REPLACE" => {
                while self.tokens.accept_any(&[
                    "LOW_PRIORITY",
                    "HIGH_PRIORITY",
                    "DELAYED",
                    "IGNORE",
                    "INTO",
                ]) {}
                self.write_to_one()
            }
            "LOAD" => self.skip_to(&["TABLE"]).and_then(|_| self.write_to_one()),
            "UPDATE" => self.write_to_many("SET"),
            "DELETE" => self.write_to_many("WHERE"),
            "WITH" => match self.skip_to(&["UPDATE", "DELETE"])? {
                "UPDATE" => self.write_to_many("SET"),
                _ => self.write_to_many("WHERE"),
            },
            "TRUNCATE" => {
                self.tokens.accept("TABLE");
                Some(Statement::Define(Ddl {
                    emptied: vec![(self.table()?, Reason::Truncate)],
                    ..Ddl::default()
                }))
            }
            "RENAME" => self.rename().map(Statement::Define),
            verb @ ("CREATE" | "ALTER" | "DROP") => self.definition(verb),
            _ => None,
        }
    }

    fn table(&mut self) -> Option<TableName> {
        Some(TableName::take(&mut self.tokens, self.schema)?.folded(self.ignores_case))
    }

    /// Goes past the first of `words` that is outside parentheses, and returns it.
    fn skip_to<'w>(&mut self, words: &[&'w str]) -> Option<&'w str> {
        let mut depth = 0;
        self.tokens.find_map(|token| {
            depth += i64::from(token.is("(")) - i64::from(token.is(")"));
            words.iter().copied().find(|word| depth == 0 && token.is(word))
        })
    }

    /// The server rewrites these, always as `X'..',X'..',1`.
    fn xa(&mut self) -> Option<Statement> {
        if self.tokens.accept("START") {
            return Some(Statement::Begin { xa: true });
        }
        let commits = self.skip_to(&["COMMIT", "ROLLBACK"])? == "COMMIT";
        let tokens: Vec<_> = self.tokens.by_ref().take(8).collect();
        let [_, Token::Text(global), _, _, Token::Text(branch), _, Token::Word(format)] =
            tokens.as_slice()
        else {
            return None;
        };
        // The prepare event has only 32 bits of the format.
        let format = format.parse::<u64>().ok()? as u32;
        Some(Statement::XaEnd {
            xid: format!("{global},{branch},{format}").to_lowercase(),
            commits,
        })
    }

    fn write_to_one(&mut self) -> Option<Statement> {
        let tables = [self.table()?].into();
        Some(Statement::Write { tables, calls_function: calls_function(self.tokens.clone())? })
    }

    /// Takes every name, up to the keyword `end`, that stands where a table could.
    fn write_to_many(&mut self, end: &str) -> Option<Statement> {
        const BEFORE_TABLE: [&str; 11] = [
            "LOW_PRIORITY",
            "QUICK",
            "IGNORE",
            "HISTORY FROM",
            "FROM",
            "USING",
            "JOIN",
            "STRAIGHT_JOIN",
            "OJ",
            ",",
            "(",
        ];
        let calls_function = calls_function(self.tokens.clone())?;
        let (mut tables, mut depth, mut expected) = (BTreeSet::new(), 0, true);
        while self.tokens.peek().is_some() && !(depth == 0 && self.tokens.sees(end)) {
            depth += i64::from(self.tokens.sees("(")) - i64::from(self.tokens.sees(")"));
            if self.tokens.accept_any(&BEFORE_TABLE) {
                expected = true;
            } else if let Some(table) =
                std::mem::take(&mut expected).then(|| self.table()).flatten()
            {
                tables.insert(table);
            } else {
                // After a dot, even SET is a name.
                self.tokens.accept(".");
                self.tokens.next();
            }
            if tables.len() > MAX_WRITTEN_TABLES {
                return None;
            }
        }
        (!tables.is_empty()).then_some(Statement::Write { tables, calls_function })
    }
}

/// Whether a stored function, which can write to any table, may be called. `None` if a quote never
/// ends, since the text was then split wrongly.
fn calls_function(mut tokens: Lexer<'_>) -> Option<bool> {
    let (mut calls, mut qualified) = (false, false);
    while let Some(token) = tokens.next() {
        if token == Token::Unclosed {
            return None;
        }
        if token.name().is_some() && tokens.sees("(") {
            calls |= qualified || !BUILT_IN.split(' ').any(|word| token.is(word));
        }
        qualified = token.is(".");
    }
    Some(calls)
}
