//! The caller's side of a protected page: it gets short-lived tokens from the API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::Instant;

use super::page::{ProtectedPage, TOKEN_REUSE_PERIOD};
use crate::error::api_message;

/// The shortest lifetime that the API server gives a token.
const TOKEN_LIFETIME: Duration = Duration::from_mins(10);

/// A source of tokens for one page, which caches the latest.
pub struct PageTokens {
    client: Client,
    namespace: String,
    page: ProtectedPage,
    cached: Option<IssuedToken>,
}

struct IssuedToken {
    token: String,
    issued_at: Instant,
}

impl PageTokens {
    /// The `namespace` is Plimsoll's own, which has the page's service account.
    pub fn new(client: &Client, namespace: &str, page: ProtectedPage) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            page,
            cached: None,
        }
    }

    /// Returns the cached token, or a new one if that is old.
    pub async fn get(&mut self) -> Result<String> {
        if let Some(cached) = &self.cached
            && cached.issued_at.elapsed() < TOKEN_REUSE_PERIOD
        {
            return Ok(cached.token.clone());
        }

        let token = self.request_token().await?;
        self.cached = Some(IssuedToken {
            token: token.clone(),
            issued_at: Instant::now(),
        });
        Ok(token)
    }

    async fn request_token(&self) -> Result<String> {
        let request = TokenRequest {
            spec: TokenRequestSpec {
                audiences: vec![self.page.audience().into()],
                expiration_seconds: TOKEN_LIFETIME.as_secs().try_into().ok(),
                bound_object_ref: None,
            },
            ..TokenRequest::default()
        };

        let namespace = &self.namespace;
        let name = self.page.service_account();
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let reply = accounts
            .create_token_request(name, &PostParams::default(), &request)
            .await;
        let reply = reply.map_err(|error| {
            let why = api_message(&error);
            anyhow!(
                "cannot get a token for ServiceAccount {namespace}/{name}: {why}; \
                 the Role {name} there grants the right"
            )
        })?;

        let status = reply
            .status
            .context("the API server's reply has no token")?;
        Ok(status.token)
    }
}
