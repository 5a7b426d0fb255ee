//! A source goes on from the checkpoint that it had under another name, or in another deployment.

use std::fs;

use super::{Shards, section, wait_for_problem};
use crate::rig::{self, USERS};
use crate::support::proxy::Proxy;
use crate::support::wait_until;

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
    let check = restart(&(section("eu", &shards.eu) + &america), &[2, 11]);
    assert!(check.contains("as binsweep.state@us has it"), "{check}");

    // The checkpoint of `us` has been taken over, so a new source on its server does not go back to it.
    let check = restart(&(section("eu", &shards.eu) + &america + &new), &[]);
    assert!(check.contains("[new]: there is none yet"), "{check}");

    fs::remove_file(daemon.path("binsweep.state")).unwrap();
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
