//! The writers and the readers.
//!
//! A row is cached, written up to three times in a row, and then never written again, so no later
//! delete can make up for a lost one. It is read until its round ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use fastrand::Rng;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::schemes::{Application, Each, Scheme};
use super::site::Site;
use crate::support::wait_until;

const WRITERS: usize = 2;
const WRITE_EVERY: Duration = Duration::from_millis(50);
const READ_EVERY: Duration = Duration::from_millis(10);
/// Rows are cached this many ids before they are written.
const AHEAD: u32 = 10;
/// For each scheme, so that one whose reads hang takes no reads from another.
const READS_AT_ONCE: usize = 24;
/// Of the rows, one in this many has readers with claims that are slower than the delay.
const SLOW_EVERY: u32 = 5;

pub struct Load {
    pub shared: Arc<Shared>,
    random: Rng,
    writers: Vec<JoinHandle<()>>,
    readers: Vec<JoinHandle<()>>,
    runtime: Runtime,
}

pub struct Shared {
    pub application: Application,
    /// The first row that no writer has taken.
    next_id: AtomicU32,
    /// Also the source of versions, so that none comes twice.
    pub writes: AtomicU32,
    /// Commits whose writer still owes a delete.
    invalidating: AtomicU32,
    reads: Each<Arc<Semaphore>>,
    is_writing: AtomicBool,
    is_reading: AtomicBool,
}

impl Load {
    pub fn new(site: &Site, seed: u64) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let shared = Arc::new(Shared {
            application: runtime.block_on(async { Application::new(site) }),
            next_id: 0.into(),
            writes: 0.into(),
            invalidating: 0.into(),
            reads: Scheme::ALL.map(|_| Semaphore::new(READS_AT_ONCE).into()),
            is_writing: false.into(),
            is_reading: false.into(),
        });
        Self { shared, random: Rng::with_seed(seed), writers: vec![], readers: vec![], runtime }
    }

    /// No key has this id or a higher one.
    pub fn id_limit(&self) -> u32 {
        self.shared.next_id.load(Relaxed) + AHEAD
    }

    pub fn start(&mut self) {
        self.shared.is_writing.store(true, Relaxed);
        self.shared.is_reading.store(true, Relaxed);
        self.readers.push(self.runtime.spawn(self.shared.clone().keep_reading(self.random.fork())));
        for _ in 0..WRITERS {
            let writer = self.shared.clone().keep_writing(self.random.fork());
            self.writers.push(self.runtime.spawn(writer));
        }
    }

    /// Returns when the writers have sent all their deletes too.
    pub fn stop_writing(&mut self) {
        self.shared.is_writing.store(false, Relaxed);
        join(&self.runtime, &mut self.writers);
        wait_until("the writers owe no delete", || self.shared.invalidating.load(Relaxed) == 0);
    }

    pub fn stop_reading(&mut self) {
        self.shared.is_reading.store(false, Relaxed);
        join(&self.runtime, &mut self.readers);
        wait_until("every read has ended", || {
            self.shared.reads.iter().all(|reads| reads.available_permits() == READS_AT_ONCE)
        });
    }
}

fn join(runtime: &Runtime, tasks: &mut Vec<JoinHandle<()>>) {
    wait_until("the load has stopped", || tasks.iter().all(JoinHandle::is_finished));
    tasks.drain(..).for_each(|task| runtime.block_on(task).unwrap());
}

impl Shared {
    async fn keep_writing(self: Arc<Self>, mut random: Rng) {
        while self.is_writing.load(Relaxed) {
            let id = self.next_id.fetch_add(1, Relaxed);
            self.read(id + AHEAD);
            for left in (0..random.u8(1..=3)).rev() {
                let version = self.writes.fetch_add(1, Relaxed) + 1;
                let sql = if left == 0 && id % 4 == 1 {
                    format!("DELETE FROM shop.items WHERE id = {id}")
                } else {
                    format!(
                        "INSERT INTO shop.items (id, version) VALUES ({id}, {version}) \
                         ON DUPLICATE KEY UPDATE version = {version}"
                    )
                };
                self.application.commit(&sql).await;
                self.invalidating.fetch_add(1, Relaxed);
                let shared = self.clone();
                tokio::spawn(async move {
                    shared.application.invalidate(id).await;
                    shared.invalidating.fetch_sub(1, Relaxed);
                });
                sleep(WRITE_EVERY).await;
            }
        }
    }

    /// Most reads are of the newest rows, where a fill can race with a delete.
    async fn keep_reading(self: Arc<Self>, mut random: Rng) {
        let first = self.next_id.load(Relaxed);
        while self.is_reading.load(Relaxed) {
            let next = self.next_id.load(Relaxed);
            let reach = [4, 40, 100, u32::MAX][random.usize(..4)];
            self.read(random.u32(next.saturating_sub(reach).max(first)..=next));
            sleep(READ_EVERY).await;
        }
    }

    /// Every scheme is asked for the same row at the same moment.
    fn read(self: &Arc<Self>, id: u32) {
        for scheme in Scheme::ALL {
            let Ok(permit) = self.reads[scheme as usize].clone().try_acquire_owned() else {
                continue;
            };
            let shared = self.clone();
            tokio::spawn(async move {
                shared.application.read(scheme, id, id.is_multiple_of(SLOW_EVERY)).await;
                drop(permit);
            });
        }
    }
}
