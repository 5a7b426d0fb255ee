//! Adds up the rounds, and prints the result.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::audit::{Cause, Findings};
use super::counts::{Counts, PURGES, REPLAYS};
use super::load::Load;
use super::plan::Kind;
use super::purges::Reasons;
use super::schemes::{Each, Scheme};

#[derive(Default)]
pub struct Tally {
    faults: BTreeMap<Kind, u32>,
    /// The last comparison's count, and every key that any comparison found stale.
    pub findings: Each<Findings>,
    counts: Counts,
    /// What the last round purged for, if no fault of its own called for that.
    pub needless_purge: Option<Reasons>,
    rounds: u32,
    rounds_with_purges: u32,
    writes: u32,
    /// Rounds and their writes where no replay could make up for a lost delete.
    unreplayed: (u32, u32),
    recoveries: Vec<Duration>,
}

impl Tally {
    pub fn add_round(
        &mut self,
        (kinds, called_for): (Vec<Kind>, &Reasons),
        (findings, recovery): (Each<Findings>, Duration),
        counts: Counts,
        load: &Load,
    ) {
        kinds.into_iter().for_each(|kind| *self.faults.entry(kind).or_default() += 1);
        for (all, new) in self.findings.iter_mut().zip(findings) {
            all.compared = new.compared;
            all.stale.extend(new.stale);
            all.beyond_claims.extend(new.beyond_claims);
        }
        let (has_purged, reasons) =
            (counts.has_risen(PURGES, &self.counts), counts.reasons_since(&self.counts));
        if !reasons.is_subset(called_for) || (has_purged && called_for.is_empty()) {
            self.needless_purge = Some(reasons);
        }
        self.rounds_with_purges += u32::from(has_purged);
        let writes = load.shared.writes.load(Relaxed);
        if !has_purged && !REPLAYS.iter().any(|name| counts.has_risen(name, &self.counts)) {
            self.unreplayed.0 += 1;
            self.unreplayed.1 += writes - self.writes;
        }
        (self.counts, self.writes) = (counts, writes);
        self.rounds += 1;
        self.recoveries.push(recovery);
    }

    pub fn print(&mut self, load: &Load) {
        println!("\n{} faults in {} rounds", self.faults.values().sum::<u32>(), self.rounds);
        self.faults.iter().for_each(|(kind, count)| println!("{count:8}  {kind:?}"));
        println!("\n{:8}  Writes, to ids below {}", self.writes, load.id_limit());
        self.counts.named.iter().for_each(|(name, count)| println!("{count:8}  {name}"));
        self.counts.unknown.iter().for_each(|(why, count)| println!("{count:8}  Unknown: {why}"));
        println!("{:8}  Rounds with a purge", self.rounds_with_purges);
        println!("{:8}  Rounds with no replay, of {} writes", self.unreplayed.0, self.unreplayed.1);
        self.recoveries.sort();
        let [median, longest] =
            [self.recoveries.len() / 2, self.recoveries.len() - 1].map(|at| self.recoveries[at]);
        println!("Recovery took {median:.1?} at the median, and {longest:.1?} at most");

        println!("\nScheme        Fills Compared    Stale Refilled Restored");
        for (scheme, Findings { compared, stale, .. }) in
            Scheme::ALL.into_iter().zip(&self.findings)
        {
            let [refilled, restored] = [Cause::Refilled, Cause::Restored]
                .map(|cause| stale.values().filter(|&&it| it == cause).count());
            let (name, fills) = (format!("{scheme:?}"), load.shared.application.fills(scheme));
            println!("{name:10}{fills:9}{compared:9}{:9}{refilled:9}{restored:9}", stale.len());
        }
        let back = self.findings[Scheme::Claimed as usize].beyond_claims.len();
        let void = load.shared.application.void_fills();
        println!("Readers deleted {void} fills whose claim was void, and snapshots kept {back}");
    }
}
