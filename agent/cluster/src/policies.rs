//! Watches every kind of policy object, and keeps a [`PolicySet`] up to date with them.
//!
//! An object that has become invalid stays in force in its *last good version*, which the
//! controller keeps in an annotation on the object, and the agent in its state folder.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{FutureExt, future::select_all};
use kube::{Client, ResourceExt, api::DynamicObject};
use plimsoll_core::{
    model::TaintKeys,
    policy::{Kind, Source, VOLCANO_CONFIG_MAP, VOLCANO_NAMESPACES},
};
use plimsoll_policy::{
    KindExt, LAST_GOOD_ANNOTATION, PolicySet, PolicySettings, restore_empty_sections,
};
use serde_json::Value;

use crate::{
    dynamic::{CRD_KIND, api_resource, dynamic_api, to_document},
    reflector::{ReflectorCache, cache_key, reflect, reflect_optional_kind},
    selectors::{watch_by_name, watch_from_cache},
};

/// How long [`PolicyWatch::read`] waits for the next list.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// The annotation in which `kubectl apply` records the object as the user wrote it.
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Says whether a [`PolicyWatch`] keeps each object's status and resource version. If it does, a
/// change of those counts as a change of the object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PolicyStatuses {
    Keep,
    Drop,
}

/// The cache of one watch of policy objects, and their kind.
struct KindCache {
    kind: Kind,
    objects: ReflectorCache<Value>,
}

/// The watches of all kinds of policy, and the set that is built from them.
pub struct PolicyWatch {
    caches: Vec<KindCache>,
    /// Whether the installed `AdminQoSConfiguration` CRD has the field for the eviction scope.
    scope_storable: ReflectorCache<bool>,
    set: PolicySet,
    /// The set has every change that [`Self::changed`] has seen.
    set_is_current: bool,
    /// The last good versions from before a restart, for objects that carry none.
    saved_last_good: Vec<(Source, String)>,
}

impl PolicyWatch {
    /// Starts the watches.
    pub fn watch(
        client: &Client,
        settings: PolicySettings,
        saved_last_good: Vec<(Source, String)>,
        statuses: PolicyStatuses,
    ) -> Self {
        let scope_storable =
            watch_crd_field(client, Kind::AdminQoSConfiguration, "evictionWorkloadScope");

        let watch_kind = |kind: Kind, namespace, config| {
            let keep = move |object| policy_json(kind, object, statuses);
            let resource = kind.api_resource();
            let objects = reflect_optional_kind(client, &resource, namespace, config, keep);
            KindCache { kind, objects }
        };

        let mut caches = Vec::new();
        for kind in Kind::ALL {
            if kind != Kind::ConfigMap {
                caches.push(watch_kind(kind, None, watch_from_cache()));
            }
        }
        // Volcano's ConfigMap is watched in each namespace apart, since only such a watch is
        // indexed.
        for namespace in VOLCANO_NAMESPACES {
            let config = watch_by_name(VOLCANO_CONFIG_MAP);
            caches.push(watch_kind(Kind::ConfigMap, Some(namespace), config));
        }

        Self {
            caches,
            scope_storable,
            set: PolicySet::new(settings),
            set_is_current: false,
            saved_last_good,
        }
    }

    /// Reads the policies as they are now, for a command that runs once.
    pub async fn read(client: &Client, settings: PolicySettings) -> Result<PolicySet> {
        let mut watch = Self::watch(client, settings, Vec::new(), PolicyStatuses::Drop);
        while watch.current().is_none() {
            tokio::time::timeout(READ_TIMEOUT, watch.changed())
                .await
                .context("cannot list the policies; check the connection and your rights")?;
        }
        Ok(watch.set)
    }

    pub fn set_cluster_autoscaler(&mut self, runs: bool, taint_keys: TaintKeys) {
        self.set.set_cluster_autoscaler(runs, taint_keys);
    }

    /// Waits until any of the watches has a change.
    pub async fn changed(&mut self) {
        let caches = self.caches.iter_mut();
        let changes = caches.map(|cache| Box::pin(cache.objects.changed()));
        tokio::select! {
            _ = select_all(changes) => {}
            _ = self.scope_storable.changed() => {}
        }
        self.set_is_current = false;
    }

    /// Whether anything has changed since [`Self::current`] last returned the set. It does not
    /// wait.
    pub fn take_change(&mut self) -> bool {
        while self.changed().now_or_never().is_some() {}
        !self.set_is_current
    }

