//! Staged rounds, in each of which a safeguard is all that keeps keys from going stale.
//!
//! A seed may never line such faults up, or may add a replay that makes up for a lost delete.

use std::thread::sleep;
use std::time::Duration;

use super::audit::{self, Cause};
use super::load::Load;
use super::plan::{Fault, Harm, Kind, Target};
use super::schemes::Scheme;
use super::site::{EDITED, Site};
use super::{DELAY, failovers, harm};
use crate::support::wait_until;

/// Runs under load, and returns the faults that it caused.
pub type Drill = fn(&Site, &mut Load) -> Vec<Kind>;

/// Each with the reasons for which it may purge.
pub const ALL: [(Drill, &[&str]); 7] = [
    (crash_behind_the_gate, &[]),
    (crash_with_work_parked, &[]),
    (restore_a_snapshot, &[]),
    (fail_over_the_caches, &[]),
    (edit_a_rule, &[]),
    (switch_over_and_migrate, &[]),
    (lose_transactions, &["failover", "rollback"]),
];

/// Needs the gate, and a checkpoint that stays behind it. It also shows that this load makes stale
/// keys without binsweep, and that the comparison finds them.
fn crash_behind_the_gate(site: &Site, load: &mut Load) -> Vec<Kind> {
    let kill = (Target::Leader, Harm::Killed);
    harm::lag(site, || {
        write_some(load);
        wait_until("both of the usual schemes have an old row", || {
            sleep(Duration::from_millis(200));
            let findings = audit::compare(site, load);
            [Scheme::OneDelete, Scheme::Timer]
                .iter()
                .all(|&it| findings[it as usize].stale.values().any(|&it| it == Cause::Refilled))
        });
        strike(site, kill);
    });
    vec![(Target::Replica, Harm::Lagging), kill]
}

/// Needs the next leader to finish what only the broker holds.
fn crash_with_work_parked(site: &Site, load: &mut Load) -> Vec<Kind> {
    let kill = (Target::Leader, Harm::Killed);
    harm::refuse_deletes(site, true);
    write_some(load);
    site.wait_until_checkpointed();
    strike(site, kill);
    harm::refuse_deletes(site, false);
    vec![kill]
}

/// Needs the replay of deletes that were confirmed, and then undone.
fn restore_a_snapshot(site: &Site, load: &mut Load) -> Vec<Kind> {
    let restore = (Target::Redis, Harm::Restored);
    write_some(load);
    site.wait_until_checkpointed();
    strike(site, restore);
    vec![restore]
}

/// Needs the replay of deletes that a master confirmed, and its replica never had.
fn fail_over_the_caches(site: &Site, load: &mut Load) -> Vec<Kind> {
    let (mut group, mut cluster) = (site.sentinel.lock().unwrap(), site.cluster.lock().unwrap());
    failovers::cluster(&mut cluster, 0, || {
        failovers::sentinel(&mut group, || {
            write_some(load);
            site.wait_until_checkpointed();
        });
    });
    vec![(Target::Sentinel, Harm::LostWrites), (Target::Cluster, Harm::LostWrites)]
}

/// The edit reaches the leader and the standby at different times.
fn edit_a_rule(site: &Site, _: &mut Load) -> Vec<Kind> {
    let kind = (Target::Rules, Harm::Edited);
    harm::inflict(site, &[Fault { kind, begins: Duration::ZERO, lasts: DELAY }]);
    wait_until("both daemons run the new rule", || {
        let edited = format!("{EDITED}1:");
        site.daemons
            .iter()
            .all(|it| it.lock().unwrap().status()["rules"].to_string().contains(&edited))
    });
    vec![kind]
}

/// Planned work, which needs no purge when nothing else is wrong.
fn switch_over_and_migrate(site: &Site, _: &mut Load) -> Vec<Kind> {
    let kinds = vec![(Target::Table, Harm::ColumnsMoved), (Target::Primary, Harm::SwitchedOver)];
    for &kind in &kinds {
        harm::inflict(site, &[Fault { kind, begins: Duration::ZERO, lasts: DELAY }]);
        site.wait_until_checkpointed();
    }
    kinds
}

/// Readers of marked keys have cached rows that the new primary never had.
fn lose_transactions(site: &Site, _: &mut Load) -> Vec<Kind> {
    let loss = (Target::Primary, Harm::LostWrites);
    strike(site, loss);
    vec![loss]
}

fn write_some(load: &mut Load) {
    let enough = load.id_limit() + 20;
    wait_until("some rows are written", || load.id_limit() >= enough);
    load.stop_writing();
}

fn strike(site: &Site, kind: Kind) {
    harm::inflict(site, &[Fault { kind, begins: Duration::ZERO, lasts: Duration::ZERO }]);
}
