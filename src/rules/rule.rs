//! One `[[rule]]`, parsed and validated as far as that needs no server.

use std::sync::Arc;

use super::bloom::Bloom;
use super::entry::Entry;
use super::expression::Expression;
use super::lookup::Lookup;
use super::parse::{Names, SyntaxError};
use super::section::{ExampleSection, OnUnknown, Operation, RuleSection, Scalar};
use super::table::TablePattern;
use super::template::{self, Part, Template};
use crate::base::mistake::Mistake;
use crate::base::time::Time;
use crate::model::actions::Action;
use crate::model::ids::CacheId;
use crate::model::table_name::TableName;
use crate::model::work::RuleId;

const MAX_KEYS_PER_ROW: usize = 10_000;
/// Those of all the `each` variables together, used or not.
const MAX_VALUES: usize = 10 * MAX_KEYS_PER_ROW;

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: Arc<str>,
    pub tables: Vec<TablePattern>,
    pub caches: Arc<[CacheId]>,
    pub on: Vec<Operation>,
    /// The columns that the templates, `where` and the lookup read. A row is given in this order.
    pub used: Vec<String>,
    /// With `Some`, an update counts only if one of these or of `used` changed.
    pub watched: Option<Vec<String>>,
    /// An update does not count for these, unless they are also among `used`.
    pub ignored: Vec<String>,
    /// `None` purges too, but `check` then objects to anything that would purge again and again.
    pub on_unknown: Option<OnUnknown>,
    /// With `Some`, this stands for a `[[bloom]]` section and has no caches.
    pub bloom: Option<Bloom>,
    pub lookup: Option<Lookup>,
    /// Its section as JSON, without its examples, from which a later process can make it again.
    pub saved: Arc<str>,
    /// Since when the file has had this version, which may have missed changes since then.
    pub written_at: Option<Time>,
    /// For a rule that follows renamed columns: the version that the file has.
    pub(super) original: Option<Arc<Rule>>,
    pub(super) condition: Option<Expression>,
    pub(super) each: Vec<Vec<Scalar>>,
    pub(super) entries: Vec<Entry>,
    pub(super) examples: Vec<ExampleSection>,
}

impl Rule {
    pub(super) fn new(mut section: RuleSection, caches: &[&str]) -> Result<Self, Mistake> {
        // A section with several prefixes is several caches of one name.
        if let Some(only) = caches.first().filter(|first| caches.iter().all(|it| it == *first)) {
            section.caches.get_or_insert_with(|| vec![only.to_string()]);
        }
        let saved = serde_json::to_string(&section).expect("every field has a JSON form").into();
        let name = section.name.clone().unwrap_or_else(|| section.table.join(","));
        if section.name.is_some() && name.trim().is_empty() {
            return Err(Mistake::new(
                "name",
                "it is empty",
                "write one, or remove it to use the table's",
            ));
        }
        let syntax = |setting: String, text: &str, error: SyntaxError| {
            let character = 1 + text[..error.offset].chars().count();
            let problem = format!(
                "in rule \"{name}\", at character {character} of {text:.200}: {}",
                error.problem
            );
            Mistake::new(
                setting,
                problem,
                "keep to the expressions that docs/rules.md lists; a literal brace is doubled",
            )
        };
        if section.columns.is_some() && !section.ignore_columns.is_empty() {
            let fix = "keep `ignore_columns`, under which a new column is watched too";
            return Err(Mistake::new("ignore_columns", "`columns` is set too", fix));
        }
        let (mut names, mut each) = (Names::default(), Vec::new());
        for (variable, values) in std::mem::take(&mut section.each) {
            let values = values.into_list(MAX_KEYS_PER_ROW + 1);
            if values.is_empty() || ["schema", "table"].contains(&variable.to_lowercase().as_str())
            {
                let fix = "give it at least one value, and a name other than schema or table";
                return Err(Mistake::new(
                    format!("each.{variable}"),
                    "this variable cannot be used",
                    fix,
                ));
            }
            names.variables.push(variable);
            each.push(values);
            if each.iter().map(Vec::len).sum::<usize>() > MAX_VALUES {
                let problem = format!("its variables have more than {MAX_VALUES} values");
                return Err(Mistake::new("each", problem, "list fewer values"));
            }
        }
        let entries = Entry::all(&section, |setting, text| {
            Template::parse(text, &mut names).map_err(|error| syntax(setting, text, error))
        })?;
        let lookup = Lookup::new(&section, &mut names)?;
        let condition = (section.condition.as_ref())
            .map(|text| {
                template::condition(text, &mut names)
                    .map_err(|error| syntax("where".into(), text, error))
            })
            .transpose()?;
        if condition
            .as_ref()
            .is_some_and(|condition| condition.any(&|part| matches!(part, Expression::Each(_))))
        {
            return Err(Mistake::new(
                "where",
                "it uses a variable from `each`",
                "use those only in templates",
            ));
        }

        let operations = [
            ("insert", Operation::Insert),
            ("update", Operation::Update),
            ("delete", Operation::Delete),
        ];
        let responses = [("purge", OnUnknown::Purge), ("alert", OnUnknown::Alert)];
        let rule = Self {
            tables: list("table", section.table, |setting, text| {
                let fix = "write \"schema.table\", or end the source's url in /schema; either part may be a glob, or be in backticks";
                TablePattern::parse(text).map_err(|problem| {
                    Mistake::new(setting, format!("\"{text:.200}\": {problem}"), fix)
                })
            })?,
            caches: cache_indexes(section.caches, caches)?,
            on: match section.on {
                Some(words) => {
                    list("on", words, |setting, word| choose(setting, word, &operations))?
                }
                None => operations.map(|(_, operation)| operation).into(),
            },
            on_unknown: section
                .on_unknown
                .map(|word| choose("on_unknown".into(), &word, &responses))
                .transpose()?,
            name: name.into(),
            used: names.columns,
            watched: section.columns,
            ignored: section.ignore_columns,
            written_at: None,
            original: None,
            bloom: None,
            condition,
            each,
            entries,
            lookup,
            saved,
            examples: section.example,
        };
        let keys = rule.entries.iter().map(|entry| rule.variants(entry));
        if keys.fold(0, usize::saturating_add) > MAX_KEYS_PER_ROW {
            let problem = format!("one row would make more than {MAX_KEYS_PER_ROW} keys");
            return Err(Mistake::new("each", problem, "list fewer values"));
        }
        Ok(rule)
    }

