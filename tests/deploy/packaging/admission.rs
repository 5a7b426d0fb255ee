//! A real API server judges the rendered chart.

use serde_json::{Value, json};

use super::rig::chart::{NAMESPACE, Release, everything, template, values, with_sources};
use super::rig::cluster::Cluster;
use super::rig::tools::feed;
use crate::support::daemon::Outcome;

fn apply(cluster: &Cluster, manifests: &str) -> Outcome {
    let strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"];
    feed(cluster.client("kubectl").args(["apply", "--filename=-"]).args(strictly), manifests)
}

/// Not the Prometheus Operator's own definition, so the server checks only such an object's metadata.
fn define(cluster: &Cluster, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let name = format!("{plural}.monitoring.coreos.com");
    let spec = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let schema = json!({ "openAPIV3Schema": { "type": "object", "properties": { "spec": spec } } });
    cluster.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": name },
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
        },
    }));
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", &name]).expect(0, &[]);
}

fn as_pod(template: &Value) -> String {
    let mut pod = template.clone();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod["metadata"]["name"] = "binsweep".into();
    pod.to_string()
}

#[test]
fn the_chart_passes_strict_validation_and_pod_security_restricted() {
    let cluster = Cluster::start();
    define(&cluster, "ServiceMonitor");
    define(&cluster, "PrometheusRule");

    // Helm allows 53 characters, a leading digit and dots. A Service's name allows less.
    let awkward = format!("7.{}", "x".repeat(51));
    let assigned_user = values(json!({ "runAsUser": null, "networkPolicy": { "enabled": true } }));
    // YAML could take these groups for a number and a boolean, and they make names of 63 characters.
    let long = "x".repeat(51);
    let groups = with_sources(everything(), &[("a", "12"), ("b", "no")]);
    for (name, values) in [
        ("shop", values(json!({}))),
        ("all", everything()),
        (&awkward, assigned_user),
        (&long, groups),
    ] {
        let manifests = template(name, &values);
        apply(&cluster, &manifests.expect(0, &[]).stdout)
            .expect(0, &["deployment.apps/", "service/", "poddisruptionbudget.policy/"]);
        apply(&cluster, &as_pod(Release::render(name, &values).pod())).expect(0, &["pod/"]);
    }

    // The same server refuses what it should.
    let manifests = template("shop", &values(json!({}))).stdout;
    apply(&cluster, &manifests.replace("readinessProbe", "readynessProbe"))
        .expect(1, &["unknown field", "readynessProbe"]);
    apply(&cluster, &manifests.replace("Escalation: false", "Escalation: true"))
        .expect(1, &["violate PodSecurity \"restricted"]);

    // Helm refuses an object that another release owns.
    for name in ["one", "two"] {
        let store = format!("binsweep-{name}.{NAMESPACE}.svc:11311");
        cluster.install(name, &everything()).expect(0, &[&store]);
    }
    let kinds = "deployments,services,pdb,networkpolicies,servicemonitors,prometheusrules";
    assert_eq!(cluster.list(kinds).len(), 2 * 6);

    // The groups take the place of the release's one Deployment.
    let groups = with_sources(everything(), &[("eu1", "eu"), ("eu2", "eu"), ("us1", "us")]);
    cluster.install("one", &groups).expect(
        0,
        &[
            &format!("binsweep-one-eu.{NAMESPACE}.svc:11311 for eu1, eu2\n"),
            &format!("binsweep-one-us.{NAMESPACE}.svc:11311 for us1\n"),
            "exec deploy/binsweep-one-eu --",
        ],
    );
    let services = cluster.list("services");
    let names: Vec<_> = services.iter().map(|it| &it["metadata"]["name"]).collect();
    assert_eq!(names, ["binsweep-one-eu", "binsweep-one-us", "binsweep-two"]);
}
