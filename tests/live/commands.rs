//! The operator's commands. `check`, `grants` and `purge` are tested with what they concern.

mod errands;
mod explain;
mod init;
mod previews;
mod replay;

use crate::rig::{Rig, USERS};
use crate::support::daemon::Daemon;
use crate::support::wait_until;

/// A configuration whose servers are not running: the ports are the unstarted daemon's own.
fn without_servers(rules: &str) -> Daemon {
    let mut daemon = Daemon::new(rules);
    let nowhere = daemon.store.address();
    daemon.set("source.url", format!("mysql://nobody@{nowhere}"));
    daemon.set("cache.main.url", format!("redis://{nowhere}"));
    daemon
}

#[test]
fn every_command_has_an_example_and_is_completed_with_no_configuration() {
    let daemon = Daemon::new("not TOML");
    let help = daemon.cli(&["--help"]).expect(0, &["Example:"]).stdout.clone();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"replay"), "{help}");
    for command in commands.iter().filter(|&&command| command != "help") {
        let help = daemon.cli(&[command, "--help"]).expect(0, &[]).stdout.clone();
        let (_, example) = help.split_once("Example:").expect(command);
        assert!(example.contains(&format!("binsweep {command}")), "{help}");
    }
    for shell in ["bash", "zsh", "fish"] {
        daemon.cli(&["completions", shell]).expect(0, &commands).expect(0, &["since"]);
    }
    daemon.cli(&["completions", "cmd"]).expect(2, &["bash"]);
}

#[test]
fn status_says_when_no_daemon_answers() {
    let daemon = without_servers(USERS);
    daemon.cli(&["status"]).expect(1, &["no binsweep answers", &daemon.http.address(), "fix:"]);
    daemon.cli(&["status", "--address", "http://x/"]).expect(2, &["a host and a port"]);
}

#[test]
fn a_secret_is_needed_only_by_a_command_that_uses_it() {
    let mut rig = Rig::new(&[]);
    rig.daemon.start().wait_until_sure();
    rig.daemon.set("store.username", "app").set("store.password_file", "absent");
    rig.daemon.cli(&["purge", "users"]).expect(0, &[]);
    rig.daemon.set("source.password_file", "absent").set("cache.main.tls.ca_file", "absent.pem");
    for command in
        [&["check", "--offline"][..], &["status"], &["grants"], &["explain", "--key", "user:1"]]
    {
        assert_eq!(rig.daemon.cli(command).expect(0, &[]).stderr, "");
    }
    rig.daemon.cli(&["purge", "users"]).expect(1, &["cannot read absent"]);
    for command in ["check", "run"] {
        rig.daemon.cli(&[command]).expect(2, &["cannot read absent", "name a readable file"]);
    }
}

#[test]
fn status_shows_the_position_the_replicas_and_what_is_owed() {
    let (mut rig, replica) = Rig::with_replica(&[]);
    rig.daemon.start();
    rig.change(1);
    rig.settle();
    let (file, offset) = rig.mysql.position();
    let (position, replica) =
        (format!("read to {file}:{offset}"), format!("{} is up", replica.server.port.address()));
    wait_until("all is well", || rig.daemon.cli(&["status"]).status == 0);
    rig.daemon.cli(&["status"]).expect(0, &["leader, ready", &position, &replica, "0 keys owed"]);

    let address = rig.daemon.http.address();
    let elsewhere = rig.daemon.cli(&["status", "--json", "-c", "absent", "--address", &address]);
    assert_eq!(elsewhere.expect(0, &[]).json()["checkpoint"]["position"]["offset"], offset);

    rig.redis.refuse_deletes(true);
    rig.change(2);
    wait_until("the cache is failing", || rig.daemon.status()["caches"][0]["up"] == false);
    rig.daemon.cli(&["status"]).expect(1, &["! stale      cache main", "is down", "1 keys owed"]);
}
