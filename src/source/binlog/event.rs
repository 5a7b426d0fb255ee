//! Checks an event's checksum and says what kind it is. Every type that a server writes is here.

use std::borrow::Cow;
use std::io::{BufReader, Read};
use std::sync::LazyLock;

use mysql_common::binlog::BinlogCtx;
use mysql_common::binlog::consts::BinlogVersion;
use mysql_common::binlog::events::{
    FormatDescriptionEvent, GtidEvent, StatusVarVal, StatusVarsIterator,
};
use mysql_common::io::ParseBuf;
use mysql_common::packets::Tag;
use mysql_common::proto::MyDeserialize;

use super::input::{Input, Malformed, little_endian};
use super::rows::Rows;
use crate::base::time::Time;
use crate::model::gtid::{Gtid, GtidSet, Issuer};
use crate::model::position::{FilePosition, split};
use crate::rules::section::Operation::{Delete, Insert, Update};

const HEADER: usize = 19;
const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const IN_USE: u8 = 0x01;
const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;
/// The protocol's limit on an event, which also bounds what a compressed one may inflate to.
const MAX_EVENT: u64 = 1 << 30;

/// An event whose checksum is right, without that checksum.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// Seconds since 1970, on the source's clock.
    pub timestamp: u32,
    code: u8,
    server_id: u32,
    pub size: usize,
    /// Where it ends in its file, or 0.
    pub end: u32,
    flags: u16,
    body: &'a [u8],
}

#[derive(Debug)]
pub struct Damaged;

