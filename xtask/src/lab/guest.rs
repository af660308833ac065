//! Each node's name and addresses.

use super::NODE;

/// One of the lab's nodes, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Guest(pub(super) u8);

impl Guest {
    /// `lab-node`, `lab-node-2` and so on.
    pub fn name(self) -> String {
        self.numbered(NODE)
    }

    /// The name of its own copy of something. The first node's is plain.
    pub(super) fn numbered(self, name: &str) -> String {
        if self.0 == 0 {
            name.into()
        } else {
            format!("{name}-{}", self.0 + 1)
        }
    }

    /// The tap device that its QEMU attaches to.
    pub(super) fn link(self) -> String {
        self.numbered("guest")
    }

    pub(super) fn address(self) -> String {
        format!("10.0.2.{}", 15 + self.0)
    }

    pub(super) fn pods(self) -> String {
        format!("10.0.{}.0/24", 3 + self.0)
    }
}
