//! Reads the dashboard as Grafana would: fills in its variables, and words and colours a value.

use std::sync::LazyLock;

use serde_json::Value;

use super::read;

pub static DASHBOARD: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(&read("dashboards/binsweep.json")).unwrap());

/// A list that may be left out.
pub fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// What is chosen in the two lists that pick a deployment.
#[derive(Clone, Copy)]
pub struct Deployment {
    pub job: &'static str,
    pub namespace: &'static str,
}

impl Deployment {
    /// The other lists are at "All".
    pub fn fill_in(self, query: &str) -> String {
        let mut query = query
            .replace("$job", self.job)
            .replace("$namespace", self.namespace)
            .replace("$__rate_interval", "10s")
            .replace("$__range", "1h");
        for variable in items(&DASHBOARD["templating"]["list"]) {
            if let Some(all) = variable["allValue"].as_str() {
                query = query.replace(&format!("${}", text(&variable["name"])), all);
            }
        }
        assert!(!query.contains('$'), "an unknown variable in {query}");
        query
    }
}

#[derive(Clone, Copy)]
pub struct Query {
    pub panel: &'static Value,
    pub legend: &'static str,
    pub expr: &'static str,
    pub is_instant: bool,
}

fn queries_of(panel: &'static Value) -> impl Iterator<Item = Query> {
    items(&panel["targets"]).map(move |target| Query {
        panel,
        legend: text(&target["legendFormat"]),
        expr: text(&target["expr"]),
        is_instant: target["instant"] == true,
    })
}

pub fn queries() -> impl Iterator<Item = Query> {
    // A collapsed row holds its panels itself.
    let panels = items(&DASHBOARD["panels"]);
    panels.flat_map(|panel| items(&panel["panels"]).chain([panel])).flat_map(queries_of)
}

/// One query for each tile.
pub fn top_row() -> impl Iterator<Item = Query> {
    let panels = items(&DASHBOARD["panels"]).skip(1);
    panels.take_while(|panel| panel["type"] != "row").flat_map(queries_of)
}

/// The query behind one column of the table of sources.
pub fn column(name: &str) -> Query {
    let table = items(&DASHBOARD["panels"]).find(|it| it["title"] == "Each source").unwrap();
    let names = &table["transformations"][1]["options"]["renameByName"];
    let is_named = |target: &Value| names[format!("Value #{}", text(&target["refId"]))] == name;
    queries_of(table).nth(items(&table["targets"]).position(is_named).expect(name)).unwrap()
}

/// A value as a tile shows it.
#[derive(Debug)]
pub struct Tile {
    pub value: f64,
    pub word: Option<&'static str>,
    pub color: &'static str,
}

impl Query {
    pub fn title(self) -> &'static str {
        text(&self.panel["title"])
    }

    fn setting(self, name: &str) -> &'static Value {
        let config = &self.panel["fieldConfig"];
        items(&config["overrides"])
            .filter(|it| it["matcher"]["options"] == self.legend)
            .flat_map(|it| items(&it["properties"]))
            .find(|property| property["id"] == name)
            .map_or(&config["defaults"][name], |property| &property["value"])
    }

    fn words(self) -> impl Iterator<Item = (f64, &'static Value)> {
        items(self.setting("mappings"))
            .flat_map(|mapping| mapping["options"].as_object().unwrap())
            .map(|(value, shown)| (value.parse().unwrap(), shown))
    }

    pub fn value_shown_as(self, word: &str) -> Option<f64> {
        self.words().find(|(_, shown)| shown["text"] == word).map(|(value, _)| value)
    }

    pub fn show(self, value: f64) -> Tile {
        let mapped = self.words().find(|(mapped, _)| *mapped == value).map(|(_, shown)| shown);
        let step = items(&self.setting("thresholds")["steps"])
            .rfind(|step| step["value"].as_f64().is_none_or(|from| value >= from));
        Tile {
            value,
            word: mapped.map(|shown| text(&shown["text"])),
            color: text(&mapped.or(step).unwrap()["color"]),
        }
    }
}
