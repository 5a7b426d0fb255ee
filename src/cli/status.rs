//! `binsweep status`

use crate::base::text::escaped;
use bytesize::ByteSize;
use serde_json::{Map, Value};

use super::{Failure, File, remote, report};
use crate::model::problem::{Level, on_sources};

/// Print a running daemon's verdict, role, lag, position, owed work and replicas
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep status --address 10.1.2.3:9311")]
pub struct Status {
    /// The daemon's HTTP address [default: http.listen from the configuration]
    #[arg(long, value_name = "HOST:PORT", value_parser = remote::address)]
    address: Option<String>,
}

impl Status {
    pub(super) async fn execute(
        self,
        load: impl Fn() -> Result<File, Failure>,
        sources: &[String],
        json: bool,
    ) -> Result<(), Failure> {
        let address = match self.address {
            Some(address) => address,
            None => remote::local_address(&load()?.deployment),
        };
        // Read loosely, because the daemon may be of another version.
        let status: Map<_, _> = remote::ask(&address, remote::Method::GET, "/status", b"")
            .await
            .map_err(|error| Failure::Failed(format!("{error}\n  fix: {}", remote::FIX)))?;
        let mut status = Value::Object(status);
        keep_only(sources, &mut status)?;
        if json {
            report(format_args!("{status:#}"))?;
        } else {
            for (subject, text) in figures(&status) {
                report(format_args!("  {subject:10} {}", escaped(&text, &[])))?;
            }
            list(&status["problems"]).iter().try_for_each(|problem| report(describe(problem)))?;
        }
        if !status["problems"].is_array() {
            let fix = "ask it with its own version of `binsweep status`";
            return Err(Failure::Failed(format!("the daemon gives no verdict\n  fix: {fix}")));
        }
        if list(&status["problems"]).iter().any(is_stale) { Err(Failure::Reported) } else { Ok(()) }
    }
}

/// Leaves out the other sources, and the problems that are theirs alone.
fn keep_only(names: &[String], status: &mut Value) -> Result<(), Failure> {
    if names.is_empty() || status["role"] != "leader" {
        return Ok(());
    }
    let is_followed =
        |name: &&String| list(&status["sources"]).iter().any(|it| it["name"] == **name);
    if let Some(name) = names.iter().find(|name| !is_followed(name)) {
        let fix = "give the address of its group's leader with --address";
        return Err(Failure::Failed(format!(
            "this daemon follows no source \"{name}\"\n  fix: {fix}"
        )));
    }
    let is_wanted = |name: &Value| names.iter().any(|it| name == it);
    let is_kept = |item: &Value| match (&item["name"], list(&item["sources"])) {
        (Value::Null, sources) => sources.is_empty() || sources.iter().any(is_wanted),
        (name, _) => is_wanted(name),
    };
    for part in ["sources", "problems", "dismissed"] {
        status[part].as_array_mut().into_iter().for_each(|items| items.retain(is_kept));
    }
    Ok(())
}

fn is_stale(problem: &Value) -> bool {
    problem["severity"] != Level::Warning.label()
}

fn describe(problem: &Value) -> String {
    let [severity, subject, message, kind, since, fix] =
        ["severity", "subject", "message", "kind", "since", "fix"].map(|name| text(&problem[name]));
    let sources = on_sources(&Vec::from_iter(list(&problem["sources"]).iter().map(text)));
    let sign = if is_stale(problem) { '!' } else { ' ' };
    let dismissal = problem["dismiss"].as_str().map(|command| format!("\nor: {command}"));
    let dismissal = dismissal.unwrap_or_default();
    format!(
        "{sign} {severity:10} {subject}{sources}: {message}\n{kind} since {since}\nfix: {fix}{dismissal}"
    )
    .replace('\n', &format!("\n{:13}", ""))
}

