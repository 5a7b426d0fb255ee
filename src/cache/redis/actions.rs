//! Each action as Redis commands. None uses MULTI or a script, which a full Redis would refuse.

use std::sync::Arc;

use super::node::{Node, parsed};
use super::scan::require_server;
use super::unlink::KEYS_PER_COMMAND;
use super::{Answer, Redis, Request};
use crate::base::time::Time;
use crate::cache::health::Patience;
use crate::cache::pace::Pace;
use crate::cache::report::{Item, Report, WRONG_TYPE};
use crate::cache::{Error, RefusalKind, fresh_generation};
use crate::model::actions::Action;
use crate::store::Voider;

const TAGS_AT_ONCE: usize = 64;

/// What must be heeded before a tag's members are deleted.
type ForMembers<'a> = (&'a Pace, Option<&'a Voider>);

/// How far a tag's members have been read.
struct Walk<'a> {
    tag: Item<'a>,
    command: &'static str,
    cursor: u64,
    server: Option<Arc<Node>>,
    is_over: bool,
    error: Option<Error>,
}

impl Redis {
    /// The items are all of one action.
    pub(in crate::cache) async fn perform(
        &self,
        items: &[Item<'_>],
        patience: Patience,
        is_recovering: bool,
        members: ForMembers<'_>,
        report: &mut Report,
    ) {
        let (mut unfit, prefix) = (Vec::new(), self.settings.prefix.as_bytes());
        match items[0].actions.action {
            Action::Delete => {
                let hear = |items: &[Item<'_>], result| record(items, result, report);
                self.unlink(prefix, items, patience, hear).await
            }
            Action::Field => unfit = self.remove(items, patience, report).await,
            Action::Bump => unfit = self.bump(items, patience, is_recovering, report).await,
            Action::Tag => {
                for tags in items.chunks(TAGS_AT_ONCE) {
                    unfit.extend(self.expand(tags, patience, members, report).await);
                }
            }
            Action::Publish => self.publish(items, patience, report).await,
            Action::Pattern => unreachable!("a glob becomes a purge, and is never parked"),
        }
        // What can never succeed deletes its key instead.
        let hear = |items: &[Item<'_>], result| match result {
            Ok(_) => items.iter().for_each(|item| report.give_up(item, WRONG_TYPE)),
            Err(error) => record(items, Err(error), report),
        };
        self.unlink(prefix, &unfit, patience, hear).await
    }

    fn request_for(&self, name: &str, item: &Item<'_>) -> Request {
        self.request(name, &[self.settings.prefix.as_bytes(), item.key].concat())
    }

    /// This and the next two return the items whose key holds something else.
    async fn remove<'a>(
        &self,
        items: &[Item<'a>],
        patience: Patience,
        report: &mut Report,
    ) -> Vec<Item<'a>> {
        let request = |item| {
            let mut request = self.request_for("HDEL", item);
            request.command.arg(item.argument);
            request
        };
        let answers = self.run(&items.iter().map(request).collect::<Vec<_>>(), patience).await;
        sort_out(items, answers.into_iter().map(number), report)
    }

    async fn bump<'a>(
        &self,
        items: &[Item<'a>],
        patience: Patience,
        is_recovering: bool,
        report: &mut Report,
    ) -> Vec<Item<'a>> {
        let start = fresh_generation();
        let requests = |item| {
            let mut create = self.request_for("SET", item);
            create.command.arg(start).arg((!is_recovering).then_some("NX"));
            [create, self.request_for("INCR", item)]
        };
        let answers =
            self.run(&items.iter().flat_map(requests).collect::<Vec<_>>(), patience).await;
        let outcomes = answers.chunks_exact(2).map(|pair| {
            let was_there = pair[0].clone()?.0 == redis::Value::Nil;
            match parsed::<i64>(pair[1].clone()?.0)? {
                // It was evicted between the two. Deleting it lets the next bump start it properly.
                1 if !was_there => Err(Error::Refused(RefusalKind::WrongType, String::new())),
                _ => Ok(was_there.into()),
            }
        });
        sort_out(items, outcomes, report)
    }

