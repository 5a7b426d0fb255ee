//! Fuzzes a rule: a byte for the dialect, a letter for the setting, its text, then a row's values.
//!
//! A column's first letter gives its type. Whatever key a row makes, the rule's purge must match.

use std::sync::{Arc, LazyLock};

use jiff::tz::TimeZone;

use super::section::{RuleSection, Scalar, Values};
use super::{Made, Mapper, Rule};
use crate::fuzz::Target;
use crate::model::actions::Action;
use crate::model::collation::Collation;
use crate::model::column::{Definition, Kind};
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::model::json::Json;
use crate::model::lookup::{Image, ImageShape};
use crate::model::pattern::{Effect, Matcher};
use crate::model::reason::Reason;
use crate::model::table_name::TableName;
use crate::model::value::{Cell, Missing, Value};

pub const DIALECTS: [Dialect; 3] = [Dialect::Mysql, Dialect::Mysql57, Dialect::Mariadb];
/// Goes before each value. No template can hold it.
const SEPARATOR: u8 = 0xff;

pub const TARGET: Target = Target {
    run,
    seeds: || SEEDS.map(seed).into(),
    words: b"{ } {{ }} \xff lower( upper( trim( replace( left( substring( lpad( concat( concat_ws( ifnull( \
        coalesce( if( hex( unhex( to_base64( md5( sha1( sha2( crc32( bin_to_uuid( url_encode( date( date_format( \
        unix_timestamp( \tand\t \tor\t not\t \tin( \tis\tnull \tdiv\t \tfrom\t leading\t null true <=> <> >= @x @y \
        @schema @table ->>'$.a' [0] [last-1] '' ,'a' ,1) ,-1) 4000000 9223372036854775807 18446744073709551615 \
        %Y %U %V %X %D %r %f %u [a-z] [^ \\\\ :`a` \xc3\xa9 \xc4\xb0 \xf0\x9f\x98\x80 1e308 0001-01-01 9999-12-31 \
        2024-03-31T02:30:00",
};

/// `|` stands for the separator.
const SEEDS: [&str; 14] = [
    "kuser:{{{i}}}:{@schema}:{@x}{@y}:{u + 1}:{-i div 2 % 3 * 4}|-7|9",
    "kk:{lower(t)}:{upper(w)}:{trim(leading 'a' from t)}:{replace(t, 'b', l)}|aBé|ab|c",
    "kk:{left(t, 2)}{substring(b from -2 for 1)}{lpad(i, 5, '0')}|abc|xyz|7",
    "kk:{concat(t, b)}{concat_ws('-', i, null, e, s)}|a|b|1|a|a",
    "kk:{ifnull(n, 1)}{coalesce(d, m)}{if(i in (1, 2), c, h)}{f}{g}{y}|a|a|a|1|a|a|1.5|2e20|a",
    "kk:{hex(x)}{unhex(t)}{to_base64(w)}{url_encode(t)}{bin_to_uuid(x, 1)}|a|6162|ab",
    "kk:{md5(lower(t))}{sha1(i)}{sha2(b, 224)}{crc32(w)}{a}{q}{v}{k}{r}|a|1|b|ab|c|d|e|1|2",
    "kk:{date(m)}{date_format(t, '%Y-%j %a %u')}{unix_timestamp(z)}{z}|a|2024-02-29 10:00:00|9",
    r#"kk:{j->>'$.a[last]'}{t->>'$."b c"'}|{"a": [1, 2.5]}|{"b c": [1e3, {"d": "é"}]}"#,
    r"pk:[a-c]?{t}\**[^x]{i}|a*|1",
    "wt <> 'a' and not (i >= 2 or m < '2024-01-01' or c <=> '1:02:03') or n is null|b|1|a|a|a",
    "lSELECT p FROM s.t JOIN u WHERE a = :i AND b = :`t` AND c IN (:j, :z, :a);|1|a|[]|1|a",
    "ff:{i}|1",
    "ts*.`t`",
];

/// By first letter: a type, its collation, and a value unless the fuzzer's bytes can make one.
const COLUMNS: [(&str, &str, &str); 26] = [
    ("inet6", "", ""),
    ("blob", "", ""),
    ("time(2)", "", "-838:59:59.00"),
    ("date", "", "2024-02-29"),
    ("enum('a','É','')", "utf8mb4_0900_ai_ci", "É"),
    ("float", "", ""),
    ("double", "", ""),
    ("time", "", "01:02:03"),
    ("bigint", "", ""),
    ("json", "", ""),
    ("bit(64)", "", ""),
    ("text", "utf8mb4_turkish_ci", ""),
    ("datetime(6)", "", "9999-12-31 23:59:59.999999"),
    ("decimal(30,2)", "", "-1234567890123456789012345678.50"),
    ("datetime", "", "0000-00-00 00:00:00"),
    ("text", "utf8mb4_bin", ""),
    ("uuid", "", ""),
    ("double(9,3)", "", ""),
    ("set('a','b')", "latin1_swedish_ci", "a,b"),
    ("text", "utf8mb4_0900_ai_ci", ""),
    ("bigint unsigned", "", ""),
    ("inet4", "", ""),
    ("text", "utf16_general_ci", ""),
    ("binary(16)", "", ""),
    ("year", "", ""),
    ("timestamp(3)", "", ""),
];

fn seed(text: &str) -> Vec<u8> {
    [0].into_iter().chain(text.bytes().map(|it| if it == b'|' { SEPARATOR } else { it })).collect()
}

