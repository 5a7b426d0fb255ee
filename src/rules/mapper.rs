//! A rule compiled for one table's shape, which turns a change into actions.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bind::{NOT_A_CONDITION, Node, Scope};
use super::entry::Entry;
use super::eval::Row;
use super::template::{Part, Template};
use super::{Made, Rule, shape};
use crate::model::actions::Action;
use crate::model::column::Kind;
use crate::model::context::Context;
use crate::model::glob;
use crate::model::json::Reach;
use crate::model::keys::Keys;
use crate::model::lookup::{Image, ImageShape};
use crate::model::pattern::{Effect, Pattern, Piece};
use crate::model::reason::Reason;
use crate::model::table_name::TableName;
use crate::model::value::{Cell, INEXACT, Missing};

/// Far above any real key. A longer one counts as unknown.
const MAX_KEY_LENGTH: usize = 64 * 1024;

#[derive(Debug)]
pub struct Mapper {
    pub(super) context: Arc<Context>,
    /// The context of the server's own time zone, if keys are to be made in that too.
    other_zone: Option<Context>,
    pub(super) condition: Option<Node>,
    pub(super) variants: Vec<Variant>,
    /// A glob's keys go long after the rule's own messages, so a purge's message follows them.
    after_scan: Vec<Arc<Pattern>>,
    /// With `Some`, each image is also kept for the rule's lookup.
    image_shape: Option<Arc<ImageShape>>,
}

/// An entry, with one value for each of its variables.
#[derive(Debug)]
pub(super) struct Variant {
    pub entry: usize,
    action: Action,
    pub target: Vec<Part<Node>>,
    pub argument: Option<Vec<Part<Node>>>,
    /// For a glob, all that it could match.
    wider: Option<Arc<Pattern>>,
}

impl Mapper {
    /// `kinds` are those of the rule's `used` columns.
    pub fn new(
        rule: &Rule,
        table: &TableName,
        kinds: &[Kind],
        context: &Context,
    ) -> Result<Self, String> {
        Self::of_entries(rule, table, (kinds, &[]), context, |_| true)
    }

    /// For the templates whose columns all have a kind. `kind` gives that by a column's name.
    pub fn as_far_as_known(
        rule: &Rule,
        table: &TableName,
        context: &Context,
        kind: impl Fn(&str) -> Option<Kind>,
    ) -> Result<Self, String> {
        let kinds = Vec::from_iter(rule.used.iter().map(|name| kind(name)));
        let lacking = Vec::from_iter((0..kinds.len()).filter(|&column| kinds[column].is_none()));
        let kinds = Vec::from_iter(kinds.into_iter().map(|it| it.unwrap_or(Kind::Unsupported)));
        Self::of_entries(rule, table, (&kinds, &lacking), context, |_| true)
    }

    /// For the stream, which does what needs no lookup and keeps the images for the rest.
    pub fn before_lookup(
        rule: &Rule,
        image_shape: ImageShape,
        context: &Context,
    ) -> Result<Self, String> {
        let kinds: Vec<_> = image_shape
            .kinds
            .iter()
            .map(|kind| kind.clone().unwrap_or(Kind::Unsupported))
            .collect();
        let wanted = |entry: &Entry| !needs_lookup(entry, &image_shape);
        let columns = (&kinds[..], &image_shape.lacking[..]);
        let mapper = Self::of_entries(rule, &image_shape.table, columns, context, wanted)?;
        Ok(Self { image_shape: rule.lookup.is_some().then(|| image_shape.into()), ..mapper })
    }

    /// For a lookup that cannot run yet.
    pub fn without_lookup(self) -> Self {
        Self { image_shape: None, ..self }
    }

    /// For the rest. It publishes again, since a message must follow every delete.
    pub fn after_lookup(
        rule: &Rule,
        image_shape: &ImageShape,
        kinds: &[Kind],
        context: &Context,
    ) -> Result<Self, String> {
        let wanted =
            |entry: &Entry| entry.action == Action::Publish || needs_lookup(entry, image_shape);
        Self::of_entries(rule, &image_shape.table, (kinds, &image_shape.lacking), context, wanted)
    }

