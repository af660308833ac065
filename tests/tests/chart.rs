//! Tests of the Helm chart as it is rendered with no cluster, as by Argo CD and `helm template`.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use xtask::{Helm, workspace};

const HELM_VERSIONS: [Helm; 2] = [Helm::V3, Helm::V4];

/// The head of a MutatingAdmissionPolicy in the stable API, which Kubernetes 1.36 introduced.
const V1_ADMISSION_POLICY: &str =
    "admissionregistration.k8s.io/v1\nkind: MutatingAdmissionPolicy\n";

/// Renders the chart with Helm's `arguments`, which spaces separate.
fn render(helm: Helm, arguments: &str) -> Result<String> {
    let arguments: Vec<&str> = arguments.split_whitespace().collect();
    helm.template(&arguments)
}

/// Checks that both versions of Helm render `text`.
fn ensure_rendered(arguments: &str, text: &str) -> Result<()> {
    for helm in HELM_VERSIONS {
        ensure!(
            render(helm, arguments)?.contains(text),
            "{helm:?} {arguments} lacks {text}"
        );
    }
    Ok(())
}

/// Checks that neither version of Helm renders `text`.
fn ensure_not_rendered(arguments: &str, text: &str) -> Result<()> {
    for helm in HELM_VERSIONS {
        ensure!(
            !render(helm, arguments)?.contains(text),
            "{helm:?} {arguments} has {text}"
        );
    }
    Ok(())
}

#[test]
fn the_release_hook_is_rendered_only_on_request() -> Result<()> {
    ensure_not_rendered("", "kind: Job")?;
    ensure_rendered("--set=release.hook=always", "kind: Job")
}

#[test]
fn the_way_of_admission_follows_the_values_and_the_kubernetes_version() -> Result<()> {
    ensure_rendered("", "kind: MutatingWebhookConfiguration")?;
    ensure_rendered("--kube-version=1.36.1", V1_ADMISSION_POLICY)?;

    // Asking for the admission policy gives the stable API only on a version that has it.
    ensure_not_rendered("--set=admission=policy", V1_ADMISSION_POLICY)?;
    ensure_not_rendered(
        "--kube-version=1.35.1 --set=admission=policy",
        V1_ADMISSION_POLICY,
    )?;
    ensure_rendered(
        "--kube-version=1.36.1 --set=admission=policy",
        V1_ADMISSION_POLICY,
    )
}

/// Argo CD passes the APIs that the cluster serves, and those count for more than its version.
#[test]
fn a_list_of_served_apis_overrides_the_kubernetes_version() -> Result<()> {
    let only_beta_is_served = "--kube-version=1.36.1 -a apps/v1/Deployment \
                               -a admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy";

    ensure_not_rendered(only_beta_is_served, V1_ADMISSION_POLICY)?;
    ensure_rendered(
        only_beta_is_served,
        r#"sync-options: "Delete=false,Prune=false"}"#,
    )
}

#[test]
fn a_crd_can_be_skipped() -> Result<()> {
    ensure_rendered("", "name: colocationpolicies.plimsoll.dev")?;
    ensure_not_rendered(
        "--set=crds.skip={colocationpolicies.plimsoll.dev}",
        "name: colocationpolicies.",
    )
}

#[test]
fn the_security_settings_for_openshift_and_selinux_are_rendered() -> Result<()> {
    ensure_rendered("", "resourceNames: [nonroot-v2]")?;
    ensure_rendered(
        "--set=agent.seLinuxOptions.type=super_t",
        r#"seLinuxOptions: {"type":"super_t"}"#,
    )
}

#[test]
fn the_agent_has_the_hosts_pids_unless_that_is_turned_off() -> Result<()> {
    ensure_rendered("", "hostPID: true")?;
    ensure_not_rendered("--set=agent.hostPID=false", "hostPID")
}

#[test]
fn a_controller_on_the_host_network_needs_a_port_other_than_kubelets() -> Result<()> {
    ensure_rendered(
        "--set=controller.hostNetwork=true,controller.webhookPort=9443",
        "hostNetwork: true",
    )?;

    let error = render(Helm::V4, "--set=controller.hostNetwork=true").unwrap_err();
    ensure!(error.to_string().contains("10250 is kubelet's"), "{error}");
    Ok(())
}

#[test]
fn prometheus_labels_become_flags() -> Result<()> {
    ensure_rendered(
        "--set=prometheus.url=http://p,prometheus.labels.cluster=a",
        "label=cluster=a",
    )
}

/// Flux drops symbolic links when it fetches a chart.
#[test]
fn the_chart_has_no_link_for_flux_to_drop() -> Result<()> {
    ensure_no_links_under(&workspace().join("deploy/chart"))
}

fn ensure_no_links_under(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        ensure!(!path.is_symlink(), "{} is a link", path.display());

        if path.is_dir() {
            ensure_no_links_under(&path)?;
        }
    }
    Ok(())
}
