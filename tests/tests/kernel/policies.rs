//! The policy files that several tests give to a standalone agent.

/// A valid file that has no policy in it.
pub(crate) const NO_POLICY: &str = "# No objects.\n";

/// Returns a policy that limits best-effort pods to this share of the machine, less what online
/// pods use. It asks for the idle class, so that the host's kernel version changes no result.
///
/// The latency guard is off and recovery is quick, so that other work on the machine changes no
/// result.
pub(crate) fn throttling(threshold_percent: u32) -> String {
    format!(
        "apiVersion: plimsoll.dev/v1alpha1
kind: ColocationPolicy
metadata: {{name: test}}
spec:
  cpu:
    thresholdPercent: {threshold_percent}
    recoveryPercent: 50
    idleClass: true
    latencyGuard: {{enabled: false}}
"
    )
}

/// Returns the [`throttling`] policy for 80%, with this YAML as its `burst` section.
pub(crate) fn with_burst(section: &str) -> String {
    format!("{}  burst: {section}\n", throttling(80))
}

/// Returns the [`throttling`] policy for 80%, annotated so that the agent only observes.
pub(crate) fn observing() -> String {
    let annotated = r#"name: test, annotations: {plimsoll.dev/observe: "true"}"#;
    throttling(80).replace("name: test", annotated)
}