    pub fn id(&self) -> RuleId {
        RuleId { name: self.name.clone(), saved: self.saved.clone() }
    }

    /// Whether a reload that finds `other` in its place has changed nothing.
    pub(super) fn is_written_as(&self, other: &Self) -> bool {
        (&self.saved, &self.examples, &self.bloom) == (&other.saved, &other.examples, &other.bloom)
    }

    pub fn covers(&self, table: &TableName, ignores_case: bool) -> bool {
        self.tables.iter().any(|pattern| pattern.matches(table, ignores_case))
    }

    pub fn shares_a_key_start_with(&self, other: &Self) -> bool {
        self.key_starts().any(|own| other.key_starts().any(|theirs| theirs == own))
    }

    /// Every column that it names, which the table or else the lookup should have.
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.used.iter().chain(self.watched.iter().flatten()).chain(&self.ignored)
    }

    /// Whether it acts on an update of this column.
    pub fn watches(&self, column: &str) -> bool {
        let has =
            |list: &[String]| list.iter().any(|it| it.to_lowercase() == column.to_lowercase());
        has(&self.used) || self.watched.as_deref().map_or(!has(&self.ignored), has)
    }

    pub fn watches_every_column(&self) -> bool {
        self.watched.is_none() && self.ignored.is_empty()
    }

    pub fn purges(&self) -> bool {
        self.on_unknown != Some(OnUnknown::Alert)
    }

    /// Whether a purge can find every key that the rule could have made.
    pub fn can_be_purged_whole(&self) -> bool {
        self.entries.iter().all(Entry::can_be_purged)
    }

    pub fn unpurgeable_templates(&self) -> impl Iterator<Item = &str> {
        let entries = self.entries.iter().filter(|entry| !entry.can_be_purged());
        entries.map(|entry| entry.target.text.as_str())
    }

    /// Whether it has a tag that is the only way to that tag's members.
    pub fn relies_on_tags(&self) -> bool {
        self.entries.iter().any(|entry| entry.action == Action::Tag && !entry.has_members)
    }

    pub fn has_patterns(&self) -> bool {
        self.entries.iter().any(|entry| entry.action == Action::Pattern && !entry.has_members)
    }

    /// Each action with its key, glob or channel, as they were written.
    pub fn templates(&self) -> impl Iterator<Item = (Action, &str)> {
        self.entries.iter().map(|entry| (entry.action, entry.target.text.as_str()))
    }

    /// Each action with the literal text that its key or channel starts with, if any.
    pub fn key_starts(&self) -> impl Iterator<Item = (Action, &str)> {
        self.entries.iter().map(|entry| match (entry.action, entry.target.parts.first()) {
            (Action::Pattern, Some(Part::Literal(glob))) => {
                (Action::Pattern, glob.split(['*', '?', '[', '\\']).next().unwrap_or_default())
            }
            (action, Some(Part::Literal(start))) => (action, start.as_str()),
            (action, _) => (action, ""),
        })
    }

    /// Whether any key depends on `used[column]`, as opposed to only `where`.
    pub fn keys_use(&self, column: usize) -> bool {
        self.is_parameter(column) || self.entries.iter().any(|entry| entry.uses_column(column))
    }

    pub fn keys_keep_case_of(&self, column: usize) -> bool {
        self.entries.iter().flat_map(Entry::placeholders).any(|part| part.keeps_case_of(column))
    }

    /// Whether the lookup may give `used[column]`. The rest must be in the changed row.
    pub fn may_look_up(&self, column: usize) -> bool {
        let in_condition = self.condition.as_ref().is_some_and(|it| it.uses_column(column));
        self.lookup.is_some() && !self.is_parameter(column) && !in_condition
    }

    /// The tables that the lookup reads for a change to `table`, in the order of its anatomy.
    pub fn lookup_tables(&self, table: &TableName, ignores_case: bool) -> Vec<TableName> {
        let joined = self.lookup.iter().flat_map(|lookup| &lookup.anatomy.tables);
        let in_full = joined.map(|it| match it.name.schema.as_str() {
            "" => TableName::new(&table.schema, &it.name.table),
            _ => it.name.clone(),
        });
        in_full.map(|name| name.folded(ignores_case)).collect()
    }

    /// The `used` columns that the actions after a lookup need, given those that the lookup gives.
    pub fn needed_after_lookup(&self, is_looked_up: impl Fn(usize) -> bool) -> Vec<usize> {
        let columns = |entry: &Entry| {
            Vec::from_iter((0..self.used.len()).filter(|&it| entry.uses_column(it)))
        };
        let after = self.entries.iter().map(|entry| (entry.action, columns(entry))).filter(
            |(action, columns)| {
                *action == Action::Publish || columns.iter().any(|&column| is_looked_up(column))
            },
        );
        after.flat_map(|(_, columns)| columns).collect()
    }

    pub fn is_parameter(&self, column: usize) -> bool {
        self.lookup.as_ref().is_some_and(|lookup| lookup.parameters.contains(&column))
    }

    /// The `each` variables that an entry uses.
    pub(super) fn variables(&self, entry: &Entry) -> impl Iterator<Item = usize> {
        (0..self.each.len()).filter(|&variable| {
            entry.placeholders().any(|part| part.any(&|inner| *inner == Expression::Each(variable)))
        })
    }

    /// How many actions an entry makes of one row.
    pub(super) fn variants(&self, entry: &Entry) -> usize {
        let counts = self.variables(entry).map(|variable| self.each[variable].len());
        counts.fold(1, usize::saturating_mul)
    }
}

