//! Watches every kind of policy, and keeps a [`PolicySet`] up to date.

use futures::future::select_all;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::Config,
};
use serde_json::Value;

use super::{Mirror, mirror};
use crate::policy::{self, Kind, PolicySet, Settings, Source};

const SCOPE_FIELD: &str = "evictionWorkloadScope";

pub struct Policies {
    kinds: Vec<(Kind, Mirror<Value>)>,
    /// Whether the installed `AdminQoSConfiguration` CRD has the field for the eviction scope.
    scope_storable: Mirror<Value>,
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
            (kind, mirror(Api::all_with(client.clone(), &resource), config, keep))
        };
        let crds = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
        let ApiResource { plural, group, .. } = Kind::AdminQoSConfiguration.api_resource();
        let scope_storable = mirror(
            Api::all_with(client.clone(), &ApiResource::from_gvk(&crds)),
            named(&format!("{plural}.{group}")),
            |crd: DynamicObject| Some(has_key(&crd.data["spec"], SCOPE_FIELD).into()),
        );
        let kinds = Kind::ALL.into_iter().map(watch).collect();
        Self { kinds, scope_storable, set: PolicySet::new(settings), remembered, loaded: false }
    }

    pub async fn changed(&mut self) {
        let mirrors =
            self.kinds.iter_mut().map(|each| &mut each.1).chain([&mut self.scope_storable]);
        let _ = select_all(mirrors.map(|mirror| Box::pin(mirror.changed()))).await;
        self.loaded = false;
    }

    /// Absent until every kind has been listed: half the policies could mean the wrong one.
    pub fn current(&mut self) -> Option<&PolicySet> {
        if !self.loaded {
            let storable = self.scope_storable.borrow().as_ref()?.values().any(|has| *has == true);
            let lists = self.kinds.iter().map(|(kind, _)| Some((*kind, self.objects(*kind)?)));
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

    pub fn objects(&self, kind: Kind) -> Option<Vec<Value>> {
        let (_, mirror) = self.kinds.iter().find(|each| each.0 == kind)?;
        Some(mirror.borrow().as_ref()?.values().cloned().collect())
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

pub fn source_of(kind: Kind, object: &Value) -> Source {
    let text = |field| object["metadata"][field].as_str().map(String::from);
    Source::Object { kind, namespace: text("namespace"), name: text("name").unwrap_or_default() }
}

fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// The object as JSON, without what changes although the policy does not.
fn slim(kind: Kind, mut object: DynamicObject, with_status: bool) -> Option<Value> {
    if kind == Kind::ConfigMap
        && !policy::VOLCANO_NAMESPACES.contains(&object.namespace()?.as_str())
    {
        return None;
    }
    object.metadata.managed_fields = None;
    object.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    if !with_status {
        object.metadata.resource_version = None;
        object.data.as_object_mut()?.remove("status");
    }
    let mut value = serde_json::to_value(object).ok()?;
    // The items of a list of built-in objects do not say what they are.
    let resource = kind.api_resource();
    (value["apiVersion"], value["kind"]) = (resource.api_version.into(), resource.kind.into());
    Some(value)
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(fields) => {
            fields.contains_key(key) || fields.values().any(|each| has_key(each, key))
        }
        Value::Array(items) => items.iter().any(|each| has_key(each, key)),
        _ => false,
    }
}
