//! Limits the pages `/why` and `/history` to callers whom Kubernetes has authorised.
//!
//! The API server's proxy drops the Authorization header and does not say who called, and a user
//! with a client certificate has no token to send. So each page has a service account with no
//! rights, and a caller must be allowed to create a token for it. That token has the page as its
//! only audience, so the API server refuses it as a credential, and it may travel in plain HTTP.
//!
//! [`PageTokens`] is the caller's side, and [`TokenReviewer`] is the server's.

mod page;
mod reviewer;
mod tokens;

pub use self::{page::ProtectedPage, reviewer::TokenReviewer, tokens::PageTokens};
