//! Checks what the chart installs: admission, the CRDs and the agents' RBAC permissions.

use anyhow::Result;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};
use plimsoll_cluster as cluster;
use plimsoll_core::{
    model::{TaintKeys, names::objects},
    policy::Kind,
};
use plimsoll_policy::{InstallOptions, KindExt, crds};

use super::{
    admission::{self, find_object},
    checkup::{CLUSTER, CheckSeverity, Checkup, FIX_AS_ADMINISTRATOR, FIX_BY_INSTALLING},
};

/// A permission that the agents' ServiceAccount should have.
struct AgentPermission {
    verb: &'static str,
    /// The resource as RBAC writes it, with any subresource after a slash.
    resource: &'static str,
    severity_if_missing: CheckSeverity,
    fix: &'static str,
}

const AGENT_PERMISSIONS: [AgentPermission; 5] = [
    AgentPermission::required("watch", "pods"),
    AgentPermission::required("patch", "nodes"),
    AgentPermission::required("patch", "nodes/status"),
    AgentPermission::required("create", "events"),
    AgentPermission {
        verb: "create",
        resource: "pods/eviction",
        severity_if_missing: CheckSeverity::Warning,
        fix: "for evictions, set eviction.enabled=true and observeOnly=false",
    },
];

pub(super) async fn check(client: &Client, namespace: &str, checkup: &mut Checkup) -> Result<()> {
    admission::check(client, namespace, checkup).await?;

    for kind in Kind::ALL {
        if kind != Kind::ConfigMap {
            check_crd(client, kind, checkup).await?;
        }
    }

    let user = format!("system:serviceaccount:{namespace}:{}", objects::AGENT);
    for permission in AGENT_PERMISSIONS {
        permission.check(client, &user, checkup).await;
    }
    Ok(())
}

/// Warns if Cluster Autoscaler runs, and the agents would not use the taint keys that it ignores.
pub(super) async fn check_autoscaler(
    client: &Client,
    install_options: &InstallOptions,
    checkup: &mut Checkup,
) {
    let assume_autoscaler_runs = true;
    let keeps_usual_keys = install_options.taint_keys(assume_autoscaler_runs) == TaintKeys::Usual;

    if keeps_usual_keys && cluster::autoscaler_status_exists(client).await == Some(true) {
        let message = "Cluster Autoscaler adds no nodes to a pool that has Plimsoll's taints";
        let fix = "set autoscalerTaints=auto, or give it --status-taint for each key";
        checkup.warn("autoscaler", CLUSTER, message, fix);
    }
}

/// Checks that a kind's CRD is installed, and keeps every field that Plimsoll reads.
async fn check_crd(client: &Client, kind: Kind, checkup: &mut Checkup) -> Result<()> {
    let subject = kind.to_string();
    let fix = "apply Plimsoll's CRD from deploy/crds, then the policies again";

    let Some(crd) = find_object(client, cluster::CRD_KIND, &kind.crd_name()).await? else {
        checkup.warn("CRDs", &subject, "not installed", fix);
        return Ok(());
    };

    let dropped_fields = crds::dropped_fields(kind, &crd).join(", ");
    if dropped_fields.is_empty() {
        checkup.pass("CRDs", &subject, "every field is stored");
    } else {
        let message = format!("the installed CRD drops {dropped_fields}");
        checkup.warn("CRDs", &subject, message, fix);
    }
    Ok(())
}

impl AgentPermission {
    const fn required(verb: &'static str, resource: &'static str) -> Self {
        Self {
            verb,
            resource,
            severity_if_missing: CheckSeverity::Error,
            fix: FIX_BY_INSTALLING,
        }
    }

    async fn check(&self, client: &Client, user: &str, checkup: &mut Checkup) {
        let subject = format!("{} {}", self.verb, self.resource);

        match self.is_granted(client, user).await {
            Ok(true) => checkup.pass("permissions", &subject, "the agents have this right"),
            Ok(false) => {
                let message = format!("the agents may not {subject}");
                let severity = self.severity_if_missing;
                checkup.add(severity, "permissions", &subject, message, self.fix);
            }
            Err(error) => {
                let reason = cluster::api_message(&error);
                let message = format!("cannot check the agents' rights: {reason}");
                checkup.warn("permissions", CLUSTER, message, FIX_AS_ADMINISTRATOR);
            }
        }
    }

    async fn is_granted(&self, client: &Client, user: &str) -> kube::Result<bool> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            ..ResourceAttributes::default()
        };
        let request = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: Some(user.into()),
                resource_attributes: Some(attributes),
                ..SubjectAccessReviewSpec::default()
            },
            ..SubjectAccessReview::default()
        };

        let review = Api::<SubjectAccessReview>::all(client.clone())
            .create(&PostParams::default(), &request)
            .await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
