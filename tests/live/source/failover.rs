//! The source's address comes to lead to a promoted replica.

use super::stream::through_proxy;
use crate::rig::{Rig, set, unknown_reasons};
use crate::support::mysql::{Mysql, gtid_options, is_mariadb, no_gtid_options};
use crate::support::proxy::Proxy;
use crate::support::wait_until;

fn pair(options: &[&str]) -> (Rig, Mysql, Proxy) {
    let (mut rig, replica) = Rig::with_replica(options);
    // The two logs must not line up by chance.
    replica.run("FLUSH LOCAL LOGS; FLUSH LOCAL LOGS");
    let proxy = through_proxy(&mut rig);
    (rig, replica, proxy)
}

/// Kills the primary, and makes the replica the rig's server.
fn promote(rig: &mut Rig, replica: Mysql, proxy: &Proxy) {
    std::mem::replace(&mut rig.mysql, replica).server.kill();
    rig.mysql.replication("STOP REPLICA; RESET REPLICA ALL");
    proxy.point_at(&[&rig.mysql.server.port]);
}

/// The same with no harm done. Returns the old primary, which is now a replica.
pub fn switch_over(rig: &mut Rig, replica: Mysql, proxy: &Proxy) -> Mysql {
    replica.replication("STOP REPLICA; RESET REPLICA ALL");
    let old_primary = std::mem::replace(&mut rig.mysql, replica);
    follow_again(&old_primary, &rig.mysql);
    proxy.send_new_connections_to(&[&rig.mysql.server.port]);
    old_primary
}

fn follow_again(old_primary: &Mysql, new: &Mysql) {
    if is_mariadb() {
        old_primary.run("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos");
    }
    old_primary.follow(new);
}

#[test]
fn reading_goes_on_by_gtid_with_the_owed_second_delete() {
    let (mut rig, replica, proxy) = pair(&gtid_options());
    rig.daemon.set("second_delete.delay", "2s").start();
    rig.change(1);
    rig.wait_until_deleted("user:1");
    rig.redis.fill(["user:1", "user:9"]);
    replica.catch_up_with(&rig.mysql);
    // The daemon finds this one only on the new primary.
    replica.replication("STOP REPLICA; RESET REPLICA ALL");
    rig.redis.fill(["user:2"]);
    replica.run("UPDATE shop.users SET name = 'new' WHERE id = 2");
    promote(&mut rig, replica, &proxy);
    rig.change(3);
    rig.expect(&["user:9"], &[]);
    assert!(rig.daemon.log().contains("the source is another server"));
}

#[test]
fn an_old_primary_that_stays_up_and_quiet_is_left_when_the_address_moves() {
    let (mut rig, replica, proxy) = pair(&gtid_options());
    rig.daemon.start().wait_until_sure();
    replica.replication("STOP REPLICA; RESET REPLICA ALL");
    proxy.send_new_connections_to(&[&replica.server.port]);
    let _old_primary = std::mem::replace(&mut rig.mysql, replica);
    rig.change(1);
    rig.expect(&[], &[]);
}

#[test]
fn a_switchover_is_followed_while_the_old_primary_keeps_sending_and_memory_is_full() {
    let (mut rig, replica, proxy) = pair(&gtid_options());
    rig.daemon.set("limits.memory", "64KiB").set("source.replicas", "").start().wait_until_sure();
    let _old_primary = switch_over(&mut rig, replica, &proxy);

    let mut writer = rig.mysql.session();
    wait_until("the stream has moved", || {
        writer.run("UPDATE shop.users SET name = UUID() WHERE id = 2");
        rig.daemon.log().contains("the source is another server")
    });
    rig.change(1);
    rig.expect(&[], &[]);
}

