//! WordPress with the Redis Object Cache drop-in, whose keys are `SITE:GROUP:KEY`.
//!
//! A query's result is kept under a key that holds its group's `last_changed`, so deleting that one
//! key expires every list. The drop-in writes `-` for a `:` in a group or a key.

use super::Convention;
use crate::audit::learn::RuleDraft;
use crate::init::schema::Schema;
use crate::model::table::Table;
use crate::model::table_name::{TableName, quote_name};
use crate::rules::spell;

pub const CONVENTION: Convention = Convention {
    prefix: "",
    database: 0,
    advice: &[
        "Set `prefix` to WP_REDIS_PREFIX, if that is set. Each key goes on with its site's own prefix.",
        "A site that is added to a network later needs rules too.",
    ],
};

/// One of WordPress's own tables.
struct CoreTable {
    /// Without the site's prefix.
    name: &'static str,
    /// Whether the sites of a network share the table and its keys.
    is_global: bool,
    keys: &'static [&'static str],
}

const fn of_site(name: &'static str, keys: &'static [&'static str]) -> CoreTable {
    CoreTable { name, is_global: false, keys }
}

const fn global(name: &'static str, keys: &'static [&'static str]) -> CoreTable {
    CoreTable { name, is_global: true, keys }
}

const RELATIONSHIPS: &str = "{replace(taxonomy, ':', '-')}_relationships:{object_id}";

const CORE_TABLES: [CoreTable; 16] = [
    of_site(
        "posts",
        &[
            "posts:{ID}",
            "posts:post_parent-{ID}",
            "posts:all_page_ids",
            "posts:last_changed",
            // Lists of comments and counts of terms leave out the posts that are not published.
            "comment:last_changed",
            "terms:last_changed",
            "calendar:get_calendar",
            "transient:is_multi_author",
            // These give a feed its Last-Modified, and have no TTL.
            "timeinfo:lastpostdate-gmt",
            "timeinfo:lastpostdate-blog",
            "timeinfo:lastpostdate-server",
            "timeinfo:lastpostdate-gmt-{post_type}",
            "timeinfo:lastpostdate-blog-{post_type}",
            "timeinfo:lastpostdate-server-{post_type}",
            "timeinfo:lastpostmodified-gmt",
            "timeinfo:lastpostmodified-blog",
            "timeinfo:lastpostmodified-server",
            "timeinfo:lastpostmodified-gmt-{post_type}",
            "timeinfo:lastpostmodified-blog-{post_type}",
            "timeinfo:lastpostmodified-server-{post_type}",
        ],
    ),
    of_site("postmeta", &["post_meta:{post_id}", "posts:last_changed"]),
    of_site(
        "options",
        &["options:{replace(option_name, ':', '-')}", "options:alloptions", "options:notoptions"],
    ),
    of_site(
        "comments",
        &[
            "comment:{comment_ID}",
            "comment:last_changed",
            "timeinfo:lastcommentmodified-gmt",
            "timeinfo:lastcommentmodified-blog",
            "timeinfo:lastcommentmodified-server",
        ],
    ),
    of_site("commentmeta", &["comment_meta:{comment_id}", "comment:last_changed"]),
    of_site("terms", &["terms:{term_id}", "terms:last_changed"]),
    of_site("term_taxonomy", &["terms:{term_id}", "terms:last_changed"]),
    of_site(
        "term_relationships",
        &[
            RELATIONSHIPS,
            "terms:last_changed",
            "posts:last_changed",
            // The object may be a link, whose entry holds its categories.
            "bookmark:{object_id}",
            "bookmark:get_bookmarks",
        ],
    ),
    of_site("termmeta", &["term_meta:{term_id}", "terms:last_changed"]),
    of_site("links", &["bookmark:{link_id}", "bookmark:get_bookmarks"]),
    global(
        "users",
        &[
            "users:{ID}",
            "userlogins:{replace(user_login, ':', '-')}",
            "useremail:{replace(user_email, ':', '-')}",
            "userslugs:{replace(user_nicename, ':', '-')}",
            "users:last_changed",
        ],
    ),
    global("usermeta", &["user_meta:{user_id}", "users:last_changed"]),
    global(
        "blogs",
        &[
            "sites:{blog_id}",
            "sites:last_changed",
            "site-details:{blog_id}",
            "blog-details:{blog_id}",
            "blog-details:{blog_id}short",
            "blog-lookup:{md5(concat(domain, path))}",
            "blog-id-cache:{md5(concat(domain, path))}",
        ],
    ),
    global("blogmeta", &["blog_meta:{blog_id}", "sites:last_changed"]),
    global("site", &["networks:{id}", "networks:last_changed"]),
    global(
        "sitemeta",
        &[
            "site-options:{site_id}-{replace(meta_key, ':', '-')}",
            "site-options:{site_id}-notoptions",
        ],
    ),
];

/// A site that has all of these tables is WordPress's. A plugin's `wp_wc_order_posts` has no such kin.
const OF_EVERY_SITE: [&str; 3] = ["posts", "postmeta", "options"];
const OF_EVERY_NETWORK: [&str; 2] = ["blogs", "sitemeta"];

/// The site that a table belongs to.
struct Site<'a> {
    table_prefix: &'a str,
    /// In a network, the prefix of the network's own tables, and the site's id.
    network: Option<(&'a str, u64)>,
}

impl<'a> Site<'a> {
    /// `None` unless the table is one of WordPress's own.
    fn of(schema: &Schema, name: &'a TableName) -> Option<(Self, &'static CoreTable)> {
        let has = |prefix: &str, tables: &[&str]| {
            let in_full = |table| TableName::new(&name.schema, format!("{prefix}{table}"));
            tables.iter().all(|table| schema.indexes.contains_key(&in_full(table)))
        };
        let (table_prefix, core) = CORE_TABLES.iter().find_map(|core| {
            let prefix = name.table.strip_suffix(core.name)?;
            has(prefix, &OF_EVERY_SITE).then_some((prefix, core))
        })?;
        // The first site of the network `wp_` has that prefix, and the second has `wp_2_`.
        let numbered = table_prefix.strip_suffix('_').into_iter().flat_map(|stem| {
            stem.char_indices().filter_map(|(at, _)| Some((&stem[..at], stem[at..].parse().ok()?)))
        });
        let mut networks = [(table_prefix, 1)].into_iter().chain(numbered);
        let network = networks.find(|(prefix, _)| has(prefix, &OF_EVERY_NETWORK));
        Some((Self { table_prefix, network }, core))
    }

    /// What the drop-in puts before a group, for a template.
    fn key_prefix(&self, is_global: bool) -> String {
        match self.network {
            Some(_) if is_global => ":".into(),
            Some((_, id)) => format!("{id}:"),
            None => spell::literal(self.table_prefix.trim_matches(['_', '-', ':', '$'])) + ":",
        }
    }

    /// One of its tables, for a lookup.
    fn table(&self, name: &str) -> String {
        quote_name(&format!("{}{name}", self.table_prefix))
    }
}

/// What all keys of the table's rules start with, if the table is WordPress's own.
pub fn key_prefix(schema: &Schema, name: &TableName) -> Option<String> {
    Site::of(schema, name).map(|(site, core)| site.key_prefix(core.is_global))
}

pub fn rules(schema: &Schema, table: &Table, blank: RuleDraft) -> Result<Vec<RuleDraft>, String> {
    let (site, core) = Site::of(schema, &blank.table_name)
        .ok_or("WordPress does not cache it, and a plugin's keys are the plugin's choice")?;
    let prefix = site.key_prefix(core.is_global);
    let with_keys = |keys: &[&str]| RuleDraft {
        keys: keys.iter().map(|key| format!("{prefix}{key}")).collect(),
        ..blank.clone()
    };
    // Each object's list of terms is kept in the order of their names, for each taxonomy.
    let of_its_objects = |columns: &[&str], lookup: String| RuleDraft {
        columns: columns.iter().map(|&column| column.into()).collect(),
        lookup: Some(lookup),
        ..with_keys(&[RELATIONSHIPS])
    };
    let (taxonomies, relationships) =
        (site.table("term_taxonomy"), site.table("term_relationships"));
    let mut rules = vec![with_keys(core.keys)];
    match (core.name, site.network) {
        ("term_relationships", _) => {
            rules[0].lookup = Some(format!(
                "SELECT taxonomy FROM {taxonomies} WHERE term_taxonomy_id = :term_taxonomy_id"
            ));
        }
        ("term_taxonomy", _) => rules.push(of_its_objects(
            &["term_id"],
            format!(
                "SELECT object_id FROM {relationships} WHERE term_taxonomy_id = :term_taxonomy_id"
            ),
        )),
        ("terms", _) => rules.push(of_its_objects(
            &["name"],
            format!(
                "SELECT t.taxonomy, r.object_id FROM {taxonomies} t JOIN {relationships} r \
                 ON r.term_taxonomy_id = t.term_taxonomy_id WHERE t.term_id = :term_id"
            ),
        )),
        // A network keeps a copy of these options among the site's details.
        ("options", Some((network, id))) => rules.push(RuleDraft {
            condition: Some("option_name in ('blogname', 'home', 'post_count', 'siteurl')".into()),
            lookup: Some(format!(
                "SELECT domain, path FROM {} WHERE blog_id = {id}",
                quote_name(&format!("{network}blogs"))
            )),
            keys: vec![
                format!(":site-details:{id}"),
                format!(":blog-details:{id}"),
                ":blog-lookup:{md5(concat(domain, path))}".into(),
            ],
            ..blank.clone()
        }),
        _ => {}
    }
    let fits = |rule: &RuleDraft| rule.lookup.is_some() || rule.has_its_columns_in(table);
    if !rules.iter().all(fits) {
        return Err("it lacks a column of WordPress's table of that name".into());
    }
    Ok(rules)
}
