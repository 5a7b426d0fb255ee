//! What all the sources of one daemon share of a cache, so that it gets no more load than from one.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::{CacheSettings, Pace, Purged};
use crate::model::pattern::RulePatterns;

pub struct Shared {
    pub(super) deletes: Pace,
    pub(super) scanned_keys: Pace,
    /// By the patterns, and by whether the cache is recovering.
    scans: Mutex<BTreeMap<(RulePatterns, bool), Weak<LastScan>>>,
}

/// When it began, and how it ended. It is locked while a scan runs.
type LastScan = tokio::sync::Mutex<Option<(Instant, Purged)>>;

impl Shared {
    pub fn new(settings: &CacheSettings) -> Arc<Self> {
        Arc::new(Self {
            deletes: Pace::new(settings.delete_rate),
            scanned_keys: Pace::new(Some(settings.purge_rate)),
            scans: Mutex::default(),
        })
    }

    /// Runs `scan`, unless another source's scan for the same keys begins first. A migration or a
    /// restore asks the same of every source, and so takes two scans rather than one for each.
    pub async fn scan_once(
        &self,
        (rules, is_recovering): (&RulePatterns, bool),
        scan: impl Future<Output = Purged>,
    ) -> Purged {
        // What a sift takes depends on the source that it asks.
        if rules.values().flatten().any(|pattern| pattern.is_sift()) {
            return scan.await;
        }
        let (asked, last) = (Instant::now(), self.last_scan((rules.clone(), is_recovering)));
        let mut last = last.lock().await;
        if let Some((_, purged)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return Purged { removed: 0, failed: purged.failed.clone() };
        }
        let (began, purged) = (Instant::now(), scan.await);
        last.insert((began, purged)).1.clone()
    }

    fn last_scan(&self, what: (RulePatterns, bool)) -> Arc<LastScan> {
        let mut scans = self.scans.lock();
        scans.retain(|_, last| last.strong_count() > 0);
        let last = scans.get(&what).and_then(Weak::upgrade).unwrap_or_default();
        scans.insert(what, Arc::downgrade(&last));
        last
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;
    use crate::config::cache_at;

    #[tokio::test]
    async fn those_who_ask_while_a_scan_runs_share_the_next_and_never_that_one() {
        let shared = Shared::new(&cache_at("redis://cache", None, None).unwrap());
        let (rules, scans) =
            (RulePatterns::from([("users".into(), Default::default())]), Cell::new(0));
        let scan = async || {
            tokio::task::yield_now().await;
            scans.set(scans.get() + 1);
            Purged { removed: 5, ..Purged::default() }
        };
        let all = join_all((0..8).map(|_| shared.scan_once((&rules, false), scan()))).await;
        assert_eq!((scans.get(), all.iter().map(|it| it.removed).sum::<u64>()), (2, 10));
        assert_eq!(shared.scan_once((&rules, false), scan()).await.removed, 5);
    }
}
