//! Drafts the rules that a cache's own keys and values prove, and checks a preset against them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::presets::wordpress;
use super::schema::{self, Schema};
use super::{Draft, Preset, from_names};
use crate::audit::learn::{self, Lesson, RuleDraft, forbids, is_off_limits};
use crate::audit::{Error, Inspector, Shape, list_shapes};
use crate::cache::{CacheSettings, Pace};
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::model::pattern::Matcher;
use crate::rules::spell;
use crate::source::SourceSettings;

/// The shapes are drawn from no more keys than these.
const MAX_KEYS: usize = 500_000;

#[derive(Default)]
pub struct Learnt {
    /// How many keys were listed.
    pub keys: u64,
    pub prefix: String,
    /// What to compare with the application.
    pub advice: &'static [&'static str],
    pub drafts: Vec<Draft>,
    /// Each with the reason why it is commented out.
    pub guesses: Vec<(RuleDraft, String)>,
    /// The shapes that have no live rule, each with the reason.
    pub left: Vec<(Shape, &'static str)>,
}

/// One of a preset's templates.
struct Convention {
    draft: RuleDraft,
    start: String,
    matcher: Matcher,
    /// Whether no separator need stand between the prefix and the template.
    may_follow_a_word: bool,
}

/// `show` is told how much is done, from 0 to 1.
pub async fn learn(
    source: &SourceSettings,
    cache: CacheSettings,
    preset: Option<Preset>,
    show: impl Fn(f64),
) -> Result<Learnt, Error> {
    let schema = Schema::read(&source.endpoint).await?;
    match preset {
        Some(Preset::DjangoCachalot) => return from_names::cachalot(&schema, cache, show).await,
        Some(Preset::DjangoCacheops) => return from_names::cacheops(&schema, cache, show).await,
        _ => {}
    }
    let pace = Arc::new(Pace::new(Some(cache.purge_rate)));
    let mut inspector = Inspector::open(&[source], cache, Vec::new(), pace).await?;
    let shapes = list_shapes(&inspector, MAX_KEYS, |done| show(done / 4.0)).await?;
    let wanted =
        schema::wanted(&source.endpoint, inspector.reader().catalogue.server.ignores_case());
    let lessons = learn::learn(&mut inspector, (source, wanted), &shapes, |done| {
        show(0.25 + 0.75 * done as f64 / shapes.len() as f64)
    })
    .await?;
    inspector.reader().hang_up().await;

    let mut learnt = Learnt { keys: shapes.iter().map(|it| it.keys).sum(), ..Learnt::default() };
    let conventions = conventions(&schema, preset);
    let prefix = likeliest_prefix(&conventions, &shapes);
    let (mut rules, mut unused) = (Vec::new(), Vec::from_iter(&conventions));
    for (shape, lesson) in shapes.into_iter().zip(lessons) {
        let is_state = matches!(
            lesson,
            Lesson::Nothing(learn::OFF_LIMITS) | Lesson::Guess(_, learn::OFF_LIMITS)
        );
        let fitting = Vec::from_iter(conventions.iter().filter(|it| {
            !is_state && prefix.as_ref().is_some_and(|prefix| it.fits(prefix, &shape))
        }));
        unused.retain(|it| !fitting.iter().any(|own| std::ptr::eq(*own, *it)));
        let by_preset = fitting.iter().map(|it| {
            it.with_prefix(prefix.as_deref().unwrap_or_default(), "keys in the cache fit it")
        });
        match lesson {
            Lesson::Rules(own) => rules.extend(own),
            _ if !fitting.is_empty() => {}
            Lesson::Guess(rule, why) => {
                learnt.guesses.push((
                    *rule,
                    format!("{} keys look like {}, but {why}.", shape.keys, shape.name()),
                ));
                learnt.left.push((shape, why));
            }
            Lesson::Nothing(why) => learnt.left.push((shape, why)),
        }
        rules.extend(Vec::from_iter(by_preset.filter(|new| {
            !rules.iter().any(|old| {
                (&old.table, &old.keys, &old.patterns) == (&new.table, &new.keys, &new.patterns)
            })
        })));
    }
    let unused = |why| {
        let prefix = prefix.as_deref().unwrap_or_default();
        unused.iter().map(move |it| it.with_prefix(prefix, why))
    };
    match preset {
        // WordPress makes all of its keys in time, and its own tables' are no guess.
        None | Some(Preset::Wordpress) if prefix.is_some() => {
            rules.extend(unused("no such key is cached now, but WordPress makes them"));
        }
        None => {}
        Some(_) => {
            let why = "No key in the cache fits this one of the preset's.";
            let guesses = RuleDraft::merge(unused("")).into_iter();
            learnt.guesses.extend(guesses.map(|rule| (rule, why.into())));
        }
    }
    learnt.finish(&schema, RuleDraft::merge(rules), prefix);
    Ok(learnt)
}

