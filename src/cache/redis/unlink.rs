//! Deletes keys with as few commands as the server will take them in.

use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, RedisWrite};

use super::node::parsed;
use super::{Redis, Reply};
use crate::cache::health::Patience;
use crate::cache::report::Item;
use crate::cache::{Error, RefusalKind};
use crate::net::cluster::slot;

/// Redis serves nobody else during one command.
pub(super) const KEYS_PER_COMMAND: usize = 512;
const UNLINK: &[u8] = b"UNLINK";

/// A slot, and items of one rule in it that share a command.
type Group<'i, 'a> = (u16, &'i [Item<'a>]);

impl Redis {
    /// Tells `hear` how many keys were there, for each group of items that shared a command.
    pub(super) async fn unlink<'a>(
        &self,
        prefix: &[u8],
        items: &[Item<'a>],
        patience: Patience,
        mut hear: impl FnMut(&[Item<'a>], Result<u64, Error>),
    ) {
        if items.is_empty() {
            return;
        }
        let (slots, sorted);
        let mut groups: Vec<Group<'_, 'a>> = if self.is_cluster() {
            (slots, sorted) = sort_by_slot(prefix, items);
            groups_by_slot(&slots, &sorted)
        } else {
            // A proxy in front of a cluster may have slots of its own kind.
            let size = if self.has_slots.load(Relaxed) { 1 } else { KEYS_PER_COMMAND };
            by_rule(items).flat_map(|items| items.chunks(size)).map(|items| (0, items)).collect()
        };
        let mut key = prefix.to_vec();
        while !groups.is_empty() {
            let sent = std::mem::take(&mut groups);
            let command = |index: usize| {
                let (_, items) = sent[index];
                let bytes: usize = items.iter().map(|item| prefix.len() + item.key.len()).sum();
                let mut command = Cmd::with_capacity(1 + items.len(), UNLINK.len() + bytes);
                command.write_arg(UNLINK);
                items.iter().for_each(|item| command.write_arg(whole(&mut key, prefix, item)));
                command
            };
            let hear = |index: usize, reply: Reply<'_>| {
                let (slot, items) = sent[index];
                match reply.and_then(|(value, _)| parsed(value)) {
                    Err(error) if items.len() > 1 && may_take_each_alone(&error) => {
                        self.has_slots.fetch_or(error.is(RefusalKind::CrossSlot), Relaxed);
                        groups.extend(items.chunks(1).map(|item| (slot, item)));
                    }
                    result => hear(items, result),
                }
            };
            let slots = sent.iter().map(|&(slot, _)| (slot, false)).collect();
            self.exchange(slots, command, hear, patience).await;
        }
    }
}

/// An ACL refuses a whole command for one of its keys. A cluster does so if they are in several slots,
/// or if their slot is moving and one node does not have them all.
fn may_take_each_alone(error: &Error) -> bool {
    let kinds = [RefusalKind::KeyForbidden, RefusalKind::CrossSlot, RefusalKind::Moving];
    kinds.into_iter().any(|kind| error.is(kind))
}

/// The item's key with its prefix. `buffer` begins with that prefix.
fn whole<'k>(buffer: &'k mut Vec<u8>, prefix: &[u8], item: &Item<'k>) -> &'k [u8] {
    if prefix.is_empty() {
        return item.key;
    }
    buffer.truncate(prefix.len());
    buffer.extend_from_slice(item.key);
    buffer
}

fn by_rule<'i, 'a>(items: &'i [Item<'a>]) -> impl Iterator<Item = &'i [Item<'a>]> {
    items.chunk_by(|a, b| a.source == b.source || a.actions.rule == b.actions.rule)
}

/// Each rule's items in the order of their slots, and those slots.
fn sort_by_slot<'a>(prefix: &[u8], items: &[Item<'a>]) -> (Vec<u16>, Vec<Item<'a>>) {
    let (mut slots, mut sorted) =
        (Vec::with_capacity(items.len()), Vec::with_capacity(items.len()));
    let mut key = prefix.to_vec();
    for items in by_rule(items) {
        let slot_of = |(index, item)| (slot(whole(&mut key, prefix, item)), index);
        let mut order: Vec<_> = items.iter().enumerate().map(slot_of).collect();
        order.sort_unstable_by_key(|&(slot, _)| slot);
        slots.extend(order.iter().map(|&(slot, _)| slot));
        sorted.extend(order.iter().map(|&(_, index)| items[index]));
    }
    (slots, sorted)
}

fn groups_by_slot<'i, 'a>(slots: &[u16], sorted: &'i [Item<'a>]) -> Vec<Group<'i, 'a>> {
    let (mut groups, mut start) = (Vec::with_capacity(slots.len()), 0);
    for alike in slots.chunk_by(|a, b| a == b) {
        let items = &sorted[start..start + alike.len()];
        let commands = by_rule(items).flat_map(|items| items.chunks(KEYS_PER_COMMAND));
        groups.extend(commands.map(|items| (alike[0], items)));
        start += alike.len();
    }
    groups
}
