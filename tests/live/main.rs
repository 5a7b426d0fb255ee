//! The real binary on real servers.
//!
//! What is under `source` depends on the MySQL version, and `scripts/test --all` runs it on each.

mod actions;
mod audit;
mod bounds;
mod caches;
mod claims;
mod commands;
mod django;
mod fairness;
mod faults;
mod instances;
mod migrations;
mod operating;
mod parking;
mod purging;
mod reading;
mod reloading;
mod rig;
mod rollouts;
mod source;
mod sources;
#[path = "../support/mod.rs"]
mod support;
mod verdict;
