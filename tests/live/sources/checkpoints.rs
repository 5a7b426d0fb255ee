//! A source goes on from the checkpoint that it had under another name, or in another deployment.

use std::fs;

use serde_json::{Value, json};

use super::{Shards, section, wait_for_problem};
use crate::rig::{self, USERS, set, unknown_reasons};
use crate::support::daemon::Daemon;
use crate::support::mysql::{Mysql, gtid_options, is_mariadb, no_gtid_options};
use crate::support::proxy::Proxy;
use crate::support::redis::Redis;
use crate::support::wait_until;

/// Shards that never replicate from each other need no ids of their own.
const SHARED_ID: &str = "--server-id=1";

#[test]
fn a_source_keeps_its_place_when_it_is_named_renamed_and_unnamed() {
    let shards = Shards::start();
    let mut daemon = rig::daemon(&shards.eu.url(), &shards.redis, USERS);
    shards.redis.fill(["user:3", "user:13"]);
    daemon.start_and_find_caches();
    shards.redis.wait_for_new_stamp();
    let mut restart = |sources: &str, changed: &[u32]| {
        daemon.stop().write("binsweep.toml", shards.file(sources, USERS));
        changed.iter().for_each(|&id| shards.change(id));
        let check = daemon.cli(&["check"]).expect(0, &[]).stdout.clone();
        shards.expect_only(daemon.start(), &["user:3", "user:13"]);
        check
    };
    let check = restart(&shards.both(), &[1]);
    assert!(
        check.contains("as binsweep.state has it") && check.contains("[us]: there is none yet"),
        "{check}"
    );

    // With another address too, only the server itself can say that the checkpoint is its own.
    let proxies = [(); 2].map(|()| Proxy::to(&[&shards.us.server.port]));
    let [america, new] = [("america", &proxies[0]), ("new", &proxies[1])].map(|(name, proxy)| {
        format!("[sources.{name}]\nurl = 'mysql://root@{}'\n", proxy.port.address())
    });
    // MariaDB cannot, so there the file does.
    let america = america + if is_mariadb() { "inherits.file = 'binsweep.state@us'\n" } else { "" };
    let check = restart(&(section("eu", &shards.eu) + &america), &[2, 11]);
    assert!(check.contains("as binsweep.state@us has it"), "{check}");

    // The checkpoint of `us` has been taken over, so a new source on its server does not go back to it.
    let check = restart(&(section("eu", &shards.eu) + &america + &new), &[]);
    assert!(check.contains("[new]: there is none yet"), "{check}");

    // The checkpoint that `[source]` has left is in a binlog that is gone by now.
    shards.eu.run("FLUSH BINARY LOGS");
    shards.change(2);
    let (file, _) = shards.eu.position();
    wait_until("eu is in the new file", || {
        daemon.status()["sources"][1]["checkpoint"]["position"]["file"] == file
    });
    shards.eu.run(&format!("PURGE BINARY LOGS TO '{file}'"));
    daemon.stop().write("binsweep.toml", rig::file(&shards.eu.url(), &shards.redis.url(), USERS));
    shards.change(1);
    shards.expect_only(daemon.start(), &["user:3", "user:13"]);
}

#[test]
fn separate_deployments_are_brought_together_with_no_change_lost_and_no_purge() {
    let shards = Shards::start();
    let mut separate =
        [&shards.eu, &shards.us].map(|it| rig::daemon(&it.url(), &shards.redis, USERS));
    separate[1].set("state.table", "binsweep.state").set("state.name", "shop-us");
    shards.redis.fill(["user:3", "user:13"]);
    separate.iter_mut().for_each(|daemon| _ = daemon.start_and_find_caches());
    wait_until("both have stamped the cache", || shards.redis.stamps().len() == 2);
    separate.iter_mut().for_each(|daemon| _ = daemon.stop());
    [1, 11].into_iter().for_each(|id| shards.change(id));

    let mut daemon = shards.daemon();
    shards.share_state(&mut daemon).set("sources.us.inherits.name", "misspelt");
    daemon.set("sources.eu.inherits.file", separate[0].path("binsweep.state").display());
    daemon.cli(&["check"]).expect(1, &["[us]: there is no checkpoint to inherit"]);
    daemon.spawn(&["run"]);
    shards.wait_until_deleted(1);
    wait_for_problem(&daemon, "source_down", &["us"], "no checkpoint to inherit");
    assert_eq!(daemon.get("/readyz").unwrap().0, 503);

    daemon.stop().set("sources.us.inherits.name", "shop-us").start();
    shards.expect_only(&daemon, &["user:3", "user:13"]);

    // Each has its own by now, and the setting may stay.
    daemon.stop();
    fs::remove_file(separate[0].path("binsweep.state")).unwrap();
    shards.us.run("DROP DATABASE binsweep");
    shards.change(12);
    shards.expect_only(daemon.start(), &["user:3", "user:13"]);
}

#[test]
fn a_shard_that_was_split_off_does_not_take_its_parents_checkpoint() {
    let (eu, us) = Mysql::start_pair(&gtid_options());
    eu.run(rig::SHOP);
    let shards = Shards { eu, us, redis: Redis::start() };
    let mut daemon = rig::daemon(&shards.eu.url(), &shards.redis, USERS);
    daemon.set("cache.main.stamp", false).start().stop();
    shards.us.catch_up_with(&shards.eu);
    shards.us.replication("STOP REPLICA; RESET REPLICA ALL");
    shards.change(1);
    shards.redis.fill(["user:3"]);

    // The new shard has every transaction that the checkpoint names, and starts first.
    daemon.write("binsweep.toml", shards.file(&shards.both(), USERS));
    daemon.cli(&["check"]).expect(0, &["[us]: there is none yet"]);
    daemon.set("sources.eu.group", "a").set("sources.us.group", "b");
    daemon.set("group", "b").start().stop().set("group", "a").start();
    shards.wait_until_deleted(1);
    assert!(shards.redis.has("user:3"));
}

