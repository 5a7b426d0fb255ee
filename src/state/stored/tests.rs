use crate::base::time::Time;
use crate::model::problem::Dismissals;
use proptest::prelude::*;
use serde_json::{Value, json};
use std::sync::Arc;

use super::*;
use crate::model::pattern::{Effect, Pattern, Piece, Sift, Trace};
use crate::model::table_name::TableName;

const VERSION_1: &str = include_str!("../../../tests/fixtures/checkpoint-1.json");
const VERSION_2: &str = include_str!("../../../tests/fixtures/checkpoint-2.json");

fn body(text: &str) -> Value {
    serde_json::from_str::<Value>(text).unwrap()["checkpoint"].take()
}

#[test]
fn a_checkpoint_of_version_1_is_migrated_whole() {
    let (old, new) =
        (body(VERSION_1), body(&Encoder::default().encode(&decode(VERSION_1.as_bytes()).unwrap())));
    let numbered = |position: &Value| {
        let mut position = position.clone();
        position["history_number"] = 1.into();
        position
    };
    let at = |position: &Value| json!({ "at": { "position": numbered(position), "as_of": 0 } });
    let since = |time: &Value| json!({ "since": time });

    for field in ["doubts", "types", "parents", "settled_xa", "as_of", "also_read"] {
        assert_eq!(new[field], old[field], "{field}");
    }
    assert_eq!(new["position"], numbered(&old["position"]));
    assert_eq!(
        new["settled_early"],
        json!({ "required": old["parked"], "from": at(&old["waiting_from"]) })
    );
    assert_eq!(new["replicas"]["db-2:3306"]["left_out_from"], at(&old["left_out"][0]["from"]));
    let mut replays = old["replays"].clone();
    replays[0]["start"] = at(&replays[0]["start"]["at"]);
    for replay in replays.as_array_mut().unwrap() {
        replay["from"] = replay.as_object_mut().unwrap().remove("start").unwrap();
    }
    assert_eq!(new["replays"], replays);
    assert_eq!(new["queues"], old["parked_in"]["queues"]);

    let (purge, servers) = (&old["purges"][0], &old["caches"]["main"]);
    let master = &servers["masters"]["cache:6379"];
    let finished = [&servers["began"], &master["after_failover"], &master["after_restart"]]
        .map(|time| json!({ "frontier": since(time), "generation": 0 }));
    let master = json!({
        "id": master["id"],
        "seen": master["seen"],
        "seen_here": master["seen"],
        "stamped_since": null,
        "disk": { "snapshot": master["snapshot"].as_u64().unwrap() * 1_000_000 },
        "after_failover": 1,
        "after_restart": 2,
        "replicas": {},
    });
    let servers = json!({
        "finished": finished,
        "began": 0,
        "recovering_from": null,
        "has_lost_a_shard": false,
        "masters": { "cache:6379": master },
    });
    let repeats = json!({ "generation": 0, "forgotten": 0, "replays": [], "purges": [] });
    let purge = json!({
        "rule": purge["rule"],
        "patterns": purge["patterns"],
        "committed": purge["committed"],
        "is_repeat": true,
        "required": purge["need"],
        "from": since(&purge["committed"]),
    });
    let from = since(&old["parked_in"]["since"]);
    let parked = json!({ "from": from, "oldest_first": null, "oldest_second": null, "ids": null });
    assert_eq!(
        new["caches"],
        json!({ "main": { "place": null, "servers": servers, "repeats": repeats, "purges": [purge], "parked": parked } })
    );
}

#[test]
fn a_checkpoint_of_version_2_and_dismissals_are_read_whole() {
    let checkpoint = decode(VERSION_2.as_bytes()).unwrap();
    assert_eq!(Encoder::default().encode(&checkpoint), VERSION_2);
    let users = checkpoint.bookmark.notes.definitions.current(&TableName::new("shop", "users"));
    assert_eq!(
        users.unwrap().cascading_parents().collect::<Vec<_>>(),
        [&TableName::new("shop", "teams")]
    );
    assert!(checkpoint.rules.iter().any(|rule| rule.contains("user:{id}")));

    let sample = include_str!("../../../tests/fixtures/dismissals-1.json");
    assert_eq!(Dismissals::decode(sample.as_bytes()).unwrap().encode(), sample);
}

#[test]
fn what_is_known_of_edits_and_renames_is_read_back_from_a_file_and_from_rows() {
    let mut checkpoint = decode(VERSION_2.as_bytes()).unwrap();
    let notes = Arc::make_mut(&mut Arc::make_mut(&mut checkpoint.bookmark).notes);
    notes
        .renames
        .insert(TableName::new("shop", "users"), [("a".into(), "B".into())].into_iter().collect());
    checkpoint.disabled.insert("off".into(), checkpoint.bookmark.frontier());
    (checkpoint.file.written_at, checkpoint.file.refused_since) = (Some(Time(5)), Some(Time(7)));
    checkpoint.replays[0].rules = Some(checkpoint.rules.clone());
    let rows = Encoder::default().encode_rows(&checkpoint);
    assert_eq!(decode_rows(rows.main.as_bytes(), rows.tables.as_bytes()).unwrap(), checkpoint);
    assert_eq!(decode(Encoder::default().encode(&checkpoint).as_bytes()).unwrap(), checkpoint);
}