pub enum Content<'a> {
    /// The events that follow are from this place.
    Rotate(FilePosition),
    /// The first event of a file.
    Format {
        checksums: bool,
    },
    PreviousGtids(GtidSet),
    /// The server has sent all of this file up to `Event::end`.
    Heartbeat {
        file: &'a [u8],
    },
    Start(TransactionStart),
    Query(Query<'a>),
    TableMap {
        id: u64,
        description: &'a [u8],
    },
    Rows(Rows<'a>),
    Commit,
    XaPrepare {
        xid: String,
        commits: bool,
    },
    /// A whole transaction, compressed.
    Payload(Payload<'a>),
    /// The server was shut down cleanly.
    Stop,
    Harmless,
    /// An incident, or a type that we do not know. Rows may have changed.
    Opaque,
}

pub struct TransactionStart {
    pub gtid: Option<Gtid>,
    /// To the microsecond, on the source's clock, from servers that log it.
    pub committed: Option<Time>,
    /// MariaDB says here, instead of with `BEGIN` or `XA START`, that statements follow until an end.
    pub begins: bool,
    pub xa: bool,
    /// MariaDB can log an `ALTER` as it starts, and again as it commits or fails. Only the commit counts.
    pub has_no_effect: bool,
}

pub struct Query<'a> {
    /// How long it ran.
    pub seconds: u32,
    pub schema: &'a [u8],
    pub text: Cow<'a, [u8]>,
    status: &'a [u8],
}

impl<'a> Event<'a> {
    /// `checksums` is what the file's first event said.
    // Returning an event through memory stalls the processor for longer than checking a small one takes.
    #[inline(always)]
    pub fn verify(bytes: &'a [u8], checksums: bool) -> Result<Self, Damaged> {
        let mut event = Self::parse(bytes).map_err(|_| Damaged)?;
        let sound = || {
            let Some((covered, checksum)) =
                bytes.split_last_chunk().filter(|split| split.0.len() >= HEADER)
            else {
                return false;
            };
            let mut hasher = crc32fast::Hasher::new();
            if event.code == FORMAT_DESCRIPTION {
                // This flag is cleared when the file is closed, without a new checksum.
                hasher.update(&[&covered[..17], &[covered[17] & !IN_USE], &covered[18..]].concat());
            } else {
                hasher.update(covered);
            }
            hasher.finalize() == u32::from_le_bytes(*checksum)
        };
        let has_checksum = match event.code {
            FORMAT_DESCRIPTION => event.announces_checksums(),
            // A rotate that the server makes up may have one or not, whatever the file has.
            ROTATE if event.is_artificial() => sound(),
            _ => checksums,
        };
        if has_checksum {
            if !sound() {
                return Err(Damaged);
            }
            if event.code != FORMAT_DESCRIPTION {
                event.body = &event.body[..event.body.len() - 4];
            }
        }
        Ok(event)
    }

    /// For events inside a compressed transaction, which have no checksum.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (header, body) = bytes.split_first_chunk::<HEADER>().ok_or(Malformed)?;
        let word = |at: usize| {
            u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
        };
        if word(9) as usize != bytes.len() {
            return Err(Malformed);
        }
        let flags = u16::from_le_bytes([header[17], header[18]]);
        Ok(Self {
            timestamp: word(0),
            code: header[4],
            server_id: word(5),
            size: bytes.len(),
            end: word(13),
            flags,
            body,
        })
    }

    /// Made up by the server for this stream, and not in the file.
    pub fn is_artificial(&self) -> bool {
        self.flags & ARTIFICIAL != 0
    }

    pub fn server_id(&self) -> u32 {
        self.server_id
    }

    fn announces_checksums(&self) -> bool {
        self.body.iter().nth_back(4).is_some_and(|&algorithm| algorithm != 0)
    }

    pub fn content(&self) -> Result<Content<'a>, Malformed> {
        let mut body = Input(self.body);
        let rows = |operation, version, compressed| {
            Rows::parse(self.body, operation, version, compressed).map(Content::Rows)
        };
        Ok(match self.code {
            2 => Content::Query(Query::parse(body, 0, false)?),
            ROTATE => {
                let offset = body.number(8)?;
                let file = std::str::from_utf8(body.0).ok().filter(|file| split(file).is_some());
                Content::Rotate(FilePosition::new(file.ok_or(Malformed)?, offset))
            }
            FORMAT_DESCRIPTION => Content::Format { checksums: self.announces_checksums() },
            16 => Content::Commit,
            // LOAD DATA in statement format
            18 => Content::Query(Query::parse(body, 13, false)?),
            19 => Content::TableMap {
                id: body.number(6)?,
                description: body.bytes(2).map(|_flags| body.0)?,
            },
            23 => rows(Insert, 1, false)?,
            24 => rows(Update, 1, false)?,
            25 => rows(Delete, 1, false)?,
            27 => Content::Heartbeat { file: body.0 },
            30 => rows(Insert, 2, false)?,
            31 => rows(Update, 2, false)?,
            32 => rows(Delete, 2, false)?,
            // With a GTID, anonymous, and with a tagged GTID
            33 | 34 | 42 => Content::Start(self.mysql_start()?),
            35 => Content::PreviousGtids(previous_gtids(body)?),
            38 => {
                let (commits, format) = (body.byte()? != 0, body.number(4)?);
                let lengths = [body.number(4)?.try_into()?, body.number(4)?.try_into()?];
                let xid = format!(
                    "{},{},{format}",
                    hex::encode(body.bytes(lengths[0])?),
                    hex::encode(body.bytes(lengths[1])?)
                );
                Content::XaPrepare { xid, commits }
            }
            39 => Content::Rows(Rows {
                partial_json: true,
                ..Rows::parse(self.body, Update, 2, false)?
            }),
            40 => Content::Payload(Payload::parse(body)?),
            162 => {
                let (sequence, domain, flags) =
                    (body.number(8)?, body.number(4)? as u32, body.byte()?);
                let gtid = Some(Gtid::Mariadb { domain, server: self.server_id, sequence });
                let group_id = if flags & 2 == 0 { 0 } else { 8 };
                let more_flags = body.0.get(group_id).filter(|_| flags & (64 | 128) == 0);
                Content::Start(TransactionStart {
                    gtid,
                    has_no_effect: more_flags.is_some_and(|flags| flags & (2 | 8) != 0),
                    committed: None,
                    begins: flags & 1 == 0,
                    xa: flags & 64 != 0,
                })
            }
            165 => Content::Query(Query::parse(body, 0, true)?),
            166 => rows(Insert, 1, true)?,
            167 => rows(Update, 1, true)?,
            168 => rows(Delete, 1, true)?,
            169 => rows(Insert, 2, true)?,
            170 => rows(Update, 2, true)?,
            171 => rows(Delete, 2, true)?,
            3 => Content::Stop,
            // The numbers, variables and file blocks that a following statement uses
            5 | 9 | 11 | 13 | 14 | 17 => Content::Harmless,
            // Ignorable; the text of a statement whose rows follow, in MySQL and in MariaDB
            28 | 29 | 160 => Content::Harmless,
            // Group Replication's certification and membership; the newer heartbeat, sent only on request
            36 | 37 | 41 => Content::Harmless,
            // MariaDB's recovery checkpoint, list of earlier GTIDs and start of encryption
            161 | 163 | 164 => Content::Harmless,
            // The server sets this on events that it lets replicas of any version skip.
            _ if self.flags & IGNORABLE != 0 => Content::Harmless,
            _ => Content::Opaque,
        })
    }

    fn read<T: MyDeserialize<'a, Ctx = BinlogCtx<'a>>>(&self) -> Result<T, Malformed> {
        static FORMAT: LazyLock<FormatDescriptionEvent<'_>> =
            LazyLock::new(|| FormatDescriptionEvent::new(BinlogVersion::Version4));
        Ok(ParseBuf(self.body).parse(BinlogCtx::new(
            HEADER + self.body.len(),
            &FORMAT,
            self.code,
        ))?)
    }

    fn mysql_start(&self) -> Result<TransactionStart, Malformed> {
        let event: GtidEvent = self.read()?;
        let issuer = Issuer { uuid: event.sid(), tag: event.tag().map(|tag| tag.as_str().into()) };
        Ok(TransactionStart {
            gtid: (self.code != 34).then(|| Gtid::Mysql { issuer, number: event.gno() }),
            committed: Some(Time(event.immediate_commit_timestamp())).filter(|time| time.0 > 0),
            begins: false,
            xa: false,
            has_no_effect: false,
        })
    }
}

