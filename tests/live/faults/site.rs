//! The servers and the two daemons, with a relay on every path from a daemon to a server.

use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, thread};

use serde_json::Value;

use super::DELAY;
use super::counts::Counts;
use super::plan::Target;
use crate::rig::numbers;
use crate::support::cluster::{Cluster, Sentinels};
use crate::support::daemon::Daemon;
use crate::support::mysql::{Mysql, gtid_options};
use crate::support::process::Port;
use crate::support::proxy::Proxy;
use crate::support::rabbitmq::Rabbitmq;
use crate::support::redis::Redis;
use crate::support::wait_until;

/// A kill must not lose a commit, or the purge that follows would hide every lost delete. Small
/// binlog files keep replays short, since one may begin at the start of a file.
const MYSQL_OPTIONS: [&str; 5] = [
    "--sync-binlog=1",
    "--innodb-flush-log-at-trx-commit=1",
    "--relay-log-recovery=ON",
    "--max-binlog-size=64K",
    // MySQL 8.4 gives up on its source after ten tries.
    "--loose-master-retry-count=86400",
];

/// How the last template of the file begins. No reader has its keys, and each edit changes it.
pub const EDITED: &str = "edited";

/// A fault holds the lock of whatever it harms.
pub struct Site {
    /// It names the folder of the logs, so that runs can go side by side.
    seed: u64,
    pub daemons: [Mutex<Daemon>; 2],
    pub links: Vec<Link>,
    /// Both stores behind one address, as behind a Service.
    pub store: Proxy,
    /// The application's addresses of the primary and the replica.
    pub writes: Proxy,
    pub reads: Proxy,
    /// The daemons' files, which can be edited while a fault holds a daemon.
    pub files: [PathBuf; 2],
    /// A failover swaps these two.
    pub primary: Mutex<Mysql>,
    pub replica: Mutex<Mysql>,
    pub redis: Mutex<Redis>,
    /// Its snapshots from the starts of the last round and of this one.
    pub snapshots: Mutex<Vec<Vec<u8>>>,
    pub sentinel: Mutex<Sentinels>,
    pub cluster: Mutex<Cluster>,
    pub broker: Mutex<Rabbitmq>,
    /// What processes that have ended had counted.
    counted: Mutex<Counts>,
}

pub struct Link {
    /// `None` if both use it.
    pub daemon: Option<usize>,
    pub server: Target,
    pub proxy: Proxy,
    /// Both of its ends can be cut off at once.
    pub cuts: Mutex<u32>,
}

impl Site {
    /// The table starts with three in four of the ids below `10^digits`.
    pub fn start(seed: u64, digits: u32) -> Self {
        let (broker, (sentinel, cluster), (primary, replica)) = thread::scope(|scope| {
            let broker = scope.spawn(Rabbitmq::start);
            let caches = scope.spawn(|| (Sentinels::start(), Cluster::start(true)));
            let pair = Mysql::start_pair(&[&gtid_options()[..], &MYSQL_OPTIONS].concat());
            (broker.join().unwrap(), caches.join().unwrap(), pair)
        });
        let redis = Redis::start_with(&["--save", "5 1"]);
        primary.run(&format!(
            "CREATE DATABASE shop; CREATE TABLE shop.items (id INT PRIMARY KEY, version INT); \
             INSERT INTO shop.items SELECT n, 0 FROM {} WHERE n % 4 > 0; FLUSH BINARY LOGS",
            numbers(digits)
        ));
        replica.catch_up_with(&primary);

        let mut links = Vec::new();
        let mut link = |daemon, server, port: &Port| {
            links.push(Link { daemon, server, proxy: Proxy::to(&[port]), cuts: 0.into() });
            links[links.len() - 1].proxy.port.address()
        };
        // The checkpoint and the stamps name these by address. Were they to differ between the
        // daemons, a takeover would replay more than it must, and so hide a lost delete.
        let shared = [
            link(None, Target::Primary, &primary.server.port),
            link(None, Target::Replica, &replica.server.port),
            link(None, Target::Redis, &redis.server.port),
            link(None, Target::Broker, &broker.server.port),
        ];
        let others =
            other_cache("sentinel", sentinel.url()) + &other_cache("cluster", cluster.url());
        let daemons = [0, 1].map(|index| {
            let state = link(Some(index), Target::Primary, &primary.server.port);
            let mut daemon = Daemon::new(&configuration(&state, &shared, &others));
            daemon.start();
            daemon
        });
        Self {
            seed,
            store: Proxy::to(&daemons.each_ref().map(|daemon| &daemon.store)),
            writes: Proxy::to(&[&primary.server.port]),
            reads: Proxy::to(&[&replica.server.port]),
            files: daemons.each_ref().map(|daemon| daemon.path("binsweep.toml")),
            daemons: daemons.map(Mutex::new),
            links,
            primary: primary.into(),
            replica: replica.into(),
            redis: redis.into(),
            snapshots: Mutex::default(),
            sentinel: sentinel.into(),
            cluster: cluster.into(),
            broker: broker.into(),
            counted: Mutex::default(),
        }
    }

