use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;

use super::{Config, Deployment, Error, Secrets, load};
use crate::model::table_name::TableName;
use crate::net::url::Topology;

const SMALLEST: &str = r#"[source]
url = "mysql://binsweep:hunter2@db"

[cache.main]
url = "redis://cache"

[[rule]]
table = "shop.users"
keys = ["user:{id}"]
"#;

fn parse(text: &str, environment: &[(&str, &str)]) -> Result<Config, Error> {
    parse_file(text, environment).map(|mut file| Arc::into_inner(file.sources.remove(0)).unwrap())
}

pub(super) fn parse_file(text: &str, environment: &[(&str, &str)]) -> Result<Deployment, Error> {
    let environment = environment.iter().map(|&(name, value)| (name.into(), value.into()));
    load::parse(Path::new("etc/binsweep.toml"), text, environment, Secrets::Required)
}

#[test]
fn a_name_that_is_a_path_and_a_file_of_too_many_values_are_refused_unbuilt() {
    for name in [vec!["a"; 200_000].join("."), "rule[400000000]".into()] {
        let in_file = parse(&format!("\n\"{name}\" = 1\n{SMALLEST}"), &[]).unwrap_err();
        assert_eq!(
            (&*in_file.place, &*in_file.problem),
            ("etc/binsweep.toml:2", "there is no such setting")
        );
        let variable = parse(SMALLEST, &[(&format!("BINSWEEP__{name}"), "1")]).unwrap_err();
        assert!(variable.place == "the environment" && variable.to_string().len() < 300);
    }
    let numbers = parse(&format!("{SMALLEST}each.n = [{}]", "1,".repeat(4_000_000)), &[]);
    assert!(numbers.unwrap_err().problem.contains("over 500000 names, values"));
}

