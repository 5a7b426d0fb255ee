//! Marks, filters and memory, as the daemon and a client see them together.

mod sharing;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::clock::Time;
use super::protocol::{Next, Session};
use super::{Credentials, Store};

/// A connection with no socket, and a clock that moves only when told to.
pub struct Client {
    session: Option<Session>,
    input: Vec<u8>,
    pub now: Time,
    pub longest_output: usize,
}

impl Client {
    pub fn new(store: &Store) -> Self {
        Self::with(store, None)
    }

    pub fn with(store: &Store, credentials: Option<Credentials>) -> Self {
        let session = Some(Session::new(store.clone(), credentials));
        Self { session, input: Vec::new(), now: store.0.clock.now(), longest_output: 0 }
    }

    pub fn send(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.input.extend(bytes);
        let mut replies = Vec::new();
        while let Some(session) = &mut self.session {
            let mut output = Vec::new();
            let (used, next) = session.advance(&self.input, &mut output, self.now);
            self.input.drain(..used);
            self.longest_output = self.longest_output.max(output.len());
            replies.extend(output);
            match next {
                Next::Continue => {}
                Next::Read { at_least } => {
                    assert!(at_least > self.input.len());
                    break;
                }
                Next::Close => {
                    replies.extend(b"<closed>");
                    self.session = None;
                }
            }
        }
        replies
    }

    /// Sends and returns text in which `|` stands for a line end.
    pub fn ask(&mut self, text: &str) -> String {
        let replies = self.send(text.replace('|', "\r\n").as_bytes());
        String::from_utf8(replies).unwrap().replace("\r\n", "|")
    }

    pub fn has(&mut self, key: &str) -> bool {
        self.ask(&format!("get {key}|")).starts_with("VALUE")
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now = self.now.expiry(seconds);
    }

    fn token(&mut self, key: &str) -> u64 {
        self.ask(&format!("mg {key} c|"))["HD c".len()..].trim_end_matches('|').parse().unwrap()
    }

    fn stat(&mut self, name: &str) -> u64 {
        let (stats, start) = (self.ask("stats|"), format!("STAT {name} "));
        stats.split('|').find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    }
}

pub fn sure_store(memory: u64) -> Store {
    let store = Store::new(memory);
    store.set_unsure(false);
    store
}

fn mark(store: &Store, batch: u64, keys: &[impl AsRef<[u8]>]) {
    store.mark(batch, keys.iter().map(|key| (&b""[..], key.as_ref())));
}

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[test]
fn a_new_store_reads_every_key_as_marked_whatever_clients_do() {
    let store = Store::new(1 << 20);
    let mut client = Client::new(&store);
    let token = client.token("mark:a");
    let replies = client.ask(&format!("cas mark:a 0 -1 0 {token}||delete mark:a|flush_all|"));
    assert_eq!(replies, "EXISTS|DELETED|OK|");
    assert!(client.has("mark:a") && !client.has("a"));
    store.set_unsure(false);
    assert!(!client.has("mark:a"));
}

#[test]
fn a_mark_is_named_by_its_whole_key_or_by_the_digest() {
    let store = sure_store(1 << 20);
    let long = "k".repeat(201);
    let keys = [("app:", "user:7"), ("a", " b"), ("", &long)];
    store.mark(1, keys.iter().map(|(prefix, key)| (prefix.as_bytes(), key.as_bytes())));
    let mut client = Client::new(&store);
    assert_eq!(client.ask("get mark:app:user:7 mark:user:7|"), "VALUE mark:app:user:7 0 1|1|END|");
    assert!(
        client.has("mark:sha256:c8687a08aa5d6ed2044328fa6a697ab8e96dc34291e8c2034ae8c38e6fcc6d65")
    );
    assert!(client.has(&format!("mark:{long}")));
}

