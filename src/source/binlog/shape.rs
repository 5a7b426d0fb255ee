//! A table map's columns, named by the event itself where it can, and otherwise by the catalogue.

use std::sync::Arc;

use super::cascade::{Cascade, Cause, Padding};
use super::migrations::Lack;
use super::survey::Survey;
use super::table_map::{Described, Format, TableMap};
use super::value::Decoder;
use crate::model::bookmark::Notes;
use crate::model::collation::Collation;
use crate::model::column::{BINARY, Definition, JSON_COLLATION, Kind, Labels};
use crate::model::json::Reach;
use crate::model::lookup::ImageShape;
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::rules::{Mapper, Rule};
use crate::source::client::Error;

/// A rule, ready for rows of one shape.
pub struct Binding {
    pub mapper: Mapper,
    /// One for each of the rule's `used` columns. A cascade lacks some, and a lookup gives some.
    pub decoders: Vec<Option<Decoder>>,
    /// With `Some`, an update counts only if it touches one of these.
    pub watched: Option<Vec<usize>>,
    /// The generated ones among those, which MariaDB leaves out of an image even when they change.
    pub derived: Vec<usize>,
    /// The `used` columns whose values in a row image cannot be believed.
    pub misreported: Vec<usize>,
    /// The `used` columns that a cascade's child may pad in another way than its parent.
    pub padded: Vec<(usize, Padding)>,
    /// Some of the rule's templates need a column that the table has lost.
    pub has_lost_keys: bool,
}

pub struct Shape<'a> {
    pub survey: &'a mut Survey,
    pub map: TableMap<'a>,
    table: Option<Arc<Table>>,
    pub trusts_catalogue: bool,
}

impl<'a> Shape<'a> {
    /// `None` if the rows cannot be what the catalogue describes.
    pub fn new(
        survey: &'a mut Survey,
        map: TableMap<'a>,
        table: Option<Arc<Table>>,
    ) -> Option<Self> {
        let mariadb = survey.catalogue.server.is_mariadb();
        let mut shape = Self { trusts_catalogue: map.columns.is_none(), survey, map, table };
        if shape.trusts_catalogue {
            let (columns, formats) = (&shape.table.as_ref()?.columns, &shape.map.formats);
            let fits = columns.len() <= formats.len()
                && columns
                    .iter()
                    .zip(formats)
                    .all(|(column, format)| format.fits(&column.outline()));
            fits.then_some(())?;
        }
        for index in 0..shape.map.formats.len() {
            if mariadb && shape.map.formats[index].old_digits().is_some() {
                let (Kind::Time(digits) | Kind::DateTime(digits) | Kind::Timestamp(digits)) =
                    shape.declared(index)?.outline()
                else {
                    return None;
                };
                *shape.map.formats[index].old_digits()? = digits;
            }
        }
        Some(shape)
    }

    pub fn names(&self) -> Vec<String> {
        match &self.map.columns {
            Some(columns) => {
                columns.iter().map(|it| String::from_utf8_lossy(it.name).into()).collect()
            }
            None => {
                self.table.iter().flat_map(|it| &it.columns).map(|it| it.name.clone()).collect()
            }
        }
    }

    /// The rows' width, if they have more columns than the definition accounts for.
    pub fn excess_width(&self) -> Option<usize> {
        let (table, width) = (self.table.as_ref()?, self.map.formats.len());
        (self.map.columns.is_none() && width > table.columns.len() + table.hidden_columns)
            .then_some(width)
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        match &self.map.columns {
            Some(columns) => columns.iter().position(|column| {
                String::from_utf8_lossy(column.name).to_lowercase() == name.to_lowercase()
            }),
            None => self.table.as_ref()?.column(name).map(|(index, _)| index),
        }
    }

    pub fn row_end(&self) -> Option<usize> {
        let table = self.table.as_ref()?;
        let index = table.row_end()?;
        let name = table.columns.get(index).map_or("row_end", |column| &column.name);
        if self.map.columns.is_some() { self.index(name) } else { Some(index) }
    }

    /// The catalogue's word on a column, which makes the plan depend on the catalogue.
    fn declared(&mut self, index: usize) -> Option<Definition> {
        self.trusts_catalogue = true;
        let table = self.table.as_ref()?;
        match &self.map.columns {
            Some(columns) => table
                .column(&String::from_utf8_lossy(columns[index].name))
                .map(|(_, column)| column.clone()),
            None => table.columns.get(index).cloned(),
        }
    }

