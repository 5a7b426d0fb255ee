//! The `table` of a rule: `schema.table`, where either part may be a glob.

use globset::{GlobBuilder, GlobMatcher};

use crate::model::table_name::{TableName, fold};

/// `Glob::compile_matcher` panics on a glob that is too long or too deeply nested for a regex.
const MAX_LENGTH: usize = 4096;
const MAX_BRACES: usize = 32;

#[derive(Clone, Debug)]
pub struct TablePattern {
    pub schema: NamePattern,
    pub table: NamePattern,
}

#[derive(Clone, Debug)]
pub struct NamePattern {
    pub text: String,
    /// Matchers that mind letter case and that ignore it. A plain name has none.
    globs: Option<[GlobMatcher; 2]>,
}

impl TablePattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes"));
        }
        let (schema, rest) = NamePattern::parse(text.trim())?;
        let (table, rest) =
            NamePattern::parse(rest.strip_prefix('.').ok_or("it names no schema")?)?;
        if !rest.is_empty() {
            return Err("it has more than two parts".into());
        }
        Ok(Self { schema, table })
    }

    /// The one table that this names, unless it is a glob.
    pub fn exact(&self) -> Option<TableName> {
        (!self.schema.is_glob() && !self.table.is_glob())
            .then(|| TableName::new(&self.schema.text, &self.table.text))
    }

    pub fn matches(&self, name: &TableName, ignores_case: bool) -> bool {
        // A schema change's working tables come and go, and each would cause a purge.
        let skipped = self.table.is_glob() && !self.table.text.starts_with('_') && name.is_shadow();
        !skipped
            && self.table.matches(&name.table, ignores_case)
            && self.schema.matches(&name.schema, ignores_case)
    }
}

/// `table` with `schema` before it, if it names none itself.
pub fn in_schema(table: &str, schema: &str) -> String {
    let is_bare = table.len() <= MAX_LENGTH
        && NamePattern::parse(table.trim()).is_ok_and(|(_, rest)| rest.is_empty());
    match is_bare && !schema.is_empty() {
        true => format!("`{schema}`.{}", table.trim()),
        false => table.into(),
    }
}

impl NamePattern {
    /// Reads one part, and returns what follows it. Between backticks nothing is special.
    fn parse(text: &str) -> Result<(Self, &str), String> {
        if let Some(quoted) = text.strip_prefix('`') {
            let (name, rest) = quoted.split_once('`').ok_or("a backtick is never closed")?;
            return Ok((Self { text: name.into(), globs: None }, rest));
        }
        let (name, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
        if name.is_empty() {
            return Err("a part of it is empty".into());
        }
        if name.matches('{').count() > MAX_BRACES {
            return Err(format!("a part of it has more than {MAX_BRACES} pairs of braces"));
        }
        let glob = |ignore_case| {
            let name = if ignore_case { fold(name) } else { name.into() };
            let glob = GlobBuilder::new(&name).build();
            glob.map(|glob| glob.compile_matcher()).map_err(|error| error.kind().to_string())
        };
        let globs = if name.contains(['*', '?', '[', '{']) {
            Some([glob(false)?, glob(true)?])
        } else {
            None
        };
        Ok((Self { text: name.into(), globs }, rest))
    }

    pub fn is_glob(&self) -> bool {
        self.globs.is_some()
    }

    /// A server that ignores case gives `name` in lower case.
    pub fn matches(&self, name: &str, ignores_case: bool) -> bool {
        match &self.globs {
            Some(globs) => globs[usize::from(ignores_case)].is_match(name),
            None => self.text == name || (ignores_case && fold(&self.text) == name),
        }
    }
}

impl std::fmt::Display for TablePattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema.text, self.table.text)
    }
}
