//! The status page. It is made here whole, and reloads itself, so it needs no script.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Metrics;
use crate::health::LATE;
use crate::health::status::{CacheStatus, Following, Leading, Role, Status, Tally};
use crate::model::position::Position;
use crate::model::problem::{Level, on_sources};

pub fn render(metrics: &Metrics, status: &Status) -> String {
    let role = if matches!(status.role, Role::Leader(_)) { "leader" } else { "standby" };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="2";
                link rel="icon" href="data:,";
                title { "binsweep: " (role) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "binsweep " small { (role) @if status.dry_run { ", dry run" } } }
                (verdict(status))
                @if let Role::Leader(leading) = &status.role {
                    (summary(leading))
                    @if leading.sources.iter().any(|it| it.name.is_some()) { (sources(leading, status)) }
                    (caches(leading)) (servers(leading))
                }
                (rules(metrics, status))
                footer {
                    "Version " (status.version) " · "
                    a href="status" { "JSON" } " · " a href="metrics" { "Metrics" }
                }
            }
        }
    };
    page.into_string()
}

fn verdict(status: &Status) -> Markup {
    let class = |level| if level == Level::Stale { "bad" } else { "risk" };
    html! {
        @match (status.problems.first().map(|worst| worst.kind.level()), &status.role) {
            (Some(Level::Stale), _) => p #verdict .bad { "Stale: keys are stale, or changes are being missed." },
            (_, Role::Standby { leader: Some(leader) }) => p #verdict {
                "Another instance leads and has the verdict. Store connections go to " code { (leader) } "."
            },
            (Some(Level::Warning), _) => p #verdict .risk { "At risk: no key is known to be stale, but there are warnings." },
            (None, _) => p #verdict .fine { "Fresh: deletes are keeping up with the source." },
        }
        ul #problems {
            @for problem in &status.problems {
                li {
                    span .(class(problem.kind.level())) { (problem.subject) (on_sources(&problem.sources)) } ": "
                    span .message { (problem.message) }
                    small {
                        code { (problem.kind.label()) } " since " (problem.start()) ". Fix: " (problem.fix) "."
                        @if let Some(command) = problem.dismissal() { " To dismiss it: " code { (command) } }
                    }
                }
            }
        }
    }
}

fn summary(leading: &Leading) -> Markup {
    let total = |figure: fn(&Following) -> usize| leading.sources.iter().map(figure).sum::<usize>();
    let worst =
        |pass: usize| leading.sources.iter().map(|it| it.lag_seconds()[pass]).fold(0.0, f64::max);
    let (first, second, keys) = (worst(0), worst(1), total(owed_keys));
    html! {
        dl {
            @if let Some(audits) = &leading.audit { (audit(audits.iter().map(|it| it.recent).sum())) }
            div { dt { "Lag, first delete" } dd .bad[first > LATE.as_secs_f64()] { (seconds(first)) } }
            div { dt { "Lag, second delete" } dd { (seconds(second)) } }
            div { dt { "Keys owed (" (ByteSize(total(|it| it.owed.bytes) as u64)) ")" } dd { (keys) } }
            div { dt { "Replays owed" } dd { (total(|it| it.owed.replays)) } }
            div { dt { "Marks" } dd { @if leading.store.unsure { "unsure" } @else { (leading.store.marks) } } }
        }
    }
}

