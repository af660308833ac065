//! What several commands read from their arguments.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use plimsoll_core::{
    decide::Usage,
    model::quantity,
    policy::{Amplification, Sourced},
    text::escape_control_chars,
};
use plimsoll_policy::{Document, Overlay, PolicySet, PolicySettings, Target};

/// Reads `cpu=1500m,memory=6Gi`, or one of the two.
pub(crate) fn amounts(text: &str) -> Result<Usage> {
    let mut usage = Usage::default();
    for part in text.split(',') {
        let (name, amount) = part.split_once('=').unwrap_or_default();
        let repeated = match (name.trim(), amount.trim()) {
            ("cpu", it) => usage.online_cpu.replace(quantity::cpu(it)?).is_some(),
            ("memory", it) => usage.online_memory.replace(quantity::memory(it)?).is_some(),
            _ => bail!("write it like cpu=1500m,memory=6Gi"),
        };
        ensure!(!repeated, "give each resource once");
    }
    Ok(usage)
}

/// Fails if a policy among the documents is refused, or looks misspelt.
pub(crate) fn valid_policies(
    documents: &[Document],
    settings: &PolicySettings,
) -> Result<PolicySet> {
    let mut set = PolicySet::new(settings.clone());
    set.load(documents);
    let misspelt = documents
        .iter()
        .filter_map(Document::skip_reason)
        .filter(|each| each.is_error);
    let refused = set
        .reports()
        .into_iter()
        .flat_map(|report| report.error_lines());
    let errors: Vec<_> = refused.chain(misspelt.map(|each| each.message)).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(set)
}

/// Each error as a line that names the file and the object.
pub(crate) fn overlay_errors(overlay: &Overlay) -> impl Iterator<Item = String> {
    overlay.errors.iter().map(|error| {
        escape_control_chars(&format!(
            "{}: {} {}: {error}",
            overlay.origin,
            Overlay::KIND,
            overlay.name
        ))
    })
}

pub(crate) fn valid_overlays(overlays: &[Overlay]) -> Result<()> {
    let errors: Vec<_> = overlays.iter().flat_map(overlay_errors).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// The `NodeOvercommitConfig` that wins when pools play no part.
pub(crate) fn amplification(set: &PolicySet) -> Option<Sourced<Amplification>> {
    set.resolve(&Target::Standalone, Timestamp::now())
        .policy
        .amplification
}
