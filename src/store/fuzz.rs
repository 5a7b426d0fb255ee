//! Fuzzes the protocol: a byte of settings, a byte that says where to split, then a client's bytes.
//!
//! The replies must be the same however the bytes are split.

use std::sync::Arc;

use foldhash::quality::SeedableRandomState;

use super::clock::Time;
use super::protocol::{Next, Session};
use super::{Credentials, Store};
use crate::fuzz::Target;

pub const TARGET: Target = Target {
    run,
    seeds: || SEEDS.map(|text| text.replace('|', "\r\n").into()).into(),
    words: b"\r\n set add replace append prepend cas get gets gat gats delete incr decr touch mg ms md ma mn \
        flush_all stats settings reset verbosity version quit noreply mark: mark:m absent:f: absent:f:a -1 2592001 \
        1048576 1048577 2147483645 4294967295 9223372036854775807 18446744073709551615 1000000000000000001 \
        1000000000000000002 MA MP ME MR MS MD MI N5 R9 T-1 C1 D2 F3 J4 Oo YQ==",
};

const SEEDS: [&str; 9] = [
    "01set a 1 5 2|41|gets a b|incr a 1|decr a 50 noreply|touch a 9|gat 1 a|delete a|",
    "02add a 0 0 1|x|append a 0 0 1|y|prepend a 0 0 1|z|replace a 0 0 0||cas a 0 0 1 1|x|",
    "03ms a 1 T9 F2 c k Oo|7|mg a v t l h f s c R30|ma a D2 MD v|md a I T5 q|mg a N5 u|mn|",
    "04ms YQ== 1 b MA N5 C1 I|x|ma b N0 J4 t|md a C1|",
    "05gets mark:m|set mark:m 0 5 1|1|touch mark:m 9|cas mark:m 0 -1 0 1||delete mark:m|",
    "26mg mark:a v c t|ms mark:a 1 T5|1|md mark:a|get absent:f:a absent:f:b|",
    "47set a 0 0 1|x|flush_all 5|stats|stats settings|stats reset|verbosity 1|version|quit|",
    "18get a|set a 0 0 3|u q|set a 0 0 3|u p|get a|",
    "09ms binsweep:claim:a 1 ME T9 c|1|md binsweep:claim:a C1|delete binsweep:claim:a|get binsweep:protocol|",
];

fn run(input: &[u8]) -> bool {
    let [settings, split, bytes @ ..] = input else { return false };
    let whole = replies(*settings, bytes, || usize::MAX);
    let mut random = fastrand::Rng::with_seed((*split).into());
    let pieces = replies(*settings, bytes, || random.usize(1..=1 << (split % 8)));
    assert!(whole == pieces, "{}\n{}", whole.escape_ascii(), pieces.escape_ascii());
    !whole.is_empty() && !whole.starts_with(b"ERROR")
}

/// Two connections send the same bytes, so that the second finds items that have aged.
fn replies(settings: u8, bytes: &[u8], mut piece: impl FnMut() -> usize) -> Vec<u8> {
    let [guarded, unsure, small] = [1, 2, 4].map(|bit| settings & bit != 0);
    // Tokens come from the time, so it is a fixed one.
    let start = Time::PAST.expiry(1_000_000_000);
    let store = store(if small { 4 << 10 } else { 1 << 20 }, start);
    store.set_unsure(unsure);
    store.set_voiding(true);
    let login = || Credentials { username: "u".into(), password: Arc::new(|| Ok("p".into())) };
    let mut replies = Vec::new();
    for now in [start, start.expiry(7)] {
        let mut session = Session::new(store.clone(), guarded.then(login));
        let (mut used, mut sent) = (0, 0);
        loop {
            let mut output = Vec::new();
            let (count, next) = session.advance(&bytes[used..sent], &mut output, now);
            used += count;
            replies.extend(output);
            match next {
                Next::Continue => {}
                Next::Read { at_least } => {
                    assert!((sent - used + 1..=4 << 20).contains(&at_least));
                    if sent == bytes.len() {
                        break;
                    }
                    sent += piece().min(bytes.len() - sent);
                }
                Next::Close => break,
            }
        }
        store.0.sweep(now);
    }
    replies
}

/// With the daemon's mark on `m`, and a filter `f` that holds `a`.
fn store(memory: u64, now: Time) -> Store {
    let store = Store::with_hasher(1, memory, SeedableRandomState::fixed());
    let token = store.0.clock.tokens(now, 1);
    store.0.marks.lock().sources[0].add_batch(0, [store.0.hash(b"m")].into(), token);
    let filter = store.add_filter("f");
    if filter.begin(1).is_ok() {
        filter.insert([&b"a"[..]].into_iter());
        filter.complete();
    }
    store.0.filters.lock().sources[0].current_until = Time::NEVER;
    store
}
