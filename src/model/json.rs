//! JSON documents and paths, with the text that `->>` gives.

use std::fmt;

use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::dialect::Dialect;
use super::value::{INEXACT, Missing, real_text};

#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    /// A number, `true`, `false` or `null`, as the server shows it.
    Bare(String),
    Text(String),
    /// Bytes in base64, which MySQL 5.7 puts in quotes without escaping their line breaks.
    Opaque(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Path(Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Member(String),
    Index(usize),
    FromLast(usize),
}

/// The parts of a document that some paths can lead to. The rest need not be decoded.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Whole,
    /// Of an object, only these members. Any other value is wanted whole.
    Members(Vec<(String, Reach)>),
}

/// One change of a partial update.
pub enum Edit {
    Replace(Json),
    Insert(Json),
    Remove,
}

impl Path {
    /// `None` for a mistake, and for wildcards and ranges.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut steps, mut rest) = (Vec::new(), text.trim().strip_prefix('$')?.trim_start());
        while !rest.is_empty() {
            let (step, after) = if let Some(inside) = rest.strip_prefix('[') {
                let (index, after) = inside.split_once(']')?;
                let step = match index.trim().strip_prefix("last") {
                    Some("") => Step::FromLast(0),
                    Some(back) => {
                        Step::FromLast(back.trim().strip_prefix('-')?.trim().parse().ok()?)
                    }
                    None => Step::Index(index.trim().parse().ok()?),
                };
                (step, after)
            } else if rest.starts_with(".\"") {
                let mut strings = serde_json::Deserializer::from_str(&rest[1..]).into_iter();
                (Step::Member(strings.next()?.ok()?), &rest[1 + strings.byte_offset()..])
            } else {
                let name = rest.strip_prefix('.')?;
                let (name, after) = name.split_at(name.find(['.', '[', ' ']).unwrap_or(name.len()));
                let plain = name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii());
                (Some(Step::Member(name.into())).filter(|_| plain && !name.is_empty())?, after)
            };
            steps.push(step);
            rest = after.trim_start();
        }
        Some(Self(steps))
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }
}

impl Reach {
    pub const NOTHING: Self = Self::Members(Vec::new());

    pub fn add(&mut self, path: &Path) {
        let mut reach = self;
        for step in &path.0 {
            let Step::Member(name) = step else { break };
            let Self::Members(members) = reach else { return };
            let index = members.iter().position(|member| member.0 == *name).unwrap_or_else(|| {
                members.push((name.clone(), Self::NOTHING));
                members.len() - 1
            });
            reach = &mut members[index].1;
        }
        *reach = Self::Whole;
    }

    /// What is wanted of an object's member, if anything is.
    pub fn within(&self, name: &[u8]) -> Option<&Self> {
        match self {
            Self::Whole => Some(self),
            Self::Members(members) => {
                members.iter().find(|member| member.0.as_bytes() == name).map(|member| &member.1)
            }
        }
    }
}

impl Step {
    /// Where this leads in an array. Any other value counts as an array that holds only itself.
    fn index(&self, length: usize) -> Option<usize> {
        match *self {
            Self::Member(_) => None,
            Self::Index(index) => Some(index).filter(|&index| index < length),
            Self::FromLast(back) => length.checked_sub(back)?.checked_sub(1),
        }
    }
}

impl Json {
    pub fn real(number: f64, dialect: Dialect) -> Self {
        let text = real_text(number, false, None);
        let marked = dialect != Dialect::Mysql57 && !text.contains(['.', 'e']);
        Self::Bare(if marked { text + ".0" } else { text })
    }

    /// What `->>` gives.
    pub fn extract(&self, path: &Path) -> Option<String> {
        let found = path.0.iter().try_fold(self, |value, step| match (value, step) {
            (Self::Object(members), Step::Member(name)) => {
                members.iter().find(|member| member.0 == *name).map(|member| &member.1)
            }
            (Self::Array(items), _) => items.get(step.index(items.len())?),
            _ => step.index(1).map(|_| value),
        })?;
        Some(if let Self::Text(text) | Self::Opaque(text) = found {
            text.clone()
        } else {
            found.text()
        })
    }

