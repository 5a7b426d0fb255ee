//! Changes that wait in the binlog, the keys that they make stale, and ways to time their clearing.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use crate::bare::Bare;
use crate::cpu::{Processes, Run, Stopwatch};
use crate::rig::Peer;
use crate::support::PATIENCE;
use crate::support::daemon::Daemon;
use crate::support::mysql::Mysql;
use crate::support::process::Port;
use crate::support::redis::Redis;

pub struct Backlog<'a> {
    pub mysql: &'a Mysql,
    /// Whatever is timed reaches MySQL here.
    pub port: &'a Port,
    /// In the schema `shop`.
    pub table: &'static str,
    pub start: (String, u64),
    pub rows: usize,
    pub shards: Vec<Shard<'a>>,
}

/// One Redis master's part of a backlog.
pub struct Shard<'a> {
    pub redis: &'a Redis,
    /// Whatever is timed reaches the master here.
    pub port: &'a Port,
    pub keys: Vec<String>,
    /// What deletes those keys, ready to be sent.
    pub commands: Vec<Vec<u8>>,
}

pub fn unlink(keys: &[String]) -> Vec<u8> {
    redis::cmd("UNLINK").arg(keys).get_packed_command()
}

impl Backlog<'_> {
    /// Drains the binlog unparsed, or deletes from prepared bytes, or does both side by side.
    pub fn without_follower(&self, drains: bool, deletes: bool) -> Run {
        let shards = if deletes { &self.shards[..] } else { &[] };
        shards.iter().for_each(|shard| shard.redis.fill(&shard.keys));
        let source = drains.then(|| Bare::connect(self.port));
        let connect = |shard: &Shard| TcpStream::connect(shard.port.address()).unwrap();
        let sends = Vec::from_iter(shards.iter().map(|it| (connect(it), it.commands.concat())));
        let processes = self.processes(None);
        let watch = Stopwatch::start(&processes, Instant::now());
        thread::scope(|scope| {
            for (shard, (socket, bytes)) in shards.iter().zip(&sends) {
                let (mut socket, replies) = (socket, BufReader::new(socket).lines());
                scope.spawn(move || socket.write_all(bytes).unwrap());
                scope.spawn(|| replies.take(shard.commands.len()).count());
            }
            if let Some(source) = source {
                assert!(source.drain(&self.start) > 360 * self.rows as u64);
            }
        });
        let run = watch.read();
        assert!(shards.iter().all(|shard| shard.redis.len() == 0), "some keys are left");
        run
    }

    pub fn catch_up(&self, daemon: &mut Daemon, checkpoint: &[u8]) -> Run {
        self.fill();
        daemon.write("binsweep.state", checkpoint);
        let process = daemon.spawn(&["run"]).process().id();
        let run = self.time(process, || {
            assert_eq!(daemon.process().exited(), None);
            daemon.get("/readyz").is_some_and(|(status, _)| status == 200)
        });
        daemon.wait_until_settled(self.mysql);
        // Each key went by a delete of its own, and not by a purge, and then had its second.
        assert_eq!(daemon.metric("binsweep_deletes_found_total", &["first"]), self.keys() as f64);
        assert_eq!(daemon.metric("binsweep_deletes_total", &["second"]), self.keys() as f64);
        daemon.stop();
        run
    }

    pub fn catch_up_with(&self, peer: Peer) -> Run {
        self.fill();
        let mut running = peer.spawn([self.port, self.shards[0].port], &self.start, self.table);
        self.time(running.id(), || running.is_ready())
    }

    fn keys(&self) -> usize {
        self.shards.iter().map(|shard| shard.keys.len()).sum()
    }

    /// It leaves no stamp, which would tell a daemon that the cache has gone back.
    fn fill(&self) {
        for Shard { redis, keys, .. } in &self.shards {
            redis.run("FLUSHALL");
            redis.fill(keys);
        }
    }

    fn processes(&self, follower: Option<u32>) -> Processes {
        let masters = self.shards.iter().map(|shard| shard.redis.server.id()).collect();
        [Vec::from_iter(follower), vec![self.mysql.server.id()], masters, vec![std::process::id()]]
    }

    /// From readiness or the first delete, whichever is earlier, until the last key is gone.
    fn time(&self, follower: u32, mut is_ready: impl FnMut() -> bool) -> Run {
        let mut connections = Vec::from_iter(self.shards.iter().map(|it| it.redis.connection()));
        let (processes, mut watch) = (self.processes(Some(follower)), None);
        let deadline = Instant::now() + 3 * PATIENCE;
        loop {
            // The time from before the look, so that a slow answer cannot shorten the run.
            let asked = Instant::now();
            let sizes = connections.iter_mut().map(|it| redis::cmd("DBSIZE").query::<usize>(it));
            let left: usize = sizes.map(Result::unwrap).sum();
            if watch.is_none() && (left < self.keys() || is_ready()) {
                watch = Some(Stopwatch::start(&processes, asked));
            }
            // One key on each master may be the daemon's stamp.
            if let Some(watch) = watch.as_ref().filter(|_| left <= self.shards.len()) {
                let run = watch.read();
                if self.shards.iter().all(|shard| shard.redis.len() == 0) {
                    return run;
                }
            }
            assert!(asked < deadline, "{left} keys were never deleted");
            thread::sleep(Duration::from_millis(2));
        }
    }
}
