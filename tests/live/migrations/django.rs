//! A real Django project's migrations under steady writes, with the rules edited before or after each.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{edit, wait_until_in_step};
use crate::rig::{Rig, set, unknown_reasons};
use crate::support::python::python;

/// The table has no schema, as in a file that serves every environment.
const RULES: &str = "
[[rule]]
name = 'products'
table = 'store_product'
ignore_columns = ['views']
keys = ['product:{id}', 'slug:{slug}:', 'category:{category_id}']
";

/// A migration, the rules' edit for it, and what the new code tells the shop.
type Step = (&'static str, [&'static str; 2], &'static str);

const STEPS: [Step; 12] = [
    ("add-column", ["keys = [", "keys = ['sku:{sku}:', "], "cache sku:{}: sku"),
    ("add-index", ["table =", "on = ['insert', 'update', 'delete']\ntable ="], ""),
    ("rename-index", ["'insert', 'update'", "'update', 'insert'"], ""),
    ("drop-index", ["on = ['update', 'insert', 'delete']\n", ""], ""),
    ("rename-column", ["{slug}", "{handle}"], "cache slug:{}: handle"),
    ("retype-columns", ["{handle}", "{left(handle, 80)}"], ""),
    ("add-foreign-key", ["keys = [", "keys = ['brand:{brand_id}', "], "cache brand:{} brand_id"),
    ("rename-foreign-key", ["{category_id}", "{section_id}"], "cache category:{} section_id"),
    ("retype-foreign-key", ["{section_id}", "{section_id + 0}"], ""),
    ("drop-counter", ["ignore_columns = ['views']\n", ""], ""),
    ("drop-column", ["'sku:{sku}:', ", ""], "forget sku:{}:"),
    ("drop-foreign-key", ["'brand:{brand_id}', ", ""], "forget brand:{}"),
];

/// No row makes these, so only a purge takes them.
const CANARIES: [&str; 5] =
    [":1:product:99", ":1:slug:99:", ":1:category:99", ":1:sku:99:", ":1:brand:99"];

struct Shop(Child, BufReader<ChildStdout>);

impl Shop {
    fn start(rig: &Rig) -> Self {
        let mut command = python("tests/live/migrations/app.py");
        command.args([rig.mysql.server.port.number.to_string(), rig.redis.url()]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut shop = Self(process, output);
        shop.hear();
        for keys in ["product:{} id", "slug:{}: slug", "category:{} category_id"] {
            shop.tell(&format!("cache {keys}"));
        }
        shop
    }

    fn hear(&mut self) -> Value {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the shop has ended")
    }

    fn tell(&mut self, command: &str) -> Value {
        writeln!(self.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.hear()
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Returns the canaries that have gone, and why.
fn live_through_every_step(is_edited_first: bool) -> (Vec<&'static str>, Vec<String>) {
    let mut rig = Rig::new(&[]);
    let (mut shop, mut rules) = (Shop::start(&rig), RULES.to_owned());
    rig.write_rules(&rules);
    rig.daemon
        .set("source.url", format!("{}/shop", rig.mysql.url()))
        .set("cache.main.prefix", ":1:");
    rig.daemon.start().wait_until_sure();
    rig.redis.fill(CANARIES);
    shop.tell("compare");

    for (migration, [old, new], code) in STEPS {
        assert!(rules.contains(old));
        rules = rules.replace(old, new);
        let (adds_keys, deploy) = (migration.starts_with("add"), |shop: &mut Shop| {
            [code, "work"].iter().filter(|it| !it.is_empty()).for_each(|it| drop(shop.tell(it)))
        });
        shop.tell("work");
        if is_edited_first {
            // Nothing may use a key that the file no longer has.
            if code.starts_with("forget") {
                deploy(&mut shop);
            }
            edit(&mut rig, &rules);
            shop.tell("work");
            shop.tell(&format!("migrate {migration}"));
            if !code.starts_with("forget") {
                deploy(&mut shop);
            }
        } else if adds_keys {
            // The new code starts with the file's edit, and before the daemon has seen that.
            shop.tell(&format!("migrate {migration}"));
            rig.daemon.process().signal("STOP");
            rig.write_rules(&rules);
            deploy(&mut shop);
            rig.daemon.process().signal("CONT");
            edit(&mut rig, &rules);
        } else {
            shop.tell(&format!("migrate {migration}"));
            deploy(&mut shop);
            edit(&mut rig, &rules);
        }
        shop.tell("work");
        shop.tell("pause");
        rig.settle();
        assert_eq!(shop.tell("compare")["stale"], json!([]), "after {migration}");
    }
    wait_until_in_step(&rig);

    // The same comparison does see what nobody deletes.
    let reasons = Vec::from_iter(unknown_reasons(&rig.daemon));
    // The caller's assertion comes after the daemon has gone.
    println!("{}", rig.daemon.stop().log());
    shop.tell("work");
    assert_ne!(shop.tell("compare")["stale"], json!([]));
    (CANARIES.into_iter().filter(|key| !rig.redis.has(key)).collect(), reasons)
}

#[test]
fn with_the_rules_edited_first_nothing_is_stale_and_nothing_is_purged() {
    assert_eq!(live_through_every_step(true), (vec![], vec![]));
}

#[test]
fn with_the_rules_edited_last_only_the_keys_of_dropped_columns_are_purged() {
    let (purged, reasons) = live_through_every_step(false);
    assert_eq!((purged, set(reasons)), (vec![":1:sku:99:", ":1:brand:99"], set(["column"])));
}