    async fn expand<'a>(
        &self,
        tags: &[Item<'a>],
        patience: Patience,
        (pace, voider): ForMembers<'_>,
        report: &mut Report,
    ) -> Vec<Item<'a>> {
        let (mut walks, mut unfit): (Vec<_>, _) =
            (tags.iter().map(Walk::new).collect(), Vec::new());
        while !walks.is_empty() {
            let request = |walk: &Walk<'_>| {
                let mut request = self.request_for(walk.command, &walk.tag);
                request.command.arg(walk.cursor).arg("COUNT").arg(KEYS_PER_COMMAND);
                request
            };
            let answers = self.run(&walks.iter().map(request).collect::<Vec<_>>(), patience).await;
            let pages: Vec<_> = walks.iter_mut().zip(answers).map(Walk::turn).collect();
            let mut members = Vec::new();
            for (source, (walk, page)) in walks.iter().zip(&pages).enumerate() {
                members.extend(page.iter().map(|key| Item { source, key, ..walk.tag }));
            }
            for step in members.chunks(pace.step()) {
                pace.wait(step.len()).await;
                if let Some(voider) = voider {
                    let now = Time::now();
                    for member in step {
                        let Item { actions, key, argument, .. } = walks[member.source].tag;
                        voider.before_member(actions, (key, argument), member.key, now);
                    }
                }
                let hear = |members: &[Item<'_>], result: Result<u64, Error>| match result {
                    Ok(found) => report.found(&members[0], found),
                    Err(error) => members
                        .iter()
                        .for_each(|member| walks[member.source].error = Some(error.clone())),
                };
                self.unlink(b"", step, patience, hear).await;
            }
            for Walk { tag, error, .. } in walks.extract_if(.., |walk| walk.is_over) {
                unfit.extend(sort_out(&[tag], [error.map_or(Ok(0), Err)], report));
            }
        }
        unfit
    }

    /// A message is owed again for as long as a delete of its rule is, since it must follow that.
    async fn publish(&self, items: &[Item<'_>], patience: Patience, report: &mut Report) {
        let request = |item: &Item<'_>| {
            // Our reader subscribes at the channel's slot, since the cluster's bus can drop a message.
            let mut request = Request { is_portable: true, ..self.request("PUBLISH", item.key) };
            request.command.arg(item.argument);
            request
        };
        for items in items.chunk_by(|a, b| a.actions.rule == b.actions.rule) {
            let earlier = report.error.clone().filter(|_| report.owes(&items[0]));
            let answers = self.run(&items.iter().map(request).collect::<Vec<_>>(), patience).await;
            for (item, answer) in items.iter().zip(answers) {
                match answer.as_ref().err().or(earlier.as_ref()) {
                    Some(error) => report.fail(item, None, error),
                    None => report.confirm(item),
                }
            }
        }
    }
}

impl<'a> Walk<'a> {
    fn new(&tag: &Item<'a>) -> Self {
        Self { tag, command: "SSCAN", cursor: 0, server: None, is_over: false, error: None }
    }

    /// Moves on by one answer, and returns the keys that it lists.
    fn turn((walk, answer): (&mut Self, Answer)) -> Vec<Vec<u8>> {
        let page = answer.and_then(|(page, from)| {
            require_server(&mut walk.server, from)?;
            parsed::<(u64, Vec<Vec<u8>>)>(page)
        });
        match page {
            Ok((cursor, page)) => {
                (walk.cursor, walk.is_over) = (cursor, cursor == 0);
                let members = page.iter().step_by(if walk.command == "ZSCAN" { 2 } else { 1 });
                return members.map(|member| [walk.tag.argument, member].concat()).collect();
            }
            Err(error) if error.is(RefusalKind::WrongType) && walk.command == "SSCAN" => {
                (walk.command, walk.cursor) = ("ZSCAN", 0)
            }
            Err(error) => (walk.error, walk.is_over) = (Some(error), true),
        }
        Vec::new()
    }
}

fn number(answer: Answer) -> Result<u64, Error> {
    parsed(answer?.0)
}

fn record(items: &[Item<'_>], result: Result<u64, Error>, report: &mut Report) {
    match result {
        Ok(found) => {
            report.found(&items[0], found);
            items.iter().for_each(|item| report.confirm(item));
        }
        Err(error) => items.iter().for_each(|item| report.fail(item, None, &error)),
    }
}

/// Records each outcome, and returns the items whose key holds something else.
fn sort_out<'a>(
    items: &[Item<'a>],
    outcomes: impl IntoIterator<Item = Result<u64, Error>>,
    report: &mut Report,
) -> Vec<Item<'a>> {
    let mut unfit = Vec::new();
    for (item, outcome) in items.iter().zip(outcomes) {
        match outcome {
            Err(error) if error.is(RefusalKind::WrongType) => unfit.push(*item),
            outcome => record(&[*item], outcome, report),
        }
    }
    unfit
}
