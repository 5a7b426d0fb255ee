//! Version 1 of what commands ask the leader to do, and of its answers.
//!
//! Only commands write the requests, and only the leader writes the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Document, MAX_DOCUMENT_BYTES, Unreadable, version_of};
use crate::base::time::Time;

const VERSION: u32 = 1;

/// Oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Requests {
    pub requests: Vec<Request>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    /// It is drawn at random.
    pub id: u64,
    pub asked: Time,
    /// Each rule's settings as JSON, since the command's file may be newer than the leader's.
    pub rules: Vec<Arc<str>>,
    /// The place of each of those rules' caches, by its name.
    pub caches: BTreeMap<String, String>,
    /// How far back to replay, from when it was asked. With neither this nor `stale`, it purges.
    #[serde(with = "humantime_serde")]
    pub since: Option<Duration>,
    /// The only keys to delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<StaleName>,
    /// The command has done it, and the leader need only know.
    pub is_done: bool,
}

/// A key, or a field of one, that an audit has found stale.
#[derive(Clone, Serialize, Deserialize)]
pub struct StaleName {
    pub cache: String,
    pub rule: Arc<str>,
    /// In hex, and without the cache's prefix.
    pub key: String,
    pub field: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    /// It changes every second while a command waits, which shows that the leader is still there.
    pub written: Time,
    /// By the request's id.
    pub answers: BTreeMap<u64, Progress>,
}

/// How an errand has gone so far.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub stretch: Option<StretchProgress>,
    pub owed_keys: usize,
    pub owed_purges: usize,
    /// A replica that the gate is waiting for, and those that it has stopped waiting for.
    pub waiting_for: Option<String>,
    pub left_out: BTreeSet<String>,
    pub rules: BTreeMap<Arc<str>, Tally>,
    /// By the cache's name.
    pub scans: BTreeMap<String, ScanProgress>,
    pub end: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Done,
    Failed(String),
    /// The leader cannot take it, for this reason, so the command must do it.
    Declined(String),
}

/// The part of the binlog that a replay reads.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StretchProgress {
    pub file: Arc<str>,
    pub offset: u64,
    /// How far back the log goes, if that is less than was asked for.
    pub only_seconds: Option<u64>,
    pub bytes: u64,
    pub bytes_read: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub changes: u64,
    pub keys: usize,
    /// Why some keys could not be known, where a purge has taken them and where none has.
    pub purged_for: BTreeSet<String>,
    pub left_for: BTreeSet<String>,
    /// The same in words, with the tables and the statements.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScanProgress {
    /// From 0 to 1.
    pub done: f64,
    pub matched: u64,
    /// The first few keys that it matched. Only a command shows them, since they hold rows' values.
    pub examples: Vec<String>,
    pub removed: u64,
    pub end: Option<End>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<Body> {
    version: u32,
    body: Body,
}

fn encode(body: &impl Serialize) -> String {
    serde_json::to_string(&Envelope { version: VERSION, body })
        .expect("every field has a JSON form")
        + "\n"
}

fn decode<Body: DeserializeOwned>(bytes: &[u8]) -> Result<Body, Unreadable> {
    version_of(bytes, VERSION, MAX_DOCUMENT_BYTES)?;
    Ok(serde_json::from_slice::<Envelope<Body>>(bytes)?.body)
}

impl Document for Requests {
    const NAME: &str = "requests";

    fn encode(&self) -> String {
        encode(self)
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        decode(bytes)
    }
}

impl Document for Answers {
    const NAME: &str = "answers";

    fn encode(&self) -> String {
        encode(self)
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        decode(bytes)
    }
}
