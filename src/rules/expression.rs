//! An expression as it was written, before any table gives its columns a type.

use crate::model::json::Path;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// An index into the rule's list of the columns that it uses.
    Column(usize),
    Schema,
    Table,
    /// An index into the rule's `each` variables.
    Each(usize),
    Null,
    Integer(i128),
    Text(String),
    /// `column->>'$.path'`
    Extract(usize, Path),
    Call(Function, Vec<Expression>),
}

/// Functions and operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Lower,
    Upper,
    /// With the text to remove as a second argument.
    Trim {
        leading: bool,
        trailing: bool,
    },
    Replace,
    Left,
    Substring,
    Lpad,
    Concat,
    ConcatWs,
    Coalesce,
    If,
    Hex,
    Unhex,
    ToBase64,
    Md5,
    Sha1,
    /// With the digest's length in bits.
    Sha2(u16),
    Crc32,
    BinToUuid,
    UrlEncode,
    Date,
    DateFormat,
    UnixTimestamp,
    Negate,
    Arithmetic(Arithmetic),
    Compare(Comparison),
    /// `<=>`
    Same,
    In,
    IsNull,
    And,
    Or,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// Each function's name, with the least and the most arguments that it takes.
pub const FUNCTIONS: [(&str, Function, usize, usize); 24] = [
    ("lower", Function::Lower, 1, 1),
    ("upper", Function::Upper, 1, 1),
    ("trim", Function::Trim { leading: true, trailing: true }, 1, 1),
    ("replace", Function::Replace, 3, 3),
    ("left", Function::Left, 2, 2),
    ("substring", Function::Substring, 2, 3),
    ("lpad", Function::Lpad, 3, 3),
    ("concat", Function::Concat, 1, usize::MAX),
    ("concat_ws", Function::ConcatWs, 2, usize::MAX),
    ("ifnull", Function::Coalesce, 2, 2),
    ("coalesce", Function::Coalesce, 1, usize::MAX),
    ("if", Function::If, 3, 3),
    ("hex", Function::Hex, 1, 1),
    ("unhex", Function::Unhex, 1, 1),
    ("to_base64", Function::ToBase64, 1, 1),
    ("md5", Function::Md5, 1, 1),
    ("sha1", Function::Sha1, 1, 1),
    ("sha2", Function::Sha2(256), 2, 2),
    ("crc32", Function::Crc32, 1, 1),
    ("bin_to_uuid", Function::BinToUuid, 1, 2),
    ("url_encode", Function::UrlEncode, 1, 1),
    ("date", Function::Date, 1, 1),
    ("date_format", Function::DateFormat, 2, 2),
    ("unix_timestamp", Function::UnixTimestamp, 1, 1),
];

impl Expression {
    /// Whether `test` holds for this or for anything inside it.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || matches!(self, Self::Call(_, arguments) if arguments.iter().any(|inner| inner.any(test)))
    }

    pub fn uses_column(&self, column: usize) -> bool {
        self.any(
            &|part| matches!(part, Self::Column(used) | Self::Extract(used, _) if *used == column),
        )
    }

    /// Whether the letter case of `column` shows in the result as it is.
    pub fn keeps_case_of(&self, column: usize) -> bool {
        match self {
            Self::Call(
                Function::Lower
                | Function::Upper
                | Function::Unhex
                | Function::Date
                | Function::DateFormat
                | Function::Arithmetic(_)
                | Function::Same
                | Function::Compare(_)
                | Function::In
                | Function::IsNull,
                _,
            ) => false,
            Self::Call(_, arguments) => arguments.iter().any(|inner| inner.keeps_case_of(column)),
            other => *other == Self::Column(column),
        }
    }
}
