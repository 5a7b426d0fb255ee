//! What the chart makes of its values, with no cluster.

use serde_json::{Value, json};

use super::rig::chart::{Release, everything, merged, selects, template, values, with_chart};
use super::rig::container::{Container, image, secret};
use super::rig::shop::RULES;
use super::rig::tools::{self, checkout, feed, items, read, run, text, tool, yaml};

fn render(more: Value) -> Release {
    Release::render("shop", &values(more))
}

#[test]
fn the_defaults_lint_and_so_does_every_option() {
    for values in [json!({}), everything()] {
        with_chart(tool("helm").args(["lint", "--strict"]), &values)
            .expect(0, &["0 chart(s) failed"]);
    }
}

#[test]
fn the_missing_values_are_named_together() {
    let missing = [
        "image.repository:",
        "--set-file config=",
        "settings.source.url",
        "settings.state.table",
        "settings.state.name",
        "settings.cache.main.url",
    ];
    template("shop", &json!({})).expect(1, &missing);

    let config = format!("source.url = 'mysql://a@b'\n[cache.pages]\nurl = 'redis://c'\n{RULES}");
    let outcome = template("shop", &json!({ "image": { "repository": "a" }, "config": config }));
    let named = missing.iter().filter(|value| outcome.stderr.contains(**value));
    assert_eq!(named.collect::<Vec<_>>(), [&"settings.state.table", &"settings.state.name"]);
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    let source = |source: Value| json!({ "settings": { "source": source } });
    for (wrong, message) in [
        (json!({ "replica": 2 }), "replica"),
        (json!({ "ports": { "http": 80 } }), "minimum"),
        (json!({ "listenAddress": "::" }), "listenAddress"),
        (json!({ "config": "[[rule]" }), "config is not valid TOML"),
        (json!({ "settings": { "rule": {} } }), "rule"),
        (json!({ "settings": { "store": { "listen": "a" } } }), "remove settings.store.listen"),
        (source(json!({ "tls": {} })), "settings.source.tls is empty"),
        (source(json!({ "password": { "secret": "a" } })), "{ secret: NAME, key: KEY }"),
        (json!({ "memoryHeadroom": "lots" }), "write memoryHeadroom as a size"),
        (json!({ "resources": { "limits": { "memory": "896M" } } }), "limits.memory to 896Mi"),
    ] {
        template("shop", &values(wrong)).expect(1, &[message]);
    }
}

#[test]
fn a_pods_memory_covers_what_the_daemon_may_use() {
    let config = format!("limits.memory = '1.5 GiB'\nstore.memory = '1GB'\n{RULES}");
    let asking = |kind: &str, size: &str| json!({ "resources": { kind: { "memory": size } } });
    for (more, request, limit) in [
        (json!({}), "896Mi", "896Mi"),
        (json!({ "config": config, "memoryHeadroom": "10Mi" }), "2500Mi", "2500Mi"),
        (
            json!({ "config": config, "settings": { "store": { "memory": 2 << 20 } } }),
            "2050Mi",
            "2050Mi",
        ),
        (asking("requests", "100Mi"), "100Mi", "896Mi"),
        (asking("requests", "2Gi"), "2Gi", "2Gi"),
        (asking("limits", "2Gi"), "896Mi", "2Gi"),
    ] {
        assert_eq!(
            render(more).container()["resources"],
            json!({ "requests": { "cpu": "250m", "memory": request }, "limits": { "memory": limit } })
        );
    }

    // The chart repeats these two defaults.
    for row in [r#"| `limits.memory` | `"256MiB"`"#, r#"| `store.memory` | `"128MiB"`"#] {
        assert!(read("docs/configuration.md").contains(row), "change the chart's too: {row}");
    }
}

#[test]
fn settings_of_every_kind_reach_the_daemon() {
    let mut release = render(json!({ "settings": {
        "source": { "replicas": ["mysql://a", "mysql://b"], "server_id": 4_000_000_000_u32 },
        "cache": { "main": { "prefix": "$(POD_IP)$$: #" } },
        "store": { "username": "app", "password": { "secret": "store", "key": "password" } },
        "log": { "level": null },
    } }));
    release.0.push(secret("store", "password", "open"));
    let container = Container::new(release.pod(), &release.0, "127.0.1.1");
    for (name, value) in [
        ("SOURCE__REPLICAS", Some("mysql://a,mysql://b")),
        ("SOURCE__SERVER_ID", Some("4000000000")),
        ("CACHE__MAIN__PREFIX", Some("$(POD_IP)$$: #")),
        ("STORE__PASSWORD", Some("open")),
        ("LOG__LEVEL", None),
    ] {
        let given = container.environment.get(&format!("BINSWEEP__{name}"));
        assert_eq!(given.map(String::as_str), value);
    }
    run(container.exec().args(["check", "--offline"])).expect(0, &[]);
}

#[test]
fn a_pod_that_listens_on_a_wildcard_advertises_its_own_address() {
    for (more, listen, ip) in [
        (json!({}), "0.0.0.0:11311", "127.0.1.1"),
        (json!({ "listenAddress": "[::]" }), "[::]:11311", "::1"),
    ] {
        let release = render(more);
        let container = Container::new(release.pod(), &release.0, ip);
        assert_eq!(container.environment["BINSWEEP__STORE__LISTEN"], listen);
        assert_eq!(container.environment["BINSWEEP__STORE__ADVERTISE"], container.address("store"));
        run(container.exec().args(["check", "--offline"])).expect(0, &[]);
    }
}

