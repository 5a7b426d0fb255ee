//! The servers, the table, and the programs that follow the binlog.

use std::process::Command;

use tempfile::TempDir;

use crate::support::daemon::Daemon;
use crate::support::mysql::Mysql;
use crate::support::process::{Port, Process};
use crate::support::python::python;
use crate::support::redis::Redis;

pub const ROWS: usize = 500_000;
pub const COLUMNS: &str = "(id INT PRIMARY KEY, k INT, c CHAR(120), pad CHAR(60))";

pub struct Rig {
    pub mysql: Mysql,
    pub redis: Redis,
}

impl Rig {
    pub fn start() -> Self {
        let mysql =
            Mysql::start(&["--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G"]);
        let mut session = mysql.session();
        session.run(&format!("CREATE DATABASE shop; CREATE TABLE shop.t {COLUMNS}"));
        for first in (0..ROWS).step_by(10_000) {
            let row = |id| format!("({id}, 0, REPEAT('c', 119), REPEAT('p', 59))");
            let rows: Vec<_> = (first..first + 10_000).map(row).collect();
            session.run(&format!("INSERT INTO shop.t VALUES {}", rows.join(",")));
        }
        Self { mysql, redis: Redis::start() }
    }

    /// On default settings, with one key for each row of `table`. It is not yet started.
    pub fn daemon(&self, table: &str, more: &str) -> Daemon {
        let (source, cache) = (self.mysql.url(), self.redis.url());
        Daemon::new(&format!(
            "source.url = '{source}'\ncache.main.url = '{cache}'\n\
             [[rule]]\ntable = '{table}'\nkeys = ['row:{{id}}']\n{more}"
        ))
    }

    pub fn remove_stamps(&self) {
        self.redis.stamps().iter().for_each(|stamp| self.redis.command(&["DEL", stamp]));
    }

    /// A checkpoint at the end of the log, from which a daemon can catch up again and again.
    pub fn checkpoint(&self, daemon: &mut Daemon) -> Vec<u8> {
        std::fs::remove_file(daemon.path("binsweep.state")).ok();
        self.remove_stamps();
        std::fs::read(daemon.start().stop().path("binsweep.state")).unwrap()
    }
}

pub fn key(id: usize) -> String {
    format!("row:{id}")
}

#[derive(Clone, Copy)]
pub enum Peer {
    MysqlReplication,
    Zongji,
    Debezium,
    GoMysql,
}

/// It ends when it is dropped.
pub struct Running {
    process: Process,
    _folder: TempDir,
}

impl Peer {
    /// The fastest comes last.
    pub const ALL: [Self; 4] =
        [Self::MysqlReplication, Self::Zongji, Self::Debezium, Self::GoMysql];

    pub fn name(self) -> &'static str {
        match self {
            Self::MysqlReplication => "mysql-replication",
            Self::Zongji => "zongji",
            Self::Debezium => "debezium",
            Self::GoMysql => "go-mysql",
        }
    }

    /// `ports` are MySQL's and Redis's. Only go-mysql knows a table other than `t`.
    pub fn spawn(self, ports: [&Port; 2], (file, offset): &(String, u64), table: &str) -> Running {
        let mut command = match self {
            Self::MysqlReplication => python("benches/peers/invalidator.py"),
            Self::Zongji => {
                let mut node = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/node"));
                node.arg("invalidator.js");
                node
            }
            Self::Debezium | Self::GoMysql => {
                let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/peer");
                // A first build can take longer than the benchmark waits for a peer to be ready.
                assert!(Command::new(script).arg("install").status().unwrap().success());
                let mut peer = Command::new(script);
                peer.arg(self.name());
                peer
            }
        };
        command.args(ports.map(|port| port.number.to_string()));
        command.args([file, &offset.to_string()]);
        command.args(matches!(self, Self::GoMysql).then_some(table));
        let folder = tempfile::tempdir().unwrap();
        Running {
            process: Process::spawn(&mut command, folder.path().join("log")),
            _folder: folder,
        }
    }
}

impl Running {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn is_ready(&mut self) -> bool {
        assert_eq!(self.process.exited(), None, "the peer ended");
        self.process.output().lines().any(|line| line == "ready")
    }
}
