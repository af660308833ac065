//! The self-signed certificate authority of the admission webhook, and its form in a Secret.
//!
//! The authority is renewed with the same key and name. Serving certificates from before and after
//! a renewal are therefore both trusted, and the replicas need no handover.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use plimsoll_core::model::names::objects::WEBHOOK;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

const DAY: Duration = Duration::from_hours(24);
const AUTHORITY_LIFETIME: Duration = DAY.saturating_mul(365);
const AUTHORITY_RENEWAL_AGE: Duration = DAY.saturating_mul(120);
const SERVING_LIFETIME: Duration = DAY.saturating_mul(30);
/// How far a certificate is backdated, since the API server's clock may be behind.
const CLOCK_SKEW: Duration = DAY;

/// The version of the Secret's format.
const FORMAT_VERSION: &str = "1";

// The keys in the Secret's data.
const VERSION_FIELD: &str = "version";
const KEY_FIELD: &str = "ca.key";
const CERTIFICATE_FIELD: &str = "ca.crt";
const ISSUED_FIELD: &str = "issued";

/// The authority's private key and its self-signed certificate.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct CertificateAuthority {
    key_pem: String,
    certificate_pem: String,
    issued_at: SystemTime,
}

/// A certificate with which one replica serves the webhook, and its private key.
pub(super) struct ServingCertificate {
    pub(super) certificate: Certificate,
    pub(super) key: KeyPair,
}

impl CertificateAuthority {
    /// Creates an authority with a new key.
    pub(super) fn generate(now: SystemTime) -> Result<Self> {
        Self::self_signed(&KeyPair::generate()?, now)
    }

    /// Returns this authority, with a new certificate if the present one is getting old.
    pub(super) fn renewed_if_due(&self, now: SystemTime) -> Result<Self> {
        let age = now.duration_since(self.issued_at).unwrap_or_default();
        if age < AUTHORITY_RENEWAL_AGE {
            return Ok(self.clone());
        }
        Self::self_signed(&KeyPair::from_pem(&self.key_pem)?, now)
    }

    fn self_signed(key: &KeyPair, now: SystemTime) -> Result<Self> {
        let certificate = authority_params(now).self_signed(key)?;
        Ok(Self {
            key_pem: key.serialize_pem(),
            certificate_pem: certificate.pem(),
            issued_at: now,
        })
    }

    pub(super) fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// Issues a serving certificate for the DNS name `host`.
    pub(super) fn issue(&self, host: &str, now: SystemTime) -> Result<ServingCertificate> {
        let mut params = certificate_params(WEBHOOK, now, SERVING_LIFETIME);
        params.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];

        let key = KeyPair::generate()?;
        let issuer = Issuer::new(authority_params(now), KeyPair::from_pem(&self.key_pem)?);
        let certificate = params.signed_by(&key, &issuer)?;
        Ok(ServingCertificate { certificate, key })
    }

    /// Returns `None` if the Secret is empty or damaged.
    pub(super) fn from_secret(secret: &Secret) -> Option<Self> {
        let data = secret.data.as_ref()?;
        let text_of = |field| {
            let ByteString(bytes) = data.get(field)?;
            String::from_utf8(bytes.clone()).ok()
        };

        let issued_at: Timestamp = text_of(ISSUED_FIELD)?.parse().ok()?;
        Some(Self {
            key_pem: text_of(KEY_FIELD).filter(|pem| KeyPair::from_pem(pem).is_ok())?,
            certificate_pem: text_of(CERTIFICATE_FIELD)?,
            issued_at: issued_at.into(),
        })
    }

    pub(super) fn to_secret_data(&self) -> Result<BTreeMap<String, ByteString>> {
        let issued_at = Timestamp::try_from(self.issued_at)?.to_string();
        let entry = |field: &str, text: &str| (field.to_owned(), ByteString(text.into()));

        Ok(BTreeMap::from([
            entry(VERSION_FIELD, FORMAT_VERSION),
            entry(KEY_FIELD, &self.key_pem),
            entry(CERTIFICATE_FIELD, &self.certificate_pem),
            entry(ISSUED_FIELD, &issued_at),
        ]))
    }
}

fn authority_params(now: SystemTime) -> CertificateParams {
    let mut params = certificate_params("Plimsoll webhook authority", now, AUTHORITY_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn certificate_params(common_name: &str, now: SystemTime, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + lifetime).into();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}

#[cfg(test)]
mod tests {
    use plimsoll_testing::released;
    use tokio_rustls::rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;
    use crate::certificates::crypto_provider;

    const HOST: &str = "plimsoll-webhook.ns.svc";

    /// Whether a client that has only this authority accepts the certificate at that time.
    fn trusts(
        authority: &CertificateAuthority,
        serving: &ServingCertificate,
        time: SystemTime,
    ) -> bool {
        let root = CertificateDer::from_pem_slice(authority.certificate_pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(root).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider())
            .build()
            .unwrap();

        let host = HOST.try_into().unwrap();
        let time = UnixTime::since_unix_epoch(time.duration_since(SystemTime::UNIX_EPOCH).unwrap());
        verifier
            .verify_server_cert(serving.certificate.der(), &[], &host, &[], time)
            .is_ok()
    }

    #[test]
    fn renewal_breaks_no_certificate_on_either_side_of_it() {
        let start = SystemTime::now();
        let renewal_time = start + AUTHORITY_RENEWAL_AGE;
        let day_before = renewal_time - DAY;

        let original = CertificateAuthority::generate(start).unwrap();
        assert_eq!(original.renewed_if_due(day_before).unwrap(), original);

        let renewed = original.renewed_if_due(renewal_time).unwrap();
        assert_ne!(renewed.certificate_pem, original.certificate_pem);

        let issued_before = original.issue(HOST, day_before).unwrap();
        let issued_after = renewed.issue(HOST, renewal_time).unwrap();
        assert!(trusts(&renewed, &issued_before, renewal_time));
        assert!(trusts(&original, &issued_after, renewal_time));

        let after_expiry = renewal_time + SERVING_LIFETIME + DAY;
        assert!(!trusts(&renewed, &issued_after, after_expiry));

        let unrelated = CertificateAuthority::generate(start).unwrap();
        assert!(!trusts(&unrelated, &issued_after, renewal_time));
    }

    #[test]
    fn each_releases_secret_opens_whole_and_still_signs() {
        for release in released::ALL {
            let stored = released::read(release, "secret.json");
            let secret: Secret = serde_json::from_value(stored).unwrap();

            let authority = CertificateAuthority::from_secret(&secret).unwrap();
            let serving = authority.issue(HOST, authority.issued_at).unwrap();

            assert_eq!(Some(authority.to_secret_data().unwrap()), secret.data);
            assert!(trusts(&authority, &serving, authority.issued_at));
        }
    }

    #[test]
    fn the_secret_reads_back() {
        let authority = CertificateAuthority::generate(SystemTime::now()).unwrap();

        let secret = Secret {
            data: Some(authority.to_secret_data().unwrap()),
            ..Secret::default()
        };

        assert_eq!(CertificateAuthority::from_secret(&secret), Some(authority));
    }
}
