//! Why the source has not answered. This is the one place that reads the text of its errors.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The network failed, or the server is away. Trying again may help.
    #[error("{0}")]
    Unreachable(String),
    #[error("{message} (error {code})")]
    Refused { code: u16, message: String },
    /// Only a change of settings, here or on the server, will help.
    #[error("{0}")]
    Unusable(String),
    /// The same, where the settings are those of TLS.
    #[error("{0}")]
    Tls(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) | Self::Unusable(_) | Self::Tls(_) => None,
        }
    }

    /// The account lacks a privilege.
    pub fn is_denied(&self) -> bool {
        matches!(self.code(), Some(1044 | 1142 | 1143 | 1227))
    }

    /// A schema, a table or a column is not there. A missing table may also be reported as denied.
    pub fn lacks_a_name(&self) -> bool {
        matches!(self.code(), Some(1049 | 1054 | 1142 | 1146))
    }

    /// Another session has held a lock for too long.
    pub fn is_lock_timeout(&self) -> bool {
        self.code() == Some(1205)
    }

    /// The server is going away or is not ready, so the statement itself may be fine.
    pub fn is_away(&self) -> bool {
        // A node that is not ready, a shutdown, two kinds of kill, and an idle connection's end.
        matches!(self.code(), None | Some(1047 | 1053 | 1317 | 1927 | 4031))
    }

    /// Waiting will not cure this.
    pub fn needs_operator(&self) -> bool {
        // MySQL answers for an unknown account as if it had some plugin, which may not be loaded: 1524.
        // The last two are for a locked account.
        matches!(self, Self::Unusable(_) | Self::Tls(_))
            || self.is_denied()
            || matches!(self.code(), Some(1045 | 1130 | 1524 | 1698 | 3159 | 3118 | 4151))
    }

    /// Another reader of the binlog has our server id.
    pub fn is_duplicate_id(&self) -> bool {
        match self {
            // MySQL reports this with the same number as a missing binlog.
            Self::Refused { code: 1236, message } => message.contains("same server_uuid/server_id"),
            other => other.code() == Some(4052),
        }
    }

    /// The server cannot send the part of the binlog that was asked for.
    pub fn is_log_unreadable(&self) -> bool {
        self.code() == Some(1236) && !self.is_duplicate_id()
    }

    pub fn unexpected(what: &str) -> Self {
        Self::Unreachable(format!("the server sent an unexpected {what}"))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref::<tokio_rustls::rustls::Error>())
        {
            Some(cause) => Self::Tls(format!("TLS failed: {cause}")),
            None => Self::Unreachable(error.to_string()),
        }
    }
}
