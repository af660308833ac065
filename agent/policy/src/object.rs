//! A policy object, with the last good version that stays in force after a bad edit.
//!
//! A version is refused for one of two reasons. It may be invalid in itself. Or it may have cluster
//! errors, such as a wrong namespace or a clash with another object, which `cross_validation`
//! finds. A standalone agent is in no cluster, and ignores those.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use plimsoll_core::policy::{Kind, Source};
use serde_json::{Value, json};

use crate::{
    annotations::PolicyAnnotations, api_resource::KindExt, diagnostics::Diagnostics,
    empty_sections::report_empty_sections, json::drop_nulls, report::ValidationReport,
    schema::Policy, settings::PolicySettings, target::Target, version::ValidVersion,
};

const STANDARD_TOP_LEVEL_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

/// A whole object that has not been parsed yet.
#[derive(Clone, Copy)]
pub(crate) struct RawObject<'a> {
    pub value: &'a Value,
    /// The file that the object came from, if it did not come from the API server.
    pub origin: Option<&'a str>,
}

/// A policy object of the kind `P`, with its current version and its last good one.
#[derive(Debug)]
pub(crate) struct PolicyObject<P> {
    pub source: Source,
    /// The creation time. An object that was never applied has none, and counts as the newest.
    pub created: Timestamp,
    /// The file that the object came from, if it did not come from the API server.
    origin: Option<String>,
    uid: Value,
    generation: Option<i64>,

    /// The current annotations, even if the current version is invalid.
    annotations: PolicyAnnotations,
    /// The problems that the current version has in itself.
    diagnostics: Diagnostics,
    /// The current version, if it is valid in itself.
    current: Option<Arc<ValidVersion<P>>>,
    /// The reasons why the current version cannot govern a cluster, though it is valid in itself.
    cluster_errors: Vec<String>,

    /// The last version that had no error of either sort and was not paused. It may be `current`.
    last_good: Option<Arc<ValidVersion<P>>>,
    /// Whether `last_good` is in force. Changes to other objects can give it cluster errors too.
    last_good_is_in_force: bool,
    /// The counterpart of `last_good` for a standalone agent, to which cluster errors do not count.
    last_good_standalone: Option<Arc<ValidVersion<P>>>,
}

impl<P: Policy> PolicyObject<P> {
    /// Parses an object. No version is in force until [`Self::select_version`] has been called.
    fn parse(raw: RawObject, settings: &PolicySettings) -> Self {
        let metadata = &raw.value["metadata"];
        let mut diagnostics = Diagnostics::default();

        let source = parse_source(P::KIND, metadata, &mut diagnostics);

        // Only a file needs `apiVersion`: the API server leaves it out of the items of some lists.
        let api_version = P::KIND.api_resource().api_version;
        if raw.origin.is_some() && raw.value["apiVersion"] != api_version {
            diagnostics.error("apiVersion", format!("write {api_version}"));
        }

        let body = extract_body::<P>(raw.value, &mut diagnostics);
        report_empty_sections(P::KIND, raw.value, &mut diagnostics);
        let annotations = PolicyAnnotations::parse(&metadata["annotations"], &mut diagnostics);
        let current = ValidVersion::parse(body, annotations, settings, &mut diagnostics);

        let recovered = ValidVersion::from_annotations(&metadata["annotations"], settings);
        let recovered = recovered.map(Arc::new);

        let creation_time = metadata["creationTimestamp"].as_str();
        let created = creation_time.and_then(|text| text.parse().ok());

        Self {
            source,
            created: created.unwrap_or(Timestamp::MAX),
            origin: raw.origin.map(Into::into),
            uid: metadata["uid"].clone(),
            generation: metadata["generation"].as_i64(),
            annotations,
            diagnostics,
            current: current.map(Arc::new),
            cluster_errors: Vec::new(),
            last_good: recovered.clone(),
            last_good_is_in_force: false,
            last_good_standalone: recovered,
        }
    }

    /// Takes over the good versions that were seen before, in preference to the annotation's.
    fn inherit_good_versions(&mut self, previous: &Self) {
        if let Some(version) = &previous.last_good {
            self.last_good = Some(Arc::clone(version));
        }
        if let Some(version) = &previous.last_good_standalone {
            self.last_good_standalone = Some(Arc::clone(version));
        }
    }

    /// Decides which version is in force, given a way to find a version's cluster errors.
    pub(crate) fn select_version(&mut self, cluster_errors_of: impl Fn(&Self, &P) -> Vec<String>) {
        self.cluster_errors = match self.current() {
            Some(policy) => cluster_errors_of(self, policy),
            None => Vec::new(),
        };

        if let Some(current) = &self.current
            && !current.policy.is_paused()
        {
            self.last_good_standalone = Some(Arc::clone(current));
            if self.cluster_errors.is_empty() {
                self.last_good = Some(Arc::clone(current));
            }
        }

        self.last_good_is_in_force = match &self.last_good {
            Some(version) => cluster_errors_of(self, &version.policy).is_empty(),
            None => false,
        };
    }

    /// Keeps the object from governing a cluster, without giving it an error.
    pub(crate) fn suspend(&mut self) {
        self.last_good_is_in_force = false;
    }

    /// Returns the current version, if it is valid in itself.
    pub(crate) fn current(&self) -> Option<&P> {
        self.current.as_ref().map(|version| &version.policy)
    }

    /// Returns the version that is in force in a cluster.
    pub(crate) fn in_force(&self) -> Option<&P> {
        self.cluster_version().map(|version| &version.policy)
    }

