//! Keeps a small local copy of the objects that a watch selects.

use plimsoll_policy::KindExt;
use std::{collections::BTreeMap, fmt::Debug, pin::pin, time::Duration};

use backon::ExponentialBuilder;
use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    runtime::{
        utils::{Backoff, ResetTimerBackoff},
        watcher::{self, Event, ExponentialBackoff},
    },
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::warn;

use plimsoll_core::policy::Kind;

/// By [`key`]. Absent until the first list is complete.
pub type Mirror<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// How often a kind that the cluster does not serve is looked for again.
const MISSING_KIND_RETRY: Duration = Duration::from_secs(10);
/// The longest waits between two tries at an API server that is away.
const PATIENT: Duration = Duration::from_secs(30);
const PROMPT: Duration = Duration::from_secs(3);
/// A failure this long after the last one begins a new outage.
const CALM: Duration = Duration::from_secs(120);
/// Keeps the memory that a long list takes small.
const PAGE: u32 = 100;

pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

/// Watches until the mirror is dropped. Only what `keep` returns is kept, and only a change of
/// that is a change of the mirror.
pub fn mirror<K: Watchable, T: PartialEq + Send + Sync + 'static>(
    api: Api<K>,
    config: watcher::Config,
    keep: impl Fn(K) -> Option<T> + Send + 'static,
) -> Mirror<T> {
    start(api, config, keep, PATIENT, None)
}

/// The same for a kind that may have no CRD, and then has no objects.
pub fn custom_mirror<T: PartialEq + Send + Sync + 'static>(
    client: &Client,
    (kind, namespace): (&ApiResource, Option<&str>),
    config: watcher::Config,
    keep: impl Fn(DynamicObject) -> Option<T> + Send + 'static,
) -> Mirror<T> {
    let custom = (!kind.group.is_empty()).then(|| kind.clone());
    start(
        super::dynamic(client, namespace, kind),
        config,
        keep,
        PATIENT,
        custom,
    )
}

/// The same for one object, whose changes must be seen within seconds of an outage's end.
pub fn prompt_mirror<K: Watchable, T: PartialEq + Send + Sync + 'static>(
    api: Api<K>,
    name: &str,
    keep: impl Fn(K) -> Option<T> + Send + 'static,
) -> Mirror<T> {
    start(api, super::named(name), keep, PROMPT, None)
}

fn start<K: Watchable, T: PartialEq + Send + Sync + 'static>(
    api: Api<K>,
    mut config: watcher::Config,
    keep: impl Fn(K) -> Option<T> + Send + 'static,
    longest_wait: Duration,
    custom: Option<ApiResource>,
) -> Mirror<T> {
    let (copy, mirror) = watch::channel(None::<BTreeMap<String, T>>);
    config.page_size = config.page_size.and(Some(PAGE));
    // With jitter, so that thousands of agents do not come back at once.
    let waits = ExponentialBuilder::new()
        .with_max_delay(longest_wait)
        .with_jitter();
    let waits = ExponentialBackoff::from(waits.without_max_times());
    let (mut backoff, mut warned) = (ResetTimerBackoff::new(waits, CALM), None::<Instant>);
    tokio::spawn(async move {
        let url = api.resource_url().to_owned();
        let key = |object: &K| key(object.namespace().as_deref(), &object.name_any());
        let replace = |all| copy.send_if_modified(|old| old.replace(all) != *old);
        let update = |key, kept: Option<T>| {
            copy.send_if_modified(|all| match (all, kept) {
                (Some(all), None) => all.remove(&key).is_some(),
                (Some(all), Some(kept)) if all.get(&key) != Some(&kept) => {
                    all.insert(key, kept);
                    true
                }
                _ => false,
            })
        };
        while !copy.is_closed() {
            let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
            let mut listed = BTreeMap::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => {
                        let key = key(&object);
                        listed.extend(keep(object).map(|kept| (key, kept)));
                    }
                    Ok(Event::InitDone) => {
                        backoff.reset();
                        replace(std::mem::take(&mut listed));
                    }
                    Ok(Event::Apply(object)) => drop(update(key(&object), keep(object))),
                    Ok(Event::Delete(object)) => drop(update(key(&object), None)),
                    Err(error) => {
                        let known = copy.borrow().as_ref().map(BTreeMap::len);
                        if let Some((kind, code)) = custom.as_ref().zip(code(&error))
                            && is_absent(api.clone().into_client(), kind, code, known).await
                        {
                            break;
                        }
                        let now = Instant::now();
                        // An expired watch is routine, and shows that the server is there.
                        if code(&error) == Some(410) {
                            backoff.reset();
                        } else if warned.replace(now).is_none_or(|at| now - at >= CALM) {
                            warn!("cannot watch {url}, and will keep trying: {error}");
                        }
                        sleep(backoff.next().unwrap_or(longest_wait)).await;
                    }
                }
            }
            replace(BTreeMap::new());
            sleep(MISSING_KIND_RETRY).await;
        }
    });
    mirror
}

