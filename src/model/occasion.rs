//! The statement behind some work, as far as a log may show it. It holds no row's value.

use std::fmt;
use std::sync::Arc;

use crate::base::time::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occasion {
    /// Such as `UPDATE` or `ALTER TABLE`.
    pub statement: &'static str,
    /// Those that it names, with commas between them. There may be none.
    pub tables: Arc<str>,
    pub committed: Time,
}

impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tables.is_empty() {
            true => f.write_str(self.statement),
            false => write!(f, "{} on {}", self.statement, self.tables),
        }
    }
}
