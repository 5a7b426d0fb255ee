//! Sorts the names of a cache's keys: those that a rule covers, those that are ignored, and the rest.
//! It reads no value.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::inspector::{EXAMPLES, Inspector};
use super::shapes::{Shape, Shapes};
use super::spelling::{self, Likely};
use super::templates::Templates;
use super::{Error, Sources};
use crate::cache::{Cache, Pace};
use crate::model::ids::CacheId;
use crate::model::problem::{Finding, Kind};

pub const NAMES_PER_STEP: usize = 1000;

pub struct Census {
    pub covered: Vec<Shape>,
    pub ignored: Vec<Shape>,
    pub uncovered: Vec<Shape>,
    /// It is empty unless every key was seen.
    pub unused: Vec<Unused>,
    pub is_whole: bool,
}

/// A template that no key fits.
pub struct Unused {
    pub rule: Arc<str>,
    pub template: String,
    likely: Option<Likely>,
    prefix: String,
}

/// A census that is being taken.
pub struct Count {
    templates: Arc<Templates>,
    prefix: String,
    cache: Arc<Cache>,
    /// Covered, ignored and uncovered.
    shapes: [Shapes; 3],
    /// By template.
    is_used: Vec<bool>,
}

impl Count {
    /// It keeps so many `examples` of each uncovered shape.
    pub fn new(templates: Arc<Templates>, cache: &Arc<Cache>, examples: usize) -> Self {
        Self {
            cache: cache.clone(),
            prefix: cache.settings.prefix.clone(),
            shapes: [8, 8, examples].map(Shapes::new),
            is_used: vec![false; templates.all.len()],
            templates,
        }
    }

    /// Returns the templates by which the key is to be audited.
    pub fn add(&mut self, whole: &[u8]) -> Vec<usize> {
        let key = whole.strip_prefix(self.prefix.as_bytes());
        let fitting = key.map(|key| self.templates.fitting(key)).unwrap_or_default();
        fitting.iter().for_each(|&template| self.is_used[template] = true);
        let is_ignored = self.cache.ignores(whole);
        self.shapes[if is_ignored { 1 } else { 2 * usize::from(fitting.is_empty()) }].add(whole);
        if is_ignored { Vec::new() } else { fitting }
    }

    /// By rule and text: the places of the templates of which no variant has been seen.
    fn unseen(&self) -> BTreeMap<(&Arc<str>, &String), Vec<usize>> {
        let mut variants = BTreeMap::<_, Vec<_>>::new();
        for (index, template) in self.templates.all.iter().enumerate() {
            variants
                .entry((&template.rule.name, &template.form().template))
                .or_default()
                .push(index);
        }
        variants.retain(|_, places| places.iter().all(|&it| !self.is_used[it]));
        variants
    }

    pub fn finish(mut self, is_whole: bool) -> Census {
        let [covered, ignored, uncovered] =
            std::mem::replace(&mut self.shapes, [0; 3].map(Shapes::new)).map(Shapes::finish);
        let unused =
            self.unseen().into_iter().filter(|_| is_whole).map(|((rule, template), variants)| {
                let mut forms = variants.iter().take(8).map(|&it| self.templates.all[it].form());
                let likely = forms.find_map(|form| {
                    spelling::nearest(
                        (&self.prefix, self.is_used.contains(&true)),
                        &form.stretches(),
                        &uncovered,
                    )
                });
                Unused {
                    rule: rule.clone(),
                    template: template.clone(),
                    likely,
                    prefix: self.prefix.clone(),
                }
            });
        Census { unused: unused.collect(), covered, ignored, uncovered, is_whole }
    }
}

/// Lists the cache at so many keys a second, for as long as some template has not been seen.
/// `None` if the cache is empty, which proves nothing and needs no question to the source.
pub async fn take_census(
    sources: &Sources,
    (id, cache): (CacheId, &Arc<Cache>),
    rate: u32,
) -> Result<Option<Census>, Error> {
    let (mut listing, pace, mut count) =
        (cache.list().await?, Pace::new(Some(rate)), None::<Count>);
    let step = pace.step().min(NAMES_PER_STEP);
    while let Some(keys) = listing.next(step).await? {
        if count.is_none() && !keys.is_empty() {
            count = Some(Count::new(Templates::of(sources, id).await?.into(), cache, 32));
        }
        if let Some(count) = &mut count {
            keys.iter().for_each(|key| drop(count.add(key)));
            if count.unseen().is_empty() {
                break;
            }
        }
        pace.wait(step).await;
    }
    Ok(count.map(|count| count.finish(listing.is_over())))
}

/// The shapes of a cache for which there are no rules yet, from about so many keys. `show` is told how
/// much is done, from 0 to 1.
pub async fn list_shapes(
    inspector: &Inspector,
    most: usize,
    show: impl Fn(f64),
) -> Result<Vec<Shape>, Error> {
    let (mut listing, mut shapes, mut seen) =
        (inspector.cache.list().await?, Shapes::new(EXAMPLES), 0);
    while seen < most
        && let Some(keys) = listing.next(NAMES_PER_STEP).await?
    {
        keys.iter().for_each(|key| shapes.add(key));
        seen += keys.len();
        show(listing.done().max(seen as f64 / most as f64));
        inspector.pace.wait(keys.len()).await;
    }
    Ok(shapes.finish())
}

impl Unused {
    /// The uncovered shape that it was probably meant for.
    pub fn nearest(&self) -> Option<&str> {
        self.likely.as_ref().map(|it| it.shape.as_str())
    }

    /// `None` if it may merely be cold.
    pub fn finding(&self, cache: &str) -> Option<Finding> {
        let (Self { rule, template, prefix, .. }, likely) = (self, self.likely.as_ref()?);
        let spelling = likely.spelling(template);
        let fix = match (
            spelling.strip_prefix(prefix.as_str()),
            spelling.strip_suffix(template.as_str()),
        ) {
            (Some(same), _) if same == template => {
                "make the placeholders give values like those in the keys".into()
            }
            (_, Some(start)) => format!("set the cache's prefix to {start:?}"),
            (Some(rest), None) => format!("write {rest}"),
            (None, None) => {
                format!("change the cache's prefix and the template to give {spelling}")
            }
        };
        let message = format!(
            "no key in cache {cache} fits {prefix}{template}, and no rule covers the {} that look like {}, so it may be meant as {spelling}",
            likely.keys, likely.shape
        );
        let fix = format!("{fix}, or list those keys in cache.{cache}.ignore");
        Some(
            Finding::warning(format!("rule {rule} template {template}"), message, fix)
                .of_kind(Kind::TemplateMisspelt),
        )
    }
}
