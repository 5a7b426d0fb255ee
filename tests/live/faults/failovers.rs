//! Promotes replicas, of MySQL and of Redis, and brings the old servers back as replicas.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use super::plan::{Harm, Target};
use super::site::Site;
use crate::support::cluster::{Cluster, Sentinels};
use crate::support::mysql::{Mysql, is_mariadb};
use crate::support::process::Server;
use crate::support::redis::Redis;
use crate::support::wait_until;

/// Nothing shows a loss that is shorter than 2 s and was never read: see docs/what-if.md.
const SHORTEST_LOSS: Duration = Duration::from_secs(3);

pub fn mysql(site: &Site, harm: Harm, hold: impl FnOnce()) {
    let (mut primary, mut replica) = (site.primary.lock().unwrap(), site.replica.lock().unwrap());
    if harm == Harm::LostWrites {
        replica.catch_up_with(&primary);
        replica.replication("STOP REPLICA");
        sleep(SHORTEST_LOSS);
        hold();
        primary.server.kill();
        replica.replication("RESET REPLICA ALL");
        // The old primary has writes that the new one lacks, so it is built anew.
        std::mem::swap(&mut *primary, &mut *replica);
        *replica = copy_of(&mut primary);
        follow(&replica, &primary);
        site.point(Target::Replica, Some(&replica));
        return site.point(Target::Primary, Some(&primary));
    }
    site.point(Target::Primary, None);
    let clients = "SELECT COUNT(*) FROM information_schema.processlist \
                   WHERE command IN ('Query', 'Sleep') AND user = 'root'";
    wait_until("the last writes are over", || primary.value(clients) == "1");
    replica.catch_up_with(&primary);
    replica.replication("STOP REPLICA; RESET REPLICA ALL");
    std::mem::swap(&mut *primary, &mut *replica);
    if harm == Harm::FailedOver {
        replica.server.kill();
    }
    site.point(Target::Replica, Some(&replica));
    site.point(Target::Primary, Some(&primary));
    hold();
    if harm == Harm::FailedOver {
        replica.start_again();
    }
    follow(&replica, &primary);
}

/// Another server with the same data. It stops the original meanwhile.
fn copy_of(original: &mut Mysql) -> Mysql {
    let mut copy = Server::new(&original.server.name, &[]);
    copy.args.clone_from(&original.server.args);
    original.server.shut_down();
    let mut cp = Command::new("cp");
    cp.arg("-R").arg(original.server.dir.path().join("data")).arg(copy.dir.path());
    assert!(cp.status().unwrap().success());
    if !is_mariadb() {
        // It holds the server's UUID.
        std::fs::remove_file(copy.dir.path().join("data/auto.cnf")).unwrap();
    }
    let mut copy = Mysql { server: copy };
    std::thread::scope(|scope| {
        scope.spawn(|| original.start_again());
        copy.start_again();
    });
    copy
}

fn follow(replica: &Mysql, primary: &Mysql) {
    if is_mariadb() {
        replica.run("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos");
    }
    replica.follow(primary);
}

pub fn sentinel(group: &mut Sentinels, hold: impl FnOnce()) {
    let old = group.master();
    lose_writes(&mut group.nodes[old], hold);
    group.wait_until_all_name(1 - old);
    group.nodes[old].start_again();
    // A Sentinel would say this too, some 8 s later.
    let port = group.nodes[1 - old].server.port.number;
    group.nodes[old].run(&format!("REPLICAOF 127.0.0.1 {port}"));
    group.nodes[old].wait_until_linked();
}

pub fn cluster(cluster: &mut Cluster, shard: usize, hold: impl FnOnce()) {
    let old = cluster.master_of(shard);
    lose_writes(&mut cluster.nodes[old], hold);
    let new = &cluster.nodes[(old + 3) % 6];
    wait_until("the replica is promoted", || new.is_master());
    cluster.nodes[old].start_again();
    cluster.nodes[old].wait_until_linked();
}

fn lose_writes(master: &mut Redis, hold: impl FnOnce()) {
    master.cut_off_replicas();
    hold();
    master.server.kill();
}
