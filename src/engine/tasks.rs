//! Runs tasks beside each other on one thread, and notices one that dies.

use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};
use tracing::Instrument;

/// A task has panicked, or has ended though it was meant to go on for ever.
#[derive(Debug, thiserror::Error)]
#[error("a task has stopped unexpectedly: {0}")]
pub struct Stopped(pub String);

/// Dropping this ends every task. `T` is what a task may end with.
pub struct Tasks<T>(JoinSet<Result<Option<T>, Stopped>>);

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self(JoinSet::new())
    }
}

impl<T: Send + 'static> Tasks<T> {
    /// For work that ends in a result, or in nothing that needs to be heard.
    pub fn spawn(&mut self, work: impl Future<Output = Option<T>> + Send + 'static) {
        self.0.spawn(async { Ok(work.await) });
    }

    /// For work that is meant to go on for ever.
    pub fn keep(&mut self, name: &'static str, work: impl Future + Send + 'static) -> AbortHandle {
        self.0.spawn(endless(name, work))
    }

    /// The same on another thread's runtime.
    pub fn keep_on(
        &mut self,
        runtime: &Handle,
        name: &'static str,
        work: impl Future + Send + 'static,
    ) -> AbortHandle {
        self.0.spawn_on(endless(name, work).in_current_span(), runtime)
    }

    /// Waits for the next result. It is safe to cancel.
    pub async fn next(&mut self) -> Result<T, Stopped> {
        while let Some(ending) = self.0.join_next().await {
            match ending {
                Ok(Ok(Some(result))) => return Ok(result),
                Ok(Ok(None)) => {}
                Ok(Err(stopped)) => return Err(stopped),
                Err(error) if error.is_cancelled() => {}
                Err(error) => return Err(Stopped(error.to_string())),
            }
        }
        std::future::pending().await
    }
}

async fn endless<T>(name: &'static str, work: impl Future) -> Result<T, Stopped> {
    work.await;
    Err(Stopped(name.into()))
}
