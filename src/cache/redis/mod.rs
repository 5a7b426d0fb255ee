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
mod unlink;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Value};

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
type Reply<'a> = Result<(Value, &'a Arc<Node>), Error>;

/// The requests for each server, by the server's place in memory.
#[derive(Default)]
struct Routes(BTreeMap<usize, (Arc<Node>, Vec<Routed>)>);

/// A request's index, and whether it goes to its server by ASK.
type Routed = (usize, bool);

impl Routes {
    fn add(&mut self, node: &Arc<Node>, index: usize, is_asked: bool) {
        let route = self.0.entry(Arc::as_ptr(node).addr());
        route.or_insert_with(|| (node.clone(), Vec::new())).1.push((index, is_asked));
    }
}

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
        let mut answers = vec![Err(Error::Timeout); requests.len()];
        let slots = requests.iter().map(|request| (request.slot, request.is_portable)).collect();
        let hear = |index: usize, reply: Reply<'_>| {
            answers[index] = reply.map(|(value, node)| (value, node.clone()));
        };
        self.exchange(slots, |index| requests[index].command.clone(), hear, patience).await;
        answers
    }

    /// The same for requests that are known by their index. `slots` has each one's slot, and whether it
    /// is portable. Its `command` is made whenever it must be sent, and its reply is heard once.
    async fn exchange(
        &self,
        slots: Vec<(u16, bool)>,
        mut command: impl FnMut(usize) -> Cmd,
        mut hear: impl FnMut(usize, Reply<'_>),
        patience: Patience,
    ) {
        let map = match self.map().await {
            Ok(map) => map,
            Err(error) => {
                return (0..slots.len()).for_each(|index| hear(index, Err(error.clone())));
            }
        };
        let unserved = || Error::refused("no master has settled on the key's slot");
        let mut routes = Routes::default();
        for (index, (slot, is_portable)) in slots.into_iter().enumerate() {
            match map.master(slot, is_portable) {
                Some(node) => routes.add(node, index, false),
                None => hear(index, Err(unserved())),
            }
        }
        for _ in 0..=MAX_REDIRECTS {
            let mut sends = Vec::new();
            for (node, requests) in std::mem::take(&mut routes).0.into_values() {
                let mut pipeline = Pipeline::with_capacity(requests.len());
                for &(index, is_asked) in &requests {
                    if is_asked {
                        pipeline.cmd("ASKING").ignore();
                    }
                    pipeline.add_command(command(index));
                }
                sends.push(async move { (node.send(&pipeline, patience).await, node, requests) });
            }
            for (replies, node, requests) in join_all(sends).await {
                let mut replies = replies.map(Vec::into_iter);
                for (index, is_asked) in requests {
                    let reply = match &mut replies {
                        Ok(replies) => replies.nth(usize::from(is_asked)).ok_or(Error::Timeout),
                        Err(error) => Err(error.clone()),
                    };
                    match reply.as_ref().ok().and_then(|reply| self.redirect(reply, &node)) {
                        Some((to, is_ask)) => routes.add(&to, index, is_ask),
                        None => hear(index, reply.and_then(node::checked).map(|it| (it, &node))),
                    }
                }
            }
        }
        for (index, _) in routes.0.into_values().flat_map(|(_, requests)| requests) {
            hear(index, Err(unserved()));
        }
    }

    /// Where a reply sends its request, and whether that is for this once.
    fn redirect(&self, reply: &Value, from: &Node) -> Option<(Arc<Node>, bool)> {
        let redirect = Redirect::of(reply, &from.endpoint.address).filter(|_| self.is_cluster())?;
        Some((self.node(redirect.to), redirect.is_asking))
    }
}
