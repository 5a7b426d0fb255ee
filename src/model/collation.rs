//! Character sets and collations: decoding, letter case and comparison.
//!
//! Each answer is the server's own or is `None`. The tables come from the server (see `learn`),
//! because libraries' tables for the same names differ from MySQL's in places.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum Charset {
    Utf8,
    Utf16 { little_endian: bool },
    Utf32,
    Table(Arc<CodeTable>),
}

/// A legacy character set, as the server maps it to Unicode.
#[derive(Debug, Default)]
pub struct CodeTable {
    /// By the character's bytes, read as one big-endian number.
    pub chars: foldhash::HashMap<u32, char>,
    /// `None` where several codes give the same character.
    pub codes: foldhash::HashMap<char, Option<u32>>,
    pub longest: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Lower,
    Upper,
}

/// Each character that has case, with its lower and upper form where those are reproducible.
pub type CaseTable = foldhash::HashMap<char, [Option<char>; 2]>;

#[derive(Debug)]
pub struct Collation {
    pub name: String,
    pub charset: Charset,
    pub cases: Option<CaseTable>,
    /// MySQL's digests switch their argument to a binary collation, in which these have other forms.
    pub differs_in_digest: HashSet<char>,
}

impl CodeTable {
    /// The first character of `bytes`, and its length. Of a code and its own first bytes, only
    /// the code is a character, though the server may map a stray first byte to `?`.
    fn first(&self, bytes: &[u8]) -> Option<(char, usize)> {
        let longest = if bytes[0].is_ascii() { 1 } else { self.longest.min(bytes.len()) };
        (1..=longest).rev().find_map(|length| {
            let code = bytes[..length].iter().fold(0, |code, &byte| code << 8 | u32::from(byte));
            let found =
                self.chars.get(&code).copied().or_else(|| gb18030_supplementary(&bytes[..length]));
            Some((found?, length))
        })
    }
}

/// GB 18030 alone has four-byte codes, and above the first plane they count up in step with Unicode.
fn gb18030_supplementary(code: &[u8]) -> Option<char> {
    let &[a @ 0x90..=0xe3, b @ 0x30..=0x39, c @ 0x81..=0xfe, d @ 0x30..=0x39] = code else {
        return None;
    };
    let [a, b, c, d] = [a - 0x90, b - 0x30, c - 0x81, d - 0x30].map(u32::from);
    char::from_u32(0x10000 + ((a * 10 + b) * 126 + c) * 10 + d)
}

impl Charset {
    /// The character sets that need no table.
    pub fn unicode(name: &str) -> Option<Self> {
        match name {
            "utf8" | "utf8mb3" | "utf8mb4" => Some(Self::Utf8),
            "ucs2" | "utf16" | "utf16le" => Some(Self::Utf16 { little_endian: name == "utf16le" }),
            "utf32" => Some(Self::Utf32),
            _ => None,
        }
    }

    /// Stored bytes as UTF-8.
    pub fn decode<'a>(&self, mut bytes: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let text: Option<String> = match *self {
            Self::Utf8 => return Some(bytes.into()),
            Self::Utf16 { little_endian } => {
                let (units, []) = bytes.as_chunks() else { return None };
                let read = if little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                char::decode_utf16(units.iter().copied().map(read)).map(Result::ok).collect()
            }
            Self::Utf32 => {
                let (units, []) = bytes.as_chunks() else { return None };
                units.iter().map(|&unit| char::from_u32(u32::from_be_bytes(unit))).collect()
            }
            Self::Table(ref table) => {
                let mut text = String::with_capacity(bytes.len());
                while !bytes.is_empty() {
                    let (character, length) = table.first(bytes)?;
                    text.push(character);
                    bytes = &bytes[length..];
                }
                Some(text)
            }
        };
        text.map(|text| text.into_bytes().into())
    }

    /// UTF-8 as it would be stored, which is what `hex` and the digests see.
    pub fn encode<'a>(&self, utf8: Cow<'a, [u8]>) -> Option<Cow<'a, [u8]>> {
        let text = || std::str::from_utf8(&utf8).ok();
        let bytes: Vec<u8> = match *self {
            Self::Utf8 => return Some(utf8),
            Self::Utf16 { little_endian } => {
                let write = if little_endian { u16::to_le_bytes } else { u16::to_be_bytes };
                text()?.encode_utf16().flat_map(write).collect()
            }
            Self::Utf32 => {
                text()?.chars().flat_map(|character| u32::from(character).to_be_bytes()).collect()
            }
            Self::Table(ref table) => {
                let mut bytes = Vec::new();
                for character in text()?.chars() {
                    let code = (*table.codes.get(&character)?)?;
                    bytes.extend(&code.to_be_bytes()[(code.leading_zeros() as usize / 8).min(3)..]);
                }
                bytes
            }
        };
        Some(bytes.into())
    }
}

