//! `binsweep check` names each setting that would make the daemon miss changes.

use crate::rig::{self, Rig};
use crate::support::daemon::Daemon;
use crate::support::mysql::{Mysql, VERSION, gtid_options, mysql_since};
use crate::support::proxy::Proxy;

#[test]
fn standing_causes_of_purges_fail_until_the_rule_accepts_them() {
    let rig = Rig::new(&[]);
    let accepting =
        rig::daemon(&rig.mysql.url(), &rig.redis, &format!("{}on_unknown = 'purge'", rig::USERS));
    rig.daemon.cli(&["check"]).expect(0, &["it fits shop.users", "it takes deletes"]);
    for (setting, wrong, right) in
        [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL")]
    {
        rig.mysql.run(&format!("SET GLOBAL {setting} = {wrong}"));
        rig.daemon
            .cli(&["check"])
            .expect(1, &[&format!("{setting} is {wrong}"), &format!("set {setting}={right}")]);
        accepting.cli(&["check"]).expect(0, &[&format!("{setting} is {wrong}")]);
        rig.mysql.run(&format!("SET GLOBAL {setting} = {right}"));
    }

    rig.mysql.run("CREATE TABLE shop.teams (id INT PRIMARY KEY)");
    rig.mysql.run("ALTER TABLE shop.users ADD team INT, ADD FOREIGN KEY (team) REFERENCES shop.teams (id) ON DELETE CASCADE");
    accepting.cli(&["check"]).expect(0, &[]);
    if mysql_since(9.6) {
        rig.daemon.cli(&["check"]).expect(0, &[]);
    } else {
        rig.daemon
            .cli(&["check"])
            .expect(1, &["each delete from shop.teams would purge", "`id`", "on_unknown"]);
    }
}

#[test]
fn findings_on_rules_name_the_table_the_column_or_the_template() {
    let rig = Rig::new(&[]);
    rig.mysql.run("CREATE TABLE shop.t (id INT, city VARCHAR(9), price DOUBLE); CREATE VIEW shop.v AS SELECT 1 id");
    let check = |table: &str, key: &str| {
        rig::daemon(
            &rig.mysql.url(),
            &rig.redis,
            &format!("[[rule]]\ntable = '{table}'\nkeys = ['{key}']"),
        )
        .cli(&["check"])
    };
    check("shop.nope", "k:{id}").expect(1, &["no table shop.nope"]);
    check("shop.x*", "k:{id}").expect(1, &["no table shop.x*"]);
    check("shop.v", "k:{id}").expect(1, &["a view has no rows"]);
    check("shop.t", "k:{di}").expect(1, &["no column `di`", "id, city, price"]);
    check("shop.t", "k:{price % 10}").expect(1, &["`price`", "only integers"]);
    rig.mysql.run("INSERT INTO shop.t VALUES (1, 'Oslo', 0)");
    check("shop.t", "k:{city}:x").expect(0, &["`city` ignores case", "lower(city)"]);
    for key in ["k{lower(city)}", "{lower(city)}:k"] {
        check("shop.t", key).expect(0, &["too little literal text"]);
    }
    check("shop.t", "{id}").expect(0, &["never purged"]);
}

#[test]
fn rules_that_can_never_work_fail_and_ordinary_ones_get_no_warning() {
    let rig = Rig::new(&[]);
    rig.mysql.run(
        "CREATE TABLE shop.t (id INT PRIMARY KEY, uuid CHAR(32), slug VARCHAR(50), code CHAR(2), mail VARCHAR(80),
             active BOOL, state ENUM('new', 'paid'), deleted_at DATETIME);
         INSERT INTO shop.t VALUES (1, 'aB3f', 'red-tea', 'NO', 'Ada@example.com', 1, 'new', NULL)",
    );
    let check = |rule: &str| {
        let file = format!(
            "source.url = '{}'\ncache.main = {{ url = '{}', prefix = ':1:' }}\n[[rule]]\ntable = 'shop.t'\n{rule}",
            rig.mysql.url(),
            rig.redis.url()
        );
        Daemon::new(&file).cli(&["check"])
    };
    let with_where = |condition: &str| format!("keys = ['k:{{id}}']\nwhere = \"{condition}\"");
    for (rule, phrase) in [
        (with_where("deleted_at = null"), "write `is null`"),
        (with_where("id not in (1, null)"), "with null"),
        (with_where("active = 'true'"), "`active` is a number"),
        (with_where("state in ('new', 'payed')"), "no label 'payed'"),
        ("keys = ['k:{id}:*']".into(), "move the template to `patterns`"),
        ("bump = [':1:k:{id}']".into(), "so the keys would be :1::1:k:{id}"),
    ] {
        check(&rule).expect(1, &[phrase]);
    }
    check("patterns = ['k:{id}:*']")
        .expect(0, &["warning  rule shop.t: a key in its `patterns` can stay stale for 1m"]);

    let ordinary = r#"keys = ["a:{bin_to_uuid(unhex(uuid))}", "b:{slug}", "c:{code}:{state}", "d:{lower(mail)}", "e:{'*'}", "{':1:'}f:{id}"]
        where = "active = '1' and state <> 'PAID' and not deleted_at <=> null""#;
    let report = check(ordinary).expect(0, &[]).stdout.clone();
    assert!(report.lines().all(|line| !line.starts_with("warning  rule")), "{report}");
}

