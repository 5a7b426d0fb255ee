//! Gives an expression its types, for one table. What the server decides from types is decided
//! here, once, and what could not be reproduced is refused.

use std::sync::Arc;

use super::expression::{Arithmetic, Expression, Function};
use super::section::Scalar;
use crate::model::collation::{Charset, Collation};
use crate::model::column::{BINARY, JSON_COLLATION, Kind};
use crate::model::json::{Path, Reach};
use crate::model::table_name::TableName;
use crate::model::value::{Cell, Missing, Value};

pub struct Scope<'a> {
    pub table: &'a TableName,
    pub names: &'a [String],
    pub kinds: &'a [Kind],
    /// The value of each `each` variable.
    pub each: Vec<&'a Scalar>,
}

#[derive(Debug)]
pub struct Node {
    pub operation: Operation,
    pub arguments: Vec<Node>,
    pub result: Type,
}

#[derive(Debug)]
pub enum Operation {
    Column(usize, Kind),
    Constant(Cell<'static>),
    Extract(Path),
    Call(Function),
}

#[derive(Clone, Debug)]
pub enum Type {
    Null,
    Integer { unsigned: bool },
    Year,
    Decimal(u8),
    Real { single: bool, scale: Option<u8> },
    Date,
    Time(u8),
    DateTime(u8),
    Text(Arc<Collation>, Precedence),
    Binary,
    Json(Arc<Collation>),
}

/// When two texts meet, the later origin's collation wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Connection,
    Json,
    Column,
}

const SIGNED: Type = Type::Integer { unsigned: false };

impl Type {
    /// Text in the connection's collation, which is taken to be the usual one that ignores case.
    fn connection() -> Self {
        Self::Text(Collation::named("utf8mb4_general_ci"), Precedence::Connection)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Year | Self::Decimal(_) | Self::Real { .. })
    }

    pub fn is_date(&self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_))
    }

    fn is_string(&self) -> bool {
        matches!(self, Self::Text(..) | Self::Binary | Self::Json(_))
    }

    fn is_unsigned(&self) -> bool {
        matches!(self, Self::Integer { unsigned: true } | Self::Year)
    }

    /// The digits of the fraction.
    fn scale(&self) -> u8 {
        if let Self::Decimal(scale) | Self::Time(scale) | Self::DateTime(scale) = *self {
            scale
        } else {
            0
        }
    }
}

impl Node {
    pub fn bind(expression: &Expression, scope: &Scope<'_>) -> Result<Self, String> {
        let constant = |cell, result| Self {
            operation: Operation::Constant(cell),
            arguments: Vec::new(),
            result,
        };
        let text = |text: &str| constant(Ok(text.to_owned().into()), Type::connection());
        let integer = |number: i128| {
            constant(
                Ok(Value::Integer(number)),
                Type::Integer { unsigned: number > i64::MAX.into() },
            )
        };
        Ok(match expression {
            Expression::Column(index) => Self::column(*index, scope)?,
            Expression::Schema => text(&scope.table.schema),
            Expression::Table => text(&scope.table.table),
            Expression::Each(index) => match scope.each[*index] {
                Scalar::Integer(number) => integer((*number).into()),
                Scalar::Text(value) => text(value),
            },
            Expression::Null => constant(Err(Missing::Null), Type::Null),
            Expression::Integer(number) => integer(*number),
            Expression::Text(value) => text(value),
            Expression::Extract(index, path) => {
                let column = Self::column(*index, scope)?;
                let collation = match &column.result {
                    Type::Json(collation) | Type::Text(collation, _)
                        if collation.name == JSON_COLLATION =>
                    {
                        collation.clone()
                    }
                    Type::Text(..) => Collation::named(JSON_COLLATION),
                    _ => {
                        return Err(format!(
                            "->> needs JSON or text, and `{}` is neither",
                            scope.names[*index]
                        ));
                    }
                };
                let result = Type::Text(collation, Precedence::Json);
                Self {
                    operation: Operation::Extract(path.clone()),
                    arguments: vec![column],
                    result,
                }
            }
            Expression::Call(function, arguments) => {
                let arguments: Vec<_> = arguments
                    .iter()
                    .map(|inner| Self::bind(inner, scope))
                    .collect::<Result<_, _>>()?;
                let result = result_of(*function, &arguments).map_err(|problem| {
                    let used =
                        (0..scope.names.len()).filter(|&column| expression.uses_column(column));
                    let names: Vec<_> =
                        used.map(|column| format!("`{}`", scope.names[column])).collect();
                    if names.is_empty() {
                        problem.into()
                    } else {
                        format!("with {}: {problem}", names.join(" and "))
                    }
                })?;
                Self { operation: Operation::Call(*function), arguments, result }
            }
        })
    }

