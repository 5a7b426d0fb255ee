//! What a rule's lookup needs in order to run: its query, and the changed rows that it is about.

use std::sync::Arc;
use std::time::Duration;

use super::column::Kind;
use super::context::Context;
use super::table_name::TableName;
use super::value::{Cell, Value};

#[derive(Clone, Debug)]
pub struct Query {
    pub sql: String,
    pub timeout: Duration,
    pub rows: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Null,
    Integer(i128),
    Real(f64),
    /// Microseconds since 1970, or zero for the zero date.
    Instant(u64),
    /// UTF-8, if it is text.
    Bytes(Vec<u8>),
}

/// The table that some images are from, and the kinds of the rule's `used` columns in it.
#[derive(Debug)]
pub struct ImageShape {
    pub table: TableName,
    /// `None` for a column that only the lookup can give.
    pub kinds: Vec<Option<Kind>>,
    /// The columns that neither has. What needs one of them is left out.
    pub lacking: Vec<usize>,
}

impl ImageShape {
    pub fn new(table: TableName, kinds: Vec<Option<Kind>>) -> Self {
        Self { table, kinds, lacking: Vec::new() }
    }
}

/// A row before or after its change.
#[derive(Clone, Debug)]
pub struct Image {
    pub shape: Arc<ImageShape>,
    pub context: Arc<Context>,
    pub cells: Vec<Cell<'static>>,
    /// With `Some`, the lookup is to see this row in the place of one of its tables.
    pub former_row: Option<Arc<FormerRow>>,
}

/// A row that one of a lookup's tables had, and may no longer have.
#[derive(Debug)]
pub struct FormerRow {
    /// The lookup's query, with parameters for the row's values.
    pub query: Arc<Query>,
    pub values: Vec<Parameter>,
    /// How many of the lookup's own parameters come before those.
    pub place: usize,
}

impl Image {
    pub fn new(shape: Arc<ImageShape>, context: Arc<Context>, cells: &[Cell<'_>]) -> Self {
        let owned = |cell: &Cell<'_>| cell.clone().map(Value::into_owned);
        Self { shape, context, cells: cells.iter().map(owned).collect(), former_row: None }
    }

    /// Roughly the memory that this fills.
    pub fn bytes(&self) -> usize {
        let held = |value: &Value<'_>| match value {
            Value::Bytes(bytes) => bytes.len(),
            Value::Json(document) => 2 * document.text().len(),
            _ => 0,
        };
        let values: usize = self.cells.iter().flatten().map(held).sum();
        2 * size_of::<Self>() + size_of_val(self.cells.as_slice()) + values
    }
}
