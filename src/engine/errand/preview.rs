//! Reads the stretch of a replay, and only counts what that would do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::PATIENCE;
use crate::base::time::Time;
use crate::config::Config;
use crate::engine::driver::stream_inputs;
use crate::model::bookmark::Notes;
use crate::model::pattern::RulePatterns;
use crate::model::work::Work;
use crate::rules::Rules;
use crate::source::binlog::{StreamEvent, Stretch};
use crate::state::stored::errands::{Progress, StretchProgress, Tally};

#[derive(Default)]
pub struct Preview {
    pub progress: Progress,
    /// What its scans would look for.
    pub scans: RulePatterns,
    /// By rule, the rows whose further keys only a lookup could tell.
    pub lookups: BTreeMap<Arc<str>, usize>,
}

/// The error says why the stretch cannot be read.
pub async fn preview(
    config: &Config,
    (rules, notes): (Rules, Arc<Notes>),
    since: Duration,
    mut show: impl FnMut(&Progress),
) -> Result<Preview, String> {
    let stretch =
        Stretch::of_last(since, &config.source.endpoint).await.map_err(|it| it.to_string())?;
    let mut preview = Preview::default();
    preview.progress.stretch = Some(StretchProgress::of(&stretch));
    preview.progress.rules =
        rules.iter().map(|rule| (rule.name.clone(), Tally::default())).collect();

    let (has_room, sightings) = (watch::Sender::new(true), watch::Sender::new(None));
    let rules = watch::channel(rules).1;
    let source = stream_inputs(config, rules, sightings.subscribe(), has_room.subscribe());
    let (output, mut events) = mpsc::channel(1);
    let count = async {
        let mut failing_since = None;
        while let Some(event) = events.recv().await {
            match event {
                StreamEvent::Batch(batch) => {
                    batch.work.iter().for_each(|work| preview.add(work));
                    let shown = preview.progress.stretch.iter_mut();
                    shown.for_each(|it| {
                        it.bytes_read = stretch.bytes_before(&batch.reached.position.at)
                    });
                    show(&preview.progress);
                    failing_since = None;
                }
                StreamEvent::Disconnected(why)
                    if Time::now().since(*failing_since.get_or_insert(Time::now())) > PATIENCE =>
                {
                    return Err(why);
                }
                _ => {}
            }
        }
        Ok(())
    };
    let read = async {
        stretch.clone().replay(source, notes, output).await;
        Ok(())
    };
    tokio::try_join!(count, read)?;
    Ok(preview)
}

impl Preview {
    fn add(&mut self, work: &Work) {
        self.progress.count(work);
        work.unknown.iter().for_each(|it| {
            self.progress.note_unknown(&it.rule, (it.reason, it.cause()), it.purged)
        });
        for purge in &work.purges {
            // One row's glob would cost too much memory, and its template's pattern covers it.
            let patterns =
                purge.patterns.iter().map(|it| it.wider.as_deref().unwrap_or(it).clone());
            self.scans.entry(purge.rule.clone()).or_default().extend(patterns);
        }
        for lookup in &work.lookups {
            *self.lookups.entry(lookup.rule.name.clone()).or_default() += lookup.images.len();
        }
    }
}
