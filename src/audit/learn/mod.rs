//! Learns the rules for uncovered keys from the cache and the tables.
//!
//! Each shape is read as a `sketch`, whose slots `candidates` fills with columns. Ids exist in every
//! table, so finding rows proves nothing. A candidate wins its `trial` only with witnesses.

mod candidates;
mod constants;
mod digests;
mod draft;
mod sketch;
mod trial;
mod veto;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use self::constants::Heads;
use self::digests::Preimages;
pub use self::draft::{RuleDraft, comment, string};
use self::sketch::Sketch;
use self::trial::{Specimen, Trial};
pub use self::veto::{forbids, is_off_limits};
use super::Error;
use super::contents::{Contents, squeezed};
use super::inspector::{EXAMPLES, Inspector};
use super::shapes::{FIELD, SEPARATORS, Shape, Shapes, Slot, is_slot};
use crate::model::context::Context;
use crate::model::keys::Name;
use crate::model::pattern::Matcher;
use crate::rules::spell;
use crate::source::SourceSettings;
use crate::source::binlog::context;
use crate::source::rows::Layout;

/// The largest shapes are studied, each against the tables whose names are most like it.
const MAX_SHAPES: usize = 200;
const MAX_TABLES: usize = 200;
/// For the values of one shape.
const MAX_BYTES: usize = 16 << 20;
/// Fewer keys than these seldom prove anything.
const FEWEST_KEYS: u64 = 5;
/// So many keys of a shape are tried as constant keys.
const MAX_CONSTANTS: usize = 24;

pub const OFF_LIMITS: &str =
    "they look like sessions, locks, limits or queues, which must not be deleted";
const TOO_FEW: &str = "they are too few to show whether their values come from rows";
const NO_EVIDENCE: &str = "their values show nothing of any row";

/// What one shape has taught.
#[derive(Clone)]
pub enum Lesson {
    Rules(Vec<RuleDraft>),
    /// With the reason why it must not be live.
    Guess(Box<RuleDraft>, &'static str),
    /// With the reason why there is no rule.
    Nothing(&'static str),
}

struct Learner<'a> {
    inspector: &'a mut Inspector,
    layouts: Vec<Arc<Layout>>,
    context: Context,
    preimages: Preimages,
    heads: Heads,
}

/// A lesson for each of the `shapes`, from the tables of the `wanted` schemas. `show` is told how many
/// shapes are done.
pub async fn learn(
    inspector: &mut Inspector,
    (source, wanted): (&SourceSettings, impl Fn(&str) -> bool),
    shapes: &[Shape],
    mut show: impl FnMut(usize),
) -> Result<Vec<Lesson>, Error> {
    let (reader, mut layouts) = (inspector.reader(), Vec::new());
    let context = context::of(source, &mut reader.catalogue).await?;
    for name in reader
        .catalogue
        .table_names(wanted)
        .await?
        .iter()
        .filter(|it| !it.is_shadow() && !shapes.is_empty())
    {
        layouts.extend(reader.describe(name).await?);
    }
    let prefix = inspector.cache.settings.prefix.clone();
    let shapes = Vec::from_iter(shapes.iter().map(|shape| shape.without_prefix(&prefix)));
    let studied =
        shapes.iter().take(MAX_SHAPES).flatten().filter(|it| !is_off_limits(&it.skeleton));
    let preimages = Preimages::find(inspector, &layouts, &context, studied).await?;
    let (mut learner, mut lessons) =
        (Learner { inspector, layouts, context, preimages, heads: Heads::default() }, Vec::new());
    for (rank, shape) in shapes.iter().enumerate() {
        show(rank);
        lessons.push(match shape {
            None => Lesson::Nothing("they lack the cache's prefix"),
            Some(shape)
                if is_off_limits(&shape.skeleton)
                    && learner
                        .layouts
                        .iter()
                        .all(|it| forbids(&shape.skeleton, &it.name.table)) =>
            {
                Lesson::Nothing(OFF_LIMITS)
            }
            Some(_) if rank >= MAX_SHAPES => {
                Lesson::Nothing("too many larger shapes came before them")
            }
            Some(shape) => learner.study(shape).await?,
        });
    }
    learner.study_together(&shapes, &mut lessons).await?;
    learner.reconcile(&shapes, &mut lessons);
    Ok(lessons)
}

impl Learner<'_> {
    async fn study(&mut self, shape: &Shape) -> Result<Lesson, Error> {
        let (mut rules, mut specimens) = (self.study_fields(shape).await?, Vec::new());
        if rules.is_empty() {
            specimens = self.specimens(shape).await?;
            let explained;
            (rules, explained) = self.explain(shape, &specimens).await?;
            // Constant keys may have been taken for free text, or differ only in a page's number.
            let may_be_constant = shape.skeleton.ends_with(Slot::Text.character())
                || (rules.is_empty() && shape.keys <= MAX_CONSTANTS as u64);
            let others = specimens
                .iter()
                .enumerate()
                .filter(|(index, _)| may_be_constant && !explained.contains(index));
            for (_, specimen) in others.take(MAX_CONSTANTS) {
                rules.extend(self.heads.rules_for(self.inspector, &self.layouts, specimen).await?);
            }
        }
        let tables = self
            .layouts
            .iter()
            .filter(|layout| rules.iter().any(|it| it.table_name == layout.name));
        let columns = HashSet::<_>::from_iter(
            tables.flat_map(|it| &it.table.columns).map(|it| squeezed(&it.name)),
        );
        if 2 * specimens
            .iter()
            .filter(|it| veto::is_state(&it.contents, |label| columns.contains(label)))
            .count()
            > specimens.len()
        {
            return Ok(Lesson::Nothing(OFF_LIMITS));
        }
        let why = if shape.skeleton.contains(is_slot) && shape.keys < FEWEST_KEYS {
            TOO_FEW
        } else {
            NO_EVIDENCE
        };
        Ok(match rules.iter().position(|rule| forbids(&shape.skeleton, &rule.table_name.table)) {
            Some(place) => Lesson::Guess(rules.swap_remove(place).into(), OFF_LIMITS),
            None if !rules.is_empty() => Lesson::Rules(rules),
            None if is_off_limits(&shape.skeleton) => Lesson::Nothing(OFF_LIMITS),
            None => {
                self.guess(shape).map_or(Lesson::Nothing(why), |it| Lesson::Guess(it.into(), why))
            }
        })
    }

