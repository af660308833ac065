//! The pods that may not be evicted. Every eviction and every move is checked here.

use std::fmt;

use jiff::Timestamp;

use crate::{
    model::{DoNotEvict, Pod},
    policy::{EvictionCause, EvictionScope},
};

/// Why a rule may not evict a pod. `Display` completes the sentence "... cannot be evicted, since".
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exemption {
    Terminating,
    DaemonSet,
    Static,
    Critical,
    Reserved,
    DoNotEvict(DoNotEvict),
    /// The pod has an `emptyDir` on disk, which is given up only in a memory emergency.
    LocalData,
    OutOfScope(EvictionScope),
}

impl Exemption {
    /// Returns what protects `pod` from a rule with this scope and cause, if anything does.
    pub(crate) fn of(
        pod: &Pod,
        scope: EvictionScope,
        cause: EvictionCause,
        now: Timestamp,
    ) -> Option<Self> {
        if pod.termination_deadline.is_some() {
            Some(Self::Terminating)
        } else if pod.daemon_set.is_some() {
            Some(Self::DaemonSet)
        } else if pod.mirror {
            Some(Self::Static)
        } else if pod.critical || pod.system_cores {
            Some(Self::Critical)
        } else if pod.reserved {
            Some(Self::Reserved)
        } else if let Some(why) = pod.do_not_evict.filter(|why| why.applies_at(now)) {
            Some(Self::DoNotEvict(why))
        } else if pod.has_local_data && !cause.is_emergency() {
            Some(Self::LocalData)
        } else if !scope.includes(pod) {
            Some(Self::OutOfScope(scope))
        } else {
            None
        }
    }
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminating => f.write_str("it is already terminating"),
            Self::DaemonSet => f.write_str("it belongs to a DaemonSet"),
            Self::Static => f.write_str("it is a static pod"),
            Self::Critical => f.write_str("it is a system pod"),
            Self::Reserved => f.write_str("its OvercommitPolicy lists it as reserved"),
            Self::DoNotEvict(why) => why.fmt(f),
            Self::LocalData => f.write_str("it would lose the data in its emptyDir"),
            Self::OutOfScope(scope) => write!(f, "it is not a {}", describe_scope(*scope)),
        }
    }
}

/// Whether a rule with this scope and cause may evict `pod`.
pub fn may_evict(pod: &Pod, scope: EvictionScope, cause: EvictionCause, now: Timestamp) -> bool {
    Exemption::of(pod, scope, cause, now).is_none()
}

/// Names one pod of a scope, with no article.
pub(super) fn describe_scope(scope: EvictionScope) -> &'static str {
    match scope {
        EvictionScope::DeclaredEvictable => "pod annotated katalyst.kubewharf.io/evictable=true",
        EvictionScope::VolcanoBestEffort => "pod annotated volcano.sh/qos-level=BE",
        EvictionScope::All => "pod that may be evicted",
        EvictionScope::Replicated => "replicated or batch pod",
        EvictionScope::Nothing => "pod that eviction.scope: none lets go",
    }
}
