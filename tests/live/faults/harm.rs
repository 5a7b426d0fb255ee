//! Carries out faults, and undoes each when its time is over.

use std::collections::BTreeSet;
use std::sync::MutexGuard;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::plan::{Fault, Harm, Target};
use super::site::{Link, Site, status};
use super::{changes, failovers, say};
use crate::support::daemon::Daemon;
use crate::support::process::Server;
use crate::support::{PATIENCE, wait_until, wait_within};

/// Returns when every fault is over.
pub fn inflict(site: &Site, faults: &[Fault]) {
    let (start, targets) = (Instant::now(), BTreeSet::from_iter(faults.iter().map(|it| it.kind.0)));
    thread::scope(|scope| {
        for target in targets {
            scope.spawn(move || {
                for fault in faults.iter().filter(|fault| fault.kind.0 == target) {
                    sleep(fault.begins.saturating_sub(start.elapsed()));
                    carry_out(site, fault);
                    say(format_args!("{:?} is over", fault.kind));
                }
            });
        }
    });
}

fn carry_out(site: &Site, fault: &Fault) {
    let (target, harm) = fault.kind;
    // A fault of the broker tests nothing unless work is parked, and more is on its way.
    if target == Target::Broker {
        refuse_deletes(site, true);
        let has_parked = |status: &Value| status["broker"]["backlog"].as_u64() > Some(0);
        drop(daemon_where(site, "work is parked", has_parked));
    }
    let hold = || {
        say(format_args!("{:?} for {:?}", fault.kind, fault.lasts));
        sleep(fault.lasts);
        if target == Target::Broker {
            refuse_deletes(site, false);
        }
    };
    match (target, harm) {
        (Target::Leader, _) => harm_daemon(site, "leader", fault, hold),
        (Target::Standby, _) => harm_daemon(site, "standby", fault, hold),
        (Target::Rules, _) => changes::edit_rules(site, hold),
        (Target::Table, _) => changes::migrate(site, harm, hold),
        (Target::Sentinel, _) => failovers::sentinel(&mut site.sentinel.lock().unwrap(), hold),
        (Target::Cluster, _) => {
            let shard = fault.lasts.as_millis() as usize % 3;
            failovers::cluster(&mut site.cluster.lock().unwrap(), shard, hold);
        }
        (Target::Primary, Harm::SwitchedOver | Harm::FailedOver | Harm::LostWrites) => {
            failovers::mysql(site, harm, hold);
        }
        (_, Harm::Restored) => {
            let mut redis = site.redis.lock().unwrap();
            halt(&mut redis.server, Harm::Killed, hold);
            let file = redis.server.dir.path().join("dump.rdb");
            std::fs::write(file, &site.snapshots.lock().unwrap()[0]).unwrap();
            redis.start_again();
        }
        (Target::Network, _) => {
            // The broker would keep the dead consumer for half a minute, which only adds waiting.
            let links = site.links.iter().filter(|link| link.server != Target::Broker);
            for link in links {
                let cuts = link.cuts.lock().unwrap();
                if *cuts == 0 {
                    link.proxy.go_silent();
                }
            }
            hold();
        }
        (_, Harm::CutOff) => cut(site, |link| link.server == target, hold),
        (_, Harm::CheckpointLocked) => {
            let mut session = site.primary.lock().unwrap().session();
            session.run("BEGIN; SELECT name FROM binsweep.state FOR UPDATE");
            hold();
            session.run("ROLLBACK");
        }
        (_, Harm::CheckpointRefused) => {
            let primary = site.primary.lock().unwrap();
            primary.run(
                "CREATE TRIGGER binsweep.refuse BEFORE UPDATE ON binsweep.state FOR EACH ROW \
                 SIGNAL SQLSTATE '45000'",
            );
            hold();
            primary.run("DROP TRIGGER binsweep.refuse");
        }
        (_, Harm::Lagging) => lag(site, hold),
        (_, Harm::MemoryAlarm) => {
            let broker = site.broker.lock().unwrap();
            broker.control(&["set_vm_memory_high_watermark", "0"]);
            hold();
            broker.control(&["set_vm_memory_high_watermark", "0.6"]);
        }
        (Target::Primary | Target::Replica, _) => {
            let mysql = if target == Target::Primary { &site.primary } else { &site.replica };
            let mut mysql = mysql.lock().unwrap();
            if halt(&mut mysql.server, harm, hold) {
                mysql.start_again();
            }
        }
        (Target::Redis, _) => {
            let mut redis = site.redis.lock().unwrap();
            if halt(&mut redis.server, harm, hold) {
                redis.start_again();
            }
        }
        (Target::Broker, _) => {
            let mut broker = site.broker.lock().unwrap();
            if halt(&mut broker.server, harm, hold) {
                broker.start_again();
            }
        }
    }
}

