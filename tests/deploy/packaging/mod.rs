//! The chart, the other ways to deploy, and installing.

mod admission;
mod compose;
mod groups;
mod install;
mod pod;
mod rolling;
mod systemd;
mod values;

mod rig {
    pub mod chart;
    pub mod cluster;
    pub mod container;
    pub mod node;
    pub mod shop;
    pub mod tools;
}
