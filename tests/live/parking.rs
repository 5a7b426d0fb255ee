//! Retries through a real RabbitMQ.

use std::fs;
use std::time::Duration;

use crate::rig::{self, Rig, numbers};
use crate::support::mysql::gtid_options;
use crate::support::proxy::Proxy;
use crate::support::rabbitmq::Rabbitmq;
use crate::support::redis::Redis;
use crate::support::{holds_for, wait_until, wait_within};

fn start_with_broker(rig: &mut Rig) -> Rabbitmq {
    let broker = Rabbitmq::start();
    rig.daemon.set("rabbitmq.url", broker.url()).start();
    wait_for_broker(rig, true);
    broker
}

/// Redis goes on refusing deletes.
fn park_a_change(rig: &Rig) {
    rig.redis.refuse_deletes(true);
    rig.change(1);
    rig.settle();
}

fn wait_for_broker(rig: &Rig, up: bool) {
    wait_until("the broker's state shows", || rig.daemon.status()["broker"]["up"] == up);
}

fn wait_until_drained(rig: &Rig) {
    wait_until("nothing is owed", || {
        rig.daemon.metric("binsweep_retry_backlog", &[])
            + rig.daemon.metric("binsweep_oldest_owed_seconds", &[])
            == 0.0
    });
}

#[test]
fn the_broker_alone_gets_a_key_deleted_after_the_checkpoint_is_lost() {
    let mut rig = Rig::new(&[]);
    let broker = start_with_broker(&mut rig);
    rig.daemon.cli(&["check"]).expect(0, &["the login works"]);
    let queues = broker.control(&["list_queues", "--no-table-headers", "name", "type", "durable"]);
    assert_eq!(
        queues
            .lines()
            .filter(|queue| queue.starts_with("binsweep.") && queue.ends_with("quorum\ttrue"))
            .count(),
        6,
        "{queues}"
    );

    park_a_change(&rig);
    assert_eq!(rig.daemon.metric("binsweep_parked_total", &[]), 1.0);
    wait_until("the backlog shows", || rig.daemon.metric("binsweep_retry_backlog", &[]) >= 1.0);
    assert!(rig.daemon.metric("binsweep_oldest_owed_seconds", &["first"]) > 0.0);
    rig.daemon.kill();
    fs::remove_file(rig.daemon.path("binsweep.state")).unwrap();
    rig.daemon.start();
    holds_for(Duration::from_secs(5), "Redis refuses", || rig.redis.has("user:1"));

    rig.redis.refuse_deletes(false);
    wait_within(Duration::from_secs(20), "the key is deleted", || !rig.redis.has("user:1"));
    wait_until("the second delete is done", || {
        rig.daemon.metric("binsweep_deletes_total", &["second"]) >= 1.0
    });
    wait_until_drained(&rig);
}

#[test]
fn parked_work_waits_at_the_gate_and_a_restart_leaves_the_store_unsure_until_then() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    let _broker = start_with_broker(&mut rig);
    replica.replication("STOP REPLICA SQL_THREAD");
    park_a_change(&rig);
    assert!(rig.daemon.is_marked("user:1") && !rig.daemon.is_marked("user:2"));

    rig.daemon.stop().start();
    rig.redis.refuse_deletes(false);
    rig.wait_until_deleted("user:1");
    // A message that was in flight at the stop comes twice, so the first delete may be repeated.
    let seconds = || rig.daemon.metric("binsweep_deletes_total", &["second"]);
    holds_for(Duration::from_secs(3), "the second delete waits", || {
        seconds() == 0.0 && rig.daemon.is_marked("user:1")
    });
    assert_eq!(rig.daemon.metric("binsweep_store_unsure", &[]), 1.0);

    rig.redis.fill(["user:1"]);
    replica.replication("START REPLICA SQL_THREAD");
    wait_until("the second delete is done", || seconds() > 0.0);
    rig.wait_until_deleted("user:1");
    rig.daemon.wait_until_sure();
}

#[test]
fn work_parked_before_a_failover_waits_for_the_new_source_instead() {
    let (mut rig, replica) = Rig::with_replica(&gtid_options());
    let proxy = Proxy::to(&[&rig.mysql.server.port]);
    rig.daemon.set("source.url", format!("mysql://root@{}", proxy.port.address()));
    let _broker = start_with_broker(&mut rig);
    replica.replication("STOP REPLICA");
    park_a_change(&rig);
    rig.daemon.stop();

    // The transaction that the message waits for will never be applied anywhere.
    std::mem::replace(&mut rig.mysql, replica).server.kill();
    rig.mysql.replication("RESET REPLICA ALL");
    proxy.point_at(&[&rig.mysql.server.port]);
    rig.redis.refuse_deletes(false);
    rig.daemon.start();
    wait_until("the second delete is done", || {
        rig.daemon.metric("binsweep_deletes_total", &["second"]) >= 1.0
    });
    rig.expect(&[], &["rollback"]);
}

