//! Fits a preset to a cache by the names of its keys alone. This is for the frameworks that choose
//! every key themselves, where there is nothing to learn from the values.

use std::collections::{BTreeMap, BTreeSet};

use super::presets::{cachalot, cacheops};
use super::schema::Schema;
use super::{Draft, Learnt, Preset, drafts};
use crate::audit::Error;
use crate::audit::learn::RuleDraft;
use crate::cache::{Cache, CacheSettings, Pace};

const NAMES_PER_STEP: usize = 1000;

/// What the names of a cache's keys have told.
#[derive(Default)]
struct Survey {
    keys: u64,
    /// How many of the framework's keys have each prefix.
    prefixes: BTreeMap<String, u64>,
}

/// Finds the prefix.
pub async fn cachalot(
    schema: &Schema,
    cache: CacheSettings,
    show: impl Fn(f64),
) -> Result<Learnt, Error> {
    let survey = Survey::take(cache, show, cachalot::prefix_of).await?;
    Ok(survey.conclude(Preset::DjangoCachalot, drafts(schema, Preset::DjangoCachalot)))
}

/// Finds the prefix, and the combinations of columns that the cached queries filter on.
pub async fn cacheops(
    schema: &Schema,
    cache: CacheSettings,
    show: impl Fn(f64),
) -> Result<Learnt, Error> {
    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    let survey = Survey::take(cache, show, |key| {
        let (prefix, table, equalities) = cacheops::split(key)?;
        for name in schema.indexes.keys().filter(|name| name.table == table) {
            let scheme = schema.table(name).map(|it| cacheops::scheme_of(equalities, it));
            seen.entry(name).or_default().extend(scheme);
        }
        Some(prefix)
    });
    let survey = survey.await?;
    let mut drafts = drafts(schema, Preset::DjangoCacheops);
    for Draft { table: name, rule, .. } in &mut drafts {
        if let Some((table, schemes)) = schema.table(name).zip(seen.remove(&*name)) {
            let add =
                |rule: RuleDraft| cacheops::rule(schema, table, rule, &Vec::from_iter(schemes));
            *rule = rule.take().map(add);
        }
    }
    Ok(survey.conclude(Preset::DjangoCacheops, drafts))
}

impl Survey {
    /// Lists every key. `prefix_of` gives the prefix of those that are the framework's.
    async fn take(
        settings: CacheSettings,
        show: impl Fn(f64),
        mut prefix_of: impl FnMut(&str) -> Option<&str>,
    ) -> Result<Self, Error> {
        let (pace, mut survey) = (Pace::new(Some(settings.purge_rate)), Self::default());
        let cache = Cache::new(settings);
        let mut listing = cache.list().await?;
        while let Some(keys) = listing.next(NAMES_PER_STEP).await? {
            for prefix in keys.iter().filter_map(|key| prefix_of(str::from_utf8(key).ok()?)) {
                *survey.prefixes.entry(prefix.into()).or_default() += 1;
            }
            survey.keys += keys.len() as u64;
            show(listing.done());
            pace.wait(keys.len()).await;
        }
        Ok(survey)
    }

    /// The drafts are dropped if no key was the framework's.
    fn conclude(self, preset: Preset, drafts: Vec<Draft>) -> Learnt {
        let learnt = Learnt { keys: self.keys, ..Learnt::default() };
        match self.prefixes.into_iter().max_by_key(|(_, keys)| *keys) {
            Some((prefix, _)) => {
                Learnt { prefix, advice: preset.convention().advice, drafts, ..learnt }
            }
            None => learnt,
        }
    }
}