    /// Returns the policies, or `None` until every kind has been listed: among half of the policies
    /// the wrong one might apply.
    pub fn current(&mut self) -> Option<&PolicySet> {
        if !self.set_is_current {
            self.rebuild_set()?;
        }
        Some(&self.set)
    }

    /// Returns the watched object that a policy has come from.
    pub fn object(&self, source: &Source) -> Option<Value> {
        let object = source.object()?;
        let key = cache_key(object.namespace, object.name);
        self.caches_of(object.kind)
            .find_map(|cache| cache.borrow().as_ref()?.get(&key).cloned())
    }

    /// Loads the caches into the set. Returns `None`, and changes nothing, if a list is incomplete.
    fn rebuild_set(&mut self) -> Option<()> {
        let scope_storable = self.is_scope_storable()?;
        let mut lists = Vec::new();
        for kind in Kind::ALL {
            lists.push((kind, self.objects_of(kind)?));
        }

        self.set.set_scope_storable(scope_storable);
        for (kind, mut objects) in lists {
            for object in &mut objects {
                self.restore_last_good(kind, object);
            }
            self.set.replace(kind, objects);
        }

        // From here on the set remembers the last good versions itself.
        self.saved_last_good = Vec::new();
        self.set_is_current = true;
        Some(())
    }

    fn is_scope_storable(&self) -> Option<bool> {
        let crds = self.scope_storable.borrow();
        Some(crds.as_ref()?.values().any(|has_field| *has_field))
    }

    /// Returns `None` until all of the kind's watches have been listed.
    fn objects_of(&self, kind: Kind) -> Option<Vec<Value>> {
        let mut objects = Vec::new();
        for cache in self.caches_of(kind) {
            objects.extend(cache.borrow().as_ref()?.values().cloned());
        }
        Some(objects)
    }

    fn caches_of(&self, kind: Kind) -> impl Iterator<Item = &ReflectorCache<Value>> {
        self.caches
            .iter()
            .filter(move |cache| cache.kind == kind)
            .map(|cache| &cache.objects)
    }

    /// Annotates the object with its saved last good version, unless it carries one already.
    fn restore_last_good(&self, kind: Kind, object: &mut Value) {
        let source = source_of(kind, object);
        let mut saved = self.saved_last_good.iter();
        let Some((_, last_good)) = saved.find(|(saved_source, _)| *saved_source == source) else {
            return;
        };

        let annotation = &mut object["metadata"]["annotations"][LAST_GOOD_ANNOTATION];
        if annotation.is_null() {
            *annotation = last_good.as_str().into();
        }
    }
}

fn source_of(kind: Kind, object: &Value) -> Source {
    let metadata = &object["metadata"];
    Source::Object {
        kind,
        namespace: metadata["namespace"].as_str().map(String::from),
        name: metadata["name"].as_str().unwrap_or_default().into(),
    }
}

/// Converts a policy object to JSON, without the parts that change although the policy does not.
fn policy_json(kind: Kind, mut object: DynamicObject, statuses: PolicyStatuses) -> Option<Value> {
    if let Some(text) = object.annotations_mut().remove(LAST_APPLIED_ANNOTATION)
        && let Ok(last_applied) = serde_json::from_str(&text)
    {
        restore_empty_sections(kind, &mut object.data, &last_applied);
    }

    if statuses == PolicyStatuses::Drop {
        object.metadata.resource_version = None;
        object.data.as_object_mut()?.remove("status");
    }

    let document = to_document(&kind.api_resource(), object)?;
    Some(document.value)
}

/// Watches whether a kind's installed CRD has a field of this name, at any depth. The cache is
/// empty while there is no CRD.
pub fn watch_crd_field(client: &Client, kind: Kind, field: &'static str) -> ReflectorCache<bool> {
    let crds = dynamic_api(client, None, &api_resource(CRD_KIND));
    let has_field = move |crd: DynamicObject| Some(contains_key(&crd.data["spec"], field));
    reflect(crds, watch_by_name(&kind.crd_name()), has_field)
}

fn contains_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(fields) => {
            fields.contains_key(key) || fields.values().any(|field| contains_key(field, key))
        }
        Value::Array(items) => items.iter().any(|item| contains_key(item, key)),
        _ => false,
    }
}
