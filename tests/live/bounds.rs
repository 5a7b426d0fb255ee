//! The bounds that are counts or bytes, and text that must stay text. `benches/scale` has the times.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::rig::{self, Rig, numbers, set};
use crate::support::rabbitmq::Rabbitmq;
use crate::support::{holds_for, wait_until};

#[test]
fn wide_lookups_stay_within_the_limit_while_the_cache_is_down_and_are_parked_in_pieces() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run(&format!(
        "CREATE TABLE shop.pages (page INT); INSERT INTO shop.pages SELECT n FROM {};
         INSERT INTO shop.users (id) SELECT n + 10 FROM {} WHERE n < 29",
        numbers(4),
        numbers(2)
    ));
    rig.write_rules("[[rule]]\ntable = 'shop.users'\nlookup = 'SELECT page FROM pages WHERE :id > 0'\nkeys = ['page:{id}:{page}']");
    rig.redis.refuse_deletes(true);
    rig.redis.fill(["page:1:0", "page:38:9999", "page:39:0"]);
    rig.daemon.set("limits.memory", "1MiB").start();
    rig.mysql.run("UPDATE shop.users SET name = 'new'");
    wait_until("the memory is full", || rig.daemon.status()["owed"]["paused"] == true);
    holds_for(Duration::from_secs(1), "at most four answers come on top", || {
        rig.daemon.metric("binsweep_owed_bytes", &[]) < 2_200_000.0
    });

    // This broker would refuse any one change's keys as one message.
    let broker = Rabbitmq::start_with("max_message_size = 120000");
    rig.daemon.stop().set("rabbitmq.url", broker.url()).start();
    wait_until("all are parked", || rig.daemon.metric("binsweep_parked_total", &[]) >= 320_000.0);
    rig.redis.refuse_deletes(false);
    wait_until("they are deleted", || rig.redis.keys() == set(["page:39:0"]));
}

#[test]
fn globs_widen_for_a_burst_of_many_or_of_long_ones_and_are_then_narrow_again() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run("CREATE TABLE shop.words (word TEXT)");
    rig.write_rules("[[rule]]\ntable = 'shop.words'\npatterns = ['w:{word}:*']");
    rig.daemon.set("second_delete.delay", "300ms").start();
    for (count, length) in [(1100, 1), (990, 10_000)] {
        rig.redis.fill([format!("w:{}7:page", "x".repeat(length))]);
        let rows = format!(
            "SELECT CONCAT(REPEAT('x', {length}), n) FROM {} WHERE n < {count}",
            numbers(4)
        );
        rig.mysql.run(&format!("INSERT INTO shop.words {rows}"));
        // There is always a newer glob that is not yet due.
        let (mut session, mut enough) = (rig.mysql.session(), 0);
        wait_until("a scan has spared a key that no change has asked for", || {
            session.run("INSERT INTO shop.words VALUES ('trickle')");
            let scans = rig.daemon.metric("binsweep_purges_total", &[]) as u32;
            if rig.redis.keys() != set(["w:other:page"]) {
                rig.redis.fill(["w:other:page"]);
                enough = scans + 3;
            }
            scans >= enough
        });
        rig.expect(&["w:other:page"], &[]);
    }
    assert_eq!(rig.daemon.metric("binsweep_action_errors_total", &[]), 0.0);
}

#[test]
fn an_idle_state_row_writes_little_to_the_binlog_however_many_tables_there_are() {
    let mut rig = Rig::new(&[]);
    rig.mysql.run(&String::from_iter(
        (0..200).map(|it| format!("CREATE TABLE shop.part{it} (id INT, column{it} INT);")),
    ));
    rig.write_rules("[[rule]]\ntable = 'shop.part*'\nkeys = ['{@table}:{id}']");
    rig.share_state().start();
    let saves = || {
        rig.mysql
            .value("SELECT saves FROM binsweep.state WHERE name = 'shop'")
            .parse::<u64>()
            .unwrap()
    };
    let after = |more| {
        let wanted = saves() + more;
        wait_until("it has saved again", || saves() >= wanted);
        (saves(), rig.mysql.position().1)
    };
    let (before, later) = (after(3), after(4));
    let each = (later.1 - before.1) / (later.0 - before.0);
    assert!(each < 4096, "a save takes {each} bytes");

    // A failover can take the second row back in time.
    rig.mysql.run(
        "UPDATE binsweep.state SET address = '0', checkpoint = '{}' WHERE name = 'shop#tables'",
    );
    after(1);
    rig.daemon.kill().cli(&["check"]).expect(0, &["reading will go on"]);
}

#[test]
fn a_flood_of_http_clients_is_cut_down_and_keeps_no_probe_out() {
    let mut rig = Rig::started(&[]);
    let connect = |_| TcpStream::connect(rig.daemon.http.address()).unwrap();
    let mut silent: Vec<_> = (0..600).map(connect).collect();
    assert_eq!(rig.daemon.get("/healthz").unwrap().0, 200);
    let descriptors = format!("/proc/{}/fd", rig.daemon.process().id());
    assert!(std::fs::read_dir(descriptors).unwrap().count() < 200);
    // Even the newest is ended in time.
    assert_eq!(silent.pop().unwrap().read(&mut [0]).unwrap(), 0);

    let (mut large, mut answer) = (TcpStream::connect(rig.daemon.http.address()).unwrap(), [0; 12]);
    write!(large, "POST /key HTTP/1.1\r\nContent-Length: 2000000\r\n\r\n{}", "k".repeat(132_000))
        .unwrap();
    large.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");
}

#[test]
fn the_store_hangs_up_on_an_http_request_before_its_body() {
    let mut rig = Rig::new(&[]);
    rig.daemon.set("second_delete.delay", "1h").start().wait_until_sure();
    rig.change(1);
    rig.wait_until_deleted("user:1");
    let (mut browser, mut answer) =
        (TcpStream::connect(rig.daemon.store.address()).unwrap(), Vec::new());
    browser
        .write_all(b"POST / HTTP/1.1\r\nHost: store\r\n\r\ndelete mark:user:1\r\nquit\r\n")
        .unwrap();
    browser.read_to_end(&mut answer).ok();
    assert!(answer.is_empty() && rig.daemon.is_marked("user:1"));
}

#[test]
fn a_tables_name_forges_no_line_and_steers_no_terminal() {
    let mut rig = Rig::new(&[]);
    rig.daemon = rig::daemon(
        &rig.mysql.url(),
        &rig.redis,
        "[[rule]]\nname = 'all'\ntable = 'shop.user*'\nkeys = ['{@table}:{id}']",
    );
    rig.daemon.start();
    rig.mysql.run("CREATE TABLE shop.`users\nFORGED \x1b[2J` (other INT)");
    rig.daemon.wait_for_problem("rule_waiting");
    let status = rig.daemon.cli(&["status"]);
    for text in [rig.daemon.log(), status.expect(0, &[]).stdout.clone()] {
        assert!(
            text.contains("FORGED") && !text.contains("\nFORGED") && !text.contains('\x1b'),
            "{text}"
        );
    }
}
