//! Redis Cluster.

use std::collections::BTreeSet;

use crate::rig::{USERS, set, shop_on};
use crate::support::cluster::{Cluster, slot_of};
use crate::support::process::Port;
use crate::support::proxy::Proxy;
use crate::support::rabbitmq::Rabbitmq;
use crate::support::redis::Redis;
use crate::support::wait_until;
use crate::support::writer::Writer;

fn keys<'a>(nodes: impl IntoIterator<Item = &'a Redis>) -> BTreeSet<String> {
    nodes.into_iter().flat_map(Redis::keys).collect()
}

/// An id whose key is on this shard.
pub fn id_on(shard: usize) -> u32 {
    (10..).find(|id| Cluster::shard_of(&format!("user:{id}")) == shard).unwrap()
}

#[test]
fn a_failover_that_loses_deletes_leaves_no_stale_key() {
    let mut cluster = Cluster::start(true);
    let (mysql, mut daemon) = shop_on(&cluster.url(), USERS);
    cluster.fill(Writer::keys());
    wait_until("the replica has the keys", || cluster.nodes[3].len() == cluster.nodes[0].len());
    daemon.cli(&["check"]).expect(0, &["it takes deletes"]);
    daemon.start_and_find_caches();
    let writer = Writer::start(&mysql.server.port);
    cluster.nodes[0].cut_off_replicas();
    wait_until("the replica lacks deletes", || {
        cluster.nodes[3].len() > cluster.nodes[0].len() + 10
    });
    cluster.nodes[0].server.kill();
    wait_until("the failover is seen", || {
        daemon.metric("binsweep_replays_total", &["cache"]) > 0.0
    });
    writer.expect_fresh(&mysql, true, || keys(&cluster.nodes[1..4]));
}

#[test]
fn resharding_leaves_no_stale_key_and_a_purge_waits_it_out() {
    let cluster = Cluster::start(false);
    let tagged = "[[rule]]\nname = 'carts'\ntable = 'shop.carts'\nkeys = ['{{cart}}:{id}']";
    let (mysql, mut daemon) = shop_on(&cluster.url(), &format!("{USERS}{tagged}"));
    mysql.run("CREATE TABLE shop.carts (id INT)");
    let carts = |ids: std::ops::Range<u32>| ids.map(|id| format!("{{cart}}:{id}"));
    cluster.fill(Writer::keys().chain(carts(0..40)).chain(["{cart}:lock".into()]));
    let least = "+ping +info +unlink +scan +cluster|slots +cluster|nodes +asking";
    cluster
        .nodes
        .iter()
        .for_each(|node| node.run(&format!("ACL SETUSER sweeper on >p ~* {least}")));
    daemon
        .set("cache.main.username", "sweeper")
        .set("cache.main.password", "p")
        .start_and_find_caches();
    let writer = Writer::start(&mysql.server.port);

    let (all, from) = (|| keys(&cluster.nodes), Cluster::shard_of("{cart}"));
    cluster.move_slot(slot_of("{cart}"), from, (from + 1) % 3, || {
        // Half of these are on each side.
        let ids: Vec<_> = (0..30).map(|id| format!("({id})")).collect();
        mysql.run(&format!("INSERT INTO shop.carts VALUES {}", ids.join(",")));
        wait_until("both sides have their deletes", || all().is_disjoint(&set(carts(0..30))));
        mysql.run("TRUNCATE shop.carts");
        wait_until("a scan has failed", || daemon.log().contains("keys may have moved"));
        assert_eq!(daemon.metric("binsweep_purges_total", &[]), 0.0);
    });
    let slots: BTreeSet<_> =
        Writer::keys().take(1500).step_by(10).map(|key| slot_of(&key)).collect();
    for slot in slots.into_iter().filter(|&slot| slot <= 5460 && slot != slot_of("{cart}")) {
        cluster.move_slot(slot, 0, 1, || {});
    }
    writer.expect_fresh(&mysql, true, all);
    daemon.wait_until_settled(&mysql);
    assert_eq!(set(all().iter().filter(|key| key.contains("cart"))), set(["{cart}:lock"]));
}

#[test]
fn a_purge_is_not_complete_while_a_slot_has_no_master() {
    let bus = Port::reserve();
    let node =
        Redis::start_with(&["--cluster-enabled", "yes", "--cluster-port", &bus.number.to_string()]);
    node.run("CLUSTER ADDSLOTSRANGE 1 16383");
    let url = format!("redis+cluster://{}", node.server.port.address());
    let (_mysql, daemon) = shop_on(&url, USERS);
    daemon.cli(&["purge", "users"]).expect(1, &["some slots have no master"]);
    node.run("CLUSTER ADDSLOTS 0");
    daemon.cli(&["purge", "users"]).expect(0, &[]);
}

