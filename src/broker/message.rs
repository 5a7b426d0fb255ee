//! The format of a parked message.
//!
//! Every later version of binsweep must read what this one writes. So the format has types of its
//! own, which change only with a new version, and `tests/fixtures` has a sample.

use crate::model::keys::Keys;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::time::Time;
use crate::model::actions::{Action, Actions};
use crate::model::gtid::GtidSet;
use crate::model::ids::{BatchId, CacheId};
use crate::model::position::{FilePosition, History, RequiredPosition};
use crate::schedule::{Gated, ParkedWork, Pass};

const VERSION: u32 = 1;
/// No RabbitMQ can be set to take a larger message.
const MAX_BYTES: usize = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// Not the parser's own message, which can quote a key.
    #[error("it is not a parked message (line {}, column {})", .0.line(), .0.column())]
    Json(#[from] serde_json::Error),
    #[error("it is larger than {}", bytesize::ByteSize(MAX_BYTES as u64))]
    Size,
    #[error("it is of version {0}, and this binsweep reads version {VERSION}")]
    Version(u32),
    #[error("it is for the cache \"{0}\", which is not configured")]
    Cache(String),
    #[error("it is another deployment's")]
    Foreign,
    #[error("an action cannot be done as it is written")]
    Action,
}

/// Whose messages these are.
#[derive(Clone)]
pub struct Owner {
    pub deployment: u64,
    /// By cache: its name and its place.
    pub caches: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
struct Message {
    version: u32,
    id: String,
    cache: String,
    /// Early writers of this version left it out, and early readers pass over it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<StoredOwner>,
    owed: StoredPass,
    attempt: u32,
    committed: Time,
    gate: Option<StoredGate>,
    actions: Vec<StoredActions>,
}

#[derive(Serialize, Deserialize)]
struct StoredOwner {
    deployment: u64,
    place: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredPass {
    First,
    Second,
}

#[derive(Serialize, Deserialize)]
struct StoredGate {
    need: StoredRequired,
    run: u32,
    batch: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredRequired {
    history: u32,
    server: Arc<str>,
    file: Arc<str>,
    offset: u64,
    gtids: Option<GtidSet>,
}

/// A field that is not known here would be work left undone.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredActions {
    rule: Arc<str>,
    action: StoredAction,
    keys: StoredKeys,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredAction {
    Delete,
    Field,
    Bump,
    Tag,
    Pattern,
    Publish,
}

/// A list of `StoredKey`. It is packed as it is read, since a message may have a million.
struct StoredKeys(Keys);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredKey {
    Text(String),
    Bytes { base64: String },
}

pub fn encode(parked: &ParkedWork, owner: &Owner) -> Vec<u8> {
    let (cache, place) = owner.caches[parked.cache].clone();
    let message = Message {
        version: VERSION,
        id: format!("{:016x}", parked.id),
        cache,
        owner: Some(StoredOwner { deployment: owner.deployment, place }),
        owed: match parked.owed {
            Pass::First => StoredPass::First,
            Pass::Second => StoredPass::Second,
        },
        attempt: parked.attempt,
        committed: parked.committed,
        gate: parked.gate.clone().map(Into::into),
        actions: parked.actions.iter().map(|actions| StoredActions::of(actions)).collect(),
    };
    serde_json::to_vec(&message).expect("every field has a JSON form")
}

pub fn decode(bytes: &[u8], owner: &Owner) -> Result<ParkedWork, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if bytes.len() > MAX_BYTES {
        return Err(Unreadable::Size);
    }
    let Versioned { version } = serde_json::from_slice(bytes)?;
    if version != VERSION {
        return Err(Unreadable::Version(version));
    }
    let message: Message = serde_json::from_slice(bytes)?;
    Ok(ParkedWork {
        // Only a message that somebody has written by hand can have another id.
        id: u64::from_str_radix(&message.id, 16).unwrap_or(0),
        cache: message.cache_of(owner)?,
        actions: message.actions.into_iter().map(StoredActions::read).collect::<Result<_, _>>()?,
        owed: match message.owed {
            StoredPass::First => Pass::First,
            StoredPass::Second => Pass::Second,
        },
        committed: message.committed,
        gate: message.gate.map(Into::into),
        attempt: message.attempt,
    })
}

impl Message {
    /// The cache in the same place, whatever it is called now. Only this deployment's own message
    /// follows its cache's name to another place.
    fn cache_of(&self, owner: &Owner) -> Result<CacheId, Unreadable> {
        let is_ours = self.owner.as_ref().is_none_or(|it| it.deployment == owner.deployment);
        let fit = |(name, place): &(String, String)| {
            (
                self.owner.as_ref().is_some_and(|it| it.place == *place),
                is_ours && *name == self.cache,
            )
        };
        match CacheId::each(&owner.caches).max_by_key(|(_, cache)| fit(cache)) {
            Some((id, cache)) if fit(cache) != (false, false) => Ok(id),
            _ if is_ours => Err(Unreadable::Cache(self.cache.clone())),
            _ => Err(Unreadable::Foreign),
        }
    }
}

impl StoredActions {
    /// A last delete comes back as an ordinary one, which at worst voids a claim for nothing.
    fn of(Actions { rule, action, keys, node, are_last: _, occasion: _ }: &Actions) -> Self {
        let action = match action {
            Action::Delete => StoredAction::Delete,
            Action::Field => StoredAction::Field,
            Action::Bump => StoredAction::Bump,
            Action::Tag => StoredAction::Tag,
            Action::Pattern => StoredAction::Pattern,
            Action::Publish => StoredAction::Publish,
        };
        Self { rule: rule.clone(), action, keys: StoredKeys(keys.clone()), node: node.clone() }
    }