/// `PreviousGtidsEvent` reserves memory for whatever counts the event states, which can abort.
fn previous_gtids(mut body: Input<'_>) -> Result<GtidSet, Malformed> {
    let (header, mut set) = (body.number(8)?, GtidSet::default());
    // With tags, a byte for the format stands on both sides of the count.
    let tagged = header >> 56 != 0;
    for _ in 0..if tagged { header << 8 >> 16 } else { header } {
        let uuid = body.bytes(16)?.try_into().map_err(|_| Malformed)?;
        // The length is doubled. An odd one has more bytes, and is longer than any tag.
        let tag = match if tagged { body.byte()? } else { 0 } {
            0 => None,
            length if length % 2 == 0 => {
                let text = String::from_utf8_lossy(body.bytes((length / 2).into())?);
                Some(Tag::new(text).map_err(|_| Malformed)?.as_str().into())
            }
            _ => return Err(Malformed),
        };
        let issuer = Issuer { uuid, tag };
        for _ in 0..body.number(8)? {
            set.insert_range(&issuer, body.number(8)?..body.number(8)?);
        }
    }
    Ok(set)
}

impl<'a> Query<'a> {
    fn parse(
        mut body: Input<'a>,
        extra_header: usize,
        compressed: bool,
    ) -> Result<Self, Malformed> {
        let header = body.bytes(13 + extra_header)?;
        let status = body.bytes(little_endian(&header[11..13]).try_into()?)?;
        let schema = body.bytes(header[8].into())?;
        body.byte()?;
        Ok(Self {
            seconds: little_endian(&header[4..8]) as u32,
            schema,
            text: if compressed { inflate(body.0, true)?.into() } else { body.0.into() },
            status,
        })
    }

    /// The connection's SQL mode, and the collation id of the text's character set.
    pub fn settings(&self) -> (u64, Option<u64>) {
        let mut mode = 0;
        for variable in StatusVarsIterator::new(self.status) {
            match variable.get_value() {
                Ok(StatusVarVal::SqlMode(flags)) => mode = flags.0,
                // The servers' variables differ after this one, and it follows the mode.
                Ok(StatusVarVal::Charset { charset_client, .. }) => {
                    return (mode, Some(charset_client.into()));
                }
                _ => {}
            }
        }
        (mode, None)
    }
}

/// MariaDB's compression of events and columns: the length's size, the length, then the data.
pub fn inflate(bytes: &[u8], wrapped: bool) -> Result<Vec<u8>, Malformed> {
    let mut input = Input(bytes);
    let length_bytes = input.byte()? & 7;
    let length = super::input::big_endian(input.bytes(length_bytes.into())?);
    if length > MAX_EVENT {
        return Err(Malformed);
    }
    let (limit, mut output) = (length + 1, Vec::new());
    if wrapped {
        flate2::bufread::ZlibDecoder::new(input.0).take(limit).read_to_end(&mut output)?;
    } else {
        flate2::bufread::DeflateDecoder::new(input.0).take(limit).read_to_end(&mut output)?;
    }
    if output.len() as u64 == length { Ok(output) } else { Err(Malformed) }
}

/// The events of a compressed transaction, inflated one at a time.
pub struct Payload<'a>(Box<dyn Read + Send + Sync + 'a>);

impl<'a> Payload<'a> {
    fn parse(mut body: Input<'a>) -> Result<Self, Malformed> {
        let mut algorithm = None;
        loop {
            match body.packed()? {
                0 => break,
                2 => algorithm = Some(Input(body.packed_bytes()?).packed()?),
                // The sizes, which are not needed.
                _ => drop(body.packed_bytes()?),
            }
        }
        match algorithm {
            Some(0) => Ok(Self(Box::new(BufReader::with_capacity(
                1 << 16,
                zstd::Decoder::with_buffer(body.0)?,
            )))),
            Some(255) => Ok(Self(Box::new(body.0))),
            _ => Err(Malformed),
        }
    }