fn run(input: &[u8]) -> bool {
    let [dialect, setting, rest @ ..] = input else { return false };
    let mut parts = rest.split(|&byte| byte == SEPARATOR);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let Some(rule) = rule(*setting, &text) else { return false };
    let (table, context) = (TableName::new("s", "t"), context(DIALECTS[*dialect as usize % 3]));
    rule.covers(&table, dialect & 4 != 0);
    let (kinds, cells): (Vec<_>, Vec<_>) =
        rule.used.iter().map(|name| column(name, parts.next(), context.dialect)).unzip();
    let Ok(mapper) = Mapper::new(&rule, &table, &kinds, &context) else { return false };
    mapper.matches(&[&cells]);
    mapper.open_ended(&rule);
    if let Some(lookup) = &rule.lookup {
        let image_shape = ImageShape::new(table, kinds.into_iter().map(Some).collect());
        drop(lookup.bind(&Image::new(image_shape.into(), context.clone().into(), &cells)));
    }

    let mut made = Made::default();
    let known = mapper.make(&[&cells], &mut made);
    if let Some(purge) = made.purge(&rule) {
        Matcher::new(&*purge.patterns).expect("a row's glob can be scanned for");
    }
    let patterns = mapper.patterns(&rule);
    if patterns.iter().any(|pattern| !pattern.is_exact()) {
        let matcher = Matcher::new(&patterns).expect("a rule's purge can be scanned for");
        for (_, key, _) in made.items().filter(|item| item.0 != Action::Pattern) {
            assert!(matcher.matches(key), "{} is not in {patterns:?}", key.escape_ascii());
        }
    }
    for pattern in &patterns {
        if let Effect::Fields(fields) = &pattern.effect {
            Matcher::new([&**fields]).expect("a rule's fields can be scanned for");
        }
    }
    known.is_ok()
}

fn context(dialect: Dialect) -> Context {
    static ZONE: LazyLock<TimeZone> =
        LazyLock::new(|| TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").expect("it is valid"));
    Context { time_zone: ZONE.clone(), server_zone: None, dialect }
}

fn rule(setting: u8, text: &str) -> Option<Rule> {
    let each = [
        ("x".into(), vec![Scalar::Integer(-1), Scalar::Text("é".into())]),
        ("y".into(), vec![Scalar::Text(String::new())]),
    ];
    let mut section = RuleSection {
        table: vec!["s.t".into()],
        keys: vec!["k".into()],
        each: each.map(|(name, values)| (name, Values::List(values))).into(),
        ..RuleSection::default()
    };
    match setting {
        b'p' => (section.keys, section.patterns) = (Vec::new(), vec![text.into()]),
        b'w' => section.condition = Some(text.into()),
        b'l' => section.lookup = Some(text.into()),
        b't' => section.table = vec![text.into()],
        b'f' => {
            let field = serde_json::json!([{ "key": "k", "field": text }]);
            section.fields = serde_json::from_value(field).expect("it has both settings");
        }
        _ => section.keys = vec![text.into()],
    }
    Rule::new(section, &["main"]).ok()
}

/// Only values that such a column can hold, since a purge need not match any other.
fn column(name: &str, bytes: Option<&[u8]>, dialect: Dialect) -> (Kind, Cell<'static>) {
    static KINDS: LazyLock<[Kind; 26]> = LazyLock::new(|| {
        COLUMNS.map(|(sql_type, collation, _)| {
            let collation = Some(collation.to_owned()).filter(|name| !name.is_empty());
            let column = Definition::new("", sql_type, collation);
            match column.collation_name() {
                Some("utf8mb4_0900_ai_ci") => column.kind(Some(Collation::assumed())),
                _ => column.outline(),
            }
        })
    });
    let letter = usize::from(name.bytes().next().unwrap_or(0).wrapping_sub(b'a')) % 26;
    let kind = KINDS[letter].clone();
    let Some(bytes) = bytes else { return (kind, Err(Missing::Null)) };
    let text = String::from_utf8_lossy(bytes).into_owned();
    let number = text.parse::<i128>().unwrap_or(0);
    let padded = |length| Value::Bytes([bytes, &[0; 16]].concat()[..length].to_vec().into());
    let value = match &kind {
        _ if bytes == b"?" => None,
        Kind::Integer { unsigned: false, .. } => Some(Value::Integer((number as i64).into())),
        Kind::Integer { .. } | Kind::Bit => Some(Value::Integer((number as u64).into())),
        Kind::Year => Some(Value::Integer(if number == 0 { 0 } else { 1901 + (number & 127) })),
        Kind::Float { single, .. } => (text.parse::<f64>().ok())
            .map(|real| if *single { (real as f32).into() } else { real })
            .filter(|real| real.is_finite())
            .map(Value::Real),
        Kind::Timestamp(_) => Some(Value::Instant(u64::from(number as u32) * 1_000_000)),
        Kind::Text(collation) => {
            collation.charset.encode(text.into_bytes().into()).map(Value::Bytes)
        }
        Kind::Binary { length: None } => Some(Value::Bytes(bytes.to_vec().into())),
        Kind::Binary { length: Some(length) } => Some(padded(*length)),
        Kind::Address(address) => Some(padded(address.length())),
        Kind::Json(_) => (serde_json::from_str(&text).ok())
            .map(|document| Value::Json(Arc::new(Json::parsed(document, dialect)))),
        _ => Some(COLUMNS[letter].2.to_owned().into()),
    };
    (kind, value.ok_or(Missing::Unknown(Reason::RowImage)))
}

/// Makes a key of one column, for the target that decodes rows.
pub fn whole_column(kind: &Kind, dialect: Dialect) -> Option<Mapper> {
    static RULE: LazyLock<Rule> = LazyLock::new(|| rule(b'k', "{a}").expect("it is valid"));
    let kinds = std::slice::from_ref(kind);
    Mapper::new(&RULE, &TableName::new("s", "t"), kinds, &context(dialect)).ok()
}
