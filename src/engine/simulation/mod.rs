//! Drives the real core and the real checkpoint format through seeded histories of faults, and checks
//! at every step that nothing is lost, that no mark is missing and that memory is bounded. At the end,
//! no reader that fills under a claim may have left an old value.
//!
//! `BINSWEEP_TEST_SEEDS=7..8 cargo test --lib simulation` runs one seed.

mod cache;
mod checks;
mod process;
mod readers;
mod serving;
mod source;
mod upsets;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use self::checks::Broken;
use self::world::{Sabotage, Step, World};

const STEPS: usize = 250;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("BINSWEEP_TEST_SEEDS") else { return 0..2000 };
    let (first, end) = text.split_once("..").expect("write the seeds like 100..200");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Returns the world as the history has left it.
fn run(seed: u64, sabotage: Option<Sabotage>) -> (World, Result<(), Broken>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::new(&mut random, sabotage);
    // Each history has its own mix, so that some have long outages and some have none. A purge of
    // everything would hide other losses, so most have no step that is sure to bring one.
    let weights = Step::ALL.map(|(step, weight)| match step {
        Step::Command | Step::UnloggedWrite | Step::CheckpointIsLost | Step::Staging => {
            u32::from(random.u8(..4) == 0)
        }
        _ => random.u32(0..=2 * weight) + weight / 4,
    });
    let faults = (0..STEPS).try_for_each(|_| {
        let mut pick = random.u32(..weights.iter().sum::<u32>());
        let index =
            weights.iter().position(|&it| pick.checked_sub(it).map(|left| pick = left).is_none());
        world.step(Step::ALL[index.unwrap()].0, &mut random)?;
        if random.u8(..3) == 0 { world.read_with_claim(&mut random) } else { Ok(()) }
    });
    // Much is paid only in the healing, so a cache must go back after that too.
    let result = (faults.and_then(|()| world.heal(&mut random)))
        .and_then(|()| world.heal_readers(&mut random))
        .and_then(|()| world.step(Step::CacheRestarts, &mut random))
        .and_then(|()| world.heal(&mut random));
    (world, result)
}

#[test]
fn nothing_is_lost_no_mark_is_missing_and_memory_is_bounded() {
    for seed in seeds() {
        if let (world, Err(broken)) = run(seed, None) {
            panic!("seed {seed}: {broken}\nafter {:?}\nwith {:?}", world.story, world.checkpoint());
        }
    }
}

#[test]
fn the_histories_reach_every_kind_of_recovery() {
    let reached: BTreeSet<_> = (0..300).flat_map(|seed| run(seed, None).0.recoveries).collect();
    let all = "absent, backup, command, deferred, gap, gone back, left out, lookup, lost, lost checkpoint, moved, restored, returned, staging, stranded, unknown, unlogged";
    assert_eq!(Vec::from_iter(reached).join(", "), all);
}

fn breaks(sabotage: Sabotage) -> impl Iterator<Item = Broken> {
    (0..2000).filter_map(move |seed| run(seed, Some(sabotage)).1.err())
}

fn loses_work(sabotage: Sabotage) -> bool {
    breaks(sabotage).any(|broken| matches!(broken, Broken::Lost(_)))
}

#[test]
fn it_fails_when_the_gate_is_removed() {
    assert!(loses_work(Sabotage::NoGate));
    assert!(breaks(Sabotage::NoGate).any(|broken| matches!(broken, Broken::Unmarked(_))));
}

#[test]
fn it_fails_when_the_checkpoint_passes_owed_work() {
    assert!(loses_work(Sabotage::EagerCheckpoint));
}

#[test]
fn it_fails_when_a_replay_starts_one_change_late() {
    assert!(loses_work(Sabotage::ShortReplay));
}

#[test]
fn it_fails_when_a_restart_forgets_the_caches_servers_or_what_is_parked() {
    assert!(loses_work(Sabotage::ForgetServers));
    assert!(loses_work(Sabotage::ForgetParked));
}

