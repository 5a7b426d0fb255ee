//! A Redis goes back in time, with a stamp and without, and says little of itself.

use std::fs;
use std::time::Duration;

use crate::rig::{Rig, USERS, set};
use crate::support::proxy::Proxy;
use crate::support::redis::Redis;
use crate::support::{holds_for, wait_until};

const SAVE_TIME: &str = "rdb_last_save_time";
const ALL_OF_INFO: [&str; 5] = ["run_id", "master_replid", "uptime_in_", "rdb_last", "aof_enabled"];

/// The daemon reaches Redis through a proxy that hides some of `INFO`. It is not yet started.
fn hiding(fields: &[&'static str], has_stamps: bool) -> (Rig, Proxy) {
    let mut rig = Rig::new(&[]);
    let proxy = Proxy::to(&[&rig.redis.server.port]);
    proxy.hide(fields);
    rig.daemon.set("cache.main.url", format!("redis://{}", proxy.port.address()));
    rig.daemon.set("cache.main.replay_window", "1s");
    if !has_stamps {
        rig.redis.run("ACL SETUSER sweeper on nopass ~user:* +ping +info +unlink +scan");
        // An account does not outlive a restart.
        rig.redis.server.args.extend(
            "--user sweeper on nopass ~user:* +ping +info +unlink +scan".split(' ').map(Into::into),
        );
        rig.daemon.set("cache.main.username", "sweeper");
    }
    (rig, proxy)
}

/// Saves a snapshot with users 1 and 9, and then changes user 1 for longer ago than the window.
fn save_and_change(rig: &Rig) {
    rig.redis.fill(["user:1", "user:9"]);
    rig.redis.run("SAVE");
    rig.change(1);
    rig.settle();
    holds_for(Duration::from_secs(3), "the window passes", || !rig.redis.has("user:1"));
}

#[test]
fn the_stamp_tells_how_old_a_snapshot_is_whatever_info_leaves_out() {
    for fields in [&[SAVE_TIME][..], &["run_id"], &ALL_OF_INFO] {
        let (mut rig, _proxy) = hiding(fields, true);
        rig.daemon.start();
        rig.change(2);
        rig.settle();
        rig.redis.wait_for_new_stamp();
        // This one was filled after its change, which the replay need not go back to.
        rig.redis.fill(["user:2"]);
        save_and_change(&rig);
        rig.redis.crash();
        rig.wait_until_deleted("user:1");
        rig.expect(&["user:2", "user:9"], &[]);

        rig.daemon.stop();
        rig.redis.crash();
        assert!(rig.redis.has("user:1"));
        rig.daemon.start_and_find_caches();
        rig.expect(&["user:2", "user:9"], &[]);
    }
}

#[test]
fn a_renewed_connection_to_a_server_with_no_name_replays_only_if_the_server_is_another() {
    let ((mut rig, proxy), copy) = (hiding(&ALL_OF_INFO, true), Redis::start());
    rig.daemon.start();
    holds_for(Duration::from_secs(12), "a renewal passes", || rig.daemon.cache_replays() == 0.0);

    // A replica that had the newest stamp when it was cut off, and none of the deletes after it.
    let stamp = rig.redis.stamps().remove(0);
    copy.command::<()>(&["SET", &stamp, &rig.redis.command::<String>(&["GET", &stamp])]);
    copy.fill(["user:1", "user:9"]);
    rig.change(1);
    rig.settle();
    proxy.send_new_connections_to(&[&copy.server.port]);
    wait_until("the change has reached it", || copy.keys() == set(["user:9"]));
}

#[test]
fn with_no_stamp_only_keys_of_unknown_age_are_purged() {
    for (field, kept, reasons) in [("run_id", &["user:9"][..], &[][..]), (SAVE_TIME, &[], &["gap"])]
    {
        let (mut rig, proxy) = hiding(&[field], false);
        rig.daemon.start_and_find_caches();
        // Neither a restart with no keys nor a broken connection is a reason.
        rig.redis.crash();
        rig.redis.fill(["user:9"]);
        holds_for(Duration::from_secs(3), "it is kept", || rig.redis.has("user:9"));
        proxy.point_at(&[&rig.redis.server.port]);
        holds_for(Duration::from_secs(3), "it is kept", || rig.redis.has("user:9"));

        save_and_change(&rig);
        rig.redis.crash();
        rig.wait_until_deleted("user:1");
        rig.expect(kept, reasons);
        assert!(rig.redis.stamps().is_empty());
    }
}

#[test]
fn a_backup_that_is_older_than_the_last_snapshot_is_replayed_from_its_own_stamp() {
    let (mut rig, _proxy) = hiding(&[], true);
    rig.daemon.start();
    rig.redis.wait_for_new_stamp();
    save_and_change(&rig);
    let dump = rig.redis.server.dir.path().join("dump.rdb");
    let backup = fs::read(&dump).unwrap();
    rig.redis.run("SAVE");
    rig.redis.wait_for_new_stamp();

    rig.redis.server.kill();
    fs::write(&dump, &backup).unwrap();
    rig.redis.start_again();
    rig.wait_until_deleted("user:1");
    rig.expect(&["user:9"], &[]);
}

#[test]
fn a_stamp_that_goes_back_in_a_running_server_is_a_loss() {
    let mut rig = Rig::new(&[]);
    rig.redis = Redis::start_with(&["--enable-debug-command", "yes"]);
    rig.write_rules(USERS);
    rig.daemon.start();
    rig.redis.wait_for_new_stamp();
    save_and_change(&rig);
    rig.redis.run("DEBUG RELOAD NOSAVE");
    rig.wait_until_deleted("user:1");
    rig.expect(&["user:9"], &[]);

    rig.redis.run("FLUSHALL");
    rig.redis.wait_for_new_stamp();
    assert_eq!(rig.daemon.cache_replays(), 1.0);
}

#[test]
fn a_commands_purge_is_repeated_if_a_restore_undoes_it_and_only_then() {
    for (has_stamps, has_leader) in [(true, true), (false, true), (true, false)] {
        let (mut rig, _proxy) = hiding(&[], has_stamps);
        rig.daemon.start_and_find_caches();
        rig.redis.fill(["user:7", "user:lock"]);
        holds_for(Duration::from_secs(2), "a look passes", || rig.redis.has("user:7"));
        rig.redis.run("SAVE");
        if !has_leader {
            rig.daemon.stop();
        }
        rig.daemon.cli(&["purge", "users"]).expect(0, &["main: removed 1 keys"]);
        rig.daemon.kill();
        rig.redis.crash();
        assert!(rig.redis.has("user:7"));
        rig.daemon.start();
        rig.wait_until_deleted("user:7");
        rig.expect(&["user:lock"], &[]);

        rig.redis.fill(["user:8"]);
        holds_for(Duration::from_secs(5), "the window passes", || rig.redis.has("user:8"));
        rig.redis.run("SAVE");
        holds_for(Duration::from_secs(2), "a look passes", || rig.redis.has("user:8"));
        rig.redis.crash();
        wait_until("the restart is seen", || rig.daemon.cache_replays() == 2.0);
        rig.expect(&["user:8", "user:lock"], &[]);
    }
}

#[test]
fn a_lost_checkpoint_is_a_gap_and_a_first_start_is_none() {
    let mut rig = Rig::new(&[]);
    rig.redis.fill(["user:9", "user:lock"]);
    rig.daemon.start();
    rig.redis.wait_for_new_stamp();
    rig.expect(&["user:9", "user:lock"], &[]);
    rig.daemon.stop();

    // Another deployment has a stamp of its own.
    let mut other = rig.daemon.twin();
    other.start_and_find_caches().wait_until_settled(&rig.mysql);
    wait_until("both have one", || rig.redis.stamps().len() == 2);
    assert!(rig.redis.has("user:9"));
    drop(other);

    fs::remove_file(rig.daemon.path("binsweep.state")).unwrap();
    rig.change(1);
    rig.daemon.start();
    rig.wait_until_deleted("user:1");
    rig.expect(&["user:lock"], &["gap"]);

    rig.redis.fill(["user:9"]);
    rig.redis.wait_for_new_stamp();
    rig.daemon.stop().start_and_find_caches();
    rig.expect(&["user:9", "user:lock"], &[]);
}

#[test]
fn one_caches_stamp_shows_a_lost_checkpoint_for_every_cache() {
    let (mut rig, other) = (Rig::new(&[]), Redis::start());
    rig.write_rules(&format!(
        "{USERS}caches = ['main', 'other']\n[cache.other]\nurl = '{}'\nstamp = false",
        other.url()
    ));
    rig.daemon.start();
    rig.redis.wait_for_new_stamp();
    fs::remove_file(rig.daemon.stop().path("binsweep.state")).unwrap();
    other.fill(["user:1", "user:lock"]);
    rig.daemon.start();
    wait_until("it is purged", || other.keys() == set(["user:lock"]));
}

#[test]
fn a_stamp_is_under_the_prefix_outlives_a_purge_and_can_be_turned_off() {
    let mut rig = Rig::new(&[]);
    rig.write_rules("[[rule]]\nname = 'all'\ntable = 'shop.users'\nkeys = ['b{name}']");
    rig.daemon
        .set("cache.main.prefix", "app:")
        .set("cache.main.stamp", false)
        .start_and_find_caches();
    holds_for(Duration::from_secs(2), "nothing is written", || rig.redis.stamps().is_empty());
    rig.daemon.stop().set("cache.main.stamp", true).start();
    rig.redis.wait_for_new_stamp();
    rig.daemon.stop();
    rig.daemon.cli(&["purge", "all"]).expect(0, &["removed 0 keys"]);
    let [stamp] = &rig.redis.stamps()[..] else { panic!() };
    assert!(stamp.starts_with("app:binsweep:"), "{stamp}");
    let value: String = rig.redis.command(&["GET", stamp]);
    assert!(value.len() < 500 && value.contains(&rig.mysql.server.port.address()), "{value}");
}

#[test]
fn a_planned_failover_purges_nothing_and_a_replica_that_is_cut_off_is_a_warning() {
    let ((mut rig, proxy), replica) = (hiding(&[], true), Redis::start());
    rig.redis.run("CONFIG SET repl-diskless-sync-delay 0");
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", rig.redis.server.port.number));
    replica.wait_until_linked();
    rig.daemon.set("cache.main.replay_window", "60s").start();
    rig.mysql.run("TRUNCATE shop.users");
    rig.settle();
    rig.redis.fill(["user:9"]);
    rig.redis.wait_for_new_stamp();

    rig.redis.cut_off_replicas();
    let problem = rig.daemon.wait_for_problem("cache_replica_lost");
    assert_eq!(problem["subject"], format!("cache main replica {}", replica.server.port.address()));
    rig.daemon.stop().start().wait_for_problem("cache_replica_lost");
    rig.daemon.cli(&["status"]).expect(0, &["stopped following"]);
    // A replica that has just been refused PSYNC tries SYNC, and would then never confirm a failover.
    rig.redis.run("ACL SETUSER default +psync");
    wait_until("it ends", || !rig.daemon.problems().contains("cache_replica_lost"));
    rig.redis.wait_for_new_stamp();

    rig.redis.run("FAILOVER");
    rig.redis.wait_until_linked();
    proxy.point_at(&[&replica.server.port]);
    wait_until("the failover is seen", || rig.daemon.cache_replays() > 0.0);
    rig.expect(&["user:9"], &[]);
    assert!(!rig.daemon.problems().contains("cache_replica_lost"));
}
