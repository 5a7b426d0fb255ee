//! From sending an UPDATE until Redis announces that its key is deleted.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::bare::Bare;
use crate::quantile;
use crate::rig::{COLUMNS, Peer, Rig, key};
use crate::support::daemon::Daemon;
use crate::support::{PATIENCE, wait_until};

/// The programs take turns, so that a drift in the machine's speed meets them all.
const ROUNDS: usize = 4;
/// In each round.
const SAMPLES: usize = 1250;
const WARM_UP: usize = 250;
const PAUSE: Duration = Duration::from_millis(1);
const STEADY_RATE: u32 = 2000;
const STEADY_SECONDS: u32 = 10;

/// One round's latencies: those of a program, and those of the application beside it.
type Round = [Vec<Duration>; 2];

struct Deletions(redis::Connection);

impl Deletions {
    fn watch(rig: &Rig) -> Self {
        let mut connection = rig.redis.connection();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        redis::cmd("SUBSCRIBE").arg("__keyevent@0__:del").exec(&mut connection).unwrap();
        Self(connection)
    }

    fn wait_for(&mut self, key: &str) {
        let message = redis::Msg::from_owned_value(self.0.recv_response().unwrap()).unwrap();
        assert_eq!(message.get_payload_bytes(), key.as_bytes());
    }
}

fn prepare(rig: &Rig) {
    rig.mysql.run(&format!(
        "CREATE TABLE IF NOT EXISTS shop.own {COLUMNS}; INSERT IGNORE INTO shop.own SELECT * FROM shop.t WHERE id < {}",
        WARM_UP + SAMPLES
    ));
    rig.redis.run("CONFIG SET notify-keyspace-events Eg");
}

/// Takes turns between two daemons, each beside the application.
pub fn compare(rig: &Rig, names: [&str; 2], daemons: impl Fn() -> [Daemon; 2]) {
    prepare(rig);
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (rounds, mut daemon) in rounds.iter_mut().zip(daemons()) {
            daemon.start();
            rounds.push(alternate(rig, true));
        }
    }
    names.iter().zip(rounds).for_each(|(name, rounds)| show(name, &rounds));
    rig.redis.command::<()>(&["CONFIG", "SET", "notify-keyspace-events", ""]);
}

pub fn run(rig: &Rig) {
    prepare(rig);
    for (name, binlog, redo) in [("synced to disk, as by default", 1, 1), ("not synced", 0, 2)] {
        println!("commits {name}; p50 and p99 in ms");
        rig.mysql.run(&format!(
            "SET GLOBAL sync_binlog = {binlog}, innodb_flush_log_at_trx_commit = {redo}"
        ));
        let (mut alone, mut ours, mut peers) =
            (Vec::new(), Vec::new(), Peer::ALL.map(|_| Vec::new()));
        for _ in 0..ROUNDS {
            for (peer, rounds) in Peer::ALL.into_iter().zip(&mut peers) {
                let ports = [&rig.mysql.server.port, &rig.redis.server.port];
                let mut running = peer.spawn(ports, &rig.mysql.position(), "t");
                wait_until("the peer is ready", || running.is_ready());
                rounds.push(alternate(rig, true));
            }
            let mut daemon = rig.daemon("shop.t", "");
            daemon.start();
            ours.push(alternate(rig, true));
            drop(daemon);
            alone.extend(alternate(rig, false).concat());
        }
        show("binsweep", &ours);
        Peer::ALL.iter().zip(peers).rev().for_each(|(peer, rounds)| show(peer.name(), &rounds));
        let [p50, p99] = percentiles(&alone);
        println!("  {:35} the application {p50:6.3} {p99:6.3}", "no program");
    }
    let mut daemon = rig.daemon("shop.t", "");
    daemon.start();
    under_steady_load(rig);
    rig.redis.command::<()>(&["CONFIG", "SET", "notify-keyspace-events", ""]);
}

/// Takes turns with an application that updates a table of its own and then deletes the key.
/// A program reads that update too, which slows the application, so it is also timed with none.
fn alternate(rig: &Rig, has_program: bool) -> Round {
    let own_key = |id| format!("own:{id}");
    rig.redis.fill((0..WARM_UP + SAMPLES).flat_map(|id| [key(id), own_key(id)]));
    let (mut mysql, mut redis) = (Bare::connect(&rig.mysql.server.port), rig.redis.connection());
    let (mut deletions, mut theirs, mut ours) = (Deletions::watch(rig), Vec::new(), Vec::new());
    for id in 0..WARM_UP + SAMPLES {
        thread::sleep(PAUSE);
        let start = Instant::now();
        mysql.run(&format!("UPDATE shop.own SET k = k + 1 WHERE id = {id}"));
        redis
            .send_packed_command(&redis::cmd("UNLINK").arg(own_key(id)).get_packed_command())
            .unwrap();
        deletions.wait_for(&own_key(id));
        theirs.push(start.elapsed());
        redis.recv_response().unwrap();
        if !has_program {
            continue;
        }

        thread::sleep(PAUSE);
        let start = Instant::now();
        mysql.send(&format!("UPDATE shop.t SET k = k + 1 WHERE id = {id}"));
        deletions.wait_for(&key(id));
        ours.push(start.elapsed());
        mysql.finish();
    }
    [ours, theirs].map(|times| times.into_iter().skip(WARM_UP).collect())
}

/// p50 and p99, in ms.
fn percentiles(times: &[Duration]) -> [f64; 2] {
    [0.5, 0.99].map(|at| 1e3 * quantile(times, at))
}

/// The rounds' samples count together. Their own ratios show how far the last figure can be trusted.
fn show(name: &str, rounds: &[Round]) {
    let [ours, theirs] = [0, 1].map(|side| {
        percentiles(&Vec::from_iter(rounds.iter().flat_map(|round| round[side].iter().copied())))
    });
    let ratio =
        |[ours, theirs]: &Round| format!("{:.2}", percentiles(ours)[1] / percentiles(theirs)[1]);
    println!(
        "  {name:19} {:6.3} {:6.3}   the application {:6.3} {:6.3}   ratios {:.2} {:.2}, by round {}",
        ours[0],
        ours[1],
        theirs[0],
        theirs[1],
        ours[0] / theirs[0],
        ours[1] / theirs[1],
        Vec::from_iter(rounds.iter().map(ratio)).join(" ")
    );
}

fn under_steady_load(rig: &Rig) {
    let count = (STEADY_RATE * STEADY_SECONDS) as usize;
    rig.redis.fill((0..count).map(key));
    let (mut mysql, mut deletions) = (Bare::connect(&rig.mysql.server.port), Deletions::watch(rig));
    let ((sent, times), began) = (mpsc::channel(), Instant::now());
    thread::spawn(move || {
        for id in 0..count {
            let turn = began + Duration::from_secs(id as u64) / STEADY_RATE;
            thread::sleep(turn.saturating_duration_since(Instant::now()));
            sent.send(Instant::now()).unwrap();
            mysql.run(&format!("UPDATE shop.t SET k = k + 1 WHERE id = {id}"));
        }
    });
    let lag = |(id, start): (usize, Instant)| {
        deletions.wait_for(&key(id));
        start.elapsed()
    };
    let lags: Vec<_> = times.iter().enumerate().map(lag).collect();
    let [p50, p99] = percentiles(&lags);
    let rate = count as f64 / began.elapsed().as_secs_f64();
    println!("binsweep under {rate:.0} commits/s, not synced: p50 {p50:.3} ms, p99 {p99:.3} ms");
}
