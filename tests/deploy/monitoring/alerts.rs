//! The rule file, by promtool, and the pages that explain it.

use std::collections::BTreeSet;

use super::{captures, in_repository, read, run, tool};

fn found_in(path: &str, pattern: &str) -> BTreeSet<String> {
    captures(pattern, &read(path)).into_iter().collect()
}

pub fn names() -> BTreeSet<String> {
    found_in("dashboards/alerts.yaml", r"- alert: (\w+)")
}

#[test]
fn promtool_accepts_the_alerts_and_their_tests_pass() {
    let promtool =
        |args: &[&str]| run(tool("promtool").args(args).current_dir(in_repository("dashboards")));
    promtool(&["check", "rules", "--lint-fatal", "alerts.yaml"])
        .expect(0, &[&format!("{} rules found", names().len())]);
    for tests in ["alerts.test.yaml", "alerts.sources.test.yaml"] {
        promtool(&["test", "rules", tests]).expect(0, &["SUCCESS"]);
    }
}

#[test]
fn each_alert_is_tested_both_firing_and_quiet() {
    let tests = "dashboards/alerts.test.yaml";
    assert_eq!(found_in(tests, r"alertname: (\w+),?\s+eval_time: \w+,?\s+exp_alerts"), names());
    // promtool passes a quiet test of an alert that does not exist, so this catches typos too.
    assert_eq!(found_in(tests, r"alertname: (\w+), eval_time: \w+ \}"), names());
}

#[test]
fn each_alert_points_at_its_own_runbook_entry_and_is_in_the_manual() {
    assert_eq!(found_in("docs/runbook.md", r"(?m)^### (\w+)$"), names());
    let manual = read("docs/monitoring.md");
    for rule in read("dashboards/alerts.yaml").split("- alert: ").skip(1) {
        let field = |name| captures(&format!(r"(?m)^ +{name}: (.+)$"), rule).pop();
        let name = rule.lines().next().unwrap();
        let entry = format!("runbook.md#{}", name.to_lowercase());
        assert_eq!(field("runbook"), Some(format!("docs/{entry}")));
        let (severity, wait) = (field("severity").unwrap(), field("for").unwrap_or("0".into()));
        let row = format!("| [{name}]({entry}) | {severity} | {wait} |");
        assert!(manual.contains(&row), "docs/monitoring.md has no row {row}");
    }
}

#[test]
fn each_kind_of_problem_has_one_alert_and_a_stale_one_is_critical() {
    let (kinds, alerts) = (read("src/model/problem/kind.rs"), read("dashboards/alerts.yaml"));
    for (level, general) in [("Stale", "BinsweepStale"), ("Warning", "BinsweepAtRisk")] {
        let kinds = BTreeSet::from_iter(captures(&format!(r#"= "(\w+)", {level};"#), &kinds));
        let (mut left_out, mut named) = (BTreeSet::new(), BTreeSet::new());
        for rule in alerts.split("- alert: ").skip(1) {
            let mut own = captures(r#"kind="(\w+)""#, rule).pop();
            if rule.lines().next() == Some(general) {
                left_out.extend(captures(r#"kind!~"(.*)""#, rule)[0].split('|').map(String::from));
            } else if rule.starts_with("BinsweepNoLeader") {
                // Prometheus can see all instances, so this one does not rest on any one's word.
                own = Some("no_leader".into());
            }
            if let Some(kind) = own.filter(|kind| kinds.contains(kind)) {
                assert!(level != "Stale" || rule.contains("severity: critical"), "{rule}");
                assert!(named.insert(kind), "{rule}");
            }
        }
        assert_eq!(left_out, named);
    }
}
