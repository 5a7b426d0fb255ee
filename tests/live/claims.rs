//! Readers that keep their own cache client, and fill under a claim in the store.

use std::io::BufRead;
use std::time::Duration;

use crate::rig::{self, Rig};
use crate::support::daemon::Daemon;
use crate::support::memcached::Wire;
use crate::support::{holds_for, wait_until};

/// Longer than any test, so that only a void ends it.
const LONG: u32 = 600;

struct Claim {
    store: Wire,
    key: String,
    token: String,
}

impl Claim {
    fn take(daemon: &Daemon, key: &str, seconds: u32) -> Self {
        let mut store = Wire::connect(&daemon.store.address());
        let reply = store.ask(&format!("ms binsweep:claim:{key} 1 ME T{seconds} c|1|"));
        let token = reply.strip_prefix("HD c").expect(&reply).trim_end_matches('|').into();
        Self { store, key: key.into(), token }
    }

    fn is_held(&mut self) -> bool {
        self.store.ask(&format!("mg binsweep:claim:{}|", self.key)) == "HD|"
    }

    fn confirm(mut self) -> bool {
        self.store.ask(&format!("md binsweep:claim:{} C{}|", self.key, self.token)) == "HD|"
    }
}

#[test]
fn each_delete_voids_the_claim_on_its_key_and_on_no_other() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    rig.daemon.set("cache.main.prefix", "p:").start();
    replica.replication("STOP REPLICA SQL_THREAD");
    let [early, other, unprefixed] =
        ["p:user:1", "p:user:2", "user:1"].map(|key| Claim::take(&rig.daemon, key, LONG));
    rig.redis.fill(["p:user:1"]);
    rig.change(1);
    rig.wait_until_deleted("p:user:1");
    assert!(!early.confirm());

    let mut between = Claim::take(&rig.daemon, "p:user:1", LONG);
    holds_for(Duration::from_millis(300), "the claim is held at the gate", || between.is_held());
    replica.replication("START REPLICA SQL_THREAD");
    rig.settle();
    assert!(!between.confirm());
    assert!(other.confirm() && unprefixed.confirm());
    assert!(Claim::take(&rig.daemon, "p:user:1", LONG).confirm());
}

#[test]
fn the_fill_of_a_reader_that_dies_is_deleted_and_a_confirmed_one_stays() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    rig.daemon.start();
    assert!(Claim::take(&rig.daemon, "user:2", 5).confirm());
    let _dead = Claim::take(&rig.daemon, "user:1", 10);
    rig.mysql.run("UPDATE shop.users SET name = 'new' WHERE id IN (1, 2)");
    rig.settle();
    rig.redis.fill(["user:1", "user:2"]);
    // The last delete follows no change, so it does not wait for a replica.
    replica.replication("STOP REPLICA SQL_THREAD");
    rig.mysql.run("CREATE DATABASE unwatched");
    rig.wait_until_deleted("user:1");
    rig.expect(&["user:2"], &[]);
}

#[test]
fn a_purge_voids_the_claims_on_keys_that_its_scan_cannot_meet_yet() {
    let rig = Rig::started(&[]);
    let [slow, other] = ["user:1", "order:1"].map(|key| Claim::take(&rig.daemon, key, LONG));
    rig.daemon.cli(&["purge", "users"]).expect(0, &[]);
    assert!(!slow.confirm() && other.confirm());

    let _dead = Claim::take(&rig.daemon, "user:2", 10);
    rig.mysql.run("TRUNCATE shop.users");
    rig.settle();
    rig.redis.fill(["user:2", "user:3"]);
    rig.wait_until_deleted("user:2");
    assert_eq!(rig.redis.keys(), rig::set(["user:3"]));
}

#[test]
fn a_tag_voids_the_claims_of_its_members() {
    let mut rig = Rig::new(&[]);
    rig.write_rules("[[rule]]\ntable = 'shop.users'\ntags = [{ key = 'pages:{id}' }]");
    rig.daemon.start();
    rig.redis.run("SADD pages:1 page:a");
    rig.redis.run("SADD pages:2 page:b");
    let [member, other] = ["page:a", "page:b"].map(|key| Claim::take(&rig.daemon, key, LONG));
    rig.change(1);
    rig.settle();
    assert!(!member.confirm() && other.confirm());
}

#[test]
fn a_standby_passes_claims_to_the_leader_which_confirms_none_after_a_pause() {
    let mut rig = Rig::new(&[]);
    let mut standby = rig.share_state().start().twin();
    standby.start().wait_until_sure();
    let [voided, kept] = ["user:1", "user:2"].map(|key| Claim::take(&standby, key, LONG));
    rig.change(1);
    rig.settle();
    assert!(!voided.confirm() && kept.confirm());

    let Claim { mut store, key, token } = Claim::take(&rig.daemon, "user:3", LONG);
    rig.daemon.process().signal("STOP");
    wait_until("the standby leads", || standby.leads());
    store.send(&format!("md binsweep:claim:{key} C{token}|"));
    rig.daemon.process().signal("CONT");
    // It may also have closed the connection, on finding that it is a standby.
    let mut reply = String::new();
    store.0.read_line(&mut reply).ok();
    assert_ne!(reply, "HD\r\n");
    standby.wait_until_sure();
    assert!(Claim::take(&standby, "user:3", LONG).confirm());
}

#[test]
fn an_audits_repair_voids_the_claim_on_a_stale_key() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run(&format!(
        "INSERT INTO shop.users SELECT n + 10, NULL, MD5(n) FROM {}",
        rig::numbers(2)
    ));
    for row in rig
        .mysql
        .run("SELECT CONCAT('user:', id), JSON_OBJECT('id', id, 'name', name) FROM shop.users")
    {
        let [key, value] = [0, 1].map(|index| row[index].clone().unwrap());
        redis::cmd("SET").arg(key).arg(value).exec(&mut rig.redis.connection()).unwrap();
    }
    rig.daemon.start().wait_until_sure();
    rig.mysql.run("SET sql_log_bin = 0; UPDATE shop.users SET name = MD5('other') WHERE id = 20");
    let [stale, fresh] = ["user:20", "user:21"].map(|key| Claim::take(&rig.daemon, key, LONG));
    rig.daemon.cli(&["audit", "--repair"]).expect(1, &["repaired   user:20"]);
    assert_eq!([stale.confirm(), rig.redis.has("user:20"), fresh.confirm()], [false, false, true]);
}
