//! One file for each kind: the type that its CRD is generated from, and how it becomes rules.
//!
//! Comments on the fields of those types are what `kubectl explain` prints.

pub(crate) mod allow_list;
pub(crate) mod balance;
pub(crate) mod colocation;
pub(crate) mod eviction;
mod memory;
pub(crate) mod overcommit;
pub(crate) mod overlay;
mod protection;
pub(crate) mod scheduling;
pub(crate) mod status;
mod victims;
mod volcano;
mod volcano_json;

pub(crate) use allow_list::AllowList;
pub(crate) use balance::Balancing;
pub(crate) use colocation::Colocation;
pub(crate) use eviction::{Eviction, Reach};
pub(crate) use overcommit::Overcommit;
pub(crate) use scheduling::Scheduling;
use serde_json::Value;
pub(crate) use volcano::Volcano;

use super::{Kind, Settings, Target, findings::Findings};

/// The body of one object, checked and ready to be matched against many nodes.
pub(crate) trait Policy: Sized {
    const KIND: Kind;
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
