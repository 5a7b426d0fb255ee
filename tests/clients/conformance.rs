//! Runs `clients/conformance.toml` against one client.

use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use super::agent::Agent;
use crate::rig::Rig;
use crate::support::daemon::Daemon;
use crate::support::memcached::Wire;
use crate::support::mysql::Mysql;
use crate::support::proxy::Proxy;
use crate::support::wait_until;

/// Django's default.
const PREFIX: &str = ":1:";
const RULE: &str = "[[rule]]\nname = 'things'\ntable = 'shop.things'\nkeys = ['t:{id}']";
const TTL: i64 = 1000;
const SHORT_TTL: i64 = 100;
const CROWD: usize = 30;

#[derive(Deserialize)]
struct Suite {
    scenario: Vec<Scenario>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scenario {
    name: String,
    rows: Option<Vec<String>>,
    steps: Vec<String>,
}

pub struct Bed {
    rig: Rig,
    replica: Mysql,
    standby: Daemon,
    /// It leads to the leader's store.
    store: Proxy,
    rows: usize,
}

/// One scenario, on one row.
struct Run<'a> {
    bed: &'a mut Bed,
    command: &'a dyn Fn() -> Command,
    agent: Agent,
    row: String,
    /// The answer to a load that has read its row, and has not returned yet.
    held: Value,
    /// How many connections the store had taken when it began to hang.
    connections: usize,
}

impl Bed {
    pub fn start() -> Self {
        let (mut rig, replica) = Rig::with_replica(&[]);
        rig.mysql.run(
            "CREATE TABLE shop.things (id VARCHAR(600) PRIMARY KEY, value TEXT) CHARSET utf8mb4",
        );
        rig.write_rules(RULE);
        let mut standby = rig.share_state().set("cache.main.prefix", PREFIX).start().twin();
        standby.start();
        let store = Proxy::to(&[&rig.daemon.store]);
        Self { rig, replica, standby, store, rows: 0 }
    }

    pub fn expect_conformance(&mut self, command: &dyn Fn() -> Command) {
        let suite: Suite = toml::from_str(include_str!("../../clients/conformance.toml")).unwrap();
        for Scenario { name, rows, steps } in suite.scenario {
            let mut agent = self.start_agent(command);
            for row in rows.unwrap_or_else(|| vec!["7".into()]) {
                let row = self.insert(&row);
                let mut run =
                    Run { bed: self, command, agent, row, held: Value::Null, connections: 0 };
                for step in &steps {
                    println!("{name}, on {:.20?}: {step}", run.row);
                    run.step(step);
                }
                agent = run.agent;
            }
            self.store.mend();
        }
    }

    fn start_agent(&self, command: &dyn Fn() -> Command) -> Agent {
        // The limits are so long that a busy machine does not reach them.
        let settings = json!({
            "cache": self.rig.redis.url(), "prefix": PREFIX, "ttl": TTL, "store": self.store.port.address(),
            "timeout": 2, "claim_ttl": 10, "max_wait": 10, "unclaimed_ttl": SHORT_TTL,
        });
        Agent::start(command(), settings, self.rig.daemon.path("agent.log"))
    }

    /// Returns the new row's id. `text ×N` stands for so many of that text.
    fn insert(&mut self, pattern: &str) -> String {
        let (text, times) = pattern.split_once('×').unwrap_or((pattern, "1"));
        self.rows += 1;
        let id = format!("{}{}", text.repeat(times.parse().unwrap()), self.rows);
        self.rig.mysql.run(&format!("INSERT INTO shop.things VALUES ('{id}', 'old')"));
        self.rig.settle();
        self.rig.daemon.wait_until_sure();
        id
    }

    fn take_over(&mut self) {
        self.rig.daemon.stop();
        wait_until("the standby leads", || self.standby.leads());
        std::mem::swap(&mut self.rig.daemon, &mut self.standby);
        self.standby.start();
        self.rig.daemon.wait_until_sure();
        self.store.point_at(&[&self.rig.daemon.store]);
    }
}