/// One stale key keeps the share below 100%, however many are fresh.
fn audit(Tally { fresh, stale, unknown }: Tally) -> Markup {
    let share = |part: u64, whole: u64| match (10_000 * part).checked_div(whole) {
        Some(hundredths) => format!("{}%", hundredths as f64 / 100.0),
        None => "none yet".into(),
    };
    html! {
        div { dt { "Audited keys that were fresh" } dd #fresh .bad[stale > 0] { (share(fresh, fresh + stale)) } }
        div { dt { "Could not be judged" } dd #unknown { (share(unknown, fresh + stale + unknown)) } }
    }
}

fn owed_keys(following: &Following) -> usize {
    following.caches.iter().map(|cache| cache.owed_keys).sum()
}

fn sources(leading: &Leading, status: &Status) -> Markup {
    let columns = ["Name", "State", "First delete", "Second delete", "Keys owed", "Problems"];
    let rows = html! {
        @for following in &leading.sources {
            @let [first, second] = following.lag_seconds();
            @let is_own = |name: &_| Some(name) == following.name.as_ref();
            tr {
                td { (following.name.as_deref().unwrap_or_default()) }
                (state(following.source.up, "down"))
                td .bad[first > LATE.as_secs_f64()] { (seconds(first)) }
                td { (seconds(second)) }
                td { (owed_keys(following)) }
                td { (status.problems.iter().filter(|it| it.sources.iter().any(is_own)).count()) }
            }
        }
    };
    table("Sources", &columns, rows)
}

/// Each with the worst that any source has to say of it.
fn caches(leading: &Leading) -> Markup {
    let columns =
        ["Name", "Address", "State", "First delete", "Second delete", "Keys owed", "Purges owed"];
    let all = || leading.sources.iter().flat_map(|following| &following.caches);
    let row = |cache: &CacheStatus| {
        let same = || all().filter(|it| it.name == cache.name);
        let worst = |age: fn(&CacheStatus) -> f64| seconds(same().map(age).fold(0.0, f64::max));
        let purges = BTreeSet::from_iter(same().flat_map(|it| &it.owed_purges).map(String::as_str));
        html! {
            tr {
                td { (cache.name) }
                td { code { (cache.address) } }
                (state(same().all(|it| it.up), "down"))
                td { (worst(|it| it.oldest_first_seconds)) }
                td { (worst(|it| it.oldest_second_seconds)) }
                td { (same().map(|it| it.owed_keys).sum::<usize>()) }
                td { @if purges.is_empty() { "none" } @else { (Vec::from_iter(purges).join(", ")) } }
            }
        }
    };
    // A source that is not being followed lists none.
    let listed = leading.sources.iter().map(|it| &it.caches).find(|it| !it.is_empty());
    table("Caches", &columns, html! { @for cache in listed.into_iter().flatten() { (row(cache)) } })
}

fn servers(leading: &Leading) -> Markup {
    let brokers = || leading.sources.iter().filter_map(|it| it.broker.as_ref());
    let rows = html! {
        @for Following { name, source, checkpoint, replicas, .. } in &leading.sources {
            tr {
                td { "Source" @if let Some(name) = name { " " (name) } }
                td { code { (source.address) } }
                (state(source.up, "down"))
                td { (seconds(source.gate_wait_seconds)) }
                td {
                    "read to " (place(&source.position)) br;
                    "saved at " (place(&checkpoint.position)) ", " (seconds(checkpoint.age_seconds)) " behind"
                }
            }
            @for replica in replicas {
                tr {
                    td { "Replica" @if let Some(name) = name { " of " (name) } }
                    td { code { (replica.address) } }
                    (state(replica.up && !replica.left_out, if replica.left_out { "left out" } else { "down" }))
                    td { (seconds(replica.gate_wait_seconds)) }
                    td {}
                }
            }
        }
        @if let Some(broker) = brokers().next() {
            tr {
                td { "RabbitMQ" }
                td { code { (broker.address) } }
                (state(brokers().all(|it| it.up), "down"))
                td {}
                td {
                    (brokers().map(|it| it.backlog).sum::<u64>()) " parked, "
                    (brokers().map(|it| it.dead_letters).sum::<u64>()) " dead letters"
                }
            }
        }
    };
    table("Servers", &["Role", "Address", "State", "Gate wait", "Details"], rows)
}

fn rules(metrics: &Metrics, status: &Status) -> Markup {
    let totals = metrics.totals_by_rule([
        "binsweep_rows_total",
        "binsweep_deletes_total",
        "binsweep_deletes_found_total",
        "binsweep_unknown_keys_total",
    ]);
    let rows = html! {
        @for rule in &status.rules {
            tr {
                td { (rule.name) }
                td { @for table in &rule.tables { code { (table) } br; } }
                td { @for action in &rule.actions { code { (action) } br; } }
                @for total in &totals { td { (total.get(&*rule.name).unwrap_or(&0)) } }
            }
        }
    };
    table("Rules", &["Name", "Tables", "Actions", "Rows", "Deletes", "Found", "Unknown"], rows)
}

fn table(title: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        section {
            h2 { (title) }
            table { thead { tr { @for column in columns { th scope="col" { (column) } } } } tbody { (rows) } }
        }
    }
}

fn state(is_up: bool, otherwise: &str) -> Markup {
    html! { @if is_up { td .fine { "up" } } @else { td .bad { (otherwise) } } }
}

fn place(position: &Option<Position>) -> Markup {
    html! { @if let Some(position) = position { code { (position.at) } } @else { "no position yet" } }
}

fn seconds(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.0} ms", seconds * 1000.0) } else { format!("{seconds:.1} s") }
}