    pub fn text(&self) -> String {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        match self {
            Self::Bare(text) => text.clone(),
            Self::Text(text) => quoted(text),
            Self::Opaque(text) => format!("\"{text}\""),
            Self::Array(items) => {
                format!("[{}]", items.iter().map(Self::text).collect::<Vec<_>>().join(", "))
            }
            Self::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|(name, _)| (name.len(), name));
                let members: Vec<_> = members
                    .iter()
                    .map(|(name, value)| format!("{}: {}", quoted(name), value.text()))
                    .collect();
                format!("{{{}}}", members.join(", "))
            }
        }
    }

    /// `None` if the document does not have the shape that the edit expects.
    pub fn apply(&mut self, path: &Path, edit: Edit) -> Option<()> {
        let Some((last, parents)) = path.0.split_last() else {
            let Edit::Replace(value) = edit else { return None };
            *self = value;
            return Some(());
        };
        match (parents.iter().try_fold(self, Self::child)?, last, edit) {
            (parent, _, Edit::Replace(value)) => *parent.child(last)? = value,
            (Self::Object(members), Step::Member(name), Edit::Insert(value)) => {
                members.push((name.clone(), value))
            }
            (Self::Object(members), Step::Member(name), Edit::Remove) => {
                members.retain(|member| member.0 != *name)
            }
            (Self::Array(items), &Step::Index(index), Edit::Insert(value)) => {
                items.insert(index.min(items.len()), value)
            }
            (Self::Array(items), _, Edit::Remove) => drop(items.remove(last.index(items.len())?)),
            _ => return None,
        }
        Some(())
    }

    fn child(&mut self, step: &Step) -> Option<&mut Self> {
        match (self, step) {
            (Self::Object(members), Step::Member(name)) => {
                members.iter_mut().find(|member| member.0 == *name).map(|member| &mut member.1)
            }
            (Self::Array(items), _) => step.index(items.len()).map(|index| &mut items[index]),
            (value, _) => step.index(1).map(|_| value),
        }
    }

    pub fn parsed(value: serde_json::Value, dialect: Dialect) -> Self {
        use serde_json::Value;
        match value {
            Value::String(text) => Self::Text(text),
            Value::Array(items) => {
                Self::Array(items.into_iter().map(|item| Self::parsed(item, dialect)).collect())
            }
            Value::Object(members) => Self::Object(
                members
                    .into_iter()
                    .map(|(name, value)| (name, Self::parsed(value, dialect)))
                    .collect(),
            ),
            other => match other.as_f64().filter(|_| other.is_f64()) {
                Some(number) => Self::real(number, dialect),
                None => Self::Bare(other.to_string()),
            },
        }
    }
}

/// `->>` on a text column. MySQL parses and normalises it; MariaDB cuts a piece out as written.
pub fn extract_from_text(text: &[u8], path: &Path, dialect: Dialect) -> Result<String, Missing> {
    let piece = find_piece(text, path).map_err(|_| INEXACT)?.ok_or(Missing::Null)?;
    if piece.starts_with('"') {
        serde_json::from_str(piece).map_err(|_| INEXACT)
    } else if dialect == Dialect::Mariadb {
        Ok(respaced(piece))
    } else if bare_words(piece).split(' ').all(is_parsed_exactly) {
        Ok(Json::parsed(serde_json::from_str(piece).map_err(|_| INEXACT)?, dialect).text())
    } else {
        Err(INEXACT)
    }
}

fn find_piece<'a>(text: &'a [u8], path: &Path) -> serde_json::Result<Option<&'a str>> {
    let mut value = serde_json::from_slice::<&RawValue>(text)?.get();
    for step in &path.0 {
        let next = match (value.as_bytes().first(), step) {
            (Some(b'{'), Step::Member(name)) => {
                serde_json::Deserializer::from_str(value).deserialize_map(Member(name))?
            }
            (Some(b'['), _) => {
                let items: Vec<&RawValue> = serde_json::from_str(value)?;
                step.index(items.len()).map(|index| items[index].get())
            }
            _ => step.index(1).map(|_| value),
        };
        let Some(next) = next else { return Ok(None) };
        value = next;
    }
    Ok(Some(value))
}

/// Finds one member of an object. Of two with the same name, servers differ on which counts.
struct Member<'n>(&'n str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            if name == self.0 && found.replace(value.get()).is_some() {
                return Err(de::Error::custom("the name is repeated"));
            }
        }
        Ok(found)
    }
}

/// MySQL's JSON parser rounds a number correctly only while one multiplication gives it.
fn is_parsed_exactly(token: &str) -> bool {
    if !token.contains(|character: char| character.is_ascii_digit()) || token.parse::<u64>().is_ok()
    {
        return true;
    }
    let (mantissa, exponent) = token.split_once(['e', 'E']).unwrap_or((token, "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let is_short = mantissa.bytes().filter(u8::is_ascii_digit).count() <= 15;
    let is_moderate =
        exponent.parse::<i32>().is_ok_and(|exponent| (i64::from(exponent) - decimals).abs() <= 22);
    token != "-0" && (token.parse::<i64>().is_ok() || (is_short && is_moderate))
}

/// Each character of valid JSON, and whether it is outside every string.
fn outside_strings(json: &str) -> impl Iterator<Item = (char, bool)> {
    let (mut in_string, mut escaped) = (false, false);
    json.chars().map(move |character| {
        let outside = !in_string;
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        (character, outside)
    })
}

/// The numbers and keywords, with spaces for everything else.
fn bare_words(json: &str) -> String {
    let is_part = |character: char| character.is_ascii_alphanumeric() || "+-.".contains(character);
    outside_strings(json)
        .map(|(character, outside)| if outside && is_part(character) { character } else { ' ' })
        .collect()
}

/// With a space after each comma and colon, and nowhere else.
fn respaced(json: &str) -> String {
    let mut text = String::new();
    for (character, outside) in outside_strings(json) {
        text.extend((!outside || !character.is_ascii_whitespace()).then_some(character));
        text.extend((outside && matches!(character, ',' | ':')).then_some(' '));
    }
    text
}
