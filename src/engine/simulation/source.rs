//! The simulated source and its replicas. Change `n` is at offset `n`, on every server.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::cache::CACHES;
use crate::base::time::Time;
use crate::model::actions::{Action, Actions, Purge};
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::model::gtid::{GtidSet, Issuer};
use crate::model::ids::CacheId;
use crate::model::lookup::{Image, ImageShape};
use crate::model::pattern::Pattern;
use crate::model::position::{FilePosition, History, Position, RequiredPosition};
use crate::model::table_name::TableName;
use crate::model::value::Value;
use crate::model::work::{CacheActions, LookupRequest, RuleId, Work};

pub const DELAY: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Source {
    /// Without them, a failover leaves a gap.
    pub has_gtids: bool,
    /// It counts the failovers.
    pub server: u32,
    pub committed: u64,
    /// How many changes the primary surely shows.
    pub shown: u64,
    /// How many changes have gone from the binlog.
    pub expired: u64,
    /// Where the log ended when a stream last skipped to its end. A purge marks no keys.
    pub skipped_to: u64,
    /// For each replica, when it applied each change.
    pub applied: [Vec<Time>; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Keys,
    Lookup,
    Purge,
}

impl Source {
    pub fn name(&self) -> Arc<str> {
        format!("source-{}", self.server).into()
    }

    pub fn position(&self, history: History, offset: u64) -> Position {
        let at = FilePosition::new("log.1", offset);
        Position {
            history,
            server: self.name(),
            at,
            file_created: 1,
            gtids: self.has_gtids.then(|| self.gtids(offset)),
        }
    }

    /// Those of the first `count` changes.
    pub fn gtids(&self, count: u64) -> GtidSet {
        let mut gtids = GtidSet::default();
        gtids.insert_range(&Issuer { uuid: [1; 16], tag: None }, 1..count + 1);
        if self.has_gtids { gtids } else { GtidSet::default() }
    }

    /// The last change before a position, or `None` if the log cannot be read on from there.
    pub fn find(&self, position: &Position) -> Option<u64> {
        let change = match &position.gtids {
            Some(gtids) if position.is_only_gtids() => {
                (0..=self.committed).rfind(|&it| gtids.contains(&self.gtids(it)))?
            }
            _ => position.at.offset,
        };
        (change >= self.expired && (self.has_gtids || position.server == self.name()))
            .then_some(change)
    }

    /// Whether a replica has had the change for so long that no reader can still hold the old row.
    pub fn is_old_on(&self, replica: usize, change: u64, now: Time) -> bool {
        self.applied[replica].get(change as usize - 1).is_some_and(|&at| at + DELAY <= now)
    }

    /// Whether a delete that is done `now` is the last that the change needs.
    pub fn is_due(&self, change: u64, now: Time) -> bool {
        (0..self.applied.len()).all(|replica| self.is_old_on(replica, change, now))
    }
}

impl Change {
    pub fn at(offset: u64) -> Self {
        match offset % 11 {
            0 => Self::Purge,
            4 | 5 => Self::Lookup,
            _ => Self::Keys,
        }
    }
}

/// The key that this change makes stale, and no other does.
pub fn key_of(change: u64) -> String {
    format!("{}:{change}", if Change::at(change) == Change::Purge { "purged" } else { "own" })
}

pub fn change_of(key: &[u8]) -> Option<u64> {
    str::from_utf8(key.strip_prefix(b"own:")?).ok()?.parse().ok()
}

/// All that the change's rule makes of it. The second key is shared with other changes.
pub fn keys_of(change: u64) -> Vec<String> {
    match Change::at(change) {
        Change::Keys => vec![key_of(change), hot_key(change)],
        Change::Lookup => vec![key_of(change)],
        Change::Purge => Vec::new(),
    }
}

fn hot_key(change: u64) -> String {
    format!("hot:{}", change % 3)
}

pub fn actions_of(change: u64) -> Arc<Actions> {
    Actions::new("own".into(), Action::Delete, [key_of(change)].into_iter().collect()).into()
}

pub fn caches() -> Arc<[CacheId]> {
    (0..CACHES.len()).map(CacheId).collect()
}

/// Each rule's keys start with its name.
fn purge(rule: &str) -> Purge {
    let pattern = Pattern { start: rule.into(), rest: ".*".into(), ..Pattern::default() };
    Purge::new(rule.into(), caches(), [pattern].into())
}

pub fn work(change: u64, required: RequiredPosition, committed: Time) -> Work {
    static CONTEXT: LazyLock<Arc<Context>> =
        LazyLock::new(|| Context::offline(None, Dialect::Mysql).into());
    let mut work = Work::new(required, committed);
    match Change::at(change) {
        Change::Keys => {
            work.actions.push(CacheActions::new(caches(), actions_of(change)));
            // Another rule's key, which is a debt of its own.
            let shared =
                Actions::new("hot".into(), Action::Delete, [hot_key(change)].into_iter().collect());
            work.actions.push(CacheActions::new(caches(), shared.into()));
        }
        Change::Lookup => {
            let shape = ImageShape::new(TableName::new("shop", "t"), Vec::new());
            let image =
                Image::new(shape.into(), CONTEXT.clone(), &[Ok(Value::Integer(change.into()))]);
            work.lookups.push(LookupRequest {
                occasion: None,
                rule: RuleId { name: "own".into(), saved: "".into() },
                caches: caches(),
                images: [image].into(),
                purge: Some(purge("own")),
                purge_takes_all: true,
            });
        }
        Change::Purge => work.purges.push(purge("purged")),
    }
    work
}

/// What a stream sends in place of changes that it cannot read.
pub fn gap(end: RequiredPosition, now: Time) -> Work {
    Work { purges: vec![purge("own"), purge("purged")], ..Work::new(end, now) }
}

pub fn change_behind(request: &LookupRequest) -> u64 {
    let Ok(Value::Integer(change)) = request.images[0].cells[0] else { panic!("{request:?}") };
    change as u64
}
