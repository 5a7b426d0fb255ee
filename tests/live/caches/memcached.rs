//! Memcached.

use std::io::{Read, Write};

use crate::rig::{USERS, shop_on};
use crate::support::memcached::Memcached;
use crate::support::wait_until;

fn url(nodes: &[Memcached]) -> String {
    let addresses: Vec<_> = nodes.iter().map(|node| node.server.port.address()).collect();
    format!("memcached://{}", addresses.join(","))
}

#[test]
fn a_delete_goes_to_every_node_and_one_that_hangs_is_retried_alone() {
    let nodes = [(); 2].map(|()| Memcached::start(&[]));
    let (mysql, mut daemon) = shop_on(&url(&nodes), USERS);
    daemon.cli(&["check"]).expect(0, &["it takes deletes"]);
    daemon.start();
    nodes.iter().for_each(|node| node.fill(["user:1", "user:2"]));
    nodes[0].server.signal("STOP");
    mysql.run("DELETE FROM shop.users WHERE id = 1");
    wait_until("the other has both deletes", || nodes[1].connect().stat("delete_misses") >= 1);
    wait_until("it shows", || daemon.metric("binsweep_cache_up", &[]) == 0.0);
    nodes[1].fill(["user:1"]);

    nodes[0].server.signal("CONT");
    nodes[0].fill(["user:1"]);
    daemon.wait_until_settled(&mysql);
    assert_eq!(nodes.each_ref().map(|node| node.has("user:1")), [false, true]);
    assert!(nodes.iter().all(|node| node.has("user:2")));
    assert_eq!(daemon.cache_replays(), 0.0);
}

#[test]
fn no_value_becomes_a_command_or_puts_the_replies_out_of_step() {
    let nodes = [Memcached::start(&[])];
    let rule = "[[rule]]\ntable = 'shop.words'\nkeys = ['w:{word}:']\nbump = ['n:{word}:']";
    let (mysql, mut daemon) = shop_on(&url(&nodes), rule);
    mysql.run("CREATE TABLE shop.words (word VARBINARY(400))");
    daemon.start();
    let long = ["x".repeat(300), " ".repeat(200)];
    let words = ["a b", "a\r\nflush_all\r\n", "a noreply", "é\t\0", "plain"];
    nodes[0].fill(words.iter().map(|word| format!("w:{word}:")).chain(["w:a".into()]));
    let rows =
        long.iter().map(String::as_str).chain(words).map(|it| format!("(X'{}')", hex::encode(it)));
    mysql.run(&format!("INSERT INTO shop.words VALUES {}", rows.collect::<Vec<_>>().join(",")));
    daemon.wait_until_settled(&mysql);
    for word in words {
        assert!(!nodes[0].has(format!("w:{word}:")), "{word:?}");
        assert!(nodes[0].value(format!("n:{word}:")).unwrap().len() > 15, "{word:?}");
    }
    assert!(nodes[0].has("w:a"));
    assert_eq!(daemon.metric("binsweep_action_errors_total", &["too_long"]), 4.0);
    assert_eq!(daemon.metric("binsweep_action_errors_total", &[]), 4.0);

    nodes[0].fill(words.iter().map(|word| format!("w:{word}:")));
    mysql.run("TRUNCATE shop.words");
    daemon.wait_until_settled(&mysql);
    assert!(words.iter().all(|word| !nodes[0].has(format!("w:{word}:"))));
}

