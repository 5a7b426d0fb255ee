//! The clients under `clients`, and the recipes, each with its real framework.

mod agent;
mod conformance;
mod recipes;
#[allow(dead_code, unused_imports)]
#[path = "../live/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

use self::conformance::Bed;
use crate::rig::{Rig, USERS};
use crate::support::client::Client;
use crate::support::memcached::{Memcached, Wire};
use crate::support::python::output_of;
use crate::support::wait_until;

fn expect_conformance(language: &'static str) {
    let (client, mut bed) = (Client::install(language), Bed::start());
    let flavours = output_of(&mut client.command(&["flavours"]));
    assert!(flavours.lines().count() > 1, "a client has a plain flavour and an adapter");
    for flavour in flavours.lines() {
        println!("== {flavour}");
        bed.expect_conformance(&|| client.command(&["agent", flavour]));
    }
}

fn run_own_tests(language: &'static str) {
    let client = Client::install(language);
    let ((mut rig, replica), memcached) = (Rig::with_replica(&[]), Memcached::start(&[]));
    rig.write_rules(&format!(
        "{USERS}\n[[bloom]]\nname = 'users'\ntable = 'shop.users'\nvalue = '{{id}}'"
    ));
    rig.daemon.set("store.username", "app").set("store.password", "pw").start();
    rig.mysql.run("SET sql_log_bin = 0; UPDATE shop.users SET name = 'new' WHERE id = 1");
    let mut store = Wire::connect(&rig.daemon.store.address());
    store.ask("set login 0 -1 6|app pw|");
    wait_until("the store is sure, and has its filter", || {
        store.ask("mg mark:a|mg absent:users:99|") == "EN|HD|"
    });
    output_of(client.command(&["test"]).envs([
        ("STORE", rig.daemon.store.address()),
        ("CACHE", rig.redis.url()),
        ("MEMCACHED", memcached.server.port.address()),
        ("PRIMARY", rig.mysql.server.port.number.to_string()),
        ("REPLICA", replica.server.port.number.to_string()),
    ]));
}

macro_rules! clients {
    ($($language:ident),*) => {$(
        mod $language {
            #[test]
            fn conforms() {
                super::expect_conformance(stringify!($language));
            }

            #[test]
            fn passes_its_own_tests() {
                super::run_own_tests(stringify!($language));
            }
        }
    )*};
}

clients!(go, java, php, python, typescript);
