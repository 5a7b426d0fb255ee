//! A private Redis Cluster of three masters, and a master with a replica behind three Sentinels.

use super::process::{Port, Server};
use super::redis::Redis;
use super::wait_until;

pub const SLOTS: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

pub struct Cluster {
    /// The masters of `SLOTS` at the start, and then any replicas of them, in the same order.
    pub nodes: Vec<Redis>,
    _bus_ports: Vec<Port>,
}

impl Cluster {
    pub fn start(with_replicas: bool) -> Self {
        Self::start_as("redis", with_replicas)
    }

    /// `name` is `redis` or `valkey`.
    pub fn start_as(name: &str, with_replicas: bool) -> Self {
        let buses: Vec<_> =
            (0..if with_replicas { 6 } else { 3 }).map(|_| Port::reserve()).collect();
        let node = |bus: &Port| {
            let options = format!(
                "--cluster-enabled yes --cluster-port {} --cluster-node-timeout 2000 \
                 --cluster-require-full-coverage no --cluster-replica-validity-factor 0 \
                 --repl-diskless-sync-delay 0 --enable-debug-command yes",
                bus.number
            );
            Redis::start_as(name, &options.split_whitespace().collect::<Vec<_>>())
        };
        let nodes: Vec<_> = buses.iter().map(node).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if let Some((first, last)) = SLOTS.get(index) {
                node.run(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            }
        }
        for (index, node) in nodes.iter().enumerate() {
            for (other, bus) in nodes.iter().zip(&buses).take(index) {
                let port = other.server.port.number;
                node.run(&format!("CLUSTER MEET 127.0.0.1 {port} {}", bus.number));
            }
        }
        let cluster = Self { nodes, _bus_ports: buses };
        cluster.wait_until_all_see(cluster.nodes.len(), "master");
        for (master, replica) in cluster.nodes.iter().zip(&cluster.nodes[3..]) {
            replica.run(&format!("CLUSTER REPLICATE {}", id(master)));
            replica.wait_until_linked();
        }
        cluster.wait_until_all_see(cluster.nodes.len() - 3, "slave");
        cluster
    }

    fn wait_until_all_see(&self, count: usize, role: &str) {
        wait_until("the cluster has formed", || {
            self.nodes.iter().all(|node| {
                node.command::<String>(&["CLUSTER", "NODES"]).matches(role).count() == count
                    && node.command::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
            })
        });
    }

    /// Puts each key on the master that had its slot at the start.
    pub fn fill(&self, keys: impl IntoIterator<Item = impl ToString>) {
        let keys: Vec<_> = keys.into_iter().map(|key| key.to_string()).collect();
        for (shard, node) in self.nodes[..3].iter().enumerate() {
            node.fill(keys.iter().filter(|key| Self::shard_of(key) == shard));
        }
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", addresses(self.nodes[..3].iter().map(|node| &node.server)))
    }

    /// The index of the master that had the key's slot at the start.
    pub fn shard_of(key: &str) -> usize {
        let slot = slot_of(key);
        SLOTS.iter().position(|&(_, last)| slot <= last).unwrap()
    }

    /// The index of the node that is now the master of that shard.
    pub fn master_of(&self, shard: usize) -> usize {
        if self.nodes[shard].is_master() { shard } else { shard + 3 }
    }

    /// Moves a slot as `redis-cli --cluster reshard` does. `midway` runs when half its keys have.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, midway: impl FnOnce()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)));
        let migrate = |share: usize| {
            let keys: Vec<String> =
                source.command(&["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), "1000000"]);
            for key in &keys[..keys.len() / share] {
                let port = target.server.port.number.to_string();
                source.command::<()>(&["MIGRATE", "127.0.0.1", &port, key, "0", "5000", "REPLACE"]);
            }
        };
        migrate(2);
        midway();
        migrate(1);
        for node in [target, source] {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", id(target)));
        }
    }
}

/// For a key without braces, or one whose first braces hold its tag.
pub fn slot_of(key: &str) -> u16 {
    let tag = key.split(['{', '}']).nth(1).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16384
}

fn id(node: &Redis) -> String {
    node.command(&["CLUSTER", "MYID"])
}

fn addresses<'a>(servers: impl Iterator<Item = &'a Server>) -> String {
    servers.map(|server| server.port.address()).collect::<Vec<_>>().join(",")
}

pub struct Sentinels {
    /// The master at the start, and its replica.
    pub nodes: [Redis; 2],
    pub sentinels: [Redis; 3],
}

impl Sentinels {
    pub fn start() -> Self {
        let nodes = [(); 2].map(|()| Redis::start_with(&["--repl-diskless-sync-delay", "0"]));
        let port = nodes[0].server.port.number;
        nodes[1].run(&format!("REPLICAOF 127.0.0.1 {port}"));
        nodes[1].wait_until_linked();
        let sentinels = [(); 3].map(|()| {
            let sentinel = Redis::start_as("sentinel", &[]);
            sentinel.run(&format!("SENTINEL MONITOR main 127.0.0.1 {port} 2"));
            sentinel.run("SENTINEL SET main down-after-milliseconds 1500 failover-timeout 4000");
            sentinel
        });
        wait_until("the Sentinels know each other and the replica", || {
            sentinels.iter().all(|sentinel| {
                sentinel.command::<String>(&["INFO", "sentinel"]).contains("slaves=1,sentinels=3")
            })
        });
        Self { nodes, sentinels }
    }

    pub fn url(&self) -> String {
        let addresses = addresses(self.sentinels.iter().map(|sentinel| &sentinel.server));
        format!("redis+sentinel://{addresses}/main/0")
    }

    /// The index of the node that the first Sentinel calls the master.
    pub fn master(&self) -> usize {
        self.named_by(&self.sentinels[0])
    }

    pub fn wait_until_all_name(&self, master: usize) {
        wait_until("the Sentinels agree on the master", || {
            self.sentinels.iter().all(|sentinel| self.named_by(sentinel) == master)
        });
    }

    fn named_by(&self, sentinel: &Redis) -> usize {
        let (_, port): (String, u16) =
            sentinel.command(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
        self.nodes.iter().position(|node| node.server.port.number == port).unwrap()
    }
}