    /// Moves the address of the primary or the replica, for the daemons and for the application.
    pub fn point(&self, role: Target, server: Option<&Mysql>) {
        let ports = Vec::from_iter(server.map(|mysql| &mysql.server.port));
        let links = self.links.iter().filter(|link| link.server == role).map(|link| &link.proxy);
        let application = if role == Target::Primary { &self.writes } else { &self.reads };
        links.chain([application]).for_each(|proxy| proxy.point_at(&ports));
    }

    /// The master of each cache and of each shard.
    pub fn for_each_master(&self, mut visit: impl FnMut(&Redis)) {
        visit(&self.redis.lock().unwrap());
        let (group, cluster) = (self.sentinel.lock().unwrap(), self.cluster.lock().unwrap());
        visit(&group.nodes[group.master()]);
        (0..3).for_each(|shard| visit(&cluster.nodes[cluster.master_of(shard)]));
    }

    /// Keeps this round's faults from reaching back into the last one, unless that is their point.
    pub fn begin_round(&self) {
        // A replay may begin at the start of a file.
        self.primary.lock().unwrap().run("FLUSH BINARY LOGS");
        self.wait_until_recovered();
        let redis = self.redis.lock().unwrap();
        redis.wait_for_new_stamp();
        wait_until("Redis has saved", || redis::cmd("SAVE").exec(&mut redis.connection()).is_ok());
        let mut snapshots = self.snapshots.lock().unwrap();
        snapshots.push(fs::read(redis.server.dir.path().join("dump.rdb")).unwrap());
        if snapshots.len() > 2 {
            snapshots.remove(0);
        }
    }

    /// Call it before a daemon ends, since its counters end with it.
    pub fn keep_counts_of(&self, daemon: &Daemon) {
        self.counted.lock().unwrap().add(daemon);
    }

    pub fn counts(&self) -> Counts {
        let mut counts = self.counted.lock().unwrap().clone();
        self.daemons.iter().for_each(|daemon| counts.add(&daemon.lock().unwrap()));
        counts
    }
}

impl Drop for Site {
    /// The end of a log is too little to explain a failure that began rounds before.
    fn drop(&mut self) {
        let folder =
            PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("faults-{}", self.seed));
        fs::create_dir_all(&folder).unwrap();
        for (index, daemon) in self.daemons.iter_mut().enumerate() {
            let daemon = daemon.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
            daemon.process().signal("CONT");
            let last = daemon.get("/status").unwrap_or_default().1;
            fs::write(folder.join(format!("daemon-{index}.log")), daemon.log() + &last).unwrap();
        }
        println!("The daemons' logs are in {}", folder.display());
    }
}

/// Fails if the daemon has ended by itself.
pub fn status(daemon: &mut Daemon) -> Value {
    assert_eq!(daemon.process().exited(), None, "a daemon has crashed");
    daemon.status()
}

/// The wait is short so that the replica is sometimes left out, and the window so that a replay
/// repeats little besides what Redis has lost.
fn configuration(
    state: &str,
    [primary, replica, redis, broker]: &[String; 4],
    others: &str,
) -> String {
    format!(
        "[source]\nurl = 'mysql://root@{primary}'\nreplicas = ['mysql://root@{replica}']\n\
         [state]\nurl = 'mysql://root@{state}'\ntable = 'binsweep.state'\nname = 'shop'\n\
         [second_delete]\ndelay = '{DELAY:?}'\nmax_replica_wait = '6s'\n\
         [rabbitmq]\nurl = 'amqp://guest:guest@{broker}/%2f'\n\
         [cache.main]\nurl = 'redis://{redis}'\nreplay_window = '2s'\n{others}\
         [[rule]]\ntable = 'shop.items'\ncaches = ['main']\n\
         keys = ['swept:{{id}}', 'leased:{{id}}', 'claimed:{{id}}', '{EDITED}0:{{id}}']"
    )
}

/// A further cache, and a rule for the keys that begin with its name.
fn other_cache(name: &str, url: String) -> String {
    format!(
        "[cache.{name}]\nurl = '{url}'\nreplay_window = '2s'\n[[rule]]\nname = '{name}'\n\
         table = 'shop.items'\ncaches = ['{name}']\nkeys = ['{name}:{{id}}']\n"
    )
}
