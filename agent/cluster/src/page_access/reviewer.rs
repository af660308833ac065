//! The server's side of a protected page: it has the API server review callers' tokens.
//!
//! Anyone can send a bad token, and each costs the API server a review. So failed reviews are rate
//! limited. Accepted tokens are cached, so that limit does not lock out a caller who is known.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hyper::StatusCode;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use plimsoll_runtime::serve::http::{self, Response};
use tokio::time::Instant;
use tracing::debug;

use super::page::{ProtectedPage, TOKEN_REUSE_PERIOD};
use crate::error::api_message;

const MAX_CACHED_TOKENS: usize = 10_000;
/// How many reviews may fail in a burst.
const FAILURE_BURST: u32 = 25;
/// After a burst, only one review may fail in this time.
const FAILURE_INTERVAL: Duration = Duration::from_millis(200);

/// Checks the tokens for one page. Its clones share the cache and the rate limit.
#[derive(Clone)]
pub struct TokenReviewer {
    reviews: Api<TokenReview>,
    page: ProtectedPage,
    /// The user name of the page's service account.
    expected_user: String,
    state: Arc<Mutex<ReviewState>>,
}

impl TokenReviewer {
    /// The `namespace` is Plimsoll's own, which has the page's service account.
    pub fn new(client: &Client, namespace: &str, page: ProtectedPage) -> Self {
        let account = page.service_account();
        let state = ReviewState {
            accepted_at: HashMap::new(),
            allowance_full_at: Instant::now(),
        };
        Self {
            reviews: Api::all(client.clone()),
            page,
            expected_user: format!("system:serviceaccount:{namespace}:{account}"),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Returns the response for a caller who may not have the page, and `None` for one who may.
    pub async fn refusal(&self, token: Option<&str>) -> Option<Response> {
        let Some(token) = token else {
            let why = "this page needs a token in the header Plimsoll-Token\n";
            return Some(http::text(StatusCode::UNAUTHORIZED, why));
        };
        if self.state().is_accepted(token) {
            return None;
        }
        if !self.state().try_charge_failure() {
            let why = "too many bad tokens have been sent; try again in a moment\n";
            return Some(http::text(StatusCode::TOO_MANY_REQUESTS, why));
        }

        match self.is_valid(token).await {
            Ok(true) => {
                self.state().accept(token);
                None
            }
            Ok(false) => {
                let why = "the token is not valid for this page\n";
                Some(http::text(StatusCode::FORBIDDEN, why))
            }
            Err(error) => {
                debug!("cannot review a token: {}", api_message(&error));
                let why = "cannot review the token; check the right to create TokenReviews\n";
                Some(http::text(StatusCode::SERVICE_UNAVAILABLE, why))
            }
        }
    }

    /// Asks the API server whether the token is of this page's service account and audience.
    async fn is_valid(&self, token: &str) -> kube::Result<bool> {
        let audiences = Some(vec![self.page.audience().to_owned()]);
        let request = TokenReview {
            spec: TokenReviewSpec {
                token: Some(token.into()),
                audiences: audiences.clone(),
            },
            ..TokenReview::default()
        };
        let review = self
            .reviews
            .create(&PostParams::default(), &request)
            .await?;

        let status = review.status.unwrap_or_default();
        let user = status.user.and_then(|user| user.username);
        Ok(status.authenticated == Some(true)
            && status.audiences == audiences
            && user.as_ref() == Some(&self.expected_user))
    }

    fn state(&self) -> MutexGuard<'_, ReviewState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The cache of accepted tokens, and the rate limit on failed reviews.
struct ReviewState {
    accepted_at: HashMap<String, Instant>,
    /// When a whole burst of failures will be allowed again. Each failure moves this later.
    allowance_full_at: Instant,
}

impl ReviewState {
    fn is_accepted(&self, token: &str) -> bool {
        let accepted_at = self.accepted_at.get(token);
        accepted_at.is_some_and(|time| time.elapsed() < TOKEN_REUSE_PERIOD)
    }

    /// Takes one failure from the allowance, and returns false if that is used up.
    ///
    /// A review counts as failed until it succeeds, so that a caller gains nothing by hanging up.
    fn try_charge_failure(&mut self) -> bool {
        let now = Instant::now();
        let full_at = self.allowance_full_at.max(now) + FAILURE_INTERVAL;
        if full_at > now + FAILURE_INTERVAL * FAILURE_BURST {
            return false;
        }

        self.allowance_full_at = full_at;
        true
    }

    /// Caches a valid token, and refunds the failure that was charged for its review.
    fn accept(&mut self, token: &str) {
        self.allowance_full_at -= FAILURE_INTERVAL;

        self.accepted_at
            .retain(|_, time| time.elapsed() < TOKEN_REUSE_PERIOD);
        if self.accepted_at.len() < MAX_CACHED_TOKENS {
            self.accepted_at.insert(token.into(), Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mock_api::{MockReply, MockRequest, MockServer};

    /// Answers as an API server that accepts the tokens that begin with "good".
    fn review_token(request: &MockRequest) -> MockReply {
        let mut review = request.body.clone();
        let token = request.body["spec"]["token"].as_str().unwrap();
        review["status"] = json!({
            "authenticated": token.starts_with("good"),
            "audiences": ["plimsoll.dev/why"],
            "user": {"username": "system:serviceaccount:own:plimsoll-why"},
        });
        MockReply::ok(review)
    }

    #[tokio::test(start_paused = true)]
    async fn bad_tokens_cost_few_reviews_and_do_not_lock_out_an_accepted_caller() {
        let server = MockServer::new(review_token);
        let reviewer = TokenReviewer::new(&server.client, "own", ProtectedPage::Why);
        let is_admitted = async |token: &str| reviewer.refusal(Some(token)).await.is_none();

        for caller in 0..100 {
            assert!(is_admitted(&format!("good-{caller}")).await);
        }
        assert_eq!(server.take_requests().len(), 100);

        for _ in 0..1000 {
            assert!(!is_admitted("bad").await);
        }
        assert!(is_admitted("good-0").await);
        assert_eq!(server.take_requests().len(), FAILURE_BURST as usize);

        tokio::time::sleep(TOKEN_REUSE_PERIOD).await;
        assert!(is_admitted("good-0").await);
        assert_eq!(server.take_requests().len(), 1);
    }
}
