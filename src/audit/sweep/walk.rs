//! Makes keys from rows, for the templates whose keys do not tell their rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Auditor, CHEAPER, MAX_CHUNK, Opinion};
use crate::audit::census::NAMES_PER_STEP;
use crate::audit::contents::Contents;
use crate::audit::family::{Family, Lead};
use crate::audit::panel::Judgement;
use crate::audit::second_look::Court;
use crate::audit::{Error, hash};
use crate::model::keys::Name;

/// A command walks through as many rows of a table as it takes keys, and at least through these.
const LEAST_ROWS: usize = 100_000;

impl Auditor {
    /// Gives the keys that have waited for this their verdicts.
    pub(super) async fn walk_tables(&mut self) -> Result<(), Error> {
        for (index, mut unmet) in std::mem::take(&mut self.to_walk) {
            let Some(family) = self.family(index).await? else { continue };
            let (mut leads, mut is_whole) = (BTreeMap::<Name, Lead>::new(), !family.is_partial);
            for (place, member) in family.members.iter().enumerate() {
                let columns = Vec::from_iter(
                    family.rule.used.iter().filter_map(|it| member.layout.place(it)),
                );
                let Some(mut walk) = member.layout.walk(&columns) else { continue };
                let step = CHEAPER * self.inspector.pace.step().min(NAMES_PER_STEP / CHEAPER);
                let mut left = self.scope.keys.map_or(usize::MAX, |keys| keys.max(LEAST_ROWS));
                while left > 0 {
                    self.inspector.pace.wait(step / CHEAPER).await;
                    let rows = self.inspector.readers[member.source].step(&mut walk, step).await?;
                    for (row, probe) in
                        rows.iter().filter_map(|row| Some((row, member.path.probe_for(row)?)))
                    {
                        let names = self
                            .inspector
                            .names_of(&family, member, row, &self.templates.contexts)
                            .await?;
                        let is_wanted = |name: &Name| {
                            self.awaiting.contains_key(&hash(name))
                                && self.templates.all[index].fits(&name.key)
                        };
                        for name in names.into_iter().filter(is_wanted) {
                            unmet.remove(&name);
                            let probes = vec![Vec::new(); family.members.len()];
                            let new = Lead {
                                name: name.clone(),
                                probes,
                                is_whole: false,
                                is_by_value: false,
                            };
                            let probes = &mut leads.entry(name).or_insert(new).probes[place];
                            probes.extend(
                                (probes.len() <= family.most_rows()
                                    && probes.last() != Some(&probe))
                                .then(|| probe.clone()),
                            );
                        }
                        if leads.len() >= MAX_CHUNK {
                            is_whole = false;
                            self.try_leads(
                                index,
                                &family,
                                std::mem::take(&mut leads).into_values().collect(),
                            )
                            .await?;
                        }
                    }
                    self.attend().await?;
                    is_whole &= rows.len() < step || left > step;
                    left = if rows.len() < step { 0 } else { left.saturating_sub(step) };
                }
            }
            let is_own = |name: &Name| !self.templates.is_made_elsewhere(index, &name.key);
            let finish = |lead: Lead| Lead { is_whole: is_whole && is_own(&lead.name), ..lead };
            unmet.retain(is_own);
            let leads = leads.into_values().map(finish).collect();
            let court = self.try_leads(index, &family, leads).await?;
            let leads = self.leads_by_value(&court, &Vec::from_iter(&unmet)).await?;
            self.judge_leads(index, &court, leads).await?;
        }
        std::mem::take(&mut self.awaiting)
            .into_iter()
            .for_each(|(name, opinion)| self.count(name, opinion));
        Ok(())
    }

    async fn leads_by_value(&mut self, court: &Court, names: &[&Name]) -> Result<Vec<Lead>, Error> {
        let (mut leads, mut done) = (Vec::new(), 0);
        while done < names.len() {
            for stored in self.inspector.values(&names[done..]).await? {
                leads.extend(
                    Contents::of(&stored)
                        .and_then(|it| court.family.lead_by_value(names[done], &it, &court.panel)),
                );
                done += 1;
            }
            self.attend().await?;
        }
        Ok(leads)
    }

    async fn try_leads(
        &mut self,
        index: usize,
        family: &Arc<Family>,
        leads: Vec<Lead>,
    ) -> Result<Court, Error> {
        let court = self.convene(index, family.clone(), &leads).await?;
        self.judge_leads(index, &court, leads).await.map(|()| court)
    }

    async fn judge_leads(
        &mut self,
        index: usize,
        court: &Court,
        leads: Vec<Lead>,
    ) -> Result<(), Error> {
        let (judgements, mut suspects) = (self.judge(court, &leads).await?, Vec::new());
        for (lead, (judgement, _)) in leads.into_iter().zip(judgements) {
            match (Opinion::of(&judgement, index), self.awaiting.get_mut(&hash(&lead.name))) {
                (Some(new), Some(old)) => *old = new.max(*old),
                (None, Some(_))
                    if lead.is_by_value || matches!(judgement, Judgement::Differs(_)) =>
                {
                    self.awaiting.remove(&hash(&lead.name));
                    suspects.push(lead);
                }
                _ => {}
            }
        }
        self.suspect(court, &suspects).await
    }
}
