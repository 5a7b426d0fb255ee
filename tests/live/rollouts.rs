//! Which standbys become ready, and so let a rollout go on.

use std::time::Duration;

use crate::rig::{self, Rig, USERS};
use crate::support::daemon::Daemon;
use crate::support::rabbitmq::Rabbitmq;
use crate::support::{holds_for, wait_until};

fn is_ready(daemon: &Daemon) -> bool {
    daemon.get("/readyz").is_some_and(|(status, _)| status == 200)
}

#[track_caller]
fn expect_unfit(standby: &mut Daemon, subject: &str) {
    standby.spawn(&["run"]);
    wait_until("it listens", || standby.get("/healthz").is_some());
    let problem = standby.wait_for_problem("standby_unfit");
    assert!(problem["subject"].as_str().unwrap().starts_with(subject), "{problem}");
    holds_for(Duration::from_millis(500), "it is not ready", || !is_ready(standby));
}

#[test]
fn a_misspelt_table_keeps_a_standby_unready_until_there_is_no_leader() {
    let mut rig = Rig::new(&[]);
    let mut standby = rig.share_state().start().twin();
    standby.write(
        "binsweep.toml",
        rig::file(&rig.mysql.url(), &rig.redis.url(), &USERS.replace("shop.users", "shop.usres")),
    );
    expect_unfit(&mut standby, "rule users");

    // One that is fit goes first.
    let mut fit = rig.daemon.twin();
    fit.start();
    rig.daemon.stop();
    wait_until("it leads", || fit.leads());
    assert!(!is_ready(&standby));
    fit.stop();
    standby.wait_ready().wait_for_problem("rule_waiting");
    standby.cli(&["status"]).expect(0, &["usres", "its earlier version goes on"]);

    // Its correction stops nothing, and neither does a rule that is broken on the leader too.
    rig.daemon.start();
    standby.stop();
    wait_until("it leads", || rig.daemon.leads());
    rig.settle();
    rig.mysql.run("DROP TABLE shop.users");
    rig.daemon.wait_for_problem("rule_broken");
    rig.daemon.twin().start();
}

#[test]
fn a_wrong_login_keeps_a_standby_unready_and_a_server_that_is_down_does_not() {
    let ((mut rig, mut replica), mut broker) = (Rig::with_replica(&[]), Rabbitmq::start());
    rig.redis.run("ACL SETUSER sweeper on >right ~* +@all");
    rig.daemon.set("rabbitmq.url", broker.url()).set("cache.main.username", "sweeper");
    rig.daemon.set("cache.main.password", "right");
    rig.share_state().start_and_find_caches();
    wait_until("the broker is up", || rig.daemon.status()["broker"]["up"] == true);
    for (setting, value, subject) in [
        ("cache.main.password", "wrong".into(), "cache main"),
        ("rabbitmq.url", broker.url().replace(":guest", ":wrong"), "broker"),
        ("source.replicas", replica.url().replace("root", "nobody"), "replica"),
    ] {
        expect_unfit(rig.daemon.twin().set(setting, value), subject);
    }

    // It is tested again, so putting the password right on the server is enough.
    let mut standby = rig.daemon.twin();
    expect_unfit(standby.set("cache.main.password", "next"), "cache main");
    rig.redis.run("ACL SETUSER sweeper >next");
    assert!(standby.wait_ready().problems().is_empty());

    // A login that fails for the leader too is no worse here.
    rig.redis.run("ACL SETUSER sweeper resetpass >other");
    rig.redis.run("CLIENT KILL USER sweeper");
    rig.daemon.twin().start();

    [&mut rig.redis.server, &mut broker.server, &mut replica.server]
        .into_iter()
        .for_each(|it| it.kill());
    rig.daemon.twin().start();
}