    pub async fn bind(
        &mut self,
        rule: &Arc<Rule>,
        (name, notes): (&TableName, &Notes),
        cascade: Option<&Cascade>,
    ) -> Result<Option<Binding>, Error> {
        let (mut decoders, mut kinds) = (Vec::new(), Vec::new());
        for used in &rule.used {
            let source = cascade.map_or(Some(used.as_str()), |cascade| cascade.parent_column(used));
            let in_row = source.filter(|source| self.index(source).is_some());
            let decoder = match in_row {
                Some(source) => self.decoder(source).await?,
                None => None,
            };
            let in_child = || Some(self.survey.table(&cascade?.child)?.column(used)?.1.outline());
            let kind = match source {
                Some(_) => decoder.as_ref().map(|decoder| decoder.kind.clone()),
                None => in_child(),
            };
            if kind.is_none() && (in_row.is_some() || (cascade.is_some() && source.is_some())) {
                return Ok(None);
            }
            kinds.push(kind);
            decoders.push(decoder);
        }
        let Some(lack) = Lack::of(self.survey, rule, (name, notes), &kinds) else {
            return Ok(None);
        };
        lack.columns.iter().for_each(|&column| kinds[column] = Some(Kind::Unsupported));

        let watched: Option<Vec<_>> = match cascade.map(|cascade| &cascade.cause) {
            None => self.watched_by(rule).filter(|_| lack.columns.is_empty()),
            Some(Cause::Update(columns)) => columns.iter().map(|name| self.index(name)).collect(),
            Some(Cause::Delete) => None,
        };
        let generated = self.table.iter().flat_map(|table| table.generated());
        let generated = Vec::from_iter(generated.filter(|name| rule.watches(name)));
        let is_named = |name: &&String| rule.columns().any(|ours| ours.to_lowercase() == **name);
        let derived = generated.iter().filter(|name| cascade.is_none() || is_named(name));
        let derived = derived.filter_map(|name| self.index(name)).collect();
        let misreports =
            |name: &String| cascade.is_none() && self.table.iter().any(|it| it.misreports(name));
        let misreported =
            (0..rule.used.len()).filter(|&index| misreports(&rule.used[index])).collect();
        let watched = watched.filter(|_| !generated.iter().any(misreports));
        let padding = |(index, decoder): (usize, &Option<Decoder>)| {
            let (_, column) = self.survey.table(&cascade?.child)?.column(&rule.used[index])?;
            Some((index, Padding::of(column, &decoder.as_ref()?.kind)?))
        };
        let padded = decoders.iter().enumerate().filter_map(padding).collect();
        let image_shape = ImageShape { table: name.clone(), kinds, lacking: lack.columns };
        let Ok(mapper) = Mapper::before_lookup(rule, image_shape, &self.survey.context) else {
            return Ok(None);
        };
        for (column, decoder) in decoders.iter_mut().enumerate() {
            decoder.iter_mut().for_each(|decoder| decoder.reach = mapper.reach(column));
        }
        Ok(Some(Binding {
            mapper: if lack.stops_lookup { mapper.without_lookup() } else { mapper },
            has_lost_keys: lack.has_lost_keys,
            decoders,
            watched,
            derived,
            misreported,
            padded,
        }))
    }

    /// `None` if every update counts, as it also does while one of the rule's `columns` is missing.
    fn watched_by(&self, rule: &Rule) -> Option<Vec<usize>> {
        let has_all = rule.watched.iter().flatten().all(|name| self.index(name).is_some());
        let names = (has_all && !rule.watches_every_column()).then(|| self.names())?;
        Some((0..names.len()).filter(|&index| rule.watches(&names[index])).collect())
    }

    pub async fn decoder(&mut self, name: &str) -> Result<Option<Decoder>, Error> {
        let Some(index) = self.index(name) else { return Ok(None) };
        let format = self.map.formats[index];
        let described = match self.map.columns.as_ref().map(|columns| columns[index].clone()) {
            Some(column) => self.described_kind(format, &column).await?,
            None => None,
        };
        let kind = match described {
            Some(kind) => kind,
            None => match self.declared(index) {
                Some(column) => self.survey.catalogue.kind(&column).await?,
                None => return Ok(None),
            },
        };
        Ok(format.fits(&kind).then_some(Decoder {
            index,
            format,
            kind,
            dialect: self.survey.context.dialect,
            reach: Reach::Whole,
        }))
    }

    /// The kind by the event's own metadata, unless that leaves something open.
    async fn described_kind(
        &mut self,
        format: Format,
        column: &Described<'_>,
    ) -> Result<Option<Kind>, Error> {
        let catalogue = &mut self.survey.catalogue;
        let name = column.collation.and_then(|id| catalogue.collation_name(id)).map(str::to_owned);
        let binary = name.as_deref() == Some(BINARY);
        let collation = match (format, name) {
            (Format::Json { .. }, _) => Some(catalogue.collation(JSON_COLLATION).await?),
            (Format::Enum(_) | Format::Set(_), _) if binary => Some(Collation::named(BINARY)),
            (_, Some(name)) if !binary => Some(catalogue.collation(&name).await?),
            _ => None,
        };
        Ok(Some(match (format, collation) {
            (Format::Integer(bytes), _) => Kind::Integer { bytes, unsigned: column.unsigned },
            (Format::Decimal { precision, scale }, _) => Kind::Decimal { precision, scale },
            (Format::Bit(_), _) => Kind::Bit,
            (Format::Date, _) => Kind::Date,
            (Format::Time { digits, .. }, _) => Kind::Time(digits),
            (Format::DateTime { digits, .. }, _) => Kind::DateTime(digits),
            (Format::Timestamp { digits, .. }, _) => Kind::Timestamp(digits),
            (Format::Padded(_) | Format::String { .. }, Some(collation)) => Kind::Text(collation),
            (Format::Json { .. }, Some(collation)) => Kind::Json(collation),
            (Format::Enum(_) | Format::Set(_), Some(collation)) => {
                let labels = column
                    .labels
                    .iter()
                    .map(|label| collation.charset.decode(label).map(Into::into))
                    .collect();
                let labels = Labels { labels, collation };
                if matches!(format, Format::Enum(_)) {
                    Kind::Enum(labels)
                } else {
                    Kind::Set(labels)
                }
            }
            // MariaDB logs UUID and INET columns as BINARY, and still has YEAR(2).
            (Format::Padded(4 | 16) | Format::Year, _) if catalogue.server.is_mariadb() => {
                return Ok(None);
            }
            (Format::Year, _) => Kind::Year,
            (Format::Padded(length), None) if binary => Kind::Binary { length: Some(length) },
            (Format::String { .. }, None) if binary => Kind::Binary { length: None },
            (Format::Geometry { .. }, _) => Kind::Binary { length: None },
            // The D of FLOAT(M,D) is not logged, and a collation may be one that we cannot name.
            _ => return Ok(None),
        }))
    }
}