#[test]
fn a_hanging_shard_delays_no_other_and_only_its_own_keys_are_parked() {
    let (cluster, broker) = (Cluster::start(false), Rabbitmq::start());
    let (mysql, mut daemon) = shop_on(&cluster.url(), USERS);
    daemon.set("rabbitmq.url", broker.url()).start_and_find_caches();
    wait_until("work can be parked", || daemon.metric("binsweep_broker_up", &[]) == 1.0);
    let ids = [0, 1, 2].map(id_on);
    cluster.fill(ids.map(|id| format!("user:{id}")));
    cluster.nodes[0].server.signal("STOP");

    mysql.run(&format!(
        "INSERT INTO shop.users (id) VALUES ({}), ({}), ({})",
        ids[0], ids[1], ids[2]
    ));
    wait_until("the others have both deletes", || {
        daemon.metric("binsweep_deletes_total", &["second"]) == 2.0
    });
    assert!(keys(&cluster.nodes[1..]).is_empty());
    daemon.wait_until_settled(&mysql);
    // Once for each of its two deletes.
    assert_eq!(daemon.metric("binsweep_parked_total", &[]), 2.0);
    assert!(daemon.metric("binsweep_oldest_owed_seconds", &["first"]) > 0.0);
    wait_until("it shows", || daemon.metric("binsweep_cache_up", &[]) == 0.0);

    cluster.nodes[0].server.signal("CONT");
    wait_until("nothing is owed", || daemon.metric("binsweep_oldest_owed_seconds", &[]) == 0.0);
    assert!(keys(&cluster.nodes).is_empty());
}

#[test]
fn a_cluster_whose_nodes_have_all_moved_is_found_through_its_seed() {
    let (old, new) = (Cluster::start(false), Cluster::start(false));
    let seed = Proxy::to(&[&old.nodes[0].server.port]);
    let (mysql, mut daemon) = shop_on(&format!("redis+cluster://{}", seed.port.address()), USERS);
    daemon.start_and_find_caches();
    new.fill(["user:1", "user:2", "user:3", "user:lock"]);
    drop(old);
    mysql.run("UPDATE shop.users SET name = 'new'");
    seed.point_at(&[&new.nodes[1].server.port]);
    daemon.wait_until_settled(&mysql);
    assert_eq!(keys(&new.nodes), set(["user:lock"]));

    daemon.set("cache.main.url", new.nodes[0].url());
    daemon.cli(&["check"]).expect(1, &["redis+cluster://"]);
}

#[test]
fn a_tag_takes_its_members_from_every_shard() {
    let cluster = Cluster::start(false);
    let rule = "[[rule]]\ntable = 'shop.users'\ntags = [{ key = 'tag:{id}' }]\nbump = ['version']";
    let (mysql, mut daemon) = shop_on(&cluster.url(), rule);
    let members: Vec<_> = (0..1500).map(|page| format!("page:{page}")).collect();
    cluster.fill(&members);
    let home = &cluster.nodes[Cluster::shard_of("tag:1")];
    redis::cmd("SADD").arg("tag:1").arg(&members).exec(&mut home.connection()).unwrap();
    daemon.start_and_find_caches();
    mysql.run("DELETE FROM shop.users WHERE id = 1");
    daemon.wait_until_settled(&mysql);
    assert_eq!(keys(&cluster.nodes), set(["tag:1", "version"]));
}

#[test]
fn a_name_that_moves_to_a_new_cluster_is_followed_while_the_old_one_stays_up() {
    let [old, new] = [(); 2].map(|()| Cluster::start(false));
    let name = Proxy::to(&[&old.nodes[0].server.port]);
    let (mysql, mut daemon) = shop_on(&format!("redis+cluster://{}", name.port.address()), USERS);
    daemon.start_and_find_caches();
    name.send_new_connections_to(&[&new.nodes[0].server.port]);
    new.fill(["user:1", "user:2", "user:3", "user:9"]);
    mysql.run("DELETE FROM shop.users");
    wait_until("the changes have reached it", || keys(&new.nodes) == set(["user:9"]));
    new.nodes.iter().for_each(Redis::wait_for_new_stamp);
    assert!(new.nodes.iter().all(|node| node.stamps().len() == 1));
}

