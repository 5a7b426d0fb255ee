//! How fast a backlog is caught up, with marks and second deletes on, and every key in Redis.

use crate::backlog::{Backlog, Shard, unlink};
use crate::bare::Bare;
use crate::cpu::{PROGRAMS, Run};
use crate::quantile;
use crate::rig::{Peer, ROWS, Rig, key};
use crate::support::daemon::Daemon;

const ROUNDS: usize = 7;
/// Rows, and how many of them each transaction updates.
const WORKLOADS: [(usize, usize); 2] = [(ROWS, 1000), (100_000, 1)];

pub fn beside_peers(rig: &Rig) {
    for (rows, per_transaction) in WORKLOADS {
        let mut daemon = rig.daemon("shop.t", "");
        let checkpoint = rig.checkpoint(&mut daemon);
        let backlog = write(rig, rows, per_transaction);
        println!("{rows} rows, {per_transaction} to a transaction");
        race(&backlog, &mut daemon, &checkpoint, &Peer::ALL);
    }
}

/// Prints the limit, and how near to it the daemon and the peers come.
pub fn race(backlog: &Backlog, daemon: &mut Daemon, checkpoint: &[u8], peers: &[Peer]) {
    // The fastest peer takes turns with the daemon. The others are too slow to run more than once.
    let (fastest, others) = peers.split_last().unwrap();
    let mut runs: [Vec<Run>; 5] = Default::default();
    for _ in 0..ROUNDS {
        runs[0].push(backlog.without_follower(true, false));
        runs[1].push(backlog.without_follower(false, true));
        runs[2].push(backlog.without_follower(true, true));
        runs[3].push(backlog.catch_up(daemon, checkpoint));
        runs[4].push(backlog.catch_up_with(*fastest));
    }
    let [drain, delete, both, ours, theirs] = runs.map(Run::median);
    let columns = PROGRAMS.map(|name| format!("{name:>7}")).concat();
    println!("  {:28}    rows/s  of the limit  seconds   CPU seconds:{columns}", "");
    let show = |name: &str, Run { time, cpu }| {
        let (seconds, share) =
            (time.as_secs_f64(), drain.time.max(delete.time).div_duration_f64(time));
        let (rate, percent) = (backlog.rows as f64 / seconds, 100.0 * share);
        let cpu = cpu.map(|time| format!("{:7.3}", time.as_secs_f64())).concat();
        println!("  {name:28} {rate:9.0} {percent:12.0}% {seconds:8.3} {:14}{cpu}", "");
    };
    show("draining the binlog", drain);
    show("deleting from prepared bytes", delete);
    show("both at once", both);
    show("binsweep", ours);
    show(fastest.name(), theirs);
    others.iter().rev().for_each(|&peer| show(peer.name(), backlog.catch_up_with(peer)));
}

pub fn with_many_rules(rig: &Rig) {
    let (mut rules, mut session) = (String::new(), rig.mysql.session());
    for table in 0..1000 {
        session.run(&format!("CREATE TABLE shop.other{table} (id INT PRIMARY KEY)"));
        rules +=
            &format!("[[rule]]\ntable = 'shop.other{table}'\nkeys = ['other{table}:{{id}}']\n");
    }
    compare(rig, "1,000 more rules take", || {
        [rig.daemon("shop.t", ""), rig.daemon("shop.t", &rules)]
    });
}

/// Takes turns between two daemons, and prints the second one's time over the first one's.
pub fn compare(rig: &Rig, second_takes: &str, daemons: impl Fn() -> [Daemon; 2]) {
    for (rows, per_transaction) in WORKLOADS {
        let mut daemons = daemons();
        let checkpoints = daemons.each_mut().map(|daemon| rig.checkpoint(daemon));
        let backlog = write(rig, rows, per_transaction);
        let mut times = [Vec::new(), Vec::new()];
        for turn in (0..2 * ROUNDS).map(|round| round % 2) {
            times[turn].push(backlog.catch_up(&mut daemons[turn], &checkpoints[turn]).time);
        }
        let [first, second] = times.map(|times| quantile(&times, 0.5));
        println!(
            "{rows} rows, {per_transaction} to a transaction: {second_takes} {:.2} times as long",
            second / first
        );
    }
}

fn write(rig: &Rig, rows: usize, per_transaction: usize) -> Backlog<'_> {
    let Rig { mysql, redis } = rig;
    let (start, mut session) = (mysql.position(), Bare::connect(&mysql.server.port));
    for first in (0..rows).step_by(per_transaction) {
        let last = first + per_transaction - 1;
        session.run(&format!("UPDATE shop.t SET k = k + 1 WHERE id BETWEEN {first} AND {last}"));
    }
    let keys: Vec<_> = (0..rows).map(key).collect();
    let commands = keys.chunks(512).map(unlink).collect();
    let shards = vec![Shard { redis, port: &redis.server.port, keys, commands }];
    Backlog { mysql, port: &mysql.server.port, table: "t", start, rows, shards }
}
