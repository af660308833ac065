//! Setup steps and waits that several files of this suite share.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{ApiLab, Workload};
use serde_json::json;
use xtask::lab::NODE;

/// The real size of the Node that most tests use.
pub(crate) const REAL_CPU: &str = "2";
pub(crate) const REAL_MEMORY: &str = "4Gi";

/// That Node's allocatable CPU at a ratio of 2.
pub(crate) const DOUBLED_MILLICORES: u64 = 4000;

/// Installs the chart with these values, and adds the Node [`NODE`] at its real size.
pub(crate) fn lab_with_node(values: &[&str]) -> Result<ApiLab> {
    let lab = ApiLab::installed(values)?;
    lab.add_node(NODE, REAL_CPU, REAL_MEMORY)?;
    Ok(lab)
}

/// Adds the Node [`NODE`] as Katalyst would leave it with both resources doubled. It has Katalyst's
/// annotations, and none of Plimsoll's.
pub(crate) fn add_node_amplified_by_katalyst(lab: &ApiLab) -> Result<()> {
    lab.add_node(NODE, REAL_CPU, REAL_MEMORY)?;

    let mut annotations = json!({});
    for field in ["capacity", "allocatable"] {
        for (resource, real, amplified) in [("cpu", REAL_CPU, "4"), ("memory", REAL_MEMORY, "8Gi")]
        {
            annotations[format!("katalyst.kubewharf.io/original_{field}_{resource}")] = real.into();
            annotations[format!("katalyst.kubewharf.io/overcommit_{field}_{resource}")] =
                amplified.into();
        }
    }

    let size = json!({"cpu": "4", "memory": "8Gi"});
    let change = json!({
        "metadata": {"annotations": annotations},
        "status": {"capacity": size, "allocatable": size},
    });
    lab.patch(&format!("node {NODE} --subresource=status"), &change)
}

/// Adds the Node [`NODE`] as Plimsoll's agent would leave it with both resources doubled.
pub(crate) fn add_node_amplified_by_plimsoll(lab: &ApiLab) -> Result<()> {
    add_node_amplified_by_katalyst(lab)?;

    lab.run(&format!(
        "annotate node {NODE} \
         plimsoll.dev/computed-for-cpu={REAL_CPU} plimsoll.dev/computed-for-memory={REAL_MEMORY}"
    ))?;
    Ok(())
}

/// Applies the `NodeOvercommitConfig` named `test`, with this ratio for CPU.
pub(crate) fn set_cpu_ratio(lab: &ApiLab, ratio: f64) -> Result<()> {
    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": ratio}}))
}

/// Binds the pod `large` to the Node. It requests 3 cores, so it fits only the amplified size.
pub(crate) fn overfill_node(lab: &ApiLab) -> Result<()> {
    lab.create(
        &Workload::idle("large")
            .request("cpu", "3")
            .with("spec nodeName", NODE),
    )
}

pub(crate) fn allocatable_millicores(lab: &ApiLab) -> Result<u64> {
    Ok(lab.node()?.status.allocatable.cpu.0)
}

pub(crate) fn until_allocatable_is(lab: &ApiLab, millicores: u64) -> Result<()> {
    lab.until(&format!("an allocatable of {millicores}m"), || {
        Ok(allocatable_millicores(lab)? == millicores)
    })
}

/// Returns the status conditions of a policy, as JSON text.
pub(crate) fn conditions_text(lab: &ApiLab, policy: &str) -> Result<String> {
    Ok(lab.get(policy)?["status"]["conditions"].to_string())
}

/// Fails unless `outcome` is an error whose message contains `text`.
pub(crate) fn ensure_fails_with<T>(outcome: Result<T>, text: &str) -> Result<()> {
    let error = outcome
        .err()
        .with_context(|| format!("expected {text:?}, but it succeeded"))?;
    ensure!(
        error.to_string().contains(text),
        "expected {text:?}, but got: {error}"
    );
    Ok(())
}

/// Repeats `attempt` until it fails with `text`. Admission takes a moment to see a change.
pub(crate) fn until_refused<T>(
    lab: &ApiLab,
    text: &str,
    attempt: impl Fn() -> Result<T>,
) -> Result<()> {
    lab.until(&format!("a refusal with {text:?}"), || {
        ensure_fails_with(attempt(), text)?;
        Ok(true)
    })
}

/// Repeats `attempt` until it succeeds. The text only names the attempt in a failure.
pub(crate) fn until_allowed<T>(
    lab: &ApiLab,
    what: &str,
    attempt: impl Fn() -> Result<T>,
) -> Result<()> {
    lab.until(what, || {
        attempt()?;
        Ok(true)
    })
}