/// Each line's subject and text. Only the problems say whether a figure is bad.
fn figures(status: &Value) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    let mut add = |subject, text| lines.push((subject, text));
    let (role, version) = (text(&status["role"]), text(&status["version"]));
    let ready = if is(&status["ready"]) { "ready" } else { "not ready" };
    let dry = when(&status["dry_run"], ", dry run");
    add("role", format!("{role}, {ready}{dry} (binsweep {version})"));
    if role == "standby" {
        let store = |it| format!("its store is at {it}; ask that instance for the verdict");
        add("leader", status["leader"].as_str().map_or("none is known".into(), store));
        return lines;
    }

    match status["sources"].as_array() {
        None => source_figures(status, &mut add),
        Some(sources) => sources.iter().for_each(|source| {
            let name = text(&source["name"]);
            source_figures(source, &mut |subject, text| add(subject, format!("[{name}] {text}")));
        }),
    }
    let unsure = when(&status["store"]["unsure"], ", unsure: every key reads as marked");
    add("store", format!("{} marks{unsure}", status["store"]["marks"]));
    for audit in list(&status["audit"]) {
        let [fresh, stale, unknown] = ["fresh", "stale", "unknown"].map(|it| &audit["recent"][it]);
        add(
            "audit",
            format!(
                "{}: lately {fresh} fresh, {stale} stale, {unknown} unknown",
                text(&audit["cache"])
            ),
        );
    }
    for problem in list(&status["dismissed"]) {
        add("dismissed", format!("{} of {}", text(&problem["kind"]), text(&problem["subject"])));
    }
    let verdict = match list(&status["problems"]) {
        [] => "fresh",
        problems if problems.iter().any(is_stale) => "stale",
        _ => "at risk",
    };
    add("verdict", verdict.into());
    lines
}

fn source_figures(status: &Value, add: &mut impl FnMut(&'static str, String)) {
    let server = |of: &Value| {
        format!("{} is {}", text(&of["address"]), if is(&of["up"]) { "up" } else { "down" })
    };
    let source = &status["source"];
    let (read, wait) = (place(&source["position"]), seconds(&source["gate_wait_seconds"]));
    add("source", format!("{}, read to {read}, gate wait {wait}", server(source)));
    for replica in list(&status["replicas"]) {
        let wait = seconds(&replica["gate_wait_seconds"]);
        let left_out = when(&replica["left_out"], ", left out of the gate");
        add("replica", format!("{}, gate wait {wait}{left_out}", server(replica)));
    }
    let saved = &status["checkpoint"];
    let (at, age) = (place(&saved["position"]), seconds(&saved["age_seconds"]));
    add("checkpoint", format!("{at}, {age} behind"));

    for cache in list(&status["caches"]) {
        let (name, state, keys) = (text(&cache["name"]), server(cache), &cache["owed_keys"]);
        let first = seconds(&cache["oldest_first_seconds"]);
        let second = seconds(&cache["oldest_second_seconds"]);
        let lag = format!("lag {first} (second delete {second})");
        add("cache", format!("{name} at {state}, {lag}, {keys} keys owed"));
        for rule in list(&cache["owed_purges"]) {
            add("purge", format!("rule {} is owed to {name}", text(rule)));
        }
    }
    let owed = &status["owed"];
    let (bytes, replays) = (ByteSize(owed["bytes"].as_u64().unwrap_or(0)), &owed["replays"]);
    let paused = when(&owed["paused"], ", reading is paused at limits.memory");
    add("owed", format!("{bytes} in memory, {replays} replays{paused}"));
    if let broker @ Value::Object(_) = &status["broker"] {
        let (parked, dead) = (&broker["backlog"], &broker["dead_letters"]);
        add("rabbitmq", format!("{}, {parked} parked, {dead} dead letters", server(broker)));
    }
    for bloom in list(&status["blooms"]) {
        let state = if is(&bloom["ready"]) { "ready" } else { "not ready" };
        add("bloom", format!("{} is {state}, {} values", text(&bloom["name"]), bloom["values"]));
    }
}

fn is(flag: &Value) -> bool {
    *flag == true
}

fn when(flag: &Value, words: &'static str) -> &'static str {
    if is(flag) { words } else { "" }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("?")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn seconds(value: &Value) -> String {
    value.as_f64().map_or("?".into(), |seconds| format!("{seconds:.1}s"))
}

fn place(position: &Value) -> String {
    match position["file"].as_str() {
        Some(file) => format!("{file}:{}", position["offset"]),
        None => "no position yet".into(),
    }
}
