//! Reads an earlier stretch of the binlog, up to its end, on connections of its own.

use std::sync::Arc;

use tokio::sync::mpsc;
use tracing::warn;

use super::{Follower, StreamEvent, StreamInputs, StreamStart, Stretch};
use crate::base::throttle::Throttle;
use crate::base::time::{Time, backoff};
use crate::model::bookmark::Notes;
use crate::model::frontier::Frontier;
use crate::model::position::Position;

pub async fn replay(
    source: StreamInputs,
    from: Frontier,
    notes: Arc<Notes>,
    output: mpsc::Sender<StreamEvent>,
) {
    let read = |start: Option<&Position>| {
        follow(source.clone(), start.cloned(), notes.clone(), output.clone())
    };
    match from {
        Frontier::At { position, .. } => read(Some(&position)).await,
        Frontier::Unknown => read(None).await,
        Frontier::Both(position, time) => {
            read(Some(&position)).await;
            return stretch_since(time, &source).await.replay(source, notes, output).await;
        }
        Frontier::Since(time) => {
            return stretch_since(time, &source).await.replay(source, notes, output).await;
        }
    }
    // If nothing listens, the process is stopping.
    output.send(StreamEvent::Finished).await.ok();
}

async fn stretch_since(time: Time, source: &StreamInputs) -> Stretch {
    let mut complaints = Throttle::default();
    loop {
        match Stretch::since(time, &source.config.endpoint).await {
            Ok(stretch) => return stretch,
            Err(error) if complaints.allows(()) => {
                warn!("cannot find where a replay starts, and will keep trying: {error}")
            }
            Err(_) => {}
        }
        tokio::time::sleep(backoff(u32::MAX)).await;
    }
}

impl Stretch {
    /// What the log has lost is a gap, which purges as each rule allows.
    pub async fn replay(
        self,
        source: StreamInputs,
        notes: Arc<Notes>,
        output: mpsc::Sender<StreamEvent>,
    ) {
        if self.only_back_to.is_some() {
            follow(source.clone(), None, notes.clone(), output.clone()).await;
        }
        follow(source, Some(self.start), notes, output.clone()).await;
        output.send(StreamEvent::Finished).await.ok();
    }
}

async fn follow(
    source: StreamInputs,
    start: Option<Position>,
    notes: Arc<Notes>,
    output: mpsc::Sender<StreamEvent>,
) {
    Follower::new(source, StreamStart::Replay(start, notes), output).run().await;
}
