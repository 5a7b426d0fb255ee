//! The long-running process: its ports, its leadership, its reloads and its verdict.
//!
//! All of it shares one thread, which spares a change every hop between threads. The store and the
//! audit each have their own, so that they cannot delay a delete. A task that dies ends the process.

mod admission;
mod auditing;
mod checkpoints;
mod errands;
mod explain;
mod instance;
mod leader;
mod monitor;
mod notices;
mod preflight;
mod reload;
mod servers;
mod standby;
mod status;

use std::net::SocketAddr;

use tracing::{info, warn};

use self::checkpoints::Checkpoints;
use self::instance::{Event, Instance};
use self::leader::Leader;
use self::standby::Standby;
use crate::config::Config;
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

/// Runs until SIGTERM or SIGINT. Work that is not settled by then is read from the binlog again.
pub async fn run(config: Config, mode: Mode) -> Result<(), Error> {
    match config.state.table.clone().filter(|_| mode == Mode::Real) {
        None => {
            let checkpoints = Checkpoints::open(&config.state, mode).await?;
            lead(&mut Instance::start(config, mode)?, checkpoints).await?
        }
        Some(table) => {
            let mut standby = Standby::new(table, &config.state.file)?;
            let mut instance = Instance::start(config, mode)?;
            while let Some(checkpoints) = standby.wait_to_lead(&mut instance).await? {
                match lead(&mut instance, checkpoints).await {
                    Err(Error::State(deposed @ state::Error::Deposed)) => warn!("{deposed}"),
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

/// Reads the binlog until the process is told to stop, or until another instance leads.
async fn lead(instance: &mut Instance, checkpoints: Checkpoints) -> Result<(), Error> {
    let mut leader = Leader::start(instance, checkpoints);
    instance.serve(leader.driver.core.store.clone(), None);
    let result = loop {
        tokio::select! {
            result = leader.turn() => if result.is_err() { break result },
            event = instance.next_event() => match event {
                Event::Question(question) => instance.answer(question, Some(&mut leader)),
                Event::Review => instance.review(Some(&mut leader)),
                Event::Stop(result) => break result,
            },
        }
    };
    instance.is_ready |= leader.is_ready();
    let is_deposed = matches!(result, Err(Error::State(state::Error::Deposed)));
    result.and(leader.stop(is_deposed).await)
}
