//! Limits `/why` and `/history` to callers whom Kubernetes has authorised.
//!
//! The API server's proxy drops the Authorization header and does not say who called, and a user
//! with a client certificate has no token to send. So each page has a service account with no
//! rights, and a caller must be allowed to create a token for it. That token has the page as its
//! only audience, so the API server refuses it as a credential, and it may travel in plain HTTP.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use hyper::StatusCode;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec, TokenReview, TokenReviewSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::Instant;
use tracing::debug;

use plimsoll_runtime::serve::http::{self, Response};

/// The shortest life that the API server gives a token.
const TOKEN_LIFE: Duration = Duration::from_mins(10);
/// How long a caller reuses a token, and how long a server relies on its review.
const REUSE: Duration = Duration::from_mins(5);
const MAX_ACCEPTED: usize = 10_000;
/// Anyone can send a bad token, and each costs the API server a review. So only one review may
/// fail in this time, after a burst.
const FAILURE_INTERVAL: Duration = Duration::from_millis(200);
const FAILURE_BURST: u32 = 25;

#[derive(Clone, Copy, Debug)]
pub enum ProtectedPage {
    Why,
    History,
}

impl ProtectedPage {
    fn service_account(self) -> &'static str {
        match self {
            Self::Why => "plimsoll-why",
            Self::History => "plimsoll-history",
        }
    }

    fn audience(self) -> &'static str {
        match self {
            Self::Why => "plimsoll.dev/why",
            Self::History => "plimsoll.dev/history",
        }
    }
}

/// The caller's side: gets tokens for one page.
pub struct PageTokens {
    client: Client,
    namespace: String,
    page: ProtectedPage,
    latest: Option<(String, Instant)>,
}

impl PageTokens {
    pub fn new(client: &Client, namespace: &str, page: ProtectedPage) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            page,
            latest: None,
        }
    }

    pub async fn get(&mut self) -> Result<String> {
        if let Some((token, issued)) = &self.latest
            && issued.elapsed() < REUSE
        {
            return Ok(token.clone());
        }

        let spec = TokenRequestSpec {
            audiences: vec![self.page.audience().into()],
            expiration_seconds: TOKEN_LIFE.as_secs().try_into().ok(),
            bound_object_ref: None,
        };
        let request = TokenRequest {
            spec,
            ..TokenRequest::default()
        };
        let name = self.page.service_account();
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), &self.namespace);
        let reply = accounts
            .create_token_request(name, &PostParams::default(), &request)
            .await;
        let reply = reply.map_err(|error| {
            anyhow::anyhow!(
                "cannot get a token for ServiceAccount {}/{name}: {}; the Role {name} there grants the right",
                self.namespace,
                super::reason(&error)
            )
        })?;

        let token = reply
            .status
            .context("the API server's reply has no token")?
            .token;
        self.latest = Some((token.clone(), Instant::now()));
        Ok(token)
    }
}

/// The server's side: has the API server review callers' tokens.
#[derive(Clone)]
pub struct TokenReviewer {
    reviews: Api<TokenReview>,
    page: ProtectedPage,
    /// The user name of the page's service account.
    user: String,
    state: Arc<Mutex<ReviewState>>,
}

struct ReviewState {
    accepted: HashMap<String, Instant>,
    /// When the allowance of failed reviews will be whole again.
    refilled_at: Instant,
}

