//! A rule's `lookup`: a query whose result gives the columns that the changed row lacks.
//!
//! A row's values reach the server only as bound parameters.

use std::time::Duration;

pub use super::anatomy::{Anatomy, Joined};
use super::parse::Names;
use super::section::RuleSection;
use crate::base::mistake::Mistake;
use crate::model::column::Kind;
use crate::model::lexer::{Lexer, Mode, Token};
use crate::model::lookup::{Image, Parameter, Query};
use crate::model::value::{Cell, INEXACT, Missing, Value, address_text};

const MAX_LENGTH: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub struct Lookup {
    pub query: Query,
    /// For each parameter, an index into the rule's `used` columns.
    pub parameters: Vec<usize>,
    pub anatomy: Anatomy,
}

impl Lookup {
    pub(super) fn new(section: &RuleSection, names: &mut Names) -> Result<Option<Self>, Mistake> {
        let (timeout, rows) = (section.lookup_timeout, section.lookup_rows);
        let Some(text) = &section.lookup else {
            let problem = "it is missing, and `lookup_timeout` and `lookup_rows` only limit it";
            return match timeout.is_some() || rows.is_some() {
                true => Err(Mistake::new("lookup", problem, "add it, or remove those")),
                false => Ok(None),
            };
        };
        let timeout = timeout.unwrap_or(Duration::from_secs(5));
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&timeout) {
            let fix = "write from \"1ms\" to \"1h\"";
            return Err(Mistake::new("lookup_timeout", "it is out of range", fix));
        }
        if rows == Some(0) {
            return Err(Mistake::new("lookup_rows", "no row would do", "write 1 or more"));
        }
        let query = Query { sql: String::new(), timeout, rows: rows.unwrap_or(10_000) };
        let mut lookup = Self { query, parameters: Vec::new(), anatomy: Anatomy::default() };
        lookup.read(text, names).map_err(|problem| {
            let fix = "write one SELECT, with :column wherever it needs a value of the changed row";
            Mistake::new("lookup", problem, fix)
        })?;
        Ok(Some(lookup))
    }

    /// Puts a `?` in the place of each `:column`.
    fn read(&mut self, text: &str, names: &mut Names) -> Result<(), String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes"));
        }
        let text = text.trim().trim_end_matches(';');
        let (mut tokens, mut copied) = (Lexer::new(text, Mode::default()), 0);
        if !["select", "with", "("].iter().any(|start| tokens.sees(start)) {
            return Err("it does not start with SELECT".into());
        }
        loop {
            let start = tokens.offset();
            let Some(token) = tokens.next() else { break };
            if token == Token::Unclosed {
                return Err("a quote or a comment is never closed".into());
            }
            if let Some(word) = [";", "?", "into"].iter().find(|word| token.is(word)) {
                return Err(format!("it may not hold `{word}`"));
            }
            let length = match tokens.peek() {
                _ if !token.is(":") || tokens.offset() != start + 1 => continue,
                Some(Token::Word(name)) => name.len(),
                Some(Token::Name(name)) => name.len() + name.matches('`').count() + 2,
                _ => continue,
            };
            self.parameters.extend(tokens.accept_name().map(|name| names.column(&name)));
            self.query.sql.extend([&text[copied..start], "?"]);
            copied = start + 1 + length;
        }
        self.query.sql += &text[copied..];
        self.anatomy = Anatomy::of(&self.query.sql);
        Ok(())
    }

    /// Those that the query names before a table.
    pub fn schemas(&self) -> impl Iterator<Item = &String> {
        self.anatomy.tables.iter().map(|it| &it.name.schema).filter(|schema| !schema.is_empty())
    }

    pub fn query_for<'a>(&'a self, image: &'a Image) -> &'a Query {
        image.former_row.as_ref().map_or(&self.query, |row| &row.query)
    }

    pub fn bind(&self, image: &Image) -> Result<Vec<Parameter>, Missing> {
        let own = self
            .parameters
            .iter()
            .map(|&column| parameter(&image.cells[column], image.shape.kinds[column].as_ref()));
        let mut parameters = own.collect::<Result<Vec<_>, _>>()?;
        if let Some(row) = &image.former_row {
            parameters.splice(row.place..row.place, row.values.iter().cloned());
        }
        Ok(parameters)
    }
}

pub fn parameter(cell: &Cell<'_>, kind: Option<&Kind>) -> Result<Parameter, Missing> {
    let value = match cell {
        Ok(value) => value,
        Err(Missing::Null) => return Ok(Parameter::Null),
        Err(unknown) => return Err(*unknown),
    };
    Ok(match (value, kind) {
        (Value::Integer(number), _) => Parameter::Integer(*number),
        (Value::Real(number), _) => Parameter::Real(*number),
        (Value::Instant(microseconds), _) => Parameter::Instant(*microseconds),
        (Value::Json(document), _) => Parameter::Bytes(document.text().into()),
        (Value::Bytes(bytes), Some(Kind::Text(collation))) => {
            Parameter::Bytes(collation.charset.decode(bytes).ok_or(INEXACT)?.into())
        }
        (Value::Bytes(bytes), Some(Kind::Address(address))) => {
            Parameter::Bytes(address_text(*address, bytes).ok_or(INEXACT)?.into())
        }
        (Value::Bytes(bytes), _) => Parameter::Bytes(bytes.to_vec()),
    })
}
