//! Parses and checks the arguments and files that several commands take.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use plimsoll_core::{
    decide::Usage,
    model::quantity,
    policy::{Amplification, Sourced},
    text::escape_control_chars,
};
use plimsoll_policy::{Document, Overlay, PolicySet, PolicySettings, Target};

/// Parses `cpu=1500m,memory=6Gi`, or one of the two, as the usage of online pods.
pub(crate) fn amounts(text: &str) -> Result<Usage> {
    let mut usage = Usage::default();
    for assignment in text.split(',') {
        let (resource, amount) = assignment.split_once('=').unwrap_or_default();
        let amount = amount.trim();

        let is_repeated = match resource.trim() {
            "cpu" => usage.online_cpu.replace(quantity::cpu(amount)?).is_some(),
            "memory" => {
                let memory = quantity::memory(amount)?;
                usage.online_memory.replace(memory).is_some()
            }
            _ => bail!("write it like cpu=1500m,memory=6Gi"),
        };
        ensure!(!is_repeated, "give each resource once");
    }
    Ok(usage)
}

/// Loads the policies among the documents. Fails if one is invalid, or its kind looks misspelled.
pub(crate) fn valid_policies(
    documents: &[Document],
    settings: &PolicySettings,
) -> Result<PolicySet> {
    let mut policies = PolicySet::new(settings.clone());
    policies.load(documents);

    let mut errors = Vec::new();
    for report in policies.reports() {
        errors.extend(report.error_lines());
    }
    for skip_reason in documents.iter().filter_map(Document::skip_reason) {
        if skip_reason.is_error {
            errors.push(skip_reason.message);
        }
    }

    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(policies)
}

/// Returns a line for each error in a `NodeOverlay`, which names the file and the object.
pub(crate) fn overlay_errors(overlay: &Overlay) -> impl Iterator<Item = String> {
    let location = format!("{}: {} {}", overlay.origin, Overlay::KIND, overlay.name);
    overlay
        .errors
        .iter()
        .map(move |error| escape_control_chars(&format!("{location}: {error}")))
}

/// Fails if any `NodeOverlay` has an error.
pub(crate) fn valid_overlays(overlays: &[Overlay]) -> Result<()> {
    let errors: Vec<_> = overlays.iter().flat_map(overlay_errors).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// Returns the amplification that wins when pools play no part.
pub(crate) fn amplification(policies: &PolicySet) -> Option<Sourced<Amplification>> {
    let resolution = policies.resolve(&Target::Standalone, Timestamp::now());
    resolution.policy.amplification
}
