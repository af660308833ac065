//! Detects another project's controller by its leader election Leases.
//!
//! Plimsoll writes the status of Katalyst's and Karpenter's objects only where their own controller
//! does not run.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, runtime::watcher::Config};
use plimsoll_cluster::{ReflectorCache, reflect};

/// A controller that has not renewed its Lease for this long counts as gone.
const RENEWAL_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

/// A watch of one other controller's Leases.
pub(crate) struct OtherController {
    /// When each of the Leases was last renewed.
    renewals: ReflectorCache<Timestamp>,
}

impl OtherController {
    /// Watches the Leases that `config` selects and whose name passes `is_its_lease`.
    pub(crate) fn watch(
        leases: Api<Lease>,
        config: Config,
        is_its_lease: fn(&str) -> bool,
    ) -> Self {
        let renew_time = move |lease: Lease| {
            if !is_its_lease(&lease.name_any()) {
                return None;
            }
            Some(lease.spec?.renew_time?.0)
        };
        Self {
            renewals: reflect(leases, config, renew_time),
        }
    }

    /// Whether a Lease was renewed recently, or the Leases have not been listed yet.
    pub(crate) fn may_be_running(&self) -> bool {
        let renewals = self.renewals.borrow();
        let Some(renewals) = renewals.as_ref() else {
            return true;
        };

        let now = Timestamp::now();
        renewals
            .values()
            .any(|&renewed_at| now.duration_since(renewed_at) < RENEWAL_TIMEOUT)
    }
}