    /// A template that uses a `lacking` column is left out, and a `where` that uses one holds.
    fn of_entries(
        rule: &Rule,
        table: &TableName,
        (kinds, lacking): (&[Kind], &[usize]),
        context: &Context,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Self, String> {
        let each = rule.each.iter().map(|values| &values[0]).collect();
        let mut scope = Scope { table, names: &rule.used, kinds, each };
        let wanted = |entry: &Entry| wanted(entry) && !entry.uses_any(lacking);
        let condition = (rule.condition.as_ref())
            .filter(|condition| !lacking.iter().any(|&column| condition.uses_column(column)));
        let condition = condition.map(|condition| Node::bind(condition, &scope)).transpose();
        let condition = condition.map_err(|problem| format!("in `where`, {problem}"))?;
        if condition.as_ref().is_some_and(|condition| !condition.is_condition()) {
            return Err(format!("in `where`, {NOT_A_CONDITION}"));
        }

        let mut variants = Vec::new();
        for (index, entry) in rule.entries.iter().enumerate().filter(|(_, entry)| wanted(entry)) {
            for mut number in 0..rule.variants(entry) {
                for variable in rule.variables(entry) {
                    let values = &rule.each[variable];
                    scope.each[variable] = &values[number % values.len()];
                    number /= values.len();
                }
                let mut variant = Variant {
                    entry: index,
                    action: entry.action,
                    target: bind(&entry.target, &scope)?,
                    argument: entry.argument.as_ref().map(|it| bind(it, &scope)).transpose()?,
                    wider: None,
                };
                if entry.action == Action::Pattern {
                    let wider = variant.pattern(entry, context);
                    let effect = if entry.has_members { Effect::Members } else { wider.effect };
                    variant.wider = Some(Pattern { effect, ..wider }.into());
                }
                // With no literal text, only its exact value tells a constant key from others.
                if entry.is_constant() && entry.is_bare() {
                    let exact =
                        write(&variant.target, false, Row { cells: &[], context }, &mut Vec::new());
                    if matches!(exact, Err(Missing::Unknown(_))) {
                        return Err(format!("the value of {} cannot be known", entry.target.text));
                    }
                }
                variants.push(variant);
            }
        }
        let has_globs = rule.entries.iter().any(|entry| entry.action == Action::Pattern);
        let after_scan = (variants.iter().map(|variant| (variant, &rule.entries[variant.entry])))
            .filter(|(_, it)| has_globs && it.action == Action::Publish && it.can_be_purged())
            .map(|(variant, entry)| variant.pattern(entry, context).into())
            .collect();
        let depends_on_zone = (variants.iter().flat_map(Variant::placeholders).chain(&condition))
            .any(Node::depends_on_zone);
        let other_zone = (context.server_zone.clone().filter(|_| depends_on_zone))
            .map(|time_zone| Context { time_zone, ..context.clone() });
        let context = Arc::new(context.clone());
        Ok(Self { context, other_zone, condition, variants, after_scan, image_shape: None })
    }

    /// How much this reads of the JSON document in one of the rule's `used` columns.
    pub fn reach(&self, column: usize) -> Reach {
        // An image is kept whole for its lookup.
        let mut reach = if self.image_shape.is_some() { Reach::Whole } else { Reach::NOTHING };
        let nodes = self.variants.iter().flat_map(Variant::placeholders).chain(&self.condition);
        nodes.for_each(|node| node.add_reach(column, &mut reach));
        reach
    }

    /// Whether `where` holds for any of a change's images. In doubt it does.
    pub fn matches(&self, images: &[&[Cell<'_>]]) -> bool {
        self.condition.as_ref().is_none_or(|condition| {
            self.rows(images)
                .any(|row| !matches!(row.truth(condition), Ok(false) | Err(Missing::Null)))
        })
    }

    /// Adds every action of a change's images that can be known, and says why if some cannot.
    pub fn make(&self, images: &[&[Cell<'_>]], made: &mut Made) -> Result<(), Reason> {
        let mut result = Ok(());
        for variant in &self.variants {
            let (keys, width) = (&mut made.keys[variant.action as usize], variant.action.width());
            let (first, bytes_before) = (keys.len(), keys.bytes());
            for row in self.rows(images) {
                let start = keys.len();
                let written = variant.write(row, keys);
                // Two images in two zones make four at most, and looking further back saves little.
                let repeats = |keys: &Keys| {
                    let mut earlier = (first..start).step_by(width).rev().take(3);
                    earlier.any(|it| (0..width).all(|at| keys.get(it + at) == keys.get(start + at)))
                };
                match written {
                    Ok(()) if start == first || !repeats(keys) => {
                        if let Some(wider) = &variant.wider {
                            made.wider.push(wider.clone());
                        }
                        continue;
                    }
                    Ok(()) | Err(Missing::Null) => {}
                    // Less is done for a cascade than for any other reason, so that one gives way.
                    Err(Missing::Unknown(Reason::Cascade)) => {
                        result = result.and(Err(Reason::Cascade))
                    }
                    Err(Missing::Unknown(reason)) => result = Err(reason),
                }
                keys.truncate(start);
            }
            made.bytes += keys.bytes() - bytes_before;
        }
        for message in &self.after_scan {
            made.after_scan.insert(message.clone());
        }
        if let Some(image_shape) = &self.image_shape {
            for cells in images {
                made.look_up(Image::new(image_shape.clone(), self.context.clone(), cells));
            }
        }
        result
    }

    /// What a purge must do for all that this could make, as far as a purge can.
    pub fn patterns(&self, rule: &Rule) -> BTreeSet<Pattern> {
        self.patterns_of(rule, |_| true)
    }

    /// The same for the templates that use one of these columns, with the messages that follow a purge.
    pub fn patterns_using(&self, rule: &Rule, columns: &[usize]) -> BTreeSet<Pattern> {
        self.patterns_of(rule, |entry| entry.uses_any(columns) || entry.action == Action::Publish)
    }

    fn patterns_of(&self, rule: &Rule, wanted: impl Fn(&Entry) -> bool) -> BTreeSet<Pattern> {
        let all = self.variants.iter().map(|variant| (variant, &rule.entries[variant.entry]));
        let purgeable = all.filter(|(_, entry)| entry.can_be_purged() && wanted(entry));
        purgeable.map(|(variant, entry)| variant.pattern(entry, &self.context)).collect()
    }

    pub(super) fn rows<'a>(
        &'a self,
        images: &'a [&'a [Cell<'a>]],
    ) -> impl Iterator<Item = Row<'a>> {
        let contexts = [&*self.context].into_iter().chain(&self.other_zone);
        contexts.flat_map(move |context| images.iter().map(move |&cells| Row { cells, context }))
    }
}

impl Variant {
    fn placeholders(&self) -> impl Iterator<Item = &Node> {
        self.target.iter().chain(self.argument.iter().flatten()).filter_map(|part| match part {
            Part::Placeholder(node) => Some(node),
            Part::Literal(_) => None,
        })
    }

    pub fn write<'a>(&'a self, row: Row<'a>, keys: &mut Keys) -> Result<(), Missing> {
        let is_glob = self.action == Action::Pattern;
        keys.push_with(|output| write(&self.target, is_glob, row, output))?;
        let Some(argument) = &self.argument else { return Ok(()) };
        keys.push_with(|output| write(argument, false, row, output))
    }

    pub fn pattern(&self, entry: &Entry, context: &Context) -> Pattern {
        let of = |parts: &[Part<Node>], effect| {
            let pieces = parts.iter().flat_map(|part| match part {
                Part::Literal(text) if self.action == Action::Pattern => {
                    glob::pieces(text.as_bytes()).expect("the rule has checked its globs")
                }
                Part::Literal(text) => vec![Piece::Text(text.clone().into())],
                Part::Placeholder(node) => vec![match shape::constant(node, context) {
                    // A channel is not scanned for, and a bare constant has nothing to be found by.
                    Some(Ok(text))
                        if text.len() <= shape::MAX_LENGTH
                            || !self.action.has_key()
                            || entry.is_bare() =>
                    {
                        Piece::Text(text)
                    }
                    _ => Piece::Regex(shape::regex(node, context)),
                }],
            });
            Pattern::of(pieces, effect)
        };
        let argument = || of(self.argument.as_deref().unwrap_or_default(), Effect::Delete);
        let effect = match self.action {
            Action::Pattern if entry.finds_tags => Effect::Tag { member_prefix: String::new() },
            Action::Delete | Action::Pattern => Effect::Delete,
            Action::Field => Effect::Fields(argument().into()),
            Action::Bump => Effect::Bump,
            Action::Tag => Effect::Tag { member_prefix: argument().start },
            Action::Publish => Effect::Publish { message: entry.purge_message.clone() },
        };
        of(&self.target, effect)
    }
}

fn needs_lookup(entry: &Entry, image_shape: &ImageShape) -> bool {
    image_shape
        .kinds
        .iter()
        .enumerate()
        .any(|(column, kind)| kind.is_none() && entry.uses_column(column))
}

fn bind(template: &Template, scope: &Scope<'_>) -> Result<Vec<Part<Node>>, String> {
    let parts = template.parts.iter().map(|part| match part {
        Part::Literal(text) => Ok(Part::Literal(text.clone())),
        Part::Placeholder(expression) => Node::bind(expression, scope).map(Part::Placeholder),
    });
    parts.collect::<Result<_, _>>().map_err(|problem| format!("in {}, {problem}", template.text))
}

fn write<'a>(
    parts: &'a [Part<Node>],
    is_glob: bool,
    row: Row<'a>,
    output: &mut Vec<u8>,
) -> Result<(), Missing> {
    let (start, mut result) = (output.len(), Ok(()));
    for part in parts {
        match part {
            Part::Literal(text) => output.extend_from_slice(text.as_bytes()),
            Part::Placeholder(node) => {
                let value = output.len();
                match row.write(node, output) {
                    // A NULL further on still settles it: there is no such key.
                    Err(Missing::Null) => return Err(Missing::Null),
                    written => result = result.and(written),
                }
                if is_glob {
                    glob::quote(output, value);
                }
            }
        }
        if output.len() - start > MAX_KEY_LENGTH {
            output.truncate(start);
            result = Err(INEXACT);
        }
    }
    result
}
