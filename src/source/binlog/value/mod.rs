//! Decodes one column's stored bytes. The walk has checked their size against the format.

mod decimal;
mod json;
mod temporal;

use std::borrow::Cow;
use std::sync::Arc;

use super::event::inflate;
use super::input::{Malformed, big_endian, little_endian};
use super::rows::{Change, Stored};
use super::table_map::Format;
use crate::model::column::{Kind, Labels};
use crate::model::dialect::Dialect;
use crate::model::json::Reach;
use crate::model::reason::Reason;
use crate::model::value::{Cell, INEXACT, Missing, Value};

/// One column that a rule reads.
#[derive(Clone, Debug)]
pub struct Decoder {
    pub index: usize,
    pub format: Format,
    pub kind: Kind,
    pub dialect: Dialect,
    /// How much of a JSON document is wanted.
    pub reach: Reach,
}

impl From<Malformed> for Missing {
    fn from(_: Malformed) -> Self {
        Self::Unknown(Reason::Undecodable)
    }
}

impl Decoder {
    pub fn old<'a>(&self, change: &Change<'a>) -> Cell<'a> {
        self.old_within(change, &self.reach)
    }

    fn old_within<'a>(&self, change: &Change<'a>, reach: &Reach) -> Cell<'a> {
        match change.old.get(self.index) {
            Some(Stored::Bytes(bytes)) => self.decode(bytes, reach),
            Some(Stored::Null) => Err(Missing::Null),
            Some(Stored::Absent | Stored::Edits(_)) | None => {
                Err(Missing::Unknown(Reason::RowImage))
            }
        }
    }

    pub fn new_value<'a>(&self, change: &Change<'a>) -> Cell<'a> {
        match change.new[self.index] {
            Stored::Bytes(bytes) => self.decode(bytes, &self.reach),
            Stored::Null => Err(Missing::Null),
            Stored::Absent => self.old(change),
            Stored::Edits(edits) => {
                // An edit may be to any part.
                let Value::Json(document) = self.old_within(change, &Reach::Whole)? else {
                    return Err(Malformed.into());
                };
                Ok(Value::Json(
                    json::edited(Arc::unwrap_or_clone(document), edits, self.dialect)?.into(),
                ))
            }
        }
    }

    fn decode<'a>(&self, bytes: &'a [u8], reach: &Reach) -> Cell<'a> {
        Ok(match (self.format, &self.kind) {
            (Format::Integer(_), Kind::Integer { unsigned: true, .. }) => {
                Value::Integer(little_endian(bytes).into())
            }
            (Format::Integer(size), _) => {
                let unused = 64 - 8 * size;
                Value::Integer(((little_endian(bytes) << unused) as i64 >> unused).into())
            }
            (Format::Float(size), _) => {
                let bits = little_endian(bytes);
                let number = if size == 4 {
                    f32::from_bits(bits as u32).into()
                } else {
                    f64::from_bits(bits)
                };
                // MariaDB shows a negative zero without its sign.
                Value::Real(if number == 0.0 && self.dialect == Dialect::Mariadb {
                    0.0
                } else {
                    number
                })
            }
            (Format::Decimal { precision, scale }, _) => {
                decimal::text(bytes, precision, scale)?.into()
            }
            (Format::Bit(_), _) => Value::Integer(big_endian(bytes).into()),
            (Format::Year, _) => {
                Value::Integer(if bytes[0] == 0 { 0 } else { 1900 + i128::from(bytes[0]) })
            }
            (Format::Date, _) => temporal::date(bytes).into(),
            (Format::Time { digits, old }, _) => temporal::time(bytes, digits, old).into(),
            (Format::DateTime { digits, old }, _) => temporal::datetime(bytes, digits, old).into(),
            (Format::Timestamp { digits, old }, _) => {
                Value::Instant(temporal::timestamp(bytes, digits, old))
            }
            // The log drops the trailing zeros of BINARY. It drops CHAR's spaces too, as SELECT does.
            (Format::Padded(length), Kind::Binary { .. } | Kind::Address(_))
                if bytes.len() < length =>
            {
                Value::Bytes([bytes, &vec![0; length - bytes.len()]].concat().into())
            }
            (Format::String { compressed: true, .. }, _) => Value::Bytes(match bytes {
                [] => Cow::default(),
                [0, plain @ ..] => plain.into(),
                [header, ..] => inflate(bytes, header & 8 == 0)?.into(),
            }),
            (Format::Padded(_) | Format::String { .. } | Format::Geometry { .. }, _) => {
                Value::Bytes(bytes.into())
            }
            (Format::Json { .. }, _) => {
                Value::Json(json::document(bytes, reach, self.dialect)?.into())
            }
            (Format::Enum(_), Kind::Enum(labels)) => match little_endian(bytes).checked_sub(1) {
                Some(index) => Value::Bytes(label(labels, index as usize)?.to_vec().into()),
                None => Value::Bytes(Cow::default()),
            },
            (Format::Set(_), Kind::Set(labels)) => {
                let (members, mut text) = (little_endian(bytes), Vec::new());
                for index in (0..64).filter(|index| members >> index & 1 == 1) {
                    text.extend((!text.is_empty()).then_some(b','));
                    text.extend(label(labels, index)?);
                }
                Value::Bytes(text.into())
            }
            (Format::Enum(_) | Format::Set(_), _) => return Err(Malformed.into()),
        })
    }
}

fn label(labels: &Labels, index: usize) -> Result<&[u8], Missing> {
    labels.labels.get(index).ok_or(Missing::Unknown(Reason::Schema))?.as_deref().ok_or(INEXACT)
}
