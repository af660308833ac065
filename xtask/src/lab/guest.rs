//! The names and addresses of the lab's guests, the virtual machines that are its nodes.
//!
//! All of them follow from a guest's index, so none is stored.

/// The name of the first node.
pub const NODE: &str = "lab-node";

/// The first guest has the address 10.0.2.15, and the others follow it.
const FIRST_ADDRESS_OCTET: u8 = 15;
/// The first guest's pods are in 10.0.3.0/24, and each other guest has the next subnet.
const FIRST_POD_SUBNET_OCTET: u8 = 3;

/// A virtual machine of the lab, and the node that it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guest {
    /// The guest's place among the lab's guests, counted from 0.
    index: u8,
}

impl Guest {
    pub(super) const FIRST: Self = Self::new(0);

    pub(super) const fn new(index: u8) -> Self {
        Self { index }
    }

    /// Returns the node's name: `lab-node`, `lab-node-2` and so on.
    pub fn name(self) -> String {
        self.numbered(NODE)
    }

    /// Names something that each guest has one of: `base` for the first guest, `base-2` for the
    /// second, and so on.
    pub(super) fn numbered(self, base: &str) -> String {
        if self == Self::FIRST {
            base.to_owned()
        } else {
            format!("{base}-{}", self.index + 1)
        }
    }

    /// Returns the name of the tap device that the guest's QEMU attaches to.
    pub(super) fn tap_device(self) -> String {
        self.numbered("guest")
    }

    /// Returns the node's IP address.
    pub(super) fn address(self) -> String {
        format!("10.0.2.{}", FIRST_ADDRESS_OCTET + self.index)
    }

    /// Returns the subnet from which the node's pods get their addresses.
    pub(super) fn pod_cidr(self) -> String {
        format!("10.0.{}.0/24", FIRST_POD_SUBNET_OCTET + self.index)
    }
}
