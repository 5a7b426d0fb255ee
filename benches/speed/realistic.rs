//! A backlog of wide rows with five keys each, for a Redis Cluster, with every server 1 ms away.

use std::collections::BTreeMap;

use crate::backlog::{Backlog, Shard, unlink};
use crate::bare::Bare;
use crate::catch_up::race;
use crate::relay::delayed;
use crate::rig::{Peer, Rig};
use crate::support::cluster::{Cluster, slot_of};
use crate::support::daemon::Daemon;
use crate::support::wait_until;

const ROWS: usize = 100_000;
const PER_TRANSACTION: usize = 10;
/// The limit's deletes share a command where so many keys in a row have some in one slot.
const KEYS_AT_ONCE: usize = 8192;

/// Each column's definition, and its value in terms of the row's `id`.
const COLUMNS: [(&str, &str); 30] = [
    ("id INT PRIMARY KEY", "id"),
    ("number VARCHAR(20)", "CONCAT('SO-', 1000000 + id)"),
    ("customer_id BIGINT", "id DIV 3"),
    ("email VARCHAR(120)", "CONCAT('Buyer.', id, '@Example.com')"),
    (
        "details JSON",
        "JSON_OBJECT('tracking', CONCAT('TR', 5000000 + id), 'carrier', 'Parcel Post', 'gift', FALSE, \
         'device', JSON_OBJECT('kind', 'phone', 'version', '17.4', 'language', 'en-GB'), \
         'tags', JSON_ARRAY('returning', 'newsletter', 'spring'), 'items', JSON_ARRAY( \
         JSON_OBJECT('sku', CONCAT('A-', id % 997), 'count', 1, 'price', 19.99), \
         JSON_OBJECT('sku', CONCAT('B-', id % 991), 'count', 2, 'price', 5.25), \
         JSON_OBJECT('sku', CONCAT('C-', id % 983), 'count', 1, 'price', 102.5)))",
    ),
    ("version INT", "0"),
    ("status ENUM('new', 'paid', 'sent', 'returned')", "1 + id % 4"),
    ("shop_id SMALLINT", "id % 50"),
    ("token BINARY(16)", "UNHEX(MD5(id))"),
    ("currency CHAR(3)", "'EUR'"),
    ("subtotal DECIMAL(12, 2)", "id % 500 + 0.99"),
    ("tax DECIMAL(12, 2)", "id % 100 + 0.19"),
    ("total DECIMAL(12, 2)", "id % 600 + 1.18"),
    ("weight DOUBLE", "id % 70 / 7"),
    ("is_paid BOOL", "id % 2"),
    ("coupon VARCHAR(32)", "IF(id % 5 = 0, 'SPRING', NULL)"),
    ("name VARCHAR(100)", "CONCAT('Buyer Number ', id)"),
    ("street VARCHAR(200)", "CONCAT(id % 200, ' Long Meadow Road')"),
    ("city VARCHAR(100)", "'Düsseldorf'"),
    ("postcode VARCHAR(12)", "40000 + id % 700"),
    ("country CHAR(2)", "'DE'"),
    ("phone VARCHAR(24)", "CONCAT('+49 211 ', 1000000 + id)"),
    ("note TEXT", "REPEAT('Please leave it with a neighbour. ', 4 + id % 12)"),
    ("browser TEXT", "REPEAT(SHA1(id), 3)"),
    ("payment JSON", "JSON_OBJECT('method', 'card', 'reference', MD5(id), 'attempts', 1)"),
    ("deliver_on DATE", "'2025-01-01' + INTERVAL id % 365 DAY"),
    ("created_at DATETIME(6)", "NOW(6)"),
    ("updated_at TIMESTAMP(6) NULL", "NOW(6)"),
    ("paid_at DATETIME", "IF(id % 2, NOW(), NULL)"),
    ("cancelled_at DATETIME", "NULL"),
];

const RULE: &str = r#"
[[rule]]
table = "shop.orders"
keys = [
    "order:{id}",
    "order:number:{number}",
    "customer:{customer_id}:order:{id}",
    "order:email:{lower(email)}",
    "parcel:{details->>'$.tracking'}",
]
"#;

fn keys(id: usize) -> [String; 5] {
    [
        format!("order:{id}"),
        format!("order:number:SO-{}", 1_000_000 + id),
        format!("customer:{}:order:{id}", id / 3),
        format!("order:email:buyer.{id}@example.com"),
        format!("parcel:TR{}", 5_000_000 + id),
    ]
}

pub fn run(rig: &Rig) {
    let mut session = Bare::connect(&rig.mysql.server.port);
    let (columns, values) = (COLUMNS.map(|it| it.0).join(", "), COLUMNS.map(|it| it.1).join(", "));
    session.run(&format!("CREATE TABLE shop.orders ({columns}) CHARACTER SET utf8mb4"));
    session.run(&format!("INSERT INTO shop.orders SELECT {values} FROM shop.t WHERE id < {ROWS}"));

    let (cluster, source) = (Cluster::start(false), delayed(&rig.mysql.server.port));
    let ports = Vec::from_iter(cluster.nodes.iter().map(|node| delayed(&node.server.port)));
    for (node, port) in cluster.nodes.iter().zip(&ports) {
        node.run(&format!("CONFIG SET cluster-announce-port {}", port.number));
    }
    wait_until("the nodes send their clients through the delay", || {
        cluster.nodes.iter().all(|node| {
            let known: String = node.command(&["CLUSTER", "NODES"]);
            ports.iter().all(|port| known.contains(&format!(":{}@", port.number)))
        })
    });
    let url = rig.mysql.url().replace(&rig.mysql.server.port.address(), &source.address());
    let seeds = Vec::from_iter(ports.iter().map(|port| port.address())).join(",");
    let mut daemon = Daemon::new(&format!(
        "source.url = '{url}'\ncache.main.url = 'redis+cluster://{seeds}'\n{RULE}"
    ));
    let (checkpoint, start) = (rig.checkpoint(&mut daemon), rig.mysql.position());

    for first in (0..ROWS).step_by(PER_TRANSACTION) {
        session.run(&format!(
            "UPDATE shop.orders SET version = version + 1, updated_at = NOW(6) \
             WHERE id >= {first} AND id < {first} + {PER_TRANSACTION}"
        ));
    }
    let keys: Vec<_> = (0..ROWS).flat_map(keys).collect();
    let shards = cluster.nodes.iter().zip(&ports).enumerate().map(|(index, (redis, port))| {
        let is_own = |key: &&String| Cluster::shard_of(key) == index;
        let commands = keys.chunks(KEYS_AT_ONCE).flat_map(|keys| {
            let mut slots = BTreeMap::<u16, Vec<String>>::new();
            for key in keys.iter().filter(is_own) {
                slots.entry(slot_of(key)).or_default().push(key.clone());
            }
            slots.into_values().map(|keys| unlink(&keys))
        });
        let commands = commands.collect();
        Shard { redis, port, keys: keys.iter().filter(is_own).cloned().collect(), commands }
    });
    let backlog = Backlog {
        mysql: &rig.mysql,
        port: &source,
        table: "orders",
        start,
        rows: ROWS,
        shards: shards.collect(),
    };
    println!("{ROWS} rows of 30 columns and 5 keys, {PER_TRANSACTION} to a transaction");
    race(&backlog, &mut daemon, &checkpoint, &[Peer::GoMysql]);
}
