//! What one source's trouble means for the others, and for readers.

use std::time::Duration;

use super::{Shards, section, wait_for_problem};
use crate::rig::USERS;
use crate::support::daemon::Daemon;
use crate::support::memcached::Wire;
use crate::support::mysql::Mysql;
use crate::support::rabbitmq::Rabbitmq;
use crate::support::{holds_for, wait_until};

#[test]
fn a_source_that_is_behind_or_down_holds_up_no_other() {
    let [eu, us, replica] = Mysql::start_several(&[]);
    replica.follow(&us);
    let mut shards = Shards::on(eu, us);
    replica.catch_up_with(&shards.us);
    let mut daemon = shards.daemon();
    daemon.set("sources.us.replicas", replica.url()).start().wait_until_sure();

    // The gate of `us` stays shut, while a later change on `eu` goes all the way.
    replica.replication("STOP REPLICA SQL_THREAD");
    shards.change(11);
    shards.wait_until_deleted(11);
    shards.redis.fill(["user:11"]);
    shards.change(1);
    let lags = |source: &str| {
        let labels = [&*format!("source=\"{source}\""), "second"];
        daemon.metric("binsweep_invalidation_lag_seconds_count", &labels)
    };
    wait_until("the change on eu is settled", || lags("eu") == 1.0 && !daemon.is_marked("user:1"));
    assert!(daemon.is_marked("user:11") && shards.redis.has("user:11") && lags("us") == 0.0);
    wait_for_problem(&daemon, "replica_stopped", &["us"], "");
    let waits = |source| daemon.metric("binsweep_gate_wait_seconds", &[source]);
    assert!(waits("source=\"us\"") > 0.0 && waits("source=\"eu\"") == 0.0);

    // A new process has lost that mark, and cannot know which keys `us` owes.
    daemon.stop();
    shards.us.server.shut_down();
    shards.change(2);
    daemon.start();
    shards.wait_until_deleted(2);
    wait_for_problem(&daemon, "store_unsure", &["us"], "every key reads as marked");
    wait_for_problem(&daemon, "source_down", &["us"], "not being read");
    assert!(daemon.is_marked("user:11"));
    let up = [("{source=\"eu\"}".into(), 1.0), ("{source=\"us\"}".into(), 0.0)];
    assert_eq!(daemon.series("binsweep_source_up"), up);
    let stale = |source| daemon.metric("binsweep_source_problems", &[source, "stale"]);
    assert!(stale("\"eu\"") == 0.0 && stale("\"us\"") > 0.0);
    daemon
        .cli(&["status"])
        .expect(1, &["[eu] 127.0.0.1", "[us] 127.0.0.1", " [us]: the binlog is not"]);
    assert!(
        !daemon.cli(&["status", "--source", "eu"]).expect(0, &["[eu]"]).stdout.contains("[us]")
    );
    let page = daemon.get("/").unwrap().1;
    let rows =
        ["<td>eu</td><td class=\"fine\">up", "<td>us</td><td class=\"bad\">down", "Replica of us"];
    assert!(rows.iter().all(|row| page.contains(row)), "{page}");
    assert!(daemon.log().contains("following{source=\"us\"}"));

    shards.us.start_again();
    replica.replication("STOP REPLICA; START REPLICA");
    shards.expect_only(&daemon, &[]);
}