    fn column(index: usize, scope: &Scope<'_>) -> Result<Self, String> {
        let kind = &scope.kinds[index];
        let result = match *kind {
            Kind::Integer { unsigned, .. } => Type::Integer { unsigned },
            Kind::Bit => Type::Integer { unsigned: true },
            Kind::Year => Type::Year,
            Kind::Decimal { scale, .. } => Type::Decimal(scale),
            Kind::Float { single, scale } => Type::Real { single, scale },
            Kind::Date => Type::Date,
            Kind::Time(digits) => Type::Time(digits),
            Kind::DateTime(digits) | Kind::Timestamp(digits) => Type::DateTime(digits),
            Kind::Text(ref collation) => Type::Text(collation.clone(), Precedence::Column),
            Kind::Enum(ref labels) | Kind::Set(ref labels) if labels.collation.name == BINARY => {
                Type::Binary
            }
            Kind::Enum(ref labels) | Kind::Set(ref labels) => {
                Type::Text(labels.collation.clone(), Precedence::Column)
            }
            Kind::Binary { .. } => Type::Binary,
            Kind::Json(ref collation) => Type::Json(collation.clone()),
            Kind::Address(_) => Type::connection(),
            Kind::Unsupported => {
                return Err(format!(
                    "`{}` is of a type that cannot be rendered",
                    scope.names[index]
                ));
            }
        };
        Ok(Self {
            operation: Operation::Column(index, kind.clone()),
            arguments: Vec::new(),
            result,
        })
    }

    pub fn kind(&self) -> Option<&Kind> {
        if let Operation::Column(_, kind) = &self.operation { Some(kind) } else { None }
    }

    /// As a number, an ENUM or SET is its place in the list, which a row's label does not tell.
    fn has_labels(&self) -> bool {
        matches!(self.kind(), Some(Kind::Enum(_) | Kind::Set(_)))
    }

    pub fn has_branches(&self) -> bool {
        matches!(self.operation, Operation::Call(Function::If | Function::Coalesce))
            || self.arguments.iter().any(Self::has_branches)
    }

    pub fn depends_on_zone(&self) -> bool {
        matches!(self.kind(), Some(Kind::Timestamp(_)))
            || matches!(self.operation, Operation::Call(Function::UnixTimestamp))
            || self.arguments.iter().any(Self::depends_on_zone)
    }

    /// Adds what this reads of a column's JSON document.
    pub fn add_reach(&self, column: usize, reach: &mut Reach) {
        let is_column =
            |node: &Self| matches!(node.operation, Operation::Column(it, _) if it == column);
        match &self.operation {
            Operation::Extract(path) if is_column(&self.arguments[0]) => reach.add(path),
            _ if is_column(self) => *reach = Reach::Whole,
            _ => self.arguments.iter().for_each(|node| node.add_reach(column, reach)),
        }
    }

    fn is_address(&self) -> bool {
        matches!(self.kind(), Some(Kind::Address(_)))
    }

    fn is_integer(&self) -> bool {
        let usable = matches!(
            self.result,
            Type::Null | Type::Integer { .. } | Type::Year | Type::Decimal(0) | Type::Text(..)
        );
        usable && !self.has_labels() && !self.is_address()
    }

    pub fn is_condition(&self) -> bool {
        self.is_integer() || self.result.is_number()
    }
}

