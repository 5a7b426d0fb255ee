//! The chart, rendered by Helm.

use std::process::Command;

use serde_json::{Value, json};

use super::shop::RULES;
use super::tools::{checkout, feed, objects, tool};
use crate::support::daemon::Outcome;

pub const NAMESPACE: &str = "shop";

/// The least that the chart takes, with `more` merged in.
pub fn values(more: Value) -> Value {
    let least = json!({
        "image": { "repository": "binsweep" },
        "config": RULES,
        "settings": {
            "source": { "url": "mysql://binsweep@127.0.0.1" },
            "state": { "table": "binsweep.state", "name": "shop" },
            "cache": { "main": { "url": "redis://127.0.0.1" } },
        },
    });
    merged(least, more)
}

/// The same with named sources, each in a group unless that is "".
pub fn with_sources(mut values: Value, sources: &[(&str, &str)]) -> Value {
    let settings = &mut values["settings"];
    settings["state"]["url"] = settings["source"].as_object_mut().unwrap().remove("url").unwrap();
    settings["source"]["username"] = "binsweep".into();
    for (index, &(name, group)) in sources.iter().enumerate() {
        settings["sources"][name]["url"] = format!("mysql://127.0.0.1:{}", 3307 + index).into();
        if !group.is_empty() {
            settings["sources"][name]["group"] = group.into();
        }
    }
    values
}

pub fn merged(base: Value, more: Value) -> Value {
    match (base, more) {
        (Value::Object(mut base), Value::Object(more)) => {
            for (name, value) in more {
                let old = base.remove(&name).unwrap_or_default();
                base.insert(name, merged(old, value));
            }
            base.into()
        }
        (_, more) => more,
    }
}

/// Values that reach every optional line of the templates.
pub fn everything() -> Value {
    let peer = |app: &str| json!([{ "podSelector": { "matchLabels": { "app": app } } }]);
    let zone = json!({ "key": "zone", "operator": "In", "values": ["a"] });
    values(json!({
        "image": { "tag": "next", "pullSecrets": ["pull"] },
        "settings": {
            "source": { "password_file": { "secret": "mysql", "key": "password" } },
            "rabbitmq": { "url": { "secret": "rabbitmq", "key": "url" } },
        },
        "replicas": 3,
        "resources": { "limits": { "cpu": 2 } },
        "spreadOverNodes": "DoNotSchedule",
        "nodeSelector": { "pool": "data" },
        "tolerations": [{ "key": "data", "operator": "Exists" }],
        "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [
            { "weight": 1, "preference": { "matchExpressions": [zone] } },
        ] } },
        "priorityClassName": "system-cluster-critical",
        "serviceAccountName": "default",
        "podLabels": { "team": "data" },
        "podAnnotations": { "note": "true" },
        "runAsUser": 1_000_650_000,
        "networkPolicy": { "enabled": true, "storeFrom": peer("web"), "httpFrom": peer("prometheus") },
        "serviceMonitor": { "enabled": true, "labels": { "release": "metrics" } },
        "prometheusRule": { "enabled": true, "labels": { "release": "metrics" } },
        "dashboard": { "enabled": true },
    }))
}

/// Finishes a Helm command that takes the chart as its last argument.
pub fn with_chart(helm: &mut Command, values: &Value) -> Outcome {
    helm.arg(checkout("deploy/helm/binsweep")).args(["--namespace", NAMESPACE, "--values=-"]);
    feed(helm, &values.to_string())
}

pub fn template(release: &str, values: &Value) -> Outcome {
    with_chart(tool("helm").args(["template", release]), values)
}

/// The objects of one release.
pub struct Release(pub Vec<Value>);

impl Release {
    #[track_caller]
    pub fn render(name: &str, values: &Value) -> Self {
        Self(objects(&template(name, values).expect(0, &[]).stdout))
    }

    #[track_caller]
    pub fn get(&self, kind: &str) -> &Value {
        let found = self.0.iter().find(|object| object["kind"] == kind);
        found.unwrap_or_else(|| panic!("the release has no {kind}"))
    }

    /// One group's objects, with those that the groups share.
    pub fn group(&self, name: &str) -> Self {
        let is_own = |object: &&Value| {
            object["metadata"]["labels"]["binsweep/group"].as_str().is_none_or(|it| it == name)
        };
        Self(self.0.iter().filter(is_own).cloned().collect())
    }

    /// Each selector must take this Deployment's pods or Service, and not those of `other`.
    #[track_caller]
    pub fn assert_apart_from(&self, other: &Self) {
        for (kind, selector) in [
            ("Deployment", "/selector/matchLabels"),
            ("Deployment", "/template/spec/topologySpreadConstraints/0/labelSelector/matchLabels"),
            ("Service", "/selector"),
            ("PodDisruptionBudget", "/selector/matchLabels"),
            ("NetworkPolicy", "/podSelector/matchLabels"),
            ("NetworkPolicy", "/ingress/0/from/0/podSelector/matchLabels"),
        ] {
            let labels = self.get(kind)["spec"].pointer(selector).unwrap();
            assert!(
                selects(labels, self.pod()) && !selects(labels, other.pod()),
                "{kind}{selector}"
            );
        }
        let labels = &self.get("ServiceMonitor")["spec"]["selector"]["matchLabels"];
        assert!(selects(labels, self.get("Service")) && !selects(labels, other.get("Service")));
    }

    pub fn pod(&self) -> &Value {
        &self.get("Deployment")["spec"]["template"]
    }

    pub fn container(&self) -> &Value {
        &self.pod()["spec"]["containers"][0]
    }
}

pub fn selects(labels: &Value, object: &Value) -> bool {
    let mut labels = labels.as_object().unwrap().iter();
    labels.all(|(name, value)| object["metadata"]["labels"][name] == *value)
}