impl Learnt {
    /// Moves what the templates all start with into the cache's prefix, and names the rules.
    fn finish(&mut self, schema: &Schema, mut rules: Vec<RuleDraft>, known_prefix: Option<String>) {
        let templates =
            Vec::from_iter(rules.iter_mut().flat_map(|it| it.templates().map(|it| it.clone())));
        let known = known_prefix
            .filter(|prefix| templates.iter().all(|it| it.starts_with(&spell::literal(prefix))));
        self.prefix = known.unwrap_or_else(|| common_prefix(&templates).into());
        let prefix = spell::literal(&self.prefix);
        self.guesses.retain_mut(|(rule, _)| rule.templates().all(|it| it.starts_with(&prefix)));
        for rule in rules.iter_mut().chain(self.guesses.iter_mut().map(|it| &mut it.0)) {
            rule.templates().for_each(|template| template.replace_range(..prefix.len(), ""));
            rule.evidence.iter_mut().for_each(|it| *it = it.replacen(&prefix, "", 1));
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for mut rule in rules {
            let count = counts.entry(rule.table.clone()).and_modify(|it| *it += 1).or_insert(1);
            rule.name = (*count > 1).then(|| format!("{}.{count}", rule.table));
            self.drafts.push(Draft::new(
                schema,
                &rule.table_name.clone(),
                rule.evidence.clone(),
                Ok(vec![rule]),
            ));
        }
    }
}

/// It ends before a word, and only where the templates then go on with different words.
fn common_prefix(templates: &[String]) -> &str {
    let Some(first) = templates.first() else { return "" };
    let literal = first.split(['{', '}']).next().unwrap_or_default();
    let is_prefix = |prefix: &&str| {
        let word = |it: &'_ String| {
            Some(it.strip_prefix(prefix)?.split(|it: char| !it.is_alphabetic()).next()?.to_owned())
                .filter(|it| !it.is_empty())
        };
        templates
            .iter()
            .map(word)
            .collect::<Option<BTreeSet<_>>>()
            .is_some_and(|words| words.len() > 1)
    };
    let ends = literal.rmatch_indices([':', '-', '_']).map(|(at, _)| &literal[..=at]);
    ends.filter(|it| it.ends_with(':') || it[..it.len() - 1].ends_with("cache"))
        .find(is_prefix)
        .unwrap_or_default()
}

/// With no preset, these are WordPress's if the schema is. Some of its keys hold only a time, and the
/// site's lists depend on those.
fn conventions(schema: &Schema, preset: Option<Preset>) -> Vec<Convention> {
    let preset = preset.unwrap_or(Preset::Wordpress);
    let tables = schema.indexes.keys().filter(|name| !forbids("", &name.table));
    let rules = tables.filter_map(|name| preset.rules(schema, name, &mut Vec::new()).ok());
    let mut rules = Vec::from_iter(rules.flatten());
    // A lone site's prefix is left to be found in the cache, since each drop-in has its own.
    let sites = schema.indexes.keys().filter_map(|name| wordpress::key_prefix(schema, name));
    let sites = Vec::from_iter(BTreeSet::from_iter(sites.filter(|_| preset == Preset::Wordpress)));
    if let [site] = &sites[..] {
        let templates = rules.iter_mut().flat_map(RuleDraft::templates);
        templates.for_each(|template| template.replace_range(..site.len(), ""));
    }
    let singles = rules.into_iter().flat_map(|rule| {
        let blank = RuleDraft { keys: Vec::new(), patterns: Vec::new(), ..rule.clone() };
        let keys = rule.keys.into_iter().map(|it| RuleDraft { keys: vec![it], ..blank.clone() });
        let patterns =
            rule.patterns.into_iter().map(|it| RuleDraft { patterns: vec![it], ..blank.clone() });
        Vec::from_iter(keys.chain(patterns))
    });
    let convention = |draft: RuleDraft| {
        let context = Context::offline(None, Dialect::Mysql);
        let form = draft.loose_forms(schema.table(&draft.table_name)?, &context)?.pop()?;
        Some(Convention {
            matcher: Matcher::new([&form.pattern]).ok()?,
            start: form.pattern.start,
            may_follow_a_word: sites.len() > 1,
            draft,
        })
    };
    singles.filter_map(convention).collect()
}

/// The one under which the most templates fit some keys. `None` if none fits any.
fn likeliest_prefix(conventions: &[Convention], shapes: &[Shape]) -> Option<String> {
    let mut fitting = BTreeMap::<String, BTreeSet<usize>>::new();
    let examples = shapes
        .iter()
        .filter(|it| !is_off_limits(&it.skeleton))
        .flat_map(|it| it.examples.iter().take(4));
    for key in examples.filter_map(|key| str::from_utf8(key).ok()) {
        for (place, convention) in
            conventions.iter().enumerate().filter(|(_, it)| !it.start.is_empty())
        {
            let splits = key.match_indices(&convention.start).map(|(at, _)| key.split_at(at));
            let mut splits = splits.filter(|(prefix, _)| {
                convention.may_follow_a_word || !prefix.ends_with(char::is_alphanumeric)
            });
            if let Some((prefix, _)) =
                splits.find(|(_, rest)| convention.matcher.matches(rest.as_bytes()))
            {
                fitting.entry(prefix.into()).or_default().insert(place);
            }
        }
    }
    fitting
        .into_iter()
        .max_by_key(|(prefix, templates)| (templates.len(), usize::MAX - prefix.len()))
        .map(|(prefix, _)| prefix)
}

impl Convention {
    fn fits(&self, prefix: &str, shape: &Shape) -> bool {
        shape.examples.iter().any(|key| {
            key.strip_prefix(prefix.as_bytes()).is_some_and(|key| self.matcher.matches(key))
        })
    }

    fn with_prefix(&self, prefix: &str, why: &str) -> RuleDraft {
        let (mut draft, mut evidence) = (self.draft.clone(), Vec::new());
        for template in draft.templates() {
            template.insert_str(0, &spell::literal(prefix));
            evidence.push(format!("{template} is the framework's: {why}."));
        }
        RuleDraft { evidence, ..draft }
    }
}
