//! The commands cover every source, or those that `--source` names.

use std::time::{Duration, Instant};

use super::{Shards, wait_for_problem};
use crate::rig::{USERS, set};
use crate::support::daemon::Daemon;
use crate::support::{holds_for, wait_until};

#[test]
fn check_and_grants_name_the_sources_that_each_line_is_about() {
    let shards = Shards::start();
    shards.us.run("CREATE DATABASE tax; CREATE TABLE tax.rates (id INT PRIMARY KEY)");
    let tax = "[[rule]]\ntable = 'tax.rates'\nkeys = ['rate:{id}']\n";
    let daemon = Daemon::new(&shards.file(&shards.both(), &format!("{USERS}{tax}")));
    let check = daemon.cli(&["check"]);
    check.expect(
        1,
        &["sources: 2, rules: 2", "error    rule tax.rates [eu]:", "checkpoint [eu, us]:"],
    );
    assert_eq!(check.stdout.matches("it takes deletes").count(), 1);
    daemon.cli(&["check", "--source", "us"]).expect(0, &["sources: 1"]);
    daemon.cli(&["check", "--source", "usa"]).expect(2, &["name one of: eu, us"]);
    daemon.cli(&["run", "--source", "us"]).expect(2, &["BINSWEEP__GROUP"]);
    daemon.cli(&["grants"]).expect(0, &["on the primary of eu, us, after"]);

    daemon.write(
        "binsweep.toml",
        shards.file(&shards.both(), &format!("{USERS}{tax}sources = 'us'")),
    );
    daemon.cli(&["check"]).expect(0, &[]);
    let grants = daemon.cli(&["grants", "--json"]).json();
    let has_tax =
        ["eu", "us"].map(|it| grants["sources"][it]["statements"].to_string().contains("`tax`"));
    assert_eq!(has_tax, [false, true]);
}

#[test]
fn explain_and_a_dry_run_of_a_purge_answer_for_each_source() {
    let shards = Shards::start();
    shards.us.run("CREATE DATABASE abroad; RENAME TABLE shop.users TO abroad.users");
    shards.us.run("CREATE TABLE abroad.rates (id INT PRIMARY KEY)");
    let (eu, us) = (shards.eu.url(), shards.us.url());
    let sources = format!("[sources.eu]\nurl = '{eu}/shop'\n[sources.us]\nurl = '{us}/abroad'\n");
    let rules = "[[rule]]\ntable = 'users'\nkeys = ['{@schema}:user:{id}']\n\
                 [[rule]]\nsources = 'us'\ntable = 'rates'\nkeys = ['rate:{id}']";
    let daemon = Daemon::new(&shards.file(&sources, rules));
    daemon.cli(&["explain", "users", "id=7"]).expect(0, &["shop:user:7", "abroad:user:7"]);
    for table in ["rates", "abroad.rates"] {
        let answer = daemon.cli(&["explain", table, "id=7"]);
        assert!(!answer.expect(0, &["[us] rule rates", "rate:7"]).stdout.contains("[eu]"));
    }
    daemon.cli(&["explain", "shop.carts", "id=7"]).expect(1, &["no rule covers"]);
    daemon.cli(&["explain", "carts", "id=7"]).expect(2, &["does not name one table"]);

    shards.redis.fill(["shop:user:1", "abroad:user:11", "abroad:user:12"]);
    let counts = ["[eu] main: would remove 1 keys", "[us] main: would remove 2 keys"];
    daemon.cli(&["purge", "users", "--dry-run"]).expect(0, &counts);
}

#[test]
fn a_purge_takes_every_sources_keys_and_a_replay_only_those_that_changed() {
    let shards = Shards::start();
    let alert = "[[rule]]\nname = 'names'\ntable = 'shop.users'\nkeys = ['name:{id}']\non_unknown = 'alert'";
    let mut daemon = Daemon::new(&shards.file(&shards.both(), &format!("{USERS}{alert}")));
    let cached = ["user:1", "user:11", "user:99", "other"];
    shards.redis.fill(cached);
    let preview = daemon.cli(&["purge", "users", "--dry-run"]);
    assert_eq!(preview.expect(0, &[]).stdout.matches("would remove 3 keys").count(), 1);

    daemon.start();
    // The replay must not reach back to when the tables were made.
    holds_for(Duration::from_secs(3), "nothing is deleted", || shards.redis.len() == cached.len());
    let before_changes = Instant::now();
    [2, 12].into_iter().for_each(|id| shards.change(id));
    shards.expect_only(&daemon, &cached);
    daemon.cli(&["explain", "--key", "user:12"]).expect(0, &["UPDATE on shop.users"]);
    shards.redis.fill(["user:2", "user:12"]);
    let since = format!("{}ms", before_changes.elapsed().as_millis() + 500);
    let replay = daemon
        .cli(&["replay", "--since", &since, "--source", "us", "--json"])
        .expect(0, &[])
        .json();
    assert!(replay["sources"]["us"]["complete"] == true && replay["sources"]["eu"].is_null());
    assert!(shards.redis.has("user:2") && !shards.redis.has("user:12"));

    // A key does not tell whose row it is for, so the keys of `us` go too.
    shards.eu.run("TRUNCATE shop.users");
    wait_until("the rule is purged", || shards.redis.keys() == set(["other"]));
    shards.us.run("TRUNCATE shop.users");
    wait_for_problem(&daemon, "rule_may_be_stale", &["eu", "us"], "");
    wait_until("both have saved it", || {
        let read = |name| std::fs::read_to_string(daemon.path(name)).unwrap();
        ["binsweep.state@eu", "binsweep.state@us"]
            .map(read)
            .iter()
            .all(|it| it.contains("rule names"))
    });
    daemon.cli(&["dismiss", "rule_may_be_stale", "rule names", "--source", "eu"]).expect(0, &[]);
    assert_eq!(daemon.wait_for_problem("rule_may_be_stale")["sources"], serde_json::json!(["us"]));
    shards.redis.fill(["name:1", "name:11"]);
    daemon.cli(&["purge", "names"]).expect(0, &["[eu] main: removed", "[us] main: removed"]);
    assert!(
        shards.redis.keys() == set(["other"]) && !daemon.problems().contains("rule_may_be_stale")
    );
}
