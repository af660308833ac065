//! Keeps the admission webhook's TLS certificate and its `MutatingWebhookConfiguration` up to date.
//!
//! The replicas share one certificate authority, which lives in a Secret. Each replica issues
//! itself a short-lived serving certificate from it, and puts the authority into the `caBundle` of
//! each hook. The same write adds or removes the hooks that convert pods.

mod authority;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{Api, Client, api::PostParams};
use plimsoll_cluster::{self as cluster, ApiFailureLog, ReflectorCache};
use plimsoll_core::model::names::objects::WEBHOOK;
use tokio::{sync::watch, time::sleep};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::PrivatePkcs8KeyDer,
    },
};

use self::authority::{CertificateAuthority, ServingCertificate};
use crate::{
    POLL_INTERVAL,
    conversion::{self, Conversions},
};

/// How often the Secret is read, and the serving certificate issued again.
const REFRESH_INTERVAL: Duration = Duration::from_hours(1);

/// This replica's serving certificate, and what is needed to renew it.
pub(crate) struct Certificates {
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    /// The webhook's configuration. The cache is empty in a cluster that does not use the webhook.
    configuration: ReflectorCache<MutatingWebhookConfiguration>,
    conversions: Conversions,
    /// The DNS name of the webhook's Service.
    host: String,
    acceptor: watch::Sender<Option<TlsAcceptor>>,
}

impl Certificates {
    pub(crate) fn new(client: &Client, namespace: &str, conversions: Conversions) -> Self {
        let configurations = Api::all(client.clone());
        let by_name = cluster::watch_by_name(WEBHOOK);

        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            configuration: cluster::reflect(configurations.clone(), by_name, Some),
            configurations,
            conversions,
            host: format!("{WEBHOOK}.{namespace}.svc"),
            acceptor: watch::Sender::new(None),
        }
    }

    /// Returns `None` before the first certificate, and in a cluster that does not use the webhook.
    pub(crate) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.acceptor.borrow().clone()
    }

    /// Whether this replica has a certificate, or knows that it needs none.
    pub(crate) fn are_ready(&self) -> bool {
        match self.configuration.borrow().as_ref() {
            Some(configurations) => configurations.is_empty() || self.acceptor().is_some(),
            None => false,
        }
    }

    /// Reconciles at each interval, and whenever the configuration or a policy's conversion
    /// changes.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut failure_log = ApiFailureLog::default();
        let mut configurations = self.configuration.clone();
        let mut conversions = self.conversions.clone();
        loop {
            let configuration = configurations
                .borrow_and_update()
                .as_ref()
                .and_then(|listed| listed.values().next().cloned());

            let is_in_sync = if let Some(configuration) = configuration {
                let attempt = self.reconcile(configuration);
                failure_log
                    .run("issue the webhook's certificate", attempt)
                    .await
            } else {
                let previous_acceptor = self.acceptor.send_replace(None);
                previous_acceptor.is_none()
            };

            let delay = if is_in_sync {
                REFRESH_INTERVAL
            } else {
                POLL_INTERVAL
            };
            tokio::select! {
                _ = configurations.changed() => {}
                _ = conversions.changed() => {}
                () = sleep(delay) => {}
            }
        }
    }

    /// Each write here fails if the other replica wrote first. The next attempt then finds its
    /// work.
    async fn reconcile(&self, configuration: MutatingWebhookConfiguration) -> Result<()> {
        let now = SystemTime::now();
        let authority = self.reconcile_secret(now).await?;

        let serving = authority.issue(&self.host, now)?;
        self.acceptor.send_replace(Some(tls_acceptor(&serving)?));

        self.reconcile_hooks(configuration, &authority).await
    }

    /// Returns the authority in the Secret, after creating or renewing it if need be.
    async fn reconcile_secret(&self, now: SystemTime) -> Result<CertificateAuthority> {
        let entry = self.secrets.entry(WEBHOOK).await?;
        let mut secret = entry.or_insert(Secret::default);

        // A damaged authority is replaced by a new one.
        let stored = CertificateAuthority::from_secret(secret.get());
        let authority = match &stored {
            Some(stored) => stored.renewed_if_due(now)?,
            None => CertificateAuthority::generate(now)?,
        };

        if stored.as_ref() != Some(&authority) {
            secret.get_mut().data = Some(authority.to_secret_data()?);
            secret.commit(&PostParams::default()).await?;
        }
        Ok(authority)
    }

    async fn reconcile_hooks(
        &self,
        mut configuration: MutatingWebhookConfiguration,
        authority: &CertificateAuthority,
    ) -> Result<()> {
        let hooks = configuration
            .webhooks
            .as_mut()
            .context("the configuration has no webhooks")?;
        let stored_hooks = hooks.clone();

        conversion::configure_hooks(hooks, &self.conversions)?;
        for hook in hooks.iter_mut() {
            hook.client_config.ca_bundle = Some(ByteString(authority.certificate_pem().into()));
        }
        if *hooks == stored_hooks {
            return Ok(());
        }

        self.configurations
            .replace(WEBHOOK, &PostParams::default(), &configuration)
            .await?;

        // During an upgrade, a replica of another release may want other hooks and write them back.
        // The wait keeps the two from doing so in a tight loop.
        sleep(POLL_INTERVAL).await;
        Ok(())
    }
}

fn tls_acceptor(serving: &ServingCertificate) -> Result<TlsAcceptor> {
    let chain = vec![serving.certificate.der().clone()];
    let key = PrivatePkcs8KeyDer::from(serving.key.serialize_der());

    let config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key.into())?;
    Ok(Arc::new(config).into())
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but `kube` already links it"
)]
fn crypto_provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}
