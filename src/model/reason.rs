//! The reasons for which a rule may not know its keys.

/// Why the exact keys of a change cannot be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Alter,
    Cascade,
    Collation,
    Column,
    Crash,
    Drop,
    Event,
    Failover,
    Gap,
    Lookup,
    Oversized,
    Partition,
    Rename,
    Rollback,
    RowImage,
    Schema,
    Statement,
    Truncate,
    Undecodable,
    Unlogged,
    Value,
    Xa,
}

impl Reason {
    pub const ALL: [Self; 22] = [
        Self::Alter,
        Self::Cascade,
        Self::Collation,
        Self::Column,
        Self::Crash,
        Self::Drop,
        Self::Event,
        Self::Failover,
        Self::Gap,
        Self::Lookup,
        Self::Oversized,
        Self::Partition,
        Self::Rename,
        Self::Rollback,
        Self::RowImage,
        Self::Schema,
        Self::Statement,
        Self::Truncate,
        Self::Undecodable,
        Self::Unlogged,
        Self::Value,
        Self::Xa,
    ];

    /// Whether its purge spares those of the rule's keys that it does not concern.
    pub fn spares_some(self) -> bool {
        matches!(self, Self::Cascade | Self::Column)
    }

    /// The metric's label, and the cause in words.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Alter => {
                ("alter", "a change of definition may have changed or removed stored values")
            }
            Self::Cascade => ("cascade", "a foreign key changed rows that the server does not log"),
            Self::Collation => {
                ("collation", "the result depends on a collation that cannot be reproduced")
            }
            Self::Column => ("column", "a template needs a column that its table no longer has"),
            Self::Crash => {
                ("crash", "the source crashed, and its settings let a crash lose commits")
            }
            Self::Drop => ("drop", "a table was dropped"),
            Self::Event => {
                ("event", "the binlog holds an incident, or an event that cannot be read")
            }
            Self::Failover => {
                ("failover", "a failover may have lost transactions that were never read")
            }
            Self::Gap => ("gap", "a stretch of the binlog cannot be read"),
            Self::Lookup => ("lookup", "a lookup failed, took too long or gave too many rows"),
            Self::Oversized => {
                ("oversized", "prepared XA transactions have more keys than can be held")
            }
            Self::Partition => {
                ("partition", "a partition or tablespace was dropped, emptied or exchanged")
            }
            Self::Rename => ("rename", "a table was renamed"),
            Self::Rollback => ("rollback", "the new source lacks transactions that had been read"),
            Self::RowImage => ("row_image", "a row image lacks a column that the rule uses"),
            Self::Schema => (
                "schema",
                "the table's definition does not fit the rule or the rows, or may not have",
            ),
            Self::Statement => ("statement", "a write was logged as a statement, without its rows"),
            Self::Truncate => ("truncate", "a table was truncated"),
            Self::Undecodable => ("undecodable", "a row cannot be decoded"),
            Self::Unlogged => ("unlogged", "the source took changes that it did not log"),
            Self::Value => ("value", "a value cannot be rendered exactly as the server would"),
            Self::Xa => ("xa", "an XA transaction was committed whose rows were never seen"),
        }
    }
}
