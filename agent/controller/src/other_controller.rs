//! Another project's controller, known by the leases that it renews.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, runtime::watcher::Config};

use plimsoll_cluster::{Mirror, mirror};

/// A controller that has not renewed its lease for this long has gone.
const SILENCE: SignedDuration = SignedDuration::from_mins(2);

pub(crate) struct OtherController(Mirror<Timestamp>);

impl OtherController {
    pub(crate) fn watch(leases: Api<Lease>, config: Config, is_its_name: fn(&str) -> bool) -> Self {
        Self(mirror(leases, config, move |lease: Lease| {
            is_its_name(&lease.name_any()).then_some(lease.spec?.renew_time?.0)
        }))
    }

    /// Also while the leases are not known yet.
    pub(crate) fn may_be_running(&self) -> bool {
        let is_recent = |renewed: &Timestamp| Timestamp::now().duration_since(*renewed) < SILENCE;
        self.0
            .borrow()
            .as_ref()
            .is_none_or(|leases| leases.values().any(is_recent))
    }
}
