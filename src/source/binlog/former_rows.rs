//! Finds the keys that a lookup misses because a row that it reads has changed or gone.
//!
//! A lookup sees its tables as they are when it runs. But each later change to them is in the log,
//! with the row as it was. If that row tells all that the keys need, they are made from it at once.
//! If not, the lookups that may have missed it are run again, with that row in its table's place.

use std::sync::Arc;

use super::recent::{self, Recent};
use super::rows::Change;
use super::shape::Shape;
use super::value::Decoder;
use super::{Known, Survey};
use crate::model::column::Kind;
use crate::model::lookup::{FormerRow, Image, ImageShape, Query};
use crate::model::reason::Reason;
use crate::model::table::Table;
use crate::model::table_name::{TableName, quote_name};
use crate::model::value::Missing;
use crate::rules::lookup::{self, Joined, Lookup};
use crate::rules::section::Operation;
use crate::rules::{Made, Mapper, Rule};
use crate::source::client::Error;

/// With no column to match by, each recent lookup must be repeated. More than these purge instead.
const MAX_UNMATCHED: usize = 1000;

/// One of the tables that a rule's lookup reads, for changes to the table `changed`.
#[derive(Clone)]
pub struct Watch {
    pub rule: Arc<Rule>,
    pub table: TableName,
    pub changed: TableName,
    /// Its place in the lookup's anatomy.
    index: usize,
    /// For each of the rule's `used` columns, the one of `table` that gives it, if those are enough.
    direct: Option<Vec<Option<String>>>,
}

/// A watch, ready for rows of one shape.
pub struct Lookout {
    pub rule: Arc<Rule>,
    /// An update counts only if it touches one of these.
    mentioned: Vec<usize>,
    /// `None` if the rows cannot be read.
    method: Option<Method>,
}

enum Method {
    Direct(Mapper, Vec<Option<Decoder>>),
    Again {
        changed: TableName,
        query: Arc<Query>,
        place: usize,
        decoders: Vec<Decoder>,
        /// One of those, and the number of the parameter that it must equal.
        key: Option<(usize, usize)>,
    },
}

impl Watch {
    pub fn all(survey: &Survey, changed: &TableName, known: &Known) -> Vec<Self> {
        let mut watches = Vec::new();
        for rule in &known.rules {
            let tables = rule.lookup_tables(changed, survey.ignores_case());
            for (index, table) in tables.into_iter().enumerate() {
                let (rule, changed) = (rule.clone(), changed.clone());
                let mut watch = Self { rule, table, changed, index, direct: None };
                let definitions = known.table.as_deref().zip(survey.table(&watch.table));
                watch.direct = definitions.and_then(|(own, read)| watch.columns(own, read));
                watches.push(watch);
            }
        }
        watches
    }

    /// Whether the rule's lookups must be remembered for a while.
    pub fn needs_recent(&self, survey: &Survey) -> bool {
        self.direct.is_none() && survey.table(&self.table).is_some()
    }

    fn lookup(&self) -> (&Lookup, &Joined) {
        let lookup = self.rule.lookup.as_ref().expect("only a lookup has tables to watch");
        (lookup, &lookup.anatomy.tables[self.index])
    }

    fn columns(&self, own: &Table, read: &Table) -> Option<Vec<Option<String>>> {
        let (rule, (lookup, joined)) = (&self.rule, self.lookup());
        let is_integer = |table: &Table, name: &str| {
            table.column(name).is_some_and(|(_, it)| matches!(it.outline(), Kind::Integer { .. }))
        };
        let source = |(index, used): (usize, &String)| {
            match own.column(used) {
                None => {
                    lookup.anatomy.source_of(used, joined).filter(|it| read.column(it).is_some())
                }
                // Text can be equal and still be spelt in another way.
                Some(_) => lookup.anatomy.equated_in(joined).find_map(|(column, parameter)| {
                    let is_same = is_integer(own, used) && is_integer(read, column);
                    (is_same && lookup.parameters[parameter] == index).then_some(column)
                }),
            }
            .map(str::to_owned)
        };
        let columns: Vec<_> = rule.used.iter().enumerate().map(source).collect();
        let needed = rule.needed_after_lookup(|index| own.column(&rule.used[index]).is_none());
        needed.iter().all(|&index| columns[index].is_some()).then_some(columns)
    }

    pub async fn lookout(&self, shape: Option<&mut Shape<'_>>) -> Result<Lookout, Error> {
        let mut lookout = Lookout { rule: self.rule.clone(), mentioned: Vec::new(), method: None };
        let Some(shape) = shape else { return Ok(lookout) };
        let mut names = shape.names();
        names.retain(|name| self.lookup().0.anatomy.mentions(name));
        lookout.mentioned = names.iter().filter_map(|name| shape.index(name)).collect();
        lookout.method = match &self.direct {
            Some(columns) => self.direct(shape, columns).await?,
            None => self.again(shape, &names).await?,
        };
        Ok(lookout)
    }

