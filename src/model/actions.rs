//! What rules ask of a cache.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ids::CacheId;
use super::keys::Keys;
use super::occasion::Occasion;
use super::pattern::Pattern;

/// In the order in which a batch's actions are done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    #[default]
    Delete,
    Field,
    Bump,
    Tag,
    /// It reaches a cache only as a purge.
    Pattern,
    /// Last, so that whoever hears it does not find the old value in the cache.
    Publish,
}

impl Action {
    pub const ALL: [Self; 6] =
        [Self::Delete, Self::Field, Self::Bump, Self::Tag, Self::Pattern, Self::Publish];

    pub fn label(self) -> &'static str {
        ["delete", "field", "bump", "tag", "pattern", "publish"][self as usize]
    }

    /// The rule's setting that lists these.
    pub fn setting(self) -> &'static str {
        ["keys", "fields", "bump", "tags", "patterns", "publish"][self as usize]
    }

    /// The name of what follows each key, if anything does.
    pub fn argument(self) -> Option<&'static str> {
        match self {
            Self::Field => Some("field"),
            Self::Tag => Some("member_prefix"),
            Self::Publish => Some("message"),
            Self::Delete | Self::Bump | Self::Pattern => None,
        }
    }

    /// Whether it names a key of the cache, rather than a channel.
    pub fn has_key(self) -> bool {
        self != Self::Publish
    }

    pub fn width(self) -> usize {
        1 + usize::from(self.argument().is_some())
    }

    /// Adds a key, and its argument if this action takes one.
    pub fn push(self, keys: &mut Keys, key: &[u8], argument: &[u8]) {
        [key, argument].into_iter().take(self.width()).for_each(|part| keys.push(part));
    }

    /// Each key, with its argument or else with nothing.
    pub fn items(self, keys: &Keys) -> impl Iterator<Item = (&[u8], &[u8])> {
        let width = self.width();
        (0..keys.len() / width).map(move |index| match width {
            1 => (keys.get(index), &[][..]),
            _ => (keys.get(2 * index), keys.get(2 * index + 1)),
        })
    }
}

/// What one rule asks for some changes, of one kind.
#[derive(Debug, PartialEq, Eq)]
pub struct Actions {
    pub rule: Arc<str>,
    pub action: Action,
    /// Each is followed by its argument, if the action takes one.
    pub keys: Keys,
    /// The one Memcached node that is still owed these, if the others are not.
    pub node: Option<Arc<str>>,
    /// They are last deletes. Those follow no change, so they void no claim and wait for no gate.
    pub are_last: bool,
    /// Only a dry run has this, since only there does each statement get a batch of its own.
    pub occasion: Option<Arc<Occasion>>,
}

impl Actions {
    pub fn new(rule: Arc<str>, action: Action, keys: Keys) -> Self {
        Self { rule, action, keys, node: None, are_last: false, occasion: None }
    }

    pub fn len(&self) -> usize {
        self.keys.len() / self.action.width()
    }

    pub fn items(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.action.items(&self.keys)
    }

    /// The same, in pieces of about so many bytes.
    pub fn into_pieces(self, bytes: usize) -> Vec<Self> {
        if self.keys.bytes() <= bytes {
            return vec![self];
        }
        let mut pieces = Vec::<Keys>::new();
        for (key, argument) in self.items() {
            let mut piece = pieces.pop_if(|last| last.bytes() < bytes).unwrap_or_default();
            self.action.push(&mut piece, key, argument);
            pieces.push(piece);
        }
        let piece = |mut keys: Keys| {
            keys.shrink_to_fit();
            let (rule, node, occasion) =
                (self.rule.clone(), self.node.clone(), self.occasion.clone());
            Self { keys, rule, node, occasion, ..self }
        };
        pieces.into_iter().map(piece).collect()
    }

    /// The cache keys that these act on, which are the ones to mark.
    pub fn targets(&self) -> impl Iterator<Item = &[u8]> {
        self.items().filter(|_| self.action.has_key()).map(|(key, _)| key)
    }
}

/// A request to scan for the keys that some patterns match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Purge {
    pub rule: Arc<str>,
    pub caches: Arc<[CacheId]>,
    pub patterns: Arc<BTreeSet<Pattern>>,
    /// Why, in words for the log, if that is known.
    pub cause: Option<Arc<str>>,
}

impl Purge {
    pub fn new(rule: Arc<str>, caches: Arc<[CacheId]>, patterns: BTreeSet<Pattern>) -> Self {
        Self { rule, caches, patterns: patterns.into(), cause: None }
    }

    pub fn because(self, cause: impl Into<Arc<str>>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }
}