impl Run<'_> {
    fn step(&mut self, step: &str) {
        let (key, Bed { rig, replica, store, .. }) = (self.whole_key(), &*self.bed);
        let update = format!("UPDATE shop.things SET value = 'new' WHERE id = '{}'", self.row);
        let ttl = || rig.redis.command::<i64>(&["TTL", &key]);
        match step.split(' ').collect::<Vec<_>>()[..] {
            ["read", value, "from", source] => {
                assert_eq!(self.read(), (value.into(), source.into()))
            }
            ["begin", "from", source] => {
                let request = self.begin();
                assert_eq!(request["source"], source);
                self.held = self.load(&request);
            }
            ["end", value] => {
                self.agent.send(&self.held);
                assert_eq!(self.agent.hear()["value"], value);
            }
            ["fail"] => {
                self.agent.send(&json!({ "loaded": self.held["loaded"] }));
                assert_eq!(self.agent.hear().get("value"), Some(&Value::Null));
            }
            ["die"] => {
                self.held["dies"] = true.into();
                self.agent.send(&self.held);
                self.agent.process.wait();
                assert!(rig.redis.has(&key), "it has died with no fill");
                self.agent = self.bed.start_agent(self.command);
            }
            ["stampede"] => self.stampede(),
            ["misses", "read", "the", "primary"] => {
                (0..CROWD).for_each(|_| assert_eq!(self.miss().1, "primary"))
            }
            ["recovery"] => wait_until("a miss reads the replica", || self.miss().1 == "replica"),
            ["write"] => drop(rig.mysql.run(&update)),
            ["write", "unlogged"] => [&rig.mysql, replica]
                .iter()
                .for_each(|server| drop(server.run(&format!("SET sql_log_bin = 0; {update}")))),
            ["purge"] => drop(rig.daemon.cli(&["purge", "things"]).expect(0, &[])),
            ["settle"] => rig.settle(),
            ["takeover"] => self.bed.take_over(),
            ["replica", "stops"] => drop(replica.replication("STOP REPLICA SQL_THREAD")),
            ["replica", "starts"] => drop(replica.replication("START REPLICA SQL_THREAD")),
            ["key", "goes"] => rig.wait_until_deleted(&key),
            ["ttl", "is", "full"] => assert!((SHORT_TTL + 1..=TTL).contains(&ttl())),
            ["ttl", "is", "short"] => assert!((1..=SHORT_TTL).contains(&ttl())),
            ["claim", "is", "free"] => {
                assert!(!rig.daemon.store_has(&format!("binsweep:claim:{key}")))
            }
            ["store", "goes", "down"] => store.refuse(true),
            ["store", "hangs"] => {
                store.mend();
                store.cut();
                self.connections = store.connections();
            }
            ["store", "returns"] => {
                store.refuse(false);
                store.mend();
            }
            ["store", "was", "seldom", "called"] => {
                assert!(store.connections() - self.connections < CROWD / 2)
            }
            ["store", "is", "not", "called", "by", "a", "hit"] => {
                let mut wire = Wire::connect(&rig.daemon.store.address());
                let mut calls = || wire.stat("cmd_get") + wire.stat("cmd_set");
                let before = calls();
                assert_eq!(self.read().1, "cache");
                assert_eq!(calls(), before);
            }
            _ => panic!("there is no such step"),
        }
    }

    fn whole_key(&self) -> String {
        format!("{PREFIX}t:{}", self.row)
    }

    /// Returns the agent's first message.
    fn begin(&mut self) -> Value {
        self.agent.begin(&format!("t:{}", self.row));
        self.agent.hear()
    }

    fn load(&self, request: &Value) -> Value {
        let server =
            if request["source"] == "primary" { &self.bed.rig.mysql } else { &self.bed.replica };
        let value =
            server.value(&format!("SELECT value FROM shop.things WHERE id = '{}'", self.row));
        json!({ "loaded": request["load"], "value": value, "dies": false })
    }

    /// The value, and where it came from.
    fn read(&mut self) -> (Value, Value) {
        let first = self.begin();
        if first.get("load").is_none() {
            return (first["value"].clone(), "cache".into());
        }
        self.agent.send(&self.load(&first));
        (self.agent.hear()["value"].clone(), first["source"].clone())
    }

    fn miss(&mut self) -> (Value, Value) {
        self.bed.rig.redis.command::<u64>(&["DEL", &self.whole_key()]);
        self.read()
    }

    fn stampede(&mut self) {
        let request = self.begin();
        let mut store = Wire::connect(&self.bed.rig.daemon.store.address());
        let before = store.stat("cmd_set");
        (1..CROWD).for_each(|_| self.agent.begin(&format!("t:{}", self.row)));
        wait_until("the others have tried to claim it", || {
            store.stat("cmd_set") >= before + CROWD as u64 - 1
        });
        self.agent.send(&self.load(&request));
        for _ in 0..CROWD {
            let message = self.agent.hear();
            assert_eq!(message["value"], "old", "{message}");
        }
    }
}