#[test]
fn a_purge_waits_for_a_busy_crawler_and_finds_keys_that_are_being_read() {
    let nodes = [(); 2].map(|()| Memcached::start(&[]));
    let (mysql, mut daemon) = shop_on(&url(&nodes), &format!("{USERS}bump = ['version:{{id}}']"));
    daemon.set("cache.main.prefix", "a*:").start();
    let users = |ids: std::ops::Range<u32>| ids.map(|id| format!("a*:user:{id}"));
    let kept = ["a*:user:7:cart", "a*:user:lock", "ab:user:7", "user:7"];
    nodes[0].fill(users(0..100_000));
    nodes[1].fill(users(0..10).chain(kept.map(Into::into)));
    nodes[1].connect().ask("set a*:version:7 0 0 1|5|");

    // A dump that is not read keeps the crawler.
    let mut hog = nodes[0].connect();
    wait_until("the crawler is ours", || {
        hog.send("lru_crawler metadump hash|");
        hog.line().starts_with("key=")
    });
    mysql.run("TRUNCATE shop.users");
    let connections = nodes[0].connect().stat("total_connections");
    let mut reader = nodes[0].connect();
    wait_until("the purge has asked", || reader.stat("total_connections") > connections + 1);
    drop(hog);
    let hot = format!("get {}|", users(0..200).collect::<Vec<_>>().join(" "));
    wait_until("the purge is done", || {
        reader.ask(&hot);
        daemon.metric("binsweep_purges_total", &[]) == 1.0
    });
    assert_eq!(reader.stat("curr_items"), 0);
    assert!(kept.iter().all(|key| nodes[1].has(key)) && !nodes[1].has("a*:user:7"));
    assert!(nodes[1].value("a*:version:7").unwrap().parse::<u32>().unwrap() > 5);
    assert_eq!(daemon.metric("binsweep_action_errors_total", &[]), 0.0, "{}", daemon.log());
}

#[test]
fn what_memcached_cannot_do_is_refused_before_it_is_needed() {
    let nodes = [Memcached::start(&["--disable-dumping"])];
    let (_mysql, daemon) = shop_on(&url(&nodes), USERS);
    daemon.cli(&["check"]).expect(1, &["does not list its keys"]);
    let file = std::fs::read_to_string(daemon.path("binsweep.toml")).unwrap();
    for action in [
        "fields = [{ key = 'a', field = 'b' }]",
        "tags = [{ key = 'a' }]",
        "publish = [{ channel = 'a', message = 'b' }]",
    ] {
        daemon.write("binsweep.toml", format!("{file}{action}"));
        let setting = format!("rule[0].{}", action.split(' ').next().unwrap());
        daemon.cli(&["run"]).expect(2, &[&setting, "is a Memcached"]);
    }
}

/// Stores or looks for a key with the binary protocol, and returns whether that succeeded.
fn in_binary(node: &Memcached, key: &str, stores: bool) -> bool {
    let (code, extras) = if stores { (0x01, 8) } else { (0x00, 0) };
    let length = ((extras + key.len()) as u32).to_be_bytes();
    let header = [0x80, code, 0, key.len() as u8, extras as u8, 0, 0, 0];
    let (mut wire, mut reply) = (node.connect(), [0; 24]);
    wire.0
        .get_mut()
        .write_all(&[&header[..], &length, &vec![0; 12 + extras], key.as_bytes()].concat())
        .unwrap();
    wire.0.read_exact(&mut reply).unwrap();
    reply[6..8] == [0, 0]
}

#[test]
fn a_long_key_with_a_space_is_reached_where_a_binary_client_can_have_stored_it() {
    let nodes = [Memcached::start(&[]), Memcached::start(&["--protocol=ascii"])];
    let rule = "[[rule]]\ntable = 'shop.words'\nkeys = ['w:{word}']\nbump = ['n:{word}']";
    let (mysql, mut daemon) = shop_on(&url(&nodes), rule);
    mysql.run("CREATE TABLE shop.words (word VARCHAR(400))");
    daemon.start();
    let word = "a b".repeat(80);
    let keys = [format!("w:{word}"), format!("w:{word}c")];
    assert!(keys.iter().all(|key| in_binary(&nodes[0], key, true)));
    mysql.run(&format!("INSERT INTO shop.words VALUES ('{word}')"));
    daemon.wait_until_settled(&mysql);
    assert_eq!(keys.each_ref().map(|key| in_binary(&nodes[0], key, false)), [false, true]);
    assert!(in_binary(&nodes[0], &format!("n:{word}"), false));
    assert_eq!(
        daemon.metric("binsweep_action_errors_total", &[]),
        daemon.metric("binsweep_action_errors_total", &["too_long"])
    );

    mysql.run("TRUNCATE shop.words");
    daemon.wait_until_settled(&mysql);
    assert!(!in_binary(&nodes[0], &keys[1], false));
}
