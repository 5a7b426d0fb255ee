//! Ports and child processes that a test owns.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use super::{PATIENCE, wait_until, wait_within};

/// A port that no other test takes, even while its server is down.
pub struct Port {
    pub number: u16,
    lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let locks = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ports");
        fs::create_dir_all(&locks).unwrap();
        loop {
            // Below the range from which the kernel gives ports to outgoing connections.
            let number = fastrand::u16(12000..32000);
            let port = Self { number, lock: File::create(locks.join(number.to_string())).unwrap() };
            if port.lock.try_lock().is_ok() && port.is_free() {
                return port;
            }
        }
    }

    /// It does not listen, since a child that another test is just starting would keep that open.
    fn is_free(&self) -> bool {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], self.number).into()).is_ok()
    }

    /// A listener that was closed lives on in any child that another test has forked, until its exec.
    pub fn wait_until_free(&self) {
        wait_until("the port is free", || self.is_free());
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

/// A process group, killed on drop. Its output is shown if the test fails.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .process_group(0)
            .spawn()
            .unwrap();
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        let group = format!("-{}", self.id());
        let mut kill = Command::new("bash");
        kill.args(["-c", r#"kill -s "$0" -- "$1""#, name, &group]);
        kill.stderr(Stdio::null()).status().unwrap();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process has ended", || self.exited().is_some());
        self.child.wait().unwrap()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal("KILL");
        self.child.wait().unwrap();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            let (first, rest) = lines.split_at(lines.len().min(8));
            let tail = [first, &rest[rest.len().saturating_sub(8)..]].concat().join("\n");
            eprintln!("--- {}\n{tail}", self.log.display());
        }
    }
}

fn server_script() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/server"))
}

/// What `scripts/server ARGS` prints.
pub fn ask_script(args: &[&str]) -> String {
    let output = server_script().args(args).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "scripts/server {args:?} failed");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// One server of `scripts/server`, which keeps its port and files across restarts.
pub struct Server {
    process: Option<Process>,
    pub name: String,
    pub args: Vec<String>,
    pub port: Port,
    pub dir: TempDir,
}

impl Server {
    pub fn new(name: &str, args: &[&str]) -> Self {
        Self {
            process: None,
            name: name.to_owned(),
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
            port: Port::reserve(),
            dir: tempfile::tempdir().unwrap(),
        }
    }

    pub fn spawn(&mut self) {
        let mut command = server_script();
        command.args(["run", &self.name]).arg(self.dir.path());
        command.arg(self.port.number.to_string()).args(&self.args);
        let log = self.dir.path().join(format!("{}.log", self.name));
        self.process = Some(Process::spawn(&mut command, log));
    }

    pub fn wait_ready(&mut self, mut ready: impl FnMut(&Port) -> bool) {
        let process = self.process.as_mut().unwrap();
        // RabbitMQ needs many seconds of a core to start, and shares that with the other tests.
        wait_within(3 * PATIENCE, &format!("{} answers", self.name), || {
            assert_eq!(process.exited(), None, "{} ended while starting", self.name);
            ready(&self.port)
        });
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        self.process = None;
        self.port.wait_until_free();
    }

    /// Ends it cleanly.
    pub fn shut_down(&mut self) {
        self.signal("TERM");
        self.process.as_mut().unwrap().wait();
        self.kill();
    }

    pub fn id(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, name: &str) {
        self.process.as_ref().unwrap().signal(name);
    }
}
