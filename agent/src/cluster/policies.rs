//! Watches every kind of policy, and keeps a [`PolicySet`] up to date.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{FutureExt, future::select_all};
use kube::{Api, Client, ResourceExt, api::DynamicObject, runtime::watcher::Config};
use serde_json::Value;

use super::{
    Mirror,
    mirror::{custom_mirror, key, mirror},
    named,
};
use crate::policy::{self, Kind, PolicySet, Settings, Source};

const READ_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Policies {
    kinds: Vec<(Kind, Mirror<Value>)>,
    /// Whether the installed `AdminQoSConfiguration` CRD has the field for the eviction scope.
    scope_storable: Mirror<bool>,
    set: PolicySet,
    /// Last good versions from before a restart, for objects that carry none.
    remembered: Vec<(Source, String)>,
    loaded: bool,
}

impl Policies {
    /// Keeps each object's status only if `with_status`.
    pub fn watch(
        client: &Client,
        settings: Settings,
        remembered: Vec<(Source, String)>,
        with_status: bool,
    ) -> Self {
        let watch = |kind: Kind| {
            let resource = kind.api_resource();
            let config = match kind {
                Kind::ConfigMap => named(policy::VOLCANO_CONFIG_MAP),
                _ => Config::default(),
            };
            let keep = move |object| slim(kind, object, with_status);
            (kind, custom_mirror(client, &resource, config, keep))
        };
        let scope_storable =
            crd_stores(client, Kind::AdminQoSConfiguration, "evictionWorkloadScope");
        let kinds = Kind::ALL.into_iter().map(watch).collect();
        Self { kinds, scope_storable, set: PolicySet::new(settings), remembered, loaded: false }
    }

    /// The policies as they are now, for a command that runs once.
    pub async fn read(client: &Client, settings: Settings) -> Result<PolicySet> {
        let mut policies = Self::watch(client, settings, Vec::new(), false);
        while policies.current().is_none() {
            let changed = tokio::time::timeout(READ_TIMEOUT, policies.changed()).await;
            changed.context("cannot list the policies; check the connection and your rights")?;
        }
        Ok(policies.set)
    }

    pub async fn changed(&mut self) {
        let kinds = self.kinds.iter_mut().map(|each| Box::pin(each.1.changed()));
        tokio::select! {
            _ = select_all(kinds) => {}
            _ = self.scope_storable.changed() => {}
        }
        self.loaded = false;
    }

    /// Whether anything has changed since the last call.
    pub fn take_change(&mut self) -> bool {
        while self.changed().now_or_never().is_some() {}
        !self.loaded
    }

    /// Absent until every kind has been listed: half the policies could mean the wrong one.
    pub fn current(&mut self) -> Option<&PolicySet> {
        if !self.loaded {
            let storable = self.scope_storable.borrow().as_ref()?.values().any(|has| *has);
            let lists = self.kinds.iter().map(|(kind, mirror)| {
                Some((*kind, mirror.borrow().as_ref()?.values().cloned().collect::<Vec<_>>()))
            });
            let lists: Vec<_> = lists.collect::<Option<_>>()?;
            self.set.set_scope_storable(storable);
            for (kind, mut objects) in lists {
                objects.iter_mut().for_each(|object| self.remind(kind, object));
                self.set.replace(kind, objects);
            }
            (self.loaded, self.remembered) = (true, Vec::new());
        }
        Some(&self.set)
    }

    pub fn object(&self, source: &Source) -> Option<Value> {
        let Source::Object { kind, namespace, name } = source else { return None };
        let (_, mirror) = self.kinds.iter().find(|each| each.0 == *kind)?;
        mirror.borrow().as_ref()?.get(&key(namespace.as_deref(), name)).cloned()
    }

    fn remind(&self, kind: Kind, object: &mut Value) {
        let source = source_of(kind, object);
        if let Some((_, last_good)) = self.remembered.iter().find(|each| each.0 == source) {
            let note = &mut object["metadata"]["annotations"][policy::LAST_GOOD_ANNOTATION];
            if note.is_null() {
                *note = last_good.as_str().into();
            }
        }
    }
}

fn source_of(kind: Kind, object: &Value) -> Source {
    let text = |field| object["metadata"][field].as_str().map(String::from);
    Source::Object { kind, namespace: text("namespace"), name: text("name").unwrap_or_default() }
}

/// Whether a kind's installed CRD has a field of this name. Empty while there is no CRD.
pub fn crd_stores(client: &Client, kind: Kind, field: &'static str) -> Mirror<bool> {
    let api = Api::all_with(client.clone(), &super::resource(super::CRD));
    let keep = move |crd: DynamicObject| Some(has_key(&crd.data["spec"], field));
    mirror(api, named(&kind.crd_name()), keep)
}

/// The object as JSON, without what changes although the policy does not.
fn slim(kind: Kind, mut object: DynamicObject, with_status: bool) -> Option<Value> {
    let counts = |namespace: String| policy::VOLCANO_NAMESPACES.contains(&namespace.as_str());
    (kind != Kind::ConfigMap || counts(object.namespace()?)).then_some(())?;
    object.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    if !with_status {
        object.metadata.resource_version = None;
        object.data.as_object_mut()?.remove("status");
    }
    Some(super::document(&kind.api_resource(), object)?.value)
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(fields) => fields.iter().any(|(name, it)| name == key || has_key(it, key)),
        Value::Array(items) => items.iter().any(|each| has_key(each, key)),
        _ => false,
    }
}
