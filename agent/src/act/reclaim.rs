//! Reclaims best-effort pods' page cache, on a thread of its own, since that can take seconds.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use crate::{cgroup::Tree, model::Bytes};

/// The kernel may take more than it is asked for, in proportion.
const STEP: Bytes = Bytes(32 << 20);
/// The control thread shares its cgroup, and goes first.
const NICENESS: i32 = 10;

#[derive(Default)]
pub(crate) struct Reclaimer {
    /// The thread starts with the first request.
    requests: Option<mpsc::SyncSender<(Tree, Bytes)>>,
    reclaimed: Arc<AtomicU64>,
}

impl Reclaimer {
    pub fn reclaimed(&self) -> Bytes {
        Bytes(self.reclaimed.load(Relaxed))
    }

    /// One request waits behind the one in hand. Any more are dropped: the next reading asks again.
    pub fn request(&mut self, tree: &Tree, amount: Bytes) {
        if self.requests.is_none() {
            let ((requests, inbox), reclaimed) = (mpsc::sync_channel(1), self.reclaimed.clone());
            let started = thread::Builder::new()
                .name("reclaim".into())
                .spawn(move || serve(inbox, &reclaimed));
            self.requests = started.ok().map(|_| requests);
        }
        self.requests.iter().for_each(|requests| drop(requests.try_send((tree.clone(), amount))));
    }
}

fn serve(requests: mpsc::Receiver<(Tree, Bytes)>, reclaimed: &AtomicU64) {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    for (tree, mut left) in requests {
        // It fails when the kernel finds no more, as while the pages are dirty.
        while left > Bytes(0) && tree.mounts.reclaim(&tree.best_effort, left.min(STEP)).is_ok() {
            reclaimed.fetch_add(left.min(STEP).0, Relaxed);
            left = left - STEP;
        }
    }
}