/// Whether any version of Unicode could have given this character another case.
pub fn has_case(character: char) -> bool {
    !character.to_lowercase().eq([character]) || !character.to_uppercase().eq([character])
}

/// Collations in which printable ASCII has no contractions, ignorable characters or local rules.
const PLAIN: [&str; 12] = [
    "general_ci",
    "general_cs",
    "unicode_ci",
    "unicode_520_ci",
    "general_nopad_ci",
    "unicode_nopad_ci",
    "0900_ai_ci",
    "0900_as_ci",
    "0900_as_cs",
    "uca1400_ai_ci",
    "uca1400_as_ci",
    "uca1400_as_cs",
];

impl Collation {
    /// A collation known only by name, which can change the case of ASCII alone.
    pub fn named(name: &str) -> Arc<Self> {
        let charset = Charset::unicode(charset_of(name)).unwrap_or(Charset::Utf8);
        Arc::new(Self {
            name: name.into(),
            charset,
            cases: None,
            differs_in_digest: HashSet::new(),
        })
    }

    /// MySQL 8's default, with Unicode's own simple case mappings, for use without a server.
    pub fn assumed() -> Arc<Self> {
        fn single(mut mapped: impl ExactSizeIterator<Item = char>) -> Option<char> {
            if mapped.len() == 1 { mapped.next() } else { None }
        }
        let cases = ('\0'..='\u{ffff}').filter(|&character| has_case(character)).map(|character| {
            (
                character,
                [
                    character.to_lowercase().next(),
                    single(character.to_uppercase()).or(Some(character)),
                ],
            )
        });
        Arc::new(Self {
            name: "utf8mb4_0900_ai_ci".into(),
            charset: Charset::Utf8,
            cases: Some(cases.collect()),
            differs_in_digest: HashSet::new(),
        })
    }

    pub fn charset_name(&self) -> &str {
        charset_of(&self.name)
    }

    /// Whether a comparison ignores spaces at the end.
    pub fn pads(&self) -> bool {
        !self.name.contains("0900") && !self.name.contains("nopad")
    }

    pub fn ignores_case(&self) -> bool {
        self.name.ends_with("_ci")
    }

    pub fn change_case(&self, utf8: &[u8], case: Case) -> Option<Vec<u8>> {
        let change = |character: char| match (&self.cases, case) {
            (Some(cases), _) => {
                cases.get(&character).map_or(Some(character), |forms| forms[case as usize])
            }
            (None, _) if !character.is_ascii() => {
                Some(character).filter(|&character| !has_case(character))
            }
            (None, Case::Lower) => Some(character.to_ascii_lowercase()),
            (None, Case::Upper) => Some(character.to_ascii_uppercase()),
        };
        let mut text = String::with_capacity(utf8.len());
        for character in std::str::from_utf8(utf8).ok()?.chars() {
            text.push(change(character)?);
        }
        Some(text.into_bytes())
    }

    /// Whether `change_case` also holds as the argument of `md5`, `sha1` or `sha2`.
    pub fn keeps_case_rules_in_digest(&self, utf8: &[u8]) -> bool {
        !String::from_utf8_lossy(utf8)
            .chars()
            .any(|character| self.differs_in_digest.contains(&character))
    }

    /// With `ordered` false, only whether the result is `Equal` can be relied on.
    pub fn compare(&self, a: &[u8], b: &[u8], ordered: bool) -> Option<Ordering> {
        let pads = self.pads();
        let [a, b] = [a, b].map(|text| {
            &text[..text.iter().rposition(|&byte| !pads || byte != b' ').map_or(0, |last| last + 1)]
        });
        let all = |test: fn(&u8) -> bool| a.iter().chain(b).all(test);
        let rules = self.name.split_once('_').map_or("", |(_, rules)| rules);
        if a == b {
            Some(Ordering::Equal)
        } else if rules.ends_with("bin") {
            // A legacy set orders by its own bytes, and padding sorts above control characters.
            (!ordered || all(|byte| (b' '..=b'~').contains(byte))).then(|| a.cmp(b))
        } else if !PLAIN.contains(&rules) && self.name != "latin1_swedish_ci" {
            None
        } else if !self.ignores_case() {
            (!ordered && all(|byte| (b' '..=b'~').contains(byte))).then(|| a.cmp(b))
        } else {
            let known = all(if ordered {
                u8::is_ascii_alphanumeric
            } else {
                |byte| (b' '..=b'~').contains(byte)
            });
            known.then(|| {
                a.iter().map(u8::to_ascii_lowercase).cmp(b.iter().map(u8::to_ascii_lowercase))
            })
        }
    }
}

pub fn charset_of(collation: &str) -> &str {
    collation.split('_').next().unwrap_or_default()
}