#[test]
fn a_switchover_while_the_daemon_is_down_loses_nothing_in_any_domain() {
    let (mut rig, replica, proxy) = pair(&gtid_options());
    let in_domain = if is_mariadb() { "SET gtid_domain_id = 5;" } else { "" };
    rig.daemon.start();
    rig.mysql.run(&format!("{in_domain} INSERT INTO shop.users (id) VALUES (9)"));
    rig.settle();
    rig.daemon.stop();
    rig.change(1);
    rig.mysql.run(&format!("{in_domain} INSERT INTO shop.users (id) VALUES (4)"));
    replica.catch_up_with(&rig.mysql);
    let old_primary = switch_over(&mut rig, replica, &proxy);
    rig.change(2);
    rig.redis.fill(["user:4", "user:9"]);
    // It can say that it had nothing more.
    rig.daemon.set("source.replicas", old_primary.url()).start();
    rig.expect(&["user:9"], &[]);
    rig.daemon.wait_until_fresh();
}

#[test]
fn a_failover_that_nobody_watched_purges_for_what_it_may_have_lost() {
    for is_down in [true, false] {
        let (mut rig, replica, proxy) = pair(&gtid_options());
        rig.daemon.start();
        rig.settle();
        replica.replication("STOP REPLICA");
        if is_down {
            rig.daemon.stop();
        } else {
            proxy.go_silent();
            rig.daemon.wait_for_problem("deletes_late");
        }
        // Cached from the old primary, and in no binlog that is left.
        rig.change(1);
        rig.redis.fill(["user:lock"]);
        promote(&mut rig, replica, &proxy);
        if is_down {
            rig.daemon.start();
        }
        rig.wait_until_deleted("user:1");
        rig.expect(&["user:lock"], &["failover"]);
    }
}

#[test]
fn a_primary_that_came_and_went_unwatched_purges_unless_it_can_say_that_it_lost_nothing() {
    let (mut rig, mut other, proxy) = pair(&gtid_options());
    rig.daemon.set("source.replicas", other.url()).start();
    for loses_a_write in [false, true] {
        rig.settle();
        rig.daemon.stop();
        rig.redis.fill(["user:3", "user:lock"]);
        other.catch_up_with(&rig.mysql);
        let first = switch_over(&mut rig, other, &proxy);
        rig.change(1);
        first.catch_up_with(&rig.mysql);
        // A promotion in a hurry leaves the channel behind.
        first.replication("STOP REPLICA");
        if loses_a_write {
            rig.change(2);
        } else {
            first.replication("RESET REPLICA ALL");
        }
        // The checkpoint's own server is the primary again, so its position is as good as ever.
        other = std::mem::replace(&mut rig.mysql, first);
        proxy.point_at(&[&rig.mysql.server.port]);
        if loses_a_write {
            rig.daemon.set("second_delete.max_replica_wait", "1s").start();
            rig.wait_until_deleted("user:2");
            assert_eq!(unknown_reasons(&rig.daemon), set(["failover"]));
        } else {
            follow_again(&other, &rig.mysql);
            rig.daemon.start();
            rig.expect(&["user:3", "user:lock"], &[]);
        }
    }
}

#[test]
fn a_source_that_is_a_replica_purges_nothing_for_its_primarys_unread_changes() {
    let (mut rig, replica) = Rig::with_replica(&gtid_options());
    rig.daemon.set("source.url", replica.url()).set("source.replicas", "").start();
    rig.redis.fill(["user:3"]);
    for is_stopped in [false, true] {
        rig.daemon.stop();
        rig.change(1);
        replica.catch_up_with(&rig.mysql);
        if is_stopped {
            replica.replication("STOP REPLICA");
            replica.run("SET GLOBAL read_only = ON; ANALYZE TABLE shop.users");
        }
        rig.daemon.start();
        rig.wait_until_deleted("user:1");
        assert!(unknown_reasons(&rig.daemon).is_empty() && rig.redis.has("user:3"));
    }
}

#[test]
fn transactions_that_the_new_primary_lacks_purge() {
    for restart in [false, true] {
        let (mut rig, replica, proxy) = pair(&gtid_options());
        rig.daemon.start();
        replica.replication("STOP REPLICA");
        rig.change(1);
        rig.wait_until_deleted("user:1");
        if restart {
            rig.daemon.stop();
        }
        // Cached from the old primary, and never true on the new one.
        rig.redis.fill(["user:1", "user:lock"]);
        replica.run("UPDATE shop.users SET name = 'a' WHERE id = 2; UPDATE shop.users SET name = 'b' WHERE id = 2");
        promote(&mut rig, replica, &proxy);
        if restart {
            rig.daemon.start();
        }
        wait_until("the loss is seen", || {
            rig.daemon.metric("binsweep_unknown_keys_total", &[]) > 0.0
        });
        rig.expect(&["user:lock"], &["rollback"]);
        rig.change(3);
        rig.expect(&["user:lock"], &["rollback"]);
    }
}

