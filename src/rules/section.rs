//! The `[[rule]]` and `[[bloom]]` sections as the user wrote them, before they are validated.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::table::in_schema;
use crate::base::list::List;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[rule]] section")]
pub struct RuleSection {
    pub name: Option<String>,
    #[serde(default, skip_serializing)]
    pub enabled: Option<bool>,
    /// Globs for the names of the sources that it is for. With none, it is for them all.
    #[serde(default, skip_serializing, deserialize_with = "some_list_or_one")]
    pub sources: Option<Vec<String>>,
    #[serde(deserialize_with = "list_or_one")]
    pub table: Vec<String>,
    pub caches: Option<Vec<String>>,
    pub on: Option<Vec<String>>,
    /// Updates count only if one of these, or a column that the rule uses, changed.
    pub columns: Option<Vec<String>>,
    /// Updates count unless they change only these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_columns: Vec<String>,
    #[serde(rename = "where")]
    pub condition: Option<String>,
    #[serde(default)]
    pub each: BTreeMap<String, Values>,
    pub on_unknown: Option<String>,
    #[serde(default)]
    pub keys: Vec<String>,
    #[serde(default)]
    pub fields: Vec<FieldSection>,
    #[serde(default)]
    pub bump: Vec<String>,
    #[serde(default)]
    pub tags: Vec<TagSection>,
    #[serde(default)]
    pub patterns: Vec<String>,
    /// Globs for tags, where a row cannot tell their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tag_patterns: Vec<String>,
    #[serde(default)]
    pub publish: Vec<PublishSection>,
    /// A SELECT whose result columns the templates may use.
    pub lookup: Option<String>,
    #[serde(default, with = "humantime_serde")]
    pub lookup_timeout: Option<Duration>,
    pub lookup_rows: Option<u32>,
    #[serde(default, skip_serializing)]
    pub example: Vec<ExampleSection>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"...\", field = \"...\" }")]
pub struct FieldSection {
    pub key: String,
    pub field: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"...\" }")]
pub struct TagSection {
    pub key: String,
    /// Goes before each member to make its key. The cache's `prefix` does not.
    #[serde(default)]
    pub member_prefix: String,
    /// A glob, as in `patterns`, for the members' keys. It finds them where the tag may be lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { channel = \"...\", message = \"...\" }"
)]
pub struct PublishSection {
    pub channel: String,
    pub message: String,
    pub purge_message: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[bloom]] section")]
pub struct BloomSection {
    pub name: String,
    #[serde(deserialize_with = "list_or_one")]
    pub table: Vec<String>,
    #[serde(default, deserialize_with = "some_list_or_one")]
    pub sources: Option<Vec<String>>,
    pub value: String,
    /// Rows read per second while the filter is built.
    pub scan_rate: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnUnknown {
    Purge,
    Alert,
}

/// What one `each` variable stands for.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(
    untagged,
    expecting = "expected a list of integers or strings, or a range such as { from = 1, to = 50 }"
)]
pub enum Values {
    List(Vec<Scalar>),
    Range(Range),
}

/// It includes both ends.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    from: i64,
    to: i64,
    step: Option<NonZeroUsize>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected an integer or a string")]
pub enum Scalar {
    Integer(i64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rule.example]] section")]
pub struct ExampleSection {
    /// Needed where the rule names several tables and uses `@schema` or `@table`.
    pub table: Option<String>,
    pub row: BTreeMap<String, ExampleValue>,
    pub old: Option<BTreeMap<String, ExampleValue>>,
    #[serde(default)]
    pub keys: Vec<String>,
    /// The other actions, as `explain` words them. They are compared only if this is given.
    pub actions: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a number, a string, a boolean or { hex = \"...\" }")]
pub enum ExampleValue {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Bytes { hex: String },
}

impl Operation {
    pub fn statement(self) -> &'static str {
        ["INSERT", "UPDATE", "DELETE"][self as usize]
    }
}

impl RuleSection {
    /// Gives the source's schema, if it has one, to each table that names none.
    pub fn in_schema(mut self, schema: &str) -> Self {
        let written = self.table.join(",");
        self.table.iter_mut().for_each(|table| *table = in_schema(table, schema));
        // The rule keeps one name in every environment.
        if self.table.join(",") != written {
            self.name.get_or_insert(written);
        }
        let examples = self.example.iter_mut().flat_map(|example| &mut example.table);
        examples.for_each(|table| *table = in_schema(table, schema));
        self
    }
}

impl BloomSection {
    pub fn in_schema(mut self, schema: &str) -> Self {
        self.table.iter_mut().for_each(|table| *table = in_schema(table, schema));
        self
    }
}

impl Values {
    /// A range is cut off after `most` values, so that a vast one costs nothing.
    pub fn into_list(self, most: usize) -> Vec<Scalar> {
        match self {
            Self::List(values) => values,
            Self::Range(Range { from, to, step }) => {
                let numbers = (from..=to).step_by(step.map_or(1, usize::from));
                numbers.take(most).map(Scalar::Integer).collect()
            }
        }
    }
}

fn list_or_one<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    input.deserialize_any(List(|text| vec![text.to_owned()]))
}

fn some_list_or_one<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    list_or_one(input).map(Some)
}
