//! The API group, version and plural under which the API server serves each kind.

use kube::{api::ApiResource, core::GroupVersionKind};
use plimsoll_core::policy::Kind;

/// The kind of Karpenter's overlays. It is no [`Kind`] of policy, since it governs no node.
pub(crate) const OVERLAY_KIND: &str = "NodeOverlay";

/// The API coordinates of a [`Kind`]. They are an extension because the core crate has no `kube`.
pub trait KindExt: Sized {
    fn api_resource(self) -> ApiResource;

    /// Returns the name of the kind's CustomResourceDefinition.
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
            Self::ColocationPolicy | Self::BalancePolicy | Self::OvercommitPolicy => {
                ("plimsoll.dev", "v1alpha1")
            }
            Self::ConfigMap => ("", "v1"),
        };

        let gvk = GroupVersionKind::gvk(group, version, &self.to_string());
        ApiResource::from_gvk(&gvk)
    }
}

pub(crate) fn overlay_resource() -> ApiResource {
    let gvk = GroupVersionKind::gvk("karpenter.sh", "v1alpha1", OVERLAY_KIND);
    ApiResource::from_gvk_with_plural(&gvk, "nodeoverlays")
}
