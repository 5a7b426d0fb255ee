//! `binsweep explain`

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::without_servers;
use crate::rig::{self, Rig, USERS, set};
use crate::support::wait_until;

fn keys(report: &Value) -> BTreeSet<String> {
    let rules = report["rules"].as_array().unwrap();
    let actions = rules.iter().flat_map(|rule| rule["actions"].as_array().unwrap());
    set(actions.filter_map(|action| action["key"].as_str()))
}

#[test]
fn a_change_is_explained_with_no_server() {
    let daemon = without_servers(&format!(
        "{USERS}[[rule]]\nname = 'paid'\ntable = 'shop.orders'\ncolumns = ['total']\n\
         where = \"status = 'paid'\"\nkeys = ['order:{{id div 10}}']\n\
         [[bloom]]\nname = 'ids'\ntable = 'shop.users'\nvalue = 'bloom{{id}}'"
    ));
    let explain =
        |words: &str| daemon.cli(&Vec::from_iter(["explain"].into_iter().chain(words.split(' '))));
    let update = explain("shop.users id=7 email=A=b --old email=C --json");
    let update = update.expect(0, &["types are guessed"]).json();
    assert_eq!(keys(&update), set(["user:7", "user:email:a=b:id", "user:email:c:id"]));
    assert_eq!(update["rules"].as_array().unwrap().len(), 1);
    assert_eq!(keys(&explain("users ID=7 email=NULL --json").json()), set(["user:7"]));
    explain("users id=7").expect(0, &["main: delete user:7", "add email=VALUE"]);
    explain("orders id=75 status=paid").expect(0, &["delete order:7"]);
    explain("orders id=75 status=new").expect(0, &["`where` does not hold"]);
    explain("orders id=75 status=paid note=a --old note=b").expect(0, &["it watches"]);
    explain("shop.carts id=1").expect(1, &["no rule covers"]);
    explain("--key user:7").expect(0, &["rule users can", "no binsweep answers"]);

    explain("carts id=1").expect(2, &["schema.table"]);
    explain("users id").expect(2, &["id=7"]);
    explain("users id=1 id=2").expect(2, &["twice", "--old"]);
    explain("users --key user:7").expect(2, &["cannot be used with"]);
    daemon.cli(&["explain"]).expect(2, &["--key"]);
}

#[test]
fn the_keys_explained_are_those_that_the_daemon_deletes() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run(
        "CREATE TABLE shop.things (id BINARY(3), user_id INT, price DECIMAL(6, 2), seen TIMESTAMP(3) NULL,
             name VARCHAR(9) CHARSET latin1, code VARCHAR(9), size ENUM('s', 'm'), doc JSON, took TIME,
             FOREIGN KEY (user_id) REFERENCES shop.users (id) ON DELETE CASCADE)",
    );
    let rules = r#"
        [[rule]]
        table = "shop.things"
        on_unknown = "purge"
        keys = ["a:{hex(id)}:{price}:{size}:{took}", "b:{seen}:{unix_timestamp(seen)}",
                "c:{name}:{hex(name)}:{code}", "d:{doc->>'$.a[1]'}:{doc->>'$.b'}", "of:{user_id}"]"#;
    rig.daemon = rig::daemon(&rig.mysql.url(), &rig.redis, rules);
    rig.daemon.set("source.time_zone", "+02:00").set("cache.main.prefix", "p:");
    let document = r#"doc={"b": "x", "a": [1, 25]}"#;
    let row = ["id=0xAB", "user_id=1", "price=1.5", "seen=2024-03-01 12:00:00.5", "name=é"];
    let more = ["code=007", "size=m", "took=1:02:03", document];
    let report = rig.daemon.cli(&[&["explain", "--json", "things"][..], &row, &more].concat());
    let explained = keys(&report.expect(0, &[]).json());
    assert_eq!(explained.len(), 5, "{report:?}");

    rig.daemon.start();
    rig.redis.fill(&explained);
    rig.mysql.run(&format!(
        "SET time_zone = '+02:00'; INSERT INTO shop.things
         VALUES (0xAB, 1, 1.5, '2024-03-01 12:00:00.5', 'é', '007', 'm', '{}', '1:02:03')",
        &document[4..]
    ));
    rig.expect(&[], &[]);

    let cascade = rig.daemon.cli(&["explain", "shop.users", "id=1"]);
    cascade.expect(0, &["cascades into shop.things", "delete p:of:1", "purge, since"]);
    rig.daemon.cli(&["explain", "things", "price=cheap"]).expect(2, &["`price`", "a number"]);
    rig.daemon.cli(&["explain", "things", "prize=1"]).expect(2, &["no column `prize`", "price"]);
}

