//! MySQL with no client library in the way, for the limit and for exact timing.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use crate::support::process::Port;

const QUERY: u8 = 3;
const BINLOG_DUMP: u8 = 18;
const END_AT_THE_END: u16 = 1;

pub struct Bare(BufReader<TcpStream>);

impl Bare {
    /// As root, which has no password.
    pub fn connect(port: &Port) -> Self {
        let socket = TcpStream::connect(port.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut bare = Self(BufReader::with_capacity(1 << 18, socket));
        bare.read();
        // Protocol 4.1 with plugins, any packet size, utf8mb4, and then the account.
        let head = [&0x0008_8201_u32.to_le_bytes()[..], &[0, 0, 0, 0x40, 45], &[0; 23]].concat();
        bare.write(1, &[&head[..], b"root\0\0caching_sha2_password\0"].concat());
        bare.finish();
        bare
    }

    pub fn send(&mut self, sql: &str) {
        self.write(0, &[&[QUERY], sql.as_bytes()].concat());
    }

    /// Waits for the statement that was sent to succeed.
    pub fn finish(&mut self) {
        let reply = self.read();
        assert_eq!(reply[0], 0, "{}", reply.escape_ascii());
    }

    pub fn run(&mut self, sql: &str) {
        self.send(sql);
        self.finish();
    }

    /// Reads the binlog from a place to its end, looks at none of it, and returns its size.
    pub fn drain(mut self, (file, offset): &(String, u64)) -> u64 {
        self.run("SET @master_binlog_checksum = @@binlog_checksum");
        let mut request = vec![BINLOG_DUMP];
        request.extend((*offset as u32).to_le_bytes());
        request.extend(END_AT_THE_END.to_le_bytes());
        request.extend(0_u32.to_le_bytes());
        request.extend(file.as_bytes());
        self.write(0, &request);
        std::io::copy(&mut self.0, &mut std::io::sink()).unwrap()
    }

    fn write(&mut self, sequence: u8, body: &[u8]) {
        let head = (body.len() as u32 | u32::from(sequence) << 24).to_le_bytes();
        self.0.get_mut().write_all(&[&head[..], body].concat()).unwrap();
    }

    fn read(&mut self) -> Vec<u8> {
        let mut head = [0; 4];
        self.0.read_exact(&mut head).unwrap();
        let mut body = vec![0; (u32::from_le_bytes(head) & 0xff_ffff) as usize];
        self.0.read_exact(&mut body).unwrap();
        body
    }
}