/// Converts a list that must not be empty. `convert` is given each item's setting.
fn list<T>(
    setting: &str,
    items: Vec<String>,
    mut convert: impl FnMut(String, &str) -> Result<T, Mistake>,
) -> Result<Vec<T>, Mistake> {
    if items.is_empty() {
        return Err(Mistake::new(
            setting,
            "the rule would do nothing",
            format!("give `{setting}` at least one item"),
        ));
    }
    items
        .iter()
        .enumerate()
        .map(|(index, item)| convert(format!("{setting}[{index}]"), item))
        .collect()
}

fn choose<T: Copy>(setting: String, word: &str, choices: &[(&str, T)]) -> Result<T, Mistake> {
    choices.iter().find(|(name, _)| *name == word).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        Mistake::new(
            setting,
            format!("\"{word}\" is not known"),
            format!("write {}", names.join(" or ")),
        )
    })
}

fn cache_indexes(named: Option<Vec<String>>, caches: &[&str]) -> Result<Arc<[CacheId]>, Mistake> {
    let mut sections = caches.to_vec();
    sections.dedup();
    let Some(named) = named else {
        if sections.len() > 1 {
            let fix =
                format!("set `caches` to those that hold this rule's keys, out of {sections:?}");
            return Err(Mistake::new("caches", "there are several caches", fix));
        }
        return Ok([CacheId(0)].into());
    };
    let choices = Vec::from_iter(sections.into_iter().map(|name| (name, name)));
    let chosen = list("caches", named, |setting, name| choose(setting, name, &choices))?;
    Ok(CacheId::each(caches).filter(|(_, name)| chosen.contains(name)).map(|(id, _)| id).collect())
}
