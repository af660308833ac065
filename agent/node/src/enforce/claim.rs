//! Who governs a best-effort root. Both signs are on the cgroup itself, so they need no state folder.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
};

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

/// Says that the cgroup's quota and idle class are Plimsoll's. Only root can set or see it.
const MARK: &str = "trusted.plimsoll";
const VERSION: &[u8] = b"1";

pub(super) struct Claim {
    root: File,
    held: bool,
}

impl Claim {
    pub(super) fn on(root: &Path) -> io::Result<Self> {
        Ok(Self {
            root: File::open(root)?,
            held: false,
        })
    }

    pub(super) fn is_held(&self) -> bool {
        self.held
    }

    /// False while another agent has it. The kernel takes it back from one that dies.
    pub(super) fn take(&mut self) -> bool {
        self.held = !matches!(self.root.try_lock(), Err(TryLockError::WouldBlock));
        self.held
    }

    pub(super) fn give_up(&mut self) {
        self.held &= self.root.unlock().is_err();
    }

    pub(super) fn is_marked(&self) -> bool {
        fgetxattr(&self.root, MARK, &mut [0; 8]).is_ok()
    }

    /// Where it cannot be set, what is left behind is only reported.
    pub(super) fn mark(&self, own: bool) {
        let _ = match own {
            true => fsetxattr(&self.root, MARK, VERSION, XattrFlags::empty()),
            false => fremovexattr(&self.root, MARK),
        };
    }
}
