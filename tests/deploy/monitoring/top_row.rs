//! What the top row says in each state, by promtool. Every state has a standby, and two other
//! deployments in which everything is wrong.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::dashboard::{self, Deployment, Query};
use super::{assert_passes, selectors};

const SHOP: Deployment = Deployment { job: "binsweep", namespace: "shop" };
const OTHERS: [Deployment; 2] =
    [Deployment { job: "another", ..SHOP }, Deployment { namespace: "blog", ..SHOP }];

/// A leader's series: a short name, the metric, its labels, and its value when all is well.
const GAUGES: [(&str, &str, &str, u32); 14] = [
    ("leader", "leader", "", 1),
    ("lease", "lease_held", "", 1),
    ("source", "source_up", "", 1),
    ("source wait", "gate_wait_seconds", r#"server="primary""#, 0),
    ("replica wait", "gate_wait_seconds", r#"server="replica""#, 0),
    ("left out", "replica_left_out", r#"server="replica""#, 0),
    ("main", "cache_up", r#"cache="main""#, 1),
    ("edge", "cache_up", r#"cache="edge""#, 1),
    ("main first", "oldest_owed_seconds", r#"cache="main", pass="first""#, 0),
    ("edge first", "oldest_owed_seconds", r#"cache="edge", pass="first""#, 0),
    ("second", "oldest_owed_seconds", r#"cache="main", pass="second""#, 1),
    ("broker", "broker_up", "", 1),
    ("backlog", "retry_backlog", "", 0),
    ("dead", "dead_letters", "", 0),
];

const WELL: [(&str, &str); 12] = [
    ("Right now", "Fresh"),
    ("Audited keys fresh", "No audit"),
    ("Not judged", "No audit"),
    ("p50", "0.05"),
    ("p99", "0.099"),
    ("First", "0"),
    ("Second", "1"),
    ("Leader", "OK"),
    ("Source", "OK"),
    ("Replica", "OK"),
    ("Cache", "OK"),
    ("Broker", "OK"),
];

const LATE: &str = "p50: 40, p99: 40, First: 40";
const LEADERLESS: &str = "Right now: Stale, p50: No leader, p99: No leader, First: No leader, \
    Second: No leader, Source: Unknown, Replica: Unknown, Cache: Unknown, Broker: Unknown";

/// The tiles show the moment of the 21st value.
fn series(deployment: Deployment, instance: &str, metric: &str, more: &str, values: &str) -> Value {
    let Deployment { job, namespace } = deployment;
    let labels = format!(r#"job="{job}", namespace="{namespace}", instance="{instance}", {more}"#);
    json!({ "series": format!("binsweep_{metric}{{{labels}}}"), "values": values })
}

fn problem(deployment: Deployment, instance: &str, severity: &str, kind: &str) -> Value {
    let labels = format!(r#"severity="{severity}", kind="{kind}""#);
    series(deployment, instance, "problem", &labels, "1x20")
}

/// `fast` counts the deletes that took up to 0.1 s, and `all` those up to 10 s.
fn lag(deployment: Deployment, instance: &str, fast: &str, all: &str) -> [Value; 3] {
    [("0.1", fast), ("10", all), ("+Inf", all)].map(|(le, values)| {
        let labels = format!(r#"cache="main", pass="first", le="{le}""#);
        series(deployment, instance, "invalidation_lag_seconds_bucket", &labels, values)
    })
}

fn leader(
    deployment: Deployment,
    instance: &str,
    last: impl Fn(&str, u32) -> String,
) -> Vec<Value> {
    let gauge = |(name, metric, labels, well)| {
        series(deployment, instance, metric, labels, &format!("{well}x19 {}", last(name, well)))
    };
    GAUGES.map(gauge).into()
}

/// It once led, and was slow.
fn standby() -> Vec<Value> {
    let role = series(SHOP, "standby", "leader", "", "0x20");
    lag(SHOP, "standby", "0x20", "1000000x20").into_iter().chain([role]).collect()
}

fn pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(", ").filter(|pair| !pair.is_empty()).map(|pair| pair.split_once(": ").unwrap())
}

/// A working pair, but for `changes` to the leader's series. `stale` ends a series.
fn pair_with(changes: &str) -> Vec<Value> {
    let changes: BTreeMap<_, _> = pairs(changes).collect();
    assert!(changes.keys().all(|name| GAUGES.iter().any(|gauge| gauge.0 == *name)), "{changes:?}");
    let last = |name: &str, well: u32| changes.get(name).map_or(well.to_string(), |&it| it.into());
    [leader(SHOP, "a", last), lag(SHOP, "a", "0+10x20", "0+10x20").into(), standby()].concat()
}

/// A promtool test in which the tiles read as when all is well, but for `differences`.
fn case(name: &str, mut input: Vec<Value>, differences: &str) -> Value {
    for other in OTHERS {
        let worst = |name: &str, well| match (name, well) {
            ("leader" | "left out", _) => "1".into(),
            ("second", _) | (_, 0) => "999".into(),
            _ => "0".into(),
        };
        input.extend(leader(other, "a", worst));
        input.extend(["stale", "warning"].map(|severity| problem(other, "a", severity, "any")));
        input.extend(lag(other, "a", "0x20", "0+1000x20"));
    }
    let mut tiles: BTreeMap<_, _> = WELL.into_iter().chain(pairs(differences)).collect();
    let check = |query: Query| {
        let shown = tiles.remove(query.legend).unwrap();
        let value = query.value_shown_as(shown).unwrap_or_else(|| shown.parse().expect(shown));
        // The label names the case and the tile when promtool reports a difference.
        let (expr, label) = (SHOP.fill_in(query.expr), format!("{name}: {}", query.legend));
        json!({
            "expr": format!(r#"label_replace(round({expr}, 0.001), "tile", "{label}", "", "")"#),
            "eval_time": "10m",
            "exp_samples": [{ "labels": format!(r#"{{tile="{label}"}}"#), "value": value }],
        })
    };
    let checks: Value = dashboard::top_row().map(check).collect();
    assert!(tiles.is_empty(), "no such tiles: {tiles:?}");
    json!({ "interval": "30s", "input_series": input, "promql_expr_test": checks })
}

#[test]
fn the_top_row_shows_the_shares_of_audited_keys() {
    let audited = |counts: [u32; 3]| {
        let all = ["fresh", "stale", "unknown"].into_iter().zip(counts);
        let counted = all.map(|(verdict, count)| {
            series(
                SHOP,
                "a",
                "audited_keys_total",
                &format!(r#"verdict="{verdict}""#),
                &format!("0+{count}x20"),
            )
        });
        pair_with("").into_iter().chain(counted).collect()
    };
    assert_passes([
        case("all fresh", audited([9, 0, 1]), "Audited keys fresh: 1, Not judged: 0.1"),
        case("some stale", audited([3, 1, 4]), "Audited keys fresh: 0.75, Not judged: 0.5"),
        case("none judged", audited([0, 0, 5]), "Not judged: 1"),
    ]);
}

#[test]
fn the_top_row_names_what_holds_the_deletes_up() {
    let late = |more| format!("{LATE}, {more}");
    let cases = [
        ("", String::new()),
        ("main first: 3", "First: 3".into()),
        ("lease: 0", "Leader: No lease".into()),
        ("lease: stale", String::new()),
        ("source: 0", "Source: Down".into()),
        ("source: 0, main first: 40, edge first: 40", late("Source: Down")),
        ("main first: 40, edge first: 40", late("Source: Behind")),
        ("source wait: 9", "Source: Behind".into()),
        ("replica wait: 9", "Replica: Behind".into()),
        ("left out: 1", "Replica: Left out".into()),
        ("left out: stale, replica wait: stale", "Replica: Not used".into()),
        ("edge: 0", "Cache: Down".into()),
        ("main: 0, edge: 0, main first: 40, edge first: 40", late("Cache: Down")),
        ("edge first: 40", late("Cache: Behind")),
        ("backlog: 7, main first: 40, edge first: 40", late("Broker: Retrying")),
        ("broker: 0, backlog: 7", "Broker: Down".into()),
        ("broker: stale", "Broker: Not used".into()),
        ("dead: 1, backlog: 7", "Broker: Dead letters".into()),
        ("second: 90", "Second: 90".into()),
    ];
    assert_passes(cases.map(|(changes, tiles)| case(changes, pair_with(changes), &tiles)));
}

#[test]
fn the_top_row_tells_an_idle_leader_from_none_and_counts_two_once() {
    let well = |_: &str, well: u32| well.to_string();
    let busy = |instance| Vec::from(lag(SHOP, instance, "0+10x20", "0+10x20"));
    let idle = [leader(SHOP, "a", well), lag(SHOP, "a", "7x20", "7x20").into(), standby()];
    // Its deletes of the last two minutes were fast, which must not count any more.
    let died = [leader(SHOP, "a", |_, _| "stale".into()), busy("a")].concat();
    let two = [pair_with(""), leader(SHOP, "b", well), busy("b")];
    assert_passes([
        case("idle", idle.concat(), "p50: Idle, p99: Idle"),
        case("standby", [died.clone(), standby()].concat(), &format!("{LEADERLESS}, Leader: None")),
        case("all died", died, &format!("{LEADERLESS}, Leader: Down")),
        case("never scraped", Vec::new(), &format!("{LEADERLESS}, Leader: Down")),
        case("two leaders", two.concat(), ""),
    ]);
}

#[test]
fn right_now_is_the_worst_of_the_daemons_problems() {
    let with = |problems: &[Value]| [&pair_with(""), problems].concat();
    let (stale, warning) =
        (problem(SHOP, "a", "stale", "any"), problem(SHOP, "a", "warning", "any"));
    let leaderless = [standby(), vec![problem(SHOP, "standby", "warning", "any")]].concat();
    assert_passes([
        case("warning", with(std::slice::from_ref(&warning)), "Right now: At risk"),
        case("both", with(&[stale, warning]), "Right now: Stale"),
        case("a standby is cut off", with(&[problem(SHOP, "standby", "stale", "no_leader")]), ""),
        case("only a standby", leaderless, &format!("{LEADERLESS}, Leader: None")),
    ]);
}

#[test]
fn no_query_reads_another_deployment() {
    for query in dashboard::queries() {
        for selector in selectors(query.expr) {
            let own = r#"{job="$job", namespace="$namespace""#;
            assert!(selector.contains(own), "{}: {selector}", query.title());
        }
    }
}