    /// A few keys that differ in their last segment are a shape each, though they may be one family.
    async fn study_together(
        &mut self,
        shapes: &[Option<Shape>],
        lessons: &mut [Lesson],
    ) -> Result<(), Error> {
        let mut families = BTreeMap::<&str, (Vec<usize>, Vec<Vec<u8>>)>::new();
        for (place, shape) in shapes
            .iter()
            .enumerate()
            .filter(|(place, _)| matches!(lessons[*place], Lesson::Nothing(NO_EVIDENCE | TOO_FEW)))
        {
            let Some((shape, end)) = shape
                .as_ref()
                .filter(|it| it.keys < FEWEST_KEYS)
                .and_then(|it| Some((it, it.skeleton.rfind(SEPARATORS)?)))
            else {
                continue;
            };
            let (places, examples) = families.entry(&shape.skeleton[..=end]).or_default();
            places.push(place);
            examples.extend(shape.examples.iter().cloned());
        }
        for (start, (places, examples)) in
            families.into_iter().filter(|(_, (places, _))| places.len() >= 3)
        {
            let shape = Shape {
                skeleton: format!("{start}{}", Slot::Text.character()),
                keys: examples.len() as u64,
                examples,
            };
            if let lesson @ Lesson::Rules(_) = self.study(&shape).await? {
                places.into_iter().for_each(|place| lessons[place] = lesson.clone());
            }
        }
        Ok(())
    }

    /// For hashes whose fields are rows. Each field is studied as if it were a key.
    async fn study_fields(&mut self, shape: &Shape) -> Result<Vec<RuleDraft>, Error> {
        let (mut fields, mut rules) = (Shapes::new(EXAMPLES), Vec::new());
        for key in shape.examples.iter().take(20) {
            // An account that may not read fields can still learn all else.
            let Ok((_, own)) = self.inspector.cache.fields(key, 0).await else { break };
            if own.is_empty() {
                break;
            }
            own.iter().for_each(|field| fields.add(&[key, &[FIELD as u8][..], field].concat()));
        }
        let varies = |shape: &&Shape| {
            shape.skeleton.rsplit(FIELD).next().is_some_and(|field| field.contains(is_slot))
        };
        for shape in fields.finish().iter().filter(varies).take(3) {
            let specimens = self.specimens(shape).await?;
            rules.extend(self.explain(shape, &specimens).await?.0);
        }
        Ok(rules)
    }

