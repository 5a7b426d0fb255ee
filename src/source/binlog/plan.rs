//! What to do with the rows of one table map: the rules that they feed, and from which columns.

use std::sync::Arc;

use super::cascade::{Cascade, Cause, Effect};
use super::fallout::Fallout;
use super::former_rows::Lookout;
use super::input::Input;
use super::rows::{Change, Layout, Stored};
use super::shape::{Binding, Shape};
use super::survey::Survey;
use super::table_map::TableMap;
use super::trail::Fate;
use super::value::Decoder;
use crate::model::actions::Purge;
use crate::model::bookmark::Notes;
use crate::model::position::FilePosition;
use crate::model::reason::Reason;
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::model::value::{Cell, INEXACT, Missing, Value};
use crate::rules::section::Operation;
use crate::rules::{Made, Rule};
use crate::source::client::Error;

pub struct Plan {
    pub table: TableName,
    /// The same, as it is shown.
    pub label: Arc<str>,
    pub layout: Layout,
    pub targets: Vec<Target>,
    /// For the rules whose lookups read this table.
    pub lookouts: Vec<Lookout>,
    /// Whether the rows can be what the definition describes.
    pub fits: bool,
    pub excess_width: Option<usize>,
    /// Where the catalogue was read, if the plan depends on it.
    pub noted: Option<FilePosition>,
    /// In a system-versioned table, a delete is logged as an update of this column.
    row_end: Option<usize>,
}

pub struct Target {
    pub rule: Arc<Rule>,
    route: Route,
    /// `None` if the rule cannot be applied to rows of this shape.
    binding: Option<Binding>,
    /// For a cascade that need not purge the rule whole. The decoder reads the parent's new key.
    fallout: Option<(Fallout, Option<Decoder>)>,
}

enum Route {
    Direct,
    Cascade { cause: Operation, effect: Operation, to_null: bool },
}

pub enum RowOutcome {
    /// With the setting that has dropped it.
    Ignored(Fate),
    Matched,
    Unknown(Reason),
}

/// Room for a row's values, kept from row to row.
#[derive(Default)]
pub struct Scratch<'a>([Vec<Cell<'a>>; 2]);

impl Plan {
    /// `rest` is the table map after its name. `table` is from the catalogue at `noted`, or else is
    /// known to be the rows' own definition.
    pub async fn make(
        (survey, notes): (&mut Survey, &Notes),
        name: TableName,
        rest: Input<'_>,
        table: Option<Arc<Table>>,
        noted: Option<FilePosition>,
    ) -> Result<Self, Error> {
        let mut plan = Self {
            table: name.clone(),
            label: name.to_string().into(),
            layout: Layout::default(),
            targets: Vec::new(),
            lookouts: Vec::new(),
            fits: true,
            excess_width: None,
            noted: None,
            row_end: None,
        };
        let is_sequence = table.as_ref().is_some_and(|table| table.is_sequence);
        let direct =
            survey.sharing_rows_with(&name).chain([&name]).filter(|_| !is_sequence).flat_map(
                |table| {
                    survey.rules_of(table).iter().map(|rule| (rule.clone(), table.clone(), None))
                },
            );
        let cascades = survey.cascades.iter().filter(|cascade| cascade.parent == name);
        let cascaded = cascades.flat_map(|cascade| {
            let rules = survey
                .rules_of(&cascade.child)
                .iter()
                .filter(|rule| survey.is_concerned(rule, cascade, notes));
            rules.map(|rule| (rule.clone(), cascade.child.clone(), Some(cascade.clone())))
        });
        let wanted: Vec<_> = direct.chain(cascaded).collect();
        let watches = survey.watches.iter().filter(|watch| watch.table == name && table.is_some());
        let watches: Vec<_> = watches.cloned().collect();
        if wanted.is_empty() && watches.is_empty() {
            return Ok(plan);
        }

        let map = TableMap::parse(rest, survey.catalogue.server.is_mariadb()).ok();
        let mut shape = map.and_then(|map| Shape::new(survey, map, table));
        for (rule, covered, cascade) in wanted {
            let binding = match &mut shape {
                Some(shape) => shape.bind(&rule, (&covered, notes), cascade.as_ref()).await?,
                None => None,
            };
            let mut fallout = None;
            if let (Some(shape), Some(cascade)) = (&mut shape, &cascade)
                && let Some(found) = shape.survey.fallout(cascade, &rule)
            {
                let decoder = match found.moved_by() {
                    Some(column) => shape.decoder(column).await?,
                    None => None,
                };
                fallout = Some((found, decoder));
            }
            plan.targets.push(Target {
                fallout,
                rule,
                route: cascade.as_ref().map_or(Route::Direct, Route::of),
                binding,
            });
        }
        for watch in watches {
            plan.lookouts.push(watch.lookout(shape.as_mut()).await?);
        }
        plan.fits = shape.is_some();
        if let Some(shape) = shape {
            plan.layout = Layout::new(&shape.map.formats);
            (plan.row_end, plan.excess_width) = (shape.row_end(), shape.excess_width());
            plan.noted = noted.filter(|_| shape.trusts_catalogue);
        }
        Ok(plan)
    }

