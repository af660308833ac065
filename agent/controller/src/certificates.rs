//! The webhook's certificates.
//!
//! One authority lives in a Secret, and each replica issues itself a short-lived certificate from
//! it. The authority is renewed with the same key and name, so certificates from before and after
//! are both trusted and renewal needs no handover.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{Api, Client, api::PostParams};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use tokio::{sync::watch, time::sleep};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::PrivatePkcs8KeyDer,
    },
};

use super::{
    PASS,
    conversion::{self, Conversions},
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{Mirror, mirror};
use plimsoll_core::model::names::objects::WEBHOOK as NAME;

const FORMAT: &str = "1";
const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_LIFE: Duration = DAY.saturating_mul(365);
const AUTHORITY_RENEWAL: Duration = DAY.saturating_mul(120);
const SERVING_LIFE: Duration = DAY.saturating_mul(30);
/// How often the Secret is read, and the serving certificate issued again.
const REFRESH: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
struct Authority {
    key: String,
    certificate: String,
    issued: SystemTime,
}

impl Authority {
    /// Makes one, or renews one that is getting old.
    fn current(before: Option<Self>, now: SystemTime) -> Result<Self> {
        let age = |it: &Self| now.duration_since(it.issued).unwrap_or_default();
        let key = match before {
            Some(young) if age(&young) < AUTHORITY_RENEWAL => return Ok(young),
            Some(old) => KeyPair::from_pem(&old.key)?,
            None => KeyPair::generate()?,
        };
        let certificate = Self::params(now).self_signed(&key)?.pem();
        Ok(Self {
            key: key.serialize_pem(),
            certificate,
            issued: now,
        })
    }

    fn params(now: SystemTime) -> CertificateParams {
        let mut params = valid_for(now, AUTHORITY_LIFE, "Plimsoll webhook authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
    }

    fn issue(&self, host: &str, now: SystemTime) -> Result<(rcgen::Certificate, KeyPair)> {
        let mut params = valid_for(now, SERVING_LIFE, NAME);
        params.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (key, issuer) = (
            KeyPair::generate()?,
            Issuer::new(Self::params(now), KeyPair::from_pem(&self.key)?),
        );
        Ok((params.signed_by(&key, &issuer)?, key))
    }

    /// Absent if it is damaged, and then a new authority replaces it.
    fn from_secret(secret: &Secret) -> Option<Self> {
        let text = |name| String::from_utf8(secret.data.as_ref()?.get(name)?.0.clone()).ok();
        let issued = text("issued")?.parse::<jiff::Timestamp>().ok()?.into();
        let key = text("ca.key").filter(|key| KeyPair::from_pem(key).is_ok())?;
        Some(Self {
            key,
            certificate: text("ca.crt")?,
            issued,
        })
    }

    fn data(&self) -> Result<BTreeMap<String, ByteString>> {
        let issued = jiff::Timestamp::try_from(self.issued)?.to_string();
        let fields = [
            ("version", FORMAT),
            ("ca.key", &self.key),
            ("ca.crt", &self.certificate),
            ("issued", &issued),
        ];
        Ok(fields
            .into_iter()
            .map(|(name, text)| (name.into(), ByteString(text.into())))
            .collect())
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but `kube` already links it"
)]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn valid_for(now: SystemTime, life: Duration, name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    // The API server's clock may be behind.
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + life).into());
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub(crate) struct Certificates {
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    configuration: Mirror<MutatingWebhookConfiguration>,
    conversions: Conversions,
    host: String,
    acceptor: watch::Sender<Option<TlsAcceptor>>,
}

impl Certificates {
    pub(crate) fn new(client: &Client, namespace: &str, conversions: Conversions) -> Self {
        let configurations = Api::all(client.clone());
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            configuration: mirror(configurations.clone(), cluster::named(NAME), Some),
            configurations,
            conversions,
            host: format!("{NAME}.{namespace}.svc"),
            acceptor: watch::Sender::new(None),
        }
    }

    /// Absent on a cluster that does not use the webhook.
    pub(crate) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.acceptor.borrow().clone()
    }

    pub(crate) fn are_ready(&self) -> bool {
        let found = self.configuration.borrow();
        found
            .as_ref()
            .is_some_and(|found| found.is_empty() || self.acceptor().is_some())
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let (mut failure_log, mut watched) = (FailureLog::default(), self.configuration.clone());
        let mut conversions = self.conversions.clone();
        loop {
            let found = watched
                .borrow_and_update()
                .as_ref()
                .and_then(|all| all.values().next().cloned());
            let done = match found {
                Some(it) => {
                    failure_log
                        .run("issue the webhook's certificate", self.renew(it))
                        .await
                }
                None => self.acceptor.send_replace(None).is_none(),
            };
            tokio::select! {
                _ = watched.changed() => {}
                _ = conversions.changed() => {}
                () = sleep(if done { REFRESH } else { PASS }) => {}
            }
        }
    }

    /// Each write fails if the other replica wrote first, and the next attempt finds its work.
    async fn renew(&self, mut configuration: MutatingWebhookConfiguration) -> Result<()> {
        let (now, params) = (SystemTime::now(), PostParams::default());
        let mut secret = self.secrets.entry(NAME).await?.or_insert(Secret::default);
        let before = Authority::from_secret(secret.get());
        let authority = Authority::current(before.clone(), now)?;
        if before.as_ref() != Some(&authority) {
            secret.get_mut().data = Some(authority.data()?);
            secret.commit(&params).await?;
        }

        let (certificate, key) = authority.issue(&self.host, now)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key)?;
        self.acceptor.send_replace(Some(Arc::new(server).into()));

        let bundle = Some(ByteString(authority.certificate.into_bytes()));
        let hooks = configuration
            .webhooks
            .as_mut()
            .context("the configuration has no webhooks")?;
        let before = hooks.clone();
        conversion::configure(hooks, &self.conversions)?;
        hooks
            .iter_mut()
            .for_each(|hook| hook.client_config.ca_bundle.clone_from(&bundle));
        if *hooks != before {
            self.configurations
                .replace(NAME, &params, &configuration)
                .await?;
            // During an upgrade a replica of another release may want other hooks, and write back.
            sleep(PASS).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio_rustls::rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;

    const HOST: &str = "plimsoll-webhook.ns.svc";

    fn trusts(authority: &Authority, certificate: &rcgen::Certificate, at: SystemTime) -> bool {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(authority.certificate.as_bytes()).unwrap())
            .unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
            .build()
            .unwrap();
        let at = UnixTime::since_unix_epoch(at.duration_since(SystemTime::UNIX_EPOCH).unwrap());
        verifier
            .verify_server_cert(certificate.der(), &[], &HOST.try_into().unwrap(), &[], at)
            .is_ok()
    }

    #[test]
    fn renewal_breaks_no_certificate_on_either_side_of_it() {
        let start = SystemTime::now();
        let later = start + AUTHORITY_RENEWAL;
        let first = Authority::current(None, start).unwrap();
        assert_eq!(
            Authority::current(Some(first.clone()), later - DAY).unwrap(),
            first
        );
        let second = Authority::current(Some(first.clone()), later).unwrap();
        assert_ne!(second.certificate, first.certificate);

        let (before, after) = (
            first.issue(HOST, later - DAY).unwrap().0,
            second.issue(HOST, later).unwrap().0,
        );
        assert!(trusts(&second, &before, later) && trusts(&first, &after, later));
        assert!(!trusts(&second, &after, later + SERVING_LIFE + DAY));
        assert!(!trusts(
            &Authority::current(None, start).unwrap(),
            &after,
            later
        ));
    }

    #[test]
    fn each_releases_secret_opens_whole_and_still_signs() {
        use plimsoll_testing::released;

        for release in released::ALL {
            let secret: Secret =
                serde_json::from_value(released::read(release, "secret.json")).unwrap();
            let authority = Authority::from_secret(&secret).unwrap();
            assert_eq!(Some(authority.data().unwrap()), secret.data);

            let (certificate, _) = authority.issue(HOST, authority.issued).unwrap();
            assert!(trusts(&authority, &certificate, authority.issued));
        }
    }

    #[test]
    fn the_secret_reads_back() {
        let authority = Authority::current(None, SystemTime::now()).unwrap();
        let secret = Secret {
            data: Some(authority.data().unwrap()),
            ..Secret::default()
        };
        assert_eq!(Authority::from_secret(&secret), Some(authority));
    }
}
