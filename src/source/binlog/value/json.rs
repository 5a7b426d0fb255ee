//! MySQL's binary JSON, and the edits that a partial update logs in its place.

use mysql_common::binlog::jsonb::{OpaqueValue, Value};
use mysql_common::binlog::jsondiff::{JsonDiff, JsonDiffOperation};
use mysql_common::constants::ColumnType;
use mysql_common::io::ParseBuf;

use super::{decimal, temporal};
use crate::model::dialect::Dialect;
use crate::model::json::{Edit, Json, Path, Reach};
use crate::model::value::base64_text;
use crate::source::binlog::input::{Input, Malformed};

/// The server's own limit is 100.
const MAX_DEPTH: usize = 128;

/// Members that are out of `reach` are left out.
pub fn document(bytes: &[u8], reach: &Reach, dialect: Dialect) -> Result<Json, Malformed> {
    let mut converter = Converter { dialect, bytes_left: bytes.len() + 1 };
    converter.convert(&ParseBuf(bytes).parse(())?, reach, 0)
}

pub fn edited(mut document: Json, edits: &[u8], dialect: Dialect) -> Result<Json, Malformed> {
    let (mut input, mut converter) =
        (ParseBuf(edits), Converter { dialect, bytes_left: edits.len() });
    while !input.is_empty() {
        let diff: JsonDiff<'_> = input.parse(())?;
        let path = Path::parse(&diff.path_str()).ok_or(Malformed)?;
        // The limit is on the whole document, which each edit could otherwise deepen.
        let mut convert = |value| converter.convert(value, &Reach::Whole, path.depth());
        let edit = match (diff.operation(), diff.value()) {
            (JsonDiffOperation::REPLACE, Some(value)) => Edit::Replace(convert(value)?),
            (JsonDiffOperation::INSERT, Some(value)) => Edit::Insert(convert(value)?),
            _ => Edit::Remove,
        };
        document.apply(&path, edit).ok_or(Malformed)?;
    }
    Ok(document)
}

struct Converter {
    dialect: Dialect,
    /// Values are found by offset, so a damaged document could hold one of them endlessly often.
    bytes_left: usize,
}

impl Converter {
    fn spend(&mut self, bytes: usize) -> Result<(), Malformed> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Malformed)?;
        Ok(())
    }

    /// The crate's own conversions lose the order of members, a decimal's scale and a date's form.
    fn convert(
        &mut self,
        value: &Value<'_>,
        reach: &Reach,
        depth: usize,
    ) -> Result<Json, Malformed> {
        if depth >= MAX_DEPTH {
            return Err(Malformed);
        }
        self.spend(match value {
            Value::String(text) => 1 + text.str_raw().len(),
            Value::Opaque(value) => 1 + value.data_raw().len(),
            _ => 1,
        })?;
        let bare = |value: &dyn ToString| Json::Bare(value.to_string());
        let dialect = self.dialect;
        macro_rules! array {
            ($items:expr) => {{
                let items =
                    $items.iter().map(|item| self.convert(&item?, &Reach::Whole, depth + 1));
                Json::Array(items.collect::<Result<_, _>>()?)
            }};
        }
        macro_rules! object {
            ($members:expr) => {{
                let mut members = Vec::new();
                for member in $members.iter() {
                    let (name, value) = member?;
                    self.spend(name.value_raw().len())?;
                    let Some(reach) = reach.within(name.value_raw()) else {
                        self.spend(1)?;
                        continue;
                    };
                    let value = self.convert(&value, reach, depth + 1)?;
                    members.push((name.value().into_owned(), value));
                }
                Json::Object(members)
            }};
        }
        Ok(match value {
            Value::Null => bare(&"null"),
            Value::Bool(truth) => bare(truth),
            Value::I16(number) => bare(number),
            Value::U16(number) => bare(number),
            Value::I32(number) => bare(number),
            Value::U32(number) => bare(number),
            Value::I64(number) => bare(number),
            Value::U64(number) => bare(number),
            Value::F64(number) => Json::real(*number, dialect),
            Value::String(text) => Json::Text(text.str().into_owned()),
            Value::SmallArray(items) => array!(items),
            Value::LargeArray(items) => array!(items),
            Value::SmallObject(members) => object!(members),
            Value::LargeObject(members) => object!(members),
            Value::Opaque(value) => opaque(value, dialect)?,
        })
    }
}

