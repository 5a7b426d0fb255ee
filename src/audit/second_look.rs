//! Tells a stale key from one whose delete is on its way.
//!
//! A suspect is put on the watchlist and read again. It then waits until every change from before that
//! reading has had both deletes. It is stale if none of them touched it, and a last reading finds the
//! same value and the same rows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::family::{Family, Lead, Way};
use super::inspector::{Inspector, Sight};
use super::panel::{Judgement, Panel};
use super::watchlist::{Watch, Watchlist};
use super::{Board, Error, StaleKey, Verdict, hash};
use crate::base::time::Time;
use crate::cache::Manner;
use crate::model::actions::{Action, Actions};
use crate::model::context::Context;
use crate::model::keys::Name;

/// The time of a place in the binlog is known only to about this.
const MARGIN: Duration = Duration::from_secs(1);
const CHECK_STALE_EVERY: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 100;

/// A family, and the panel that has learnt its values.
#[derive(Clone)]
pub struct Court {
    pub family: Arc<Family>,
    pub panel: Arc<Panel>,
}

struct Suspect {
    court: Court,
    lead: Lead,
    finding: StaleKey,
    digests: [u64; 2],
    watch: Watch,
    since: Time,
}

pub struct SecondLook {
    pub board: Arc<Mutex<Board>>,
    pub watchlist: Arc<Watchlist>,
    pub policy: Policy,
    /// Oldest first.
    suspects: VecDeque<Suspect>,
    /// The stale keys that have not been repaired, each with the digest of its value.
    stale: BTreeMap<Name, (Court, Lead, u64)>,
    /// When some of those were last read, and the last of them.
    checked: (Time, Name),
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub repairs: bool,
    /// The daemon lists only what is stale now, and a command all that it has found.
    pub is_continuous: bool,
    /// How long a suspect may wait for owed deletes before it counts as unknown.
    pub patience: Duration,
}

impl Court {
    pub fn judge(&self, sight: &Sight) -> Judgement {
        sight.example(&self.family).map_or(Judgement::Unknown, |example| self.panel.judge(&example))
    }
}

impl SecondLook {
    pub fn new(board: Arc<Mutex<Board>>, watchlist: Arc<Watchlist>, policy: Policy) -> Self {
        let (suspects, stale, checked) = Default::default();
        Self { board, watchlist, policy, suspects, stale, checked }
    }

    pub fn waiting(&self) -> usize {
        self.suspects.len()
    }

    fn count(&self, court: &Court, name: &Name, verdict: Verdict) {
        self.board.lock().count(hash(name), &court.family.rule.name, verdict);
    }

    /// Each of the leads gets its verdict, now or later.
    pub async fn suspect(
        &mut self,
        inspector: &mut Inspector,
        court: &Court,
        mut leads: &[Lead],
        contexts: &[Arc<Context>],
    ) -> Result<(), Error> {
        let family = &court.family;
        while !leads.is_empty() {
            let watches = Vec::from_iter(
                leads.iter().take(AT_ONCE).map(|lead| self.watchlist.watch(&lead.name)),
            );
            let sights = inspector.look(family, &leads[..watches.len()]).await?;
            let own = leads.split_off(..sights.len()).unwrap_or_default();
            for ((lead, sight), watch) in own.iter().zip(sights).zip(watches) {
                let (columns, is_orphan) = match court.judge(&sight) {
                    Judgement::Differs(columns)
                        if is_still_made(inspector, family, lead, &sight, contexts).await? =>
                    {
                        (columns, false)
                    }
                    Judgement::Orphaned(columns) => (columns, true),
                    other => {
                        self.count(
                            court,
                            &lead.name,
                            if other == Judgement::Fresh {
                                Verdict::Fresh
                            } else {
                                Verdict::Unknown
                            },
                        );
                        continue;
                    }
                };
                let digests = sight.digests();
                if self.stale.get(&lead.name).is_some_and(|known| known.2 == digests[0]) {
                    self.count(court, &lead.name, Verdict::Stale);
                    continue;
                }
                let columns =
                    columns.into_iter().map(|it| family.columns[it].name.clone()).collect();
                let finding = StaleKey {
                    rule: family.rule.name.clone(),
                    columns,
                    is_orphan,
                    is_repaired: false,
                };
                self.suspects.push_back(Suspect {
                    court: court.clone(),
                    lead: lead.clone(),
                    finding,
                    digests,
                    watch,
                    since: Time::now(),
                });
            }
        }
        Ok(())
    }

