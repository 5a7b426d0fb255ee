//! Standbys, and groups of sources as deployments of their own.

use super::{Shards, wait_for_problem};
use crate::rig::{self, USERS};
use crate::support::daemon::Daemon;
use crate::support::mysql::Mysql;
use crate::support::wait_until;
use crate::support::writer::Writer;

fn followed(daemon: &Daemon) -> Vec<String> {
    let up = daemon.series("binsweep_source_up").into_iter().filter(|(_, up)| *up == 1.0);
    up.map(|(labels, _)| labels.split('"').nth(1).unwrap().into()).collect()
}

#[test]
fn a_rollout_from_one_source_to_two_and_a_crash_leave_no_stale_key() {
    let shards = Shards::start();
    let mut old = rig::daemon(&shards.us.url(), &shards.redis, USERS);
    shards.share_state(&mut old).start();
    shards.redis.fill(Writer::keys());
    let writer = Writer::start(&shards.us.server.port);

    let mut new = shards.daemon();
    assert!(!shards.share_state(&mut new).start().leads());
    writer.wait_for_more();
    old.stop();
    wait_until("the new one follows both", || followed(&new) == ["eu", "us"]);
    wait_until("eu has a checkpoint", || {
        new.status()["sources"][0]["checkpoint"]["position"].is_object()
    });

    let mut standby = new.twin();
    assert!(!standby.start().leads());
    new.kill();
    shards.change(1);
    shards.wait_until_deleted(1);
    writer.expect_fresh(&shards.us, true, || shards.redis.keys());
    standby.wait_until_sure();
    assert_eq!(standby.status()["lease_held"], true);
}

#[test]
fn each_group_has_its_own_leader_and_store_and_a_source_moves_with_its_checkpoint() {
    let [eu, us, asia] = Mysql::start_several(&[]);
    let shards = Shards::on(eu, us);
    asia.run(rig::SHOP);
    let file = shards.file(&(shards.both() + &super::section("asia", &asia)), USERS);
    let [mut east, mut west] = ["east", "west"].map(|group| {
        let mut daemon = Daemon::new(&file);
        shards.share_state(&mut daemon).set("group", group).set("second_delete.delay", "1s");
        daemon.set("sources.asia.group", "east").set("sources.eu.group", "west");
        daemon.set("sources.us.group", "east").start().wait_until_sure();
        daemon
    });
    assert_eq!([followed(&east), followed(&west)], [&["asia", "us"][..], &["eu"]]);
    shards.change(11);
    wait_until("the key is marked in its own group's store", || east.is_marked("user:11"));
    assert!(!west.is_marked("user:11"));

    shards.redis.fill(Writer::keys());
    let writer = Writer::start(&shards.us.server.port);
    west.stop().set("sources.us.group", "west").spawn(&["run"]);
    wait_until("it listens", || west.get("/healthz").is_some());
    wait_for_problem(&west, "source_down", &["us"], "still follows it");
    assert!(west.is_marked("any-key"));
    writer.wait_for_more();
    east.stop().set("sources.us.group", "west").start();
    west.wait_ready().wait_until_sure();
    writer.expect_fresh(&shards.us, true, || shards.redis.keys());
    assert_eq!([followed(&east), followed(&west)], [&["asia"][..], &["eu", "us"]]);

    // A command reaches each source's leader, whichever group that is of.
    let purge = east.cli(&["purge", "users"]);
    assert_eq!(purge.expect(0, &["[asia] main", "[eu] main", "[us] main"]).stderr, "");
    assert_eq!(shards.redis.len(), 0);

    east.stop();
    assert_eq!(west.wait_for_problem("source_unfollowed")["subject"], "source asia");
}
