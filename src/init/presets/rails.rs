//! Active Record's `cache_key`, such as `users/42`, alone or inside a longer key.
//!
//! Rails tells a stale entry by `updated_at`, which plain SQL does not touch.

use super::{Convention, UniqueKey, in_glob};
use crate::audit::learn::RuleDraft;
use crate::model::column::{Definition, Kind};
use crate::model::table::Table;
use crate::rules::spell;

pub const CONVENTION: Convention = Convention {
    prefix: "",
    database: 0,
    advice: &[
        "If the cache store has a namespace, set `prefix` to it and a colon.",
        "A model's name is taken to be its table's. Admin::User has admin/users, and a subclass its own.",
        "The patterns find fragments and relations, whose keys hold digests, and each costs a scan.",
        "Where you know all that stands around users/42, as in card/users/42, list those keys instead.",
    ],
};

pub fn rule(table: &Table, primary_key: &UniqueKey<'_>, blank: RuleDraft) -> RuleDraft {
    let model = &blank.table_name.table;
    let record = cache_key(model, primary_key, spell::literal);
    let mut keys = vec![record.clone()];
    let updated_at = table.column("updated_at").map(|(_, column)| column.outline());
    if matches!(updated_at, Some(Kind::DateTime(_) | Kind::Timestamp(_))) {
        keys.push(format!("{record}-{{date_format(updated_at, '%Y%m%d%H%i%s%f')}}"));
    }
    let (record, relation) = (cache_key(model, primary_key, in_glob), in_glob(model) + "/query-*");
    let patterns = vec![
        format!("{record}[-/]*"),
        format!("*/{record}"),
        format!("*/{record}[-/]*"),
        relation.clone(),
        format!("*/{relation}"),
    ];
    RuleDraft { keys, patterns, ..blank }
}

/// `literal` spells the text around the placeholders. A composite key is Ruby's text of an array.
fn cache_key(model: &str, columns: &[&Definition], literal: fn(&str) -> String) -> String {
    let value = |column: &Definition| format!("{{{}}}", spell::column(&column.name));
    let id = match columns {
        [only] => value(only),
        _ => {
            let items = columns.iter().map(|column| match column.outline() {
                Kind::Text(_) | Kind::Enum(_) => format!("\"{}\"", value(column)),
                _ => value(column),
            });
            literal("[") + &Vec::from_iter(items).join(", ") + &literal("]")
        }
    };
    format!("{}/{id}", literal(model))
}
