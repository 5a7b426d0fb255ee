//! What readers get from a store that several sources share.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;

use super::Client;
use crate::store::{Mark, Store};

fn sure_sources<const N: usize>(memory: u64) -> [Store; N] {
    let store = Store::shared_by(N, memory);
    let sources: [_; N] = std::array::from_fn(|index| store.for_source(index));
    sources.iter().for_each(|source| source.set_unsure(false));
    sources
}

fn mark(source: &Store, batch: u64, keys: impl IntoIterator<Item = u32>) {
    let keys = Vec::from_iter(keys.into_iter().map(|key| key.to_string()));
    source.mark(batch, keys.iter().map(|key| (&b""[..], key.as_bytes())));
}

#[test]
fn a_flood_from_one_source_drops_only_its_own_marks_and_only_its_own_gate_ends_the_doubt() {
    let [quiet, busy] = sure_sources(64 << 10);
    mark(&quiet, 1, [1]);
    mark(&busy, 1, 100..10_000);
    quiet.clear(7);
    assert!(quiet.is_unsure() && !quiet.is_source_unsure());
    busy.clear(1);
    assert_eq!([b"1", b"2"].map(|key| quiet.mark_of(key)), [Mark::Daemon, Mark::Unmarked]);
}

#[test]
fn a_claim_is_honoured_only_while_every_source_voids_claims() {
    let [first, second] = sure_sources(1 << 20);
    let mut client = Client::new(&first);
    first.set_voiding(true);
    assert!(client.claim("a", 30).is_err());
    second.set_voiding(true);
    let token = client.claim("a", 30).unwrap();
    first.set_voiding(false);
    assert!(!client.confirms("a", &token));
}

#[test]
fn a_value_is_absent_only_if_every_source_with_a_part_of_the_filter_says_so() {
    let [first, second, other] = sure_sources(1 << 20);
    let build = |source: &Store, value: &[u8]| {
        let filter = source.add_filter("f");
        filter.begin(10).unwrap();
        filter.insert([value].into_iter());
        filter.complete();
        source.set_current_until(Instant::now() + Duration::from_secs(100));
    };
    let absent = || ["1", "2", "3"].map(|it| Client::new(&first).has(&format!("absent:f:{it}")));
    [&first, &second].iter().for_each(|source| source.expect_filters(["f"].into_iter()));
    other.expect_filters([].into_iter());
    build(&first, b"1");
    assert_eq!(absent(), [false; 3]);
    build(&second, b"2");
    assert_eq!(absent(), [false, false, true]);
    second.set_current_until(Instant::now());
    assert_eq!(absent(), [false; 3]);
    build(&second, b"2");
    first.forget_source();
    assert_eq!(absent(), [false; 3]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_key_is_marked_while_any_source_marks_it_or_is_unsure(
        steps in vec((0..3_usize, 0..8_u8, 0..4_u32), 0..60),
    ) {
        let sources = sure_sources::<3>(1 << 20);
        // By source: the key of each batch that is marked. Every source counts its batches from 0.
        let (mut marked, mut next, mut unsure) = ([(); 3].map(|()| BTreeMap::new()), [0; 3], [false; 3]);
        for (index, action, key) in steps {
            let (source, own) = (&sources[index], &mut marked[index]);
            match action {
                0..=2 => {
                    mark(source, next[index], [key]);
                    own.insert(next[index], key);
                    next[index] += 1;
                }
                3..=4 => own.pop_first().into_iter().for_each(|(batch, _)| source.clear(batch)),
                5 => {
                    source.forget_source();
                    (*own, next[index], unsure[index]) = (BTreeMap::new(), 0, true);
                }
                _ => {
                    source.set_unsure(false);
                    unsure[index] = false;
                }
            }
            for key in 0..4 {
                let wanted = match marked.iter().flat_map(BTreeMap::values).any(|it| *it == key) {
                    true => Mark::Daemon,
                    false if unsure.contains(&true) => Mark::Unsure,
                    false => Mark::Unmarked,
                };
                prop_assert_eq!(sources[0].mark_of(key.to_string().as_bytes()), wanted);
            }
        }
    }
}
