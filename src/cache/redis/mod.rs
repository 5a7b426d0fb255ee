//! Redis and Valkey: standalone, behind Sentinel, or as a cluster.
//!
//! Commands are routed here rather than by the client library, whose cluster pipelines fail as a
//! whole and wait for the slowest shard. Each command gets an answer of its own.

mod actions;
mod discovery;
mod identity;
mod node;
mod scan;
mod stamps;
mod trials;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::{Cmd, Value};

use self::discovery::Map;
pub use self::node::Node;
pub(super) use self::stamps::is_stamp_key;
pub use self::stamps::{StampFormat, Stamping};
use super::Error;
use super::health::Patience;
use crate::cache::CacheSettings;
use crate::net::cluster::{MAX_REDIRECTS, Redirect, slot};
use crate::net::endpoint::Endpoint;
use crate::net::sentinel::Vote;
use crate::net::url::{Address, Topology};

pub struct Redis {
    settings: CacheSettings,
    /// The URL's cluster nodes or Sentinels, which are asked where the keys are.
    seeds: Vec<Arc<Node>>,
    /// By address: the servers that hold keys.
    nodes: Mutex<BTreeMap<String, Arc<Node>>>,
    map: Mutex<Option<Arc<Map>>>,
    /// The Sentinel's vote that the map was made from.
    elected: Mutex<Option<Vote>>,
    /// It is a cluster, or a single endpoint that has turned out to stand in front of one.
    has_slots: AtomicBool,
    /// The keys that stamps were last looked for under.
    stamp_keys: Mutex<Vec<String>>,
    /// It has refused to leave the keys' last use alone, as Redis before 7.2 does.
    always_touches: AtomicBool,
}

struct Request {
    slot: u16,
    /// Another master will do, if the slot's own is failing.
    is_portable: bool,
    command: Cmd,
}

/// With the server that gave it.
type Answer = Result<(Value, Arc<Node>), Error>;

impl Redis {
    pub fn new(settings: CacheSettings) -> Self {
        let seeds = match &settings.topology {
            Topology::Sentinel { .. } => &settings.sentinels,
            _ => &settings.servers,
        };
        let seeds = seeds.iter().map(|seed| Arc::new(Node::new(seed.clone(), 0))).collect();
        Self {
            has_slots: matches!(settings.topology, Topology::Cluster).into(),
            stamp_keys: Mutex::default(),
            always_touches: AtomicBool::default(),
            settings,
            seeds,
            nodes: Mutex::default(),
            map: Mutex::default(),
            elected: Mutex::default(),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.settings.topology, Topology::Cluster)
    }

    fn node(&self, address: Address) -> Arc<Node> {
        let endpoint: Endpoint = self.settings.servers[0].at(address);
        let mut nodes = self.nodes.lock();
        let node = nodes.entry(endpoint.to_string());
        node.or_insert_with(|| Arc::new(Node::new(endpoint, self.settings.database))).clone()
    }

    /// A command whose first argument is a whole key.
    fn request(&self, name: &str, key: &[u8]) -> Request {
        let mut command = redis::cmd(name);
        command.arg(key);
        Request { slot: if self.is_cluster() { slot(key) } else { 0 }, is_portable: false, command }
    }

    /// Sends one pipeline to each master at once. Requests for one key keep their order.
    async fn run(&self, requests: &[Request], patience: Patience) -> Vec<Answer> {
        let map = match self.map().await {
            Ok(map) => map,
            Err(error) => return vec![Err(error); requests.len()],
        };
        let unserved = Error::refused("no master has settled on the key's slot");
        let mut answers: Vec<Option<Answer>> = vec![None; requests.len()];
        // Each request's index and server, and whether it goes there by ASK.
        let owners = requests.iter().map(|request| map.master(request.slot, request.is_portable));
        let mut routes: Vec<_> = owners
            .enumerate()
            .filter_map(|(index, node)| Some((index, node?.clone(), false)))
            .collect();
        for _ in 0..=MAX_REDIRECTS {
            routes.sort_by_key(|(_, node, _)| Arc::as_ptr(node));
            let sends = routes.chunk_by(|a, b| Arc::ptr_eq(&a.1, &b.1)).map(async |routes| {
                let mut pipeline = redis::pipe();
                for &(index, _, is_asked) in routes {
                    if is_asked {
                        pipeline.cmd("ASKING").ignore();
                    }
                    pipeline.add_command(requests[index].command.clone());
                }
                (routes, routes[0].1.send(&pipeline, patience).await)
            });
            let mut redirected = Vec::new();
            for (routes, replies) in join_all(sends.collect::<Vec<_>>()).await {
                let mut replies = replies.map(Vec::into_iter);
                for (index, node, is_asked) in routes {
                    let reply = match &mut replies {
                        Ok(replies) => replies.nth(usize::from(*is_asked)).ok_or(Error::Timeout),
                        Err(error) => Err(error.clone()),
                    };
                    match reply.as_ref().ok().and_then(|reply| self.redirect(reply, node)) {
                        Some((to, is_ask)) => redirected.push((*index, to, is_ask)),
                        None => {
                            let reply = reply.and_then(node::checked);
                            answers[*index] = Some(reply.map(|value| (value, node.clone())));
                        }
                    }
                }
            }
            routes = redirected;
        }
        answers.into_iter().map(|answer| answer.unwrap_or_else(|| Err(unserved.clone()))).collect()
    }

    /// Where a reply sends its request, and whether that is for this once.
    fn redirect(&self, reply: &Value, from: &Node) -> Option<(Arc<Node>, bool)> {
        let redirect = Redirect::of(reply, &from.endpoint.address).filter(|_| self.is_cluster())?;
        Some((self.node(redirect.to), redirect.is_asking))
    }
}
