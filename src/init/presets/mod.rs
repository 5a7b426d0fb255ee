//! How each framework names its keys, as far as a schema can tell.

pub(super) mod cachalot;
pub(super) mod cacheops;
mod chosen;
mod go_zero;
mod rails;
mod spring;
pub(super) mod wordpress;

use std::collections::BTreeSet;

use super::schema::Schema;
use crate::audit::learn::RuleDraft;
use crate::model::column::{Definition, Kind};
use crate::model::glob;
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::rules::spell;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Preset {
    Plain,
    Django,
    DjangoCachalot,
    DjangoCacheops,
    GoZero,
    Laravel,
    Mybatis,
    Rails,
    Redisson,
    Spring,
    Wordpress,
}

/// What a framework does to all of its keys.
pub struct Convention {
    pub prefix: &'static str,
    pub database: u8,
    /// What to compare with the application.
    pub advice: &'static [&'static str],
}

/// The columns of a primary or unique key.
type UniqueKey<'a> = Vec<&'a Definition>;

const ONE_HASH: Convention = Convention {
    prefix: "",
    database: 0,
    advice: &[
        "Each cache is one hash, whose fields a row cannot tell, so the hash is deleted.",
        "Replace each key with the mapper's namespace or the cache's name.",
    ],
};

impl Preset {
    pub fn convention(self) -> Convention {
        match self {
            Self::Plain => Convention { prefix: "", database: 0, advice: &[] },
            Self::Django => chosen::DJANGO,
            Self::DjangoCachalot => cachalot::CONVENTION,
            Self::DjangoCacheops => cacheops::CONVENTION,
            Self::GoZero => go_zero::CONVENTION,
            Self::Laravel => chosen::LARAVEL,
            Self::Mybatis | Self::Redisson => ONE_HASH,
            Self::Rails => rails::CONVENTION,
            Self::Spring => spring::CONVENTION,
            Self::Wordpress => wordpress::CONVENTION,
        }
    }

    /// The rules for one table, or why it has none. `notes` is told what they leave out.
    pub(super) fn rules(
        self,
        schema: &Schema,
        name: &TableName,
        notes: &mut Vec<String>,
    ) -> Result<Vec<RuleDraft>, String> {
        let table = schema.table(name).ok_or("the account cannot see all of it")?;
        let blank = RuleDraft::new(name).ok_or("only a glob can match its name")?;
        let mut unique = || unique_keys(schema, name, table, notes);
        let with_keys = |keys: Vec<String>| RuleDraft { keys: distinct(keys), ..blank.clone() };
        let rule = match self {
            Self::Plain => with_keys(chosen::keys(name, &unique()?, chosen::plain)),
            Self::Django => with_keys(chosen::keys(name, &unique()?, chosen::django)),
            Self::DjangoCachalot => cachalot::rule(blank),
            Self::DjangoCacheops => cacheops::rule(schema, table, blank, &[]),
            Self::GoZero => go_zero::rule(&unique()?, blank),
            Self::Laravel => with_keys(chosen::keys(name, &unique()?, chosen::as_given)),
            Self::Mybatis | Self::Redisson => with_keys(vec![spell::literal(&name.table)]),
            Self::Rails => rails::rule(table, &unique()?[0], blank),
            Self::Spring => with_keys(spring::keys(name, &unique()?)),
            Self::Wordpress => return wordpress::rules(schema, table, blank),
        };
        Ok(vec![rule])
    }
}

/// There is at least one, and the first is the one that names a row.
fn unique_keys<'a>(
    schema: &Schema,
    name: &TableName,
    table: &'a Table,
    notes: &mut Vec<String>,
) -> Result<Vec<UniqueKey<'a>>, String> {
    let mut usable = Vec::new();
    for index in schema.indexes[name].iter().filter(|index| index.is_unique) {
        match index.columns.iter().map(|name| renderable(table, name)).collect() {
            Ok(columns) => usable.push(columns),
            Err(why) => notes.push(format!("The index {} gives no key: {why}.", index.name)),
        }
    }
    if usable.is_empty() {
        return Err("no primary or unique key tells its rows apart".into());
    }
    Ok(usable)
}

/// The column, or why no key can hold it.
fn renderable<'a>(table: &'a Table, name: &str) -> Result<&'a Definition, String> {
    let (_, column) = table.column(name).ok_or("it is on an expression")?;
    match column.outline() {
        Kind::Unsupported => Err(format!("{} cannot be rendered", column.sql_type)),
        Kind::Enum(labels) | Kind::Set(labels) if labels.labels.contains(&None) => {
            Err(format!("the catalogue cannot show every label of `{name}` exactly"))
        }
        _ if name == "my_row_id" => Err("the server made it, unseen by applications".into()),
        _ => Ok(column),
    }
}

/// A placeholder for each column, from the `expression` that spells it.
fn placeholders(columns: &[&Definition], expression: fn(&Definition) -> String) -> Vec<String> {
    columns.iter().map(|column| format!("{{{}}}", expression(column))).collect()
}

/// Keeps the first of each.
fn distinct(templates: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    templates.into_iter().filter(|template| seen.insert(template.clone())).collect()
}

/// Text that matches only itself in a pattern.
fn in_glob(text: &str) -> String {
    // A star becomes a placeholder, whose value is matched literally.
    let quoted = text.split('*').map(|part| {
        let mut bytes = part.into();
        glob::quote(&mut bytes, 0);
        String::from_utf8_lossy(&bytes).into_owned()
    });
    spell::literal(&Vec::from_iter(quoted).join("*"))
}
