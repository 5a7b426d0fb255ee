use std::path::Path;

use crate::config::tests::parse_file;
use crate::config::{Config, Deployment};
use crate::state::Place;

const TWO: &str = r#"[source]
username = "binsweep"
password = "hunter2"
time_zone = "+02:00"

[sources.eu]
url = "mysql://eu/shop_eu"
replicas = ["mysql://eu-replica"]

[sources.us-1]
url = "mysql://other:hunter2own@us/shop_us"

[cache.main]
url = "redis://cache"

[[rule]]
table = "users"
keys = ["user:{id}"]
"#;
const TABLE: &str = "[state]\ntable = 'ops.state'\nname = 'shop'\nurl = 'mysql://me@ops'\n";

fn file(text: &str) -> Deployment {
    parse_file(text, &[]).unwrap()
}

fn each<T>(file: &Deployment, part: impl Fn(&Config) -> T) -> Vec<T> {
    file.sources.iter().map(|config| part(config)).collect()
}

/// With a line added to the section of `eu`.
fn eu(line: &str) -> String {
    TWO.replace("replicas =", &format!("{line}\nreplicas ="))
}

#[test]
fn a_source_takes_from_the_shared_section_what_it_does_not_say_itself() {
    let file = parse_file(TWO, &[("BINSWEEP__SOURCES__EU__TIME_ZONE", "UTC")]).unwrap();
    let [eu, us] = [0, 1].map(|index| &file.sources[index].source);
    let logins = [&eu.endpoint, &eu.replicas[0], &us.endpoint].map(|it| {
        format!("{}:{}", it.username.as_ref().unwrap(), it.read_password().unwrap().unwrap())
    });
    assert_eq!(logins, ["binsweep:hunter2", "binsweep:hunter2", "other:hunter2own"]);
    let hours = [eu, us]
        .map(|it| it.time_zone.as_ref().unwrap().to_fixed_offset().unwrap().seconds() / 3600);
    assert_eq!((hours, each(&file, |it| it.memory)), ([0, 2], vec![128 << 20; 2]));
}

#[test]
fn a_rule_is_in_each_sources_own_schema_and_only_on_the_sources_that_it_names() {
    let file = file(&format!("{TWO}[[rule]]\ntable = 'a.tax'\nkeys = ['t']\nsources = 'us-*'"));
    let rules = each(&file, |config| {
        Vec::from_iter(config.rules.iter().map(|it| format!("{} {}", it.name, it.tables[0])))
    });
    assert_eq!(rules, [&["users shop_eu.users"][..], &["users shop_us.users", "a.tax a.tax"]]);
}

#[test]
fn what_a_source_stores_has_its_name_and_not_its_group() {
    let text = format!("{TWO}{TABLE}[rabbitmq]\nurl = 'amqp://broker'");
    let grouped = [
        ("BINSWEEP__GROUP", "west"),
        ("BINSWEEP__SOURCES__EU__GROUP", "east"),
        ("BINSWEEP__SOURCES__US-1__GROUP", "west"),
    ];
    for file in [file(&text), parse_file(&text, &grouped).unwrap()] {
        let names = each(&file, |it| {
            [it.state.table.clone().unwrap().name, it.rabbitmq.clone().unwrap().queue]
        });
        assert_eq!(names, [["shop@eu", "binsweep.shop@eu"], ["shop@us-1", "binsweep.shop@us-1"]]);
        assert_eq!(file.sources[0].state.file, Path::new("etc/binsweep.state@eu"));
    }
    let west = parse_file(&text, &grouped).unwrap();
    assert_eq!((west.followed().count(), west.any().memory), (1, 256 << 20));
    assert_eq!(west.state.of_group(Some("west")).table.unwrap().name, "shop#group-west");
}

#[test]
fn a_source_keeps_its_stamp_when_it_is_given_a_name() {
    let rest = TWO.split_once("[cache").unwrap().1;
    let plain = file(&format!("[source]\nurl = 'mysql://me@eu/shop_eu'\n[cache{rest}"));
    let [before, after] = [plain, file(TWO)].map(|it| each(&it, |it| it.stamp_name(&it.caches[0])));
    assert!(before[0] == after[0] && after[0] != after[1]);
}

#[test]
fn an_inherited_row_is_on_the_source_and_in_the_same_table_unless_it_says_otherwise() {
    let place = |inherits: &str| {
        let file = file(&(eu(&format!("inherits = {inherits}")) + TABLE));
        match file.sources[0].inherits.clone().unwrap() {
            Place::Row(row) => format!("{} {} {}", row.endpoint, row.table, row.name),
            file => file.to_string(),
        }
    };
    assert_eq!(place("{ name = 'old' }"), "eu:3306 ops.state old");
    assert_eq!(place("{ name = 'old', table = 'a.b', url = 'mysql://c' }"), "c:3306 a.b old");
    assert_eq!(place("{ name = 'shop' }"), "eu:3306 ops.state shop");
    assert_eq!(place("{ name = 'shop@old' }"), "ops:3306 ops.state shop@old");
    assert_eq!(place("{ file = 'old.state' }"), "etc/old.state");
}

#[test]
fn a_mistake_about_sources_names_its_setting_its_place_and_its_fix() {
    let rule = |line: &str| format!("{TWO}{line}");
    let many = (0..1024).map(|it| format!("[sources.s{it}]\nurl = 'mysql://s{it}'\n"));
    let mistakes = [
        (
            TWO.replace("[source]", "[source]\nurl = 'mysql://a'"),
            ":2: source.url: beside",
            "move it",
        ),
        (TWO.replace("+02:00", "Mars"), ":4: source.time_zone:", "Europe/Oslo"),
        (
            TWO.replace("url = \"mysql://eu/shop_eu\"", ""),
            ":6: sources.eu.url: it is missing",
            "add",
        ),
        (TWO.replace("username", "#"), ":7: sources.eu.url: no account", "`username`"),
        (TWO.replace("sources.eu", "sources.EU"), ":6: sources.EU:", "lower-case"),
        (TWO.replace("@us/", "@eu/"), ":11: sources.us-1.url: sources.eu names the same", "glob"),
        (TWO.replace("/shop_us", ""), ":17: rule[0].table[0]:", "schema.table"),
        (
            rule("sources = ['eu', 'usa']"),
            ":19: rule[0].sources: \"usa\" fits no source",
            "name some",
        ),
        (rule("sources = []"), ":19: rule[0].sources: the list is empty", "remove it"),
        (rule("sources = 'eu'"), ":10: sources.us-1: no rule is for this source", "add it"),
        (rule(&TABLE.replace("url", "#")), ":19: state.url: it is missing", "name the server"),
        (rule(&TABLE.replace("shop", &"a".repeat(68))), ":21: state.name:", "up to 67"),
        (rule(&String::from_iter(many)), "sources: there are over 1024", "several files"),
        (format!("group = 'a'\n{TWO}"), ":1: group: no source is in", "`group`"),
        (
            format!("group = 'a'\n{}", eu("group = 'a'")),
            "sources.us-1.group: it is missing",
            "every",
        ),
        (eu("inherits = { name = 'old' }"), ":8: sources.eu.inherits.table:", "`state.table`"),
        (eu("inherits = { name = 'a', file = 'b' }"), ":8: sources.eu.inherits.name:", "alone"),
        (eu("new = true\ninherits = { file = 'b' }"), ":8: sources.eu.new:", "or `inherits`"),
    ];
    for (text, place, fix) in mistakes {
        let error = parse_file(&text, &[]).unwrap_err();
        let shown = error.to_string();
        assert!(shown.contains(place) && error.fix.contains(fix), "{shown}");
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
