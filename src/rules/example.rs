//! Runs a rule's `[[rule.example]]` rows, with types taken from the values as written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use super::dates::Civil;
use super::section::{ExampleSection, ExampleValue, Operation};
use super::{Made, Mapper, Rule, TablePattern};
use crate::model::actions::Action;
use crate::model::collation::Collation;
use crate::model::column::Kind;
use crate::model::context::Context;
use crate::model::table_name::TableName;
use crate::model::value::{Cell, Missing, Value};

static ASSUMED: LazyLock<Arc<Collation>> = LazyLock::new(Collation::assumed);

type Image = BTreeMap<String, ExampleValue>;

/// An example whose keys are not what its rule makes.
pub struct Disagreement {
    /// Counted from 1.
    pub example: usize,
    pub problem: String,
}

impl Rule {
    pub fn example_count(&self) -> usize {
        self.examples.len()
    }

    pub fn disagreements(&self, context: &Context) -> impl Iterator<Item = Disagreement> {
        self.examples.iter().zip(1..).filter_map(|(example, number)| {
            let problem = match self.made_of(example, context) {
                Ok(made) => difference(example, &made)?,
                Err(problem) => problem,
            };
            Some(Disagreement { example: number, problem })
        })
    }

    fn made_of(&self, example: &ExampleSection, context: &Context) -> Result<Made, String> {
        let named = example
            .table
            .as_deref()
            .map(TablePattern::parse)
            .transpose()
            .map_err(|problem| format!("`table`: {problem}"))?;
        let pattern = named.as_ref().unwrap_or(&self.tables[0]);
        let table = TableName::new(&pattern.schema.text, &pattern.table.text);

        // TOML has no NULL, so a column that `row` leaves out is one. `old` gives only what differs.
        let (mut kinds, mut old, mut new) = (Vec::new(), Vec::new(), Vec::new());
        for name in &self.used {
            let after = find(&example.row, name);
            let before = example.old.as_ref().and_then(|old| find(old, name)).or(after);
            let kind = kind_of(before.into_iter().chain(after));
            old.push(cell(before, &kind)?);
            new.push(cell(after, &kind)?);
            kinds.push(kind);
        }

        let counts = match &example.old {
            None => self.on.iter().any(|&operation| operation != Operation::Update),
            Some(old) => {
                let differs = |name| {
                    find(old, name).is_some_and(|before| Some(before) != find(&example.row, name))
                };
                self.on.contains(&Operation::Update)
                    && (self.watches_every_column()
                        || old.keys().any(|name| self.watches(name) && differs(name)))
            }
        };
        let (mapper, mut made) = (Mapper::new(self, &table, &kinds, context)?, Made::default());
        if counts && mapper.matches(&[&old, &new]) {
            mapper
                .make(&[&old, &new], &mut made)
                .map_err(|reason| format!("its keys cannot be known: {}", reason.describe().1))?;
        }
        Ok(made)
    }
}

fn difference(example: &ExampleSection, made: &Made) -> Option<String> {
    let (mut keys, mut actions) = (BTreeSet::new(), BTreeSet::new());
    for (action, key, argument) in made.items() {
        let [key, argument] = [key, argument].map(String::from_utf8_lossy);
        match action {
            Action::Delete => keys.insert(key.into_owned()),
            _ => actions.insert(format!("{} {key} {argument}", action.label()).trim_end().into()),
        };
    }
    let compare = |what: &str, listed: &Vec<String>, made: BTreeSet<String>| {
        let (listed, made) = (BTreeSet::from_iter(listed), BTreeSet::from_iter(&made));
        (listed != made).then(|| {
            let [listed, made] = [listed, made].map(Vec::from_iter);
            format!("it lists the {what} {listed:?}, but the rule makes {made:?}")
        })
    };
    compare("keys", &example.keys, keys)
        .or_else(|| compare("actions", example.actions.as_ref()?, actions))
}

fn find<'a>(image: &'a Image, column: &str) -> Option<&'a ExampleValue> {
    image
        .iter()
        .find(|(name, _)| name.to_lowercase() == column.to_lowercase())
        .map(|(_, value)| value)
}

/// The type that a column's values suggest. Text fits nearly every function, so it is the default.
fn kind_of<'a>(mut values: impl Iterator<Item = &'a ExampleValue>) -> Kind {
    match values.next() {
        Some(ExampleValue::Boolean(_) | ExampleValue::Integer(_)) => {
            Kind::Integer { bytes: 8, unsigned: false }
        }
        Some(ExampleValue::Float(_)) => Kind::Float { single: false, scale: None },
        Some(ExampleValue::Bytes { .. }) => Kind::Binary { length: None },
        Some(ExampleValue::Text(text)) if Civil::parse(text.as_bytes()).is_ok() => match text.len()
        {
            10 => Kind::Date,
            length => Kind::DateTime(length.saturating_sub(20) as u8),
        },
        Some(ExampleValue::Text(_)) | None => Kind::Text(ASSUMED.clone()),
    }
}

fn cell(value: Option<&ExampleValue>, kind: &Kind) -> Result<Cell<'static>, String> {
    let Some(value) = value else { return Ok(Err(Missing::Null)) };
    Ok(Ok(match value {
        ExampleValue::Boolean(truth) => (*truth).into(),
        ExampleValue::Integer(number) => Value::Integer((*number).into()),
        ExampleValue::Float(number) if matches!(kind, Kind::Float { .. }) => Value::Real(*number),
        ExampleValue::Float(number) => number.to_string().into(),
        ExampleValue::Text(text) => text.clone().into(),
        ExampleValue::Bytes { hex } => {
            Value::Bytes(hex::decode(hex).map_err(|error| format!("`hex`: {error}"))?.into())
        }
    }))
}
