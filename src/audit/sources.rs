//! The sources whose rows a cache's keys are compared with.

use crate::config::Config;
use crate::rules::Rules;
use crate::source::SourceSettings;

/// A key's name need not tell its source, so its rows are looked for on all of these.
#[derive(Clone)]
pub struct Sources {
    /// At least one, each with its rules.
    pub list: Vec<(SourceSettings, Rules)>,
    /// The file has more, so a row that none of these has may still exist.
    pub is_partial: bool,
}

impl Sources {
    /// Some of a file's sources, of which it has `all`.
    pub fn of<'a>(configs: impl IntoIterator<Item = &'a Config>, all: usize) -> Self {
        let list = configs.into_iter().map(|it| (it.source.clone(), it.rules.clone()));
        let list = Vec::from_iter(list);
        Self { is_partial: list.len() < all, list }
    }
}
