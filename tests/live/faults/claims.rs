//! The store's side of a fill under a claim, as docs/claims.md gives it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub const CLAIM_LASTS: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_millis(500);

type Connection = BufStream<TcpStream>;

pub struct Store {
    address: String,
    idle: Mutex<Vec<Connection>>,
}

pub struct Claim {
    pub is_marked: bool,
    confirmation: String,
    connection: Connection,
}

impl Store {
    pub fn new(address: String) -> Self {
        Self { address, idle: Mutex::default() }
    }

    /// `None` if another reader has the claim, or the store does not give one.
    pub async fn claim(&self, key: &str) -> Option<Claim> {
        let kept = self.idle.lock().unwrap().pop();
        let mut connection = match kept {
            Some(connection) => connection,
            None => BufStream::new(TcpStream::connect(&self.address).await.ok()?),
        };
        let (name, seconds) = (format!("binsweep:claim:{key}"), CLAIM_LASTS.as_secs());
        let request = format!("ms {name} 1 ME T{seconds} c\r\n1\r\nget mark:{key}\r\n");
        let replies = ask(&mut connection, &request, |line| line == "END").await?;
        let Some(token) = replies[0].strip_prefix("HD c") else {
            self.idle.lock().unwrap().push(connection);
            return None;
        };
        let confirmation = format!("md {name} C{token}\r\n");
        Some(Claim { is_marked: replies.len() > 2, confirmation, connection })
    }

    /// Gives the claim back. Returns whether it had held all along.
    pub async fn confirm(&self, mut claim: Claim) -> bool {
        let Some(reply) = ask(&mut claim.connection, &claim.confirmation, |_| true).await else {
            return false;
        };
        self.idle.lock().unwrap().push(claim.connection);
        reply == ["HD"]
    }
}

async fn ask(
    connection: &mut Connection,
    request: &str,
    is_last: impl Fn(&str) -> bool,
) -> Option<Vec<String>> {
    let exchange = async {
        connection.write_all(request.as_bytes()).await.ok()?;
        connection.flush().await.ok()?;
        let (mut lines, mut replies) = (connection.lines(), Vec::<String>::new());
        while !replies.last().is_some_and(|line| is_last(line)) {
            replies.push(lines.next_line().await.ok()??);
        }
        Some(replies)
    };
    timeout(PATIENCE, exchange).await.ok()?
}
