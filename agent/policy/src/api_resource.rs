//! Where the API server serves each kind of policy.

use kube::{api::ApiResource, core::GroupVersionKind};
use plimsoll_core::policy::Kind;

/// The API coordinates of a [`Kind`]. They are an extension because the core crate has no `kube`.
pub trait KindExt: Sized {
    fn api_resource(self) -> ApiResource;

    /// The name of the kind's CustomResourceDefinition.
    fn crd_name(self) -> String {
        let ApiResource { plural, group, .. } = self.api_resource();
        format!("{plural}.{group}")
    }
}

impl KindExt for Kind {
    fn api_resource(self) -> ApiResource {
        let (group, version) = match self {
            Self::NodeOvercommitConfig => ("overcommit.katalyst.kubewharf.io", "v1alpha1"),
            Self::NodeSchedulingConfig => ("scheduling.vke.volcengine.com", "v1beta1"),
            Self::AdminQoSConfiguration | Self::KatalystCustomConfig => {
                ("config.katalyst.kubewharf.io", "v1alpha1")
            }
            Self::ColocationPolicy | Self::BalancePolicy => ("plimsoll.dev", "v1alpha1"),
            Self::ConfigMap => ("", "v1"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.to_string()))
    }
}

/// Karpenter's kind. It is not a policy, since it governs no node.
pub(super) const OVERLAY: &str = "NodeOverlay";

pub(super) fn overlay_resource() -> ApiResource {
    let kind = GroupVersionKind::gvk("karpenter.sh", "v1alpha1", OVERLAY);
    ApiResource::from_gvk_with_plural(&kind, "nodeoverlays")
}
