//! The chart as it is rendered with no cluster, as by Argo CD and `helm template`.

use anyhow::{Result, ensure};
use xtask::{Helm, workspace};

const V1_POLICY: &str = "admissionregistration.k8s.io/v1\nkind: MutatingAdmissionPolicy\n";
const BETA_KIND: &str = "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy";

#[test]
fn what_is_rendered_follows_the_values_and_the_version() -> Result<()> {
    let served = format!("--kube-version=1.36.1 -a apps/v1/Deployment -a {BETA_KIND}");
    for (arguments, text, expected) in [
        ("", "kind: Job", false),
        ("--set=release.hook=always", "kind: Job", true),
        ("", "kind: MutatingWebhookConfiguration", true),
        ("--kube-version=1.36.1", V1_POLICY, true),
        (
            "--kube-version=1.35.1 --set=admission=policy",
            V1_POLICY,
            false,
        ),
        (&served, V1_POLICY, false),
        (
            &served,
            r#"sync-options: "Delete=false,Prune=false"}"#,
            true,
        ),
        ("--set=admission=policy", V1_POLICY, false),
        (
            "--kube-version=1.36.1 --set=admission=policy",
            V1_POLICY,
            true,
        ),
        ("", "name: colocationpolicies.plimsoll.dev", true),
        (
            "--set=crds.skip={colocationpolicies.plimsoll.dev}",
            "name: colocationpolicies.",
            false,
        ),
        ("", "resourceNames: [nonroot-v2]", true),
        (
            "--set=agent.seLinuxOptions.type=super_t",
            r#"seLinuxOptions: {"type":"super_t"}"#,
            true,
        ),
        (
            "--set=controller.hostNetwork=true,controller.webhookPort=9443",
            "hostNetwork: true",
            true,
        ),
        (
            "--set=prometheus.url=http://p,prometheus.labels.cluster=a",
            "label=cluster=a",
            true,
        ),
    ] {
        for helm in [Helm::V3, Helm::V4] {
            let rendered = helm.template(&arguments.split_whitespace().collect::<Vec<_>>())?;
            ensure!(
                rendered.contains(text) == expected,
                "{helm:?} {arguments}: {text}"
            );
        }
    }
    let clash = Helm::V4
        .template(&["--set=controller.hostNetwork=true"])
        .unwrap_err();
    ensure!(clash.to_string().contains("10250 is kubelet's"), "{clash}");
    Ok(())
}

#[test]
fn the_chart_has_no_link_for_flux_to_drop() -> Result<()> {
    let mut folders = vec![workspace().join("deploy/chart")];
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder)? {
            let path = entry?.path();
            ensure!(!path.is_symlink(), "{} is a link", path.display());
            folders.extend(path.is_dir().then_some(path));
        }
    }
    Ok(())
}