    fn read(self) -> Result<Arc<Actions>, Unreadable> {
        let action = match self.action {
            StoredAction::Delete => Action::Delete,
            StoredAction::Field => Action::Field,
            StoredAction::Bump => Action::Bump,
            StoredAction::Tag => Action::Tag,
            StoredAction::Publish => Action::Publish,
            StoredAction::Pattern => return Err(Unreadable::Action),
        };
        let StoredKeys(keys) = self.keys;
        if !keys.len().is_multiple_of(action.width()) {
            return Err(Unreadable::Action);
        }
        Ok(Arc::new(Actions { node: self.node, ..Actions::new(self.rule, action, keys) }))
    }
}

impl Serialize for StoredKeys {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_seq(self.0.iter().map(|key| match str::from_utf8(key) {
            Ok(text) => StoredKey::Text(text.into()),
            Err(_) => StoredKey::Bytes { base64: BASE64_STANDARD.encode(key) },
        }))
    }
}

impl<'de> Deserialize<'de> for StoredKeys {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Keys::default()))
    }
}

impl<'de> Visitor<'de> for StoredKeys {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of keys")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(key) = list.next_element()? {
            self.0.push(&match key {
                StoredKey::Text(text) => text.into_bytes(),
                StoredKey::Bytes { base64 } => {
                    BASE64_STANDARD.decode(base64).map_err(A::Error::custom)?
                }
            });
        }
        self.0.shrink_to_fit();
        Ok(self)
    }
}

impl From<Gated> for StoredGate {
    fn from(Gated { required, run, batch }: Gated) -> Self {
        let RequiredPosition { history, server, at: FilePosition { file, offset }, gtids } =
            required;
        Self {
            need: StoredRequired { history: history.id, server, file, offset, gtids },
            run,
            batch: batch.0,
        }
    }
}

impl From<StoredGate> for Gated {
    fn from(StoredGate { need, run, batch }: StoredGate) -> Self {
        let StoredRequired { history, server, file, offset, gtids } = need;
        let (history, at) = (History { id: history, number: 0 }, FilePosition { file, offset });
        Self {
            required: RequiredPosition { history, server, at, gtids },
            run,
            batch: BatchId(batch),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = include_str!("../../tests/fixtures/parked-1.json");

    fn owner(deployment: u64, caches: [(&str, &str); 2]) -> Owner {
        Owner { deployment, caches: caches.map(|(name, place)| (name.into(), place.into())).into() }
    }

    fn caches() -> Owner {
        owner(1, [("edge", "e"), ("main", "m")])
    }

    #[test]
    fn a_message_follows_its_cache_and_is_left_alone_by_another_deployment() {
        let message = encode(&decode(SAMPLE.as_bytes(), &caches()).unwrap(), &caches());
        let read =
            |deployment, caches| decode(&message, &owner(deployment, caches)).map(|it| it.cache.0);
        assert!(matches!(read(1, [("renamed", "m"), ("main", "other")]), Ok(0)));
        assert!(matches!(read(1, [("main", "moved"), ("edge", "e")]), Ok(0)));
        assert!(matches!(read(2, [("edge", "e"), ("any", "m")]), Ok(1)));
        assert!(matches!(read(2, [("edge", "e"), ("main", "other")]), Err(Unreadable::Foreign)));
    }

    #[test]
    fn a_message_of_version_1_is_read_whole() {
        let parked = decode(SAMPLE.as_bytes(), &caches()).unwrap();
        assert_eq!((parked.cache, parked.owed, parked.attempt), (CacheId(1), Pass::First, 2));
        assert_eq!(
            parked.actions[0].keys.iter().collect::<Vec<_>>(),
            [&b"user:7"[..], b"user:\xff"]
        );
        let as_json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
        let mut expected = as_json(SAMPLE.as_bytes());
        expected["owner"] = serde_json::json!({ "deployment": 1, "place": "m" });
        assert_eq!(as_json(&encode(&parked, &caches())), expected);
    }

    #[test]
    fn what_cannot_be_done_in_full_is_unreadable() {
        let changed =
            |from, to| decode(SAMPLE.replace(from, to).as_bytes(), &caches()).unwrap_err();
        assert!(matches!(changed("\"version\": 1", "\"version\": 2"), Unreadable::Version(2)));
        assert!(matches!(changed("\"main\"", "\"gone\""), Unreadable::Cache(_)));
        assert!(matches!(changed("\"bump\"", "\"field\""), Unreadable::Action));
        assert!(matches!(changed("\"keys\"", "\"other\": [], \"keys\""), Unreadable::Json(_)));
        assert!(matches!(decode(&vec![0; MAX_BYTES + 1], &caches()), Err(Unreadable::Size)));
    }

    #[test]
    fn deep_nesting_is_unreadable() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        let error = decode(SAMPLE.replace("\"evict\"", &deep).as_bytes(), &caches()).unwrap_err();
        assert!(
            matches!(error, Unreadable::Json(cause) if cause.to_string().contains("recursion"))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_key_survives_parking(keys in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..12), 0..5)) {
            let actions = vec![Arc::new(Actions::new("users".into(), Action::Delete, keys.iter().collect()))];
            let parked = ParkedWork { actions, ..decode(SAMPLE.as_bytes(), &caches()).unwrap() };
            prop_assert_eq!(decode(&encode(&parked, &caches()), &caches()).unwrap(), parked);
        }
    }
}
