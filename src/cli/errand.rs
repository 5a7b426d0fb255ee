//! Hands the work of `purge`, `replay` or `audit --repair` to the leader, or does it here if there is none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};

use super::{Failure, label};
use crate::base::time::every;
use crate::config::Config;
use crate::engine::errand::{self, Job, Task};
use crate::engine::{Commons, one_off};
use crate::rules::Rules;
use crate::state::stored::errands::{Answers, End, Progress, Request, Requests};
use crate::state::{self, Sidecar};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A leader answers every second. One that has not for this long, and for a takeover, is gone.
const SILENCE: Duration = Duration::from_secs(5);

/// `show` is called as it goes. The error says why the work is not complete.
pub(super) async fn run(
    (config, commons): (&Arc<Config>, &Commons),
    rules: Rules,
    task: Task,
    mut show: impl FnMut(&Progress),
) -> Result<Result<Progress, String>, Failure> {
    let (request, mut desk) = (errand::request(config, &rules, task), Desk::new(config));
    let mut answer = None;
    if state::has_leader(&config.state).await.unwrap_or(false) {
        let declined = |why| Progress { end: Some(End::Declined(why)), ..Progress::default() };
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let answered = tokio::select! {
            answered = desk.hand_over(&request, &mut show) => Some(answered),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        };
        let Some(answered) = answered else {
            desk.leave(&request, None).await?;
            return Ok(Err("it was interrupted".into()));
        };
        // The signals now have handlers, which must not make what follows deaf to them.
        tokio::spawn(async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            std::process::exit(1)
        });
        match answered.unwrap_or_else(|error| declined(error.to_string())) {
            Progress { end: Some(End::Declined(why)), .. } => eprintln!(
                "warning: {}the leader does not take the work, so it is done here and no key is marked: {why}",
                label(config)
            ),
            progress => answer = Some(progress),
        }
    }
    let (progress, note) = match answer {
        Some(progress) => (progress, None),
        None => {
            let progress = match Job::of(&request, config).await {
                Ok(job) => one_off::run(commons, config.clone(), rules, job, show).await?,
                Err(end) => Progress { end: Some(end), ..Progress::default() },
            };
            // With no checkpoint, no daemon will know of the cache as it was before.
            let is_of_note = progress.end == Some(End::Done)
                && request.stale.is_empty()
                && state::read(&config.state).await.is_ok_and(|saved| saved.is_some());
            (
                progress,
                is_of_note.then(|| Request {
                    id: fastrand::u64(..),
                    is_done: true,
                    ..request.clone()
                }),
            )
        }
    };
    if let Err(error) = desk.leave(&request, note).await {
        eprintln!(
            "warning: the daemon may not know to repeat this work if a cache is restored: {error}"
        );
    }
    Ok(match &progress.end {
        Some(End::Failed(why) | End::Declined(why)) => Err(why.clone()),
        Some(End::Done) | None => Ok(progress),
    })
}

struct Desk {
    requests: Sidecar<Requests>,
    answers: Sidecar<Answers>,
    patience: Duration,
    has_asked: bool,
}

impl Desk {
    fn new(config: &Config) -> Self {
        let term = config.state.table.as_ref().map_or(Duration::ZERO, |table| table.term);
        let (requests, answers) = (Sidecar::new(&config.state), Sidecar::new(&config.state));
        Self { requests, answers, patience: SILENCE + term, has_asked: false }
    }

    async fn hand_over(
        &mut self,
        request: &Request,
        show: &mut impl FnMut(&Progress),
    ) -> Result<Progress, state::Error> {
        self.change(request, Some(request)).await?;
        self.has_asked = true;
        let (mut looks, mut last) = (every(LOOK_EVERY), (None, Instant::now()));
        while last.1.elapsed() < self.patience {
            looks.tick().await;
            // The state's server may be failing over, which the leader outlasts too.
            let Ok(Answers { written, mut answers }) = self.answers.read().await else { continue };
            let Some(progress) = answers.remove(&request.id) else { continue };
            if progress.end.is_some() {
                return Ok(progress);
            } else if last.0 != Some(written) {
                last = (Some(written), Instant::now());
            }
            show(&progress);
        }
        Ok(Progress {
            end: Some(End::Declined("it does not answer".into())),
            ..Progress::default()
        })
    }

    /// Takes `old` off the list and puts `new` on it. It also clears away what nobody has come for.
    async fn change(&mut self, old: &Request, new: Option<&Request>) -> Result<(), state::Error> {
        const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
        let Answers { answers, .. } = self.answers.read().await?;
        let is_over = |it: &Request| {
            let has_ended = answers.get(&it.id).is_some_and(|answer| answer.end.is_some());
            it.id == old.id || (has_ended && (it.is_done || it.asked + KEPT_FOR < old.asked))
        };
        let change = |Requests { requests }: &mut Requests| {
            requests.retain(|request| !is_over(request));
            requests.extend(new.cloned());
        };
        self.requests.change(change).await
    }

    async fn leave(mut self, request: &Request, note: Option<Request>) -> Result<(), state::Error> {
        let is_changed = self.has_asked || note.is_some();
        let result = if is_changed { self.change(request, note.as_ref()).await } else { Ok(()) };
        tokio::join!(self.requests.close(), self.answers.close());
        result
    }
}
