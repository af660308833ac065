//! A test of the lab itself: its API server offers only the way of admission that was asked for.

use anyhow::{Result, ensure};
use xtask::lab::{Admission, Lab, LabOptions};

fn serves_mutating_admission_policy(lab: &Lab) -> Result<bool> {
    let kinds = lab.kubectl(&["api-resources", "--api-group=admissionregistration.k8s.io"])?;

    // Every API server has this kind, so it shows that the listing worked.
    ensure!(kinds.contains("MutatingWebhookConfiguration"), "{kinds}");
    Ok(kinds.contains("MutatingAdmissionPolicy"))
}

#[test]
#[ignore = "needs a lab with no guest"]
fn a_lab_for_the_webhook_serves_no_admission_policy() -> Result<()> {
    let original_options = Lab::attach()?.options();
    let webhook_options = LabOptions {
        admission: Admission::Webhook,
        install: false,
        ..LabOptions::NO_GUEST
    };

    let webhook_lab_serves_policy = serves_mutating_admission_policy(&Lab::up(webhook_options)?);
    // The other tests need their lab back, whatever the result.
    let restored_lab = Lab::up(original_options)?;

    ensure!(
        !webhook_lab_serves_policy?,
        "MutatingAdmissionPolicy is served"
    );
    let should_serve_policy = original_options.admission == Admission::Policy;
    ensure!(serves_mutating_admission_policy(&restored_lab)? == should_serve_policy);
    Ok(())
}
