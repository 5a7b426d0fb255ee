//! What a process has whether or not it leads: its ports, metrics, rules, verdict and signals.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::Interval;
use tracing::{Span, error, info, warn};

use super::admission::Faults;
use super::contender::Contender;
use super::leader::Leader;
use super::reload::{FilterNames, Reloaded, Reloader};
use super::{Error, monitor, servers};
use crate::audit::Sources;
use crate::base::time::{Time, every};
use crate::config::{Config, Deployment};
use crate::engine::{Mode, Tasks};
use crate::health::status::{Role, RuleStatus, Status};
use crate::health::{Turn, Verdict, assess};
use crate::model::problem::{Dismissals, Kind, Level, Problem, on_sources};
use crate::rules::Rules;
use crate::store::{Route, Store};
use crate::telemetry::Metrics;
use crate::telemetry::http::Question;

/// So that a problem has its true start, and its line in the log, though nobody asks.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

pub struct Instance {
    pub deployment: Arc<Deployment>,
    pub mode: Mode,
    /// Those that it follows while it leads.
    pub sources: Vec<Source>,
    /// The same, as the audit sees them.
    pub audited: watch::Receiver<Sources>,
    pub filters: watch::Receiver<FilterNames>,
    /// It stays so through outages and changes of role, since readers still need the store.
    pub is_ready: bool,
    /// What keeps it from being ready as a standby.
    pub faults: Faults,
    verdict: Verdict,
    dismissals: watch::Receiver<Dismissals>,
    reviews: Interval,
    route: watch::Sender<Route>,
    questions: mpsc::Receiver<Question>,
    tasks: Tasks<std::convert::Infallible>,
    stops: [Signal; 2],
}

/// What a process keeps for one source, from one time as leader to the next.
#[derive(Clone)]
pub struct Source {
    pub config: Arc<Config>,
    pub metrics: Arc<Metrics>,
    pub rules: watch::Receiver<Rules>,
    /// Why the file's rules are not the ones that are running, and since when.
    pub reload_error: watch::Receiver<Option<(String, Time)>>,
    /// A named source's row in the state table.
    pub row: Option<Arc<tokio::sync::Mutex<Contender>>>,
    /// It puts a named source's name in the log.
    pub span: Span,
}

pub enum Event {
    Question(Question),
    /// It is time to call `review`.
    Review,
    Stop(Result<(), Error>),
}

