//! Writes drafts as a commented TOML file.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{CACHE_PASSWORD_VARIABLE, Draft, Learnt, PASSWORD_VARIABLE, Preset};
use crate::audit::learn::{RuleDraft, comment, string};
use crate::cache::CacheSettings;
use crate::net::endpoint::Endpoint;
use crate::net::tls::Tls;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// The file names no more of the shapes that have no rule.
const MAX_LEFT: usize = 50;

const HEAD: &str = "\
# A starter configuration from `binsweep init`. Next:
#   1. Set the cache's url, and make each rule's keys those that the application uses.
#      They are guesses from primary and unique keys. Remove the rules of uncached tables.
#   2. Create a MySQL account for binsweep, and name it in the source's url.
#   3. binsweep grants    prints the SQL that the account needs
#   4. binsweep check     names anything that is still wrong
#   5. binsweep run
";

const LEARNT_HEAD: &str = "\
# From `binsweep init --cache`. Above each rule is what proves it. Keys that were not cached at the
# time have no rule, so audit again when the cache is warm. Next:
#   1. Create a MySQL account for binsweep, and name it in the source's url.
#   2. binsweep grants    prints the SQL that the account needs
#   3. binsweep check     names anything that is still wrong
#   4. binsweep run
#   5. binsweep audit     looks for stale keys, and for keys that no rule covers
";

pub fn write(source: &Endpoint, preset: Preset, drafts: &[Draft]) -> String {
    let (mut lines, convention) = (start(HEAD, source), preset.convention());
    lines.push(format!("\n[cache.main]\nurl = \"redis://127.0.0.1:6379/{}\"", convention.database));
    lines.extend(convention.advice.iter().map(|advice| comment(advice)));
    lines.push(prefix(convention.prefix));
    lines.extend(sections(drafts));
    lines.join("\n")
}

/// `url` is the cache's, as it was given.
pub fn write_learnt(
    source: &Endpoint,
    (url, cache): (&str, &CacheSettings),
    learnt: &Learnt,
) -> String {
    let (mut lines, server) = (start(LEARNT_HEAD, source), &cache.servers[0]);
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    let account =
        server.username.as_deref().map(|name| format!("{}@", utf8_percent_encode(name, ESCAPED)));
    let url = format!(
        "{scheme}://{}{}",
        account.unwrap_or_default(),
        rest.rsplit('@').next().unwrap_or(rest)
    );
    lines.push(format!("\n[cache.main]\nurl = {}", string(&url)));
    lines.extend(server.tls.as_ref().filter(|it| it.ca_file.is_some()).map(tls));
    lines.extend(server.password.as_ref().map(|_| {
        format!("# The password comes from {CACHE_PASSWORD_VARIABLE}, or from `password_file`.")
    }));
    lines.extend(learnt.advice.iter().map(|advice| comment(advice)));
    lines.push(prefix(&learnt.prefix));
    if !learnt.left.is_empty() {
        lines.push("# No rule covers these. Those that hold nothing of any row belong in this list.\n# ignore = [".into());
        let left = learnt.left.iter().take(MAX_LEFT);
        lines.extend(left.map(|(shape, why)| {
            comment(&format!("    {},    # {} keys: {why}", string(&shape.glob()), shape.keys))
        }));
        lines.push("# ]".into());
    }
    lines.extend(sections(&learnt.drafts));
    for (rule, why) in &learnt.guesses {
        lines.push(format!("\n{}", comment(why)));
        lines.extend(rule.text().lines().map(comment));
    }
    lines.join("\n")
}

fn start(head: &str, source: &Endpoint) -> Vec<String> {
    let account = utf8_percent_encode(source.username.as_deref().unwrap_or_default(), ESCAPED);
    let mut lines = vec![
        head.into(),
        "[source]".into(),
        format!("url = {}", string(&format!("mysql://{account}@{source}"))),
    ];
    lines.extend(source.tls.as_ref().map(tls));
    lines.extend([
        format!("# A password comes from {PASSWORD_VARIABLE}, or from a file:"),
        "# password_file = \"mysql-password\"".into(),
        "# Second deletes wait for the replicas that the application reads:".into(),
        "# replicas = [\"mysql://replica:3306\"]".into(),
    ]);
    lines
}

fn tls(tls: &Tls) -> String {
    match &tls.ca_file {
        Some(path) => format!("tls = {{ ca_file = {} }}", string(&path.to_string_lossy())),
        None => "tls = {}".into(),
    }
}

fn prefix(prefix: &str) -> String {
    format!("prefix = {}    # goes before every key", string(prefix))
}

/// A rule that several tables share is written once.
fn sections(drafts: &[Draft]) -> Vec<String> {
    let section = |draft: &Draft| {
        let notes = draft.notes.iter().map(|note| comment(note));
        let further = draft.further_rules.iter().map(|rule| format!("\n{}", rule.text()));
        let lines = notes.chain(draft.rule.as_ref().map(RuleDraft::text)).chain(further);
        format!("\n{}", Vec::from_iter(lines).join("\n"))
    };
    let mut written = BTreeSet::new();
    drafts.iter().map(section).filter(|text| written.insert(text.clone())).collect()
}
