//! Takes each row of an event through its table's plan.

use super::{Interruption, Reader};
use crate::model::actions::Action;
use crate::model::occasion::Occasion;
use crate::model::reason::Reason;
use crate::model::work::BATCH_BYTES;
use crate::rules::Made;
use crate::rules::section::Operation;
use crate::source::binlog::gather::Slot;
use crate::source::binlog::input::Malformed;
use crate::source::binlog::plan::{Plan, RowOutcome, Scratch};
use crate::source::binlog::rows::{Change, Rows};
use crate::source::binlog::trail::{Fate, Traced};

impl Reader {
    pub(super) async fn rows(&mut self, rows: &Rows<'_>, plan: &Plan) -> Result<(), Interruption> {
        let hidden_cascades = rows.hides_cascades(self.schema.survey.catalogue.server.is_mariadb());
        let occasion = self.occasion(rows.operation.statement(), plan.label.clone());
        let reason = match plan.can_read_rows() {
            true => {
                if self.keeps_events_apart {
                    self.flush().await?;
                }
                let walked = self.walk(rows, (plan, &occasion), hidden_cascades).await?;
                self.trace(plan, &occasion);
                if self.keeps_events_apart {
                    self.flush().await?;
                }
                match walked {
                    Ok(()) => return Ok(()),
                    Err(Malformed) => Reason::Undecodable,
                }
            }
            false => Reason::Schema,
        };
        let concerned = plan
            .targets
            .iter()
            .filter(|target| plan.may_concern(target, rows.operation, hidden_cascades));
        let lookouts = plan.lookouts.iter().filter(|_| rows.operation != Operation::Insert);
        let rules = concerned.map(|target| &target.rule).chain(lookouts.map(|it| &it.rule));
        self.affect(rules.map(|rule| (rule.clone(), reason)).collect());
        Ok(())
    }

    async fn walk(
        &mut self,
        rows: &Rows<'_>,
        (plan, occasion): (&Plan, &Occasion),
        hidden_cascades: bool,
    ) -> Result<Result<(), Malformed>, Interruption> {
        self.schema.rely_on(plan, &self.tracker.cursor);
        let Ok(images) = rows.images() else { return Ok(Err(Malformed)) };
        let Ok(mut walk) = rows.walk(&images, &plan.layout) else { return Ok(Err(Malformed)) };
        let (mut change, mut scratch) = (Change::default(), Scratch::default());
        let mut dropped = None::<Box<Made>>;
        loop {
            match walk.next(&mut change) {
                Ok(true) => {}
                end => return Ok(end.map(drop)),
            }
            let operation = plan.operation(rows.operation, &change);
            for target in &plan.targets {
                let outcome = match target.wants(operation, hidden_cascades) {
                    true => {
                        let slot = self.gather().slot(&target.rule);
                        let before = slot.made.bytes();
                        let outcome =
                            target.apply(operation, &change, &mut scratch, &mut slot.made);
                        if slot.made.bytes() > before {
                            slot.made.commits.add(occasion.committed, 1);
                        }
                        slot.rows += u64::from(!matches!(outcome, RowOutcome::Ignored(_)));
                        outcome
                    }
                    false => RowOutcome::Ignored(Fate::On),
                };
                match (outcome, &self.trail) {
                    (RowOutcome::Ignored(fate), Some(trail)) => {
                        let dropped = dropped.get_or_insert_default();
                        dropped.clear();
                        target.make_anyway(operation, &change, &mut scratch, dropped);
                        trail.lock().add(
                            occasion,
                            (&target.rule.name, fate),
                            dropped,
                            &mut Traced::default(),
                        );
                    }
                    (RowOutcome::Matched | RowOutcome::Ignored(_), _) => {}
                    (RowOutcome::Unknown(reason), _) => {
                        let gather = self.gather();
                        let scans = (reason == Reason::Cascade).then(|| {
                            target.scans(Some(&change).filter(|_| gather.has_few_purges()))
                        });
                        match scans.flatten() {
                            Some(scans) => {
                                gather.add_unknown(&target.rule, (reason, Some(occasion)), scans)
                            }
                            None => self.unknown(&target.rule, reason),
                        }
                    }
                }
            }
            for lookout in plan.lookouts.iter().filter(|_| operation != Operation::Insert) {
                let recent = std::mem::take(&mut self.recent);
                let slot = self.gather().slot(&lookout.rule);
                let outcome = lookout.apply(operation, &change, &recent, &mut slot.made);
                slot.rows += u64::from(outcome != Ok(false));
                self.recent = recent;
                if let Err(reason) = outcome {
                    self.unknown(&lookout.rule, reason);
                }
            }
            if self.transaction.held.is_some() || self.gathered.bytes() >= BATCH_BYTES {
                self.trace(plan, occasion);
            }
            match &mut self.transaction.held {
                Some(held) if held.bytes() + self.prepared.bytes() > self.memory / 2 => {
                    self.purge_instead_of_holding()
                }
                Some(held) => held.close_batch(),
                None if self.gathered.bytes() >= BATCH_BYTES => self.flush().await?,
                None => {}
            }
        }
    }

    /// Notes that all which the plan's rules have made since the last call was for `occasion`.
    fn trace(&mut self, plan: &Plan, occasion: &Occasion) {
        let gather = self.transaction.held.as_mut().unwrap_or(&mut self.gathered);
        if self.keeps_events_apart {
            gather.occasion = Some(occasion.clone().into());
        }
        let rules =
            plan.targets.iter().map(|it| &it.rule).chain(plan.lookouts.iter().map(|it| &it.rule));
        for rule in rules.filter(|rule| rule.bloom.is_none()) {
            let Slot { made, traced, .. } = gather.slot(rule);
            if made.first_glob_for.is_none() && !made.keys(Action::Pattern).is_empty() {
                made.first_glob_for = Some(occasion.clone());
            }
            if let Some(trail) = &self.trail {
                trail.lock().add(occasion, (&rule.name, Fate::Acted), made, traced);
            }
        }
    }

    /// Pausing cannot free what XA holds, since the commit is further on in the stream.
    fn purge_instead_of_holding(&mut self) {
        let rules: Vec<_> = self.gather().rules().cloned().collect();
        self.gather().drop_actions();
        self.affect(rules.into_iter().map(|rule| (rule, Reason::Oversized)).collect());
    }
}