#[test]
fn a_filter_answers_only_with_every_sources_part_and_a_reload_waits_for_no_source() {
    let mut shards = Shards::start();
    let bloom =
        |name| format!("[[bloom]]\nname = '{name}'\ntable = 'shop.users'\nvalue = '{{id}}'\n");
    let rules = format!("{USERS}{}{}sources = 'eu'\n", bloom("all"), bloom("eu"));
    let mut daemon = Daemon::new(&shards.file(&shards.both(), &rules));
    daemon.start();
    let absent = |filter: &str, id: u32| daemon.store_has(&format!("absent:{filter}:{id}"));
    wait_until("both filters answer", || absent("all", 99) && absent("eu", 11));
    assert!(!absent("all", 1) && !absent("all", 11) && !absent("eu", 1));

    shards.us.server.shut_down();
    wait_until("the filter that needs us is silent", || !absent("all", 99));
    let rules = rules.replace("user:{id}", "new:{id}") + &bloom("new");
    daemon.write("binsweep.toml", shards.file(&shards.both(), &rules));
    wait_until("eu has built its part", || daemon.metric("binsweep_bloom_ready", &["new"]) == 1.0);
    let refusal = daemon.wait_for_problem("reload_failed");
    assert!(refusal["message"].as_str().unwrap().contains("on [us]: source"), "{refusal}");
    wait_until("eu's own filter answers", || absent("eu", 99));
    holds_for(Duration::from_millis(500), "half a filter is silent", || !absent("new", 11));
    shards.redis.fill(["new:1", "new:11"]);
    shards.change(1);
    wait_until("eu runs the new rule", || !shards.redis.has("new:1"));

    // It is changed before `us` has the rule.
    shards.us.start_again();
    shards.change(11);
    wait_until("us has caught up", || !shards.redis.has("new:11") && absent("new", 99));
    assert!(!absent("new", 11));

    daemon.write("binsweep.toml", shards.file(&section("eu", &shards.eu), &rules));
    wait_until("a restart is asked for", || {
        daemon.status()["reload_error"].to_string().contains("other sources")
    });
}

#[test]
fn a_source_that_may_not_start_is_tried_again_and_each_parks_in_its_own_queues() {
    let (shards, broker) = (Shards::start(), Rabbitmq::start());
    shards.us.run("RENAME TABLE shop.users TO shop.later");
    let mut daemon = shards.daemon();
    daemon.set("rabbitmq.url", broker.url()).spawn(&["run"]);
    wait_until("it listens", || daemon.get("/healthz").is_some());
    wait_for_problem(&daemon, "source_down", &["us"], "shop.users");
    wait_until("eu is followed", || daemon.path("binsweep.state@eu").exists());
    shards.change(1);
    shards.wait_until_deleted(1);
    assert_eq!(daemon.get("/readyz").unwrap().0, 503);

    shards.us.run("RENAME TABLE shop.later TO shop.users");
    daemon.wait_ready();
    wait_until("both have the broker", || daemon.metric("binsweep_broker_up", &[]) == 2.0);
    shards.redis.refuse_deletes(true);
    [2, 12].into_iter().for_each(|id| shards.change(id));
    wait_until("both have parked", || {
        daemon.series("binsweep_parked_total").iter().all(|it| it.1 > 0.0)
    });
    wait_for_problem(&daemon, "cache_down", &["eu", "us"], "");
    shards.redis.refuse_deletes(false);
    shards.expect_only(&daemon, &[]);
    assert_eq!(daemon.metric("binsweep_dead_letters", &[]), 0.0);
}

#[test]
fn a_void_claim_gets_its_last_delete_while_another_source_has_never_answered() {
    let mut shards = Shards::start();
    shards.us.server.shut_down();
    let mut daemon = shards.daemon();
    daemon.spawn(&["run"]);
    wait_until("eu is followed", || daemon.path("binsweep.state@eu").exists());
    let mut store = Wire::connect(&daemon.store.address());
    let keys = Vec::from_iter((100..120).map(|id| format!("user:{id}")));
    for (key, id) in keys.iter().zip(100..) {
        assert_eq!(store.ask(&format!("ms binsweep:claim:{key} 1 ME T5|1|")), "HD|");
        shards.eu.run(&format!("INSERT INTO shop.users (id) VALUES ({id})"));
        // So that they end at different ticks.
        std::thread::sleep(Duration::from_millis(70));
    }
    wait_until("both deletes are done", || {
        daemon.metric("binsweep_deletes_total", &["second"]) >= 20.0
    });
    shards.redis.fill(&keys);
    wait_until("the last deletes are done", || shards.redis.len() == 0);
}
