//! Looking before a purge or a replay, and seeing afterwards what caused one.

use serde_json::{Value, json};

use crate::rig::{Rig, USERS};
use crate::support::wait_until;

const ORDERS: &str = "[[rule]]\nname = 'orders'\ntable = 'shop.orders'\nkeys = ['order:{id}']\n";
const KEYS: [&str; 5] = ["order:1", "order:2", "other:1", "user:1", "user:2"];

fn with_orders(more_rules: &str) -> Rig {
    let rig = Rig::new(&[]);
    rig.mysql.run("CREATE TABLE shop.orders (id INT PRIMARY KEY, user_id INT)");
    rig.write_rules(&format!("{USERS}{ORDERS}{more_rules}"));
    rig.redis.fill(KEYS);
    rig
}

#[test]
fn purge_takes_several_rules_or_all_and_counts_the_keys_of_each() {
    let mut rig =
        with_orders("[[rule]]\nname = 'others'\ntable = 'shop.orders'\nkeys = ['other:{id}']");
    let preview = rig.daemon.cli(&["purge", "--all", "--dry-run"]);
    preview.expect(0, &["main: would remove 5 keys", "rule orders: 2 keys", "rule others: 1 keys"]);
    rig.daemon.cli(&["purge"]).expect(2, &["<RULE>"]);
    rig.daemon.cli(&["purge", "users", "oders"]).expect(2, &["no rule \"oders\""]);
    assert_eq!(rig.redis.len(), 5);

    rig.daemon.cli(&["purge", "users", "orders"]).expect(0, &["removed 4 keys"]);
    rig.daemon.start();
    rig.expect(&["other:1"], &[]);
    rig.redis.fill(KEYS);
    rig.daemon.cli(&["purge", "--all"]).expect(0, &["removed 5 keys"]);
    assert!(rig.daemon.log().contains("cause=\"`binsweep purge`\""));
}

#[test]
fn a_replay_shows_its_purge_before_it_is_run_and_announces_it_when_it_is() {
    let rig = with_orders("");
    rig.mysql.run("TRUNCATE shop.orders; UPDATE shop.users SET name = 'x' WHERE id = 1");
    let replay = |more: &[&str]| {
        rig.daemon.cli(&[&["replay", "--since", "10m", "--rule", "orders"], more].concat())
    };
    let cause = "TRUNCATE on shop.orders: a table was truncated";
    replay(&["--dry-run"])
        .expect(0, &["rule orders: 0 changes", cause, "a purge would remove up to 2 keys"]);
    let preview = replay(&["--dry-run", "--json", "--rule", "users"]).json();
    assert_eq!([&preview["rules"]["users"]["changes"], &preview["scans"]["orders"]], [4, 2]);
    assert_eq!(rig.redis.len(), 5);
    replay(&[]).expect(0, &["rule orders is about to be purged", cause]);
    assert_eq!(rig.redis.len(), 3);
}

#[test]
fn a_purges_log_line_names_the_table_and_the_statement_and_no_value() {
    let mut rig = with_orders("");
    rig.daemon.start();
    rig.mysql.run("TRUNCATE shop.orders");
    rig.settle();
    rig.mysql
        .run("SET binlog_format = STATEMENT; /* secret */ UPDATE shop.users SET name = 'secret'");
    rig.settle();
    let log = rig.daemon.log();
    for cause in [
        "TRUNCATE on shop.orders: a table",
        "UPDATE on shop.users: a write was logged as a statement",
    ] {
        assert!(log.lines().any(|line| line.contains(" purged ") && line.contains(cause)), "{log}");
    }
    assert!(
        log.contains(r#"table="shop.orders" statement="TRUNCATE""#) && !log.contains("secret"),
        "{log}"
    );
}

#[test]
fn a_dry_run_shows_each_keys_time_table_and_cause() {
    let lookup =
        "lookup = 'SELECT name FROM users WHERE id = :user_id'\nkeys = ['of:{name}:orders']";
    let mut rig =
        with_orders(&format!("[[rule]]\nname = 'lists'\ntable = 'shop.orders'\n{lookup}"));
    rig.daemon.spawn(&["run", "--dry-run", "--json"]).wait_ready();
    let began = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(2);
    rig.mysql.run(
        "USE shop; BEGIN; INSERT INTO orders VALUES (1, 1); UPDATE users SET email = NULL, id = 4 WHERE id = 2;
         DELETE FROM users WHERE id = 3; COMMIT",
    );
    let expected = [
        json!(["order:1", "shop.orders", "INSERT"]),
        json!(["of:Ada:orders", "shop.orders", "INSERT"]),
        json!(["user:4", "shop.users", "UPDATE"]),
        json!(["user:3", "shop.users", "DELETE"]),
    ];
    wait_until("each key is shown with its cause", || {
        let log = rig.daemon.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let shown = Vec::from_iter(lines.map(|line| {
            assert!(line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > began);
            json!([line["key"], line["table"], line["cause"]])
        }));
        expected.iter().all(|it| shown.contains(it))
    });
}
