//! Reads a standalone agent's policies from files.
//!
//! A load is refused whole if a policy seems to have been lost by accident, as by a misspelt `kind`
//! or an emptied file. The policies from the load before then stay in force.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use plimsoll_core::{decide::ResolvedRules, policy::Kind};
use plimsoll_policy::{Document, OBSERVE_ANNOTATION, PolicySet, PolicySettings, Target, files};

/// The policy files, and what was last loaded from them.
pub(super) struct PolicyLoader {
    paths: Vec<PathBuf>,
    policy_set: PolicySet,
    loaded_policies: Vec<Document>,
}

impl PolicyLoader {
    pub(super) fn new(paths: Vec<PathBuf>, settings: PolicySettings) -> Self {
        Self {
            paths,
            policy_set: PolicySet::new(settings),
            loaded_policies: Vec::new(),
        }
    }

    /// Reads the files, and returns the rules for this machine. A failure changes nothing.
    pub(super) fn load(&mut self) -> Result<ResolvedRules> {
        let (policies, other_documents): (Vec<_>, Vec<_>) = files::read(&self.paths)?
            .into_iter()
            .partition(|document| Kind::of(&document.value).is_some());

        let misspellings: Vec<_> = other_documents
            .iter()
            .filter_map(Document::skip_reason)
            .filter(|skip_reason| skip_reason.is_error)
            .map(|skip_reason| skip_reason.message)
            .collect();
        ensure!(misspellings.is_empty(), "{}", misspellings.join("\n"));

        let losses: Vec<_> = self
            .loaded_policies
            .iter()
            .filter_map(|earlier| explain_accidental_loss(earlier, &policies, &other_documents))
            .collect();
        ensure!(losses.is_empty(), "{}", losses.join("\n"));

        self.policy_set.load(&policies);
        self.loaded_policies = policies;
        Ok(self
            .policy_set
            .rules_for(&Target::Standalone, Timestamp::now()))
    }
}

/// Returns an error message if the `earlier` policy is gone, and that does not look intended.
///
/// Deleting its file is intended, and so is taking it out of a file that holds other policies.
fn explain_accidental_loss(
    earlier: &Document,
    policies: &[Document],
    other_documents: &[Document],
) -> Option<String> {
    let has_same_name = |document: &Document| {
        document.value["metadata"]["name"] == earlier.value["metadata"]["name"]
    };
    let has_same_kind = |document: &Document| document.value["kind"] == earlier.value["kind"];
    let is_in_same_file = |document: &Document| document.origin == earlier.origin;

    let still_exists = policies
        .iter()
        .any(|policy| has_same_name(policy) && has_same_kind(policy));
    if still_exists {
        return None;
    }

    let misspelt = other_documents
        .iter()
        .find(|document| is_in_same_file(document) && has_same_name(document));
    if let Some(misspelt) = misspelt {
        let kind = Kind::of(&earlier.value)?;
        return Some(format!(
            "{}: kind: is unknown; write {kind}",
            misspelt.name()
        ));
    }

    let file_was_deleted = !Path::new(&earlier.origin).exists();
    if file_was_deleted || policies.iter().any(is_in_same_file) {
        return None;
    }
    Some(format!(
        "{}: the file holds no policy now, so this one stays in force; to end it, annotate it \
         with {OBSERVE_ANNOTATION}: \"true\"",
        earlier.name()
    ))
}
