//! The daemons' counters, added up over all of their processes.

use std::collections::BTreeMap;

use super::purges::Reasons;
use crate::support::daemon::Daemon;

const COUNTERS: [(&str, &str, &[&str]); 10] = [
    (PURGES, "binsweep_purges_total", &[]),
    (REPLAYS[0], "binsweep_replays_total", &["cache"]),
    (REPLAYS[1], "binsweep_replays_total", &["replica"]),
    (REPLAYS[2], "binsweep_replays_total", &["broker"]),
    (REPLAYS[3], "binsweep_replays_total", &["rules"]),
    ("Keys parked", "binsweep_parked_total", &[]),
    ("Failed saves of the checkpoint", "binsweep_checkpoint_errors_total", &[]),
    ("First deletes", "binsweep_deletes_total", &["first"]),
    ("Second deletes", "binsweep_deletes_total", &["second"]),
    ("Second deletes that found a key", "binsweep_deletes_found_total", &["second"]),
];
pub const PURGES: &str = "Purges";
pub const REPLAYS: [&str; 4] = [
    "Replays for Redis",
    "Replays for the replica",
    "Replays for the broker",
    "Replays for an edit",
];

#[derive(Clone, Default)]
pub struct Counts {
    pub named: BTreeMap<&'static str, u64>,
    /// Changes with unknown keys, by their reason.
    pub unknown: BTreeMap<String, u64>,
}

impl Counts {
    pub fn add(&mut self, daemon: &Daemon) {
        for (name, metric, labels) in COUNTERS {
            *self.named.entry(name).or_default() += daemon.metric(metric, labels) as u64;
        }
        let series = daemon.series("binsweep_unknown_keys_total");
        for (labels, count) in series.into_iter().filter(|(_, count)| *count > 0.0) {
            let reason = labels.split("reason=\"").nth(1).and_then(|it| it.split('"').next());
            *self.unknown.entry(reason.unwrap().into()).or_default() += count as u64;
        }
    }

    pub fn has_risen(&self, name: &str, before: &Self) -> bool {
        self.named[name] > before.named.get(name).copied().unwrap_or(0)
    }

    pub fn reasons_since(&self, before: &Self) -> Reasons {
        let risen =
            self.unknown.iter().filter(|(it, count)| Some(*count) > before.unknown.get(*it));
        risen.map(|(reason, _)| reason.clone()).collect()
    }
}
