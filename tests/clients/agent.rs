//! A client's agent, whose protocol is at the top of `clients/conformance.toml`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::process::Process;
use crate::support::{PATIENCE, wait_until};

pub struct Agent {
    pub process: Process,
    socket: BufReader<TcpStream>,
    reads: u64,
}

impl Agent {
    pub fn start(mut command: Command, mut settings: Value, log: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        settings["runner"] = listener.local_addr().unwrap().to_string().into();
        let (process, mut socket) = (Process::spawn(command.arg(settings.to_string()), log), None);
        wait_until("the agent has connected", || {
            socket = listener.accept().ok().map(|(socket, _)| socket);
            socket.is_some()
        });
        let socket = socket.unwrap();
        socket.set_nonblocking(false).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { process, socket: BufReader::new(socket), reads: 0 }
    }

    pub fn begin(&mut self, key: &str) {
        self.reads += 1;
        self.send(&json!({ "read": self.reads, "key": key }));
    }

    pub fn send(&mut self, message: &Value) {
        self.socket.get_mut().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn hear(&mut self) -> Value {
        let mut line = String::new();
        self.socket.read_line(&mut line).expect("the agent says nothing");
        serde_json::from_str(&line).expect("the agent has ended")
    }
}