    /// If so, the rows are not even walked.
    pub fn is_idle(&self) -> bool {
        self.targets.is_empty() && self.lookouts.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        self.fits && self.targets.iter().all(|target| target.binding.is_some())
    }

    pub fn can_read_rows(&self) -> bool {
        self.targets.iter().any(|target| target.binding.is_some())
            || (self.fits && !self.lookouts.is_empty())
    }

    /// For rows that cannot be read, and so cannot be told apart by `operation`.
    pub fn may_concern(&self, target: &Target, logged: Operation, hidden_cascades: bool) -> bool {
        let may_be_delete =
            logged == Operation::Update && (self.row_end.is_some() || !self.can_read_rows());
        target.wants(logged, hidden_cascades)
            || (may_be_delete && target.wants(Operation::Delete, hidden_cascades))
    }

    pub fn operation(&self, logged: Operation, change: &Change<'_>) -> Operation {
        let ends_row = logged == Operation::Update
            && self.row_end.is_some_and(|column| change.touches(column));
        if ends_row { Operation::Delete } else { logged }
    }
}

impl Route {
    fn of(cascade: &Cascade) -> Self {
        let cause =
            if cascade.cause == Cause::Delete { Operation::Delete } else { Operation::Update };
        match cascade.effect {
            Effect::Delete => Self::Cascade { cause, effect: Operation::Delete, to_null: false },
            Effect::Update { to_null, .. } => {
                Self::Cascade { cause, effect: Operation::Update, to_null }
            }
        }
    }
}

impl Target {
    /// Whether a logged operation can concern this at all.
    pub fn wants(&self, operation: Operation, hidden_cascades: bool) -> bool {
        match self.route {
            Route::Direct => self.rule.on.contains(&operation),
            Route::Cascade { cause, .. } => hidden_cascades && cause == operation,
        }
    }

    /// The scans for a change whose keys a cascade has hidden. `None` means the rule's whole purge.
    /// Without the change, they cover any other change too.
    pub fn scans(
        &self,
        change: Option<&Change<'_>>,
    ) -> Option<impl Iterator<Item = Purge> + use<>> {
        let (fallout, decoder) = self.fallout.as_ref()?;
        Some(fallout.requests(
            match decoder.as_ref().zip(change).map(|(it, change)| it.new_value(change)) {
                Some(Ok(Value::Integer(key))) => Some(key),
                _ => None,
            },
        ))
    }