#[test]
fn only_a_delete_or_an_expiring_cas_removes_the_daemons_mark() {
    let store = sure_store(1 << 20);
    mark(&store, 1, &["a", "b"]);
    let mut client = Client::new(&store);
    let token = client.token("mark:a");
    client.ask(&format!("cas mark:a 0 1 1 {token}|x|set mark:a 0 -1 1|x|touch mark:a -1|"));
    client.ask("gat 1 mark:a|mg mark:a T-1|md mark:a I T-1|ms mark:a 1 T1|x|flush_all|");
    client.ask(&format!("set mark:a 0 0 2000000|{}|", "x".repeat(2_000_000)));
    client.wait(2);
    let token = client.token("mark:a");
    assert_eq!(
        client.ask(&format!("cas mark:a 0 -1 0 {token}||delete mark:b|")),
        "STORED|DELETED|"
    );
    assert!(!client.has("mark:a") && !client.has("mark:b"));
}

#[test]
fn a_cas_cannot_remove_a_mark_newer_than_its_token() {
    let store = sure_store(1 << 20);
    let mut client = Client::new(&store);
    client.ask("set mark:a 0 60 1|x|");
    for batch in 1..3 {
        let token = client.token("mark:a");
        mark(&store, batch, &["a"]);
        assert_eq!(client.ask(&format!("cas mark:a 0 -1 0 {token}||")), "EXISTS|");
    }
}

#[test]
fn a_cas_cannot_remove_a_mark_that_was_touched_since_its_token() {
    let store = sure_store(1 << 20);
    mark(&store, 1, &["a"]);
    let mut client = Client::new(&store);
    for touch in ["touch mark:a 60|", "gat 60 mark:a|", "mg mark:a T60|"] {
        let token = client.token("mark:a");
        client.ask(touch);
        assert_eq!(client.ask(&format!("cas mark:a 0 -1 0 {token}||")), "EXISTS|", "{touch}");
    }
    let shown = client.ask("mg mark:a T60 c|");
    assert_eq!(shown, format!("HD c{}|", client.token("mark:a")));
}

#[test]
fn editing_the_daemons_mark_cannot_make_it_permanent() {
    let store = sure_store(1 << 20);
    mark(&store, 1, &["a"]);
    let mut client = Client::new(&store);
    let replies =
        client.ask("incr mark:a 1|append mark:a 0 0 1|x|md mark:a I|ma mark:a|mg mark:a R9|");
    assert_eq!(replies.matches("CLIENT_ERROR").count(), 4);
    store.clear(1);
    assert!(!client.has("mark:a"));
}

