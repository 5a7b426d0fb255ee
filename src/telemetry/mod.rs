//! Every metric, the logs and the HTTP endpoints. None of them carries a key, a row's value or a
//! password.

mod gauges;
pub mod http;
mod key;
mod lag;
pub mod logs;
mod metrics;
mod page;

pub use self::key::{KeyInCache, KeyReport, Maker, PastAction, ProblemInBrief, RecentActions};
pub use self::metrics::Metrics;
