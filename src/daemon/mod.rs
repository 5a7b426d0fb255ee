//! The long-running process: its ports, its leadership, its reloads and its verdict.
//!
//! The main thread has the `instance`, and while that leads, the `leader` and a `seat` for each source.
//! A seat gets hold of its source's checkpoint, and runs a `sweeper` on a thread of its own. A change
//! goes from the binlog to the cache on that one thread, and no source waits for another. The store and
//! the audit have a thread each too. A task that dies ends the process.

mod admission;
mod auditing;
mod checkpoints;
mod contender;
mod errands;
mod explain;
mod instance;
mod leader;
mod monitor;
mod notices;
mod preflight;
mod reload;
mod seat;
mod servers;
mod standby;
mod status;
mod sweeper;

use std::net::SocketAddr;

use tracing::{info, warn};

use self::checkpoints::Checkpoints;
use self::contender::Contender;
use self::instance::{Event, Instance};
use self::leader::Leader;
use crate::config::Deployment;
use crate::engine::{Mode, Stopped};
use crate::state;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}\n  fix: {fix}", fix = .0.fix())]
    State(#[from] state::Error),
    #[error(
        "cannot listen on {address}: {cause}\n  fix: end what is using it, or change {setting}"
    )]
    Listen { setting: &'static str, address: SocketAddr, cause: std::io::Error },
    #[error("binsweep cannot start:\n{0}")]
    Preflight(String),
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    fn is_deposed(&self) -> bool {
        matches!(self, Self::State(state::Error::Deposed))
    }
}

/// Runs until SIGTERM or SIGINT. Work that is not settled by then is read from the binlog again.
pub async fn run(deployment: Deployment, mode: Mode) -> Result<(), Error> {
    // With `[source]`, the leadership and the checkpoint are in one place.
    let has_checkpoint = !deployment.has_named_sources();
    let state = deployment.state.of_group(deployment.group.as_deref());
    match state.table.clone().filter(|_| mode == Mode::Real) {
        None => {
            let held = match has_checkpoint {
                true => Checkpoints::open(&state, mode).await?,
                false => Checkpoints::lock(&state, mode)?,
            };
            lead(&mut Instance::start(deployment, mode)?, held).await?
        }
        Some(table) => {
            let address = table.advertise.clone();
            let mut row = Contender::new(table, has_checkpoint.then_some(&state.file))?;
            deployment.require_no_stray_file()?;
            row.brings_a_file = deployment.followed().any(|it| it.state.file.exists());
            let mut instance = Instance::start(deployment, mode)?;
            while let Some(held) = standby::wait_to_lead(&mut instance, &mut row, &address).await? {
                match lead(&mut instance, held).await {
                    Err(error) if error.is_deposed() => warn!("{}", state::Error::Deposed),
                    result => {
                        result?;
                        break;
                    }
                }
            }
        }
    }
    info!("stopped");
    Ok(())
}

/// Follows the sources until the process is told to stop, or until another instance leads.
async fn lead(instance: &mut Instance, held: Checkpoints) -> Result<(), Error> {
    let mut leader = Leader::start(instance, held);
    instance.serve(leader.store.clone(), None);
    let result = loop {
        tokio::select! {
            error = leader.failure() => break Err(error),
            event = instance.next_event() => match event {
                Event::Question(question) => instance.answer(question, Some(&leader)).await,
                Event::Review => instance.review(Some(&leader)).await,
                Event::Stop(result) => break result,
            },
        }
    };
    result.and(leader.stop().await)
}