    fn cluster_version(&self) -> Option<&ValidVersion<P>> {
        if self.last_good_is_in_force {
            self.last_good.as_deref()
        } else {
            None
        }
    }

    /// Returns the version that would govern `target`, without testing whether it matches.
    pub(crate) fn effective_for(&self, target: &Target) -> Option<EffectiveVersion<'_, P>> {
        let version = match target {
            Target::Node { .. } => self.cluster_version()?,
            Target::Standalone => self.last_good_standalone.as_deref()?,
        };

        Some(EffectiveVersion {
            object: self,
            policy: &version.policy,
            // A refused edit can make a policy more careful, but cannot end its dry run.
            annotations: self.annotations.safer_of(version.annotations()),
        })
    }

    /// Whether the object is in one of `namespaces`. One in a file may name none, and then is.
    pub(crate) fn is_in_namespace(&self, namespaces: &[&str]) -> bool {
        match &self.source {
            Source::Object {
                namespace: Some(namespace),
                ..
            } => namespaces.contains(&namespace.as_str()),
            _ => true,
        }
    }

    pub(crate) fn is_from_file(&self) -> bool {
        self.origin.is_some()
    }

    /// Whether the current version is the one that was last accepted, and not a new edit.
    pub(crate) fn is_unchanged(&self) -> bool {
        match (&self.current, &self.last_good) {
            (Some(current), Some(last_good)) => current.has_same_body(last_good),
            _ => false,
        }
    }

    /// Whether the object is currently annotated as a dry run.
    pub(crate) fn observes(&self) -> bool {
        self.annotations.observe
    }

    pub(crate) fn first_cluster_error(&self) -> Option<&str> {
        self.cluster_errors.first().map(String::as_str)
    }

    pub(crate) fn report(&self) -> ValidationReport {
        let mut errors = self.diagnostics.errors.clone();
        errors.extend_from_slice(&self.cluster_errors);

        let is_paused = self.current().is_some_and(P::is_paused);
        let is_held_back = is_paused || !errors.is_empty();

        ValidationReport {
            source: self.source.clone(),
            origin: self.origin.clone(),
            generation: self.generation,
            errors,
            warnings: self.diagnostics.warnings.clone(),
            not_acted_on: self.diagnostics.not_acted_on.clone(),
            last_good_in_force: is_held_back && self.last_good_is_in_force,
            last_good: self
                .last_good
                .as_deref()
                .and_then(ValidVersion::to_annotation),
        }
    }
}

/// The version of an object that applies to a target, with the annotations that apply to it.
pub(crate) struct EffectiveVersion<'a, P> {
    pub object: &'a PolicyObject<P>,
    pub policy: &'a P,
    pub annotations: PolicyAnnotations,
}

/// Replaces `objects` with the complete current list of their kind, ordered by namespace and name.
///
/// An object that was there before keeps its good versions, unless it has been created anew.
pub(crate) fn replace_all<'a, P: Policy>(
    objects: &mut Vec<PolicyObject<P>>,
    raw_objects: impl Iterator<Item = RawObject<'a>>,
    settings: &PolicySettings,
) {
    let previous_objects: BTreeMap<Source, PolicyObject<P>> = objects
        .drain(..)
        .map(|object| (object.source.clone(), object))
        .collect();

    let mut new_objects = BTreeMap::<Source, PolicyObject<P>>::new();
    for raw in raw_objects {
        // The finalizer of a controller that is gone can hold a deleted object for ever.
        let is_deleted = raw.value["metadata"]["deletionTimestamp"].is_string();
        if is_deleted || !P::KIND.carries_policy(raw.value) {
            continue;
        }

        let mut object = PolicyObject::parse(raw, settings);
        if let Some(previous) = previous_objects.get(&object.source)
            && previous.uid == object.uid
        {
            object.inherit_good_versions(previous);
        }

        // Files can hold two objects with one name, and then the later counts.
        if let Some(duplicate) = new_objects.get(&object.source)
            && let Some(file) = &duplicate.origin
        {
            let problem = format!("replaces the object of the same name in {file}");
            object.diagnostics.warn("metadata.name", problem);
        }
        new_objects.insert(object.source.clone(), object);
    }

    objects.extend(new_objects.into_values());
}

fn parse_source(kind: Kind, metadata: &Value, diagnostics: &mut Diagnostics) -> Source {
    let non_empty = |field: &str| metadata[field].as_str().filter(|text| !text.is_empty());

    let name = non_empty("name");
    if name.is_none() {
        diagnostics.error("metadata.name", "missing; give the object a name");
    }

    let namespace = if kind.is_namespaced() {
        non_empty("namespace")
    } else {
        None
    };

    Source::Object {
        kind,
        namespace: namespace.map(Into::into),
        name: name.unwrap_or("(unnamed)").into(),
    }
}

/// Returns the object's `spec`, or a ConfigMap's `data`, without nulls. A missing body is `{}`.
fn extract_body<P: Policy>(object: &Value, diagnostics: &mut Diagnostics) -> Value {
    let field = P::KIND.body_field();
    let mut body = object[field].clone();

    if body.is_null() {
        if !P::BODY_IS_OPTIONAL || has_stray_fields(object) {
            diagnostics.error(field, format!("missing; put the settings under {field}"));
        }
        return json!({});
    }

    drop_nulls(&mut body);
    body
}

/// Whether the object has top-level fields that may be a misspelled or unindented `spec`.
fn has_stray_fields(object: &Value) -> bool {
    let Some(fields) = object.as_object() else {
        return false;
    };
    fields
        .keys()
        .any(|name| !STANDARD_TOP_LEVEL_FIELDS.contains(&name.as_str()))
}
