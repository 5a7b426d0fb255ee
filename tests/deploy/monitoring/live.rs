//! The dashboard's and the alerts' queries, on a real Prometheus that scrapes real daemons.

use std::collections::BTreeSet;
use std::time::Instant;

use super::dashboard::{self, DASHBOARD, Deployment, Query, items, text};
use super::prometheus::Prometheus;
use super::rig::{self, Pair, View, change_a_user, create_shop};
use super::{alerts, captures, selectors};
use crate::support::daemon::Daemon;
use crate::support::mysql::{Mysql, gtid_options};
use crate::support::rabbitmq::Rabbitmq;
use crate::support::redis::Redis;
use crate::support::{PATIENCE, wait_until};

const SHOP: Deployment = Deployment { job: "invalidator", namespace: "shop" };
const BLOG: Deployment = Deployment { namespace: "blog", ..SHOP };
/// Outside Kubernetes, targets have no such label.
const PLAIN: Deployment = Deployment { namespace: "", ..SHOP };

const LAG_TILES: [&str; 4] = ["p50", "p99", "First", "Second"];

const EVERY_FEATURE: &str = r#"
[[rule]]
name = "friends"
table = "shop.users"
lookup = "SELECT id AS friend FROM shop.users WHERE id <> :id"
keys = ["user:{friend}:friends"]
on_unknown = "alert"

[audit]

[[bloom]]
name = "users"
table = "shop.users"
value = "{id}"
"#;

/// The one metric that a plain [source] lacks.
const SOURCE_PROBLEMS: &str = "binsweep_source_problems";

/// Whether a panel would draw something, with a name for each series.
fn has_data(prometheus: &Prometheus, deployment: Deployment, query: Query) -> bool {
    let expr = deployment.fill_in(query.expr);
    let found = if query.is_instant { prometheus.instant(&expr) } else { prometheus.range(&expr) };
    let mut legend = BTreeSet::from_iter(captures(r"\{\{(\w+)\}\}", query.legend));
    // A plain [source] has no name.
    legend.remove("source");
    for series in &found {
        let labels =
            series.labels.keys().filter(|label| !["job", "namespace"].contains(&&***label));
        assert!(labels.eq(&legend), "{}: {:?} for {}", query.title(), series.labels, query.legend);
    }
    found.iter().flat_map(|series| &series.values).any(|value| value.is_finite())
}

