//! What the chart makes of named sources and their groups, with no cluster.

use serde_json::{Value, json};

use super::rig::chart::{Release, everything, merged, template, values, with_sources};
use super::rig::container::{Container, secret};
use super::rig::shop::RULES;
use super::rig::tools::{items, read, run, text, yaml};

const GROUPED: [(&str, &str); 4] = [("eu1", "eu"), ("eu-2", "eu"), ("eu_3", "eu"), ("us1", "us")];

fn grouped(more: Value) -> Value {
    merged(with_sources(values(json!({})), &GROUPED), more)
}

fn names<'a>(release: &'a Release, kind: &str) -> Vec<&'a str> {
    let objects = release.0.iter().filter(|object| object["kind"] == kind);
    objects.map(|object| text(&object["metadata"]["name"])).collect()
}

fn variable<'a>(release: &'a Release, name: &str) -> Option<&'a str> {
    let found = items(&release.container()["env"]).find(|it| it["name"] == name);
    found.map(|it| text(&it["value"]))
}

fn memory(release: &Release) -> [&str; 2] {
    ["requests", "limits"].map(|it| text(&release.container()["resources"][it]["memory"]))
}

#[test]
fn each_group_has_its_own_objects_and_selects_only_its_own_pods() {
    // Not even a label for the pods can join them.
    let joined = json!({ "podLabels": { "binsweep/group": "eu" } });
    let release = Release::render("shop", &merged(with_sources(everything(), &GROUPED), joined));
    for kind in ["Deployment", "Service", "PodDisruptionBudget", "NetworkPolicy", "ServiceMonitor"]
    {
        assert_eq!(names(&release, kind), ["binsweep-shop-eu", "binsweep-shop-us"], "{kind}");
    }
    assert_eq!(names(&release, "ConfigMap"), ["binsweep-shop", "binsweep-shop-dashboard"]);
    assert_eq!(names(&release, "PrometheusRule"), ["binsweep-shop"]);

    for (name, other) in [("eu", "us"), ("us", "eu")] {
        let group = release.group(name);
        group.assert_apart_from(&release.group(other));
        assert_eq!(variable(&group, "BINSWEEP__GROUP"), Some(name));
        assert_eq!(group.pod()["spec"]["volumes"][0]["configMap"]["name"], "binsweep-shop");
    }
}

#[test]
fn sources_without_groups_share_one_deployment_with_room_for_each() {
    let sources = GROUPED.map(|(name, _)| (name, ""));
    let release = Release::render("shop", &with_sources(values(json!({})), &sources));
    assert_eq!(names(&release, "Deployment"), ["binsweep-shop"]);
    assert_eq!(variable(&release, "BINSWEEP__GROUP"), None);
    assert_eq!(memory(&release), ["920Mi"; 2]);
}

#[test]
fn settings_can_move_a_source_that_config_defines() {
    let source = |name| format!("[sources.{name}]\nurl = 'mysql://{name}'\ngroup = 'old'\n");
    let more = json!({
        "config": format!("{}{}{RULES}", source("a"), source("b")),
        "settings": { "sources": { "b": { "group": "new" } } },
    });
    let release = Release::render("shop", &merged(with_sources(values(json!({})), &[]), more));
    assert_eq!(names(&release, "Deployment"), ["binsweep-shop-new", "binsweep-shop-old"]);
    assert_eq!(memory(&release.group("old")), ["896Mi"; 2]);
}

#[test]
fn a_groups_own_values_reach_no_other_group() {
    // The first group has them, since it is rendered before the other.
    let own = json!({ "groups": { "eu": {
        "replicas": 0,
        "resources": { "limits": { "cpu": 4 } },
        "settings": { "limits": { "memory": "1GiB" } },
        "nodeSelector": { "region": "eu" },
        "tolerations": [],
        "podLabels": { "region": "eu" },
    } } });
    let shared = with_sources(everything(), &GROUPED);
    let release = Release::render("shop", &merged(shared.clone(), own));
    let eu = release.group("eu");
    assert_eq!(eu.get("Deployment")["spec"]["replicas"], 0);
    assert_eq!(variable(&eu, "BINSWEEP__LIMITS__MEMORY"), Some("1GiB"));
    assert_eq!(
        eu.container()["resources"],
        json!({
            "requests": { "cpu": "250m", "memory": "1680Mi" },
            "limits": { "cpu": 4, "memory": "1680Mi" },
        })
    );
    let (pod, labels) = (&eu.pod()["spec"], &eu.pod()["metadata"]["labels"]);
    assert_eq!(pod["nodeSelector"], json!({ "region": "eu" }));
    assert_eq!(pod["tolerations"], Value::Null);
    assert_eq!([&labels["team"], &labels["region"]], ["data", "eu"]);

    assert_eq!(release.group("us").0, Release::render("shop", &shared).group("us").0);
}

#[test]
fn a_mistake_is_refused_with_its_cause_and_its_fix() {
    let settings = |settings: Value| json!({ "settings": settings });
    let source = |name: &str, source: Value| settings(json!({ "sources": { name: source } }));
    let group = |group: Value| source("us1", json!({ "group": group }));
    let whole = json!({ "url": "mysql://a", "group": "us" });
    let small = json!({ "resources": { "limits": { "memory": "900Mi" } } });
    for (wrong, message) in [
        (group(Value::Null), "no Deployment would follow us1: set sources.NAME.group"),
        (group("us_east".into()), r#"rename the group "us_east""#),
        (group("x".repeat(33).into()), "write up to 32 lower-case letters"),
        (group(json!({ "secret": "a", "key": "b" })), "write sources.us1.group as plain text"),
        (json!({ "groups": { "asia": {} } }), "no source is in the group asia: remove groups.asia"),
        (json!({ "groups": { "eu": { "replica": 1 } } }), "replica"),
        (json!({ "groups": { "eu": settings(json!({ "state": { "name": "a" } })) } }), "state"),
        (json!({ "config": format!("group = 'eu'\n{RULES}") }), "remove the top-level `group`"),
        (
            settings(json!({ "state": { "url": null } })),
            "settings.state.url, or the same in config",
        ),
        (settings(json!({ "source": { "url": "mysql://a" } })), "move source.url into one of"),
        (source("us2", json!({ "group": "us" })), "set settings.sources.us2.url"),
        (source("US", whole.clone()), r#"rename the source "US""#),
        (source("us__2", whole), "with a single - or _ between them"),
        (small, "raise groups.eu.resources.limits.memory to 912Mi (3 sources take 16Mi more"),
    ] {
        template("shop", &grouped(wrong)).expect(1, &[message]);
    }
    template("shop", &values(json!({ "groups": { "eu": {} } }))).expect(1, &["groups: none"]);
    template(&"x".repeat(52), &grouped(json!({}))).expect(
        1,
        &["shorten the name of the group eu", "64 characters, and Kubernetes allows 63"],
    );
}

#[test]
fn the_daemon_accepts_each_group_of_the_manuals_values() {
    let manual = read("docs/deploying.md");
    let section = manual.split("### Several shards").nth(1).unwrap();
    let example = section.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let mut release = Release::render("shop", &yaml(example));
    assert_eq!(names(&release, "Service"), ["binsweep-shop-eu", "binsweep-shop-us"]);
    release.0.push(secret("binsweep", "mysql", "secret"));
    for group in ["eu", "us"].map(|name| release.group(name)) {
        let container = Container::new(group.pod(), &group.0, "127.0.1.1");
        run(container.exec().args(["check", "--offline"])).expect(0, &[]);
    }
}
