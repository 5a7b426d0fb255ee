//! Evaluates a typed expression on a row.

use std::borrow::Cow;

use super::bind::{Node, Operation, Type};
use super::expression::{Arithmetic, Function};
use super::strings::grown;
use crate::model::column::Kind;
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::model::json::{self, Path};
use crate::model::reason::Reason;
use crate::model::value::{
    Cell, INEXACT, Missing, Value, address_text, base64_text, real_text, with_scale,
};

pub type Bytes<'a> = Result<Cow<'a, [u8]>, Missing>;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// In the order of the rule's `used` columns.
    pub cells: &'a [Cell<'a>],
    pub context: &'a Context,
}

/// A DOUBLE holds and shows any integer below this exactly.
const EXACT_IN_DOUBLE: i128 = 1_000_000_000_000_000;

impl<'a> Row<'a> {
    pub fn value(self, node: &'a Node) -> Cell<'a> {
        match &node.operation {
            Operation::Constant(cell) => borrowed(cell),
            Operation::Column(index, kind) => self.column(*index, kind),
            Operation::Extract(path) => self.extract(&node.arguments[0], path),
            Operation::Call(function) => self.call(*function, node),
        }
    }

    /// Appends what `SELECT` shows.
    pub fn write(self, node: &'a Node, output: &mut Vec<u8>) -> Result<(), Missing> {
        // Most placeholders are ids, and this spares them a copy and an allocation.
        if let (Operation::Column(index, _), Type::Integer { .. }) = (&node.operation, &node.result)
            && let Ok(Value::Integer(number)) = self.cells[*index]
            && let Ok(number) = i64::try_from(number)
        {
            output.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        } else {
            output.extend_from_slice(&shown(self.value(node)?, &node.result)?);
        }
        Ok(())
    }

    /// What a function that wants text is given.
    pub fn text(self, node: &'a Node) -> Bytes<'a> {
        let text = shown(self.value(node)?, &node.result)?;
        match node.result {
            // MySQL 8 gives a number less room here than in a result, and shortens it to fit.
            Type::Real { single, scale: None } if text.len() > if single { 12 } else { 22 } => {
                Err(INEXACT)
            }
            _ => Ok(text),
        }
    }

    /// The bytes that the server holds, which for text are in the expression's own character set.
    pub fn stored(self, node: &'a Node) -> Bytes<'a> {
        match (&node.operation, &node.result) {
            (Operation::Column(index, Kind::Text(_)), _) => {
                shown(self.cell(*index)?, &Type::Binary)
            }
            (_, Type::Text(collation, _)) => {
                collation.charset.encode(self.text(node)?).ok_or(INEXACT)
            }
            _ => self.text(node),
        }
    }

    /// An argument of a string function whose result is of type `result`.
    pub fn text_as(self, node: &'a Node, result: &Type) -> Bytes<'a> {
        if let Type::Binary = result { self.stored(node) } else { self.text(node) }
    }

    pub fn cell(self, index: usize) -> Cell<'a> {
        borrowed(&self.cells[index])
    }

    pub fn integer(self, node: &'a Node) -> Result<i128, Missing> {
        match self.value(node)? {
            Value::Integer(number) => Ok(number),
            Value::Bytes(text) => {
                let number =
                    std::str::from_utf8(&text).ok().and_then(|text| text.parse::<i64>().ok());
                number
                    .map(i128::from)
                    .filter(|number| number.abs() < EXACT_IN_DOUBLE)
                    .ok_or(INEXACT)
            }
            _ => Err(INEXACT),
        }
    }

    fn column(self, index: usize, kind: &Kind) -> Cell<'a> {
        Ok(match (self.cell(index)?, kind) {
            (Value::Bytes(Cow::Borrowed(stored)), Kind::Text(collation)) => {
                Value::Bytes(collation.charset.decode(stored).ok_or(INEXACT)?)
            }
            (Value::Bytes(stored), Kind::Address(address)) => {
                address_text(*address, &stored).ok_or(INEXACT)?.into()
            }
            (Value::Instant(instant), Kind::Timestamp(digits)) => {
                self.local_time(instant, *digits)?.into()
            }
            (value, _) => value,
        })
    }

    fn extract(self, column: &'a Node, path: &Path) -> Cell<'a> {
        Ok(Value::from(match self.value(column)? {
            Value::Json(document) => document.extract(path).ok_or(Missing::Null)?,
            // A scan gives a document as the server shows it, so a piece of that is already right.
            Value::Bytes(text) if matches!(column.result, Type::Json(_)) => {
                json::extract_from_text(&text, path, Dialect::Mariadb)?
            }
            Value::Bytes(text) => json::extract_from_text(&text, path, self.context.dialect)?,
            _ => return Err(INEXACT),
        }))
    }

    fn call(self, function: Function, node: &'a Node) -> Cell<'a> {
        use Function as F;
        let (arguments, result) = (node.arguments.as_slice(), &node.result);
        let first = &arguments[0];
        Ok(match function {
            F::Lower | F::Upper => {
                Value::Bytes(self.change_case(first, function == F::Upper, result)?)
            }
            F::Trim { leading, trailing } => {
                Value::Bytes(self.trim(arguments, leading, trailing, result)?)
            }
            F::Replace => Value::Bytes(self.replace(arguments, result)?),
            F::Left => Value::Bytes(self.substring(first, 1, Some(&arguments[1]), result)?),
            F::Substring => Value::Bytes(self.substring(
                first,
                self.integer(&arguments[1])?,
                arguments.get(2),
                result,
            )?),
            F::Lpad => Value::Bytes(self.lpad(arguments, result)?),
            F::Concat => Value::Bytes(self.concat(arguments, result)?),
            F::ConcatWs => Value::Bytes(self.concat_ws(arguments, result)?),
            F::Coalesce => {
                let mut branches = arguments.iter().map(|branch| self.branch(branch, result));
                branches.find(|cell| *cell != Err(Missing::Null)).ok_or(Missing::Null)??
            }
            F::If => self.choose(arguments, result)?,
            F::Hex => self.hex(first)?.into(),
            F::Unhex => Value::Bytes(self.unhex(first)?),
            F::ToBase64 => grown(base64_text(&self.stored(first)?))?.into(),
            F::Md5 | F::Sha1 | F::Sha2(_) => self.digest(function, first)?.into(),
            F::Crc32 => Value::Integer(crc32fast::hash(&self.stored(first)?).into()),
            F::BinToUuid => self.bin_to_uuid(arguments)?.into(),
            F::UrlEncode => self.url_encode(first)?.into(),
            F::Date => self.date(first)?.into(),
            F::DateFormat => grown(self.date_format(first, &arguments[1])?)?.into(),
            F::UnixTimestamp => self.unix_timestamp(first, result)?,
            F::Negate => self.arithmetic(Arithmetic::Subtract, [0, self.integer(first)?], node)?,
            F::Arithmetic(operation) => self.arithmetic(
                operation,
                [self.integer(first)?, self.integer(&arguments[1])?],
                node,
            )?,
            F::Compare(comparison) => self.compare(comparison, first, &arguments[1])?.into(),
            F::Same => self.same(first, &arguments[1])?.into(),
            F::In => self.is_in(first, &arguments[1..])?.into(),
            F::IsNull => self.is_null(first)?.into(),
            F::And => {
                (!any(arguments.iter().map(|operand| self.truth(operand).map(|truth| !truth)))?)
                    .into()
            }
            F::Or => any(arguments.iter().map(|operand| self.truth(operand)))?.into(),
            F::Not => (!self.truth(first)?).into(),
        })
    }

    fn choose(self, arguments: &'a [Node], result: &Type) -> Cell<'a> {
        let chosen = match self.truth(&arguments[0]) {
            Ok(true) => &arguments[1],
            Ok(false) | Err(Missing::Null) => &arguments[2],
            Err(unknown) => return Err(unknown),
        };
        // MySQL's `if`, unlike its `coalesce`, leaves a number with its own decimals.
        let keeps_scale =
            matches!(result, Type::Decimal(_)) && self.context.dialect != Dialect::Mariadb;
        if keeps_scale { self.text(chosen).map(Value::Bytes) } else { self.branch(chosen, result) }
    }

    /// A branch of `if` or `coalesce`, converted to the type that all the branches share.
    fn branch(self, node: &'a Node, result: &Type) -> Cell<'a> {
        let text = || self.text(node).map(|text| String::from_utf8_lossy(&text).into_owned());
        Ok(match (result, &node.result) {
            (Type::Text(..) | Type::Binary, _) => Value::Bytes(self.text_as(node, result)?),
            (Type::DateTime(scale), Type::Date) => {
                with_scale(&(text()? + " 00:00:00"), *scale).into()
            }
            (Type::Decimal(scale) | Type::Time(scale) | Type::DateTime(scale), _) => {
                with_scale(&text()?, *scale).into()
            }
            (Type::Real { .. }, Type::Integer { .. }) => Value::Real(self.integer(node)? as f64),
            // MySQL 5.7 cuts this down to the largest signed number.
            (Type::Integer { unsigned: false }, _) if self.context.dialect == Dialect::Mysql57 => {
                let number = self.integer(node)?;
                i64::try_from(number).map(|_| Value::Integer(number)).map_err(|_| INEXACT)?
            }
            // Servers disagree on whether this is still shown with four digits.
            (_, Type::Year) if self.integer(node)? == 0 => return Err(INEXACT),
            _ => self.value(node)?,
        })
    }

    fn arithmetic(self, operation: Arithmetic, [a, b]: [i128; 2], node: &Node) -> Cell<'a> {
        let number = match operation {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a.checked_mul(b).ok_or(INEXACT)?,
            Arithmetic::Divide => a.checked_div(b).ok_or(Missing::Null)?,
            Arithmetic::Remainder => a.checked_rem(b).ok_or(Missing::Null)?,
        };
        let fits = if node.arguments.iter().any(|operand| matches!(operand.result, Type::Text(..)))
        {
            // The server computes with text as DOUBLE, which has a negative zero.
            let negated = a < 0 || b < 0 || node.arguments.len() == 1;
            [a, b, number].iter().all(|part| part.abs() < EXACT_IN_DOUBLE)
                && !(number == 0 && negated)
        } else if let Type::Integer { unsigned: true } = node.result {
            u64::try_from(number).is_ok()
        } else {
            i64::try_from(number).is_ok()
        };
        if fits { Ok(Value::Integer(number)) } else { Err(INEXACT) }
    }
}

fn borrowed<'a>(cell: &'a Cell<'a>) -> Cell<'a> {
    cell.as_ref().map(Value::borrowed).map_err(|missing| *missing)
}

fn shown<'a>(value: Value<'a>, result: &Type) -> Bytes<'a> {
    let text = match (value, result) {
        (Value::Bytes(bytes), _) => return Ok(bytes),
        (Value::Integer(year), Type::Year) => format!("{year:04}"),
        (Value::Integer(number), _) => number.to_string(),
        (Value::Real(number), &Type::Real { single, scale }) => real_text(number, single, scale),
        (Value::Json(document), _) => document.text(),
        (Value::Real(_) | Value::Instant(_), _) => {
            return Err(Missing::Unknown(Reason::Undecodable));
        }
    };
    Ok(text.into_bytes().into())
}

/// SQL's OR: one true operand decides, whatever the others are.
pub fn any(operands: impl Iterator<Item = Result<bool, Missing>>) -> Result<bool, Missing> {
    let mut result = Ok(false);
    for operand in operands {
        match operand {
            Ok(true) => return Ok(true),
            Err(Missing::Unknown(_)) => result = operand,
            Err(Missing::Null) if result.is_ok() => result = operand,
            Ok(false) | Err(Missing::Null) => {}
        }
    }
    result
}