#[test]
fn another_server_and_no_gtids_is_a_gap() {
    // MariaDB always has GTIDs, but by default a replica's log does not hold its primary's.
    let (mut rig, replica, proxy) = pair(&no_gtid_options());
    rig.daemon.start().stop();
    rig.change(1);
    replica.catch_up_with(&rig.mysql);
    promote(&mut rig, replica, &proxy);
    rig.daemon.start();
    rig.wait_until_deleted("user:1");
    rig.change(2);
    rig.expect(&[], &["gap"]);
}

#[test]
fn migrations_clean_restarts_and_planned_switchovers_purge_nothing_and_end_green() {
    let (mut rig, mut replica, proxy) = pair(&gtid_options());
    rig.daemon.set("source.replicas", format!("{},{}", rig.mysql.url(), replica.url())).start();
    rig.redis.fill(["user:3"]);
    for round in 0..2 {
        let migrate = |rig: &Rig, step: &str| {
            rig.change(1);
            rig.mysql.run(&format!("ALTER TABLE shop.users ADD {step}{round} INT DEFAULT 3 FIRST"));
            rig.change(2);
            rig.mysql.run(&format!("ALTER TABLE shop.users MODIFY {step}{round} BIGINT, ADD INDEX (name, {step}{round})"));
        };
        migrate(&rig, "live");
        rig.daemon.stop();
        migrate(&rig, "unwatched");
        rig.daemon.start();
        rig.expect(&["user:3"], &[]);

        rig.mysql.server.shut_down();
        rig.mysql.start_again();
        migrate(&rig, "restarted");
        rig.expect(&["user:3"], &[]);

        replica.catch_up_with(&rig.mysql);
        replica = switch_over(&mut rig, replica, &proxy);
        migrate(&rig, "moved");
        rig.wait_until_deleted("user:2");
        rig.expect(&["user:3"], &[]);
    }
    rig.daemon.wait_until_fresh();
    wait_until("no warning is left", || rig.daemon.problems().is_empty());
}

/// The cache has a snapshot with `user:1`, `user:9` and a stamp.
fn with_a_snapshot(rig: &mut Rig) {
    rig.daemon.start();
    rig.redis.wait_for_new_stamp();
    rig.redis.fill(["user:1", "user:9", "user:lock"]);
    rig.redis.run("SAVE");
}

fn restore_the_snapshot(rig: &mut Rig) {
    rig.redis.wait_for_new_stamp();
    rig.daemon.stop();
    rig.redis.crash();
    assert!(rig.redis.has("user:1"));
    rig.daemon.start();
    rig.wait_until_deleted("user:1");
}

#[test]
fn a_rollbacks_purge_is_repeated_when_the_cache_is_restored() {
    let (mut rig, replica, proxy) = pair(&gtid_options());
    with_a_snapshot(&mut rig);
    replica.replication("STOP REPLICA");
    rig.change(1);
    rig.wait_until_deleted("user:1");
    promote(&mut rig, replica, &proxy);
    rig.wait_until_deleted("user:9");
    rig.expect(&["user:lock"], &["rollback"]);
    restore_the_snapshot(&mut rig);
    rig.expect(&["user:lock"], &[]);
}

#[test]
fn a_restored_cache_is_purged_if_the_new_primary_never_logged_what_it_lost() {
    let (mut rig, replica, proxy) =
        pair(&[gtid_options(), vec!["--log-slave-updates=OFF"]].concat());
    with_a_snapshot(&mut rig);
    rig.change(1);
    rig.settle();
    replica.catch_up_with(&rig.mysql);
    promote(&mut rig, replica, &proxy);
    rig.change(2);
    rig.settle();
    restore_the_snapshot(&mut rig);
    rig.settle();
    assert_eq!(rig.redis.keys(), crate::rig::set(["user:lock"]));
}
