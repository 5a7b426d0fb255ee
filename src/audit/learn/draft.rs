//! A rule that binsweep has drafted, and its text. No name can leave its string or its comment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::cache::words::printable;
use crate::model::column::{Definition, Kind};
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::rules::section::{FieldSection, RuleSection, Scalar, TagSection, Values};
use crate::rules::{Form, Rule, Rules, TargetCache, spell};
use crate::source::binlog::cascade::{self, Cause};
use crate::source::binlog::fallout::purging_column;
use crate::source::rows::Layout;

const LINE_WIDTH: usize = 100;

#[derive(Clone, Serialize)]
pub struct RuleDraft {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip)]
    pub table_name: TableName,
    /// As the file spells it.
    pub table: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<String>,
    pub keys: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldSection>,
    /// The sets whose members are whole keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tag_patterns: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub each: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lookup: Option<String>,
    /// Whether it has to accept purges in so many words.
    pub accepts_purges: bool,
    /// Sentences, which go above it as comments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
}

impl RuleDraft {
    /// `None` if only a glob can name the table.
    pub fn new(table: &TableName) -> Option<Self> {
        let (name, cache, each, lookup, columns, condition) = Default::default();
        let (keys, fields, tags, patterns, accepts_purges, evidence) = Default::default();
        Some(Self {
            table: spell::table(table)?,
            table_name: table.clone(),
            name,
            cache,
            keys,
            fields,
            tags,
            patterns,
            tag_patterns: Vec::new(),
            columns,
            condition,
            each,
            lookup,
            accepts_purges,
            evidence,
        })
    }

    pub fn first_template(&self) -> String {
        let field =
            || self.fields.first().map(|it| format!("The field {} of {}", it.field, it.key));
        self.keys.first().cloned().or_else(field).unwrap_or_default()
    }

    pub fn templates(&mut self) -> impl Iterator<Item = &mut String> {
        let hashes = self.fields.iter_mut().map(|it| &mut it.key);
        self.keys
            .iter_mut()
            .chain(hashes)
            .chain(&mut self.tags)
            .chain(&mut self.patterns)
            .chain(&mut self.tag_patterns)
    }

    pub fn rule(&self) -> Option<Arc<Rule>> {
        let each = self.each.iter().map(|(name, values)| {
            (name.clone(), Values::List(values.iter().cloned().map(Scalar::Text).collect()))
        });
        let (keys, fields, lookup) = (self.keys.clone(), self.fields.clone(), self.lookup.clone());
        let tag = |key: &String| TagSection {
            key: key.clone(),
            member_prefix: String::new(),
            members: None,
        };
        let section = RuleSection {
            table: vec![self.table.clone()],
            keys,
            fields,
            lookup,
            tags: self.tags.iter().map(tag).collect(),
            patterns: self.patterns.clone(),
            tag_patterns: self.tag_patterns.clone(),
            columns: (!self.columns.is_empty()).then(|| self.columns.clone()),
            condition: self.condition.clone(),
            each: each.collect(),
            ..RuleSection::default()
        };
        let cache = TargetCache { name: "main".into(), kind: "Redis", cannot_do: &[] };
        Rules::new(vec![section], Vec::new(), &[cache]).ok()?.iter().next().cloned()
    }

    pub fn has_its_columns_in(&self, table: &Table) -> bool {
        self.rule().is_some_and(|rule| rule.columns().all(|name| table.column(name).is_some()))
    }

    fn forms_by(
        &self,
        context: &Context,
        kind: impl Fn(&str) -> Option<Kind>,
    ) -> Option<(Arc<Rule>, Vec<Form>)> {
        let rule = self.rule()?;
        let forms = Form::all(&rule, &self.table_name, context, kind)?;
        Some((rule, forms))
    }

    /// They can tell which keys fit. `None` if the rule does not fit the table, or needs its lookup.
    pub fn forms(&self, table: &Table, context: &Context) -> Option<(Arc<Rule>, Vec<Form>)> {
        self.forms_by(context, |name| Some(table.column(name)?.1.outline()))
    }

    /// Like `forms`, but whatever a lookup gives is taken for text.
    pub fn loose_forms(&self, table: &Table, context: &Context) -> Option<Vec<Form>> {
        let text = Definition::new("", "text", Some("utf8mb4_bin".into()));
        let kind = |name: &str| Some(table.column(name).map_or(&text, |it| it.1).outline());
        Some(self.forms_by(context, kind)?.1)
    }

    /// These can also make keys.
    pub fn exact_forms(
        &self,
        layout: &Layout,
        context: &Context,
    ) -> Option<(Arc<Rule>, Vec<Form>)> {
        self.forms_by(context, |name| Some(layout.kinds[layout.place(name)?].clone()))
    }

