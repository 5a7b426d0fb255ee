//! The templates that the rules have for one cache, and which of them a key fits.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use super::{Error, Sources, hash};
use crate::model::context::Context;
use crate::model::ids::CacheId;
use crate::model::pattern::{Effect, Matcher, Pattern};
use crate::model::table_name::TableName;
use crate::rules::{Form, Rule, Rules};
use crate::source::SourceSettings;
use crate::source::binlog::Survey;
use crate::source::client;

pub struct Templates {
    pub all: Vec<Template>,
    /// By source.
    pub contexts: Vec<Arc<Context>>,
    /// Places in `all`, by the literal text that the keys start with.
    by_start: HashMap<Vec<u8>, Vec<usize>>,
    start_lengths: BTreeSet<usize>,
}

/// One rule's template, with one value for each of its `each` variables.
pub struct Template {
    pub rule: Arc<Rule>,
    /// There are several where tables with the same columns all make the same keys.
    /// Each has its source's place.
    pub forms: Vec<(usize, TableName, Arc<Form>)>,
    /// The places of those sources.
    sources: BTreeSet<usize>,
    /// For the key and for the field.
    matchers: OnceLock<[Option<Matcher>; 2]>,
}

impl Templates {
    /// A rule that does not fit its table has none, and `check` says why.
    pub async fn of(sources: &Sources, cache: CacheId) -> Result<Self, Error> {
        let (mut groups, mut contexts) = (Groups::new(), Vec::new());
        for (place, (source, rules)) in sources.list.iter().enumerate() {
            let own = rules.for_caches().filter(|it| it.caches.contains(&cache)).cloned().collect();
            let context = gather(&mut groups, (place, source), &own).await;
            contexts.push(context.map_err(Error::at(source))?.into());
        }
        let (all, mut by_start) =
            (Vec::from_iter(groups.into_values()), HashMap::<Vec<u8>, Vec<_>>::new());
        for (index, template) in all.iter().enumerate() {
            by_start.entry(template.form().pattern.start.clone().into()).or_default().push(index);
        }
        Ok(Self { all, contexts, start_lengths: by_start.keys().map(Vec::len).collect(), by_start })
    }

    /// `key` is without the cache's prefix.
    pub fn fitting(&self, key: &[u8]) -> Vec<usize> {
        let starts = self
            .start_lengths
            .range(..=key.len())
            .filter_map(|&length| self.by_start.get(&key[..length]));
        starts.flatten().copied().filter(|&index| self.all[index].fits(key)).collect()
    }

    /// Whether a source that the template lacks makes the key too: by another rule, or from a table
    /// with other columns, as while a migration goes from shard to shard.
    pub fn is_made_elsewhere(&self, index: usize, key: &[u8]) -> bool {
        let own = &self.all[index].sources;
        own.len() < self.contexts.len()
            && self.fitting(key).into_iter().any(|other| !self.all[other].sources.is_subset(own))
    }
}

/// By rule, text, pattern, and the hash of how the rows are read.
type Groups = BTreeMap<(Arc<str>, String, Pattern, u64), Template>;

/// Adds the forms that `rules` take on one source's tables.
async fn gather(
    groups: &mut Groups,
    (place, source): (usize, &SourceSettings),
    rules: &Rules,
) -> Result<Context, client::Error> {
    let Survey { tables, mut catalogue, context, .. } = Survey::of(source, rules).await?;
    for (name, known) in tables.iter().filter(|(_, known)| known.table.is_some()) {
        for rule in &known.rules {
            let mut kinds = HashMap::new();
            for used in &rule.used {
                if let Some(column) = known.columns(rule).find(|it| it.is_named(used)) {
                    kinds.insert(used.as_str(), catalogue.kind(column).await?);
                }
            }
            let forms = Form::all(rule, name, &context, |used| kinds.get(used).cloned());
            for form in forms.into_iter().flatten().filter(|it| it.action.has_key()) {
                let columns = Vec::from_iter(known.columns(rule).map(|it| &it.name));
                // Two sources may each have a rule of this name.
                let lookup = rule.lookup.as_ref().map(|_| &rule.saved);
                let reading = hash((columns, &rule.used, &rule.watched, &rule.ignored, lookup));
                let id = (rule.name.clone(), form.template.clone(), form.pattern.clone(), reading);
                let template = groups.entry(id).or_insert_with(|| Template {
                    rule: rule.clone(),
                    forms: Vec::new(),
                    sources: BTreeSet::new(),
                    matchers: OnceLock::new(),
                });
                template.forms.push((place, name.clone(), form.into()));
                template.sources.insert(place);
            }
        }
    }
    catalogue.hang_up().await;
    Ok(context)
}

impl Template {
    pub fn form(&self) -> &Form {
        &self.forms[0].2
    }

    pub fn fits(&self, key: &[u8]) -> bool {
        self.matchers()[0].as_ref().is_some_and(|it| it.matches(key))
    }

    pub fn fits_field(&self, field: &[u8]) -> bool {
        self.matchers()[1].as_ref().is_some_and(|it| it.matches(field))
    }

    fn matchers(&self) -> &[Option<Matcher>; 2] {
        self.matchers.get_or_init(|| {
            let key = &self.form().pattern;
            let field = if let Effect::Fields(field) = &key.effect { Some(&**field) } else { None };
            [Some(key), field].map(|pattern| Matcher::new([pattern?]).ok())
        })
    }
}
