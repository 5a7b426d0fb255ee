//! Schema changes that a case folder cannot stage.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::rig::{self, Rig, numbers};
use crate::support::mysql::VERSION;
use crate::support::process::ask_script;
use crate::support::proxy::Proxy;
use crate::support::wait_until;

/// Moves `id` after a row has changed, and kills the daemon between the row and the DDL.
fn die_between_a_row_and_ddl(rig: &mut Rig, proxy: &Proxy) {
    rig.redis.fill(["user:2", "user:500"]);
    rig.change(1);
    let after_row = rig.mysql.position().1;
    rig.mysql.run("CREATE TABLE shop.stumbling_block (id INT)");
    rig.mysql.run("ALTER TABLE shop.users MODIFY score INT FIRST, MODIFY id INT AFTER name");
    proxy.hold_at(b"stumbling_block");
    rig.daemon.start();
    wait_until("the checkpoint has passed the row", || {
        rig.daemon.status()["checkpoint"]["position"]["offset"].as_u64() >= Some(after_row)
    });
    rig.daemon.kill();
    proxy.hold_at(b"");
}

#[test]
fn a_followed_definition_survives_a_restart() {
    let mut rig = Rig::new(&[]);
    let proxy = super::stream::through_proxy(&mut rig);
    rig.daemon.start().stop();
    rig.mysql.run("ALTER TABLE shop.users ADD score INT DEFAULT 500");
    die_between_a_row_and_ddl(&mut rig, &proxy);
    rig.daemon.start();
    rig.expect(&["user:2", "user:500"], &[]);
}

#[test]
fn a_doubt_survives_a_restart() {
    let mut rig = Rig::new(&[]);
    let proxy = super::stream::through_proxy(&mut rig);
    rig.mysql.run("ALTER TABLE shop.users ADD score INT DEFAULT 500; CREATE TABLE shop.t (id INT)");
    // The table is not followed until a rule covers it, so its row is misread.
    rig.write_rules("[[rule]]\ntable = 'shop.t'\nkeys = ['t:{id}']");
    rig.daemon.start().stop();
    rig.write_rules(rig::USERS);
    die_between_a_row_and_ddl(&mut rig, &proxy);
    assert!(rig.redis.has("user:1"));
    rig.daemon.start().wait_until_settled(&rig.mysql);
    assert!(rig.redis.keys().is_empty() && rig::unknown_reasons(&rig.daemon).contains("schema"));
}

#[test]
fn django_adds_fields_under_load_without_a_purge() {
    let rig = Rig::started(&[]);
    rig.redis.fill(["user:3"]);
    let (done, mut writer) = (AtomicBool::new(false), rig.mysql.session());
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                writer.run("UPDATE shop.users SET name = UUID() WHERE id = 2");
            }
        });
        for n in 0..15 {
            rig.mysql.run(&format!(
                "ALTER TABLE shop.users ADD COLUMN f{n} integer DEFAULT 3 NOT NULL;
                 ALTER TABLE shop.users ALTER COLUMN f{n} DROP DEFAULT"
            ));
        }
        done.store(true, Relaxed);
    });
    rig.change(1);
    rig.expect(&["user:3"], &[]);
}

#[test]
fn a_missing_table_or_column_stops_a_first_start_but_not_a_later_one() {
    let mut rig = Rig::new(&[]);
    let orders = "[[rule]]\nname = 'orders'\ntable = 'shop.orders'\nkeys = ['order:{number}']";
    rig.daemon = rig::daemon(&rig.mysql.url(), &rig.redis, &format!("{}{orders}", rig::USERS));
    rig.daemon.cli(&["run"]).expect(1, &["no table shop.orders"]);
    rig.mysql.run("CREATE TABLE shop.orders (id INT)");
    rig.daemon.cli(&["run"]).expect(1, &["shop.orders has no column `number`"]);
    assert!(!rig.daemon.path("binsweep.state").exists());

    rig.mysql.run("ALTER TABLE shop.orders ADD number INT");
    rig.daemon.start().stop();
    rig.mysql.run("ALTER TABLE shop.orders DROP number; INSERT INTO shop.orders VALUES (1)");
    rig.redis.fill(["order:5", "order:x", "user:2"]);
    rig.change(1);
    rig.daemon.start();
    rig.expect(&["order:x", "user:2"], &["column"]);
    wait_until("the cause is logged", || rig.daemon.log().contains("has no column `number`"));
}

#[test]
fn an_enum_label_that_the_catalogue_cannot_show_is_refused_unless_events_carry_it() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run("CREATE TABLE shop.t (mood ENUM('😀', 'ok') CHARACTER SET utf8mb4)");
    rig.daemon = rig::daemon(
        &rig.mysql.url(),
        &rig.redis,
        "[[rule]]\ntable = 'shop.t'\nkeys = ['mood:{mood}']",
    );
    rig.daemon.cli(&["check"]).expect(1, &["`mood`", "binlog_row_metadata=FULL"]);
    rig.daemon.cli(&["run"]).expect(1, &["`mood`"]);
    if *VERSION != "mysql-5.7" {
        rig.mysql.run("SET GLOBAL binlog_row_metadata = FULL");
        rig.daemon.start();
        rig.redis.fill(["mood:😀", "mood:?"]);
        rig.mysql.run("INSERT INTO shop.t VALUES ('😀')");
        rig.expect(&["mood:?"], &[]);
    }
}

#[test]
fn the_real_pt_online_schema_change_purges_nothing() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run(&format!("INSERT INTO shop.users (id) SELECT n + 10 FROM {}", numbers(4)));
    rig.daemon.start().wait_until_sure();
    rig.redis.fill(["user:3", "user:5000"]);

    let tool =
        format!("{}/pt-online-schema-change", ask_script(&["locate", "pt-online-schema-change"]));
    let target = format!("h=127.0.0.1,P={},u=root,D=shop,t=users", rig.mysql.server.port.number);
    let (done, mut writer) = (AtomicBool::new(false), rig.mysql.session());
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                writer.run("UPDATE shop.users SET name = UUID() WHERE id = 2; DO SLEEP(0.02)");
            }
        });
        let options = [
            "--execute",
            "--no-version-check",
            "--recursion-method=none",
            "--alter",
            "ADD score INT FIRST",
            &target,
        ];
        let output = Command::new(tool).args(options).output();
        done.store(true, Relaxed);
        output.unwrap()
    });
    assert!(String::from_utf8_lossy(&output.stdout).contains("Successfully altered"), "{output:?}");
    rig.change(1);
    rig.expect(&["user:3", "user:5000"], &[]);
}
