//! The models that goctl generates: one key for each unique key, with its values as Go's `%v` prints them.

use super::{Convention, UniqueKey, distinct, in_glob};
use crate::audit::learn::RuleDraft;
use crate::model::column::{Definition, Kind};
use crate::model::table_name::TableName;
use crate::rules::spell;

pub const CONVENTION: Convention = Convention {
    prefix: "cache:",
    database: 0,
    advice: &[
        "`goctl model mysql datasource` puts the schema's name in a key, and `ddl` does not.",
        "A column that may be NULL is printed as {VALUE true}, unless it has a default.",
        "Keep the forms that you see. If the DSN sets `loc`, write that zone for +0000 UTC.",
    ],
};

pub fn rule(unique: &[UniqueKey<'_>], blank: RuleDraft) -> RuleDraft {
    let (inexact, exact): (Vec<_>, Vec<_>) =
        unique.iter().partition(|columns| columns.iter().any(|column| is_float(column)));
    let all = |keys: Vec<&UniqueKey<'_>>, literal| {
        distinct(keys.into_iter().flat_map(|it| templates(&blank.table_name, it, literal)))
    };
    RuleDraft { keys: all(exact, spell::literal), patterns: all(inexact, in_glob), ..blank }
}

/// `literal` spells the names.
fn templates(
    name: &TableName,
    columns: &[&Definition],
    literal: fn(&str) -> String,
) -> Vec<String> {
    let identifier = |name: &str| camel(&name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
    let labels = Vec::from_iter(columns.iter().map(|column| literal(&camel(&column.name))));
    let start = format!("{}:{}", identifier(&name.table), labels.join(":"));
    let starts = vec![format!("{}:{start}", identifier(&name.schema)), start];
    columns.iter().fold(starts, |keys, column| {
        let values = spellings(column);
        keys.iter().flat_map(|key| values.iter().map(move |it| format!("{key}:{it}"))).collect()
    })
}

/// Go prints these as `12.5` or `2.1e+07`, which only a wildcard can stand for.
fn is_float(column: &Definition) -> bool {
    matches!(column.outline(), Kind::Decimal { .. } | Kind::Float { .. })
}

/// One for each Go type that goctl may have given the column.
fn spellings(column: &Definition) -> Vec<String> {
    if is_float(column) {
        return vec!["*".into()];
    }
    let name = spell::column(&column.name);
    let without_zeros = format!("{{trim(trailing '.' from trim(trailing '0' from {name}))}}");
    let mut spellings = vec![match column.outline() {
        Kind::Date => format!("{{{name}}} 00:00:00 +0000 UTC"),
        Kind::DateTime(0) | Kind::Timestamp(0) => format!("{{{name}}} +0000 UTC"),
        Kind::DateTime(_) | Kind::Timestamp(_) => format!("{without_zeros} +0000 UTC"),
        _ => format!("{{{name}}}"),
    }];
    // From a file of DDL, a BOOL becomes a bool. From a server, which calls it TINYINT(1), an int64.
    if column.sql_type == "tinyint(1)" {
        spellings.push(format!("{{if({name}, 'true', 'false')}}"));
    }
    // sql.NullString and its kin are structs. NULL needs no key, since no row is ever found by it.
    if !column.not_null {
        spellings.extend(Vec::from_iter(spellings.iter().map(|it| format!("{{{{{it} true}}}}"))));
    }
    spellings
}

/// `order_items` as `orderItems`, and `line_2b` as `line2B`.
fn camel(name: &str) -> String {
    let capitalized = |word: &str| {
        let (before, rest) = word.split_at(word.find(char::is_alphabetic).unwrap_or(0));
        let mut rest = rest.chars();
        let letter = String::from_iter(rest.next().into_iter().flat_map(char::to_uppercase));
        format!("{before}{letter}{}", rest.as_str())
    };
    let mut text = String::from_iter(name.split('_').map(capitalized));
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    text
}