    async fn direct(
        &self,
        shape: &mut Shape<'_>,
        columns: &[Option<String>],
    ) -> Result<Option<Method>, Error> {
        let (mut decoders, mut own_kinds, mut kinds) = (Vec::new(), Vec::new(), Vec::new());
        for (used, column) in self.rule.used.iter().zip(columns) {
            let decoder = match column {
                Some(column) => shape.decoder(column).await?,
                None => None,
            };
            let own = shape.survey.table(&self.changed).and_then(|table| table.column(used));
            let own = own.map(|(_, column)| column.outline());
            kinds.push(decoder.as_ref().map(|it| it.kind.clone()).or(own.clone()));
            own_kinds.push(own);
            decoders.push(decoder);
        }
        // A column that neither table has is one that the rule waits for, or has lost.
        let lacking = Vec::from_iter((0..kinds.len()).filter(|&column| kinds[column].is_none()));
        if lacking.iter().any(|&column| columns[column].is_some()) {
            return Ok(None);
        }
        let kinds = Vec::from_iter(kinds.into_iter().map(|it| it.unwrap_or(Kind::Unsupported)));
        let image_shape = ImageShape { table: self.changed.clone(), kinds: own_kinds, lacking };
        let mapper = Mapper::after_lookup(&self.rule, &image_shape, &kinds, &shape.survey.context);
        Ok(mapper.ok().map(|mapper| Method::Direct(mapper, decoders)))
    }

    async fn again(
        &self,
        shape: &mut Shape<'_>,
        names: &[String],
    ) -> Result<Option<Method>, Error> {
        let (lookup, joined) = self.lookup();
        let (mut decoders, mut values) = (Vec::new(), vec!["1".to_owned()]);
        for name in names {
            let Some(decoder) = shape.decoder(name).await? else { return Ok(None) };
            let is_selected = |used: &String| lookup.anatomy.source_of(used, joined) == Some(name);
            // It would come back as a DATETIME, which no time zone is applied to.
            if matches!(decoder.kind, Kind::Timestamp(_)) && self.rule.used.iter().any(is_selected)
            {
                return Ok(None);
            }
            values.push(format!("{} AS {}", typed_parameter(&decoder.kind), quote_name(name)));
            decoders.push(decoder);
        }
        let key = lookup.anatomy.equated_in(joined).find_map(|(column, parameter)| {
            Some((names.iter().position(|name| name.eq_ignore_ascii_case(column))?, parameter))
        });
        let sql = joined.replace_in(&lookup.query.sql, &format!("SELECT {}", values.join(", ")));
        let (query, place) = (Arc::new(Query { sql, ..lookup.query }), joined.parameters_before);
        Ok(Some(Method::Again { changed: self.changed.clone(), query, place, decoders, key }))
    }
}

/// A parameter that compares and shows as a column of this kind does.
fn typed_parameter(kind: &Kind) -> String {
    let target = match kind {
        Kind::Text(collation) => {
            return format!(
                "CONVERT(? USING {}) COLLATE {}",
                collation.charset_name(),
                collation.name
            );
        }
        Kind::Integer { unsigned: false, .. } => "SIGNED".into(),
        Kind::Integer { .. } | Kind::Bit | Kind::Year => "UNSIGNED".into(),
        Kind::Decimal { precision, scale } => format!("DECIMAL({precision}, {scale})"),
        Kind::Date => "DATE".into(),
        Kind::Time(digits) => format!("TIME({digits})"),
        Kind::DateTime(digits) | Kind::Timestamp(digits) => format!("DATETIME({digits})"),
        Kind::Binary { .. } => "BINARY".into(),
        _ => return "?".into(),
    };
    format!("CAST(? AS {target})")
}

impl Lookout {
    /// Adds what the old image of an update or a delete asks for to `made`, and returns whether there was anything.
    pub fn apply(
        &self,
        operation: Operation,
        change: &Change<'_>,
        recent: &Recent,
        made: &mut Made,
    ) -> Result<bool, Reason> {
        let is_touched = || self.mentioned.iter().any(|&column| change.touches(column));
        match (operation, &self.method) {
            (Operation::Update, _) if !is_touched() => Ok(false),
            (_, None) => Err(Reason::Lookup),
            (_, Some(Method::Direct(mapper, decoders))) => {
                let absent = Err(Missing::Unknown(Reason::Lookup));
                let cells = decoders
                    .iter()
                    .map(|it| it.as_ref().map_or(absent.clone(), |it| it.old(change)));
                mapper.make(&[&cells.collect::<Vec<_>>()], made).map(|()| true)
            }
            (_, Some(Method::Again { changed, query, place, decoders, key })) => {
                let values =
                    decoders.iter().map(|it| lookup::parameter(&it.old(change), Some(&it.kind)));
                let values: Vec<_> = values.collect();
                let key = key.and_then(|(column, parameter)| {
                    Some(recent::Key::of(&self.rule, parameter, values[column].as_ref().ok()?))
                });
                let mut images =
                    recent.matching(&self.rule, key, &made.images).ok_or(Reason::Lookup)?;
                images.retain(|image| image.shape.table == *changed);
                if images.is_empty() {
                    return Ok(false);
                } else if key.is_none() && images.len() > MAX_UNMATCHED {
                    return Err(Reason::Lookup);
                }
                let values =
                    values.into_iter().collect::<Result<_, _>>().or(Err(Reason::RowImage))?;
                let former_row =
                    Some(Arc::new(FormerRow { query: query.clone(), values, place: *place }));
                for image in images {
                    made.look_up(Image { former_row: former_row.clone(), ..image });
                }
                Ok(true)
            }
        }
    }
}
