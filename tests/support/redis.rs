//! A private Redis.

use std::collections::BTreeSet;

use redis::{Connection, FromRedisValue, RedisResult};

use super::process::{Port, Server};
use super::wait_until;

pub struct Redis {
    pub server: Server,
}

const STAMPS: &str = "*binsweep:stamp:*";

/// Those of the connection's database, apart from stamps.
pub fn keys_of(connection: &mut Connection) -> Vec<Vec<u8>> {
    let mut keys: Vec<Vec<u8>> = redis::cmd("KEYS").arg("*").query(connection).unwrap();
    keys.retain(|key| !String::from_utf8_lossy(key).contains(STAMPS.trim_matches('*')));
    keys
}

fn connect(port: &Port) -> RedisResult<Connection> {
    redis::Client::open(format!("redis://{}", port.address()))?.get_connection()
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(options: &[&str]) -> Self {
        Self::start_as("redis", options)
    }

    /// `name` is `redis`, `valkey` or `sentinel`.
    pub fn start_as(name: &str, options: &[&str]) -> Self {
        let mut redis = Self { server: Server::new(name, options) };
        redis.start_again();
        redis
    }

    pub fn start_again(&mut self) {
        self.server.spawn();
        self.server.wait_ready(|port| {
            connect(port).and_then(|mut c| redis::cmd("PING").exec(&mut c)).is_ok()
        });
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.server.port.address())
    }

    pub fn connection(&self) -> Connection {
        connect(&self.server.port).unwrap()
    }

    pub fn command<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connection()).unwrap()
    }

    /// A command whose words have no spaces in them.
    pub fn run(&self, line: &str) {
        self.command::<()>(&line.split(' ').collect::<Vec<_>>());
    }

    pub fn is_master(&self) -> bool {
        self.command::<String>(&["INFO", "replication"]).contains("role:master")
    }

    pub fn wait_until_linked(&self) {
        wait_until("the replica follows its master", || {
            self.command::<String>(&["INFO", "replication"]).contains("master_link_status:up")
        });
    }

    pub fn fill<K: AsRef<[u8]>>(&self, keys: impl IntoIterator<Item = K>) {
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.cmd("SET").arg(key.as_ref()).arg("cached").ignore();
        }
        if !pipeline.is_empty() {
            pipeline.exec(&mut self.connection()).unwrap();
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.command(&["EXISTS", key])
    }

    /// This and `keys` leave out stamps.
    pub fn len(&self) -> usize {
        let mut both = redis::pipe();
        both.atomic().cmd("DBSIZE").cmd("KEYS").arg(STAMPS);
        let (size, stamps): (usize, Vec<String>) = both.query(&mut self.connection()).unwrap();
        size - stamps.len()
    }

    pub fn keys(&self) -> BTreeSet<String> {
        keys_of(&mut self.connection())
            .into_iter()
            .map(|key| String::from_utf8(key).unwrap())
            .collect()
    }

    pub fn stamps(&self) -> Vec<String> {
        self.command(&["KEYS", STAMPS])
    }

    /// Waits until a look that began after this call has left its stamp.
    pub fn wait_for_new_stamp(&self) {
        let mut seen = BTreeSet::new();
        wait_until("the stamp is written twice", || {
            let values =
                self.stamps().into_iter().map(|key| self.command::<Option<String>>(&["GET", &key]));
            seen.extend(Some(BTreeSet::from_iter(values)).filter(|values| !values.is_empty()));
            seen.len() > 2
        });
    }

    /// Kills it, and starts it with what it last saved.
    pub fn crash(&mut self) {
        self.server.kill();
        self.start_again();
    }

    /// Its replicas get nothing more, so a failover loses every later delete.
    pub fn cut_off_replicas(&self) {
        self.command::<u32>(&["WAIT", "1", "10000"]);
        self.run("ACL SETUSER default -psync -sync");
        self.run("CLIENT KILL TYPE replica");
    }

    /// An outage that keeps the data, so that a lost delete would show.
    pub fn refuse_deletes(&self, refuse: bool) {
        let sign = if refuse { '-' } else { '+' };
        self.command::<()>(&[
            "ACL",
            "SETUSER",
            "default",
            &format!("{sign}unlink"),
            &format!("{sign}del"),
        ]);
    }
}
