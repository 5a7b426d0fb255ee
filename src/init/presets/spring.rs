//! Spring Cache on Redis: the cache's name, `::`, and the text of the method's arguments.

use super::{Convention, UniqueKey, chosen, placeholders};
use crate::model::column::Definition;
use crate::model::table_name::TableName;
use crate::rules::spell;

pub const CONVENTION: Convention = Convention {
    prefix: "",
    database: 0,
    advice: &[
        "Each cache is taken to be named after its table, as in @Cacheable(\"users\").",
        "Its methods are taken to have no argument, or the columns of a primary or unique key.",
        "Older versions have no space in SimpleKey [1, 2]. Keep the form that you see.",
    ],
};

pub fn keys(name: &TableName, unique: &[UniqueKey<'_>]) -> Vec<String> {
    let cache = spell::literal(&name.table);
    let of_key = |columns: &UniqueKey<'_>| match &placeholders(columns, expression)[..] {
        [only] => vec![format!("{cache}::{only}")],
        several => {
            [", ", ","].map(|it| format!("{cache}::SimpleKey [{}]", several.join(it))).into()
        }
    };
    unique.iter().flat_map(of_key).chain([format!("{cache}::SimpleKey []")]).collect()
}

/// Hibernate keeps a `UUID` in `BINARY(16)`, and a `boolean` in `BIT(1)`.
fn expression(column: &Definition) -> String {
    let name = spell::column(&column.name);
    match column.sql_type.as_str() {
        "binary(16)" => format!("bin_to_uuid({name})"),
        "bit(1)" | "tinyint(1)" => format!("if({name}, 'true', 'false')"),
        _ => chosen::as_given(column),
    }
}
