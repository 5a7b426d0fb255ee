//! Measures each adapter beside its bare framework. `docs/claims.md` has the method.
//!
//! Name languages as arguments to run only those.

#[path = "../../tests/support/mod.rs"]
mod support;

use self::support::client::Client;
use self::support::daemon::Daemon;
use self::support::mysql::{Mysql, numbers};
use self::support::python::output_of;
use self::support::redis::Redis;

const FILE: &str = "second_delete.delay = '200ms'\n[[rule]]\ntable = 'shop.products'\n\
    keys = ['product:{id}', 'product::{id}', ':1:product:{id}']";
const LANGUAGES: [&str; 5] = ["python", "java", "go", "php", "typescript"];
/// These also make the long run with slow readers.
const WITH_LONG_RUN: [&str; 2] = ["python", "java"];

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for language in LANGUAGES {
        if named.is_empty() || named.iter().any(|name| name == language) {
            println!("== {language}");
            measure(language);
        }
    }
}

fn measure(language: &'static str) {
    let client = Client::install(language);
    let ((primary, replica), redis) = (Mysql::start_pair(&[]), Redis::start());
    primary.run(&format!(
        "CREATE DATABASE shop; CREATE TABLE shop.products (id INT PRIMARY KEY, price INT);
         INSERT INTO shop.products SELECT n, 0 FROM {}",
        numbers(3)
    ));
    replica.catch_up_with(&primary);
    replica
        .replication("STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 1; START REPLICA");
    let mut daemon = Daemon::new(FILE);
    daemon.set("source.url", primary.url()).set("source.replicas", replica.url());
    daemon.set("cache.main.url", redis.url()).start().wait_until_sure();

    let shop = |words: &[&str]| {
        let mut command = client.command(&["bench"]);
        command.args([&primary, &replica].map(|it| it.server.port.number.to_string()));
        command.args([redis.url(), daemon.store.address()]).args(words);
        println!("{}", output_of(&mut command));
    };
    shop(&["cost"]);
    if !WITH_LONG_RUN.contains(&language) {
        return;
    }
    for cache in ["bare", "wrapped"] {
        shop(&["read", cache]);
        daemon.wait_until_settled(&primary);
        shop(&["compare"]);
    }
}
