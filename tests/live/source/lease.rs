//! The lease in a table of the source, on each version.

use super::stream::through_proxy;
use crate::rig::{Rig, USERS};
use crate::support::mysql::gtid_options;
use crate::support::wait_until;
use crate::support::writer::Writer;

#[test]
fn the_printed_statements_are_enough_and_without_them_the_daemon_says_what_to_run() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run("CREATE USER sweeper IDENTIFIED BY 'secret'");
    rig.daemon.set("source.username", "sweeper").set("source.password", "secret");
    rig.mysql.run(rig.daemon.cli(&["grants"]).stdout.trim_end());
    rig.share_state().cli(&["run"]).expect(1, &["binsweep.state", "binsweep grants"]);
    rig.daemon.cli(&["check"]).expect(1, &["binsweep grants"]);

    rig.mysql.run(rig.daemon.cli(&["grants"]).expect(0, &["CREATE TABLE"]).stdout.trim_end());
    rig.daemon.cli(&["check"]).expect(0, &["may use the table", "there is none yet"]);
    rig.daemon.start();
    rig.change(1);
    rig.expect(&[], &[]);
    rig.daemon.stop().cli(&["check"]).expect(0, &["reading will go on from"]);
    assert_eq!(rig.mysql.value("SELECT holder FROM binsweep.state"), "");
    assert!(!rig.daemon.path("binsweep.state").exists());
}

#[test]
fn two_instances_follow_a_failover_and_write_nothing_on_a_read_only_server() {
    let (mut rig, replica) = Rig::with_replica(&gtid_options());
    let proxy = through_proxy(&mut rig);
    let mut standby = rig.share_state().start().twin();
    standby.start();
    rig.redis.fill(Writer::keys());
    let writer = Writer::start(&proxy.port);
    writer.wait_for_more();
    drop(writer);

    // The replica lacks the last changes and the last renewals, and root could write to it.
    replica.catch_up_with(&rig.mysql);
    replica.replication("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = ON");
    rig.change(1);
    rig.wait_until_deleted("user:1");
    std::mem::replace(&mut rig.mysql, replica).server.kill();
    rig.redis.fill(["user:1"]);
    let end = rig.mysql.position();
    proxy.point_at(&[&rig.mysql.server.port]);
    wait_until("the lease has run out", || {
        rig.daemon.series("binsweep_lease_held") == [(String::new(), 0.0)]
            && standby.status()["leader"].is_null()
    });
    assert!(
        [&rig.daemon, &standby]
            .iter()
            .all(|it| it.is_marked("any") && it.get("/readyz").unwrap().0 == 200)
    );
    rig.wait_until_deleted("user:1");
    assert_eq!(rig.mysql.position(), end);

    rig.mysql.run("SET GLOBAL read_only = OFF; DELETE FROM shop.users WHERE id >= 100");
    rig.daemon.wait_until_sure();
    rig.settle();
    rig.redis.fill(Writer::keys());
    let writer = Writer::start(&proxy.port);
    writer.wait_for_more();
    rig.daemon.kill();
    writer.expect_fresh(&rig.mysql, true, || rig.redis.keys());
}

#[test]
fn the_state_row_reaches_a_replica_in_statement_format_and_purges_nothing() {
    let (mut rig, replica) = Rig::with_replica(&gtid_options());
    rig.mysql.run("SET GLOBAL binlog_format = STATEMENT");
    replica.run("SET GLOBAL read_only = ON");
    rig.write_rules(&format!("{USERS}on_unknown = 'purge'"));
    rig.share_state().set("source.replicas", format!("mysql://{}", replica.server.port.address()));
    rig.use_printed_grants();
    rig.redis.fill(["user:1"]);
    rig.daemon.start().wait_until_sure();
    rig.daemon.stop();
    replica.catch_up_with(&rig.mysql);
    let [ours, theirs] = [&rig.mysql, &replica]
        .map(|it| it.value("SELECT checkpoint FROM binsweep.state ORDER BY name"));
    assert!(ours.contains("position") && ours == theirs, "{ours}\n{theirs}");
    let every_row = "SELECT GROUP_CONCAT(SHA2(checkpoint, 256) ORDER BY name) FROM binsweep.state";
    assert_eq!(rig.mysql.value(every_row), replica.value(every_row));
    rig.daemon.start();
    rig.expect(&["user:1"], &[]);
}