#[test]
fn tokens_keep_rising_through_deletes_and_restarts() {
    let mut tokens = Vec::new();
    for _ in 0..3 {
        let store = sure_store(1 << 20);
        mark(&store, 1, &["a", "b"]);
        let mut client = Client::new(&store);
        tokens.extend([client.token("mark:a"), client.token("mark:b")]);
        for change in ["set a 0 0 1|1|", "incr a 1|", "delete a|add a 0 0 1|1|"] {
            client.ask(change);
            tokens.push(client.token("a"));
        }
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

#[test]
fn the_least_recently_used_items_make_way_for_marks() {
    let store = sure_store(256 << 10);
    let mut client = Client::new(&store);
    for key in numbers(0..2000) {
        client.ask(&format!("set {key} 0 0 1|x|get 0|"));
    }
    let items = client.stat("curr_items");
    mark(&store, 1, &numbers(0..2000));
    assert!(client.stat("curr_items") < items && client.stat("bytes") <= 256 << 10);
    assert!(client.has("0") && client.has("1999") && !client.has("1"));
    assert_eq!((store.marks(), store.is_unsure()), (2000, false));
}

#[test]
fn dropped_batches_leave_the_store_unsure_until_the_newest_is_cleared() {
    let store = sure_store(64 << 10);
    mark(&store, 1, &["a"]);
    mark(&store, 2, &numbers(0..10_000));
    mark(&store, 3, &["b"]);
    store.clear(1);
    assert!(store.is_unsure());
    store.clear(2);
    let mut client = Client::new(&store);
    assert!(!store.is_unsure() && client.has("mark:b") && !client.has("mark:a"));
}

#[test]
fn a_dropped_client_mark_leaves_the_store_unsure_for_its_ttl() {
    let store = sure_store(64 << 10);
    let mut client = Client::new(&store);
    for key in numbers(0..1000) {
        assert_eq!(client.ask(&format!("set mark:{key} 0 10 1|x|")), "STORED|");
    }
    client.wait(9);
    assert!(client.has("mark:other"));
    client.wait(1);
    assert!(!client.has("mark:other"));
    assert_eq!(client.stat("bytes"), 0);
}

#[test]
fn marks_with_no_ttl_are_kept_or_refused_and_leave_no_lasting_doubt() {
    const REFUSED: &str = "SERVER_ERROR out of memory storing object|";
    let store = sure_store(64 << 10);
    let mut client = Client::new(&store);
    let (kept, refused): (Vec<_>, Vec<_>) = numbers(0..1000)
        .into_iter()
        .partition(|key| client.ask(&format!("set mark:{key} 0 0 1|x|")) != REFUSED);
    assert_eq!(kept, numbers(0..72));
    assert_eq!(client.ask("set mark:0 0 10 1|y|"), "STORED|");
    assert_eq!(client.ask("append mark:0 0 0 1|y|"), REFUSED);

    // Filters and the daemon's marks now press them as hard as they can.
    store.add_filter("f").begin(16_000).unwrap();
    (1..100).for_each(|batch| mark(&store, batch, &[format!("daemon:{batch}")]));
    (1..100).for_each(|batch| store.clear(batch));
    client.wait(599);
    assert!(refused.iter().all(|key| client.has(&format!("mark:{key}"))));
    client.wait(1);
    assert!(kept.iter().all(|key| client.has(&format!("mark:{key}"))));
    assert!(!client.has("mark:other"));
}

#[test]
fn a_filter_answers_only_while_it_is_complete_and_current() {
    let store = sure_store(1 << 20);
    let (filter, mut client) = (store.add_filter("users"), Client::new(&store));
    store.set_current_until(Instant::now() + Duration::from_secs(100));
    filter.begin(10).unwrap();
    filter.insert([&b"7:a"[..]].into_iter());
    assert!(!client.has("absent:users:8"));
    filter.complete();
    assert!(client.has("absent:users:8"));
    assert!(!client.has("absent:users:7:a") && !client.has("absent:others:8"));
    client.wait(200);
    assert!(!client.has("absent:users:8"));

    filter.invalidate();
    filter.complete();
    assert!(!Client::new(&store).has("absent:users:8"));
}

#[test]
fn clients_can_neither_forge_nor_remove_an_absent_answer() {
    let store = sure_store(1 << 20);
    let (filter, mut client) = (store.add_filter("f"), Client::new(&store));
    store.set_current_until(Instant::now() + Duration::from_secs(100));
    filter.begin(10).unwrap();
    filter.insert([&b"7"[..]].into_iter());
    filter.complete();
    let replies = client.ask(
        "set absent:f:7 0 0 1|1|mg absent:f:7 N9|ma absent:f:7 N9|ms YWJzZW50OmY6Nw== 1 b|1|\
         delete absent:f:8|md absent:f:8|touch absent:f:8 -1|flush_all|",
    );
    assert_eq!(replies.matches("CLIENT_ERROR").count(), 7);
    assert_eq!(client.ask("gat -1 absent:f:7 absent:f:8|"), "VALUE absent:f:8 0 1|1|END|");
    assert!(!client.has("absent:f:7") && client.has("absent:f:8"));
}

#[test]
fn a_filter_finds_every_value_and_rules_out_most_others_until_it_is_full() {
    let store = sure_store(1 << 20);
    let (filter, mut client) = (store.add_filter("f"), Client::new(&store));
    store.set_current_until(Instant::now() + Duration::from_secs(100));
    let insert = |range| filter.insert(numbers(range).iter().map(String::as_bytes));
    let mut absent =
        |range| numbers(range).iter().filter(|id| client.has(&format!("absent:f:{id}"))).count();
    filter.begin(5000).unwrap();
    (0..3).for_each(|_| insert(0..5000));
    filter.complete();
    assert_eq!(absent(0..5000), 0);
    assert!(absent(5000..10_000) > 4950);
    assert!(!filter.is_full());
    insert(5000..10_000);
    assert!(filter.is_full());
    assert_eq!(absent(0..10_000), 0);
}

#[test]
fn filters_share_half_of_the_memory() {
    let store = sure_store(1 << 20);
    let (first, second) = (store.add_filter("first"), store.add_filter("second"));
    first.begin(200_000).unwrap();
    first.begin(200_000).unwrap();
    assert!(second.begin(200_000).unwrap_err().to_string().contains("raise store.memory"));
    assert!(second.begin(u64::MAX).is_err());
    first.invalidate();
    second.begin(200_000).unwrap();
}

#[derive(Clone, Debug)]
enum Event {
    Mark(Vec<u8>),
    Clear(prop::sample::Index),
    ClientMark(u8, i64),
    Item(u8, usize),
    Second,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        vec(0..40u8, 0..30).prop_map(Event::Mark),
        any::<prop::sample::Index>().prop_map(Event::Clear),
        (0..40u8, 1..5i64).prop_map(|(key, ttl)| Event::ClientMark(key, ttl)),
        (any::<u8>(), 0..2000usize).prop_map(|(key, size)| Event::Item(key, size)),
        Just(Event::Second),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96, rng_seed: RngSeed::Fixed(1), ..Default::default()
    })]

    #[test]
    fn a_missing_mark_can_be_trusted_within_any_memory(
        events in vec(event(), 0..50),
        memory in prop_oneof![0..8000u64, Just(1 << 20)],
    ) {
        let store = sure_store(memory);
        let mut client = Client::new(&store);
        let (mut open, mut passed) = (Vec::new(), 0);
        let (mut newest_batch, mut client_expiry) = (BTreeMap::new(), BTreeMap::new());
        for (batch, event) in (1..).zip(events) {
            match event {
                Event::Mark(keys) => {
                    mark(&store, batch, &keys.iter().map(u8::to_string).collect::<Vec<_>>());
                    newest_batch.extend(keys.iter().map(|&key| (key, batch)));
                    open.push(batch);
                }
                Event::Clear(index) if !open.is_empty() => {
                    let cleared = open.remove(index.index(open.len()));
                    store.clear(cleared);
                    passed = cleared.max(passed);
                }
                Event::ClientMark(key, ttl) => {
                    client.ask(&format!("set mark:{key} 0 {ttl} 1|x|"));
                    let expiry = client_expiry.entry(key).or_insert(Time::PAST);
                    *expiry = client.now.expiry(ttl).max(*expiry);
                }
                Event::Item(key, size) => {
                    client.ask(&format!("set {key} 0 0 {size}|{}|", "x".repeat(size)));
                }
                Event::Clear(_) | Event::Second => client.wait(1),
            }

            prop_assert!(client.stat("bytes") <= memory);
            let open: HashSet<_> = open.iter().collect();
            for key in 0..40 {
                let batch = newest_batch.get(&key).filter(|batch| open.contains(batch));
                let by_client = client_expiry.get(&key).is_some_and(|&end| end > client.now);
                let marked = client.has(&format!("mark:{key}"));
                if memory == 1 << 20 {
                    prop_assert_eq!(marked, by_client || batch.is_some());
                } else if by_client || batch.is_some_and(|&batch| batch > passed) {
                    prop_assert!(marked);
                }
            }
        }
    }
}