#[test]
fn a_stamp_a_request_and_an_answer_of_version_1_are_read_whole() {
    let sample = include_str!("../../../tests/fixtures/stamp-1.json").trim_end().as_bytes();
    let stamp = decode_stamp(sample).unwrap();
    assert_eq!(encode_stamp(&stamp, "db-1:3306", Time(1_767_225_600_000_000)), sample);
    assert_eq!(decode_stamp(b"cached"), None);

    let sample = include_str!("../../../tests/fixtures/requests-1.json");
    assert_eq!(errands::Requests::decode(sample.as_bytes()).unwrap().encode(), sample);
    let sample = include_str!("../../../tests/fixtures/answers-1.json");
    assert_eq!(errands::Answers::decode(sample.as_bytes()).unwrap().encode(), sample);
}

#[test]
fn two_rows_hold_a_whole_checkpoint_and_only_with_each_other() {
    let checkpoint = decode(VERSION_2.as_bytes()).unwrap();
    let Rows { main, tables, .. } = Encoder::default().encode_rows(&checkpoint);
    assert_eq!(decode_rows(main.as_bytes(), tables.as_bytes()), Ok(checkpoint.clone()));
    assert_eq!(decode_file(format!("{main}\n{tables}\n").as_bytes()), Ok(checkpoint));
    assert!(matches!(decode_rows(main.as_bytes(), b""), Err(Unreadable::Damaged(_))));
    assert_eq!(decode_rows(VERSION_1.as_bytes(), b""), decode(VERSION_1.as_bytes()));
}

#[test]
fn an_owed_sift_is_read_back_with_its_trace() {
    let moved = |value| Trace::Moved("team_id".into(), value);
    let nulled = Trace::Nulled(vec!["team_id".into(), "region".into()]);
    let sifts =
        [Trace::Deleted, nulled, moved(i64::MIN.into()), moved(u64::MAX.into())].map(|trace| {
            let sift = Sift { rule: "{}".into(), table: TableName::new("shop", "users"), trace };
            Pattern::of([Piece::Regex("[0-9]+".into())], Effect::Sift(sift.into()))
        });
    let mut checkpoint = decode(VERSION_2.as_bytes()).unwrap();
    checkpoint.caches.get_mut("main").unwrap().purges[0].patterns.extend(sifts);

    assert_eq!(decode(Encoder::default().encode(&checkpoint).as_bytes()), Ok(checkpoint.clone()));
    let Rows { main, tables, .. } = Encoder::default().encode_rows(&checkpoint);
    assert_eq!(decode_rows(main.as_bytes(), tables.as_bytes()), Ok(checkpoint));
}

#[test]
fn a_newer_version_is_told_from_damage() {
    assert_eq!(decode(br#"{"version": 3, "anything": []}"#), Err(Unreadable::Newer(3)));
}

#[test]
fn deep_nesting_is_damage() {
    let body = format!("{{\"doubts\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let error = decode(seal(Ok(body)).as_bytes()).unwrap_err().to_string();
    assert!(error.starts_with("is damaged: recursion limit exceeded"), "{error}");
}

#[test]
fn what_is_past_its_limit_is_refused_unread() {
    let sample = include_str!("../../../tests/fixtures/dismissals-1.json");
    let padded =
        |size: usize| Dismissals::decode((" ".repeat(size - sample.len()) + sample).as_bytes());
    assert!(padded(MAX_DOCUMENT_BYTES).is_ok());
    assert_eq!(
        padded(MAX_DOCUMENT_BYTES + 1).unwrap_err().to_string(),
        "is damaged: it is larger than 16.0 MiB"
    );
    let zeros = vec![0; MAX_CHECKPOINT_BYTES + 1];
    assert_eq!(decode(&zeros).unwrap_err().to_string(), "is damaged: it is larger than 1.0 GiB");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damage_never_gives_another_checkpoint(place: prop::sample::Index, byte: u8, cut: bool, is_old: bool) {
        let sample = if is_old { VERSION_1 } else { VERSION_2 }.as_bytes();
        let (mut bytes, place) = (sample.to_vec(), place.index(sample.len()));
        if cut { bytes.truncate(place) } else { bytes[place] = byte }
        if let Ok(checkpoint) = decode(&bytes) {
            prop_assert_eq!(checkpoint, decode(sample).unwrap());
        }
    }
}
