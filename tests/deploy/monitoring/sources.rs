//! What the dashboard says of one troubled source among 32, by promtool.

use serde_json::{Value, json};

use super::dashboard::{self, Deployment, Query};
use super::{assert_passes, selectors};

const SHOP: Deployment = Deployment { job: "binsweep", namespace: "shop" };

/// A source's series: a short name, the metric, its labels, and its samples when all is well.
/// `HERE` stands for the source's name.
const SERIES: [(&str, &str, &str, &str); 16] = [
    ("up", "source_up", "", "1x4"),
    ("source wait", "gate_wait_seconds", r#"server="db-HERE""#, "0x4"),
    ("replica wait", "gate_wait_seconds", r#"server="replica-HERE""#, "0x4"),
    ("left out", "replica_left_out", r#"server="replica-HERE""#, "0x4"),
    ("main", "cache_up", r#"cache="main""#, "1x4"),
    ("main first", "oldest_owed_seconds", r#"cache="main", pass="first""#, "0x4"),
    ("edge first", "oldest_owed_seconds", r#"cache="edge", pass="first""#, "0x4"),
    ("backlog", "retry_backlog", "", "0x4"),
    ("age", "checkpoint_age_seconds", "", "0x4"),
    ("retention", "binlog_retention_seconds", "", "1000x4"),
    ("owed", "owed_bytes", "", "0x4"),
    ("stale", "source_problems", r#"severity="stale""#, "0x4"),
    ("warnings", "source_problems", r#"severity="warning""#, "0x4"),
    (
        "fast",
        "invalidation_lag_seconds_bucket",
        r#"cache="main", pass="first", le="0.1""#,
        "0+99x4",
    ),
    ("slow", "invalidation_lag_seconds_bucket", r#"cache="main", pass="first", le="10""#, "0+99x4"),
    (
        "all",
        "invalidation_lag_seconds_bucket",
        r#"cache="main", pass="first", le="+Inf""#,
        "0+99x4",
    ),
];

/// A source, a short name, and the value that this series has throughout.
type Change<'a> = (&'a str, &'a str, u32);

fn leader_with(changes: &[Change]) -> Value {
    let own = r#"job="binsweep", namespace="shop""#;
    let mut input = vec![json!({ "series": format!("binsweep_leader{{{own}}}"), "values": "1x4" })];
    for source in (0..32).map(|number| format!("s{number}")) {
        for (name, metric, labels, well) in SERIES {
            let change = changes.iter().find(|change| (change.0, change.1) == (&source, name));
            // The primary of `s7` is also the replica of `s31`.
            let labels = labels.replace("HERE", &source).replace("replica-s31", "db-s7");
            input.push(json!({
                "series": format!(r#"binsweep_{metric}{{{own}, source="{source}", {labels}}}"#),
                "values": change.map_or(well.into(), |change| format!("{}x4", change.2)),
            }));
        }
    }
    input.into()
}

/// That the query's only series above `floor` is the one with these labels and this value.
fn check(query: Query, floor: f64, labels: &str, value: f64) -> Value {
    let expr = SHOP.fill_in(&query.expr.replace("$__rate_interval", "2m"));
    json!({
        "expr": format!("round({expr}, 0.001) > {floor}"),
        "eval_time": "2m",
        "exp_samples": [{ "labels": format!("{{{labels}}}"), "value": value }],
    })
}

fn tile(legend: &str, shown: &str) -> Value {
    let query = dashboard::top_row().find(|query| query.legend == legend).expect(legend);
    let value = query.value_shown_as(shown).unwrap_or_else(|| shown.parse().expect(shown));
    check(query, -9.0, "", value)
}

/// In the table of sources, only `s7` stands out.
fn cell(column: &str, value: f64) -> Value {
    check(dashboard::column(column), 0.1, r#"source="s7""#, value)
}

fn line(title: &str, legend: &str, labels: &str, value: f64) -> Value {
    let found = dashboard::queries().find(|it| it.title() == title && it.legend == legend);
    check(found.expect(legend), 0.1, labels, value)
}

fn case(changes: &[Change], checks: &[Value]) -> Value {
    json!({ "interval": "30s", "input_series": leader_with(changes), "promql_expr_test": checks })
}

#[test]
fn one_source_that_is_down_or_behind_shows_among_32() {
    let s7 = r#"source="s7""#;
    assert_passes([
        case(
            &[("s7", "up", 0), ("s7", "main first", 40), ("s7", "stale", 2), ("s7", "warnings", 1)],
            &[
                tile("Source", "Down"),
                cell("state", 2.0),
                cell("stale problems", 2.0),
                cell("warnings", 1.0),
                line("State of each source", "source {{source}}", s7, 2.0),
            ],
        ),
        // Another source's backlog does not explain this one's lateness, and no cache is to blame.
        case(
            &[("s7", "main first", 40), ("s7", "edge first", 40), ("s8", "backlog", 5)],
            &[
                tile("Source", "Behind"),
                tile("Cache", "OK"),
                tile("p99", "40"),
                cell("state", 1.0),
                cell("oldest owed", 40.0),
                line("Lag of each source", "{{source}} oldest owed", s7, 40.0),
            ],
        ),
        case(&[("s7", "edge first", 40)], &[tile("Source", "OK"), tile("Cache", "Behind")]),
        case(
            &[("s7", "source wait", 9), ("s7", "owed", 4096)],
            &[
                tile("Source", "Behind"),
                tile("Replica", "OK"),
                cell("state", 1.0),
                cell("wait at the gate", 9.0),
                cell("owed work", 4096.0),
            ],
        ),
        // Taken together, the sources would have a median of under 0.1 s.
        case(
            &[("s7", "fast", 0)],
            &[
                tile("p50", "5.05"),
                tile("p99", "9.901"),
                cell("lag p99", 9.901),
                line("Lag of each source", "{{source}} p99", s7, 9.901),
                line("Lag of first deletes", "{{cache}} p50", r#"cache="main""#, 5.05),
            ],
        ),
        // The shortest retention is that of another source.
        case(
            &[("s7", "age", 600), ("s8", "retention", 10)],
            &[cell("checkpoint age", 600.0), line("Checkpoint age", "Share of retention", "", 0.6)],
        ),
    ]);
}

#[test]
fn the_list_of_sources_does_not_narrow_the_top_row() {
    let mut selectors = dashboard::top_row().flat_map(|query| selectors(query.expr));
    assert_eq!(selectors.find(|selector| selector.contains("$source")), None);
}