    /// Accepts the purges that cascades would cause, and returns notes that say so. The error is why
    /// `check` would refuse the rule.
    pub fn accept_cascades<'a>(
        &mut self,
        table: impl Fn(&TableName) -> Option<&'a Table> + Copy,
    ) -> Result<Vec<String>, String> {
        let (Some(rule), Some(child)) = (self.rule(), table(&self.table_name)) else {
            return Ok(Vec::new());
        };
        let (context, mut causes) = (Context::offline(None, Dialect::Mysql), Vec::new());
        for cascade in cascade::into_table(&self.table_name, table) {
            let parent = &cascade.parent;
            if table(parent).is_none() {
                return Err(format!(
                    "{parent} cascades into it, and the account cannot see that table"
                ));
            }
            causes.extend(purging_column(&cascade, &rule, child, &context).map(|_| {
                match cascade.cause {
                    Cause::Delete => format!("  a delete from {parent}"),
                    Cause::Update(_) => format!("  a key update in {parent}"),
                }
            }));
        }
        causes.dedup();
        self.accepts_purges = !causes.is_empty();
        if self.accepts_purges {
            causes.insert(
                0,
                "A foreign key changes these rows unlogged, so the rule is purged after".into(),
            );
            causes.push("Write \"alert\" instead if a scan of the cache costs too much.".into());
        }
        Ok(causes)
    }

    /// One rule for each table, and one more for each lookup and each set of variants, in the order of
    /// the tables. A template that is the same in several languages gets an `each`.
    pub fn merge(drafts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged = BTreeMap::<_, Self>::new();
        for draft in with_languages(drafts.into_iter().collect()) {
            let filter = (draft.columns.clone(), draft.condition.clone());
            let id = (draft.table_name.clone(), draft.lookup.clone(), draft.each.clone(), filter);
            let (keys, fields, tags, patterns, evidence) = Default::default();
            let own = merged.entry(id).or_insert_with(|| Self {
                keys,
                fields,
                tags,
                patterns,
                evidence,
                ..draft.clone()
            });
            add_new(&mut own.keys, draft.keys);
            add_new(&mut own.fields, draft.fields);
            add_new(&mut own.tags, draft.tags);
            add_new(&mut own.patterns, draft.patterns);
            add_new(&mut own.tag_patterns, draft.tag_patterns);
            add_new(&mut own.evidence, draft.evidence);
        }
        merged.into_values().collect()
    }

    pub fn text(&self) -> String {
        let list = |items: Vec<String>| match format!("[{}]", items.join(", ")) {
            line if line.len() <= LINE_WIDTH - "keys = ".len() => line,
            _ => format!("[\n    {},\n]", items.join(",\n    ")),
        };
        let strings = |texts: &[String]| Vec::from_iter(texts.iter().map(|it| string(it)));
        let each = self
            .each
            .iter()
            .map(|(name, values)| format!("{name} = [{}]", strings(values).join(", ")));
        let fields = self
            .fields
            .iter()
            .map(|it| format!("{{ key = {}, field = {} }}", string(&it.key), string(&it.field)));
        let tags = self.tags.iter().map(|key| format!("{{ key = {} }}", string(key)));
        let settings = [
            ("name", self.name.as_deref().map(string)),
            ("table", Some(string(&self.table))),
            ("caches", self.cache.as_deref().map(|it| list(vec![string(it)]))),
            ("on_unknown", self.accepts_purges.then(|| string("purge"))),
            ("columns", (!self.columns.is_empty()).then(|| list(strings(&self.columns)))),
            ("where", self.condition.as_deref().map(string)),
            ("lookup", self.lookup.as_deref().map(string)),
            (
                "each",
                (!self.each.is_empty())
                    .then(|| format!("{{ {} }}", Vec::from_iter(each).join(", "))),
            ),
            ("keys", (!self.keys.is_empty()).then(|| list(strings(&self.keys)))),
            ("fields", (!self.fields.is_empty()).then(|| list(fields.collect()))),
            ("tags", (!self.tags.is_empty()).then(|| list(tags.collect()))),
            ("patterns", (!self.patterns.is_empty()).then(|| list(strings(&self.patterns)))),
            (
                "tag_patterns",
                (!self.tag_patterns.is_empty()).then(|| list(strings(&self.tag_patterns))),
            ),
        ];
        let lines =
            settings.into_iter().filter_map(|(name, value)| Some(format!("\n{name} = {}", value?)));
        format!("[[rule]]{}", String::from_iter(lines))
    }
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        all.extend((!all.contains(&item)).then_some(item));
    }
}

fn with_languages(drafts: Vec<RuleDraft>) -> Vec<RuleDraft> {
    let language =
        regex::Regex::new("(^|[:/])([a-z]{2}(?:[-_][A-Za-z]{2})?)($|[:/])").expect("it is valid");
    let split = |draft: &RuleDraft| {
        let [key] = &draft.keys[..] else { return None };
        let word = language.captures_iter(key).last()?.get(2)?;
        let general = format!("{}{{@lang}}{}", &key[..word.start()], &key[word.end()..]);
        Some(((draft.table_name.clone(), draft.lookup.clone(), general), word.as_str().to_owned()))
    };
    let mut languages = BTreeMap::<_, BTreeSet<_>>::new();
    drafts
        .iter()
        .filter_map(split)
        .for_each(|(id, word)| _ = languages.entry(id).or_default().insert(word));
    let generalize = |mut draft: RuleDraft| {
        if let Some((id, _)) = split(&draft).filter(|(id, _)| languages[id].len() > 1) {
            draft.each.insert("lang".into(), languages[&id].iter().cloned().collect());
            draft.keys = vec![id.2];
        }
        draft
    };
    drafts.into_iter().map(generalize).collect()
}

pub fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

pub fn comment(text: &str) -> String {
    format!("# {}", printable(text.as_bytes()))
}