#[test]
fn an_account_that_sees_only_some_columns_fails() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run("CREATE USER narrow; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow; GRANT SELECT (id, email) ON shop.users TO narrow");
    rig.daemon
        .set("source.username", "narrow")
        .cli(&["check"])
        .expect(1, &["shop.users", "binsweep grants"]);
}

#[test]
fn a_schema_that_is_kept_out_of_the_binlog_fails() {
    for (option, phrase) in [
        ("--binlog-ignore-db=shop", "binlog_ignore_db is shop"),
        ("--binlog-do-db=x", "binlog_do_db is x"),
        ("--skip-log-bin", "log_bin is OFF"),
    ] {
        let rig = Rig::new(&[option]);
        rig.daemon.cli(&["check"]).expect(1, &[phrase]);
        rig.daemon.cli(&["run"]).expect(1, &[phrase]);
    }
}

#[test]
fn a_source_that_does_not_log_what_it_replicates_fails() {
    let (mut rig, replica) = Rig::with_replica(&["--log-slave-updates=OFF"]);
    rig.daemon.set("source.url", replica.url()).set("source.replicas", "");
    rig.daemon.cli(&["check"]).expect(1, &["_updates is OFF"]);
    rig.daemon.cli(&["run"]).expect(1, &["_updates is OFF"]);
}

#[test]
fn short_retention_is_found_also_where_a_managed_service_keeps_it() {
    let rig = Rig::new(&[]);
    if *VERSION != "mysql-5.7" {
        rig.mysql.run("SET GLOBAL binlog_expire_logs_seconds = 60");
        rig.daemon.cli(&["check"]).expect(0, &["binlog_expire_logs_seconds is 60"]);
    }
    rig.mysql.run("CREATE TABLE mysql.rds_configuration (name VARCHAR(99), value VARCHAR(99)); INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)");
    rig.daemon
        .cli(&["check"])
        .expect(1, &["'binlog retention hours' is not set", "rds_set_configuration"]);
    rig.mysql.run("UPDATE mysql.rds_configuration SET value = 24");
    rig.daemon.cli(&["check"]).expect(0, &[]);
}

#[test]
fn a_replica_name_must_lead_to_one_server_that_follows_the_source() {
    let [primary, replica, stranger] = Mysql::start_several(&gtid_options());
    replica.follow(&primary);
    let mut rig = Rig::on(primary);
    replica.catch_up_with(&rig.mysql);
    rig.daemon
        .set("source.replicas", replica.url())
        .cli(&["check"])
        .expect(0, &["it follows the source"]);
    rig.daemon
        .set("source.replicas", stranger.url())
        .cli(&["check"])
        .expect(1, &["does not replicate from the source"]);

    stranger.follow(&rig.mysql);
    let balancer = Proxy::to(&[&replica.server.port, &stranger.server.port]);
    rig.daemon.set("source.replicas", format!("mysql://{}", balancer.port.address()));
    rig.daemon.cli(&["check"]).expect(1, &["reach different servers", "second_delete.delay"]);
}