    /// Takes the last look at the suspects whose time has come.
    pub async fn attend(&mut self, inspector: &mut Inspector) -> Result<(), Error> {
        let settled = self.watchlist.settled();
        while let Some(first) = self.suspects.front() {
            let (court, is_ripe) =
                (first.court.clone(), |it: &Suspect| it.since + MARGIN <= settled);
            if !is_ripe(first) {
                if !first.watch.is_touched()
                    && Time::now().since(first.since) < self.policy.patience
                {
                    break;
                }
                self.board.lock().unconfirmed += u64::from(!first.watch.is_touched());
                self.count(&court, &first.lead.name, Verdict::Unknown);
                self.suspects.pop_front();
                continue;
            }
            let ripe = self
                .suspects
                .iter()
                .take_while(|it| is_ripe(it) && Arc::ptr_eq(&it.court.family, &court.family));
            let leads = Vec::from_iter(ripe.take(AT_ONCE).map(|it| it.lead.clone()));
            for sight in inspector.look(&court.family, &leads).await? {
                let Some(suspect) = self.suspects.pop_front() else { break };
                match !suspect.watch.is_touched() && sight.digests() == suspect.digests {
                    true => self.convict(inspector, suspect).await?,
                    false => self.count(&court, &suspect.lead.name, Verdict::Unknown),
                }
            }
        }
        self.board.lock().suspects = self.suspects.len();
        self.check_stale(inspector).await
    }

    async fn convict(&mut self, inspector: &Inspector, suspect: Suspect) -> Result<(), Error> {
        let Suspect { court, lead, mut finding, digests, .. } = suspect;
        let Policy { repairs, is_continuous, .. } = self.policy;
        self.count(&court, &lead.name, Verdict::Stale);
        if repairs {
            let Name { key, field } = &lead.name;
            let action = if field.is_some() { Action::Field } else { Action::Delete };
            let actions = Actions::new(
                finding.rule.clone(),
                action,
                [key].into_iter().chain(field).collect(),
            );
            let report = inspector
                .cache
                .perform(&[actions.into()], Manner { is_retry: true, is_recovering: false })
                .await;
            report.error.map_or(Ok(()), Err)?;
            finding.is_repaired = true;
            self.board.lock().note_repair(&lead.name, &finding.rule);
        }
        let (mut board, most) = (self.board.lock(), if is_continuous { 1000 } else { 100_000 });
        if board.stale.len() < most && !(repairs && is_continuous) {
            board.stale.insert(lead.name.clone(), finding);
            self.stale
                .extend(is_continuous.then(|| (lead.name.clone(), (court, lead, digests[0]))));
        }
        Ok(())
    }

    /// Reads some of the stale keys again, so that the problem ends when they are gone.
    async fn check_stale(&mut self, inspector: &mut Inspector) -> Result<(), Error> {
        if self.stale.is_empty() || Time::now().since(self.checked.0) < CHECK_STALE_EVERY {
            return Ok(());
        }
        let (later, earlier) =
            (self.stale.range(&self.checked.1..).skip(1), self.stale.range(..&self.checked.1));
        let in_turn = later.chain(earlier).chain(self.stale.range(&self.checked.1..).take(1));
        let known = Vec::from_iter(
            in_turn.take(10 * inspector.pace.step().min(AT_ONCE)).map(|(_, it)| it.clone()),
        );
        for same_court in known.chunk_by(|a, b| Arc::ptr_eq(&a.0.family, &b.0.family)) {
            let (court, leads) =
                (&same_court[0].0, Vec::from_iter(same_court.iter().map(|it| it.1.clone())));
            let mut done = 0;
            while done < leads.len() {
                for sight in inspector.look(&court.family, &leads[done..]).await? {
                    let (_, lead, digest) = &same_court[done];
                    if sight.digests()[0] != *digest
                        || matches!(
                            court.judge(&sight),
                            Judgement::Fresh | Judgement::Unknown | Judgement::Doubtful
                        )
                    {
                        self.stale.remove(&lead.name);
                        self.board.lock().forget(&lead.name);
                    }
                    (self.checked.1, done) = (lead.name.clone(), done + 1);
                }
            }
        }
        self.checked.0 = Time::now();
        Ok(())
    }

    /// The rules or the tables have changed, so what is known of them may be wrong.
    pub fn forget_all(&mut self) {
        self.suspects.clear();
        std::mem::take(&mut self.stale).keys().for_each(|name| self.board.lock().forget(name));
    }
}

/// A lookup may have come to give other keys since the lead was made.
async fn is_still_made(
    inspector: &Inspector,
    family: &Family,
    lead: &Lead,
    sight: &Sight,
    contexts: &[Arc<Context>],
) -> Result<bool, Error> {
    for (member, row) in
        sight.rows.iter().flat_map(|it| &it.rows).filter(|_| family.way == Way::ByLookup)
    {
        if !inspector
            .names_of(family, &family.members[*member], row, contexts)
            .await?
            .contains(&lead.name)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