/// A value of an SQL type that JSON lacks.
fn opaque(value: &OpaqueValue<'_>, dialect: Dialect) -> Result<Json, Malformed> {
    let mut input = Input(value.data_raw());
    let wrap = if dialect == Dialect::Mysql57 { Json::Opaque } else { Json::Text };
    Ok(wrap(match value.value_type() {
        ColumnType::MYSQL_TYPE_NEWDECIMAL => {
            let (precision, scale) = (input.byte()?, input.byte()?);
            return decimal::text(input.0, precision, scale).map(Json::Bare);
        }
        ColumnType::MYSQL_TYPE_DATE => temporal::packed_date(input.number(8)?),
        ColumnType::MYSQL_TYPE_TIME => temporal::packed_time(input.number(8)? as i64, 6),
        ColumnType::MYSQL_TYPE_DATETIME | ColumnType::MYSQL_TYPE_TIMESTAMP => {
            temporal::packed_datetime(input.number(8)?, 6)
        }
        other => {
            format!("base64:type{}:{}", other as u8, base64_text(input.0))
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY_ARRAY: &[u8] = b"\x02\0\0\x04\0";

    fn text(bytes: &[u8]) -> Result<String, Malformed> {
        document(bytes, &Reach::Whole, Dialect::Mysql).map(|json| json.text())
    }

    /// An array or an object, with `count` entries in `header`.
    fn container(code: u8, count: u16, header: &[u8], data: &[u8]) -> Vec<u8> {
        let size = (4 + header.len() + data.len()) as u16;
        [&[code][..], &count.to_le_bytes(), &size.to_le_bytes(), header, data].concat()
    }

    /// A value with its type's code before it. Its objects' members are among `a`, `b` and `c`.
    fn draw(random: &mut fastrand::Rng, depth: u32) -> Vec<u8> {
        let code = random.choice(if depth == 0 { &[12][..] } else { &[0, 0, 0, 2, 12] }).unwrap();
        if *code == 12 {
            return vec![12, 1, random.alphabetic() as u8];
        }
        let names: Vec<u8> = (b'a'..=b'c').filter(|_| random.u8(..4) > 0).collect();
        let (count, mut header) = (names.len(), Vec::new());
        let (start, mut data) =
            if *code == 0 { (4 + 7 * count, names) } else { (4 + 3 * count, vec![]) };
        (0..data.len()).for_each(|index| header.extend([(start + index) as u8, 0, 1, 0]));
        for _ in 0..count {
            let value = draw(random, depth - 1);
            header.push(value[0]);
            header.extend(((start + data.len()) as u16).to_le_bytes());
            data.extend(&value[1..]);
        }
        container(*code, count as u16, &header, &data)
    }

    #[test]
    fn what_some_paths_reach_gives_them_what_the_whole_document_does() {
        let (mut random, mut smaller) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let (bytes, mut reach) = (draw(&mut random, 3), Reach::NOTHING);
            let paths = [(); 2].map(|()| {
                let steps = [".a", ".b", ".c", ".a", ".b", "[0]", "[1]", "[last]"];
                let steps = (0..random.u8(..4)).map(|_| random.choice(steps).unwrap());
                Path::parse(&format!("${}", String::from_iter(steps))).unwrap()
            });
            paths.iter().for_each(|path| reach.add(path));
            let [part, whole] =
                [&reach, &Reach::Whole].map(|it| document(&bytes, it, Dialect::Mysql).unwrap());
            paths.iter().for_each(|it| assert_eq!(part.extract(it), whole.extract(it), "{it:?}"));
            smaller += usize::from(part != whole);
        }
        assert!(smaller > 300, "only {smaller} documents had anything left out");
    }

    #[test]
    fn a_document_that_holds_the_same_bytes_twice_is_malformed() {
        let long = "a".repeat(100);
        let (string, opaque) = (format!("\x64{long}"), format!("\x0f\x64{long}"));
        let array = |count: u16, code, data: &str| {
            let entry = [code, 4 + 3 * count as u8, 0];
            container(2, count, &entry.repeat(count.into()), data.as_bytes())
        };
        assert_eq!(text(&array(1, 12, &string)), Ok(format!("[\"{long}\"]")));
        assert_eq!(text(&array(2, 12, &string)), Err(Malformed));
        assert!(text(&array(1, 15, &opaque)).unwrap().starts_with("[\"base64:type15:YWFh"));
        assert_eq!(text(&array(2, 15, &opaque)), Err(Malformed));

        let object = |count: u16| {
            let entries = [&[4 + 7 * count as u8, 0, 100, 0][..], &[4, 0, 0]];
            let header = entries.map(|entry| entry.repeat(count.into())).concat();
            container(0, count, &header, long.as_bytes())
        };
        assert_eq!(text(&object(1)), Ok(format!("{{\"{long}\": null}}")));
        assert_eq!(text(&object(2)), Err(Malformed));
    }

    #[test]
    fn the_limit_on_nesting_holds_for_a_document_and_for_its_edits() {
        let nested = |depth| {
            let wrap = |inner: Vec<u8>, _| container(2, 1, b"\x02\x07\0", &inner[1..]);
            text(&(1..depth).fold(EMPTY_ARRAY.to_vec(), wrap))
        };
        let deepened = |depth| {
            let insert = |steps| {
                let path = format!("${}", "[0]".repeat(steps));
                let length = (path.len() as u16).to_le_bytes();
                [b"\x01\xfc", &length[..], path.as_bytes(), b"\x05", EMPTY_ARRAY].concat()
            };
            let edits: Vec<_> = (1..depth).flat_map(insert).collect();
            edited(Json::Array(Vec::new()), &edits, Dialect::Mysql).map(|json| json.text())
        };
        let deepest = Ok("[".repeat(128) + &"]".repeat(128));
        assert_eq!([nested(128), deepened(128)], [deepest.clone(), deepest]);
        assert_eq!([nested(129), deepened(129)], [Err(Malformed), Err(Malformed)]);
    }
}
