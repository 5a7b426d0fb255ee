//! A byte of server settings, then events: each a type, a two-byte length and a body.
//!
//! The header and the checksum are added here, since a fuzzer would never get those right.

use super::statements::check_gtids;
use crate::fuzz::Target;
use crate::model::collation::Collation;
use crate::model::column::{Address, Kind, Labels};
use crate::model::dialect::Dialect;
use crate::model::gtid::GtidSet;
use crate::model::json::Reach;
use crate::model::position::FilePosition;
use crate::rules::Mapper;
use crate::rules::fuzz::{DIALECTS, whole_column};
use crate::source::binlog::event::{Content, Event};
use crate::source::binlog::input::{Input, Malformed};
use crate::source::binlog::rows::{Change, Layout, Rows};
use crate::source::binlog::table_map::{self, Described, Format, TableMap};
use crate::source::binlog::value::Decoder;

pub const TARGET: Target = Target {
    run,
    seeds: super::seeds::all,
    words: b"\xfc\xff\xff \xfd\xff\xff\xff \xfe\xff\xff\xff\xff\xff\xff\xff\xff \xff\xff\xff\x7f \
        \0\0\0\0\0\0\xf8\x7f \0\0\0\0\0\0\xf0\xff \x80\0\0\0\0\0\0\0 \x0f\xf6 \x0f\x0a\x08 \x0f\x0b\x08 \
        \x0f\x0c\x08 \xf6\x41\x1e \xf7\x02 \xf8\x08 $.a [0] [last] [last-1] .\"b\" .000001",
};

/// What the reader would remember between events.
struct Stream {
    settings: u8,
    dialect: Dialect,
    cursor: FilePosition,
    layout: Layout,
    columns: Vec<(Decoder, Option<Mapper>)>,
    all_decoded: bool,
}

fn run(input: &[u8]) -> bool {
    if let Ok(event) = Event::verify(input, false) {
        drop(event.content());
    }
    let Some((&settings, mut rest)) = input.split_first() else { return false };
    let mut stream = Stream {
        settings,
        dialect: DIALECTS[usize::from(settings & 3) % 3],
        cursor: FilePosition::new("log.000001", 4),
        layout: Layout::default(),
        columns: Vec::new(),
        all_decoded: true,
    };
    while let Some((&[code, low, high], after)) = rest.split_first_chunk() {
        let body;
        (body, rest) = after.split_at(after.len().min(u16::from_le_bytes([low, high]).into()));
        let mut bytes = with_header(code, &[body, &[0; 4]].concat());
        let end = bytes.len() - 4;
        let checksum = crc32fast::hash(&bytes[..end]);
        bytes[end..].copy_from_slice(&checksum.to_le_bytes());
        let event = Event::verify(&bytes, true).expect("its size and checksum are right");
        stream.all_decoded &= stream.read(event, false).is_ok();
    }
    stream.all_decoded
}

pub fn with_header(code: u8, body: &[u8]) -> Vec<u8> {
    let size = 19 + body.len() as u32;
    [&[0, 0, 0, 0, code, 1, 0, 0, 0][..], &size.to_le_bytes(), &[0; 6], body].concat()
}

impl Stream {
    fn read(&mut self, event: Event<'_>, in_payload: bool) -> Result<(), Malformed> {
        self.cursor.advance(event.end, event.size);
        match event.content()? {
            Content::Rotate(position) => self.cursor = position,
            Content::PreviousGtids(set) => check_gtids(&set),
            Content::Start(start) => {
                let mut set = GtidSet::default();
                start.gtid.inspect(|gtid| set.insert(gtid));
                check_gtids(&set);
            }
            Content::Query(query) => drop(query.settings()),
            Content::TableMap { description, .. } => self.map(table_map::name(description)?.1)?,
            Content::Rows(rows) => self.rows(&rows)?,
            Content::Payload(mut payload) if !in_payload => {
                let mut bytes = Vec::new();
                while payload.next(&mut bytes)? {
                    self.read(Event::parse(&bytes)?, true)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn map(&mut self, input: Input<'_>) -> Result<(), Malformed> {
        let dialect = self.dialect;
        let mut map = TableMap::parse(input, dialect == Dialect::Mariadb)?;
        for digits in map.formats.iter_mut().filter_map(Format::old_digits) {
            *digits = (self.settings >> 2 & 7).min(6);
        }
        self.layout = Layout::new(&map.formats);
        let described = map.columns.unwrap_or(vec![Described::default(); map.formats.len()]);
        let column = |(index, (&format, described))| {
            let kind = kind(format, described, self.settings >> 5);
            assert!(format.fits(&kind), "{format:?} {kind:?}");
            let mapper = whole_column(&kind, dialect);
            (Decoder { index, format, kind, dialect, reach: Reach::Whole }, mapper)
        };
        self.columns = map.formats.iter().zip(&described).enumerate().map(column).collect();
        Ok(())
    }

    fn rows(&mut self, rows: &Rows<'_>) -> Result<(), Malformed> {
        let images = rows.images()?;
        let (mut walk, mut change) = (rows.walk(&images, &self.layout)?, Change::default());
        while walk.next(&mut change)? {
            for (decoder, mapper) in &self.columns {
                let old = (!change.old.is_empty()).then(|| decoder.old(&change));
                let new = (!change.new.is_empty()).then(|| decoder.new_value(&change));
                for (cell, mapper) in old.into_iter().chain(new).zip(mapper.iter().cycle()) {
                    self.all_decoded &= mapper.make(&[&[cell]], &mut Default::default()).is_ok();
                }
            }
        }
        Ok(())
    }
}

/// Stands in for the catalogue. `choice` picks among the kinds that are stored alike.
fn kind(format: Format, column: &Described<'_>, choice: u8) -> Kind {
    let names = ["utf8mb4_bin", "utf16_bin", "utf16le_bin", "utf32_bin"];
    let collation = || Collation::named(names[usize::from(choice % 4)]);
    let labels = || Labels {
        labels: column.labels.iter().map(|label| Some(label.to_vec())).collect(),
        collation: collation(),
    };
    match format {
        Format::Integer(bytes) => Kind::Integer { bytes, unsigned: column.unsigned },
        Format::Float(size) => {
            Kind::Float { single: size == 4, scale: [None, Some(0), Some(30)][choice as usize % 3] }
        }
        Format::Decimal { precision, scale } => Kind::Decimal { precision, scale },
        Format::Bit(_) => Kind::Bit,
        Format::Year => Kind::Year,
        Format::Date => Kind::Date,
        Format::Time { digits, .. } => Kind::Time(digits),
        Format::DateTime { digits, .. } => Kind::DateTime(digits),
        Format::Timestamp { digits, .. } => Kind::Timestamp(digits),
        Format::Padded(_) | Format::String { .. } if choice < 4 => Kind::Text(collation()),
        Format::Padded(4) => Kind::Address(Address::Inet4),
        Format::Padded(16) if choice == 4 => Kind::Address(Address::Uuid),
        Format::Padded(16) => Kind::Address(Address::Inet6),
        Format::Padded(length) => Kind::Binary { length: Some(length) },
        Format::String { .. } | Format::Geometry { .. } => Kind::Binary { length: None },
        Format::Json { .. } => Kind::Json(collation()),
        Format::Enum(_) => Kind::Enum(labels()),
        Format::Set(_) => Kind::Set(labels()),
    }
}
