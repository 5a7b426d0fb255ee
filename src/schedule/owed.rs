//! What is owed that would take one key, and when it is due. It is for `explain --key`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Pass, Schedule};
use crate::base::time::Time;
use crate::model::bookmark::Notes;
use crate::model::ids::CacheId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owed {
    /// `None` for work that may be for any rule, and for any key.
    pub rule: Option<Arc<str>>,
    pub work: OwedWork,
    pub waits_for: Wait,
    /// `None` where that depends on a server.
    pub due_in_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OwedWork {
    FirstDelete,
    SecondDelete,
    Scan,
    Lookup,
    Replay,
    Parked,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// It is under way, or next in line.
    Nothing,
    Gate,
    Delay,
    PurgeInterval,
    /// The cache has failed it.
    Cache,
}

impl Schedule {
    /// `key` is without the cache's prefix. Of each rule's work of one kind, it lists what is due last.
    pub fn owed_on(&self, cache: CacheId, key: &[u8], now: Time) -> Vec<Owed> {
        let (source, queue, mut all) = (&self.source, &self.caches[cache], Vec::<Owed>::new());
        let mut add = |rule: Option<&Arc<str>>, work, due: Option<Time>, rest: Time, is_failing| {
            let (waits_for, due) = match due {
                None => (Wait::Gate, None),
                Some(_) if is_failing => (Wait::Cache, None),
                Some(due) if rest > due.max(now) => (Wait::PurgeInterval, Some(rest)),
                Some(due) if due > now => (Wait::Delay, Some(due)),
                Some(_) => (Wait::Nothing, Some(now)),
            };
            let due_in_seconds = due.map(|due| due.since(now).as_secs_f64());
            all.retain(|other| (other.rule.as_ref(), other.work) != (rule, work));
            all.push(Owed { rule: rule.cloned(), work, waits_for, due_in_seconds });
        };
        let mut debts = queue.debts_on(key);
        debts.sort_by_key(|(batch, ..)| *batch);
        for (batch, pass, rule) in debts {
            let (work, due) = match pass {
                Pass::First => (OwedWork::FirstDelete, Some(now)),
                Pass::Second => (OwedWork::SecondDelete, source.due_at(batch)),
            };
            add(Some(rule), work, due, now, queue.lane.is_failing());
        }
        for scan in queue.purges.scans_taking(key) {
            add(
                Some(scan.rule),
                OwedWork::Scan,
                source.due_at(scan.batch),
                scan.not_before,
                scan.has_failed,
            );
        }
        if source.lookups.oldest(cache, Pass::First).is_some() {
            add(None, OwedWork::Lookup, Some(now), now, false);
        }
        if source.replays.unread_since(cache).or(source.replays.oldest_deferred()).is_some() {
            add(None, OwedWork::Replay, Some(now), now, false);
        }
        if Pass::BOTH.iter().any(|&pass| self.parking.outstanding[cache].oldest(pass).is_some()) {
            add(None, OwedWork::Parked, Some(now), now, true);
        }
        all
    }

    /// What the stream knows of the tables.
    pub fn notes(&self) -> Arc<Notes> {
        self.source.stream.reached.as_ref().map(|it| it.notes.clone()).unwrap_or_default()
    }
}
