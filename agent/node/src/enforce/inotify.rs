//! A thin wrapper around inotify, through which the agent learns that something else has written
//! a control file or created a cgroup.

use std::{
    ffi::CStr,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Result,
};

const READ_BUFFER_BYTES: usize = 1024;

/// An inotify watch descriptor. Watching the same file again gives the same ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WatchId(i32);

/// A change to a watched file or directory.
pub(super) struct InotifyEvent<'a> {
    pub(super) watch: WatchId,
    pub(super) flags: ReadFlags,
    /// The name of the entry that changed, if the watch is on a directory.
    pub(super) file_name: Option<&'a CStr>,
}

/// A non-blocking inotify instance.
pub(super) struct Inotify(OwnedFd);

impl Inotify {
    pub(super) fn new() -> Result<Self> {
        inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).map(Self)
    }

    pub(super) fn add_watch(&self, path: &Path, flags: WatchFlags) -> Result<WatchId> {
        inotify::add_watch(&self.0, path, flags).map(WatchId)
    }

    /// Removes a watch, if it still exists. The kernel keeps the watch on a control file even after
    /// its cgroup is gone, so every watch must be removed explicitly.
    pub(super) fn remove_watch(&self, watch: WatchId) {
        let _ = inotify::remove_watch(&self.0, watch.0);
    }

    /// Passes each queued event to `handle`, and returns once the queue is empty.
    pub(super) fn drain(&self, mut handle: impl FnMut(InotifyEvent<'_>)) {
        let mut buffer = [MaybeUninit::uninit(); READ_BUFFER_BYTES];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);

        while let Ok(event) = reader.next() {
            handle(InotifyEvent {
                watch: WatchId(event.wd()),
                flags: event.events(),
                file_name: event.file_name(),
            });
        }
    }
}

impl AsFd for Inotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