#[test]
fn the_smallest_file_gets_the_documented_defaults() {
    let config = parse(SMALLEST, &[("BINSWEEP_PORT", "tcp://10.0.0.1:9311")]).unwrap();
    assert_eq!(
        [config.source.endpoint.to_string(), config.caches[0].address()],
        ["db:3306", "cache:6379"]
    );
    assert_eq!(config.state.file, Path::new("etc/binsweep.state"));
    assert_eq!(
        (config.second_delete.delay, config.second_delete.max_replica_wait.as_secs()),
        (Duration::from_secs(1), 300)
    );
    let file = parse_file(SMALLEST, &[]).unwrap();
    assert_eq!((config.memory, file.store.memory), (256 << 20, 128 << 20));
    assert_eq!(
        [file.store.listen, file.http.listen].map(|address| address.to_string()),
        ["127.0.0.1:11311", "127.0.0.1:9311"]
    );
    assert!(config.source.endpoint.tls.is_none() && config.rabbitmq.is_none());
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn the_environment_overrides_the_file_and_replicas_take_the_sources_login() {
    let text = SMALLEST.replace("[cache.main]", "tls = {}\n[cache.main]");
    let environment = [
        ("BINSWEEP__SOURCE__PASSWORD", "007"),
        ("BINSWEEP__SOURCE__REPLICAS", "mysql://a, mysql://other:own@[::1]:3307"),
        ("BINSWEEP__SOURCE__SERVER_ID", "12"),
        ("BINSWEEP__CACHE__MAIN__URL", "redis://elsewhere/2"),
        ("BINSWEEP__SECOND_DELETE__DELAY", "250ms"),
        ("BINSWEEP__LIMITS__MEMORY", "1GiB"),
    ];
    let config = parse(&text, &environment).unwrap();
    let logins = config.source.replicas.iter().map(|replica| {
        assert!(replica.tls.is_some());
        format!(
            "{}:{}@{replica}",
            replica.username.as_ref().unwrap(),
            replica.read_password().unwrap().unwrap()
        )
    });
    assert_eq!(logins.collect::<Vec<_>>(), ["binsweep:007@a:3306", "other:own@[::1]:3307"]);
    assert_eq!((config.source.server_id, config.caches[0].database), (Some(12), 2));
    assert_eq!((config.second_delete.delay.as_millis(), config.memory), (250, 1 << 30));
}

#[test]
fn each_kind_of_cache_has_its_own_port_and_one_login_for_all_its_servers() {
    let cache = |url| parse(&SMALLEST.replace("redis://cache", url), &[]).unwrap().caches.remove(0);
    let cluster = cache("rediss+cluster://me:a,b@c@one,[::1]:7000");
    assert_eq!(cluster.address(), "one:6379,[::1]:7000");
    for server in &cluster.servers {
        assert!(server.tls.is_some() && matches!(cluster.topology, Topology::Cluster));
        assert_eq!(server.read_password().unwrap().unwrap(), "a,b@c");
    }
    assert_eq!(cache("memcached://one,two:11212").address(), "one:11211,two:11212");

    let watched = cache("redis+sentinel://:secret@one,two/main/3");
    assert_eq!((watched.address().as_str(), watched.database), ("one:26379,two:26379", 3));
    let (Topology::Sentinel { master }, sentinels) = (watched.topology, watched.sentinels) else {
        panic!()
    };
    assert_eq!((master.as_str(), sentinels[1].read_password().unwrap()), ("main", None));
}

#[test]
fn a_state_table_is_on_the_source_and_names_the_deployments_queues() {
    let text = format!("state = {{ table = 'ops.state', name = 'shop' }}\n{SMALLEST}");
    let environment = [
        ("BINSWEEP__RABBITMQ__URL", "amqp://broker"),
        ("BINSWEEP__STORE__ADVERTISE", "fd00::7:11311"),
    ];
    let config = parse(&text, &environment).unwrap();
    let table = config.state.table.unwrap();
    assert_eq!((table.endpoint.to_string().as_str(), table.term.as_secs()), ("db:3306", 3));
    assert_eq!(table.advertise, "[fd00::7]:11311");
    assert_eq!(config.rabbitmq.unwrap().queue, "binsweep.shop");
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let saved = format!("\u{feff}{}", SMALLEST.replace('\n', "\r\n"));
    let settings =
        |text| format!("{:?}", Deployment { checksum: 0, ..parse_file(text, &[]).unwrap() });
    assert_eq!(settings(&saved), settings(SMALLEST));
}

#[test]
fn a_mistake_names_its_setting_its_place_and_its_fix_but_no_password() {
    let source = |line: &str| SMALLEST.replace("\n\n[cache", &format!("\n{line}\n[cache"));
    let after = |lines: &str| format!("{SMALLEST}{lines}");
    let cache = |url: &str| SMALLEST.replace("redis://cache", url);
    let state = |lines: &str| after(&format!("[state]\ntable = 'a.b'\nname = 'shop'\n{lines}"));
    let mistakes = [
        (cache("valkey://:hunter2@a"), ":5: cache.main.url:", "redis+cluster://"),
        (cache("redis://:hunter2@a,b"), ":5: cache.main.url: the URL names several", "name one"),
        (cache("redis+cluster://a/1"), ":5: cache.main.url: this kind of cache", "a:6379,b"),
        (cache("redis+sentinel://a,b"), ":5: cache.main.url: the URL does not name", "/mymaster"),
        (after("[state]\nname = 'shop'"), ":10: state.table:", "add `table`"),
        (after("[state]\ntable = 'a.b'"), ":10: state.name:", "name this deployment"),
        (state("lease = '10ms'"), ":13: state.lease:", "\"1s\""),
        (state("[store]\nlisten = '0.0.0.0:11311'"), ":13: store.advertise:", "own address"),
        (
            source("pasword = 'hunter2'"),
            ":3: source.pasword: there is no such setting",
            "`password`",
        ),
        (source("password = hunter2"), ":3: this is not valid TOML", "quotes"),
        (source("password = ['hunter2']"), ":3: source.password:", "a string"),
        (source("tls = 'hunter2'"), ":3: source.tls:", "ca_file"),
        (source("tls = { cert_file = 'a' }"), ":3: source.tls:", "both"),
        (
            source("password_file = 'missing'"),
            ":3: source.password_file: cannot read etc/missing",
            "relative",
        ),
        (source("replicas = ['mysql://a', 'a:hunter2@b']"), ":3: source.replicas[1]:", "mysql://"),
        (source("time_zone = 'Mars/Olympus'"), ":3: source.time_zone:", "Europe/Oslo"),
        (source("server_id = -1"), ":3: source.server_id:", "write"),
        (SMALLEST.replace("@db", "@db:port"), ":2: source.url:", "db:3306"),
        (SMALLEST.replace("@db", ""), ":2: source.url:", "db:3306"),
        (SMALLEST.replace("@db", "@db?ssl=true"), ":2: source.url: the URL has options", "write"),
        (SMALLEST.replace("[source]\nurl", "source"), ":1: source:", "a section"),
        (
            SMALLEST.replace("url = \"redis://cache\"", ""),
            ":4: cache.main.url: it is missing",
            "add `url`",
        ),
        (SMALLEST.replace("cache.main", "cache.Main-1"), ":4: cache.Main-1:", "lower-case"),
        (SMALLEST.replace("[[rule]]", "[rule]"), ":7: rule:", "[[double brackets]]"),
        (SMALLEST.replace("table =", "#"), ":7: rule[0].table: it is missing", "add `table`"),
        (SMALLEST.replace("shop.users", ""), ":8: rule[0].table[0]:", "schema.table"),
        (SMALLEST.replace("shop.users", "users"), ":8: rule[0].table[0]:", "schema.table"),
        (
            SMALLEST.replace("{id}", "{reverse(id)}"),
            ":9: rule[0].keys[0]: in rule \"shop.users\", at character 7",
            "docs/rules.md",
        ),
        (
            after("columns = ['a']\nignore_columns = ['b']"),
            ":11: rule[0].ignore_columns:",
            "a new column",
        ),
        (after("each.n = { from = 2, to = 1 }"), ":10: rule[0].each.n:", "at least one value"),
        (after("each.n = '1..5'"), ":10: rule[0].each.n:", "from = 1, to = 50"),
        (
            after("each.n = { from = 1, to = 5, step = 0 }"),
            ":10: rule[0].each.n:",
            "from = 1, to = 50",
        ),
        (
            after("each.n = { from = 0, to = 9000000000000 }").replace("{id}", "{@n}"),
            ":10: rule[0].each:",
            "fewer",
        ),
        (
            SMALLEST.replace("cache\"\n", "cache\"\nprefixes = ['a', 'a']\n"),
            ":6: cache.main.prefixes:",
            "once",
        ),
        (
            SMALLEST.replace("cache\"\n", "cache\"\nprefixes = ['a']\nprefix = ''\n"),
            ":6: cache.main.prefixes:",
            "one of the two",
        ),
        (after("on = ['upsert']"), ":10: rule[0].on[0]:", "\"insert\" or"),
        (after("caches = ['other']"), ":10: rule[0].caches[0]:", "\"main\""),
        (after("[cache.other]\nurl = 'redis://b'"), ":7: rule[0].caches:", "set `caches`"),
        (
            after("[[rule]]\ntable = 'shop.users'\nkeys = ['a']"),
            ":10: rule[1].name:",
            "its own `name`",
        ),
        (after("[second_delete]\ndelay = 5"), ":11: second_delete.delay:", "500ms"),
        (after("[second_delete]\ndelay = 'soon'"), ":11: second_delete.delay:", "500ms"),
        (after("[limits]\nmemory = 256"), ":11: limits.memory:", "256MiB"),
        (after("[limits]\nmemory = 'lots'"), ":11: limits.memory:", "256MiB"),
        (after("[http]\nlisten = ':9311'"), ":11: http.listen:", "127.0.0.1:9311"),
        (after("[log]\nformat = 'xml'"), ":11: log.format:", "`json`"),
        (after("[logs]"), ":10: logs:", "`log`"),
    ];
    let wrong = mistakes.into_iter().filter_map(|(text, start, fix)| {
        let error = parse(&text, &[]).unwrap_err();
        let message = error.to_string();
        let is_right = message.starts_with(&format!("etc/binsweep.toml{start}"))
            && error.fix.contains(fix)
            && !message.contains("hunter2");
        (!is_right).then(|| format!("wanted {start} ... {fix}\n{message}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn a_table_with_no_schema_takes_the_sources_and_its_rule_keeps_its_name() {
    let file = SMALLEST.replace("\"shop.users\"", "['users', 'user_*', '`a.b`', 'other.users']");
    let config = parse(&file, &[("BINSWEEP__SOURCE__URL", "mysql://me@db/shop.*")]).unwrap();
    let rule = config.rules.named("users,user_*,`a.b`,other.users").unwrap();
    let covers = |schema, table| rule.covers(&TableName::new(schema, table), false);
    assert!(covers("shop.*", "users") && covers("shop.*", "user_2") && covers("shop.*", "a.b"));
    assert!(covers("other", "users") && !covers("shop.eu", "users"));
}

#[test]
fn a_mistake_in_the_environment_names_the_variable() {
    for name in [
        "BINSWEEP__SECOND_DELETE__DELAY",
        "BINSWEEP__SOURCE__ULR",
        "BINSWEEP__SORCE__URL",
        "BINSWEEP__RULE__0__TABLE",
    ] {
        let error = parse(SMALLEST, &[(name, "hunter2")]).unwrap_err();
        assert!(
            error.to_string().contains(if name.contains("RULE") { "BINSWEEP__RULE" } else { name }),
            "{error}"
        );
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_password_may_hold_any_punctuation_but_a_percent_escape(password in r"[a-z@:/?#&=+\[\] é]{1,12}") {
        let config = parse(SMALLEST, &[("BINSWEEP__SOURCE__URL", &format!("mysql://me:{password}@db:3307/"))]).unwrap();
        prop_assert_eq!(config.source.endpoint.read_password().unwrap(), Some(password));
        prop_assert_eq!(config.source.endpoint.to_string(), "db:3307");
    }
}
