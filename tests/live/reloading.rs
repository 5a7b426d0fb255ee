//! Rules that change under a running daemon.

use std::fs;
use std::os::unix::fs::symlink;

use crate::rig::{self, Rig, USERS};
use crate::support::wait_until;

const NAMES: &str = "[[rule]]\nname = 'names'\ntable = 'shop.users'\nkeys = ['name:{id}']\n";

fn wait_for_rules(rig: &Rig, names: &[&str]) {
    wait_until("the rules are loaded", || {
        let status = rig.daemon.status();
        status["rules"].as_array().unwrap().iter().map(|rule| &rule["name"]).eq(names)
    });
    assert_eq!(rig.daemon.metric("binsweep_rules_reload_failed", &[]), 0.0);
}

#[test]
fn work_that_is_owed_under_the_old_rules_is_done_beside_the_new() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    rig.daemon.start().wait_until_sure();
    replica.replication("STOP REPLICA SQL_THREAD");
    rig.change(1);
    rig.wait_until_deleted("user:1");
    let mut xa = rig.mysql.session();
    xa.run("XA START 'x'; INSERT INTO shop.users (id) VALUES (9); XA END 'x'; XA PREPARE 'x'");
    rig.daemon.wait_until_read(&rig.mysql);

    let bloom = "[[bloom]]\nname = 'ids'\ntable = 'shop.users'\nvalue = '{id}'";
    rig.write_rules(&format!("{NAMES}{bloom}"));
    rig.daemon.process().signal("HUP");
    wait_for_rules(&rig, &["names"]);
    wait_until("the old rule has stopped", || {
        rig.daemon.cli(&["explain", "--key", "user:2"]).status == 1
    });
    assert!(rig.daemon.is_marked("user:1"));
    rig.redis.fill(["user:1", "name:2", "name:9"]);
    rig.change(2);
    xa.run("XA COMMIT 'x'");
    replica.replication("START REPLICA SQL_THREAD");
    rig.expect(&["user:2"], &[]);

    wait_until("the new filter answers", || rig.daemon.store_has("absent:ids:77"));
    assert!(!rig.daemon.store_has("absent:ids:9"));
    rig.write_rules(NAMES);
    wait_until("it is gone", || rig.daemon.status()["blooms"] == serde_json::json!([]));
    assert!(!rig.daemon.store_has("absent:ids:77"));
}

#[test]
fn a_bad_file_leaves_the_old_rules_running_and_shows_until_it_is_put_right() {
    let mut rig = Rig::started(&[]);
    let orders = "[[rule]]\nname = 'orders'\ntable = 'shop.orders'\nkeys = ['order:{id}']";
    for (rules, phrase) in [
        (format!("{NAMES}oops"), "not valid TOML"),
        (format!("{NAMES}[[rule.example]]\nrow = {{ id = 1 }}\nkeys = ['x']"), "example 1"),
        (format!("{NAMES}caches = ['main']\n[cache.more]\nurl = 'redis://more'"), "restart"),
        (NAMES.replace("{id}", "{date(id)}"), "needs a date"),
    ] {
        rig.write_rules(&rules);
        rig.daemon.process().signal("HUP");
        wait_until("the cause shows", || {
            rig.daemon.status()["reload_error"].to_string().contains(phrase)
        });
        assert_eq!(rig.daemon.metric("binsweep_rules_reload_failed", &[]), 1.0);
        rig.change(1);
        rig.expect(&[], &[]);
    }
    rig.daemon.cli(&["status"]).expect(0, &["reload_failed", "the old rules go on"]);
    // Under the running prefix, these keys would be someone else's.
    let prefixed =
        rig::file(&rig.mysql.url(), &rig.redis.url(), &format!("prefix = 'a:'\n{NAMES}"));
    rig.daemon.write("binsweep.toml", prefixed);
    wait_until("it is refused", || {
        rig.daemon.status()["reload_error"].to_string().contains("prefix")
    });
    rig.write_rules(orders);
    rig.mysql.run("CREATE TABLE shop.orders (id INT)");
    wait_for_rules(&rig, &["orders"]);
}

#[test]
fn a_configmaps_symlink_swap_is_followed_with_no_signal() {
    let mut rig = Rig::new(&[]);
    let folder = rig.daemon.dir.path().to_owned();
    let swap = |version: &str, text: String| {
        fs::create_dir(folder.join(version)).unwrap();
        fs::write(folder.join(version).join("binsweep.toml"), text).unwrap();
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    };
    let (source, cache) = (rig.mysql.url(), rig.redis.url());
    swap("..one", rig::file(&source, &cache, USERS));
    fs::remove_file(folder.join("binsweep.toml")).unwrap();
    symlink("..data/binsweep.toml", folder.join("binsweep.toml")).unwrap();
    rig.daemon.start();

    swap("..two", rig::file(&source, &cache, &format!("{USERS}{NAMES}[limits]\nmemory = '1GiB'")));
    fs::remove_dir_all(folder.join("..one")).unwrap();
    wait_for_rules(&rig, &["users", "names"]);
    rig.redis.fill(["name:1"]);
    rig.change(1);
    rig.expect(&[], &[]);
    assert!(rig.daemon.log().contains("only rules are reloaded"));
}

fn rule_with_prefix(prefix: &str) -> String {
    format!("[[rule]]\nname = 'users'\ntable = 'shop.users'\nkeys = ['{prefix}:{{id}}']")
}

#[test]
fn unsettled_work_is_finished_under_its_old_rules_after_a_restart() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    rig.write_rules(&rule_with_prefix("v1"));
    rig.daemon.start();
    replica.replication("STOP REPLICA SQL_THREAD");
    let change = |rig: &Rig, id: u32, key: &str| {
        rig.redis.fill([key]);
        rig.mysql.run(&format!("UPDATE shop.users SET name = UUID() WHERE id = {id}"));
        rig.wait_until_deleted(key);
    };
    change(&rig, 1, "v1:1");
    rig.write_rules(&rule_with_prefix("v2"));
    wait_until("it is reloaded", || rig.daemon.log().contains("the rules are reloaded"));
    change(&rig, 2, "v2:2");
    rig.daemon.stop();

    rig.write_rules(&rule_with_prefix("v3"));
    rig.daemon.start().wait_until_sure();
    rig.daemon.kill().start().wait_until_sure();
    rig.redis.fill(["v1:1", "v2:2", "v3:1", "v1:3"]);
    replica.replication("START REPLICA SQL_THREAD");
    rig.expect(&["v1:3"], &[]);

    // Once that work is settled, the old rules are gone for good.
    rig.daemon.stop();
    rig.redis.fill(["v2:3", "v3:3"]);
    rig.mysql.run("DELETE FROM shop.users WHERE id = 3");
    rig.daemon.start();
    rig.expect(&["v1:3", "v2:3"], &[]);
}
