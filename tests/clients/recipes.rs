//! Each preset against a real application, which is a folder of `recipes`.
//!
//! `run install` builds the application. `run serve` is given `MYSQL_PORT` and `REDIS_PORT`, makes its
//! tables in the database `app`, and prints `ready`. It then answers each line with a JSON object
//! of all that it serves, read through its cache.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Deserialize;
use serde_json::Value;

use crate::rig::unknown_reasons;
use crate::support::daemon::Daemon;
use crate::support::mysql::Mysql;
use crate::support::python::output_of;
use crate::support::redis::{Redis, keys_of};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    preset: String,
    /// Plain SQL. Without binsweep, each edit must leave something stale.
    edits: Vec<String>,
    /// What the drafted file's comments tell its user to change.
    #[serde(default)]
    replace: Vec<(String, String)>,
    /// What the docs tell the user to add.
    #[serde(default)]
    rules: String,
    /// Whether an edit may have unknown keys.
    #[serde(default)]
    purges: bool,
}

type Served = BTreeMap<String, Value>;

struct Application {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Application {
    fn start(folder: &str, mysql: &Mysql, redis: &Redis) -> Self {
        let mut command = Command::new(format!("{folder}/run"));
        command.arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env("MYSQL_PORT", mysql.server.port.number.to_string());
        command.env("REDIS_PORT", redis.server.port.number.to_string());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut application = Self { process, output };
        assert_eq!(application.line(), "ready\n");
        application
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    fn serve(&mut self) -> Served {
        writeln!(self.process.stdin.as_ref().unwrap()).unwrap();
        let line = self.line();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the application says {line:?}"))
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        // This closes its input, at the end of which it stops.
        self.process.wait().unwrap();
    }
}

/// The daemon, not yet started, with the file that the preset drafts.
fn daemon(recipe: &Recipe, mysql: &Mysql, redis: &Redis) -> Daemon {
    let mut daemon = Daemon::new("");
    let drafted = daemon.cli(&["init", &mysql.url(), "--preset", &recipe.preset]);
    let mut file = drafted.expect(0, &[]).stdout.clone();
    for (old, new) in &recipe.replace {
        assert!(file.contains(old), "no {old:?} in:\n{file}");
        file = file.replace(old, new);
    }
    let file = file.replace("127.0.0.1:6379", &redis.server.port.address());
    daemon.write("binsweep.toml", format!("{file}\n{}", recipe.rules));
    daemon.set("second_delete.delay", "50ms").set("cache.main.purge_interval", "10ms");
    daemon.cli(&["check"]).expect(0, &[]);
    daemon
}

/// The stamps stay, or the daemon would take this for a loss and delete keys again.
fn empty(redis: &Redis) {
    let mut connection = redis.connection();
    for database in 0..16 {
        redis::cmd("SELECT").arg(database).exec(&mut connection).unwrap();
        for key in keys_of(&mut connection) {
            redis::cmd("DEL").arg(key).exec(&mut connection).unwrap();
        }
    }
}

fn differences(served: &Served, fresh: &Served) -> Vec<String> {
    let labels: BTreeSet<_> = served.keys().chain(fresh.keys()).collect();
    let differing = labels.into_iter().filter(|label| served.get(*label) != fresh.get(*label));
    let show = |all: &Served, label: &str| all.get(label).unwrap_or(&Value::Null).to_string();
    differing
        .map(|it| format!("{it} is {:.200}, and not {:.200}", show(served, it), show(fresh, it)))
        .collect()
}

fn expect_fresh(name: &str) {
    let folder = format!("{}/tests/clients/recipes/{name}", env!("CARGO_MANIFEST_DIR"));
    let recipe = std::fs::read_to_string(format!("{folder}/recipe.toml")).unwrap();
    let recipe: Recipe = toml::from_str(&recipe).unwrap();
    assert!(!recipe.edits.is_empty());
    output_of(Command::new(format!("{folder}/run")).arg("install"));
    let (mysql, redis) = (Mysql::start(&[]), Redis::start());
    mysql.run("CREATE DATABASE app");
    let mut application = Application::start(&folder, &mysql, &redis);
    let mut daemon = daemon(&recipe, &mysql, &redis);
    daemon.start_and_find_caches();

    let mut faults = Vec::new();
    for edit in &recipe.edits {
        // A first view may write rows of its own, or fill only a part of the cache.
        application.serve();
        daemon.wait_until_settled(&mysql);
        application.serve();

        daemon.process().signal("STOP");
        mysql.run(&format!("USE app; {edit}"));
        let unaided = application.serve();
        daemon.process().signal("CONT");
        daemon.wait_until_settled(&mysql);
        let views = [application.serve(), application.serve()];

        empty(&redis);
        let fresh = application.serve();
        if unaided == fresh {
            faults.push(format!("{edit}\n  leaves nothing stale even without binsweep"));
        }
        let stale = views.iter().flat_map(|view| differences(view, &fresh));
        faults.extend(stale.map(|difference| format!("{edit}\n  {difference}")));
    }
    faults.dedup();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(!unknown_reasons(&daemon).is_empty(), recipe.purges, "whether keys were unknown");
}

macro_rules! recipes {
    ($($(#[$attribute:meta])* $test:ident = $folder:literal,)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $test() {
            expect_fresh($folder);
        }
    )*};
}

recipes! {
    cachalot = "cachalot",
    cacheops = "cacheops",
    django = "django",
    go_zero = "go-zero",
    laravel = "laravel",
    rails = "rails",
    spring = "spring",
    #[ignore = "it needs the Redis drop-in: see docs/recipes.md"]
    wordpress = "wordpress",
}
