//! The frameworks that leave a key to the application, for which `users:42` is the likeliest guess.

use super::{Convention, UniqueKey, placeholders};
use crate::model::column::{Definition, Kind};
use crate::model::table_name::TableName;
use crate::rules::spell;

pub const DJANGO: Convention = Convention {
    prefix: ":1:",
    database: 0,
    advice: &[
        "Django puts KEY_PREFIX:VERSION: before a key; the rest is the application's choice.",
        "For {% cache 60 card product.id %}, add \"template.cache.card.{md5(concat(id, ':'))}\".",
    ],
};

pub const LARAVEL: Convention = Convention {
    prefix: "laravel-database-laravel-cache-",
    database: 1,
    advice: &[
        "Each `laravel` in the prefix is APP_NAME; the rest is the application's choice.",
        "This prefix is that of an application made with Laravel 12.1 or later. The others are:",
        "  12.0      laravel_database_laravel_cache_",
        "  11        laravel_database_",
        "  9 and 10  laravel_database_laravel_cache_:",
        "  8         laravel_database_laravel_cache:",
        "To expire a cache tag, add the key \"tag:NAME:key\". On Redis from Laravel 10 on, add instead",
        "tags = [{ key = \"tag:NAME:entries\", member_prefix = \"THE PREFIX\" }].",
    ],
};

/// `users:42` for the first unique key, and `users:email:ada@example.com` for each other one.
pub fn keys(
    name: &TableName,
    unique: &[UniqueKey<'_>],
    expression: fn(&Definition) -> String,
) -> Vec<String> {
    let key = |(place, columns): (usize, &UniqueKey<'_>)| {
        let mut words = vec![spell::literal(&name.table)];
        if place > 0 {
            words.extend(columns.iter().map(|column| spell::literal(&column.name)));
        }
        words.extend(placeholders(columns, expression));
        words.join(":")
    };
    unique.iter().enumerate().map(key).collect()
}

/// A framework uses a value as it is given, so only bytes need to be made into text.
pub fn as_given(column: &Definition) -> String {
    let name = spell::column(&column.name);
    match column.outline() {
        Kind::Binary { .. } => format!("hex({name})"),
        _ => name,
    }
}

/// Keys that are yet to be chosen should ignore case where the column does.
pub fn plain(column: &Definition) -> String {
    match column.outline() {
        Kind::Text(collation) if collation.ignores_case() => format!("lower({})", as_given(column)),
        _ => as_given(column),
    }
}

/// Django makes `CHAR(32)` only for a `UUIDField`, which is stored without the dashes of its text.
pub fn django(column: &Definition) -> String {
    match column.sql_type.as_str() {
        "char(32)" => format!("bin_to_uuid(unhex({}))", as_given(column)),
        _ => as_given(column),
    }
}