#[test]
fn a_master_that_does_not_know_of_its_replacement_is_left_though_it_is_the_only_seed() {
    for has_stamps in [true, false] {
        let cluster = Cluster::start_as("valkey", true);
        let (old, new, id) = (&cluster.nodes[0], &cluster.nodes[3], id_on(0));
        let (mysql, mut daemon) =
            shop_on(&format!("redis+cluster://{}", old.server.port.address()), USERS);
        old.fill([format!("user:{id}")]);
        daemon.set("cache.main.stamp", has_stamps).start_and_find_caches();
        // It hears nothing of the other nodes, and goes on as it was.
        old.run("CONFIG SET cluster-node-timeout 600000");
        old.run("DEBUG DROP-CLUSTER-PACKET-FILTER -2");
        old.cut_off_replicas();
        mysql.run(&format!("INSERT INTO shop.users (id) VALUES ({id})"));
        daemon.wait_until_settled(&mysql);
        new.run("CLUSTER FAILOVER TAKEOVER");
        wait_until("the delete has reached the new master", || new.len() == 0);
        assert!(old.command::<String>(&["CLUSTER", "NODES"]).contains("myself,master"));
    }
}

#[test]
fn a_counter_that_goes_back_with_its_node_never_has_an_old_value_again() {
    let mut cluster = Cluster::start(false);
    let (mysql, mut daemon) =
        shop_on(&cluster.url(), "[[rule]]\ntable = 'shop.users'\nbump = ['version']");
    daemon.start_and_find_caches();
    let node = &mut cluster.nodes[Cluster::shard_of("version")];
    let version = |node: &Redis| {
        redis::cmd("GET").arg("version").query::<u64>(&mut node.connection()).unwrap_or(0)
    };
    let change = || {
        mysql.run("UPDATE shop.users SET name = UUID() WHERE id = 1");
        daemon.wait_until_settled(&mysql);
    };
    node.wait_for_new_stamp();
    node.run("SET version 1");
    node.run("SAVE");
    (0..5).for_each(|_| change());
    assert_eq!(version(node), 11);

    node.crash();
    wait_until("it has moved on", || {
        let version = version(node);
        assert!(!(2..=11).contains(&version), "readers would find the entry of version {version}");
        version > 11
    });
    daemon.wait_until_settled(&mysql);
    node.wait_for_new_stamp();
    let before = version(node);
    change();
    assert_eq!(version(node), before + 2);
}

#[test]
fn keys_of_one_slot_share_a_command_and_each_rule_counts_its_own() {
    let cluster = Cluster::start(false);
    let rule = |name| {
        format!("[[rule]]\nname = '{name}'\ntable = 'shop.users'\nkeys = ['{name}:{{id}}']\n")
    };
    // The prefix alone decides the slot.
    let rules = format!("prefix = '{{shop}}'\n{}{}", rule("card"), rule("page"));
    let (mysql, mut daemon) = shop_on(&cluster.url(), &rules);
    cluster.fill(["{shop}card:1", "{shop}card:2", "{shop}card:4", "{shop}page:3"]);
    daemon.start_and_find_caches();
    mysql.run("UPDATE shop.users SET name = 'new'");
    daemon.wait_until_settled(&mysql);
    assert_eq!(keys(&cluster.nodes), set(["{shop}card:4"]));
    let found = |rule| daemon.metric("binsweep_deletes_found_total", &[rule]);
    assert_eq!([found("card"), found("page")], [2.0, 1.0]);
    let calls: String =
        cluster.nodes[Cluster::shard_of("{shop}")].command(&["INFO", "commandstats"]);
    assert!(calls.contains("cmdstat_unlink:calls=4,"), "{calls}");
}

#[test]
fn a_row_counts_in_the_lag_once_its_rule_has_every_key_deleted() {
    let cluster = Cluster::start(false);
    let other = "[[rule]]\nname = 'cards'\ntable = 'shop.users'\nkeys = ['card:{id}']";
    let (mysql, mut daemon) = shop_on(&cluster.url(), &format!("{USERS}{other}"));
    let allow = |keys: &str| {
        let command = format!("ACL SETUSER default resetkeys ~binsweep:* {keys}");
        cluster.nodes.iter().for_each(|node| node.run(&command));
    };
    allow("~user:*");
    daemon.start_and_find_caches();
    let rows = |pass| daemon.metric("binsweep_invalidation_lag_seconds_count", &[pass]);
    mysql.run("UPDATE shop.users SET name = 'new'");
    wait_until("one rule's rows have had both deletes", || rows("second") == 3.0);
    assert_eq!(rows("first"), 3.0);
    allow("~*");
    daemon.wait_until_settled(&mysql);
    assert_eq!([rows("first"), rows("second")], [6.0; 2]);
}