#[test]
fn a_key_shows_its_rule_its_mark_and_what_was_done_to_it() {
    let mut rig = Rig::new(&[]);
    rig.daemon.set("cache.main.prefix", "p:").start().wait_until_sure();
    let explain = |key: &str| rig.daemon.cli(&["explain", "--key", key]);
    let key = "p:user:email:secret one:id";
    explain(key)
        .expect(0, &["rule users can make", "not marked", "since the daemon began to lead"]);
    explain("p:user:lock").expect(1, &["no rule can make"]);
    explain("user:1").expect(1, &["lacks the prefix of main"]);

    rig.redis.refuse_deletes(true);
    rig.mysql.run("UPDATE shop.users SET email = 'Secret One' WHERE id = 1");
    wait_until("a delete has failed", || explain(key).stdout.contains("failed (refused)"));
    explain(key).expect(0, &["marked: a change is still owed"]);
    rig.redis.refuse_deletes(false);
    rig.settle();
    let report = rig.daemon.cli(&["explain", "--key", key, "--json"]).json();
    assert_eq!(report["daemon"]["mark"], "unmarked");
    let newest = &report["daemon"]["caches"][0]["deletes"][0];
    assert_eq!([&newest["pass"], &newest["error"]], [&json!("second"), &json!(null)]);
    explain("p:user:2").expect(0, &["no actions in main in the last"]);

    rig.mysql.run("TRUNCATE shop.users");
    rig.settle();
    explain("p:user:2").expect(0, &["purge by rule users, confirmed"]);
    assert!(!explain("p:user:lock").stdout.contains("purge"));
    let served = ["/status", "/metrics"].map(|path| rig.daemon.get(path).unwrap().1);
    assert!(!(served.concat() + &rig.daemon.log()).contains("secret"));
}

#[test]
fn a_key_is_explained_by_the_running_daemon_and_ends_in_a_conclusion() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    let rules = "[[rule]]\nname = 'users'\ntable = 'shop.users'\nkeys = ['user:{id}']\npatterns = ['search:{id}:*']\n\
                 ignore_columns = ['name']\nwhere = 'id < 3'\non = ['update']\n";
    rig.write_rules(rules);
    rig.daemon.set("cache.main.purge_interval", "1h").start().wait_until_sure();
    let address = rig.daemon.http.address();
    let explain = |key: &str| {
        rig.daemon.cli(&["explain", "--key", key, "-c", "absent", "--address", &address])
    };
    let concludes = |key: &str, phrase: &str| {
        wait_until(phrase, || {
            explain(key)
                .stdout
                .lines()
                .last()
                .is_some_and(|it| it.starts_with("conclusion:") && it.contains(phrase))
        })
    };
    concludes("user:1", "it is not cached now");
    rig.redis.fill(["user:1", "user:2", "user:3"]);
    concludes("user:1", "nothing is owed");

    rig.mysql.run("USE shop; UPDATE users SET name = 'x' WHERE id = 1; UPDATE users SET email = 'x' WHERE id = 3");
    concludes("user:1", "dropped by `columns` or `ignore_columns` in rule users");
    concludes("user:3", "dropped by `where` in rule users");
    rig.mysql.run("DELETE FROM shop.users WHERE id = 3");
    concludes("user:3", "dropped by `on`");
    explain("user:3").expect(
        0,
        &["cached in main now", "UPDATE on shop.users, dropped by `where`", "DELETE on shop.users"],
    );
    explain("user:2").expect(0, &["no changes to its row"]);

    // The first scan is at once, and the next only after the interval.
    rig.mysql.run("UPDATE shop.users SET email = 'a' WHERE id = 2");
    rig.settle();
    replica.replication("STOP REPLICA SQL_THREAD");
    rig.mysql.run("UPDATE shop.users SET email = 'b' WHERE id = 1");
    rig.wait_until_deleted("user:1");
    rig.redis.fill(["user:1", "search:1:tea", "search:2:tea"]);
    concludes(
        "user:1",
        "a second delete for rule users, which waits until the primary and every replica",
    );
    replica.replication("START REPLICA SQL_THREAD");
    concludes("search:1:tea", "s, after `purge_interval`");
    explain("search:1:tea")
        .expect(0, &["which rule users acted on", "owed to main: a scan for rule users"]);
    concludes("search:2:tea", "nothing is owed");
    assert!(!explain("search:1:tea").stdout.contains("search:"));

    rig.write_rules(&format!("{rules}[[rule]]\ntable = 'shop.users'\nkeys = ['day:{{date(id)}}']"));
    rig.daemon.wait_for_problem("reload_failed");
    let refused = rig.daemon.cli(&["explain", "--key", "day:2026-01-01"]);
    refused.expect(1, &["no running rule makes this key. The daemon has refused the file"]);
}
