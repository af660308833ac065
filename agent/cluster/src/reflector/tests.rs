//! Tests of how a reflector bears an API server that fails.

use k8s_openapi::api::core::v1::Node;
use plimsoll_core::policy::Kind;
use plimsoll_policy::KindExt;
use serde_json::{Value, json};

use super::*;
use crate::mock_api::{MockReply, MockServer};

#[tokio::test(start_paused = true)]
async fn an_unreachable_server_is_retried_with_a_backoff_up_to_a_bound() {
    let (record_try, tries) = std::sync::mpsc::channel();
    let server = MockServer::new(move |_| {
        record_try.send(Instant::now()).unwrap();
        MockReply::status(503, "unavailable")
    });

    let _cache = reflect_promptly(Api::<Node>::all(server.client), "a", |_| Some(()));
    sleep(Duration::from_secs(300)).await;

    let tries: Vec<_> = tries.try_iter().collect();
    let waits: Vec<_> = tries.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(waits[0] < MAX_PROMPT_BACKOFF, "{waits:?}");

    // The jitter adds up to as much again, and the timer rounds up a little.
    let at_the_bound = MAX_PROMPT_BACKOFF..=2 * MAX_PROMPT_BACKOFF + MAX_PROMPT_BACKOFF / 100;
    let is_at_the_bound = |wait| at_the_bound.contains(wait);
    assert!(waits[2..].iter().all(is_at_the_bound), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn no_request_follows_once_the_cache_is_dropped() {
    let (record_try, tries) = std::sync::mpsc::channel();
    let server = MockServer::new(move |_| {
        record_try.send(()).unwrap();
        MockReply::status(503, "unavailable")
    });
    let cache = reflect_promptly(Api::<Node>::all(server.client), "a", |_| Some(()));
    sleep(Duration::from_secs(60)).await;
    assert!(tries.try_iter().count() > 0);

    drop(cache);
    sleep(Duration::from_secs(60)).await;

    assert_eq!(tries.try_iter().count(), 0);
}

/// Lists one object of the kind, and from then on answers 404 for it. A list of CRDs gets `crds`,
/// or else a 404 too. Returns how many objects the cache has a minute later.
async fn cached_after_a_404(kind: Kind, crds: Option<Vec<Value>>) -> Option<usize> {
    let mut first_list = Some(vec![json!({"metadata": {"name": "a"}})]);
    let server = MockServer::new(move |request| {
        let items = if request.path.ends_with("customresourcedefinitions") {
            crds.clone()
        } else {
            first_list.take()
        };
        match items {
            Some(items) => MockReply::list(&items),
            None => MockReply::status(404, "not found"),
        }
    });

    let kind = kind.api_resource();
    let config = watcher::Config::default();
    let cache = reflect_optional_kind(&server.client, &kind, None, config, |_| Some(()));
    sleep(Duration::from_secs(60)).await;

    cache.borrow().as_ref().map(BTreeMap::len)
}

#[tokio::test(start_paused = true)]
async fn a_404_empties_the_cache_only_if_the_crd_is_gone() {
    let crd = json!({
        "metadata": {"name": "colocationpolicies.plimsoll.dev"},
        "spec": {"versions": [{"name": "v1alpha1", "served": true}]},
        "status": {"conditions": [{"type": "Established", "status": "True"}]},
    });

    let crd_is_there = cached_after_a_404(Kind::ColocationPolicy, Some(vec![crd])).await;
    let everything_is_404 = cached_after_a_404(Kind::ColocationPolicy, None).await;
    let kind_is_built_in = cached_after_a_404(Kind::ConfigMap, Some(Vec::new())).await;
    let crd_is_gone = cached_after_a_404(Kind::ColocationPolicy, Some(Vec::new())).await;

    assert_eq!(crd_is_there, Some(1));
    assert_eq!(everything_is_404, Some(1));
    assert_eq!(kind_is_built_in, Some(1));
    assert_eq!(crd_is_gone, Some(0));
}
