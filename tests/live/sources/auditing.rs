//! The audit looks for a key's row on every source.

use super::Shards;
use crate::audit::unlogged;
use crate::support::daemon::Daemon;
use crate::support::mysql::Mysql;
use crate::support::redis::Redis;
use crate::support::shop::{self, CUSTOMER};
use crate::support::wait_until;

const RULE: &str =
    "[[rule]]\nname = 'customers'\ntable = 'shop.customers'\nkeys = ['customer:{id}']\n";

#[test]
fn a_key_is_stale_only_if_it_differs_from_its_row_or_no_source_has_that() {
    let ([eu, us], redis) = (Mysql::start_several(&[]), Redis::start());
    for (primary, others) in [(&eu, 0), (&us, 1)] {
        shop::create(primary, 80);
        primary.run(&format!("DELETE FROM shop.customers WHERE id % 2 = {others}"));
        for row in shop::records(&mut primary.session(), &CUSTOMER, "shop.customers") {
            let key = format!("customer:{}", row["id"]);
            redis::cmd("SET").arg(key).arg(shop::json(&row)).exec(&mut redis.connection()).unwrap();
        }
    }
    let shards = Shards { eu, us, redis };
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
