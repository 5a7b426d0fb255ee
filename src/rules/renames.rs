//! Lets a rule follow columns that a migration has renamed, until its file catches up.

use std::sync::Arc;

use super::Rule;
use super::section::RuleSection;
use crate::model::table::Renames;

impl Rule {
    /// The same rule with each renamed column under its present name. A Bloom filter follows none,
    /// since its scans ask for the columns that the file names.
    pub fn following(self: &Arc<Self>, renames: &Renames) -> Arc<Self> {
        let written = self.as_written();
        let own = written.columns().filter_map(|name| Some((name, renames.present_name(name)?)));
        let own: Renames = own.map(|(old, new)| (old.to_lowercase(), new.into())).collect();
        if own.is_empty() || written.bloom.is_some() {
            return written.clone();
        }
        let mut rule = Self { original: Some(written.clone()), ..Self::clone(written) };
        let names = rule.used.iter_mut().chain(rule.watched.iter_mut().flatten());
        for name in names.chain(&mut rule.ignored) {
            *name = own.present_name(name).unwrap_or(name).into();
        }
        rule.saved = format!("[{},{}]", written.saved, serde_json::json!(own)).into();
        rule.into()
    }

    /// The version that the file has.
    pub fn as_written(self: &Arc<Self>) -> &Arc<Self> {
        self.original.as_ref().unwrap_or(self)
    }

    /// The same, for whoever has no need to share it.
    pub fn written(&self) -> &Self {
        self.original.as_deref().unwrap_or(self)
    }
}

/// A saved form is a section, or else a list of a section and the renames that it follows.
pub(super) fn read_saved(saved: &str) -> Option<(RuleSection, Renames)> {
    match saved.starts_with('[') {
        true => serde_json::from_str(saved).ok(),
        false => Some((serde_json::from_str(saved).ok()?, Renames::default())),
    }
}
