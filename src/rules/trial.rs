//! Tries a rule on a change that an operator has typed, with the mapper that the stream uses.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::civil::DateTime;

use super::dates::{Civil, parse_time};
use super::section::Operation;
use super::{Made, Mapper, Rule};
use crate::model::collation::Collation;
use crate::model::column::{Address, Kind, Labels};
use crate::model::context::Context;
use crate::model::json::Json;
use crate::model::lookup::ImageShape;
use crate::model::reason::Reason;
use crate::model::value::{Cell, Missing, Value, with_scale};

/// Values as they were typed, by their columns' names in lower case. `None` is NULL.
pub type TypedRow = BTreeMap<String, Option<String>>;

pub enum Verdict {
    /// With the reason in words.
    Ignored(&'static str),
    /// A column that was not given makes its keys unknown, for `Reason::RowImage`.
    Matched { made: Box<Made>, unknown: Option<Reason> },
}

impl Rule {
    /// `old` holds what an update changed.
    pub fn try_change(
        &self,
        shape: ImageShape,
        context: &Context,
        row: &TypedRow,
        old: Option<&TypedRow>,
    ) -> Result<Verdict, String> {
        let image = |over: Option<&TypedRow>| {
            let cell = |(name, kind): (&String, &Option<Kind>)| {
                let Some(kind) = kind else { return Ok(Err(Missing::Null)) };
                let lower = name.to_lowercase();
                match over.and_then(|over| over.get(&lower)).or(row.get(&lower)) {
                    None => Ok(Err(Missing::Unknown(Reason::RowImage))),
                    Some(None) => Ok(Err(Missing::Null)),
                    Some(Some(text)) => value(text, kind, context).map(Ok).ok_or_else(|| {
                        format!("{text:?} is not a value of `{name}`, which takes {}", form(kind))
                    }),
                }
            };
            self.used.iter().zip(&shape.kinds).map(cell).collect::<Result<Vec<Cell<'_>>, _>>()
        };
        let (before, after) = (image(old)?, image(None)?);

        if let Some(old) = old {
            let changed = |name: &String| {
                let name = name.to_lowercase();
                old.get(&name).is_some_and(|value| Some(value) != row.get(&name))
            };
            if !self.on.contains(&Operation::Update) {
                return Ok(Verdict::Ignored("`on` leaves out updates"));
            }
            if !self.watches_every_column() && !old.keys().any(|it| self.watches(it) && changed(it))
            {
                return Ok(Verdict::Ignored("none of the columns that it watches has changed"));
            }
        }
        let (mapper, mut made) = (Mapper::before_lookup(self, shape, context)?, Box::default());
        if !mapper.matches(&[&before, &after]) {
            return Ok(Verdict::Ignored("`where` does not hold"));
        }
        let unknown = mapper.make(&[&before, &after], &mut made).err();
        Ok(Verdict::Matched { made, unknown })
    }
}

/// The type that a column's values suggest, for when the catalogue cannot be asked.
pub fn guess_kind(values: &[&str]) -> Kind {
    let all = |fits: fn(&str) -> bool| !values.is_empty() && values.iter().all(|text| fits(text));
    if all(|text| text.parse::<i64>().is_ok_and(|number| number.to_string() == text)) {
        Kind::Integer { bytes: 8, unsigned: false }
    } else if all(|text| text.len() == 10 && Civil::parse(text.as_bytes()).is_ok()) {
        Kind::Date
    } else if all(|text| Civil::parse(text.as_bytes()).is_ok()) {
        Kind::DateTime(values[0].len().saturating_sub(20) as u8)
    } else if all(|text| text.strip_prefix("0x").is_some_and(|rest| hex::decode(rest).is_ok())) {
        Kind::Binary { length: None }
    } else {
        Kind::Text(Collation::assumed())
    }
}

/// What a row image would hold for a value that `SELECT` shows as `text`.
pub(super) fn value(text: &str, kind: &Kind, context: &Context) -> Option<Value<'static>> {
    let bytes = |bytes: Vec<u8>| Value::Bytes(bytes.into());
    let scaled = |text: &str, scale: u8| {
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        (fraction.len() <= scale.into()).then(|| with_scale(text, scale).into())
    };
    let date_time = || {
        Civil::parse(text.as_bytes()).ok()?;
        let rest = "0000-00-00 00:00:00".get(text.len()..).unwrap_or_default();
        Some(text.replace('T', " ") + rest)
    };
    Some(match kind {
        Kind::Integer { unsigned: false, .. } => Value::Integer(text.parse::<i64>().ok()?.into()),
        Kind::Integer { .. } | Kind::Bit | Kind::Year => {
            Value::Integer(text.parse::<u64>().ok()?.into())
        }
        Kind::Decimal { scale, .. } => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let sign = if whole.starts_with('-') { "-" } else { "" };
            let whole = whole.parse::<i128>().ok()?.unsigned_abs();
            fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
            scaled(&format!("{sign}{whole}.{fraction}"), *scale)?
        }
        Kind::Float { single, .. } => {
            let number = if *single { text.parse::<f32>().map(f64::from) } else { text.parse() };
            Value::Real(number.ok().filter(|number| number.is_finite())?)
        }
        Kind::Date => date_time().filter(|_| text.len() == 10).map(|_| text.to_owned())?.into(),
        Kind::Time(digits) => {
            parse_time(text.as_bytes()).ok()?;
            let (hours, rest) = text.trim_start_matches('-').split_once(':')?;
            let sign = if text.starts_with('-') { "-" } else { "" };
            scaled(&format!("{sign}{hours:0>2}:{rest}"), *digits)?
        }
        Kind::DateTime(digits) => scaled(&date_time()?, *digits)?,
        Kind::Timestamp(_) => {
            let instant = context.time_zone.to_timestamp(date_time()?.parse::<DateTime>().ok()?);
            Value::Instant(instant.ok()?.as_microsecond().try_into().ok()?)
        }
        Kind::Text(collation) => bytes(collation.charset.encode(text.as_bytes().into())?.into()),
        Kind::Binary { length } => {
            let mut stored = match text.strip_prefix("0x") {
                Some(digits) => hex::decode(digits).ok()?,
                None => text.into(),
            };
            stored.resize(stored.len().max(length.unwrap_or(0)), 0);
            bytes(stored)
        }
        Kind::Enum(labels) => has_label(labels, text).then(|| text.to_owned())?.into(),
        Kind::Set(labels) => {
            let fits = text.split_terminator(',').all(|member| has_label(labels, member));
            fits.then(|| text.to_owned())?.into()
        }
        Kind::Json(_) => {
            Value::Json(Json::parsed(serde_json::from_str(text).ok()?, context.dialect).into())
        }
        Kind::Address(Address::Uuid) => {
            bytes(hex::decode(text.replace('-', "")).ok().filter(|uuid| uuid.len() == 16)?)
        }
        Kind::Address(Address::Inet4) => bytes(text.parse::<Ipv4Addr>().ok()?.octets().into()),
        Kind::Address(Address::Inet6) => bytes(text.parse::<Ipv6Addr>().ok()?.octets().into()),
        Kind::Unsupported => return None,
    })
}

fn has_label(labels: &Labels, text: &str) -> bool {
    labels.labels.iter().any(|label| label.as_ref().is_none_or(|label| label == text.as_bytes()))
}

fn form(kind: &Kind) -> &'static str {
    match kind {
        Kind::Integer { unsigned: false, .. } => "an integer",
        Kind::Integer { .. } | Kind::Bit | Kind::Year => "an integer that is not negative",
        Kind::Decimal { .. } => "a number with no more decimals than its type",
        Kind::Float { .. } => "a number",
        Kind::Date => "a date such as 2026-01-31",
        Kind::Time(_) => "a time such as 13:45:00",
        Kind::DateTime(_) | Kind::Timestamp(_) => "a date and time such as 2026-01-31 13:45:00",
        Kind::Text(_) => "text that fits its character set",
        Kind::Binary { .. } => "text, or 0x and pairs of hex digits",
        Kind::Enum(_) | Kind::Set(_) => "its labels, spelt as in the table's definition",
        Kind::Json(_) => "a JSON document",
        Kind::Address(Address::Uuid) => "a UUID",
        Kind::Address(_) => "an IP address",
        Kind::Unsupported => "values that binsweep cannot render",
    }
}
