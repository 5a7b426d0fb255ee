//! A network with a delay. The tests' proxy sleeps between reads, which would also cap the rate.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::support::process::Port;

/// In each direction.
const DELAY: Duration = Duration::from_millis(1);
const READ_SIZE: usize = 256 * 1024;
/// How many reads may be on their way, as a TCP window would have it.
const WINDOW: usize = 256;

/// Returns a port that leads to `target`, for as long as the benchmark runs.
pub fn delayed(target: &Port) -> Port {
    let (port, target) = (Port::reserve(), target.address());
    let listener = TcpListener::bind(port.address()).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&target) else { continue };
            carry(client.try_clone().unwrap(), server.try_clone().unwrap());
            carry(server, client);
        }
    });
    port
}

fn carry(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let ((send, on_the_way), (give_back, spare)) = (mpsc::sync_channel(WINDOW), mpsc::channel());
    thread::spawn(move || {
        loop {
            let mut buffer = spare.try_recv().unwrap_or_else(|_| vec![0; READ_SIZE]);
            let Ok(length @ 1..) = from.read(&mut buffer) else { return };
            if send.send((Instant::now() + DELAY, buffer, length)).is_err() {
                return;
            }
        }
    });
    thread::spawn(move || {
        for (due, buffer, length) in on_the_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
            give_back.send(buffer).ok();
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