fn result_of(function: Function, arguments: &[Node]) -> Result<Type, &'static str> {
    use Function as F;
    let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
    let integers = |nodes: &[Node]| {
        require(nodes.iter().all(Node::is_integer), "only integers are supported here")
    };
    let conditions =
        |nodes: &[Node]| require(nodes.iter().all(Node::is_condition), NOT_A_CONDITION);
    let first = &arguments[0].result;
    let date = || {
        require(
            first.is_date() || matches!(first, Type::Text(..) | Type::Null),
            "this needs a date",
        )
    };
    Ok(match function {
        F::Lower | F::Upper | F::Trim { .. } | F::Replace | F::Concat | F::ConcatWs => {
            common_text(arguments)
        }
        F::Left | F::Substring => {
            integers(&arguments[1..]).map(|()| common_text(&arguments[..1]))?
        }
        F::Lpad => {
            integers(&arguments[1..2]).map(|()| common_text([&arguments[0], &arguments[2]]))?
        }
        F::Coalesce => common_type(arguments)?,
        F::If => conditions(&arguments[..1]).and(common_type(&arguments[1..]))?,
        F::Hex if matches!(first, Type::Decimal(_) | Type::Real { .. }) => {
            return Err("hex() of a fraction is not supported");
        }
        F::Hex | F::ToBase64 | F::Md5 | F::Sha1 | F::Sha2(_) | F::UrlEncode => Type::connection(),
        F::BinToUuid => integers(&arguments[1..]).map(|()| Type::connection())?,
        F::Unhex => Type::Binary,
        F::Crc32 => Type::Integer { unsigned: true },
        F::Date => date().map(|()| Type::Date)?,
        F::DateFormat => date().map(|()| Type::connection())?,
        F::UnixTimestamp => {
            require(
                first.is_date() || matches!(first, Type::Null),
                "unix_timestamp() needs a date column, or date()",
            )?;
            if first.scale() == 0 { SIGNED } else { Type::Decimal(first.scale()) }
        }
        F::Negate => integers(arguments).map(|()| SIGNED)?,
        F::Arithmetic(operation) => {
            integers(arguments)?;
            let decide = &arguments[..if operation == Arithmetic::Remainder { 1 } else { 2 }];
            let exact = arguments
                .iter()
                .all(|node| matches!(node.result, Type::Integer { .. } | Type::Year));
            Type::Integer { unsigned: exact && decide.iter().any(|node| node.result.is_unsigned()) }
        }
        F::Compare(_) | F::Same | F::In => {
            let comparable = arguments[1..].iter().all(|other| {
                can_compare(&arguments[0], other) && can_compare(other, &arguments[0])
            });
            require(
                comparable,
                "these types cannot be compared here; compare with a string, or use ->> on JSON",
            )?;
            SIGNED
        }
        F::IsNull => SIGNED,
        F::And | F::Or | F::Not => conditions(arguments).map(|()| SIGNED)?,
    })
}

pub const NOT_A_CONDITION: &str =
    "this type cannot be a condition by itself; compare it with something";

fn can_compare(a: &Node, b: &Node) -> bool {
    match (&a.result, &b.result) {
        (Type::Null, _) | (_, Type::Null) => true,
        (Type::Json(_), _) => false,
        (Type::Date | Type::DateTime(_), other) => other.is_date() || other.is_string(),
        (Type::Time(_), other) => matches!(other, Type::Time(_)) || other.is_string(),
        (_, other) => !(other.is_number() && (a.has_labels() || a.is_address())),
    }
}

/// The type in which the server joins or compares these as strings.
pub fn common_text<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Type {
    let mut texts = Vec::new();
    for node in nodes {
        match &node.result {
            Type::Binary => return Type::Binary,
            Type::Text(collation, origin) => texts.push((collation, *origin)),
            Type::Json(collation) => texts.push((collation, Precedence::Column)),
            _ => {}
        }
    }
    // Of two columns, the character set that holds more wins, and then a binary collation.
    let rank = |&(collation, origin): &(&Arc<Collation>, Precedence)| {
        let name = collation.charset_name();
        (
            origin,
            !matches!(collation.charset, Charset::Table(_)),
            name != "ascii",
            name == "utf8mb4",
            collation.name.ends_with("_bin"),
        )
    };
    match texts.iter().max_by_key(|text| rank(text)) {
        Some(&(collation, origin)) => Type::Text(collation.clone(), origin),
        None => Type::connection(),
    }
}

/// The type of `if` and `coalesce`.
fn common_type(branches: &[Node]) -> Result<Type, &'static str> {
    const MIXED: &str =
        "the branches differ in type; make each a string, for example with concat()";
    let types: Vec<_> = branches
        .iter()
        .map(|node| &node.result)
        .filter(|result| !matches!(result, Type::Null))
        .collect();
    let all = |test: fn(&Type) -> bool| types.iter().all(|result| test(result));
    let scale = types.iter().map(|result| result.scale()).max().unwrap_or(0);
    Ok(if branches.iter().any(Node::is_address) {
        return Err(MIXED);
    } else if types.iter().any(|result| result.is_string()) {
        common_text(branches)
    } else if all(|result| matches!(result, Type::Integer { .. } | Type::Year)) {
        Type::Integer { unsigned: all(Type::is_unsigned) }
    } else if all(|result| matches!(result, Type::Integer { .. } | Type::Decimal(_))) {
        Type::Decimal(scale)
    } else if all(|result| matches!(result, Type::Date)) {
        Type::Date
    } else if all(Type::is_date) {
        Type::DateTime(scale)
    } else if all(|result| matches!(result, Type::Time(_))) {
        Type::Time(scale)
    } else if all(|result| {
        matches!(result, Type::Integer { .. } | Type::Real { single: false, scale: None })
    }) {
        Type::Real { single: false, scale: None }
    } else if all(|result| matches!(result, Type::Integer { .. }) || !result.is_number())
        && !all(|result| !result.is_number())
    {
        Type::connection()
    } else {
        return Err(MIXED);
    })
}
