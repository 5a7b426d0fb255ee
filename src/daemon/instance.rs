//! What a process has whether or not it leads: its ports, metrics, rules, verdict and signals.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::Interval;
use tracing::{error, info, warn};

use super::admission::Faults;
use super::leader::Leader;
use super::reload::Reloader;
use super::{Error, monitor, servers};
use crate::base::time::{Time, every};
use crate::config::Config;
use crate::engine::{Mode, Tasks};
use crate::health::status::{Role, RuleStatus, Status};
use crate::health::{Turn, Verdict, assess};
use crate::model::problem::{Dismissals, Kind, Level, Problem};
use crate::rules::Rules;
use crate::store::{Route, Store};
use crate::telemetry::Metrics;
use crate::telemetry::http::Question;

/// So that a problem has its true start, and its line in the log, though nobody asks.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

pub struct Instance {
    pub config: Arc<Config>,
    pub mode: Mode,
    pub metrics: Arc<Metrics>,
    pub rules: watch::Receiver<Rules>,
    /// It stays so through outages and changes of role, since readers still need the store.
    pub is_ready: bool,
    /// What keeps it from being ready as a standby.
    pub faults: Faults,
    reload_error: watch::Receiver<Option<(String, Time)>>,
    verdict: Verdict,
    dismissals: watch::Receiver<Dismissals>,
    reviews: Interval,
    route: watch::Sender<Route>,
    questions: mpsc::Receiver<Question>,
    tasks: Tasks<std::convert::Infallible>,
    stops: [Signal; 2],
}

pub enum Event {
    Question(Question),
    /// It is time to call `review`.
    Review,
    Stop(Result<(), Error>),
}

impl Instance {
    pub fn start(config: Config, mode: Mode) -> Result<Self, Error> {
        let stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let (metrics, config) = (Arc::new(Metrics::new(&config)), Arc::new(config));
        let mut tasks = Tasks::default();

        let reloader = Reloader::new(config.clone(), metrics.clone())?;
        let (rules, reload_error) = (reloader.rules.subscribe(), reloader.error.subscribe());
        tasks.keep("the reloader", reloader.run());

        let (ask, questions) = mpsc::channel(16);
        if let Some(server) = servers::http(&config, mode, ask, metrics.clone())? {
            tasks.keep("HTTP", server);
        }
        let (route, routes) =
            watch::channel(Route { store: Store::new(config.store.memory), leader: None });
        if mode == Mode::Real {
            tasks.keep("the store", servers::store(&config, routes)?);
        }
        let (dismiss, dismissals) = watch::channel(Dismissals::default());
        tasks.keep("the dismissals' reader", monitor::dismissals(&config, dismiss));
        let mut reviews = every(REVIEW_EVERY);
        reviews.reset();
        let is_ready = false;
        Ok(Self {
            config,
            mode,
            metrics,
            rules,
            is_ready,
            faults: None,
            reload_error,
            verdict: Verdict::default(),
            dismissals,
            reviews,
            route,
            questions,
            tasks,
            stops,
        })
    }

    /// Safe to cancel.
    pub async fn next_event(&mut self) -> Event {
        let [terminate, interrupt] = &mut self.stops;
        tokio::select! {
            Some(question) = self.questions.recv() => Event::Question(question),
            Err(stopped) = self.tasks.next() => Event::Stop(Err(stopped.into())),
            _ = self.reviews.tick() => Event::Review,
            _ = terminate.recv() => Event::Stop(Ok(())),
            _ = interrupt.recv() => Event::Stop(Ok(())),
        }
    }

    /// Ends the store's connections. New ones go to `leader` if there is one, or else to `store`.
    pub fn serve(&self, store: Store, leader: Option<Arc<str>>) {
        self.route.send_replace(Route { store, leader });
    }

    /// As a standby, whose own store is never sure.
    pub fn forward_to(&self, leader: Option<&str>) {
        if self.route.borrow().leader.as_deref() != leader {
            self.serve(Store::new(self.config.store.memory), leader.map(Into::into));
        }
    }

    /// A standby is ready once it knows of a leader, and is fit to take that one's place.
    pub fn admit(&mut self) {
        let is_fit = self.faults.as_ref().is_some_and(Vec::is_empty);
        self.is_ready |= is_fit && self.route.borrow().leader.is_some();
    }

    /// If nobody waits for an answer any more, it is dropped.
    pub fn answer(&mut self, question: Question, leading: Option<&mut Leader>) {
        self.is_ready |= leading.as_ref().is_some_and(|leader| leader.is_ready());
        match question {
            Question::Ready(reply) => drop(reply.send(self.is_ready)),
            Question::Key(key, reply) => {
                let report =
                    OptionFuture::from(leading.map(|it| it.report_on(key, &self.verdict.problems)));
                self.tasks.spawn(async {
                    drop(reply.send(report.await));
                    None
                });
            }
            Question::Status(reply) => {
                let status = self.judge(leading);
                let rules = self.rules.borrow().for_caches().map(|it| RuleStatus::of(it)).collect();
                let Verdict { problems, dismissed, .. } = &self.verdict;
                let (problems, dismissed) = (problems.clone(), dismissed.clone());
                drop(reply.send(Status { rules, problems, dismissed, ..status }));
            }
        }
    }

    pub fn review(&mut self, leading: Option<&mut Leader>) {
        self.judge(leading);
    }

    /// Brings the verdict up to date, and returns the figures behind it.
    fn judge(&mut self, mut leading: Option<&mut Leader>) -> Status {
        let (dismissals, now) = (self.dismissals.borrow(), Time::now());
        let (reload_error, refused_since) = self.reload_error.borrow().clone().unzip();
        if let Some(leader) = &mut leading {
            leader.driver.core.schedule.heed(&dismissals);
            leader.driver.core.schedule.note_refusal(refused_since);
        }
        let status = Status {
            ready: self.is_ready,
            dry_run: self.mode != Mode::Real,
            reload_error,
            ..Status::new(match &leading {
                Some(leader) => Role::Leader(leader.status().into()),
                None => Role::Standby { leader: self.route.borrow().leader.clone() },
            })
        };
        let faults = self.faults.iter().flatten().filter(|_| !self.is_ready && leading.is_none());
        let faults =
            faults.filter_map(|it| Problem::of(&it.clone().of_kind(Kind::StandbyUnfit), now));
        let found = assess(&status, now).into_iter().chain(faults).collect();
        self.verdict.review(found, &dismissals, now).iter().for_each(log);
        if let Some(leader) = leading {
            leader.heed(&self.verdict);
        }
        status
    }
}

fn log(turn: &Turn) {
    let (Turn::Began(problem) | Turn::Ended(problem)) = turn;
    let (Problem { subject, message, fix, .. }, kind) = (problem, problem.kind.label());
    match (turn, problem.kind.level()) {
        (Turn::Began(_), Level::Stale) => error!(kind, subject, fix, "{message}"),
        (Turn::Began(_), Level::Warning) => warn!(kind, subject, fix, "{message}"),
        (Turn::Ended(_), _) => info!(kind, subject, "the problem has ended"),
    }
}
