//! Keeps a small local cache of the objects that a watch selects, as a Kubernetes reflector does.
//!
//! Unlike kube's own `Store`, the cache does not hold whole objects. A function `keep` reduces each
//! to what its reader needs, or drops it. Only a change of that value wakes the reader.

mod missing_kind;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, pin::pin, time::Duration};

use backon::ExponentialBuilder;
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        utils::{Backoff, ResetTimerBackoff},
        watcher::{self, ExponentialBackoff},
    },
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::warn;

use crate::{
    dynamic::dynamic_api, error::status_code, objects::ApiObject, selectors::watch_by_name,
};

/// A channel with what is kept of each watched object, by `namespace/name` or by the bare name. It
/// holds `None` until the first list is complete.
pub type ReflectorCache<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// The longest backoff, before jitter, while the API server is unreachable.
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The longest backoff, before jitter, of [`reflect_promptly`].
const MAX_PROMPT_BACKOFF: Duration = Duration::from_secs(3);
/// A failure this long after the last one begins a new outage.
const OUTAGE_GAP: Duration = Duration::from_secs(120);
/// How often a kind that the cluster does not serve is looked for again.
const MISSING_KIND_RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// Small pages limit the memory that a long list takes.
const PAGE_SIZE: u32 = 100;

/// Starts a task that watches these objects, and returns its cache.
pub fn reflect<K: ApiObject, T: PartialEq + Send + Sync + 'static>(
    api: Api<K>,
    config: watcher::Config,
    keep: impl Fn(K) -> Option<T> + Send + 'static,
) -> ReflectorCache<T> {
    Reflector::new(api, config, MAX_BACKOFF).spawn(keep)
}

/// Reflects one object, whose changes must be seen within seconds of the end of an outage.
pub fn reflect_promptly<K: ApiObject, T: PartialEq + Send + Sync + 'static>(
    api: Api<K>,
    name: &str,
    keep: impl Fn(K) -> Option<T> + Send + 'static,
) -> ReflectorCache<T> {
    Reflector::new(api, watch_by_name(name), MAX_PROMPT_BACKOFF).spawn(keep)
}

/// Reflects a kind whose CRD may not be installed. The cache is empty while it is not.
pub fn reflect_optional_kind<T: PartialEq + Send + Sync + 'static>(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
    config: watcher::Config,
    keep: impl Fn(DynamicObject) -> Option<T> + Send + 'static,
) -> ReflectorCache<T> {
    let api = dynamic_api(client, namespace, kind);
    let mut reflector = Reflector::new(api, config, MAX_BACKOFF);

    // The kinds of the core group are built in, and so never missing.
    if !kind.group.is_empty() {
        reflector.optional_kind = Some(kind.clone());
    }
    reflector.spawn(keep)
}

/// Returns the value in a cache that watches one object, if the object exists and has been listed.
pub fn only_value<T: Clone>(cache: &ReflectorCache<T>) -> Option<T> {
    cache.borrow().as_ref()?.values().next().cloned()
}

/// The key of an object in a [`ReflectorCache`].
pub(crate) fn cache_key(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.into(),
    }
}

/// The task that feeds one [`ReflectorCache`].
struct Reflector<K> {
    api: Api<K>,
    config: watcher::Config,
    /// The watched kind, if its CRD may be missing.
    optional_kind: Option<ApiResource>,
    backoff: ResetTimerBackoff<ExponentialBackoff>,
    max_backoff: Duration,
    last_failure: Option<Instant>,
}

impl<K: ApiObject> Reflector<K> {
    fn new(api: Api<K>, mut config: watcher::Config, max_backoff: Duration) -> Self {
        if config.page_size.is_some() {
            config.page_size = Some(PAGE_SIZE);
        }

        // The jitter keeps thousands of agents from coming back at once.
        let delays = ExponentialBuilder::new()
            .with_max_delay(max_backoff)
            .with_jitter()
            .without_max_times();

        Self {
            api,
            config,
            optional_kind: None,
            backoff: ResetTimerBackoff::new(ExponentialBackoff::from(delays), OUTAGE_GAP),
            max_backoff,
            last_failure: None,
        }
    }