/// Only the daemons are refused.
pub fn refuse_deletes(site: &Site, refusing: bool) {
    let links = site.links.iter().filter(|link| link.server == Target::Redis);
    links.for_each(|link| link.proxy.refuse(refusing));
}

/// The replica answers reads and applies nothing.
pub fn lag(site: &Site, hold: impl FnOnce()) {
    let replica = site.replica.lock().unwrap();
    replica.replication("STOP REPLICA SQL_THREAD");
    hold();
    replica.replication("START REPLICA SQL_THREAD");
}

/// Kills or pauses a server. Returns whether it has to be started again.
fn halt(server: &mut Server, harm: Harm, hold: impl FnOnce()) -> bool {
    if harm == Harm::Killed {
        server.kill();
        hold();
    } else {
        server.signal("STOP");
        hold();
        server.signal("CONT");
    }
    harm == Harm::Killed
}

fn cut(site: &Site, is_chosen: impl Fn(&Link) -> bool, hold: impl FnOnce()) {
    let links = || site.links.iter().filter(|link| is_chosen(link));
    for link in links() {
        let mut cuts = link.cuts.lock().unwrap();
        *cuts += 1;
        link.proxy.cut();
    }
    hold();
    for link in links() {
        let mut cuts = link.cuts.lock().unwrap();
        *cuts -= 1;
        if *cuts == 0 {
            link.proxy.mend();
        }
    }
}

fn harm_daemon(site: &Site, role: &str, fault: &Fault, hold: impl FnOnce()) {
    let harm = fault.kind.1;
    let (index, mut daemon) =
        daemon_where(site, &format!("there is a {role}"), |it| it["role"] == role);
    say(format_args!("daemon {index} is the {role}"));
    match harm {
        // From the state table alone: a leader goes on deleting while the other takes its lease.
        Harm::CutOff => cut(site, |link| link.daemon == Some(index), hold),
        Harm::Paused => {
            daemon.process().signal("STOP");
            hold();
            daemon.process().signal("CONT");
        }
        _ => {
            site.keep_counts_of(&daemon);
            if harm == Harm::Terminated {
                daemon.process().signal("TERM");
                // It fails if its last save does, which another fault can see to.
                assert!(matches!(daemon.process().wait().code(), Some(0 | 1)));
            }
            daemon.kill();
            hold();
            if harm == Harm::Skewed {
                // As good as a random number that the seed fixes.
                let seconds = [-3600, -20, -2, 2, 20, 3600][fault.lasts.as_millis() as usize % 6];
                return changes::start_with_skew(&mut daemon, seconds);
            }
            daemon.spawn(&["run"]);
            wait_until("the daemon answers", || daemon.get("/healthz").is_some());
        }
    }
}

/// Waits until a daemon that no other fault holds has such a status.
fn daemon_where<'a>(
    site: &'a Site,
    what: &str,
    fits: impl Fn(&Value) -> bool,
) -> (usize, MutexGuard<'a, Daemon>) {
    let mut found = None;
    wait_within(PATIENCE * 2, what, || {
        sleep(Duration::from_millis(100));
        found = site.daemons.iter().enumerate().find_map(|(index, daemon)| {
            let mut daemon = daemon.try_lock().ok()?;
            fits(&status(&mut daemon)).then_some((index, daemon))
        });
        found.is_some()
    });
    found.unwrap()
}
