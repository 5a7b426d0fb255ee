//! Migrations and rule edits, in either order.

mod django;

use std::time::Duration;

use crate::rig::{self, Rig, USERS};
use crate::support::{holds_for, wait_until};

/// Saves the rules, and waits until the stream runs them.
fn edit(rig: &mut Rig, rules: &str) {
    let log = |rig: &Rig| rig.daemon.log();
    let seen = log(rig).len();
    rig.write_rules(rules);
    rig.daemon.process().signal("HUP");
    wait_until("the stream has the new rules", || {
        let log = log(rig);
        let reloaded = log[seen..].split_once("the rules are reloaded");
        reloaded.is_some_and(|(_, later)| later.contains("reading the binlog"))
    });
}

#[track_caller]
fn wait_until_in_step(rig: &Rig) {
    wait_until("no rule has a problem", || {
        !rig.daemon.problems().iter().any(|it| it.starts_with("rule_"))
    });
}

fn rule(name: &str, table: &str, rest: &str) -> String {
    format!("[[rule]]\nname = '{name}'\ntable = '{table}'\n{rest}\n")
}

#[test]
fn a_rule_waits_for_its_column_while_its_old_version_and_the_other_edits_run() {
    let mut rig = Rig::started(&[]);
    let users = rule("users", "shop.users", "keys = ['v2:{id}', 'nick:{nick}:id']");
    let rules = users + &rule("orders", "shop.orders", "keys = ['order:{id}']");
    let rules = rules + &rule("names", "shop.users", "keys = ['name:{id}']");
    edit(&mut rig, &rules);
    assert!(rig.daemon.log().contains(r#"added="names, orders" changed="users""#));
    let waiting = "has no column `nick`, so the rule waits, and its earlier version goes on";
    wait_until("both wait", || {
        let status = rig.daemon.cli(&["status"]);
        status.status == 0
            && [waiting, "no table shop.orders"].iter().all(|it| status.stdout.contains(it))
    });
    rig.daemon.cli(&["check"]).expect(1, &["has no column `nick`", "no table shop.orders"]);

    // The checkpoint keeps the old version, which the file no longer has.
    rig.settle();
    rig.daemon.stop().start();
    rig.redis.fill(["v2:1", "name:1", "v2:99", "user:99"]);
    rig.change(1);
    rig.expect(&["user:99", "v2:99"], &[]);
    rig.daemon
        .cli(&["explain", "--key", "user:1"])
        .expect(0, &["the earlier version of rule users", "rule_waiting"]);

    rig.redis.fill(["nick:bo:id", "order:5"]);
    rig.mysql.run(
        "USE shop; ALTER TABLE users ADD nick VARCHAR(9); UPDATE users SET nick = 'bo' WHERE id = 2;
         CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (5)",
    );
    rig.expect(&["user:99", "v2:99"], &[]);
    wait_until_in_step(&rig);
    wait_until("the old version has gone", || {
        rig.daemon.cli(&["explain", "--key", "user:1"]).status == 1
    });
}

#[test]
fn a_misspelt_table_leaves_the_rule_running_that_was_named_after_the_right_one() {
    let mut rig = Rig::new(&[]);
    let rules = "[[rule]]\ntable = 'shop.users'\nkeys = ['user:{id}']";
    rig.write_rules(rules);
    rig.daemon.start();
    edit(&mut rig, &rules.replace("users", "usres"));
    rig.daemon.wait_for_problem("rule_waiting");
    rig.change(1);
    rig.expect(&[], &[]);
    let mut first_start = rig.daemon.twin();
    assert_eq!(first_start.spawn(&["run"]).process().wait().code(), Some(1));
}

#[test]
fn a_rule_that_waits_on_the_leader_still_stops_a_rollout_and_one_that_is_behind_does_not() {
    let mut rig = Rig::new(&[]);
    rig.share_state().start();
    rig.mysql.run("ALTER TABLE shop.users CHANGE email mail VARCHAR(80)");
    rig.daemon.wait_for_problem("rule_outdated");
    rig.daemon.twin().start();

    edit(&mut rig, &USERS.replace("(email)", "(mial)"));
    rig.daemon.wait_for_problem("rule_waiting");
    rig.settle();
    let mut standby = rig.daemon.twin();
    standby.spawn(&["run"]);
    wait_until("it listens", || standby.get("/healthz").is_some());
    assert!(standby.wait_for_problem("standby_unfit")["message"].to_string().contains("`mial`"));
}

#[test]
fn a_renamed_column_is_followed_over_a_restart_until_its_name_is_taken() {
    let mut rig = Rig::started(&[]);
    rig.mysql.run("ALTER TABLE shop.users CHANGE email mail VARCHAR(80)");
    rig.settle();
    rig.daemon.stop();
    rig.redis.fill(["user:99", "user:email:a:id", "user:email:b:id", "user:email:z:id"]);
    rig.mysql.run(
        "USE shop; UPDATE users SET mail = 'a' WHERE id = 1; ALTER TABLE users CHANGE mail address VARCHAR(80);
         UPDATE users SET address = 'b' WHERE id = 2",
    );
    rig.daemon.start();
    rig.expect(&["user:99", "user:email:z:id"], &[]);
    rig.daemon.wait_for_problem("rule_outdated");
    assert!(!rig.daemon.log().contains("rule_broken"));
    rig.daemon.cli(&["purge", "users", "--dry-run"]).expect(0, &["would remove 2 keys"]);

    rig.mysql.run("ALTER TABLE shop.users ADD email VARCHAR(80)");
    rig.expect(&[], &["schema"]);
    wait_until_in_step(&rig);
}

#[test]
fn a_lookup_waits_for_its_column_and_a_cascade_is_still_sifted_meanwhile() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run(
        "USE shop; CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
         CREATE TABLE items (id INT PRIMARY KEY, order_id INT); INSERT INTO orders VALUES (1, 1), (2, 2)",
    );
    rig.daemon.start();
    let lookup = "lookup = 'SELECT shop_id FROM orders WHERE id = :order_id'";
    let items = rule(
        "items",
        "shop.items",
        &format!("{lookup}\nkeys = ['item:{{id}}', 'shop:{{shop_id}}']"),
    );
    edit(
        &mut rig,
        &(items + &rule("orders", "shop.orders", "keys = ['order:{id}', 'at:{shop_id}:{id}']")),
    );
    rig.redis.fill(["item:1", "item:99", "order:1", "order:2"]);
    rig.mysql.run("INSERT INTO shop.items VALUES (1, 2); DELETE FROM shop.users WHERE id = 1");
    rig.expect(&["item:99", "order:2"], &["cascade"]);

    rig.mysql.run("ALTER TABLE shop.orders ADD shop_id INT DEFAULT 7");
    rig.redis.fill(["shop:7", "shop:8"]);
    rig.mysql.run("INSERT INTO shop.items VALUES (2, 2)");
    rig.expect(&["item:99", "order:2", "shop:8"], &["cascade"]);
}

#[test]
fn a_new_rule_covers_the_changes_since_the_file_changed_and_no_older_ones() {
    let mut rig = Rig::started(&[]);
    let names = rule("names", "shop.users", "keys = ['name:{id}']");
    rig.change(1);
    rig.settle();
    // The stream's place is noted with each heartbeat, and a replay starts at one of those.
    holds_for(Duration::from_millis(1500), "nothing is replayed", || {
        rig.daemon.metric("binsweep_replays_total", &[]) == 0.0
    });
    rig.daemon.process().signal("HUP");
    wait_until("the file is seen unchanged", || {
        rig.daemon.log().contains("the rules have not changed")
    });
    rig.write_rules(&format!("{USERS}{names}oops"));
    rig.daemon.wait_for_problem("reload_failed");
    rig.change(2);
    rig.settle();
    rig.redis.fill(["name:1", "name:2", "name:3", "user:2"]);
    edit(&mut rig, &format!("{USERS}{names}"));
    rig.wait_until_deleted("name:2");
    rig.expect(&["name:1", "name:3", "user:2"], &[]);
}

#[test]
fn an_instance_with_a_newer_file_covers_what_the_old_leader_has_passed() {
    let mut rig = Rig::new(&[]);
    let mut standby = rig.share_state().start().twin();
    let rules = USERS.to_owned() + &rule("names", "shop.users", "keys = ['name:{id}']");
    standby.write("binsweep.toml", rig::file(&rig.mysql.url(), &rig.redis.url(), &rules));
    standby.start();
    rig.redis.fill(["name:1", "name:2"]);
    rig.change(1);
    rig.expect(&["name:1", "name:2"], &[]);
    rig.daemon.stop();
    rig.wait_until_deleted("name:1");
    assert!(rig.redis.has("name:2"));
}

#[test]
fn a_rule_that_is_enabled_again_covers_all_that_it_missed_even_over_a_restart() {
    let mut rig = Rig::started(&[]);
    edit(&mut rig, &format!("{USERS}enabled = false"));
    assert!(rig.daemon.log().contains(r#"disabled="users" running=0"#));
    rig.daemon.cli(&["check"]).expect(0, &["rule users: it is disabled"]);
    rig.daemon.cli(&["purge", "users"]).expect(2, &["is disabled"]);
    rig.redis.fill(["user:2"]);
    rig.change(1);
    rig.expect(&["user:1", "user:2"], &[]);

    rig.daemon.stop();
    rig.write_rules(USERS);
    rig.daemon.start();
    rig.wait_until_deleted("user:1");
    rig.expect(&["user:2"], &[]);
}

#[test]
fn a_cache_has_several_prefixes_during_a_version_bump() {
    let mut rig = Rig::new(&[]);
    rig.daemon.set("cache.main.prefixes", ":1:").start_and_find_caches().stop();
    let keys = [":1:user:1", ":2:user:1", ":3:user:1", ":1:user:2", ":2:user:2"];
    rig.redis.fill(keys);
    rig.mysql.run("UPDATE shop.users SET name = 'x' WHERE id = 1");
    rig.daemon.set("cache.main.prefixes", ":1:,:2:").start_and_find_caches();
    rig.expect(&keys[2..], &[]);
    rig.daemon
        .cli(&["purge", "users", "--dry-run"])
        .expect(0, &["main: would remove 1", "main[:2:]: would remove 1"]);
    let audit = rig.daemon.cli(&["audit", "--json"]).json();
    let uncovered =
        audit["shapes"].as_array().unwrap().iter().filter(|it| it["state"] != "covered");
    assert!(uncovered.into_iter().all(|it| it["example"] == ":3:user:1"), "{audit}");

    rig.daemon.stop().set("cache.main.prefixes", ":2:").start_and_find_caches();
    rig.redis.fill(keys);
    rig.mysql.run("UPDATE shop.users SET name = 'x' WHERE id = 2");
    rig.expect(&keys[..4], &[]);
    assert_eq!(rig.daemon.cache_replays(), 0.0);
}

#[test]
fn a_template_that_moves_to_a_waiting_rule_is_still_made_and_purged() {
    let mut rig = Rig::started(&[]);
    rig.mysql.run("ALTER TABLE shop.users ADD age INT");
    let users =
        rule("users", "shop.users", "keys = ['user:{id}', 'age:{age}']\nignore_columns = ['name']");
    edit(&mut rig, &(users + &rule("mails", "shop.users", "keys = ['user:email:{mail}:id']")));
    rig.daemon.wait_for_problem("rule_waiting");
    rig.redis.fill(["user:email:a:id", "user:email:z:id", "age:5", "user:99"]);
    rig.mysql.run("UPDATE shop.users SET email = 'a' WHERE id = 1");
    rig.expect(&["age:5", "user:99", "user:email:z:id"], &[]);
    rig.daemon.cli(&["purge", "users", "--dry-run"]).expect(0, &["would remove 3 keys"]);

    // A stand-in answers for none of the columns that the new rules have had.
    rig.mysql.run("ALTER TABLE shop.users DROP age");
    rig.expect(&["user:99", "user:email:z:id"], &["column"]);
}

#[test]
fn a_rule_whose_ignored_column_is_dropped_is_outdated_and_does_not_wait() {
    let mut rig = Rig::new(&[]);
    rig.write_rules(&format!("{USERS}ignore_columns = ['name']"));
    rig.daemon.start();
    rig.mysql.run("ALTER TABLE shop.users DROP name");
    rig.daemon.wait_for_problem("rule_outdated");
    assert!(!rig.daemon.problems().contains("rule_waiting"));
    rig.expect(&[], &[]);
}

#[test]
fn a_file_that_needed_a_restart_is_covered_from_when_it_was_first_refused() {
    let mut rig = Rig::started(&[]);
    let file = format!(
        "prefixes = ['', 'v2:']\n{USERS}{}",
        rule("names", "shop.users", "keys = ['name:{id}']")
    );
    rig.write_rules(&file);
    rig.daemon.wait_for_problem("reload_failed");
    rig.redis.fill(["name:1", "name:9"]);
    rig.change(1);
    rig.settle();
    // This is longer than any margin that a replay adds.
    holds_for(Duration::from_secs(3), "the refused rule does not run", || rig.redis.has("name:1"));
    rig.daemon.stop();
    // A new pod's file is new, too.
    rig.write_rules(&file);
    rig.daemon.start();
    rig.wait_until_deleted("name:1");
    rig.expect(&["name:9"], &[]);
}

#[test]
fn a_cascade_is_not_lost_when_its_column_is_renamed_before_it_is_read() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run(
        "USE shop; CREATE TABLE orders (id INT PRIMARY KEY, total INT, user_id INT,
             CONSTRAINT buyer FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE SET NULL);
         INSERT INTO orders VALUES (1, 0, 1)",
    );
    rig.write_rules(&rule(
        "orders",
        "shop.orders",
        "columns = ['total']\nkeys = ['order:{id}', 'of:{user_id}']",
    ));
    rig.daemon.start().stop();
    rig.redis.fill(["order:1", "of:1"]);
    rig.mysql.run(
        "USE shop; DELETE FROM users WHERE id = 1; ALTER TABLE orders CHANGE user_id buyer_id INT",
    );
    rig.daemon.start();
    rig.settle();
    assert_eq!(rig.redis.len(), 0);
}
