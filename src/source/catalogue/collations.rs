//! Has the server convert every character once, and keeps the answers as tables.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::model::collation::{CaseTable, Charset, CodeTable, Collation, charset_of, has_case};
use crate::model::lexer::quote;
use crate::model::table::DefaultCollations;
use crate::source::client::{Connection, Error, Row, Server};

/// What one server has taught us so far.
#[derive(Default)]
pub struct Collations {
    pub defaults: DefaultCollations,
    names: HashMap<u64, String>,
    charsets: HashMap<String, Charset>,
    collations: HashMap<String, Arc<Collation>>,
}

impl Collations {
    pub async fn list(connection: &mut Connection, server: &Server) -> Result<Self, Error> {
        // Since 10.10, some of MariaDB's collations have an id for each character set. Its `version`
        // may be made up, so only the column's absence tells an older one.
        let by_charset = "SELECT ID, FULL_COLLATION_NAME FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY";
        let plain = "SELECT ID, COLLATION_NAME FROM information_schema.COLLATIONS";
        let rows = match connection.rows(if server.is_mariadb() { by_charset } else { plain }).await
        {
            Err(error) if error.code() == Some(1054) => connection.rows(plain).await?,
            result => result?,
        };
        let names = rows.iter().map(|row| Ok((row.parse(0)?, row.text(1).into())));
        let names = names.collect::<Result<_, Error>>()?;
        let sql = "SELECT CHARACTER_SET_NAME, DEFAULT_COLLATE_NAME FROM information_schema.CHARACTER_SETS";
        let defaults = connection.rows(sql).await?;
        let defaults =
            defaults.iter().map(|row| (row.text(0).into(), row.text(1).into())).collect();
        Ok(Self { defaults, names, ..Self::default() })
    }

    /// The collation that events refer to by `id`.
    pub fn name(&self, id: u64) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
    }

    pub fn known(&self, name: &str) -> Option<Arc<Collation>> {
        self.collations.get(name).cloned()
    }

    pub async fn learn(
        &mut self,
        connection: &mut Connection,
        name: &str,
    ) -> Result<Arc<Collation>, Error> {
        // The name becomes part of a query.
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Error::unexpected("collation name"));
        }
        let charset_name = charset_of(name);
        let charset = match Charset::unicode(charset_name)
            .or_else(|| self.charsets.get(charset_name).cloned())
        {
            Some(charset) => charset,
            None => Charset::Table(Arc::new(code_table(connection, charset_name).await?)),
        };
        let (cases, differs_in_digest) = case_table(connection, name, &charset).await?;
        self.charsets.insert(charset_name.into(), charset.clone());
        let collation = Arc::new(Collation {
            name: name.into(),
            charset,
            cases: Some(cases),
            differs_in_digest,
        });
        self.collations.insert(name.into(), collation.clone());
        Ok(collation)
    }
}

/// A derived table whose column `n` holds `values`.
pub fn table_of(values: impl Iterator<Item = String>) -> String {
    format!(
        "(SELECT {})",
        values.map(|value| format!("{value} n")).collect::<Vec<_>>().join(" UNION ALL SELECT ")
    )
}

fn single_char(row: &Row, index: usize) -> Option<char> {
    let mut characters = std::str::from_utf8(row.bytes(index)?).ok()?.chars();
    characters.next().filter(|_| characters.next().is_none())
}

async fn code_table(connection: &mut Connection, charset: &str) -> Result<CodeTable, Error> {
    let sql = format!(
        "SELECT MAXLEN FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME = {}",
        quote(charset)
    );
    let longest = connection.row(&sql).await?.parse(0)?;
    let mut shapes: Vec<&[RangeInclusive<u8>]> = vec![&[0..=0xff]];
    match longest {
        1 => {}
        2 => shapes.push(&[0x81..=0xfe, 0x40..=0xfe]),
        3 => shapes
            .extend([&[0x81..=0xfe, 0x40..=0xfe][..], &[0x8f..=0x8f, 0xa1..=0xfe, 0xa1..=0xfe]]),
        _ => shapes.extend([
            &[0x81..=0xfe, 0x40..=0xfe][..],
            &[0x81..=0x84, 0x30..=0x39, 0x81..=0xfe, 0x30..=0x39],
        ]),
    }

    let mut table = CodeTable { longest, ..CodeTable::default() };
    for shape in shapes {
        let joined: Vec<_> = (shape.iter().enumerate())
            .map(|(index, bytes)| {
                format!("{} b{index}", table_of(bytes.clone().map(|byte| byte.to_string())))
            })
            .collect();
        let code = (1..shape.len())
            .fold("b0.n".to_owned(), |code, index| format!("({code}) * 256 + b{index}.n"));
        let text = format!("CHAR({code} USING {charset})");
        let sql = format!(
            "SELECT {code}, CONVERT({text} USING utf8mb4) FROM {} \
             WHERE CHAR_LENGTH({text}) = 1 AND BINARY {text} = CHAR({code})",
            joined.join(", ")
        );
        for row in connection.rows(&sql).await? {
            let (code, Some(character)) = (row.parse(0)?, single_char(&row, 1)) else { continue };
            table.chars.insert(code, character);
            table.codes.entry(character).and_modify(|code| *code = None).or_insert(Some(code));
        }
    }
    Ok(table)
}

async fn case_table(
    connection: &mut Connection,
    collation: &str,
    charset: &Charset,
) -> Result<(CaseTable, HashSet<char>), Error> {
    let letters: Vec<char> = match charset {
        // Some legacy sets give case to characters that have none in Unicode.
        Charset::Table(table) if table.longest == 1 => table.codes.keys().copied().collect(),
        Charset::Table(table) if table.longest < 4 => {
            table.codes.keys().copied().filter(|&c| has_case(c)).collect()
        }
        _ => ('\0'..='\u{1ffff}').filter(|&character| has_case(character)).collect(),
    };
    let (mut cases, mut differs_in_digest) = (CaseTable::default(), HashSet::new());
    for letters in letters.chunks(500) {
        let points = table_of(letters.iter().map(|&letter| u32::from(letter).to_string()));
        let text = format!(
            "CONVERT(CHAR(n USING utf32) USING {}) COLLATE {collation}",
            charset_of(collation)
        );
        let sql = format!(
            "SELECT n, CONVERT({text} USING utf8mb4), CONVERT(LOWER({text}) USING utf8mb4), \
             CONVERT(UPPER({text}) USING utf8mb4), LENGTH(LOWER({text})) = LENGTH({text}), \
             LENGTH(UPPER({text})) = LENGTH({text}), \
             SHA2(LOWER({text}), 0) = SHA2(CONCAT(LOWER({text})), 0) \
             AND SHA2(UPPER({text}), 0) = SHA2(CONCAT(UPPER({text})), 0) FROM {points} letters"
        );
        for row in connection.rows(&sql).await? {
            let Some(letter) = char::from_u32(row.parse(0)?) else { continue };
            // The server converts in place, so a form of another length can damage the rest.
            let form = |index: usize| {
                let exact = single_char(&row, 1) == Some(letter) && row.text(index + 2) == "1";
                single_char(&row, index).filter(|_| exact)
            };
            cases.insert(letter, [form(2), form(3)]);
            differs_in_digest.extend((row.text(6) == "0").then_some(letter));
        }
    }
    Ok((cases, differs_in_digest))
}
