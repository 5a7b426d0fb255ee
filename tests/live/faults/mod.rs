//! Rounds of overlapping faults under load, after each of which no key may be stale.
//!
//! `BINSWEEP_TEST_FAULTS` and `BINSWEEP_TEST_SEED` choose another run: see docs/faults.md.

mod audit;
mod changes;
mod claims;
mod counts;
mod drills;
mod failovers;
mod harm;
mod load;
mod plan;
mod purges;
mod recovery;
mod schemes;
mod site;
mod tally;

use std::fmt::Arguments;
use std::time::{Duration, Instant};

use self::audit::Findings;
use self::load::Load;
use self::plan::Kind;
use self::purges::Reasons;
use self::schemes::{Each, Scheme};
use self::site::Site;
use self::tally::Tally;

/// Before a second delete: binsweep's after its gate, and the timer's after the first delete.
const DELAY: Duration = Duration::from_secs(1);

#[test]
fn no_key_is_stale_after_overlapping_faults_of_every_kind() {
    let seed = setting("BINSWEEP_TEST_SEED").unwrap_or(1);
    let faults = setting("BINSWEEP_TEST_FAULTS").map_or(plan::shortest(), |count| count as usize);
    say(format_args!("seed {seed}, {faults} faults"));
    let site = Site::start(seed, if faults > 100 { 5 } else { 4 });
    let (mut load, mut tally) = (Load::new(&site, seed), Tally::default());

    let mut play = |called_for: &Reasons, faults: &dyn Fn(&mut Load) -> Vec<Kind>| {
        // After a failure, the logs should end with the round that caused it.
        if !has_failed(&tally) {
            site.begin_round();
            load.start();
            let round = (faults(&mut load), called_for);
            tally.add_round(round, end_round(&site, &mut load), site.counts(), &load);
        }
    };
    let mut called_for = Reasons::new();
    for (drill, reasons) in drills::ALL {
        called_for = reasons.iter().map(|&reason| reason.into()).collect();
        play(&called_for, &|load| drill(&site, load));
    }
    for round in plan::rounds(seed, faults) {
        let kinds: Vec<_> = round.iter().map(|fault| fault.kind).collect();
        called_for = purges::called_for(&kinds, &called_for);
        play(&called_for, &|_| {
            harm::inflict(&site, &round);
            kinds.clone()
        });
    }

    tally.print(&load);
    for scheme in Scheme::ALL.into_iter().filter(|scheme| scheme.uses_binsweep()) {
        let Findings { compared, stale, .. } = &tally.findings[scheme as usize];
        assert!(stale.is_empty(), "{scheme:?} has stale keys: {:?}", stale.keys());
        assert!(*compared > 0, "{scheme:?} has nothing in the cache");
    }
    assert_eq!(tally.needless_purge, None, "a needless purge may have hidden a lost delete");
    for scheme in [Scheme::OneDelete, Scheme::Timer] {
        assert!(!tally.findings[scheme as usize].stale.is_empty(), "{scheme:?} has no stale key");
    }
    assert!(load.shared.application.void_fills() > 0, "no claim was ever void");
    for daemon in &site.daemons {
        assert!(!daemon.lock().unwrap().log().contains("panicked"));
    }
}

/// Compares once, as soon as binsweep owes nothing. Also returns how long that took.
fn end_round(site: &Site, load: &mut Load) -> (Each<Findings>, Duration) {
    let healed = Instant::now();
    load.stop_writing();
    site.wait_until_recovered();
    load.stop_reading();
    let findings = audit::compare(site, load);
    let (recovery, stale) = (healed.elapsed(), findings.each_ref().map(|it| it.stale.len()));
    say(format_args!(
        "recovered in {recovery:.1?}; ids below {}; stale {stale:?}",
        load.id_limit()
    ));
    (findings, recovery)
}

fn has_failed(tally: &Tally) -> bool {
    let is_stale = |it: Scheme| it.uses_binsweep() && !tally.findings[it as usize].stale.is_empty();
    tally.needless_purge.is_some() || Scheme::ALL.into_iter().any(is_stale)
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// With the time as the daemons log it.
fn say(what: Arguments<'_>) {
    println!("{:.3} {what}", jiff::Timestamp::now());
}
