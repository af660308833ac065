//! The controller's part in *conversion*, which turns a new pod's requests for CPU and memory into
//! requests for batch resources.
//!
//! The controller works out which pods each `ColocationPolicy` converts ([`offers`] and
//! [`exclusions`]), and writes that to `status.conversion` of the policy. Both ways of admission go
//! by that field. One is an admission policy in the API server, and the other is the webhook
//! ([`hooks`]).

mod exclusions;
mod hooks;
mod offers;

pub(crate) use self::{
    exclusions::{ExclusionWatch, Exclusions},
    hooks::{ConversionHook, Conversions, configure_hooks, watch},
    offers::BatchOffers,
};
