//! Accessors for an API object's metadata.
//!
//! They mirror kube's `ResourceExt`, since this crate does not depend on kube.

use std::collections::BTreeMap;

use k8s_openapi::{
    Metadata,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};

/// An object's labels or annotations.
pub(super) type StringMap = BTreeMap<String, String>;

static EMPTY_MAP: StringMap = StringMap::new();

/// Shortcuts to the fields of `metadata`, which treat a missing map or list as an empty one.
pub(super) trait MetadataExt: Metadata<Ty = ObjectMeta> {
    /// The object's name or, before the API server has made one, its `generateName`.
    fn name_any(&self) -> String {
        let metadata = self.metadata();
        let name = metadata.name.as_ref().or(metadata.generate_name.as_ref());
        name.cloned().unwrap_or_default()
    }

    fn namespace(&self) -> Option<String> {
        self.metadata().namespace.clone()
    }

    /// The object's namespace, or `default` for a manifest that names none.
    fn namespace_or_default(&self) -> String {
        self.namespace().unwrap_or_else(|| "default".into())
    }

    fn labels(&self) -> &StringMap {
        self.metadata().labels.as_ref().unwrap_or(&EMPTY_MAP)
    }

    fn annotations(&self) -> &StringMap {
        self.metadata().annotations.as_ref().unwrap_or(&EMPTY_MAP)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn owner_references(&self) -> &[OwnerReference] {
        let owners = &self.metadata().owner_references;
        owners.as_deref().unwrap_or_default()
    }

    /// The owner that manages the object.
    fn controller(&self) -> Option<&OwnerReference> {
        let mut owners = self.owner_references().iter();
        owners.find(|owner| owner.controller == Some(true))
    }
}

impl<T: Metadata<Ty = ObjectMeta>> MetadataExt for T {}