impl TokenReviewer {
    pub fn new(client: &Client, namespace: &str, page: ProtectedPage) -> Self {
        let state = ReviewState {
            accepted: HashMap::new(),
            refilled_at: Instant::now(),
        };
        Self {
            reviews: Api::all(client.clone()),
            page,
            user: format!(
                "system:serviceaccount:{namespace}:{}",
                page.service_account()
            ),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// The reply for a caller who may not have the page. Absent for one who may.
    pub async fn refusal(&self, token: Option<&str>) -> Option<Response> {
        let Some(token) = token else {
            let why = "this page needs a token in the header Plimsoll-Token\n";
            return Some(http::text(StatusCode::UNAUTHORIZED, why));
        };
        if self
            .state()
            .accepted
            .get(token)
            .is_some_and(|at| at.elapsed() < REUSE)
        {
            return None;
        }
        if !self.state().reserve_failure() {
            let why = "too many bad tokens have been sent; try again in a moment\n";
            return Some(http::text(StatusCode::TOO_MANY_REQUESTS, why));
        }

        match self.review(token).await {
            Ok(true) => {
                self.state().accept(token);
                None
            }
            Ok(false) => Some(http::text(
                StatusCode::FORBIDDEN,
                "the token is not valid for this page\n",
            )),
            Err(error) => {
                debug!("cannot review a token: {}", super::reason(&error));
                let why = "cannot review the token; check the right to create TokenReviews\n";
                Some(http::text(StatusCode::SERVICE_UNAVAILABLE, why))
            }
        }
    }

    async fn review(&self, token: &str) -> kube::Result<bool> {
        let audiences = Some(vec![self.page.audience().to_owned()]);
        let spec = TokenReviewSpec {
            token: Some(token.into()),
            audiences: audiences.clone(),
        };
        let review = TokenReview {
            spec,
            ..TokenReview::default()
        };
        let review = self.reviews.create(&PostParams::default(), &review).await?;

        let status = review.status.unwrap_or_default();
        let user = status.user.and_then(|user| user.username);
        Ok(status.authenticated == Some(true)
            && status.audiences == audiences
            && user.as_ref() == Some(&self.user))
    }

    fn state(&self) -> MutexGuard<'_, ReviewState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ReviewState {
    /// A review counts as failed until it succeeds, so that hanging up early gains nothing.
    fn reserve_failure(&mut self) -> bool {
        let now = Instant::now();
        let refilled_at = self.refilled_at.max(now) + FAILURE_INTERVAL;
        if refilled_at > now + FAILURE_INTERVAL * FAILURE_BURST {
            return false;
        }
        self.refilled_at = refilled_at;
        true
    }

    fn accept(&mut self, token: &str) {
        self.refilled_at -= FAILURE_INTERVAL;

        self.accepted.retain(|_, at| at.elapsed() < REUSE);
        if self.accepted.len() < MAX_ACCEPTED {
            self.accepted.insert(token.into(), Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use hyper::Request;
    use kube::client::Body;
    use serde_json::{Value, json};

    use super::*;

    /// A reviewer whose API server accepts the tokens that begin with "good", and its count of reviews.
    fn reviewer() -> (TokenReviewer, Arc<AtomicU32>) {
        let reviews = Arc::new(AtomicU32::new(0));
        let count = reviews.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            count.fetch_add(1, SeqCst);
            async {
                let body = request.into_body().collect_bytes().await.unwrap();
                let mut review: Value = serde_json::from_slice(&body).unwrap();
                review["status"] = json!({
                    "authenticated": review["spec"]["token"].as_str().unwrap().starts_with("good"),
                    "audiences": ["plimsoll.dev/why"],
                    "user": {"username": "system:serviceaccount:own:plimsoll-why"},
                });
                hyper::Response::builder().body(Body::from(review.to_string().into_bytes()))
            }
        });
        (
            TokenReviewer::new(&Client::new(server, "default"), "own", ProtectedPage::Why),
            reviews,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn bad_tokens_cost_few_reviews_and_do_not_lock_out_an_accepted_caller() {
        let (reviewer, reviews) = reviewer();
        for caller in 0..100 {
            assert!(
                reviewer
                    .refusal(Some(&format!("good-{caller}")))
                    .await
                    .is_none()
            );
        }
        assert_eq!(reviews.swap(0, SeqCst), 100);

        for _ in 0..1000 {
            assert!(reviewer.refusal(Some("bad")).await.is_some());
        }
        assert!(reviewer.refusal(Some("good-0")).await.is_none());
        assert_eq!(reviews.swap(0, SeqCst), FAILURE_BURST);

        tokio::time::sleep(REUSE).await;
        assert!(reviewer.refusal(Some("good-0")).await.is_none());
        assert_eq!(reviews.load(SeqCst), 1);
    }
}
