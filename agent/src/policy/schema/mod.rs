//! One file for each kind: the type that its CRD is generated from, and how it becomes rules.
//!
//! Comments on the fields of those types are what `kubectl explain` prints.

pub mod allow_list;
pub mod balance;
pub mod colocation;
pub mod eviction;
mod memory;
pub mod overcommit;
pub mod overlay;
mod protection;
pub mod scheduling;
pub mod status;
mod victims;
mod volcano;
mod volcano_json;

pub use allow_list::AllowList;
pub use balance::Balancing;
pub use colocation::Colocation;
pub use eviction::{Eviction, Reach};
pub use overcommit::Overcommit;
pub use scheduling::Scheduling;
use serde_json::Value;
pub use volcano::Volcano;

use super::{AnyKind, Settings, Target, findings::Findings};

/// The body of one object, checked and ready to be matched against many nodes.
pub trait Policy: Sized {
    const KIND: AnyKind;
    /// Whether an object without a body means something.
    const BODY_OPTIONAL: bool = false;

    /// The result counts only if no error was added to `findings`.
    fn read(body: &Value, settings: &Settings, findings: &mut Findings) -> Option<Self>;

    fn matches(&self, target: &Target) -> bool;

    /// Why it does not match.
    fn miss(&self, target: &Target) -> String {
        target.missed_by(None)
    }

    /// Among objects of one kind that match a node, the highest wins.
    fn rank(&self) -> i64 {
        0
    }

    /// A paused version is not adopted, and the one before it stays in force.
    fn is_paused(&self) -> bool {
        false
    }
}
