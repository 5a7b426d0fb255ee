//! Drafts a configuration from a live schema's primary and unique keys, or from what a cache holds.
//!
//! What `check` would refuse in a rule is settled here, with a note that says how. The account
//! needs only SELECT, because the grants are printed from the file that this makes.

mod file;
mod from_cache;
mod from_names;
mod presets;
mod schema;

pub use self::file::{write, write_learnt};
pub use self::from_cache::{Learnt, learn};
pub use self::presets::Preset;
use self::schema::Schema;
use crate::audit::learn::RuleDraft;
use crate::model::table_name::TableName;
use crate::net::endpoint::Endpoint;
use crate::source::client::Error;

pub const PASSWORD_VARIABLE: &str = "BINSWEEP__SOURCE__PASSWORD";
pub const CACHE_PASSWORD_VARIABLE: &str = "BINSWEEP__CACHE__MAIN__PASSWORD";

/// What the file says about one table.
pub struct Draft {
    pub table: TableName,
    pub notes: Vec<String>,
    /// Tables that one glob covers each have the same rule.
    pub rule: Option<RuleDraft>,
    /// For keys that need a lookup of their own.
    pub further_rules: Vec<RuleDraft>,
}

impl Draft {
    /// Settles what cascades would do to the rules, and gives all but the first a name.
    fn new(
        schema: &Schema,
        table: &TableName,
        mut notes: Vec<String>,
        rules: Result<Vec<RuleDraft>, String>,
    ) -> Self {
        let rules = rules.and_then(|mut rules| {
            for rule in rules.iter_mut().filter(|_| !schema.logs_cascades) {
                notes.extend(rule.accept_cascades(|name| schema.table(name))?);
            }
            Ok(rules)
        });
        let rules = rules.inspect_err(|why| notes.push(format!("{table} has no rule: {why}.")));
        let mut rules = rules.into_iter().flatten();
        let rule = rules.next();
        let named = |(rule, number): (RuleDraft, usize)| RuleDraft {
            name: Some(format!("{}.{number}", rule.table)),
            ..rule
        };
        let further_rules = rules.zip(2..).map(named).collect();
        Self { table: table.clone(), notes, rule, further_rules }
    }
}

pub async fn draft(source: &Endpoint, preset: Preset) -> Result<Vec<Draft>, Error> {
    let schema = Schema::read(source).await?;
    Ok(drafts(&schema, preset))
}

fn drafts(schema: &Schema, preset: Preset) -> Vec<Draft> {
    let draft = |name| {
        let mut notes = Vec::new();
        let rules = preset.rules(schema, name, &mut notes);
        Draft::new(schema, name, notes, rules)
    };
    schema.indexes.keys().map(draft).collect()
}
