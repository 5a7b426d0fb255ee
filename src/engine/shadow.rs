//! Follows the binlog as the daemon does, but touches nothing. That tells `binsweep audit` which keys
//! are being changed and when their deletes are due, whether or not a daemon runs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Commons, Core, Driver, Event, Mode, StreamState, Tasks, schedule_settings};
use crate::base::time::Time;
use crate::config::Config;
use crate::source::binlog::{Follower, StreamEvent, StreamStart};

/// A stream that has not connected by then never will.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Shadow {
    driver: Driver,
    /// A daemon that is behind has its own time before which all is settled.
    pub not_beyond: Arc<Mutex<Option<Time>>>,
    started: Time,
    _stream: Tasks<()>,
}

impl Shadow {
    pub fn start(commons: &Commons, config: Arc<Config>) -> Self {
        let (settings, rules) =
            (schedule_settings(&config), config.rules.for_caches().cloned().collect());
        let driver = Driver::for_command(commons, config, settings, rules, Mode::Shadow);
        let (mut source, mut stream) = (driver.source.clone(), Tasks::default());
        // The daemon's own id would end the daemon's stream.
        source.config.server_id = None;
        stream.keep(
            "the stream",
            Follower::new(source, StreamStart::Present, driver.stream_sender()).run(),
        );
        Self {
            not_beyond: driver.settled_limit.clone(),
            driver,
            started: Time::now(),
            _stream: stream,
        }
    }

    /// It ends only with a failure, and is safe to cancel.
    pub async fn run(&mut self) -> String {
        loop {
            let event = match self.driver.next_event().await {
                Ok(event) => event,
                Err(stopped) => return stopped.to_string(),
            };
            let is_first = self.driver.core.server.is_none();
            let end = if let Event::Stream(StreamEvent::Connected { end, .. }) = &event {
                Some(end.clone())
            } else {
                None
            };
            self.driver.step(event);
            let Core { schedule, stream, .. } = &mut self.driver.core;
            match (end, stream) {
                (Some(end), _) if is_first => schedule.wait_for_earlier_changes(end, Time::now()),
                (_, StreamState::Disconnected(why))
                    if is_first && Time::now().since(self.started) > PATIENCE =>
                {
                    return format!(
                        "the binlog cannot be read: {why}\n  fix: see what `binsweep check` says of it"
                    );
                }
                _ => {}
            }
        }
    }
}
