//! Keeps a small local copy of the objects that a watch selects.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;

/// By [`key`]. Absent until the first list is complete.
pub type Mirror<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// How often a kind that the cluster does not serve is looked for again.
const MISSING_KIND_RETRY: Duration = Duration::from_secs(10);
/// Keeps the memory that a long list takes small.
const PAGE: u32 = 100;

/// Watches until the mirror is dropped. Only what `keep` returns is kept, and only a change of
/// that is a change of the mirror. A kind with no CRD has no objects.
pub fn mirror<K, T>(
    api: Api<K>,
    config: watcher::Config,
    keep: impl Fn(K) -> Option<T> + Send + 'static,
) -> Mirror<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    let (copy, mirror) = watch::channel(None::<BTreeMap<String, T>>);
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
            let mut events = pin!(
                watcher::watcher(api.clone(), config.clone().page_size(PAGE)).default_backoff()
            );
            let (mut listed, mut failing) = (BTreeMap::new(), false);
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => {
                        let key = key(&object);
                        listed.extend(keep(object).map(|kept| (key, kept)));
                    }
                    Ok(Event::InitDone) => {
                        failing = false;
                        replace(std::mem::take(&mut listed));
                    }
                    Ok(Event::Apply(object)) => drop(update(key(&object), keep(object))),
                    Ok(Event::Delete(object)) => drop(update(key(&object), None)),
                    Err(error) if is_missing_kind(&error) => break,
                    Err(error) if !std::mem::replace(&mut failing, true) => {
                        warn!("cannot watch {url}, and will keep trying: {error}");
                    }
                    Err(_) => {}
                }
            }
            replace(BTreeMap::new());
            tokio::time::sleep(MISSING_KIND_RETRY).await;
        }
    });
    mirror
}

pub fn key(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}"))
}

fn is_missing_kind(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => super::code(error) == Some(404),
        watcher::Error::WatchError(status) => status.code == 404,
        _ => false,
    }
}
