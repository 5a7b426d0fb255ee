//! The templates that the rules have for one cache, and which of them a key fits.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use super::hash;
use crate::model::context::Context;
use crate::model::ids::CacheId;
use crate::model::pattern::{Effect, Matcher};
use crate::model::table_name::TableName;
use crate::rules::{Form, Rule, Rules};
use crate::source::SourceSettings;
use crate::source::binlog::Survey;
use crate::source::client::Error;

pub struct Templates {
    pub all: Vec<Template>,
    pub context: Arc<Context>,
    /// Places in `all`, by the literal text that the keys start with.
    by_start: HashMap<Vec<u8>, Vec<usize>>,
    start_lengths: BTreeSet<usize>,
}

/// One rule's template, with one value for each of its `each` variables.
pub struct Template {
    pub rule: Arc<Rule>,
    /// There are several where tables with the same columns all make the same keys.
    pub forms: Vec<(TableName, Arc<Form>)>,
    /// For the key and for the field.
    matchers: OnceLock<[Option<Matcher>; 2]>,
}

impl Templates {
    /// A rule that does not fit its table has none, and `check` says why.
    pub async fn of(source: &SourceSettings, rules: &Rules, cache: CacheId) -> Result<Self, Error> {
        let own =
            Rules::from_iter(rules.for_caches().filter(|it| it.caches.contains(&cache)).cloned());
        let Survey { tables, mut catalogue, context, .. } = Survey::of(source, &own).await?;
        let mut groups = BTreeMap::new();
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
                    let id = (
                        rule.name.clone(),
                        form.template.clone(),
                        form.pattern.clone(),
                        hash(columns),
                    );
                    let new = || Template {
                        rule: rule.clone(),
                        forms: Vec::new(),
                        matchers: OnceLock::new(),
                    };
                    groups.entry(id).or_insert_with(new).forms.push((name.clone(), form.into()));
                }
            }
        }
        catalogue.hang_up().await;
        let (all, mut by_start) =
            (Vec::from_iter(groups.into_values()), HashMap::<Vec<u8>, Vec<_>>::new());
        for (index, template) in all.iter().enumerate() {
            by_start.entry(template.form().pattern.start.clone().into()).or_default().push(index);
        }
        Ok(Self {
            all,
            context: context.into(),
            start_lengths: by_start.keys().map(Vec::len).collect(),
            by_start,
        })
    }

    /// `key` is without the cache's prefix.
    pub fn fitting(&self, key: &[u8]) -> Vec<usize> {
        let starts = self
            .start_lengths
            .range(..=key.len())
            .filter_map(|&length| self.by_start.get(&key[..length]));
        starts.flatten().copied().filter(|&index| self.all[index].fits(key)).collect()
    }
}

impl Template {
    pub fn form(&self) -> &Form {
        &self.forms[0].1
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
