//! Tells whether a rule can make a given key.

use std::collections::BTreeSet;

use super::trial::guess_kind;
use super::{Mapper, Rule};
use crate::model::bookmark::Notes;
use crate::model::context::Context;
use crate::model::pattern::{Effect, Matcher};
use crate::model::table_name::TableName;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Template,
    /// The rule has a template with no literal text, which any key might fit.
    BareTemplate,
}

impl Rule {
    /// `key` is without the cache's prefix. The columns have the types that `notes` remember. Any other
    /// is taken for text, or else for an integer.
    pub fn fit(&self, key: &[u8], notes: &Notes, context: &Context) -> Option<Fit> {
        let bare = self.unpurgeable_templates().next().map(|_| Fit::BareTemplate);
        if !self.key_starts().any(|(_, start)| key.starts_with(start.as_bytes())) {
            return bare;
        }
        let covered =
            notes.types.keys().filter(|name| self.covers(name, false) || self.covers(name, true));
        let mut tables = Vec::from_iter(covered.cloned());
        if tables.is_empty() {
            tables.extend(
                self.tables.iter().map(|it| TableName::new(&it.schema.text, &it.table.text)),
            );
        }
        let mappers = tables.iter().filter_map(|table| {
            ["text", "1"].into_iter().find_map(|sample| {
                let kind = |name: &str| {
                    let remembered = notes.type_of(table, name).map(|column| column.outline());
                    remembered.or_else(|| Some(guess_kind(&[sample])))
                };
                Mapper::as_far_as_known(self, table, context, kind).ok()
            })
        });
        let patterns = mappers.flat_map(|mapper| mapper.patterns(self));
        let patterns = patterns.filter(|pattern| {
            !matches!(pattern.effect, Effect::Publish { .. })
                && key.starts_with(pattern.start.as_bytes())
        });
        let patterns = BTreeSet::from_iter(patterns);
        Matcher::new(&patterns).is_ok_and(|it| it.matches(key)).then_some(Fit::Template).or(bare)
    }
}
