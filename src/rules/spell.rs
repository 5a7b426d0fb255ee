//! Writes names and text in the syntax of rules, so that they read back as themselves.

use super::TablePattern;
use super::parse::Names;
use super::template::Template;
use crate::model::table_name::TableName;

/// Text for a template, outside any placeholder. A bare star would be taken for a misplaced glob.
pub fn literal(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}").replace('*', "{'*'}")
}

/// A column for a placeholder, in backticks only if it needs them.
pub fn column(name: &str) -> String {
    let mut names = Names::default();
    match Template::parse(&format!("{{{name}}}"), &mut names) {
        Ok(_) if names.columns == [name] => name.into(),
        _ => format!("`{}`", name.replace('`', "``")),
    }
}

/// A rule's `table`. Some names with a backtick cannot be written.
pub fn table(name: &TableName) -> Option<String> {
    let reads_back = |text: &String| {
        TablePattern::parse(text).is_ok_and(|pattern| pattern.exact().as_ref() == Some(name))
    };
    [name.to_string(), name.quoted()].into_iter().find(reads_back)
}
