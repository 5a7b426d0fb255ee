//! Large rows and transactions give exact keys, and memory stays bounded.

use std::time::Duration;

use crate::rig::{self, Rig, numbers};
use crate::support::mysql::mysql_since;
use crate::support::proxy::Proxy;
use crate::support::{holds_for, skip, wait_until};

fn many_users(rig: &Rig) {
    rig.mysql.run(&format!("INSERT INTO shop.users (id) SELECT n + 10 FROM {}", numbers(5)));
}

fn cache_them(rig: &Rig) {
    rig.redis.fill((10..100_010).map(|id| format!("user:{id}")));
}

#[test]
fn a_row_of_100_mb_gives_its_exact_keys() {
    let mut rig = Rig::new(&["--max-allowed-packet=1G"]);
    rig.mysql.run("CREATE TABLE shop.files (body LONGBLOB, id INT) ENGINE = MyISAM; INSERT INTO shop.files VALUES (REPEAT('a', 100000000), 1)");
    rig.daemon = rig::daemon(
        &rig.mysql.url(),
        &rig.redis,
        "[[rule]]\ntable = 'shop.files'\nkeys = ['file:{id}']",
    );
    rig.daemon.start();
    rig.redis.fill(["file:1", "file:2", "file:3"]);
    rig.mysql.run("UPDATE shop.files SET id = 2");
    rig.expect(&["file:3"], &[]);
}

#[test]
fn a_compressed_transaction_is_not_inflated_whole() {
    if !mysql_since(8.0) {
        return skip("only MySQL 8 and later compress transactions");
    }
    let mut rig = Rig::new(&[]);
    rig.mysql.run("CREATE TABLE shop.files (id INT, body LONGBLOB) ENGINE = InnoDB");
    rig.daemon = rig::daemon(
        &rig.mysql.url(),
        &rig.redis,
        "[[rule]]\ntable = 'shop.files'\nkeys = ['file:{id}']",
    );
    let before = rig.daemon.start().peak_memory();
    rig.redis.fill(["file:0", "file:99", "file:100"]);
    rig.mysql.run(&format!("SET binlog_transaction_compression = ON; INSERT INTO shop.files SELECT n, REPEAT('a', 1000000) FROM {}", numbers(2)));
    assert!(rig.mysql.position().1 < 1_000_000, "the transaction was not compressed");
    rig.expect(&["file:100"], &[]);
    assert!(rig.daemon.peak_memory() - before < 50_000_000, "100 MB of rows were held at once");
}

#[test]
fn a_transaction_larger_than_memory_streams_through_with_exact_keys() {
    let mut rig = Rig::new(&[]);
    many_users(&rig);
    rig.daemon.set("limits.memory", "256KiB").start();
    cache_them(&rig);
    rig.redis.fill(["user:1"]);
    rig.mysql.run("UPDATE shop.users SET name = 'new' WHERE id >= 10");
    rig.expect(&["user:1"], &[]);
    assert_eq!(rig.daemon.metric("binsweep_deletes_total", &["second"]), 100_000.0);
}

#[test]
fn at_the_memory_limit_reading_pauses_for_longer_than_the_server_would_wait() {
    let mut rig = Rig::new(&["--net-write-timeout=1"]);
    many_users(&rig);
    rig.daemon.set("limits.memory", "256KiB").start();
    cache_them(&rig);
    rig.redis.refuse_deletes(true);
    rig.mysql.run("UPDATE shop.users SET name = REPEAT('n', 80) WHERE id >= 10");
    wait_until("reading pauses", || rig.daemon.status()["owed"]["paused"] == true);
    holds_for(Duration::from_secs(3), "memory is near its limit", || {
        rig.daemon.metric("binsweep_owed_bytes", &[]) < 320.0 * 1024.0
    });
    rig.redis.refuse_deletes(false);
    rig.expect(&[], &[]);
    assert!(!rig.daemon.log().contains("cannot read the binlog"));
}

#[test]
fn a_huge_transaction_that_a_replica_holds_up_gets_its_first_deletes_and_is_read_again_for_the_second()
 {
    let (mut rig, replica) = Rig::with_replica(&[]);
    many_users(&rig);
    replica.catch_up_with(&rig.mysql);
    rig.daemon.set("limits.memory", "512KiB").start();
    cache_them(&rig);
    replica.replication("STOP REPLICA SQL_THREAD");
    rig.mysql.run("UPDATE shop.users SET name = 'new' WHERE id >= 10");
    wait_until("every key is deleted once", || rig.redis.len() == 0);

    cache_them(&rig);
    rig.redis.fill(["user:1"]);
    replica.replication("START REPLICA SQL_THREAD");
    rig.expect(&["user:1"], &[]);
    assert!(rig.daemon.metric("binsweep_replays_total", &["memory"]) > 0.0);
}

#[test]
fn an_xa_transaction_too_large_to_hold_purges() {
    let mut rig = Rig::new(&[]);
    many_users(&rig);
    rig.daemon.set("limits.memory", "256KiB").start();
    cache_them(&rig);
    rig.mysql.run("XA START 'x'; UPDATE shop.users SET name = 'new' WHERE id >= 10; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'");
    rig.expect(&[], &["oversized"]);
}

#[test]
fn a_large_xa_transaction_is_owed_a_little_at_a_time_with_one_phase_or_two() {
    for ending in ["XA PREPARE 'x'; XA COMMIT 'x'", "XA COMMIT 'x' ONE PHASE"] {
        let mut rig = Rig::new(&[]);
        many_users(&rig);
        let proxy = Proxy::to(&[&rig.redis.server.port]);
        rig.daemon.set("cache.main.url", format!("redis://{}", proxy.port.address()));
        rig.daemon.set("limits.memory", "4MiB").start();
        cache_them(&rig);
        rig.redis.fill(["user:1"]);
        // A batch counts as done only when all of it is.
        proxy.hold_at(b"user:90000");
        rig.mysql.run(&format!(
            "XA START 'x'; UPDATE shop.users SET name = 'new' WHERE id >= 10; XA END 'x'; {ending}"
        ));
        wait_until("the batches before the one that is held up are done", || {
            rig.daemon.metric("binsweep_deletes_total", &["first"]) > 70_000.0
        });
        proxy.hold_at(b"");
        proxy.mend();
        rig.expect(&["user:1"], &[]);
        assert_eq!(rig.daemon.metric("binsweep_invalidation_lag_seconds_count", &["first"]), 1e5);
    }
}