#[test]
fn the_values_in_the_manual_are_enough() {
    let manual = read("docs/deploying.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let mut helm = tool("helm");
    helm.args(["template", "shop", "--values=-"]).arg(checkout("deploy/helm/binsweep"));
    let mut release = Release(tools::objects(&feed(&mut helm, example).expect(0, &[]).stdout));
    release.0.push(secret("binsweep", "mysql", "secret"));
    let container = Container::new(release.pod(), &release.0, "127.0.1.1");
    run(container.exec().args(["check", "--offline"])).expect(0, &[]);
}

#[test]
fn only_a_change_that_the_daemon_cannot_reload_replaces_the_pods() {
    let pod = |config: String| render(json!({ "config": config })).pod().clone();
    assert_eq!(pod(RULES.into()), pod(RULES.replace("user:", "person:")));
    let bloom = "[[bloom]]\nname = 'users'\ntable = 'shop.users'\nvalue = '{id}'";
    assert_eq!(pod(RULES.into()), pod(bloom.into()));
    assert_ne!(pod(RULES.into()), pod(format!("log.level = 'warn'\n{RULES}")));
}

#[test]
fn two_shards_in_a_namespace_select_only_their_own() {
    // Not even a label for the pods can join them.
    let values =
        merged(everything(), json!({ "podLabels": { "app.kubernetes.io/instance": "one" } }));
    let [one, two] = ["one", "two"].map(|name| Release::render(name, &values));
    one.assert_apart_from(&two);
    two.assert_apart_from(&one);
}

#[test]
fn the_network_policy_closes_the_store_to_all_but_those_named() {
    let rules = |release: &Release| -> Vec<_> {
        let rules = items(&release.get("NetworkPolicy")["spec"]["ingress"]);
        rules.map(|rule| (rule["ports"].clone(), items(&rule["from"]).count())).collect()
    };
    let (store, http) = (json!([{ "port": 11311 }]), json!([{ "port": 9311 }]));
    // A rule with no peers lets anyone in.
    let closed = render(json!({ "networkPolicy": { "enabled": true } }));
    assert_eq!(rules(&closed), [(store.clone(), 1), (http.clone(), 0)]);
    assert_eq!(rules(&Release::render("shop", &everything())), [(store, 2), (http, 1)]);
}

#[test]
fn the_values_that_place_a_pod_reach_it() {
    let values = everything();
    let release = Release::render("shop", &values);
    let (pod, about) = (&release.pod()["spec"], &release.pod()["metadata"]);
    for field in
        ["nodeSelector", "tolerations", "affinity", "priorityClassName", "serviceAccountName"]
    {
        assert_eq!(pod[field], values[field]);
    }
    assert_eq!(pod["topologySpreadConstraints"][0]["whenUnsatisfiable"], "DoNotSchedule");
    assert_eq!(pod["securityContext"]["runAsUser"], values["runAsUser"]);
    assert_eq!(pod["imagePullSecrets"], json!([{ "name": "pull" }]));
    assert_eq!(release.container()["image"], "binsweep:next");
    assert_eq!(
        (text(&about["labels"]["team"]), text(&about["annotations"]["note"])),
        ("data", "true")
    );
}

#[test]
fn the_packaged_chart_holds_the_projects_own_dashboard_and_alerts() {
    let dir = tempfile::tempdir().unwrap();
    let mut package = tool("helm");
    run(package.arg("package").arg(checkout("deploy/helm/binsweep")).current_dir(&dir))
        .expect(0, &[]);
    let archive = dir.path().join(concat!("binsweep-", env!("CARGO_PKG_VERSION"), ".tgz"));
    let mut helm = tool("helm");
    helm.args(["template", "shop", "--values=-"]).arg(archive);
    let release =
        Release(tools::objects(&feed(&mut helm, &everything().to_string()).expect(0, &[]).stdout));

    let for_grafana = json!({ "grafana_dashboard": "1" });
    let dashboard = release.0.iter().find(|object| selects(&for_grafana, object)).unwrap();
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    assert_eq!(
        parse(text(&dashboard["data"]["binsweep.json"])),
        parse(&read("dashboards/binsweep.json"))
    );
    let alerts = yaml(&read("dashboards/alerts.yaml"));
    assert!(alerts["groups"].is_array());
    assert_eq!(release.get("PrometheusRule")["spec"], alerts);
    for kind in ["PrometheusRule", "ServiceMonitor"] {
        assert!(selects(&json!({ "release": "metrics" }), release.get(kind)));
    }
}

#[test]
fn by_default_two_pods_run_this_version_as_the_images_user() {
    let release = render(json!({}));
    let mut kinds: Vec<_> = release.0.iter().map(|object| text(&object["kind"])).collect();
    kinds.sort_unstable();
    assert_eq!(kinds, ["ConfigMap", "Deployment", "PodDisruptionBudget", "Service"]);
    assert_eq!(release.get("Deployment")["spec"]["replicas"], 2);
    assert_eq!(release.container()["image"], concat!("binsweep:", env!("CARGO_PKG_VERSION")));
    let security = &release.pod()["spec"]["securityContext"];
    assert_eq!(format!("{}:{}", security["runAsUser"], security["runAsGroup"]), image("USER"));
}
