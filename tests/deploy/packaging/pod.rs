//! The real binary, with the configuration, arguments and environment that the chart renders.

use serde_json::json;

use super::rig::chart::{Release, merged, selects, with_sources};
use super::rig::container::{Container, ask_store, get, secret};
use super::rig::shop::Shop;
use super::rig::tools::{named, run, text};
use crate::support::wait_until;

fn start(release: &Release, ip: &str) -> Container {
    let mut container = Container::new(release.pod(), &release.0, ip);
    container.start();
    container
}

#[test]
fn both_pods_pass_their_probes_and_serve_the_services_ports() {
    let shop = Shop::start();
    let values = merged(shop.values(), json!({ "serviceMonitor": { "enabled": true } }));
    let mut release = Release::render("shop", &values);
    release.0.extend(shop.secrets());
    let mut pods = ["127.0.1.1", "127.0.1.2"].map(|ip| start(&release, ip));
    for pod in &mut pods {
        wait_until("the pod is ready", || pod.passes("readinessProbe"));
        assert!(pod.passes("livenessProbe"));
    }
    wait_until("one pod leads", || pods.iter().filter(|pod| pod.leads()).count() == 1);
    shop.expect_delete("user", 1);

    let service = &release.get("Service")["spec"];
    assert!(selects(&service["selector"], release.pod()));
    let behind = |pod: &Container, port: &str| {
        pod.address(text(&named(&service["ports"], port)["targetPort"]))
    };
    assert_eq!(named(&service["ports"], "store")["port"], shop.store.number);
    assert_eq!(named(&service["ports"], "http")["port"], shop.http.number);

    let scrape = &release.get("ServiceMonitor")["spec"]["endpoints"][0];
    for pod in &pods {
        let metrics = get(&behind(pod, text(&scrape["port"])), text(&scrape["path"])).unwrap();
        assert!(metrics.contains(&format!("\nbinsweep_leader {}\n", u8::from(pod.leads()))));
    }
    let [first, second] = pods.each_ref().map(|pod| behind(pod, "store"));
    wait_until("both pods lead to one store", || {
        ask_store(&first, "set note 0 0 2\r\nhi\r\n") == "STORED"
            && ask_store(&second, "get note\r\n") == "VALUE note 0 2"
    });

    // As the chart's notes advise.
    run(pods[0].exec().arg("check")).expect(0, &[]);
}

#[test]
fn without_mysql_a_pod_is_alive_but_not_ready_and_it_takes_a_rotated_password() {
    let mut shop = Shop::start();
    let mut release = Release::render("shop", &shop.values());
    release.0.extend([secret("mysql", "password", "outdated"), shop.secrets()[1].clone()]);
    shop.mysql.server.shut_down();
    let mut pod = start(&release, "127.0.1.1");
    wait_until("the pod is alive", || pod.passes("livenessProbe"));
    assert!(!pod.passes("readinessProbe"));

    // The Secret is rotated under the running pod.
    release.0.splice(0..0, shop.secrets());
    pod.mount(&release.0);
    shop.mysql.start_again();
    wait_until("the pod is ready", || pod.passes("readinessProbe"));
    shop.expect_delete("user", 1);
}

#[test]
fn each_groups_pod_leads_and_marks_only_the_keys_of_its_own_source() {
    let [eu, us] = [(); 2].map(|()| Shop::start());
    let url =
        |shop: &Shop| json!({ "url": format!("mysql://{}", shop.mysql.server.port.address()) });
    let values = merged(
        with_sources(eu.values(), &[("eu-1", "eu"), ("us_1", "us")]),
        json!({ "settings": {
            "sources": { "eu-1": url(&eu), "us_1": url(&us) },
            "state": { "password_file": { "secret": "mysql", "key": "password" } },
            "second_delete": { "delay": "10m" },
        } }),
    );
    let mut release = Release::render("shop", &values);
    release.0.extend(eu.secrets());
    let mut pods = [("eu", "127.0.1.1"), ("us", "127.0.1.2")]
        .map(|(group, ip)| start(&release.group(group), ip));
    for pod in &mut pods {
        wait_until("the pod is ready and leads", || pod.passes("readinessProbe") && pod.leads());
    }

    // Both groups delete from the first shop's cache.
    eu.expect_delete("user", 1);
    eu.redis.fill(["user:2"]);
    us.mysql.run("INSERT INTO shop.users VALUES (2)");
    wait_until("user:2 is deleted", || !eu.redis.has("user:2"));
    let marks = |pod: &Container| {
        [1, 2]
            .map(|id| ask_store(&pod.address("store"), &format!("get mark:user:{id}\r\n")) != "END")
    };
    wait_until("each store has its own mark", || {
        pods.each_ref().map(marks) == [[true, false], [false, true]]
    });
}
