//! The audit looks for a key's row on every source.

use serde_json::Value;

use super::Shards;
use crate::audit::unlogged;
use crate::support::daemon::Daemon;
use crate::support::mysql::Mysql;
use crate::support::redis::Redis;
use crate::support::shop::{self, CUSTOMER};
use crate::support::wait_until;

const RULE: &str =
    "[[rule]]\nname = 'customers'\ntable = 'shop.customers'\nkeys = ['customer:{id}']\n";

/// `eu` has the odd customers with their orders, and `us` the even ones. Each customer is cached.
fn split_shop() -> Shards {
    let ([eu, us], redis) = (Mysql::start_several(&[]), Redis::start());
    for (primary, others) in [(&eu, 0), (&us, 1)] {
        shop::create(primary, 80);
        primary.run(&format!("DELETE FROM shop.customers WHERE id % 2 = {others}"));
        for row in shop::records(&mut primary.session(), &CUSTOMER, "shop.customers") {
            let key = format!("customer:{}", row["id"]);
            redis::cmd("SET").arg(key).arg(shop::json(&row)).exec(&mut redis.connection()).unwrap();
        }
    }
    Shards { eu, us, redis }
}

#[test]
fn a_key_is_stale_only_if_it_differs_from_its_row_or_no_source_has_that() {
    let shards = split_shop();
    let mut daemon = Daemon::new(&shards.file(&shards.both(), &format!("[audit]\n{RULE}")));
    daemon.start();
    let audited = |verdict| daemon.metric("binsweep_audited_keys_total", &[verdict]);
    wait_until("every key has been audited", || audited("fresh") >= 80.0);
    assert_eq!([audited("stale"), audited("unknown")], [0.0; 2]);

    unlogged(&shards.us, "UPDATE shop.customers SET name = 'Changed' WHERE id = 8");
    unlogged(&shards.eu, "DELETE FROM shop.customers WHERE id = 7");
    wait_until("both are found", || daemon.metric("binsweep_stale_keys", &[]) == 2.0);

    // By itself, one source cannot tell a row that is gone from another's.
    daemon.cli(&["audit", "--source", "us", "--repair"]);
    assert!(shards.redis.len() == 79 && !shards.redis.has("customer:8"));
    daemon.cli(&["audit", "--repair"]);
    assert!(shards.redis.len() == 78 && !shards.redis.has("customer:7"));
}

#[test]
fn sources_that_differ_in_their_rules_or_columns_do_not_take_each_others_keys_for_orphans() {
    let shards = split_shop();
    for id in 1..=80 {
        let primary = if id % 2 == 1 { &shards.eu } else { &shards.us };
        let from = format!("shop.orders WHERE customer_id = {id}");
        let orders = shop::records(&mut primary.session(), &["id", "reference"], &from);
        let list = Value::from_iter(orders).to_string();
        shards.redis.command::<()>(&["SET", &format!("orders-of:{id}"), &list]);
    }
    // Each has a rule named shop.customers, with the columns in another order.
    let rules = "
        [[rule]]
        table = 'shop.orders'
        keys = ['orders-of:{customer_id}']
        [[rule]]
        sources = 'eu'
        table = 'shop.customers'
        keys = ['customer:{id}']
        [[rule]]
        sources = 'us'
        table = 'shop.customers'
        keys = ['email:{email}', 'customer:{id}']";
    let daemon = Daemon::new(&shards.file(&shards.both(), rules));
    shards.eu.run("ALTER TABLE shop.orders ADD COLUMN note TEXT");
    daemon.cli(&["audit", "--repair"]);
    assert_eq!(shards.redis.len(), 160);

    unlogged(&shards.us, "UPDATE shop.customers SET name = 'Changed' WHERE id = 8");
    daemon.cli(&["audit", "--repair"]);
    assert!(shards.redis.len() == 159 && !shards.redis.has("customer:8"));
}