/// An API server that is starting answers 404 too, and so may a proxy before it. So only the CRD
/// itself can say that the objects, of which `known` were there, are gone.
async fn is_absent(client: Client, kind: &ApiResource, code: u16, known: Option<usize>) -> bool {
    if code != 404 {
        // Roles that were written for the first release do not name the later kinds.
        let is_later = *kind == Kind::BalancePolicy.api_resource();
        return code == 403 && is_later && known.unwrap_or(0) == 0;
    } else if known == Some(0) {
        return true;
    }
    let serves = |crd: &DynamicObject| {
        let items = |list: &serde_json::Value| list.as_array().cloned().unwrap_or_default();
        let versions = items(&crd.data["spec"]["versions"]);
        versions
            .iter()
            .any(|it| it["name"] == kind.version && it["served"] == true)
            && items(&crd.data["status"]["conditions"])
                .iter()
                .any(|it| it["type"] == "Established" && it["status"] == "True")
    };
    let named = super::called(&format!("{}.{}", kind.plural, kind.group));
    let crds = super::dynamic(&client, None, &super::resource(super::CRD));
    match crds.list(&ListParams::default().fields(&named)).await {
        Ok(found) => !found.iter().any(serves),
        // Without the right to ask, a kind that has never been seen is taken to be absent.
        Err(error) => known.is_none() && super::code(&error) == Some(403),
    }
}

pub(crate) fn key(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}"))
}

fn code(error: &watcher::Error) -> Option<u16> {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => super::code(error),
        watcher::Error::WatchError(status) => Some(status.code),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hyper::{Request, Response};
    use kube::client::Body;
    use serde_json::{Value, json};

    use super::*;
    use plimsoll_core::policy::Kind;

    /// Lists one object, and from then on answers 404 for its kind and `crds` for its CRD. Returns
    /// how many objects the mirror has a minute later.
    async fn after_a_404(kind: Kind, crds: Option<Value>) -> Option<usize> {
        let list = |items: Value| json!({"metadata": {"resourceVersion": "1"}, "items": items});
        let mut first = Some(list(json!([{"metadata": {"name": "a"}}])));
        let server = tower::service_fn(move |request: Request<Body>| {
            let for_crds = request.uri().path().ends_with("customresourcedefinitions");
            let found = if for_crds {
                crds.clone().map(list)
            } else {
                first.take()
            };
            let (code, body) = found.map_or((404, json!({"code": 404})), |body| (200, body));
            let body = Body::from(body.to_string().into_bytes());
            std::future::ready(Ok::<_, Infallible>(
                Response::builder().status(code).body(body).unwrap(),
            ))
        });
        let (client, config) = (Client::new(server, "default"), watcher::Config::default());
        let mirror = custom_mirror(&client, (&kind.api_resource(), None), config, |_| Some(()));
        sleep(Duration::from_secs(60)).await;
        mirror.borrow().as_ref().map(BTreeMap::len)
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_is_away_is_tried_ever_more_seldom_down_to_a_bound() {
        let (tried, tries) = std::sync::mpsc::channel();
        let server = tower::service_fn(move |_: Request<Body>| {
            tried.send(Instant::now()).unwrap();
            std::future::ready(Response::builder().status(503).body(Body::empty()))
        });
        let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(Client::new(server, "default"));
        let _mirror = prompt_mirror(nodes, "a", |_| Some(()));
        sleep(Duration::from_secs(300)).await;
        let tries: Vec<_> = tries.try_iter().collect();
        let waits: Vec<_> = tries.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let settled = |wait: &Duration| (PROMPT..=2 * PROMPT + PROMPT / 100).contains(wait);
        assert!(
            waits[0] < PROMPT && waits[2..].iter().all(settled),
            "{waits:?}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_404_empties_the_mirror_only_if_the_crd_is_gone() {
        let crd = json!([{
            "metadata": {"name": "colocationpolicies.plimsoll.dev"},
            "spec": {"versions": [{"name": "v1alpha1", "served": true}]},
            "status": {"conditions": [{"type": "Established", "status": "True"}]},
        }]);
        assert_eq!(
            after_a_404(Kind::ColocationPolicy, Some(crd)).await,
            Some(1)
        );
        assert_eq!(after_a_404(Kind::ColocationPolicy, None).await, Some(1));
        assert_eq!(after_a_404(Kind::ConfigMap, Some(json!([]))).await, Some(1));
        assert_eq!(
            after_a_404(Kind::ColocationPolicy, Some(json!([]))).await,
            Some(0)
        );
    }
}
