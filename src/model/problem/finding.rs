//! The result of one test of a server or a rule, with the value found and the fix.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::{Kind, on_sources};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub subject: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The named sources on which `binsweep check` has found it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Arc<str>>,
    /// Changes would be missed, or a rule could never give a key.
    #[serde(skip)]
    pub stops_first_start: bool,
    /// The problem that a running daemon reports for it. Mere advice has none.
    #[serde(skip)]
    pub kind: Option<Kind>,
}

impl Finding {
    pub fn ok(subject: impl fmt::Display, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Ok,
            subject: subject.to_string(),
            message: message.into(),
            fix: None,
            sources: Vec::new(),
            stops_first_start: false,
            kind: None,
        }
    }

    pub fn warning(
        subject: impl fmt::Display,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { severity: Severity::Warning, fix: Some(fix.into()), ..Self::ok(subject, message) }
    }

    pub fn error(
        subject: impl fmt::Display,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { severity: Severity::Error, ..Self::warning(subject, message, fix) }
    }

    pub fn fatal(
        subject: impl fmt::Display,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { stops_first_start: true, ..Self::error(subject, message, fix) }
    }

    /// Makes it a part of a running daemon's verdict.
    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        write!(f, "{severity:8} {}{}: {}", self.subject, on_sources(&self.sources), self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n{:8} fix: {fix}", ""))
    }
}