    async fn specimens(&self, shape: &Shape) -> Result<Vec<Specimen>, Error> {
        let name = |example: &Vec<u8>| match example
            .iter()
            .position(|&it| it == FIELD as u8)
            .filter(|_| shape.skeleton.contains(FIELD))
        {
            Some(end) => {
                Name { key: example[..end].into(), field: Some(example[end + 1..].into()) }
            }
            None => Name::of_key(example.clone()),
        };
        let (names, mut specimens, mut done, mut bytes) =
            (Vec::from_iter(shape.examples.iter().map(name)), Vec::new(), 0, 0);
        while done < names.len() && bytes < MAX_BYTES {
            for stored in self.inspector.values(&Vec::from_iter(&names[done..])).await? {
                if let Some(contents) = (bytes < MAX_BYTES).then(|| Contents::of(&stored)).flatten()
                {
                    bytes += contents.bytes();
                    specimens.push(Specimen {
                        example: done,
                        name: names[done].clone(),
                        contents: contents.into(),
                    });
                }
                done += 1;
            }
        }
        Ok(specimens)
    }

    /// The rules that the specimens prove, and the places of the specimens that have rows under them.
    async fn explain(
        &mut self,
        shape: &Shape,
        specimens: &[Specimen],
    ) -> Result<(Vec<RuleDraft>, HashSet<usize>), Error> {
        let mut layouts = self.layouts.clone();
        layouts.sort_by_key(|layout| !resembles(shape, layout));
        layouts.truncate(MAX_TABLES);
        for sketch in Sketch::all(shape).iter().filter(|_| !specimens.is_empty()) {
            let mut trials = Vec::new();
            for layout in &layouts {
                for candidate in self.candidates(sketch, specimens, layout).await? {
                    trials.extend(self.try_out(candidate, sketch, specimens).await?);
                }
            }
            // The names decide only between candidates whose evidence is much the same.
            let score = |trial: &Trial| {
                let named = trial
                    .names()
                    .filter(|name| has_stem(shape, name.trim_end_matches("_id")))
                    .count();
                trial.score()
                    + 0.5 * f64::from(resembles(shape, &trial.candidate.layout))
                    + 0.4 * named.min(2) as f64
            };
            trials.sort_by(|a, b| score(b).total_cmp(&score(a)));
            if let Some(best) = trials.first().filter(|it| !it.proofs.is_empty()) {
                let explained = best.rows.iter().map(|(specimen, _)| *specimen).collect();
                return Ok((self.choose(trials, sketch, specimens).await?, explained));
            }
        }
        Ok(Default::default())
    }

    /// From the names alone.
    fn guess(&self, shape: &Shape) -> Option<RuleDraft> {
        let sketch = Sketch::all(shape)
            .pop()
            .filter(|it| it.slots == [Slot::Int] && shape.skeleton.ends_with(is_slot))?;
        let layout = self
            .layouts
            .iter()
            .find(|it| resembles(shape, it) && it.table.primary_key.len() == 1)?;
        sketch.draft(&layout.name, &[spell::column(&layout.table.primary_key[0])])
    }

    /// One shape's rule may fit the keys of other shapes too.
    fn reconcile(&self, shapes: &[Option<Shape>], lessons: &mut [Lesson]) {
        for place in 0..lessons.len() {
            let Lesson::Rules(rules) = lessons[place].clone() else { continue };
            let forms = rules.iter().filter_map(|draft| {
                let layout = self.layouts.iter().find(|it| it.name == draft.table_name)?;
                draft.forms(&layout.table, &self.context)
            });
            let patterns = Vec::from_iter(
                forms
                    .flat_map(|(_, forms)| forms)
                    .filter(|it| it.can_be_purged)
                    .map(|it| it.pattern),
            );
            let Ok(matcher) = Matcher::new(&patterns) else { continue };
            let fitting = |shape: &Option<Shape>| {
                shape
                    .iter()
                    .flat_map(|it| &it.examples)
                    .map(|key| matcher.matches(key))
                    .collect::<HashSet<_>>()
            };
            if shapes.iter().zip(&*lessons).any(|(shape, lesson)| {
                matches!(lesson, Lesson::Nothing(OFF_LIMITS)) && fitting(shape).contains(&true)
            }) {
                lessons[place] = Lesson::Guess(
                    rules[0].clone().into(),
                    "a purge of it would also take sessions, locks, limits or queues",
                );
                continue;
            }
            for (shape, lesson) in shapes.iter().zip(&mut *lessons) {
                if !matches!(lesson, Lesson::Rules(_)) && fitting(shape) == [true].into() {
                    *lesson = Lesson::Rules(rules.clone());
                }
            }
        }
    }
}

/// Whether the keys have the last word of the table's name.
fn resembles(shape: &Shape, layout: &Layout) -> bool {
    has_stem(shape, layout.name.table.rsplit('_').next().unwrap_or_default())
}

fn has_stem(shape: &Shape, word: &str) -> bool {
    let word = squeezed(word);
    let stem = word.trim_end_matches("ies").trim_end_matches('s');
    stem.len() >= 3 && squeezed(&shape.skeleton).contains(stem)
}
