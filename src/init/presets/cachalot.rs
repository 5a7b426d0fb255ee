//! django-cachalot keeps one key for each table, and without that key it serves none of the table's queries.

use super::Convention;
use crate::audit::learn::RuleDraft;
use crate::model::table_name::quote_name;

pub const CONVENTION: Convention = Convention {
    prefix: ":1:",
    database: 0,
    advice: &[
        "The prefix is KEY_PREFIX:VERSION: of the cache that CACHALOT_CACHE names.",
        "In the key, `default` is the database's name in DATABASES.",
    ],
};

const SHA1_DIGITS: usize = 40;

/// It is the same for a whole schema, so that it covers the tables of later migrations too.
pub fn rule(blank: RuleDraft) -> RuleDraft {
    let schema = &blank.table_name.schema;
    let is_plain = schema.chars().all(|it| it.is_alphanumeric() || it == '_');
    RuleDraft {
        table: format!("{}.*", if is_plain { schema.clone() } else { quote_name(schema) }),
        keys: vec!["{sha1(concat('default:', @table))}".into()],
        ..blank
    }
}

/// What stands before the digest, if the key may be one of cachalot's.
pub fn prefix_of(key: &str) -> Option<&str> {
    let prefix = key.trim_end_matches(|it: char| it.is_ascii_hexdigit());
    (key.len() - prefix.len() == SHA1_DIGITS && prefix.ends_with(':')).then_some(prefix)
}