#[test]
fn it_fails_without_the_stamps_or_what_an_absent_cache_is_owed() {
    assert!(loses_work(Sabotage::IgnoreStamps));
    assert!(loses_work(Sabotage::ForgetAbsent));
}

/// In a drawn history, some later purge nearly always makes up for one that was undone.
#[test]
fn it_fails_when_a_purge_that_a_restore_undid_is_not_repeated() {
    let undo_a_purge = |seed, sabotage| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(&mut random, sabotage);
        let (write, spoil) = ([Step::Commit; 3], [Step::UnloggedWrite, Step::CacheSaves]);
        for steps in [&write[..], &write, &spoil, &[Step::CacheRestarts]] {
            steps.iter().try_for_each(|&step| world.step(step, &mut random))?;
            world.heal(&mut random)?;
        }
        Ok(())
    };
    assert!((0..40).all(|seed| undo_a_purge(seed, None).is_ok()));
    let mut sabotaged = (0..40).map(|seed| undo_a_purge(seed, Some(Sabotage::ForgetRepeats)));
    assert!(sabotaged.any(|result| matches!(result, Err(Broken::Lost(_)))));
}

#[test]
fn it_fails_when_a_mark_is_cleared_without_cas() {
    assert!(breaks(Sabotage::BlindClear).any(|broken| matches!(broken, Broken::Unmarked(_))));
}

/// A short history with no fault, since the purge or the replay after one would hide an old value.
fn read_in_peace(seed: u64, sabotage: Option<Sabotage>) -> Result<(), Broken> {
    use Step::{Apply, Commit, Poll, Read, Reply, Serve, Wait};
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::new(&mut random, sabotage);
    for _ in 0..100 {
        let step =
            random.choice([Commit, Read, Apply, Poll, Wait, Serve, Serve, Reply, Reply]).unwrap();
        world.step(step, &mut random)?;
        world.read_with_claim(&mut random)?;
    }
    world.heal(&mut random)?;
    world.heal_readers(&mut random)
}

#[test]
fn it_fails_without_each_void_and_without_the_last_delete() {
    let first_break = |sabotage| (0..300).find_map(|seed| read_in_peace(seed, sabotage).err());
    assert!(matches!(first_break(Some(Sabotage::NoFirstVoid)), Some(Broken::Overtaken(_))));
    for sabotage in [Sabotage::NoSecondVoid, Sabotage::NoScanVoid, Sabotage::NoLastDelete] {
        assert!(matches!(first_break(Some(sabotage)), Some(Broken::Stale(_))), "{sabotage:?}");
    }
    assert_eq!(first_break(None).map(|it| it.to_string()), None);
}

#[test]
fn a_scan_that_is_served_rule_by_rule_removes_a_readers_old_value() {
    use Step::{Commit, Poll, Read, ServePart, SourceFailsOver};
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(&mut random, None);
        // The failover leaves a gap, so that only a scan removes what the readers have filled.
        world.source.has_gtids = false;
        (0..30).try_for_each(|_| world.read_with_claim(&mut random)).unwrap();
        for step in [Commit, Commit, SourceFailsOver, Read] {
            world.step(step, &mut random).unwrap();
        }
        for step in [Step::Apply, Step::Wait, Poll, ServePart, Step::Reply].repeat(40) {
            world.step(step, &mut random).unwrap();
        }
        let healed = world.heal(&mut random).and_then(|()| world.heal_readers(&mut random));
        assert_eq!(healed.err().map(|it| it.to_string()), None, "seed {seed}");
    }
}

#[test]
fn it_fails_when_reading_does_not_pause() {
    assert!(breaks(Sabotage::NoPause).any(|broken| matches!(broken, Broken::Unbounded(_))));
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    let failures = || breaks(Sabotage::BlindClear).take(3).map(|it| it.to_string());
    assert_eq!(failures().collect::<Vec<_>>(), failures().collect::<Vec<_>>());
}
