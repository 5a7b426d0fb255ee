//! Waits for the leadership, and meanwhile keeps the store's connections going to whoever holds it.

use futures_util::FutureExt;
use tokio::sync::watch;
use tracing::info;

use super::checkpoints::Checkpoints;
use super::contender::Contender;
use super::instance::{Event, Instance, idle_store};
use super::{Error, admission};
use crate::engine::Tasks;

/// `None` if the process is told to stop first. `own_address` is that of its store.
pub async fn wait_to_lead(
    instance: &mut Instance,
    contender: &mut Contender,
    own_address: &str,
) -> Result<Option<Checkpoints>, Error> {
    instance.serve(idle_store(&instance.deployment), None);
    let ((found, mut faults), mut tasks) = (watch::channel(None), Tasks::<()>::default());
    if !instance.is_ready {
        let sources = instance.sources.iter().map(|it| (it.config.clone(), it.rules.clone()));
        tasks.spawn(
            admission::test(instance.deployment.clone(), sources.collect(), found).map(Some),
        );
    }
    for row in instance.sources.iter().filter_map(|source| source.row.clone()) {
        tasks.keep("a checkpoint's watch", async move { row.lock().await.watch().await });
    }
    let (mut holder, tested) = (contender.holder.subscribe(), faults.clone());
    let is_unfit = || tested.borrow().as_ref().is_some_and(|faults| !faults.is_empty());
    let mut taking = std::pin::pin!(contender.take(is_unfit));
    loop {
        tokio::select! {
            result = &mut taking => return result.inspect(|_| info!("this instance leads")).map(Some),
            Ok(()) = holder.changed() => {
                let leader = holder.borrow_and_update().clone();
                if let Some(leader) = &leader {
                    info!(leader, "another instance leads, so this one is a standby");
                }
                // At our own address is an earlier life of this instance.
                instance.forward_to(leader.as_deref().filter(|it| *it != own_address));
            }
            Ok(()) = faults.changed() => instance.faults = faults.borrow_and_update().clone(),
            Err(stopped) = tasks.next() => return Err(stopped.into()),
            event = instance.next_event() => match event {
                Event::Question(question) => instance.answer(question, None).await,
                Event::Review => instance.review(None).await,
                Event::Stop(result) => return result.map(|()| None),
            },
        }
        instance.admit();
    }
}
