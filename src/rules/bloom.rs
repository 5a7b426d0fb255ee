//! A `[[bloom]]` section, read as a rule whose one key is the filter's value.

use std::sync::Arc;

use super::Rule;
use super::section::{BloomSection, OnUnknown, Operation, RuleSection};
use crate::base::mistake::Mistake;

/// With this, `absent:NAME:` and the longest value that is not hashed fit a memcached key.
const MAX_NAME_LENGTH: usize = 42;

#[derive(Clone, Debug, PartialEq)]
pub struct Bloom {
    pub name: Arc<str>,
    pub scan_rate: u32,
}

impl Rule {
    pub(super) fn for_bloom(section: BloomSection) -> Result<Self, Mistake> {
        let BloomSection { sources: _, name, table, value, scan_rate } = section;
        if !(1..=MAX_NAME_LENGTH).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
        {
            let fix =
                format!("write up to {MAX_NAME_LENGTH} ASCII characters, with no space or colon");
            return Err(Mistake::new("name", "it could not be part of a store key", fix));
        }
        if scan_rate == Some(0) {
            return Err(Mistake::new("scan_rate", "a scan would never end", "write 1 or more"));
        }
        let section = RuleSection {
            name: Some(format!("bloom:{name}")),
            table,
            keys: vec![value],
            ..RuleSection::default()
        };
        let rule = Self::new(section, &[]).map_err(|mistake| Mistake {
            setting: mistake.setting.replace("keys[0]", "value"),
            ..mistake
        })?;
        Ok(Self {
            bloom: Some(Bloom { name: name.into(), scan_rate: scan_rate.unwrap_or(50_000) }),
            caches: [].into(),
            // Every update counts, since it can move a row to where a running scan has already been.
            on: vec![Operation::Insert, Operation::Update],
            on_unknown: Some(OnUnknown::Alert),
            ..rule
        })
    }
}
