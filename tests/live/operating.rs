//! What an operator sees: commands, exit statuses, endpoints, logs and the checkpoint file.

use std::fs;
use std::time::{Duration, Instant};

use crate::rig::{self, Rig, USERS, numbers};
use crate::support::daemon::Daemon;
use crate::support::process::Port;
use crate::support::redis::Redis;
use crate::support::wait_until;

const SMALLEST: &str = r#"
[source]
url = "mysql://binsweep:secret@127.0.0.1:3306"

[cache.main]
url = "redis://127.0.0.1:6379"

[[rule]]
table = "shop.users"
keys = ["user:{id}", "user:email:{lower(email)}"]
"#;

#[test]
fn a_mistake_in_the_file_exits_2_and_a_failed_example_exits_1() {
    Daemon::new(SMALLEST).cli(&["check", "--offline"]).expect(0, &["it is valid"]);
    Daemon::new(SMALLEST)
        .cli(&["check", "--offline", "-c", "other.toml"])
        .expect(2, &["other.toml", "--config"]);
    Daemon::new(SMALLEST).cli(&["sweep"]).expect(2, &[]);

    let misspelt = Daemon::new(&SMALLEST.replace("keys =", "kyes ="));
    misspelt.cli(&["run"]).expect(2, &["binsweep.toml:10", "rule[0].kyes", "`keys`"]);
    assert_eq!(misspelt.cli(&["check", "--offline", "--json"]).expect(2, &[]).json()["ok"], false);

    let example =
        Daemon::new(&format!("{SMALLEST}[[rule.example]]\nrow = {{ id = 7 }}\nkeys = ['user:8']"));
    let report =
        example.cli(&["check", "--offline", "--json"]).expect(1, &["user:8", "user:7"]).json();
    assert_eq!(report["findings"][1]["severity"], "error");
}

#[test]
fn the_sample_configuration_is_valid() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/config/binsweep.toml");
    Daemon::new("")
        .cli(&["check", "--offline", "--config", sample])
        .expect(0, &["its examples hold"]);
}

#[test]
fn lag_is_counted_for_each_row_from_its_own_commit() {
    let mut rig = Rig::new(&[]);
    rig.write_rules(&format!("{USERS}bump = ['users:generation']"));
    rig.daemon.start().stop();
    // Both commits come in one batch, and the first is much the older.
    let earlier = Instant::now();
    rig.change(1);
    std::thread::sleep(Duration::from_secs(3));
    let later = Instant::now();
    rig.mysql
        .run(&format!("INSERT INTO shop.users (id, email) SELECT n + 10, n FROM {}", numbers(2)));
    rig.daemon.start();
    rig.settle();
    let lag = |part: &str, pass| {
        rig.daemon.metric(&format!("binsweep_invalidation_lag_seconds_{part}"), &[pass])
    };
    assert_eq!([lag("count", "first"), lag("count", "second")], [101.0; 2]);
    // Each row is allowed half a second for the error in the source's clock.
    let most = earlier.elapsed() + 100 * later.elapsed() + 101 * Duration::from_millis(500);
    assert!(lag("sum", "first") < most.as_secs_f64(), "{} s in all", lag("sum", "first"));
}