#[test]
fn a_broker_crash_loses_nothing_that_was_parked_before_or_failed_during_it() {
    let mut rig = Rig::new(&[]);
    let mut broker = start_with_broker(&mut rig);
    park_a_change(&rig);
    broker.server.kill();
    wait_for_broker(&rig, false);
    rig.change(2);

    broker.start_again();
    rig.settle();
    rig.redis.refuse_deletes(false);
    wait_until("both keys are deleted", || rig.redis.len() == 0);
    wait_until_drained(&rig);
}

#[test]
fn retries_never_run_out_by_the_brokers_count_of_deliveries_or_of_rounds() {
    let mut rig = Rig::new(&[]);
    let broker = start_with_broker(&mut rig);
    rig.redis.refuse_deletes(true);
    rig.change(1);
    wait_until("it has been round twice", || broker.borrow("binsweep.wait.5s").is_some());
    rig.daemon.stop();
    for _ in 0..30 {
        let mut message = None;
        wait_until("it is offered again", || {
            message = broker.borrow("binsweep.retry");
            message.is_some()
        });
        let headers = message.unwrap().headers().clone().unwrap();
        let queues_left = headers.inner()["x-death"].as_array().unwrap().as_slice().len();
        assert_eq!(queues_left, 1, "{headers:?}");
    }
    rig.redis.refuse_deletes(false);
    rig.daemon.start();
    rig.wait_until_deleted("user:1");
    wait_until_drained(&rig);
    assert_eq!(rig.daemon.metric("binsweep_dead_letters", &[]), 0.0);
}

#[test]
fn parked_work_that_the_broker_loses_is_replayed() {
    let mut rig = Rig::new(&[]);
    let mut broker = start_with_broker(&mut rig);
    park_a_change(&rig);
    broker.server.kill();
    fs::remove_dir_all(broker.server.dir.path().join("data")).unwrap();
    wait_for_broker(&rig, false);
    broker.start_again();
    wait_until("the loss is seen", || {
        rig.daemon.metric("binsweep_replays_total", &["broker"]) == 1.0
    });
    rig.redis.refuse_deletes(false);
    rig.wait_until_deleted("user:1");
    wait_until_drained(&rig);
}

#[test]
fn a_new_leader_replays_parked_work_only_if_the_broker_cannot_give_it_back() {
    let mut rig = Rig::new(&[]);
    let mut broker = start_with_broker(&mut rig);
    for (fault, replays) in [("none", 0.0), ("loses its data", 1.0), ("stays down", 1.0)] {
        park_a_change(&rig);
        rig.daemon.stop();
        if fault != "none" {
            broker.server.kill();
        }
        if fault == "loses its data" {
            fs::remove_dir_all(broker.server.dir.path().join("data")).unwrap();
            broker.start_again();
        }
        rig.redis.refuse_deletes(false);
        rig.daemon.start();
        rig.wait_until_deleted("user:1");
        wait_until_drained(&rig);
        let is_exact = || rig.daemon.metric("binsweep_replays_total", &["broker"]) == replays;
        // An empty broker is believed after about six seconds.
        holds_for(Duration::from_secs(if fault == "none" { 8 } else { 1 }), fault, is_exact);
        rig.expect(&[], &[]);
    }
}

#[test]
fn a_subscription_that_goes_silent_is_replaced() {
    let (mut rig, broker) = (Rig::new(&[]), Rabbitmq::start());
    let proxy = Proxy::to(&[&broker.server.port]);
    rig.daemon.set("rabbitmq.url", format!("amqp://{}", proxy.port.address())).start();
    wait_for_broker(&rig, true);
    park_a_change(&rig);
    proxy.go_silent();
    wait_for_broker(&rig, false);
    rig.redis.refuse_deletes(false);
    rig.wait_until_deleted("user:1");
    wait_until_drained(&rig);
}

#[test]
fn under_a_memory_alarm_work_stays_owed_and_parking_resumes_after_it() {
    let mut rig = Rig::new(&[]);
    let broker = start_with_broker(&mut rig);
    broker.control(&["set_vm_memory_high_watermark", "0"]);
    rig.redis.refuse_deletes(true);
    let before = rig.daemon.status()["checkpoint"]["position"].clone();
    rig.change(1);
    wait_for_broker(&rig, false);
    assert_eq!(rig.daemon.status()["checkpoint"]["position"], before);
    rig.redis.refuse_deletes(false);
    rig.expect(&[], &[]);

    broker.control(&["set_vm_memory_high_watermark", "0.6"]);
    wait_for_broker(&rig, true);
}

