//! The kinds of object that carry policy.

use std::fmt;

use kube::{api::ApiResource, core::GroupVersionKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const VOLCANO_CONFIG_MAP: &str = "volcano-agent-configuration";
/// Where Volcano's ConfigMap counts. The first wins.
pub const VOLCANO_NAMESPACES: [&str; 2] = ["kube-system", "volcano-system"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    NodeOvercommitConfig,
    NodeSchedulingConfig,
    AdminQoSConfiguration,
    KatalystCustomConfig,
    ColocationPolicy,
    /// Volcano's `volcano-agent-configuration`.
    ConfigMap,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::NodeOvercommitConfig,
        Self::NodeSchedulingConfig,
        Self::AdminQoSConfiguration,
        Self::KatalystCustomConfig,
        Self::ColocationPolicy,
        Self::ConfigMap,
    ];

    pub fn api_resource(self) -> ApiResource {
        let (group, version) = match self {
            Self::NodeOvercommitConfig => ("overcommit.katalyst.kubewharf.io", "v1alpha1"),
            Self::NodeSchedulingConfig => ("scheduling.vke.volcengine.com", "v1beta1"),
            Self::AdminQoSConfiguration | Self::KatalystCustomConfig => {
                ("config.katalyst.kubewharf.io", "v1alpha1")
            }
            Self::ColocationPolicy => ("plimsoll.dev", "v1alpha1"),
            Self::ConfigMap => ("", "v1"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.to_string()))
    }

    pub fn crd_name(self) -> String {
        AnyKind::from(self).crd_name()
    }

    /// The kind of a whole object, if it carries policy and is one of these.
    pub fn of(object: &Value) -> Option<Self> {
        AnyKind::of(object).and_then(|found| Self::ALL.into_iter().find(|kind| found == *kind))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Every kind of policy. [`Kind`] is released and can gain no variant, so later kinds come here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AnyKind {
    BalancePolicy,
    #[serde(untagged)]
    Released(Kind),
}

impl AnyKind {
    pub const CONFIG_MAP: Self = Self::Released(Kind::ConfigMap);

    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL
            .into_iter()
            .map(Self::Released)
            .chain([Self::BalancePolicy])
    }

    pub fn api_resource(self) -> ApiResource {
        let Self::Released(kind) = self else {
            let (group, version) = ("plimsoll.dev", "v1alpha1");
            return ApiResource::from_gvk(&GroupVersionKind::gvk(
                group,
                version,
                &self.to_string(),
            ));
        };
        kind.api_resource()
    }

    pub fn crd_name(self) -> String {
        let ApiResource { plural, group, .. } = self.api_resource();
        format!("{plural}.{group}")
    }

    /// The kind of a whole object, if it carries policy.
    ///
    /// `apiVersion` plays no part, so that a wrong one is reported and not passed over.
    pub fn of(object: &Value) -> Option<Self> {
        let kind = Self::deserialize(object.get("kind")?).ok()?;
        kind.carries_policy(object).then_some(kind)
    }

    /// Whether an object known to be of this kind is a policy.
    pub(super) fn carries_policy(self, object: &Value) -> bool {
        self != Kind::ConfigMap || object["metadata"]["name"] == VOLCANO_CONFIG_MAP
    }

    /// The top-level field that holds the policy.
    pub(super) fn body_field(self) -> &'static str {
        if self == Kind::ConfigMap {
            "data"
        } else {
            "spec"
        }
    }

    pub(super) fn is_namespaced(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Self::Released(AdminQoSConfiguration | KatalystCustomConfig | ConfigMap)
        )
    }
}

impl From<Kind> for AnyKind {
    fn from(kind: Kind) -> Self {
        Self::Released(kind)
    }
}

impl PartialEq<Kind> for AnyKind {
    fn eq(&self, kind: &Kind) -> bool {
        *self == Self::Released(*kind)
    }
}

impl fmt::Display for AnyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Released(kind) => kind.fmt(f),
            later => fmt::Debug::fmt(later, f),
        }
    }
}

/// Karpenter's kind. It is no policy, since it governs no node.
pub(super) const OVERLAY: &str = "NodeOverlay";

pub(super) fn overlay_resource() -> ApiResource {
    let kind = GroupVersionKind::gvk("karpenter.sh", "v1alpha1", OVERLAY);
    ApiResource::from_gvk_with_plural(&kind, "nodeoverlays")
}