    fn spawn<T: PartialEq + Send + Sync + 'static>(
        mut self,
        keep: impl Fn(K) -> Option<T> + Send + 'static,
    ) -> ReflectorCache<T> {
        let (sender, receiver) = watch::channel(None);
        let cache = CacheWriter { sender };

        tokio::spawn(async move {
            tokio::select! {
                () = self.keep_up_to_date(&cache, keep) => {}
                // The watch ends with its last reader, and so stops loading the API server.
                () = cache.sender.closed() => {}
            }
        });
        receiver
    }

    /// Feeds the cache, and never returns. The cache is empty while the kind's CRD is missing.
    async fn keep_up_to_date<T: PartialEq>(
        &mut self,
        cache: &CacheWriter<T>,
        mut keep: impl FnMut(K) -> Option<T>,
    ) {
        loop {
            self.watch_until_kind_is_missing(cache, &mut keep).await;
            cache.replace_all(BTreeMap::new());
            sleep(MISSING_KIND_RETRY_INTERVAL).await;
        }
    }

    /// Applies the watch's events to the cache. Kube's watcher lists again whenever it has to.
    async fn watch_until_kind_is_missing<T: PartialEq>(
        &mut self,
        cache: &CacheWriter<T>,
        mut keep: impl FnMut(K) -> Option<T>,
    ) {
        let key_of = |object: &K| cache_key(object.namespace().as_deref(), &object.name_any());
        let mut events = pin!(watcher::watcher(self.api.clone(), self.config.clone()));

        // A list is collected apart, so that readers never see half of it.
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(object)) => {
                    let key = key_of(&object);
                    if let Some(value) = keep(object) {
                        listed.insert(key, value);
                    }
                }
                Ok(watcher::Event::InitDone) => {
                    self.backoff.reset();
                    cache.replace_all(std::mem::take(&mut listed));
                }
                Ok(watcher::Event::Apply(object)) => cache.set(key_of(&object), keep(object)),
                Ok(watcher::Event::Delete(object)) => cache.set(key_of(&object), None),
                Err(error) => {
                    if self.kind_is_missing(&error, cache.object_count()).await {
                        return;
                    }
                    sleep(self.record_failure(&error)).await;
                }
            }
        }
    }

    async fn kind_is_missing(&self, error: &watcher::Error, cached: Option<usize>) -> bool {
        let Some(kind) = &self.optional_kind else {
            return false;
        };
        let Some(code) = watch_status_code(error) else {
            return false;
        };
        let client = self.api.clone().into_client();
        missing_kind::is_missing(&client, kind, code, cached).await
    }

    /// Logs the first failure of each outage, and returns how long to wait before the next try.
    fn record_failure(&mut self, error: &watcher::Error) -> Duration {
        if watch_status_code(error) == Some(410) {
            // An expired watch is routine, and shows that the server is there.
            self.backoff.reset();
        } else {
            let now = Instant::now();
            let previous = self.last_failure.replace(now);
            if previous.is_none_or(|previous| now - previous >= OUTAGE_GAP) {
                let url = self.api.resource_url();
                warn!("cannot watch {url}, and will keep trying: {error}");
            }
        }
        self.backoff.next().unwrap_or(self.max_backoff)
    }
}

/// The writing end of a [`ReflectorCache`]. It wakes the readers only for a real change.
struct CacheWriter<T> {
    sender: watch::Sender<Option<BTreeMap<String, T>>>,
}

impl<T: PartialEq> CacheWriter<T> {
    fn replace_all(&self, objects: BTreeMap<String, T>) {
        self.sender.send_if_modified(|cache| {
            let previous = cache.replace(objects);
            previous != *cache
        });
    }

    /// Sets one object's value, or removes the object if it has none.
    fn set(&self, key: String, value: Option<T>) {
        self.sender.send_if_modified(|cache| {
            let Some(objects) = cache else {
                return false;
            };
            if objects.get(&key) == value.as_ref() {
                return false;
            }

            match value {
                Some(value) => objects.insert(key, value),
                None => objects.remove(&key),
            };
            true
        });
    }

    /// Returns `None` before the first list.
    fn object_count(&self) -> Option<usize> {
        self.sender.borrow().as_ref().map(BTreeMap::len)
    }
}

/// The HTTP status with which the API server refused or ended a watch.
fn watch_status_code(error: &watcher::Error) -> Option<u16> {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => status_code(error),
        watcher::Error::WatchError(status) => Some(status.code),
        watcher::Error::NoResourceVersion => None,
    }
}