#[test]
fn a_message_that_no_queue_takes_is_not_taken_for_parked() {
    let mut rig = Rig::new(&[]);
    let broker = start_with_broker(&mut rig);
    for _ in 0..2 {
        broker.control(&["delete_queue", "binsweep.wait.1s"]);
        rig.redis.refuse_deletes(true);
        rig.change(1);
        rig.settle();
        rig.redis.refuse_deletes(false);
        rig.wait_until_deleted("user:1");
        wait_until_drained(&rig);
    }
}

#[test]
fn only_a_message_that_cannot_be_read_or_names_no_cache_is_set_aside() {
    let mut rig = Rig::new(&[]);
    let broker = start_with_broker(&mut rig);
    let sample = include_str!("../fixtures/parked-1.json");
    rig.redis.fill(["user:7"]);
    for message in [
        "not JSON",
        &sample.replace("\"main\"", "\"gone\""),
        &sample.replace("\"version\": 1", "\"version\": 99"),
        sample,
    ] {
        broker.publish("binsweep.retry", message);
    }
    rig.wait_until_deleted("user:7");
    wait_until("the others are set aside", || {
        rig.daemon.metric("binsweep_dead_letters", &[]) == 3.0
    });
    wait_until_drained(&rig);
}

#[test]
fn a_second_daemon_on_the_same_queues_parks_nothing_and_says_why() {
    let mut rig = Rig::new(&[]);
    let broker = start_with_broker(&mut rig);
    let other_cache = Redis::start();
    let mut other = rig::daemon(&rig.mysql.url(), &other_cache, rig::USERS);
    other.set("rabbitmq.url", broker.url()).start();
    wait_until("it has noticed", || other.log().contains("another binsweep is using these queues"));

    other_cache.fill(["user:1"]);
    other_cache.refuse_deletes(true);
    rig.change(1);
    wait_until("it has failed many times", || {
        other.metric("binsweep_action_errors_total", &[]) > 5.0
    });
    assert_eq!(
        [&rig.daemon, &other].map(|daemon| daemon.metric("binsweep_broker_up", &[])),
        [1.0, 0.0]
    );
    other_cache.refuse_deletes(false);
    wait_until("its key is deleted", || !other_cache.has("user:1"));
}

#[test]
fn work_past_the_memory_limit_is_parked_so_that_first_deletes_go_on() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    rig.daemon.set("limits.memory", "256KiB");
    let _broker = start_with_broker(&mut rig);
    replica.replication("STOP REPLICA SQL_THREAD");
    let keys = || (10..100_010).map(|id| format!("user:{id}"));
    rig.redis.fill(keys());
    rig.mysql.run(&format!("INSERT INTO shop.users (id) SELECT n + 10 FROM {}", numbers(5)));
    wait_until("every key is deleted once", || rig.redis.len() == 0);
    assert!(rig.daemon.metric("binsweep_parked_total", &[]) > 50_000.0);

    rig.redis.fill(keys().chain(["user:1".into()]));
    replica.replication("START REPLICA SQL_THREAD");
    wait_until("every key is deleted again", || rig.redis.len() == 1);
    rig.expect(&["user:1"], &[]);
    assert_eq!(rig.daemon.metric("binsweep_marks", &[]), 0.0);
}

#[test]
fn a_replay_that_was_parked_does_not_turn_a_replicas_return_into_a_purge() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    rig.daemon.set("second_delete.max_replica_wait", "1s");
    let _broker = start_with_broker(&mut rig);
    wait_until("Redis is known", || rig.daemon.metric("binsweep_cache_up", &[]) == 1.0);
    rig.redis.fill(["user:1", "user:9"]);
    rig.redis.run("SAVE");
    replica.replication("STOP REPLICA SQL_THREAD");
    rig.change(1);
    rig.settle();
    assert_eq!(rig.daemon.metric("binsweep_replica_left_out", &[]), 1.0);

    // The snapshot's replay is parked before its delay is over, and left to the next process.
    rig.daemon.stop();
    rig.redis.server.kill();
    rig.redis.start_again();
    rig.redis.refuse_deletes(true);
    rig.daemon.set("second_delete.delay", "1h").start();
    wait_until("the replay is parked", || rig.daemon.metric("binsweep_retry_backlog", &[]) > 0.0);
    rig.daemon.stop();
    rig.redis.refuse_deletes(false);
    rig.daemon.set("second_delete.delay", "50ms").start();
    rig.settle();
    wait_until_drained(&rig);

    rig.redis.fill(["user:1"]);
    replica.replication("START REPLICA SQL_THREAD");
    rig.wait_until_deleted("user:1");
    rig.expect(&["user:9"], &[]);
}