#[test]
fn the_metrics_count_what_happened_and_the_docs_list_each_one() {
    let (mut rig, _replica) = Rig::with_replica(&[]);
    rig.daemon.set("log.format", "json").start();
    rig.change(1);
    rig.mysql.run("UPDATE shop.users SET email = 'private@example.com' WHERE id = 2");
    rig.settle();
    let metric =
        |name: &str, labels: &[&str]| rig.daemon.metric(&format!("binsweep_{name}"), labels);
    assert_eq!(metric("rows_total", &["rule=\"users\""]), 2.0);
    assert_eq!(
        [
            metric("deletes_total", &["first", "cache=\"main\""]),
            metric("deletes_total", &["second"])
        ],
        [3.0, 3.0]
    );
    assert_eq!(
        [metric("deletes_found_total", &["first"]), metric("deletes_found_total", &["second"])],
        [1.0, 0.0]
    );
    assert!(
        metric("invalidation_lag_seconds_sum", &["second"])
            > metric("invalidation_lag_seconds_sum", &["first"])
    );
    assert_eq!(["source_up", "leader", "cache_up"].map(|name| metric(name, &[])), [1.0; 3]);
    assert_eq!(
        ["marks", "store_unsure", "owed_bytes", "replica_left_out"].map(|name| metric(name, &[])),
        [0.0; 4]
    );
    wait_until("nothing trails", || {
        metric("oldest_owed_seconds", &[]) + metric("checkpoint_age_seconds", &[]) == 0.0
    });

    let (text, docs) =
        (rig.daemon.get("/metrics").unwrap().1, include_str!("../../docs/metrics.md"));
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(docs.contains(&format!("`{name}")), "{name} is not in docs/metrics.md");
    }
    let log = rig.daemon.stop().log();
    assert!(
        log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()),
        "{log}"
    );
    assert!(log.contains("there is no checkpoint") && !(log + &text).contains("private@"));
}

#[test]
fn sigterm_saves_the_checkpoint_even_while_a_cache_hangs() {
    let mut rig = Rig::started(&[]);
    rig.change(1);
    wait_until("it is deleted twice", || {
        rig.daemon.metric("binsweep_deletes_total", &["second"]) == 1.0
    });
    rig.redis.fill(["user:1", "user:2"]);
    rig.redis.server.signal("STOP");
    rig.mysql.run("UPDATE shop.users SET name = 'new' WHERE id = 2");
    rig.daemon.wait_until_read(&rig.mysql);
    rig.daemon.stop();
    rig.redis.server.signal("CONT");
    rig.redis.fill(["user:2"]);
    rig.daemon.start();
    rig.expect(&["user:1"], &[]);
}

#[test]
fn the_checkpoint_file_is_locked_and_damage_is_never_a_fresh_start() {
    let mut rig = Rig::started(&[]);
    let mut second = rig::daemon(&rig.mysql.url(), &rig.redis, rig::USERS);
    let path = rig.daemon.path("binsweep.state");
    second.set("state.file", path.display()).cli(&["run"]).expect(1, &["another binsweep"]);
    rig.daemon.stop();

    let sound = fs::read_to_string(&path).unwrap();
    for damaged in [
        "",
        &sound[..sound.len() / 2],
        &sound.replace("\"offset\": ", "\"offset\": 1"),
        &sound.replace("\"version\": 2", "\"version\": 3"),
    ] {
        fs::write(&path, damaged).unwrap();
        rig.daemon.cli(&["run"]).expect(1, &["binsweep.state", "fix:"]);
        rig.daemon.cli(&["check"]).expect(1, &["binsweep.state"]);
        assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
    }
}

#[test]
fn deletes_go_on_while_the_checkpoint_cannot_be_written() {
    let rig = Rig::started(&[]);
    fs::create_dir(rig.daemon.path("binsweep.state.new")).unwrap();
    rig.change(1);
    rig.wait_until_deleted("user:1");
    wait_until("the failure shows", || {
        rig.daemon.metric("binsweep_checkpoint_errors_total", &[]) > 0.0
            && rig.daemon.metric("binsweep_checkpoint_age_seconds", &[]) > 0.0
    });
    fs::remove_dir(rig.daemon.path("binsweep.state.new")).unwrap();
    rig.settle();
}

#[test]
fn a_dry_run_prints_its_deletes_and_touches_no_cache_and_no_state() {
    let mut rig = Rig::new(&[]);
    rig.daemon.spawn(&["run", "--dry-run"]).wait_ready();
    rig.change(1);
    rig.mysql.run("TRUNCATE shop.users");
    rig.expect(&["user:1"], &["truncate"]);
    let log = rig.daemon.stop().log();
    for line in [
        "main: first delete user:1 (rule users)",
        "main: second delete user:1",
        "main: purge rule users",
    ] {
        assert!(log.contains(line), "{log}");
    }
    assert_eq!(
        fs::read_dir(rig.daemon.dir.path()).unwrap().count(),
        2,
        "more than the configuration and the log"
    );
}

