//! Measures what a source costs an idle daemon, and whether the catch-up of several uses several cores.
//! `docs/performance.md` has the method.
//!
//! `cargo bench --bench sources` starts 32 MySQL servers, which take about 6 GiB of memory.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use self::support::daemon::Daemon;
use self::support::mysql::{Mysql, gtid_options, numbers};
use self::support::redis::Redis;
use self::support::wait_within;

const SOURCES: usize = 32;
const RULES: usize = 20;
const IDLE: Duration = Duration::from_secs(30);
/// In each backlog, of all its sources together.
const ROWS: usize = 1_000_000;
const ROUNDS: usize = 3;

fn main() {
    let options =
        [gtid_options(), vec!["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2"]].concat();
    let primaries =
        Vec::from_iter((0..SOURCES / 4).flat_map(|_| Mysql::start_several::<4>(&options)));
    let tables = (0..RULES)
        .map(|it| format!("CREATE TABLE shop.t{it} (id INT PRIMARY KEY, k INT, word TEXT);"));
    let schema = format!("CREATE DATABASE shop; {}", String::from_iter(tables));
    primaries.iter().for_each(|primary| _ = primary.run(&schema));
    let cores = std::thread::available_parallelism().unwrap().get();
    println!("on {}, with {cores} cores", *support::mysql::VERSION);

    println!("idle for {IDLE:?}, with {RULES} rules and a state table:");
    for count in [1, SOURCES] {
        let (mebibytes, share) = idle(&primaries[..count]);
        println!(
            "  {count:2} sources: at most {mebibytes:.0} MiB, and {:.1}% of a core",
            100.0 * share
        );
    }

    // The others would take the cores from the measurement.
    let primaries = Vec::from_iter(primaries.into_iter().take(cores));
    let insert = format!("INSERT INTO shop.t0 SELECT n, 0, MD5(n) FROM {}", numbers(6));
    primaries[0].run(&insert);
    primaries[1..]
        .iter()
        .for_each(|it| _ = it.run(&format!("{insert} WHERE n < {}", ROWS / cores)));
    println!("catch-up of {ROWS} rows, as the median of {ROUNDS} rounds:");
    // The second rule leaves Redis nearly idle, so that it shows what the daemon itself can use.
    for (name, condition) in [
        ("a key for each row", ""),
        (
            "a digest for each row, and few keys",
            "where = \"md5(sha1(md5(word))) = 'none' or id < 1000\"",
        ),
    ] {
        let mut rounds = Vec::from_iter(
            (0..ROUNDS).map(|_| [1, cores].map(|it| catch_up(&primaries[..it], condition))),
        );
        rounds.sort_by(|a, b| (a[0].0 / a[1].0).total_cmp(&(b[0].0 / b[1].0)));
        let [(one, one_busy), (several, busy)] = rounds[ROUNDS / 2];
        println!(
            "  {name}: {cores} sources are {:.2} times as fast as one, and the daemon uses {busy:.2} cores against {one_busy:.2}",
            one / several
        );
    }
}

fn daemon(primaries: &[Mysql], redis: &Redis, condition: &str) -> Daemon {
    let sources = primaries
        .iter()
        .enumerate()
        .map(|(index, it)| format!("sources.s{index}.url = '{}/shop'\n", it.url()));
    let rules = (0..RULES)
        .map(|it| format!("[[rule]]\ntable = 't{it}'\nkeys = ['t{it}:{{id}}']\n{condition}\n"));
    let cache = format!("cache.main.url = '{}'\n", redis.url());
    Daemon::new(&String::from_iter(sources.chain([cache]).chain(rules)))
}

/// The peak memory in MiB, and the share of one core. Prometheus scrapes it meanwhile.
fn idle(primaries: &[Mysql]) -> (f64, f64) {
    let redis = Redis::start();
    let mut daemon = daemon(primaries, &redis, "");
    daemon.set("state.url", primaries[0].url()).set("state.table", "binsweep.state");
    daemon.set("state.name", format!("idle-{}", primaries.len())).start().wait_until_sure();
    let (began, used) = (Instant::now(), cpu_seconds(&mut daemon));
    while began.elapsed() < IDLE {
        std::thread::sleep(IDLE / 3);
        assert_eq!(daemon.metric("binsweep_source_up", &[]), primaries.len() as f64);
    }
    let share = (cpu_seconds(&mut daemon) - used) / began.elapsed().as_secs_f64();
    (daemon.peak_memory() as f64 / f64::from(1 << 20), share)
}

/// The seconds until every row is read and has had its first delete, and the cores that the daemon used.
fn catch_up(primaries: &[Mysql], condition: &str) -> (f64, f64) {
    let (redis, each) = (Redis::start(), ROWS / primaries.len());
    let mut daemon = daemon(primaries, &redis, condition);
    daemon.start().stop();
    for primary in primaries {
        let update = |from| {
            format!("UPDATE shop.t0 SET k = k + 1 WHERE id >= {from} AND id < {};", from + 1000)
        };
        primary.run(&String::from_iter((0..each).step_by(1000).rev().map(update)));
    }
    let keys = if condition.is_empty() { ROWS } else { 1000 * primaries.len() };
    let began = Instant::now();
    daemon.start();
    wait_within(Duration::from_secs(600), "it has caught up", || {
        daemon.metric("binsweep_deletes_total", &["first"]) >= keys as f64
    });
    let seconds = began.elapsed().as_secs_f64();
    (seconds, cpu_seconds(&mut daemon) / seconds)
}

/// Linux counts it in hundredths of a second.
fn cpu_seconds(daemon: &mut Daemon) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.process().id())).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    after_name.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
