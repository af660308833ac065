//! Reclaims best-effort pods' page cache, on a thread of its own, since that can take seconds.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use crate::cgroup::{Error, Tree};
use plimsoll_core::model::Bytes;

/// The kernel may take more than it is asked for, in proportion.
const STEP: Bytes = Bytes(32 << 20);
/// A request that the kernel cannot meet is costly: it tries 16 times, and disturbs every CPU.
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// The control thread shares its cgroup, and goes first.
const NICENESS: i32 = 10;

#[derive(Default)]
pub struct Reclaimer {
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
        self.requests
            .iter()
            .for_each(|requests| drop(requests.try_send((tree.clone(), amount))));
    }
}

fn serve(requests: mpsc::Receiver<(Tree, Bytes)>, reclaimed: &AtomicU64) {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    let mut backoff = Backoff::default();
    for (tree, amount) in requests {
        if backoff.is_waiting(Instant::now()) {
            continue;
        }
        match reclaim(&tree, amount, reclaimed) {
            Ok(()) => backoff = Backoff::default(),
            Err(_) => backoff.fail(Instant::now()),
        }
    }
}

/// Fails when the kernel finds less than it is asked for.
fn reclaim(tree: &Tree, amount: Bytes, reclaimed: &AtomicU64) -> Result<(), Error> {
    let Tree {
        mounts,
        best_effort,
        ..
    } = tree;
    let mut left = amount;
    while left > Bytes(0) {
        let step = left.min(STEP);
        let before = mounts.charged(best_effort)?;
        if let Err(error) = mounts.reclaim(best_effort, step) {
            let freed = before - mounts.charged(best_effort)?;
            reclaimed.fetch_add(freed.min(step).0, Relaxed);
            return Err(error);
        }

        // The fall in what is charged would say less, while a pod fills the cache again.
        reclaimed.fetch_add(step.0, Relaxed);
        left = left - step;
    }
    Ok(())
}

#[derive(Default)]
struct Backoff {
    delay: Duration,
    until: Option<Instant>,
}

impl Backoff {
    fn is_waiting(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    fn fail(&mut self, now: Instant) {
        self.delay = (2 * self.delay).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        self.until = Some(now + self.delay);
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, path::Path};

    use super::*;
    use crate::cgroup::Mounts;

    /// An imitation of cgroup v2, and the folder of its best-effort root.
    fn imitation(root: &Path) -> (Tree, std::path::PathBuf) {
        let dir = root.join("kubepods/besteffort");
        fs::create_dir_all(&dir).unwrap();
        fs::write(root.join("cgroup.controllers"), "cpu memory").unwrap();
        fs::write(dir.join("memory.current"), "1000000").unwrap();
        (Tree::discover(Mounts::find(root).unwrap()).unwrap(), dir)
    }

    #[test]
    fn the_kernel_is_asked_for_files_alone() {
        let root = tempfile::tempdir().unwrap();
        let (tree, dir) = imitation(root.path());
        fs::write(dir.join("memory.reclaim"), "").unwrap();

        let reclaimed = AtomicU64::new(0);
        reclaim(&tree, Bytes(4096), &reclaimed).unwrap();
        assert_eq!(
            fs::read_to_string(dir.join("memory.reclaim")).unwrap(),
            "4096 swappiness=0"
        );
        assert_eq!(reclaimed.load(Relaxed), 4096);
    }

    #[test]
    fn mapped_and_dirty_pages_are_not_asked_for() {
        let root = tempfile::tempdir().unwrap();
        let (tree, dir) = imitation(root.path());
        let stat = "file_mapped 100\nfile_dirty 20\nfile_writeback 3\ninactive_file 600\nactive_file 400\n";
        fs::write(dir.join("memory.stat"), stat).unwrap();

        assert_eq!(
            tree.mounts.droppable_cache(&tree.best_effort).unwrap(),
            Bytes(877)
        );
    }

    #[test]
    fn a_failure_is_not_repeated_at_once() {
        let roots = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        let (failing, failing_dir) = imitation(roots[0].path());
        let (working, working_dir) = imitation(roots[1].path());
        symlink(&failing_dir, failing_dir.join("memory.reclaim")).unwrap();
        fs::write(working_dir.join("memory.reclaim"), "").unwrap();

        let (requests, inbox) = mpsc::channel();
        requests.send((failing, STEP)).unwrap();
        requests.send((working, STEP)).unwrap();
        drop(requests);
        let reclaimed = AtomicU64::new(0);
        serve(inbox, &reclaimed);
        assert_eq!(reclaimed.load(Relaxed), 0);
    }
}