    /// Replaces `event` with the next one. False at the end.
    pub fn next(&mut self, event: &mut Vec<u8>) -> Result<bool, Malformed> {
        event.clear();
        if self.0.by_ref().take(HEADER as u64).read_to_end(event)? == 0 {
            return Ok(false);
        }
        let size = little_endian(event.get(9..13).ok_or(Malformed)?);
        if size > MAX_EVENT {
            return Err(Malformed);
        }
        self.0.by_ref().take(size.saturating_sub(HEADER as u64)).read_to_end(event)?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn event(code: u8, flags: u16, body: &[u8], checksum: bool) -> Vec<u8> {
        let size = (HEADER + body.len() + if checksum { 4 } else { 0 }) as u32;
        let mut bytes = [
            &[0; 4][..],
            &[code],
            &[1, 0, 0, 0],
            &size.to_le_bytes(),
            &[0; 4],
            &flags.to_le_bytes(),
            body,
        ]
        .concat();
        if checksum {
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        }
        bytes
    }

    fn content(bytes: &[u8]) -> Content<'_> {
        Event::verify(bytes, true).unwrap().content().unwrap()
    }

    #[test]
    fn a_made_up_rotate_is_read_with_or_without_a_checksum() {
        for checksum in [true, false] {
            let bytes = event(ROTATE, ARTIFICIAL, b"\x04\0\0\0\0\0\0\0log.000002", checksum);
            assert!(
                matches!(content(&bytes), Content::Rotate(at) if at == FilePosition::new("log.000002", 4))
            );
        }
    }

    #[test]
    fn an_incident_or_unknown_type_is_opaque_unless_the_server_calls_it_ignorable() {
        assert!(matches!(content(&event(26, 0, b"", true)), Content::Opaque));
        assert!(matches!(content(&event(200, 0, b"", true)), Content::Opaque));
        assert!(matches!(content(&event(200, IGNORABLE, b"", true)), Content::Harmless));
    }

    #[test]
    fn a_damaged_compressed_transaction_is_an_error() {
        let inner = event(16, 0, &[0; 8], false).repeat(50);
        let compressed = zstd::encode_all(&inner[..], 1).unwrap();
        let count = |compressed: &[u8]| {
            let bytes = event(40, 0, &[&[2, 1, 0, 0], compressed].concat(), true);
            let Content::Payload(mut payload) = content(&bytes) else { panic!("not a payload") };
            let (mut buffer, mut count) = (Vec::new(), 0);
            while payload.next(&mut buffer)? {
                count += 1;
            }
            Ok(count)
        };
        assert_eq!(count(&compressed), Ok(50));
        assert_eq!(count(&compressed[..compressed.len() - 3]), Err(Malformed));
    }

    #[test]
    fn a_compressed_event_past_the_limit_is_refused_before_it_is_read() {
        let mut header = event(16, 0, b"", false);
        header[9..13].copy_from_slice(&(MAX_EVENT as u32 + 1).to_le_bytes());
        let (endless, mut buffer) = (Read::chain(&header[..], std::io::repeat(0)), Vec::new());
        assert_eq!(Payload(Box::new(endless)).next(&mut buffer), Err(Malformed));
        assert_eq!(buffer.len(), HEADER);
    }

    #[test]
    fn earlier_gtids_are_read_without_trusting_their_counts() {
        let read = |parts: &[&[u8]]| previous_gtids(Input(&parts.concat()));
        let set = |end| Ok(format!("{}:{end}", "07".repeat(16)).parse().unwrap());
        let [one, nine, huge] = [1, 9, 1 << 55].map(u64::to_le_bytes);
        let (uuid, tagged) = ([7; 16], [1, 1, 0, 0, 0, 0, 0, 1]);
        assert_eq!(read(&[&one, &uuid, &one, &one, &nine]), set("1-8"));
        assert_eq!(read(&[&tagged, &uuid, b"\x06tag", &one, &one, &nine]), set("tag:1-8"));
        assert_eq!(read(&[&huge, &uuid, &one, &one, &nine]), Err(Malformed));
        assert_eq!(read(&[&one, &uuid, &huge, &one, &nine]), Err(Malformed));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_flipped_bit_is_caught(body in prop::collection::vec(any::<u8>(), 0..40), place: prop::sample::Index) {
            let mut bytes = event(30, 0, &body, true);
            prop_assert!(Event::verify(&bytes, true).is_ok());
            let bit = place.index(bytes.len() * 8);
            bytes[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(Event::verify(&bytes, true).is_err());
        }
    }
}
