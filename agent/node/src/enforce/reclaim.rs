//! Reclaims the page cache of best-effort pods, through the best-effort root's `memory.reclaim`.
//!
//! The Governor decides when and how much. A write to that file can block for seconds, so the
//! writes run on a thread of their own.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use plimsoll_core::model::Bytes;

use crate::cgroup::{Error, KubepodsTree};

/// The most to ask for in one write. The kernel may reclaim more than it is asked for, in
/// proportion to the request.
const MAX_STEP: Bytes = Bytes(32 << 20);

/// A request that the kernel cannot meet is costly: it tries 16 times, and disturbs every CPU. So
/// each failure is followed by a backoff, which starts at this value and doubles.
const INITIAL_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The nice value of the reclaim thread. The control thread is in the same cgroup, and goes first.
const NICENESS: i32 = 10;
/// How many requests may wait behind the one in progress.
const QUEUE_CAPACITY: usize = 1;

/// A request to reclaim `amount` from the best-effort pods of `tree`.
struct ReclaimRequest {
    tree: KubepodsTree,
    amount: Bytes,
}

/// A handle on the reclaim thread.
#[derive(Default)]
pub struct Reclaimer {
    /// The thread's queue. The thread does not start until the first request.
    requests: Option<mpsc::SyncSender<ReclaimRequest>>,
    reclaimed_bytes: Arc<AtomicU64>,
}

impl Reclaimer {
    /// Returns the total that has been reclaimed so far.
    pub fn reclaimed(&self) -> Bytes {
        Bytes(self.reclaimed_bytes.load(Relaxed))
    }

    /// Queues a request, without blocking. The request is dropped if the queue is full, since the
    /// next reading leads to a new one.
    pub fn request(&mut self, tree: &KubepodsTree, amount: Bytes) {
        if self.requests.is_none() {
            self.requests = self.start_thread().ok();
        }

        if let Some(requests) = &self.requests {
            let tree = tree.clone();
            let _ = requests.try_send(ReclaimRequest { tree, amount });
        }
    }

    fn start_thread(&self) -> io::Result<mpsc::SyncSender<ReclaimRequest>> {
        let (requests, inbox) = mpsc::sync_channel(QUEUE_CAPACITY);
        let reclaimed_bytes = self.reclaimed_bytes.clone();

        thread::Builder::new()
            .name("reclaim".into())
            .spawn(move || serve_requests(inbox, &reclaimed_bytes))?;
        Ok(requests)
    }
}

/// Runs the reclaim thread, until the [`Reclaimer`] is dropped.
fn serve_requests(inbox: mpsc::Receiver<ReclaimRequest>, reclaimed_bytes: &AtomicU64) {
    // On Linux, a nice value belongs to one thread.
    let this_thread = rustix::thread::gettid();
    let _ = rustix::process::setpriority_process(Some(this_thread), NICENESS);

    let mut backoff = ReclaimBackoff::default();
    for request in inbox {
        if backoff.is_active(Instant::now()) {
            continue;
        }

        match reclaim(&request.tree, request.amount, reclaimed_bytes) {
            Ok(()) => backoff = ReclaimBackoff::default(),
            Err(_) => backoff.record_failure(Instant::now()),
        }
    }
}

/// Reclaims `amount` in steps, and adds each step to `reclaimed_bytes`. Fails as soon as the kernel
/// finds less than it is asked for.
fn reclaim(tree: &KubepodsTree, amount: Bytes, reclaimed_bytes: &AtomicU64) -> Result<(), Error> {
    let mounts = &tree.mounts;
    let root = &tree.best_effort;

    let mut remaining = amount;
    while remaining > Bytes(0) {
        let step = remaining.min(MAX_STEP);
        let charged_before = mounts.charged_memory(root)?;

        if let Err(error) = mounts.reclaim(root, step) {
            // The kernel does not say how much of the step it reclaimed, so estimate that.
            let freed = charged_before - mounts.charged_memory(root)?;
            reclaimed_bytes.fetch_add(freed.min(step).0, Relaxed);
            return Err(error);
        }

        // Count the whole step. The fall in charged memory would understate it whenever a pod is
        // filling the cache again.
        reclaimed_bytes.fetch_add(step.0, Relaxed);
        remaining = remaining - step;
    }
    Ok(())
}

