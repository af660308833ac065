//! The controller's part in turning new pods' requests into batch resources.
//!
//! Both ways of admission go by the `conversion` in each `ColocationPolicy`'s status.

mod exclusions;
mod hooks;
mod offers;

pub(crate) use exclusions::{ExclusionWatch, Exclusions};
pub(crate) use hooks::{Conversions, Step, configure, watch};
pub(crate) use offers::BatchOffers;
