//! binsweep beside its peers and the limit, in one run. `docs/performance.md` has the method.
//!
//! `cargo bench --bench speed` runs every part. Name parts after `--` to run only those.

mod backlog;
mod bare;
mod catch_up;
mod cpu;
mod latency;
mod memory;
mod realistic;
mod relay;
mod rig;
#[path = "../../tests/support/mod.rs"]
mod support;
mod takeover;

use std::time::Duration;

use self::rig::Rig;

type Part = fn(&Rig);

const PARTS: [(&str, Part); 7] = [
    ("catch-up", catch_up::beside_peers),
    ("realistic", realistic::run),
    ("rules", catch_up::with_many_rules),
    ("latency", latency::run),
    ("takeover", takeover::run),
    ("memory", memory::run),
    ("other", beside_another_build),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(wanted.iter().all(|word| names.contains(&&**word)), "the parts are {names:?}");
    let rig = Rig::start();
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n== {name}, on {}", *support::mysql::VERSION);
            part(&rig);
        }
    }
}

/// Compares this build with the program that `BINSWEEP_BENCH_OTHER` names, such as the last release.
fn beside_another_build(rig: &Rig) {
    let Some(program) = std::env::var_os("BINSWEEP_BENCH_OTHER") else {
        return println!("skipped, since BINSWEEP_BENCH_OTHER names no program");
    };
    let daemons = || {
        let mut other = rig.daemon("shop.t", "");
        other.program = program.clone().into();
        [other, rig.daemon("shop.t", "")]
    };
    catch_up::compare(rig, "this build takes", daemons);
    latency::compare(rig, ["the other build", "this build"], daemons);
}

/// In seconds. `share` is from 0 to 1.
fn quantile(times: &[Duration], share: f64) -> f64 {
    let mut times = times.to_vec();
    times.sort();
    times[((times.len() - 1) as f64 * share).round() as usize].as_secs_f64()
}