    pub fn apply<'a>(
        &self,
        logged: Operation,
        change: &Change<'a>,
        scratch: &mut Scratch<'a>,
        made: &mut Made,
    ) -> RowOutcome {
        let Some(binding) = &self.binding else { return RowOutcome::Unknown(Reason::Schema) };
        let touched = |watched: &Vec<usize>| {
            watched.iter().any(|&column| change.touches(column))
                || binding.derived.iter().any(|&column| change.new[column] == Stored::Absent)
        };
        if logged == Operation::Update && !binding.watched.as_ref().is_none_or(touched) {
            return RowOutcome::Ignored(Fate::Columns);
        }
        self.with_images(binding, logged, change, scratch, |images| outcome(binding, images, made))
    }

    /// Makes what a change would have made, had the rule not dropped it.
    pub fn make_anyway<'a>(
        &self,
        logged: Operation,
        change: &Change<'a>,
        scratch: &mut Scratch<'a>,
        made: &mut Made,
    ) {
        if let (Some(binding), Route::Direct, None) = (&self.binding, &self.route, &self.rule.bloom)
        {
            self.with_images(binding, logged, change, scratch, |it| {
                binding.mapper.make(it, made).ok()
            });
        }
    }

    fn with_images<'a, T>(
        &self,
        binding: &Binding,
        logged: Operation,
        change: &Change<'a>,
        scratch: &mut Scratch<'a>,
        then: impl FnOnce(&[&[Cell<'a>]]) -> T,
    ) -> T {
        let (operation, to_null) = match self.route {
            Route::Direct => (logged, false),
            Route::Cascade { effect, to_null, .. } => (effect, to_null),
        };
        let decode = |cells: &mut Vec<Cell<'a>>, read: &dyn Fn(&Decoder) -> Cell<'a>| {
            cells.clear();
            cells.extend(binding.decoders.iter().map(|decoder| {
                decoder.as_ref().map_or(Err(Missing::Unknown(Reason::Cascade)), read)
            }));
            for &column in &binding.misreported {
                cells[column] = Err(Missing::Unknown(Reason::RowImage));
            }
        };
        let [first, second] = &mut scratch.0;
        match operation {
            Operation::Insert => decode(first, &|decoder| decoder.new_value(change)),
            Operation::Update | Operation::Delete => decode(first, &|decoder| decoder.old(change)),
        }
        // Most updates leave a key's columns alone, and then one image tells all.
        let differs = operation == Operation::Update
            && (to_null
                || binding.decoders.iter().flatten().any(|decoder| change.touches(decoder.index)));
        if differs {
            decode(second, &|decoder| {
                if to_null { Err(Missing::Null) } else { decoder.new_value(change) }
            });
        }
        // A filter needs only the value that exists now.
        let skipped = usize::from(differs && self.rule.bloom.is_some());
        let images = &[first.as_slice(), second.as_slice()][skipped..=usize::from(differs)];
        if binding.padded.is_empty() {
            return then(images);
        }
        let respelt = respell(binding, images);
        then(&respelt.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }
}

fn outcome(binding: &Binding, images: &[&[Cell<'_>]], made: &mut Made) -> RowOutcome {
    if !binding.mapper.matches(images) {
        return RowOutcome::Ignored(Fate::Where);
    }
    match (binding.mapper.make(images, made), binding.has_lost_keys) {
        (Ok(()), false) => RowOutcome::Matched,
        (Ok(()), true) => RowOutcome::Unknown(Reason::Column),
        // Each of the two would purge only a part.
        (Err(Reason::Cascade), true) => RowOutcome::Unknown(Reason::Schema),
        (Err(reason), _) => RowOutcome::Unknown(reason),
    }
}

/// A parent's images, once for each way in which its children may be padded.
fn respell<'a>(binding: &Binding, images: &[&[Cell<'a>]]) -> Vec<Vec<Cell<'a>>> {
    let mut images: Vec<_> = images.iter().map(|cells| cells.to_vec()).collect();
    for (column, padding) in &binding.padded {
        let respelt = images.iter().flat_map(|cells| {
            let spellings = match &cells[*column] {
                Ok(Value::Bytes(stored)) => match padding.spellings(stored) {
                    Some(all) => all.into_iter().map(|it| Ok(Value::Bytes(it.into()))).collect(),
                    None => vec![Err(INEXACT)],
                },
                other => vec![other.clone()],
            };
            spellings
                .into_iter()
                .map(move |cell| [&cells[..*column], &[cell], &cells[column + 1..]].concat())
        });
        images = respelt.collect();
    }
    images
}
