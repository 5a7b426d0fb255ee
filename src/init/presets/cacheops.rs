//! django-cacheops lists each cached query in a set that is named after the query's equalities,
//! such as `conj:shop_product:id=42`. A query with none is in `conj:shop_product:`.

use super::{Convention, chosen, distinct, in_glob, renderable};
use crate::audit::learn::RuleDraft;
use crate::init::schema::Schema;
use crate::model::column::{Definition, Kind};
use crate::model::table::Table;
use crate::rules::spell;

pub const CONVENTION: Convention = Convention {
    prefix: "",
    database: 0,
    advice: &[
        "Set `prefix` to what CACHEOPS_PREFIX gives, if that is set.",
        "The tags cover filters on one column, and on the columns of an index. `tag_patterns` covers any",
        "other combination, by a scan. Remove it where each line of SMEMBERS schemes:TABLE has a tag.",
        "A parent row that is cached through select_related needs a lookup: see docs/recipes.md.",
    ],
};

/// The orders of a wider index are too many to list.
const MAX_INDEX_COLUMNS: usize = 3;

/// The columns that a query compares, in the order of its set's name. cacheops calls this a scheme.
pub type Scheme = Vec<String>;

/// `seen` has the schemes that a cache is known to use.
pub fn rule(schema: &Schema, table: &Table, blank: RuleDraft, seen: &[Scheme]) -> RuleDraft {
    let singles = table.columns.iter().filter(|it| is_compared(it)).map(|it| vec![it.name.clone()]);
    // The order is that of a Lua table, which is not defined.
    let indexed = (schema.indexes[&blank.table_name].iter())
        .filter(|index| index.columns.len() <= MAX_INDEX_COLUMNS)
        .flat_map(|index| orders(&index.columns));
    let schemes = [Scheme::new()].into_iter().chain(singles).chain(indexed).chain(seen.to_vec());
    let tag = |scheme: Scheme| {
        let equality = |name: &String| {
            let value = expression(renderable(table, name).ok()?);
            Some(format!("{}={{{value}}}", spell::literal(name)))
        };
        let equalities = scheme.iter().map(equality).collect::<Option<Vec<_>>>()?;
        Some(format!("conj:{}:{}", spell::literal(&blank.table_name.table), equalities.join("&")))
    };
    let table = in_glob(&blank.table_name.table);
    let tag_patterns = vec![format!("conj:{table}:*&*")];
    RuleDraft { tags: distinct(schemes.filter_map(tag)), tag_patterns, ..blank }
}

/// The prefix, the table's name and the equalities, if the key is one of the sets.
pub fn split(key: &str) -> Option<(&str, &str, &str)> {
    let (prefix, rest) = key.split_once("conj:")?;
    let (table, equalities) = rest.split_once(':')?;
    Some((prefix, table, equalities))
}

/// A value may hold `&` and `=`, so only the names of columns count.
pub fn scheme_of(equalities: &str, table: &Table) -> Scheme {
    let names = equalities.split('&').filter_map(|it| Some(it.split_once('=')?.0));
    distinct(names.filter(|name| table.column(name).is_some()).map(String::from))
}

/// cacheops ignores a filter on a `TextField`, a `BinaryField` or a `JSONField`.
fn is_compared(column: &Definition) -> bool {
    !["longtext", "longblob", "json"].contains(&column.base_type())
}

fn orders(columns: &[String]) -> Vec<Scheme> {
    let Some((first, others)) = columns.split_first() else { return vec![Scheme::new()] };
    let with_first = |order: Scheme| {
        (0..=order.len())
            .map(move |at| [&order[..at], std::slice::from_ref(first), &order[at..]].concat())
    };
    orders(others).into_iter().flat_map(with_first).collect()
}

/// A value goes from Python through JSON to Lua's `tostring`.
fn expression(column: &Definition) -> String {
    let name = spell::column(&column.name);
    let without_zeros = format!("replace({name}, '.000000', '')");
    let value = match column.outline() {
        _ if column.sql_type == "tinyint(1)" => format!("if({name}, 'true', 'false')"),
        Kind::DateTime(_) | Kind::Timestamp(_) => format!("concat({without_zeros}, '+00:00')"),
        Kind::Time(_) => without_zeros,
        Kind::Address(_) => format!("concat({name})"),
        _ => chosen::django(column),
    };
    if column.not_null { value } else { format!("if({name} is null, 'userdata: (nil)', {value})") }
}
