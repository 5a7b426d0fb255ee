//! What people and machines change under a running daemon: its rules, its table and its clock.

use std::fs;
use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};

use super::plan::Harm;
use super::say;
use super::site::{EDITED, Site};
use crate::support::daemon::Daemon;
use crate::support::process::ask_script;
use crate::support::wait_until;

/// One daemon's file changes before the other's, as the pods' copies of a ConfigMap do.
pub fn edit_rules(site: &Site, hold: impl FnOnce()) {
    let edit = |index: usize| {
        let (file, text) = (&site.files[index], fs::read_to_string(&site.files[index]).unwrap());
        let (start, rest) = text.rsplit_once(EDITED).unwrap();
        let (edits, end) = rest.split_once(':').unwrap();
        let (edits, draft) = (edits.parse::<u32>().unwrap() + 1, file.with_extension("new"));
        fs::write(&draft, format!("{start}{EDITED}{edits}:{end}")).unwrap();
        fs::rename(draft, file).unwrap();
    };
    edit(0);
    hold();
    edit(1);
}

/// A migration and its reverse, neither of which changes a value.
pub fn migrate(site: &Site, harm: Harm, hold: impl FnOnce()) {
    let [forth, back] = match harm {
        Harm::Indexed => ["ADD INDEX extra (version)", "DROP INDEX extra"],
        _ => ["ADD extra INT NOT NULL DEFAULT 0 FIRST", "DROP extra"],
    };
    // The lock keeps a failover from losing the first half, and leaving nothing to reverse.
    let primary = site.primary.lock().unwrap();
    primary.run(&format!("ALTER TABLE shop.items {forth}"));
    hold();
    primary.run(&format!("ALTER TABLE shop.items {back}"));
}

/// The daemon keeps this skew through later restarts.
pub fn start_with_skew(daemon: &mut Daemon, seconds: i64) {
    static FOLDER: LazyLock<String> = LazyLock::new(|| ask_script(&["locate", "faketime"]));
    let settings = [
        ("LD_PRELOAD", format!("{}/libfaketimeMT.so.1", *FOLDER)),
        ("FAKETIME", format!("{seconds:+}")),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    daemon.environment.retain(|(name, _)| settings.iter().all(|(it, _)| it != name));
    daemon.environment.extend(settings.map(|(name, value)| (name.into(), value)));
    say(format_args!("its clock is {seconds:+} s off"));

    let (logged, before) = (daemon.log().len(), Timestamp::now());
    daemon.spawn(&["run"]);
    wait_until("the daemon answers", || daemon.get("/healthz").is_some());
    wait_until("the daemon logs", || daemon.log()[logged..].contains(' '));
    let shown: Timestamp = daemon.log()[logged..].split(' ').next().unwrap().parse().unwrap();
    let real = shown - SignedDuration::from_secs(seconds);
    assert!((before..Timestamp::now()).contains(&real), "the clock is not off: {shown}");
}