#[test]
fn a_promoted_replica_with_a_new_name_and_address_is_not_taken_for_a_new_shard() {
    for options in [no_gtid_options(), gtid_options()] {
        // `us` is the replica, and lacks the primary's last change.
        let (eu, us) = Mysql::start_pair(&options);
        eu.run(rig::SHOP);
        us.catch_up_with(&eu);
        us.replication("STOP REPLICA; RESET REPLICA ALL");
        let shards = Shards { eu, us, redis: Redis::start() };
        let mut daemon = Daemon::new(&shards.file(&section("old", &shards.eu), USERS));
        daemon.start();
        shards.change(1);
        shards.expect_only(&daemon, &[]);
        daemon.stop().write("binsweep.toml", shards.file(&section("next", &shards.us), USERS));
        shards.redis.fill(["user:1", "user:2"]);
        shards.us.run("UPDATE shop.users SET name = 'late' WHERE id = 2");

        daemon.cli(&["check"]).expect(1, &["binsweep.state@old", "`inherits`", "`new = true`"]);
        daemon.spawn(&["run"]);
        wait_for_problem(&daemon, "source_down", &["next"], "may have taken that one's place");
        daemon.stop().set("sources.next.inherits.file", "binsweep.state@old").start();
        wait_until("both stale keys are gone", || shards.redis.keys().is_empty());
        assert_ne!(unknown_reasons(&daemon), set([""; 0]));
    }
}

#[test]
fn a_shard_that_is_added_after_another_has_gone_purges_nothing() {
    for (options, tells) in [(no_gtid_options(), false), (gtid_options(), !is_mariadb())] {
        let [eu, us] = Mysql::start_several(&[&options[..], &[SHARED_ID]].concat());
        let shards = Shards::on(eu, us);
        let mut daemon = Daemon::new(&shards.file(&section("eu", &shards.eu), USERS));
        daemon.start().stop();
        daemon.write("binsweep.toml", shards.file(&section("us", &shards.us), USERS));
        shards.redis.fill(["user:13"]);
        if !tells {
            daemon.cli(&["check"]).expect(1, &["`new = true`"]);
            daemon.set("sources.us.new", true);
        }
        daemon.cli(&["check"]).expect(0, &["there is none yet"]);
        daemon.start();
        shards.change(11);
        shards.expect_only(&daemon, &["user:13"]);
    }
}

#[test]
fn files_get_into_the_table_though_an_instance_without_them_leads_first() {
    let shards = Shards::start();
    let mut with_files = shards.daemon();
    with_files.start().stop();
    [1, 11].into_iter().for_each(|id| shards.change(id));
    let mut without = shards.share_state(&mut with_files).set("cache.main.stamp", false).twin();
    without.start();

    let [own, stray] = ["binsweep.state@us", "binsweep.state"].map(|it| with_files.path(it));
    fs::rename(&own, &stray).unwrap();
    with_files
        .cli(&["run"])
        .expect(1, &["binsweep.state has no source's name", "binsweep.state@eu"]);
    fs::rename(&stray, &own).unwrap();
    with_files.start();
    [1, 11].into_iter().for_each(|id| shards.wait_until_deleted(id));
    assert!(with_files.path("binsweep.state@us.imported").exists());
}

#[test]
fn a_checkpoint_of_version_1_goes_to_the_named_source_of_its_server() {
    let [eu, us] = Mysql::start_several(&[SHARED_ID]);
    let shards = Shards::on(eu, us);
    let mut daemon = rig::daemon(&shards.us.url(), &shards.redis, USERS);
    daemon.set("cache.main.stamp", false).start().stop();
    let read = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap()["checkpoint"].take();
    let saved = read(&fs::read(daemon.path("binsweep.state")).unwrap());
    let mut old = read(include_bytes!("../../fixtures/checkpoint-1.json"));
    for (name, field) in old.as_object_mut().unwrap() {
        *field = match (name.as_str(), &*field) {
            ("position" | "as_of" | "also_read", _) => saved[name].clone(),
            ("doubts" | "types" | "parents" | "caches", _) => json!({}),
            (_, Value::Array(_)) => json!([]),
            _ => Value::Null,
        };
    }
    let crc32 = crc32fast::hash(old.to_string().as_bytes());
    daemon.write(
        "binsweep.state",
        json!({ "version": 1, "crc32": crc32, "checkpoint": old }).to_string(),
    );

    shards.change(11);
    shards.redis.fill(["user:3"]);
    daemon.write("binsweep.toml", shards.file(&shards.both(), USERS));
    if is_mariadb() {
        // Once `eu` has a checkpoint, it must not pass for the heir of the one that `us` has left.
        daemon.set("sources.eu.new", true).spawn(&["run"]);
        wait_until("eu has saved its own", || daemon.path("binsweep.state@eu").exists());
        daemon.stop().cli(&["check"]).expect(1, &["[us]: no source goes on from"]);
        fs::remove_file(daemon.path("binsweep.state@eu")).unwrap();
        daemon.set("sources.eu.new", false).set("sources.us.inherits.file", "binsweep.state");
    }
    daemon.cli(&["check"]).expect(0, &["[eu]: there is none yet", "as binsweep.state has it"]);
    daemon.start();
    shards.wait_until_deleted(11);
    assert!(shards.redis.has("user:3"));
}
