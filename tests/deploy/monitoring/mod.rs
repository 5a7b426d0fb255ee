//! The dashboard and the alerts.

mod alerts;
mod dashboard;
mod live;
mod prometheus;
mod rig;
mod schema;
mod sources;
mod top_row;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::daemon::Outcome;
use crate::support::process::ask_script;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).unwrap()
}

fn tool(name: &str) -> Command {
    Command::new(Path::new(&ask_script(&["locate", name])).join(name))
}

fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// Runs promtool tests that need no rule file.
fn assert_passes(cases: impl IntoIterator<Item = Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let tests = json!({ "tests": Value::from_iter(cases) });
    std::fs::write(&file, tests.to_string()).unwrap();
    run(tool("promtool").args(["test", "rules"]).arg(file.path())).expect(0, &["SUCCESS"]);
}

/// The first group of each match of `pattern`.
fn captures(pattern: &str, text: &str) -> Vec<String> {
    let pattern = regex::Regex::new(pattern).unwrap();
    pattern.captures_iter(text).map(|groups| groups[1].to_owned()).collect()
}

/// Each of binsweep's metrics that a query reads, with its label matchers.
fn selectors(query: &str) -> Vec<String> {
    captures(r"(binsweep_\w+(\{[^}]*\})?)", query)
}
