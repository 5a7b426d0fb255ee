//! The dashboard's form: Grafana's own types, by the TypeScript compiler, and what types cannot say.

use std::collections::BTreeSet;
use std::fs;

use super::dashboard::{self, DASHBOARD, items};
use super::{captures, in_repository, read, run, tool};

/// Each of these must be refused, or the types have come loose.
const MISTAKES: [(&str, &str); 9] = [
    (r#""schemaVersion""#, r#""schemaversion""#),
    (r#""type": "heatmap""#, r#""type": "heat-map""#),
    (r#""expr""#, r#""exp""#),
    (r#""unit": "s""#, r#""unit": "seconds""#),
    (r#""uid": "${datasource}""#, r#""uid": "my-prometheus""#),
    (r#""colorMode": "background""#, r#""colorMode": "back""#),
    (r#""cellGap""#, r#""cellGaps""#),
    (r#""drawStyle": "bars""#, r#""drawStyle": "bar""#),
    (r#""custom.axisPlacement""#, r#""custom.axis""#),
];

#[test]
fn the_dashboard_passes_grafanas_schema_and_mistakes_do_not() {
    let dir = tempfile::tempdir().unwrap();
    for file in fs::read_dir(in_repository("tests/deploy/monitoring/schema")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    let npm = |args: &[&str]| run(tool("npm").args(args).current_dir(&dir));
    npm(&["install", "--include=dev", "--ignore-scripts", "--prefer-offline", "--no-audit"])
        .expect(0, &[]);

    // An imported JSON file would lose its literal types, and its unknown fields would pass.
    let write = |name: &str, json: &str| {
        let code = format!("export const it: import('./types').Dashboard = {json}");
        fs::write(dir.path().join(format!("{name}.ts")), code).unwrap();
    };
    let json = read("dashboards/binsweep.json");
    write("binsweep", &json);
    let mut mistaken = BTreeSet::new();
    for (index, (right, wrong)) in MISTAKES.into_iter().enumerate() {
        let name = format!("mistake{index}");
        write(&name, &json.replacen(right, wrong, 1));
        mistaken.insert(name);
    }
    let report = npm(&["test"]).stdout;
    let refused = BTreeSet::from_iter(captures(r"(?m)^(\S+)\.ts\(\d+,\d+\): error", &report));
    assert_eq!(refused, mistaken, "{report}");
}

#[test]
fn panels_have_their_own_ids_and_places() {
    let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
    for panel in items(&DASHBOARD["panels"]) {
        let title = &panel["title"];
        assert!(ids.insert(panel["id"].as_u64().unwrap()), "{title} repeats an id");
        let [x, y, w, h] = ["x", "y", "w", "h"].map(|it| panel["gridPos"][it].as_u64().unwrap());
        assert!(x + w <= 24, "{title} is off the grid");
        for cell in (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y))) {
            assert!(cells.insert(cell), "{title} overlaps another panel");
        }
        let mut names = BTreeSet::new();
        let mut targets = items(&panel["targets"]);
        assert!(targets.all(|it| names.insert(it["refId"].as_str())), "{title} repeats a refId");
    }
}

#[test]
fn each_override_names_a_series_or_a_column_of_its_panel() {
    for panel in items(&DASHBOARD["panels"]) {
        for name in items(&panel["fieldConfig"]["overrides"]).map(|it| &it["matcher"]["options"]) {
            let series = items(&panel["targets"]).map(|it| &it["legendFormat"]);
            let columns = items(&panel["transformations"])
                .filter_map(|it| it["options"]["renameByName"].as_object())
                .flat_map(|names| names.values());
            assert!(series.chain(columns).any(|it| it == name), "{}: {name}", panel["title"]);
        }
    }
}

/// Over a range, a tile would go on showing the last value of a leader that has gone.
#[test]
fn the_top_row_asks_only_for_the_present() {
    assert!(dashboard::top_row().all(|query| query.is_instant));
}
