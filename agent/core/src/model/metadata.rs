//! Accessors for an API object's metadata. They stand in for kube's, which this crate does without.

use std::collections::BTreeMap;

use k8s_openapi::{
    Metadata,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};

static EMPTY: BTreeMap<String, String> = BTreeMap::new();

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

    fn labels(&self) -> &BTreeMap<String, String> {
        self.metadata().labels.as_ref().unwrap_or(&EMPTY)
    }

    fn annotations(&self) -> &BTreeMap<String, String> {
        self.metadata().annotations.as_ref().unwrap_or(&EMPTY)
    }

    fn owner_references(&self) -> &[OwnerReference] {
        self.metadata()
            .owner_references
            .as_deref()
            .unwrap_or_default()
    }
}

impl<T: Metadata<Ty = ObjectMeta>> MetadataExt for T {}