/// A misspelt metric or label is no error to Prometheus, and after an `or` it leaves no trace.
fn assert_reads_real_series(prometheus: &Prometheus, query: &str) {
    let mut labels = BTreeSet::from(["source".to_owned()]);
    assert!(!selectors(query).is_empty(), "{query}");
    for selector in selectors(query).iter().filter(|it| !it.contains(SOURCE_PROBLEMS)) {
        let mut selector = selector.replace(r#"source!="""#, r#"source="""#);
        // No one run has every kind of problem. Another test checks the kinds that alerts name.
        if selector.starts_with("binsweep_problem{") {
            selector = "binsweep_problem".into();
        }
        let found = prometheus.range(&selector);
        assert!(!found.is_empty(), "no daemon exports {selector}");
        labels.extend(found.into_iter().flat_map(|series| series.labels.into_keys()));
    }
    labels.extend(captures(r#""(\w+)", "\$1""#, query));
    for list in captures(r"\b(?:by|on) \(([^)]+)\)", query) {
        assert!(list.split(", ").all(|label| labels.contains(label)), "({list}) in {query}");
    }
}

/// What a list at the top of the dashboard offers.
fn choices(prometheus: &Prometheus, deployment: Deployment, name: &str) -> Vec<String> {
    let variable = items(&DASHBOARD["templating"]["list"]).find(|it| it["name"] == name).unwrap();
    let query = captures(r"^query_result\((.*)\)$", text(&variable["query"])).remove(0);
    let found = prometheus.instant(&deployment.fill_in(&query));
    let printed: String = found
        .iter()
        .flat_map(|series| &series.labels)
        .map(|(label, value)| format!("{label}=\"{value}\"\n"))
        .collect();
    let mut choices = captures(text(&variable["regex"]).trim_matches('/'), &printed);
    choices.sort();
    choices
}

/// The red band across the graphs, which has data only when something is wrong.
fn is_band(query: &Query) -> bool {
    query.legend == "No leader"
}

#[test]
fn every_query_reads_real_series_and_every_panel_has_data() {
    let broker = Rabbitmq::start();
    let (mysql, replica) = Mysql::start_pair(&gtid_options());
    create_shop(&mysql);
    // Some servers keep binlogs for ever by default, and versions name the setting differently.
    let expiry = ["binlog_expire_logs_seconds = 86400", "expire_logs_days = 1"];
    assert!(expiry.iter().any(|it| mysql.session().try_rows(format!("SET GLOBAL {it}")).is_ok()));
    replica.catch_up_with(&mysql);
    let (broker_url, replica_url) = (broker.url(), replica.url());
    let settings = [
        ("rabbitmq.url", &*broker_url),
        ("source.replicas", &replica_url),
        ("second_delete.max_replica_wait", "8s"),
    ];
    let pair = Pair::start(&mysql, EVERY_FEATURE, &settings);
    let prometheus = Prometheus::scraping(&pair.targets(SHOP));
    let all_is_well =
        |view: &View| view.is_well() && view.says(&[("Replica", "OK"), ("Broker", "OK")]);
    View::when(&prometheus, SHOP, |view| all_is_well(view) && view.alerts.is_empty());

    // Some panels are empty until something goes wrong.
    replica.replication("STOP REPLICA SQL_THREAD");
    change_a_user(&mysql);
    View::when(&prometheus, SHOP, |view| {
        view.says(&[("Right now", "Stale"), ("Replica", "Left out"), ("Source", "OK")])
            && view.alerts.contains("BinsweepReplicaLeftOut")
    });
    replica.replication("START REPLICA SQL_THREAD");
    pair.redis.refuse_deletes(true);
    change_a_user(&mysql);
    View::when(&prometheus, SHOP, |view| {
        view.says(&[("Broker", "Retrying")]) && view.alerts.contains("BinsweepRetryBacklog")
    });
    pair.redis.refuse_deletes(false);
    View::when(&prometheus, SHOP, all_is_well);
    mysql.run("TRUNCATE shop.users; INSERT INTO shop.users VALUES (1, 'Ada')");
    broker.publish("binsweep.shop.retry", "not a message");
    View::when(&prometheus, SHOP, |view| {
        let alerts = ["BinsweepUnknownKeys", "BinsweepKeysNotPurged", "BinsweepDeadLetters"];
        view.says(&[("Right now", "Stale"), ("Broker", "Dead letters")])
            && alerts.iter().all(|&alert| view.alerts.contains(alert))
    });

    let mut empty: Vec<_> = dashboard::queries()
        .filter(|query| !is_band(query) && !query.expr.contains(SOURCE_PROBLEMS))
        .collect();
    let deadline = Instant::now() + PATIENCE;
    while !empty.is_empty() {
        let names: Vec<_> = empty.iter().map(|query| (query.title(), query.legend)).collect();
        assert!(Instant::now() < deadline, "no data for {names:?}");
        change_a_user(&mysql);
        prometheus.wait_for_a_scrape();
        empty.retain(|&query| !has_data(&prometheus, SHOP, query));
    }
    for query in dashboard::queries().filter(|query| !query.expr.contains(SOURCE_PROBLEMS)) {
        assert_reads_real_series(&prometheus, &SHOP.fill_in(query.expr));
    }
    assert_eq!(choices(&prometheus, SHOP, "cache"), ["main"]);
    assert_eq!(choices(&prometheus, SHOP, "source"), [""; 0]);
    let mut offered = choices(&prometheus, SHOP, "rule");
    offered.retain(|rule| !rule.starts_with("bloom:"));
    assert_eq!(offered, ["friends", "users"]);

    let rules = prometheus.rules();
    let names: BTreeSet<_> = rules.iter().map(|rule| text(&rule["name"]).to_owned()).collect();
    assert_eq!(names, alerts::names());
    for rule in rules {
        assert_eq!(rule["health"], "ok", "{rule}");
        assert_reads_real_series(&prometheus, text(&rule["query"]));
    }
}

#[test]
fn stopping_redis_raises_the_top_row_of_its_own_deployment_only() {
    let mysql = Mysql::start(&gtid_options());
    create_shop(&mysql);
    let mut pair = Pair::start(&mysql, "", &[]);
    let other_redis = Redis::start();
    let other = rig::daemon(&mysql, &other_redis, "", &[]);
    let prometheus = Prometheus::scraping(&[&pair.targets(SHOP)[..], &[(BLOG, &other)]].concat());
    assert_eq!(choices(&prometheus, SHOP, "job"), [SHOP.job]);
    assert_eq!(choices(&prometheus, SHOP, "namespace"), ["blog", "shop"]);
    let is_working = |view: &View| {
        change_a_user(&mysql);
        view.is_well() && view.is_above(0.0, &["p50", "p99"]) && view.alerts.is_empty()
    };
    View::when(&prometheus, SHOP, |view| view.is_well() && view.says(&[("p99", "Idle")]));
    let before = View::when(&prometheus, SHOP, is_working);
    assert!(before.says(&[("Replica", "Not used"), ("Broker", "Not used")]), "{before:?}");

    pair.redis.server.shut_down();
    change_a_user(&mysql);
    let highest = LAG_TILES.iter().map(|tile| before.tiles[tile].value).fold(5.0, f64::max);
    View::when(&prometheus, SHOP, |view| {
        view.is_above(highest, &LAG_TILES)
            && view.is_red(&["Right now", "p50", "p99", "First", "Cache"])
            && view.says(&[("Cache", "Down"), ("Source", "OK"), ("Leader", "OK")])
            && view.alerts.contains("BinsweepCacheDown")
    });
    View::when(&prometheus, BLOG, is_working);

    pair.redis.start_again();
    View::when(&prometheus, SHOP, |view| {
        view.is_well() && !view.alerts.contains("BinsweepCacheDown")
    });
}

#[test]
fn a_stalled_stream_a_missing_leader_and_missing_targets_all_look_bad_and_alert() {
    let mut mysql = Mysql::start(&gtid_options());
    create_shop(&mysql);
    let mut pair = Pair::start(&mysql, "", &[]);
    let other_redis = Redis::start();
    let other = rig::daemon(&mysql, &other_redis, "", &[]);
    let elsewhere = (Deployment { job: "other", ..BLOG }, &other);
    let prometheus = Prometheus::scraping(&[&pair.targets(PLAIN)[..], &[elsewhere]].concat());
    assert_eq!(choices(&prometheus, PLAIN, "namespace"), [""; 0]);
    View::when(&prometheus, PLAIN, |view| view.is_well() && view.alerts.is_empty());
    let bands = || dashboard::queries().filter(is_band);
    let is_drawn = |band: Query| !prometheus.instant(&PLAIN.fill_in(band.expr)).is_empty();
    wait_until("no band is drawn", || !bands().any(is_drawn));

    // The connections stay open, and nothing is written that could be late.
    mysql.server.signal("STOP");
    View::when(&prometheus, PLAIN, |view| {
        view.is_above(5.0, &LAG_TILES)
            && view.says(&[("Right now", "Stale"), ("Source", "Down"), ("Cache", "OK")])
            && view.says(&[("Leader", "No lease")])
            && view.alerts.contains("BinsweepSourceDown")
            && view.alerts.contains("BinsweepLeaseNotHeld")
    });

    // With the lease's table out of reach, the standby cannot take over.
    pair.leader.kill();
    mysql.server.kill();
    let all_is_red = |view: &View| view.is_red(&LAG_TILES) && view.is_red(&["Right now", "Leader"]);
    View::when(&prometheus, PLAIN, |view| {
        all_is_red(view)
            && view.says(&[("Leader", "None"), ("First", "No leader"), ("Source", "Unknown")])
            && view.alerts.contains("BinsweepNoLeader")
            && view.alerts.contains("BinsweepInstanceDown")
    });
    assert!(bands().count() > 0);
    wait_until("every band is drawn", || bands().all(is_drawn));

    mysql.start_again();
    View::when(&prometheus, PLAIN, |view| {
        view.is_well() && !view.alerts.contains("BinsweepNoLeader")
    });

    prometheus.scrape_only(&[elsewhere]);
    View::when(&prometheus, PLAIN, |view| {
        all_is_red(view) && view.says(&[("Leader", "Down")]) && view.alerts.contains("BinsweepDown")
    });
    assert_eq!(choices(&prometheus, PLAIN, "job"), [SHOP.job, "other"]);
}

#[test]
fn a_named_source_that_stops_is_shown_and_alerted_by_name() {
    let [mut eu, us] = [(); 2].map(|()| Mysql::start(&gtid_options()));
    [&eu, &us].into_iter().for_each(create_shop);
    let redis = Redis::start();
    let mut daemon = Daemon::new(&format!(
        "sources.eu.url = '{}'\nsources.us.url = '{}'\ncache.main.url = '{}'\n\
         [[rule]]\ntable = 'shop.users'\nkeys = ['user:{{id}}']",
        eu.url(),
        us.url(),
        redis.url()
    ));
    daemon.start();
    let prometheus = Prometheus::scraping(&[(SHOP, &daemon)]);
    View::when(&prometheus, SHOP, View::is_well);
    assert_eq!(choices(&prometheus, SHOP, "source"), ["eu", "us"]);

    eu.server.kill();
    let sources = |query: &str| -> Vec<_> {
        let found = prometheus.instant(query).into_iter();
        found.map(|series| series.labels.get("source").cloned().unwrap_or_default()).collect()
    };
    let column = |name, test| format!("({}) {test}", SHOP.fill_in(dashboard::column(name).expr));
    wait_until("the table and the alert name the source", || {
        sources(&column("state", "== 2")) == ["eu"]
            && sources(&column("state", "== 0")) == ["us"]
            && sources(&column("stale problems", "> 0")) == ["eu"]
            && sources(r#"ALERTS{alertname="BinsweepSourceDown"}"#) == ["eu"]
    });
    View::when(&prometheus, SHOP, |view| {
        view.says(&[("Right now", "Stale"), ("Source", "Down"), ("Cache", "OK")])
    });

    // The other tests cannot tell whether the daemon labels the series that the lists narrow.
    for selector in dashboard::queries().flat_map(|query| selectors(query.expr)) {
        let found = sources(&SHOP.fill_in(&selector));
        let is_labelled = found.iter().all(|source| !source.is_empty());
        assert!(is_labelled || !selector.contains("$source"), "{selector}");
    }
    for rule in prometheus.rules() {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
}
