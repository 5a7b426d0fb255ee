//! Runs an errand on a core of its own, for a command that has no leader to hand it to.
//!
//! That core has no readers and no broker, and writes no checkpoint and no stamp.

use std::sync::Arc;

use tokio::sync::watch;

use super::errand::{Job, Order};
use super::{Commons, Driver, Event, Mode, Stopped, schedule_settings};
use crate::config::Config;
use crate::model::work::Batch;
use crate::rules::Rules;
use crate::schedule::Settings;
use crate::source::binlog::StreamEvent;
use crate::state::stored::errands::Progress;

/// `show` is called a few times a second.
pub async fn run(
    commons: &Commons,
    config: Arc<Config>,
    rules: Rules,
    job: Job,
    mut show: impl FnMut(&Progress),
) -> Result<Progress, Stopped> {
    let settings = Settings { is_for_one_errand: true, ..schedule_settings(&config) };
    let mut driver = Driver::for_command(commons, config, settings, rules, Mode::Real);
    let (watchers, mut progress) = watch::channel(Progress::default());
    driver.take(Order { job, is_done: false, watchers });
    loop {
        let event = driver.next_event().await?;
        let is_tick = matches!(event, Event::Tick);
        if let Some(live) = as_live(&event) {
            driver.step(Event::Stream(live));
        }
        driver.step(event);
        if is_tick {
            let progress = progress.borrow_and_update();
            show(&progress);
            if progress.end.is_some() {
                return Ok(progress.clone());
            }
        }
    }
}

/// With no live stream, the errand's own must tell the core where the source stands.
fn as_live(event: &Event) -> Option<StreamEvent> {
    match event {
        Event::Errand(StreamEvent::Connected { end, new_history, rules, offset }) => {
            Some(StreamEvent::Connected {
                end: end.clone(),
                new_history: *new_history,
                rules: rules.clone(),
                offset: *offset,
            })
        }
        Event::Errand(StreamEvent::Batch(batch)) => {
            let (bookmark, reached) = (batch.bookmark.clone(), batch.reached.clone());
            let caught_up = batch.caught_up.clone();
            Some(StreamEvent::Batch(
                Batch { work: None, bookmark, reached, caught_up, ..**batch }.into(),
            ))
        }
        _ => None,
    }
}
