//! Watches every kind of policy, and keeps a [`PolicySet`] up to date.

use plimsoll_policy::KindExt;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{FutureExt, future::select_all};
use kube::{Api, Client, ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{
    Mirror, cached,
    mirror::{custom_mirror, key, mirror},
    named,
};
use plimsoll_core::policy::{Kind, Source, SourceObject};
use plimsoll_policy::{PolicySet, Settings};

const READ_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Policies {
    /// The ConfigMap has one for each namespace, since only such a watch is indexed.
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
        let watch = |kind: Kind, namespace, config| {
            let keep = move |object| slim(kind, object, with_status);
            (
                kind,
                custom_mirror(client, (&kind.api_resource(), namespace), config, keep),
            )
        };
        let maps = plimsoll_core::policy::VOLCANO_NAMESPACES.map(|it| {
            watch(
                Kind::ConfigMap,
                Some(it),
                named(plimsoll_core::policy::VOLCANO_CONFIG_MAP),
            )
        });
        let custom = Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::ConfigMap);
        let scope_storable =
            crd_stores(client, Kind::AdminQoSConfiguration, "evictionWorkloadScope");
        let kinds = custom
            .map(|kind| watch(kind, None, cached()))
            .chain(maps)
            .collect();
        Self {
            kinds,
            scope_storable,
            set: PolicySet::new(settings),
            remembered,
            loaded: false,
        }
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

    pub fn set_cluster_autoscaler(&mut self, runs: bool) {
        self.set.set_cluster_autoscaler(runs);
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
            let storable = self
                .scope_storable
                .borrow()
                .as_ref()?
                .values()
                .any(|has| *has);
            let lists = Kind::ALL.into_iter().map(|kind| {
                let mut objects = Vec::new();
                for mirror in self.mirrors(kind) {
                    objects.extend(mirror.borrow().as_ref()?.values().cloned());
                }
                Some((kind, objects))
            });
            let lists: Vec<_> = lists.collect::<Option<_>>()?;
            self.set.set_scope_storable(storable);
            for (kind, mut objects) in lists {
                objects
                    .iter_mut()
                    .for_each(|object| self.remind(kind, object));
                self.set.replace(kind, objects);
            }
            (self.loaded, self.remembered) = (true, Vec::new());
        }
        Some(&self.set)
    }

    pub fn object(&self, source: &Source) -> Option<Value> {
        let SourceObject {
            kind,
            namespace,
            name,
        } = source.object()?;
        self.mirrors(kind)
            .find_map(|it| it.borrow().as_ref()?.get(&key(namespace, name)).cloned())
    }

    fn mirrors(&self, kind: Kind) -> impl Iterator<Item = &Mirror<Value>> {
        self.kinds
            .iter()
            .filter(move |each| each.0 == kind)
            .map(|each| &each.1)
    }

    fn remind(&self, kind: Kind, object: &mut Value) {
        let source = source_of(kind, object);
        if let Some((_, last_good)) = self.remembered.iter().find(|each| each.0 == source) {
            let note =
                &mut object["metadata"]["annotations"][plimsoll_policy::LAST_GOOD_ANNOTATION];
            if note.is_null() {
                *note = last_good.as_str().into();
            }
        }
    }
}

fn source_of(kind: Kind, object: &Value) -> Source {
    let text = |field| object["metadata"][field].as_str().map(String::from);
    Source::Object {
        kind,
        namespace: text("namespace"),
        name: text("name").unwrap_or_default(),
    }
}

/// Whether a kind's installed CRD has a field of this name. Empty while there is no CRD.
pub fn crd_stores(client: &Client, kind: Kind, field: &'static str) -> Mirror<bool> {
    let api = Api::all_with(client.clone(), &super::resource(super::CRD));
    let keep = move |crd: DynamicObject| Some(has_key(&crd.data["spec"], field));
    mirror(api, named(&kind.crd_name()), keep)
}

/// The object as JSON, without what changes although the policy does not.
fn slim(kind: Kind, mut object: DynamicObject, with_status: bool) -> Option<Value> {
    let applied = object
        .annotations_mut()
        .remove("kubectl.kubernetes.io/last-applied-configuration");
    if let Some(applied) = applied.and_then(|text| serde_json::from_str(&text).ok()) {
        plimsoll_policy::restore_empty_sections(kind, &mut object.data, &applied);
    }
    if !with_status {
        object.metadata.resource_version = None;
        object.data.as_object_mut()?.remove("status");
    }
    Some(super::document(&kind.api_resource(), object)?.value)
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(fields) => fields
            .iter()
            .any(|(name, it)| name == key || has_key(it, key)),
        Value::Array(items) => items.iter().any(|each| has_key(each, key)),
        _ => false,
    }
}
