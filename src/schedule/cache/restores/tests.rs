use std::ops::RangeInclusive;

use super::periods::BLUR;
use super::*;

const WINDOW: Duration = Duration::from_secs(60);
const US: Stamper = Stamper { deployment: 1, run: 1 };

const fn at(seconds: u64) -> Time {
    Time(seconds * 1_000_000)
}

/// A server's id, when it loaded its keys if it did, and when it last saved them.
type Node = Option<(&'static str, Option<u64>, u64)>;

fn look_at(nodes: &[(&str, Node)], now: u64) -> Look {
    let identity = |(id, loaded_at, saved): (&str, Option<u64>, u64)| Identity {
        id: id.into(),
        clock: at(now),
        uptime: Some(at(now).since(at(loaded_at.unwrap_or(0)))),
        began_empty: loaded_at.is_none(),
        has_shown_stamp: true,
        disk: Disk::Snapshot(at(saved)),
        ..Identity::default()
    };
    let masters = nodes.iter().map(|(address, node)| (address.to_string(), node.map(identity)));
    Look { round: now, masters: masters.collect(), is_answering: true, is_certain: true }
}

/// The same with one change to the first server's answer.
fn look_with(nodes: &[(&str, Node)], now: u64, change: impl FnOnce(&mut Identity)) -> Look {
    let mut look = look_at(nodes, now);
    change(look.masters.values_mut().flatten().next().unwrap());
    look
}

/// The cache is up to date. It returns the second at which a replay starts, or 0 for a purge.
fn hear(restores: &mut Restores, look: Look) -> Option<u64> {
    let loss = restores.look(&look, Frontier::Since(at(look.round)), at(look.round))?;
    restores.end_recovery();
    Some(if let Frontier::Since(time) = loss.frontier { time.0 / 1_000_000 } else { 0 })
}

fn look(restores: &mut Restores, nodes: &[(&str, Node)], now: u64) -> Option<u64> {
    hear(restores, look_at(nodes, now))
}

fn stamp_of(second: u64) -> Option<Stamp> {
    let finished = Finished { frontier: Frontier::Since(at(second)), generation: 0 };
    Some(Stamp { deployment: US.deployment, run: US.run, finished, is_recovering: false })
}

/// It has watched `a` and `b` from second 100 to second 1000. Both saved at 500.
fn watched_with(change: impl Fn(&mut Identity)) -> Restores {
    let mut restores = Restores::new(US, WINDOW);
    for now in 100..=1000 {
        let saved = if now < 500 { 0 } else { 500 };
        let nodes = [("a", Some(("a1", None, saved))), ("b", Some(("b1", None, saved)))];
        let look = if now == 100 { look_at(&nodes, now) } else { look_with(&nodes, now, &change) };
        assert_eq!(hear(&mut restores, look), None);
    }
    restores
}

fn watched() -> Restores {
    watched_with(|_| {})
}

const B: (&str, Node) = ("b", Some(("b1", None, 500)));
const PROMOTED: [(&str, Node); 2] = [("a", Some(("a2", None, 0))), B];
const RESTARTED: [(&str, Node); 2] = [("a", Some(("a2", Some(1001), 1001))), B];

/// The seconds at which a replay may start that must cover the window before `second`.
fn window_before(second: u64) -> RangeInclusive<u64> {
    second - 60 - 60 / u64::from(BLUR)..=second - 60
}

#[test]
fn a_failover_replays_the_window_before_the_old_master_was_last_seen() {
    let (mut restores, more) =
        (watched(), [("y", Some(("y1", None, 0))), ("z", Some(("z1", None, 0)))]);
    for now in 1001..2000 {
        let b = (now < 1500).then_some(("b1", None, 500));
        let address = if now < 1900 { "b" } else { "c" };
        assert_eq!(look(&mut restores, &[("a", None), (address, b), more[0], more[1]], now), None);
    }
    // The other shard has been away for longer, and does not lengthen this replay.
    let promoted = [("a", None), ("c", Some(("c1", Some(50), 0))), more[0], more[1]];
    let from = look(&mut restores, &promoted, 2000).unwrap();
    assert!(window_before(1499).contains(&from), "{from}");

    // That replay holds the frontier back, and a second failover can lose its deletes too.
    restores.hold_back(&Frontier::Since(at(from)), at(2000));
    assert_eq!(look(&mut restores, &promoted, 2001), None);
    let again = [("a", None), ("d", Some(("d1", None, 0))), more[0], more[1]];
    assert_eq!(look(&mut restores, &again, 2002), Some(from));
}

#[test]
fn each_restart_from_one_snapshot_replays_from_it_even_after_our_own_restart() {
    let (mut restores, before) = (Restores::new(US, WINDOW), watched());
    restores.recall(before.to_save(), before.repeats, &Frontier::Since(at(1000)), at(5000));
    for (id, now) in [("a2", 5000), ("a3", 9000)] {
        let from = look(&mut restores, &[("a", Some((id, Some(now), now))), B], now).unwrap();
        assert!(window_before(500).contains(&from), "{from}");
    }
}

#[test]
fn a_restart_shows_though_the_new_servers_clock_is_behind() {
    let look = look_with(&RESTARTED, 1001, |it| it.clock = at(900));
    assert!(window_before(500).contains(&hear(&mut watched(), look).unwrap()));
}

#[test]
fn a_delete_that_was_late_is_replayed_from_its_change() {
    let mut restores = watched();
    let nodes = look_at(&[("a", Some(("a1", None, 500)))], 1001);
    assert_eq!(restores.look(&nodes, Frontier::Since(at(300)), at(1001)), None);
    assert_eq!(look(&mut restores, &[("a", Some(("a2", None, 0)))], 1002), Some(300));
}

#[test]
fn an_empty_server_and_an_added_shard_need_no_replay() {
    let mut restores = watched();
    assert!(!restores.has_lost_a_shard());
    assert_eq!(hear(&mut restores, look_with(&PROMOTED, 1001, |it| it.is_empty = true)), None);
    assert!(restores.has_lost_a_shard());
    assert_eq!(look(&mut restores, &[PROMOTED[0], B, ("c", Some(("c1", None, 0)))], 1002), None);
}

#[test]
fn a_new_server_is_replayed_from_its_stamp_however_old_or_new_that_is() {
    for (nodes, second) in [(PROMOTED, 200), (PROMOTED, 1000), (RESTARTED, 200), (RESTARTED, 999)] {
        let mut restores = watched_with(|it| it.stamp = stamp_of(100));
        let look = look_with(&nodes, 1001, |it| it.stamp = stamp_of(second));
        assert_eq!(hear(&mut restores, look), Some(second));
    }
}

#[test]
fn the_same_server_is_replayed_if_its_stamp_went_back_or_tells_of_an_unfinished_recovery() {
    let same = [("a", Some(("a1", None, 500))), B];
    let loss = |has_gone_back, run| {
        let stamp = stamp_of(700).map(|it| Stamp { is_recovering: true, run, ..it });
        let look =
            look_with(&same, 1001, |it| (it.stamp, it.has_gone_back) = (stamp, has_gone_back));
        hear(&mut watched(), look)
    };
    assert_eq!([loss(false, 1), loss(true, 1), loss(false, 2)], [None, Some(700), Some(700)]);
}

#[test]
fn only_a_restart_with_keys_of_unknown_age_is_purged() {
    let no_save_time = |it: &mut Identity| it.disk = Disk::Unknown;
    let stamped = |it: &mut Identity| it.stamp = stamp_of(100);
    for before in [no_save_time, stamped] {
        assert_eq!(look(&mut watched_with(before), &RESTARTED, 1001), Some(0));
        let failover = look(&mut watched_with(before), &PROMOTED, 1001).unwrap();
        assert!(window_before(1000).contains(&failover));
        let refilled = look_with(&RESTARTED, 1001, |it| it.began_empty = true);
        assert_eq!(hear(&mut watched_with(before), refilled), Some(failover));
    }
}

#[test]
fn a_server_that_loaded_keys_with_no_stamp_long_ago_is_no_replica_of_a_stamped_master() {
    let loss = |has_shown_stamp| {
        let restored = [("a", Some(("a2", Some(400), 400))), B];
        let look = look_with(&restored, 1001, |it| it.has_shown_stamp = has_shown_stamp);
        hear(&mut watched_with(|it| it.stamp = stamp_of(100)), look).unwrap()
    };
    assert_eq!(loss(true), 0);
    assert!(window_before(1000).contains(&loss(false)));
}

#[test]
fn a_promoted_replica_takes_over_the_other_replicas() {
    let following = |it: &mut Identity| it.replicas = ["x".into(), "y".into()].into();
    for address in ["a", "x"] {
        let mut restores = watched_with(following);
        look(&mut restores, &[(address, Some(("x1", None, 0))), B], 1001);
        assert_eq!(restores.missing_replicas(), ["y"]);
    }
}

#[test]
fn another_checkpoints_stamp_is_a_gap_only_at_the_first_look() {
    let foreign =
        |it: &mut Identity| it.stamp = stamp_of(9).map(|it| Stamp { deployment: 2, ..it });
    assert_eq!(hear(&mut Restores::new(US, WINDOW), look_with(&[B], 100, foreign)), Some(0));
    let from = hear(&mut watched_with(foreign), look_with(&PROMOTED, 1001, foreign)).unwrap();
    assert!(window_before(1000).contains(&from));
}

#[test]
fn a_master_that_may_have_been_replaced_does_not_count_as_up_to_date() {
    let same = [("a", Some(("a1", None, 500))), B];
    let half_of_the_sentinels = |now| Look { is_certain: false, ..look_at(&same, now) };
    let half_of_the_shards = |now| look_at(&[same[0], ("b", None)], now);
    for doubtful in [&half_of_the_sentinels as &dyn Fn(u64) -> Look, &half_of_the_shards] {
        let mut restores = watched();
        (1001..2000).for_each(|now| assert_eq!(hear(&mut restores, doubtful(now)), None));
        assert!(window_before(1000).contains(&look(&mut restores, &PROMOTED, 2000).unwrap()));
    }
}

#[test]
fn a_replica_is_missing_until_it_or_another_follows_again() {
    let mut restores = Restores::new(US, WINDOW);
    for (following, missing) in [("xy", ""), ("x", "y"), ("", "xy"), ("y", "x"), ("yz", "")] {
        let replicas = following.chars().map(String::from).collect();
        hear(&mut restores, look_with(&[B], 100, |it| it.replicas = replicas));
        assert_eq!(restores.missing_replicas().concat(), missing);
    }
}