impl Instance {
    pub fn start(deployment: Deployment, mode: Mode) -> Result<Self, Error> {
        let stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let (deployment, mut tasks) = (Arc::new(deployment), Tasks::default());
        let (route, routes) =
            watch::channel(Route { store: idle_store(&deployment), leader: None });

        let metrics = Metrics::of_each(deployment.followed().map(Arc::as_ref));
        let reloader = Reloader::new(deployment.clone(), metrics, routes.clone())?;
        let sources = reloader.sources.iter().map(|it| Source::new(it, mode));
        let sources = sources.collect::<Result<Vec<_>, _>>()?;
        let (audited, filters) = (reloader.audited.subscribe(), reloader.filters.subscribe());
        tasks.keep("the reloader", reloader.run());

        let (ask, questions) = mpsc::channel(16);
        if let Some(server) = servers::http(&deployment, mode, ask, sources[0].metrics.clone())? {
            tasks.keep("HTTP", server);
        }
        if mode == Mode::Real {
            tasks.keep("the store", servers::store(&deployment, routes)?);
        }
        let (dismiss, dismissals) = watch::channel(Dismissals::default());
        tasks.keep("the dismissals' reader", monitor::dismissals(&deployment.state, dismiss));
        let mut reviews = every(REVIEW_EVERY);
        reviews.reset();
        let is_ready = false;
        Ok(Self {
            deployment,
            mode,
            sources,
            audited,
            filters,
            is_ready,
            faults: None,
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
            self.serve(idle_store(&self.deployment), leader.map(Into::into));
        }
    }

    /// A standby is ready once it knows of a leader, and is fit to take that one's place.
    pub fn admit(&mut self) {
        let is_fit = self.faults.as_ref().is_some_and(Vec::is_empty);
        self.is_ready |= is_fit && self.route.borrow().leader.is_some();
    }

    /// If nobody waits for an answer any more, it is dropped.
    pub async fn answer(&mut self, question: Question, leading: Option<&Leader>) {
        self.note_readiness(leading).await;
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
                let status = self.judge(leading).await;
                let rules =
                    RuleStatus::of_all(self.sources.iter().map(|it| it.rules.borrow().clone()));
                let Verdict { problems, dismissed, .. } = &self.verdict;
                let (problems, dismissed) = (problems.clone(), dismissed.clone());
                drop(reply.send(Status { rules, problems, dismissed, ..status }));
            }
        }
    }

    pub async fn review(&mut self, leading: Option<&Leader>) {
        self.note_readiness(leading).await;
        self.judge(leading).await;
    }

    async fn note_readiness(&mut self, leading: Option<&Leader>) {
        self.is_ready |= OptionFuture::from(leading.map(Leader::is_ready)).await == Some(true);
    }

    /// Each reason once, with the sources that it holds for unless those are all.
    fn reload_error(&self) -> Option<String> {
        let mut reasons = BTreeMap::<String, Vec<_>>::new();
        for Source { config, reload_error, .. } in &self.sources {
            if let Some((reason, _)) = reload_error.borrow().clone() {
                reasons.entry(reason).or_default().extend(config.name.clone());
            }
        }
        let describe = |(reason, names): (String, Vec<_>)| match names.len() {
            count if count == 0 || count == self.sources.len() => reason,
            _ => format!("on{}: {reason}", on_sources(&names)),
        };
        reasons.into_iter().map(describe).reduce(|all, one| all + "\n" + &one)
    }

    /// Brings the verdict up to date, and returns the figures behind it.
    async fn judge(&mut self, leading: Option<&Leader>) -> Status {
        let dismissals = self.dismissals.borrow().clone();
        let role = match leading {
            Some(leader) => Role::Leader(leader.status(&dismissals).await.into()),
            None => Role::Standby { leader: self.route.borrow().leader.clone() },
        };
        let status = Status {
            ready: self.is_ready,
            dry_run: self.mode != Mode::Real,
            reload_error: self.reload_error(),
            ..Status::new(role)
        };
        let now = Time::now();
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

impl Source {
    fn new(
        Reloaded { config, metrics, rules, error, span, .. }: &Reloaded,
        mode: Mode,
    ) -> Result<Self, Error> {
        let table =
            config.state.table.clone().filter(|_| config.name.is_some() && mode == Mode::Real);
        let row = table.map(|table| Contender::new(table, Some(&config.state.file))).transpose()?;
        Ok(Self {
            config: config.clone(),
            metrics: metrics.clone(),
            rules: rules.subscribe(),
            reload_error: error.subscribe(),
            row: row.map(|row| Arc::new(row.into())),
            span: span.clone(),
        })
    }
}

/// One that no source feeds, and that is therefore never sure.
pub fn idle_store(deployment: &Deployment) -> Store {
    Store::shared_by(deployment.followed().count(), deployment.store.memory)
}

fn log(turn: &Turn) {
    let (Turn::Began(problem) | Turn::Ended(problem)) = turn;
    let (Problem { subject, message, fix, .. }, kind) = (problem, problem.kind.label());
    let sources = (!problem.sources.is_empty()).then(|| problem.sources.join(","));
    match (turn, problem.kind.level()) {
        (Turn::Began(_), Level::Stale) => error!(kind, subject, sources, fix, "{message}"),
        (Turn::Began(_), Level::Warning) => warn!(kind, subject, sources, fix, "{message}"),
        (Turn::Ended(_), _) => info!(kind, subject, "the problem has ended"),
    }
}