#[test]
fn without_its_source_the_daemon_is_healthy_unready_and_unsure() {
    let (nobody, redis) = (Port::reserve(), Redis::start());
    let mut daemon =
        rig::daemon(&format!("mysql://root:secret@{}", nobody.address()), &redis, rig::USERS);
    daemon.cli(&["check"]).expect(1, &["can be reached"]);
    daemon.spawn(&["run"]);
    wait_until("it is healthy", || daemon.get("/healthz").is_some_and(|(status, _)| status == 200));
    assert_eq!(daemon.get("/readyz").unwrap().0, 503);
    assert!(daemon.is_marked("user:1"));
    assert!(!daemon.status().to_string().contains("secret"));
    daemon.stop();
}

#[test]
fn check_finds_a_cache_that_would_not_take_deletes() {
    let rig = Rig::new(&[]);
    rig.redis.refuse_deletes(true);
    rig.daemon.cli(&["check"]).expect(1, &["+unlink"]);
    rig.redis.refuse_deletes(false);
    let nobody = Port::reserve();
    rig.redis.command::<()>(&["REPLICAOF", "127.0.0.1", &nobody.number.to_string()]);
    rig.daemon.cli(&["check"]).expect(1, &["it is a replica"]);
}

#[test]
fn a_cache_that_is_down_does_not_hold_up_another_and_each_has_its_prefix() {
    let (mut rig, other) = (Rig::new(&[]), Redis::start());
    rig.daemon = rig::daemon(
        &rig.mysql.url(),
        &rig.redis,
        &format!("{}caches = ['main', 'other']", rig::USERS),
    );
    rig.daemon
        .set("cache.other.url", format!("{}/3", other.url()))
        .set("cache.other.prefix", "v2:")
        .start()
        .wait_until_sure();
    let mut database = other.connection();
    redis::pipe()
        .cmd("SELECT")
        .arg(3)
        .cmd("MSET")
        .arg(&["v2:user:1", "x", "user:1", "x"])
        .exec(&mut database)
        .unwrap();
    other.server.signal("STOP");
    rig.change(1);
    wait_until("the healthy cache has both deletes", || {
        rig.daemon.metric("binsweep_deletes_total", &["main", "second"]) == 1.0
    });
    assert!(rig.daemon.is_marked("v2:user:1"));

    other.server.signal("CONT");
    rig.expect(&[], &[]);
    assert_eq!(crate::support::redis::keys_of(&mut database), [b"user:1"]);
}

#[test]
fn keys_that_an_acl_forbids_stay_owed_and_block_no_others() {
    let mut rig = Rig::new(&[]);
    let orders = "[[rule]]\nname = 'orders'\ntable = 'shop.orders'\nkeys = ['order:{id}']";
    rig.mysql.run("CREATE TABLE shop.orders (id INT)");
    rig.redis.command::<()>(&["ACL", "SETUSER", "narrow", "on", ">secret", "+@all", "~user:*"]);
    rig.daemon = rig::daemon(&rig.mysql.url(), &rig.redis, &format!("{}{orders}", rig::USERS));
    rig.daemon.set("cache.main.username", "narrow").set("cache.main.password", "secret");
    rig.daemon.cli(&["check"]).expect(1, &["~order:*"]);

    rig.daemon.start();
    rig.redis.fill(["order:1"]);
    rig.mysql.run("INSERT INTO shop.orders VALUES (1)");
    wait_until("both deletes are forbidden", || {
        rig.daemon.metric("binsweep_action_errors_total", &["forbidden"]) >= 2.0
    });
    rig.change(1);
    wait_until("the other rule goes on", || {
        rig.daemon.metric("binsweep_deletes_total", &["users", "second"]) >= 1.0
    });
    assert!(rig.daemon.metric("binsweep_oldest_owed_seconds", &["second"]) > 0.0);

    rig.redis.command::<()>(&["ACL", "SETUSER", "narrow", "~order:*"]);
    rig.expect(&[], &[]);
}