/// The exponential backoff after failed requests, during which new requests are dropped.
#[derive(Default)]
struct ReclaimBackoff {
    delay: Duration,
    until: Option<Instant>,
}

impl ReclaimBackoff {
    fn is_active(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    fn record_failure(&mut self, now: Instant) {
        self.delay = (2 * self.delay).clamp(INITIAL_BACKOFF, MAX_BACKOFF);
        self.until = Some(now + self.delay);
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, path::PathBuf};

    use tempfile::TempDir;

    use super::*;
    use crate::cgroup::Mounts;

    const BEST_EFFORT_ROOT: &str = "kubepods/besteffort";

    /// A temporary folder that imitates cgroup v2, with a best-effort root.
    struct FakeCgroups {
        mount: TempDir,
    }

    impl FakeCgroups {
        fn new() -> Self {
            let mount = tempfile::tempdir().unwrap();
            fs::create_dir_all(mount.path().join(BEST_EFFORT_ROOT)).unwrap();
            fs::write(mount.path().join("cgroup.controllers"), "cpu memory").unwrap();

            let cgroups = Self { mount };
            fs::write(cgroups.root_file("memory.current"), "1000000").unwrap();
            cgroups
        }

        fn root_file(&self, name: &str) -> PathBuf {
            self.mount.path().join(BEST_EFFORT_ROOT).join(name)
        }

        fn tree(&self) -> KubepodsTree {
            KubepodsTree::discover(Mounts::find(self.mount.path()).unwrap()).unwrap()
        }
    }

    #[test]
    fn the_kernel_is_asked_to_reclaim_without_swapping() {
        let cgroups = FakeCgroups::new();
        let reclaim_file = cgroups.root_file("memory.reclaim");
        fs::write(&reclaim_file, "").unwrap();
        let reclaimed_bytes = AtomicU64::new(0);

        reclaim(&cgroups.tree(), Bytes(4096), &reclaimed_bytes).unwrap();

        let written = fs::read_to_string(reclaim_file).unwrap();
        assert_eq!(written, "4096 swappiness=0");
        assert_eq!(reclaimed_bytes.load(Relaxed), 4096);
    }

    #[test]
    fn mapped_and_dirty_pages_do_not_count_as_droppable() {
        let cgroups = FakeCgroups::new();
        let stat = "file_mapped 100\n\
                    file_dirty 20\n\
                    file_writeback 3\n\
                    inactive_file 600\n\
                    active_file 400\n";
        fs::write(cgroups.root_file("memory.stat"), stat).unwrap();
        let tree = cgroups.tree();

        let droppable = tree.mounts.droppable_cache(&tree.best_effort).unwrap();

        assert_eq!(droppable, Bytes(877));
    }

    #[test]
    fn a_request_right_after_a_failure_is_dropped() {
        // A link to a directory exists, but cannot be written.
        let failing = FakeCgroups::new();
        symlink(failing.mount.path(), failing.root_file("memory.reclaim")).unwrap();
        let working = FakeCgroups::new();
        fs::write(working.root_file("memory.reclaim"), "").unwrap();

        let (requests, inbox) = mpsc::channel();
        for cgroups in [&failing, &working] {
            let request = ReclaimRequest {
                tree: cgroups.tree(),
                amount: MAX_STEP,
            };
            requests.send(request).unwrap();
        }
        drop(requests);
        let reclaimed_bytes = AtomicU64::new(0);

        serve_requests(inbox, &reclaimed_bytes);

        assert_eq!(reclaimed_bytes.load(Relaxed), 0);
    }
}
