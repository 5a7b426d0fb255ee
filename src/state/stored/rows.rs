//! The checkpoint as two rows of the state table.
//!
//! The leader's row is written every second, and the binlog gets all of it twice each time. So what
//! is large and seldom changes has a row of its own, and what is said of the caches is packed.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::packed::{pack, unpack};
use super::{Encoder, Unreadable, body_of, decode, seal, v2};
use crate::schedule::Checkpoint;

const SELDOM_CHANGING: [&str; 10] = [
    "types",
    "parents",
    "renames",
    "disabled",
    "file_written_at",
    "definitions",
    "rules",
    "witness",
    "problems",
    "absent",
];
/// The field that has the checksum of the second row.
const LINK: &str = "tables_crc32";

pub struct Rows {
    pub main: String,
    pub tables: String,
    pub tables_crc32: u32,
}

impl Encoder {
    pub fn encode_rows(&mut self, checkpoint: &Checkpoint) -> Rows {
        let Ok(Value::Object(mut main)) = serde_json::to_value(v2::Stored::of(checkpoint, self))
        else {
            unreachable!("it is a struct, and every field has a JSON form")
        };
        let tables = Value::Object(
            SELDOM_CHANGING.iter().filter_map(|name| main.remove_entry(*name)).collect(),
        );
        let tables = tables.to_string();
        let tables_crc32 = crc32fast::hash(tables.as_bytes());
        main.entry("caches").and_modify(|caches| *caches = pack(caches).into());
        main.insert(LINK.into(), tables_crc32.into());
        Rows { main: seal(serde_json::to_string(&main)), tables, tables_crc32 }
    }
}

/// A file holds a whole checkpoint, or the two rows that someone has copied into it.
pub fn decode_file(bytes: &[u8]) -> Result<Checkpoint, Unreadable> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    match (values.next(), values.byte_offset()) {
        (Some(Ok(_)), end) if memchr::memmem::find(bytes, LINK.as_bytes()).is_some() => {
            decode_rows(&bytes[..end], bytes[end..].trim_ascii())
        }
        _ => decode(bytes),
    }
}

/// A row of version 1 is whole by itself.
pub fn decode_rows(main: &[u8], tables: &[u8]) -> Result<Checkpoint, Unreadable> {
    let mut fields: Map<String, Value> = serde_json::from_str(body_of(main)?.1)?;
    let Some(link) = fields.remove(LINK) else { return decode(main) };
    if link != crc32fast::hash(tables) {
        return Err(Unreadable::Damaged(
            "the row of its tables is missing, or is another checkpoint's".into(),
        ));
    }
    fields.append(&mut serde_json::from_slice(tables)?);
    if let Some(caches) = fields.get_mut("caches") {
        *caches = unpack(caches.as_str().unwrap_or_default())?;
    }
    serde_json::from_value::<v2::Stored>(fields.into())?.read()
}
