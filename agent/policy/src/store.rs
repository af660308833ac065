//! The objects of one kind, each with the last good version that outlasts a bad one.

use crate::KindExt;
use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Report, Settings, Source, Target,
    findings::{Findings, drop_nulls},
    schema::Policy,
    target::{AMPLIFY_AUTOSCALED_ANNOTATION, AMPLIFY_STATIC_CPUS_ANNOTATION},
};

pub const OBSERVE_ANNOTATION: &str = "plimsoll.dev/observe";
pub const LAST_GOOD_ANNOTATION: &str = "plimsoll.dev/last-good";
const COPY_VERSION: u32 = 1;

/// The annotations that change what a policy does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Marks {
    pub observe: bool,
    pub amplify_autoscaled: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub amplify_static_cpus: bool,
}

impl Marks {
    fn read(annotations: &Value, findings: &mut Findings) -> Self {
        let mut flag = |key: &str, unclear: bool| match &annotations[key] {
            Value::Null => false,
            Value::Bool(value) => *value,
            other => other
                .as_str()
                .and_then(|text| text.parse().ok())
                .unwrap_or_else(|| {
                    let problem =
                        format!("{other} counts as \"{unclear}\"; write \"true\" or \"false\"");
                    findings.warn(&format!("metadata.annotations.{key}"), problem);
                    unclear
                }),
        };
        Self {
            observe: flag(OBSERVE_ANNOTATION, true),
            amplify_autoscaled: flag(AMPLIFY_AUTOSCALED_ANNOTATION, false),
            amplify_static_cpus: flag(AMPLIFY_STATIC_CPUS_ANNOTATION, false),
        }
    }
}

/// What the last-good annotation holds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Written {
    version: u32,
    #[serde(flatten)]
    marks: Marks,
    body: Value,
}

/// One version of an object that is valid in itself.
#[derive(Debug)]
struct Version<T> {
    written: Written,
    policy: T,
}

impl<T: Policy> Version<T> {
    fn read(written: Written, settings: &Settings, findings: &mut Findings) -> Option<Arc<Self>> {
        let policy = T::read(&written.body, settings, findings)?;
        findings
            .errors
            .is_empty()
            .then(|| Arc::new(Self { written, policy }))
    }

    fn recover(annotations: &Value, settings: &Settings) -> Option<Arc<Self>> {
        let written = serde_json::from_str(annotations[LAST_GOOD_ANNOTATION].as_str()?).ok();
        let written = written.filter(|written: &Written| written.version == COPY_VERSION)?;
        Self::read(written, settings, &mut Findings::default())
    }
}

#[derive(Debug)]
pub(super) struct Entry<T> {
    pub source: Source,
    /// An object that was never applied has no creation time, and counts as the newest.
    pub created: Timestamp,
    pub origin: Option<String>,
    uid: Value,
    generation: Option<i64>,
    marks: Marks,
    findings: Findings,
    /// Why the current version cannot govern a cluster, though it is valid in itself.
    objections: Vec<String>,
    current: Option<Arc<Version<T>>>,
    last_good: Option<Arc<Version<T>>>,
    last_good_governs: bool,
    /// The last version that was valid in itself, which is all that a standalone agent asks.
    standalone: Option<Arc<Version<T>>>,
}

impl<T: Policy> Entry<T> {
    fn read(object: &Value, origin: Option<&str>, settings: &Settings) -> Self {
        let mut findings = Findings::default();
        let metadata = &object["metadata"];
        let text = |field: &str| metadata[field].as_str().filter(|text| !text.is_empty());
        let name = text("name").unwrap_or_else(|| {
            findings.error("metadata.name", "missing; give the object a name");
            "(unnamed)"
        });
        let namespace = text("namespace")
            .filter(|_| T::KIND.is_namespaced())
            .map(Into::into);
        // The API server leaves `apiVersion` out of the items of some lists.
        let api_version = T::KIND.api_resource().api_version;
        if origin.is_some() && object["apiVersion"] != api_version {
            findings.error("apiVersion", format!("write {api_version}"));
        }
        let field = T::KIND.body_field();
        let mut body = object[field].clone();
        if body.is_null() {
            if !T::BODY_OPTIONAL || has_stray_fields(object) {
                findings.error(field, format!("missing; put the settings under {field}"));
            }
            body = json!({});
        }
        crate::empty_sections::report_empty_sections(T::KIND, object, &mut findings);
        drop_nulls(&mut body);
        let marks = Marks::read(&metadata["annotations"], &mut findings);
        let written = Written {
            version: COPY_VERSION,
            marks,
            body,
        };
        let recovered = Version::recover(&metadata["annotations"], settings);
        let created = text("creationTimestamp").and_then(|time| time.parse().ok());
        Self {
            source: Source::Object {
                kind: T::KIND,
                namespace,
                name: name.into(),
            },
            created: created.unwrap_or(Timestamp::MAX),
            origin: origin.map(Into::into),
            uid: metadata["uid"].clone(),
            generation: metadata["generation"].as_i64(),
            marks,
            objections: Vec::new(),
            current: Version::read(written, settings, &mut findings),
            findings,
            last_good: recovered.clone(),
            last_good_governs: false,
            standalone: recovered,
        }
    }

    /// Whether the object stands in one of `namespaces`. A file may leave its namespace open.
    pub(crate) fn is_in(&self, namespaces: &[&str]) -> bool {
        match &self.source {
            Source::Object {
                namespace: Some(own),
                ..
            } => namespaces.contains(&own.as_str()),
            _ => true,
        }
    }

    /// Whether the current version was accepted before.
    pub(crate) fn is_unchanged(&self) -> bool {
        let versions = self.current.as_ref().zip(self.last_good.as_ref());
        versions.is_some_and(|(current, good)| current.written.body == good.written.body)
    }

    /// Decides which version governs, given what the other objects have against each.
    pub(crate) fn settle(&mut self, objections: impl Fn(&Self, &T) -> Vec<String>) {
        let against = |version: &Version<T>| objections(self, &version.policy);
        self.objections = self.current.as_deref().map(against).unwrap_or_default();
        if let Some(current) = self
            .current
            .as_ref()
            .filter(|version| !version.policy.is_paused())
        {
            self.standalone = Some(current.clone());
            if self.objections.is_empty() {
                self.last_good = Some(current.clone());
            }
        }
        let allowed = |good: &Arc<Version<T>>| objections(self, &good.policy).is_empty();
        self.last_good_governs = self.last_good.as_ref().is_some_and(allowed);
    }

    /// Keeps the object from governing a cluster, without an error.
    pub(crate) fn suspend(&mut self) {
        self.last_good_governs = false;
    }

    /// The version that governs a cluster.
    pub(crate) fn in_force(&self) -> Option<&T> {
        self.last_good
            .as_ref()
            .filter(|_| self.last_good_governs)
            .map(|good| &good.policy)
    }

    /// The version that governs `target`, if it matches.
    pub(crate) fn governing(&self, target: &Target) -> Option<(&T, Marks)> {
        let version = match target {
            Target::Node { .. } => self.last_good.as_ref().filter(|_| self.last_good_governs)?,
            Target::Standalone => self.standalone.as_ref()?,
        };
        // A refused edit can make a policy more careful, but cannot take it live.
        let then = version.written.marks;
        let marks = Marks {
            observe: self.marks.observe || then.observe,
            amplify_autoscaled: self.marks.amplify_autoscaled && then.amplify_autoscaled,
            amplify_static_cpus: self.marks.amplify_static_cpus && then.amplify_static_cpus,
        };
        Some((&version.policy, marks))
    }

    pub(crate) fn observes(&self) -> bool {
        self.marks.observe
    }

    /// The current version, if it is valid in itself.
    pub(crate) fn current(&self) -> Option<&T> {
        self.current.as_ref().map(|version| &version.policy)
    }

    pub(crate) fn objection(&self) -> Option<&str> {
        self.objections.first().map(String::as_str)
    }

    pub(crate) fn report(&self) -> Report {
        let Findings {
            mut errors,
            warnings,
            not_acted_on,
        } = self.findings.clone();
        errors.extend_from_slice(&self.objections);
        let held_back = !errors.is_empty() || self.current().is_some_and(T::is_paused);
        let last_good = self.last_good.as_ref();
        Report {
            source: self.source.clone(),
            origin: self.origin.clone(),
            generation: self.generation,
            errors,
            warnings,
            not_acted_on,
            last_good_in_force: held_back && self.last_good_governs,
            last_good: last_good.and_then(|good| serde_json::to_string(&good.written).ok()),
        }
    }
}

/// An object, and the file that it came from.
pub(super) type Filed<'a> = (&'a Value, Option<&'a str>);

/// Replaces `entries` with the complete current list.
pub(super) fn replace<'a, T: Policy>(
    entries: &mut Vec<Entry<T>>,
    objects: impl Iterator<Item = Filed<'a>>,
    settings: &Settings,
) {
    let before: BTreeMap<_, _> = entries
        .drain(..)
        .map(|old| (old.source.clone(), old))
        .collect();
    let mut after = BTreeMap::<Source, Entry<T>>::new();
    for (object, origin) in objects {
        // A finalizer of a controller that is gone can hold a deleted object for ever.
        if !T::KIND.carries_policy(object) || object["metadata"]["deletionTimestamp"].is_string() {
            continue;
        }
        let mut entry = Entry::read(object, origin, settings);
        if let Some(old) = before.get(&entry.source).filter(|old| old.uid == entry.uid) {
            entry.last_good = old.last_good.clone().or(entry.last_good);
            entry.standalone = old.standalone.clone().or(entry.standalone);
        }
        if let Some(twin) = after
            .get(&entry.source)
            .and_then(|twin| twin.origin.as_ref())
        {
            let problem = format!("replaces the object of the same name in {twin}");
            entry.findings.warn("metadata.name", problem);
        }
        after.insert(entry.source.clone(), entry);
    }
    entries.extend(after.into_values());
}

/// Whether there are top-level fields that may be a misspelt or unindented `spec`.
fn has_stray_fields(object: &Value) -> bool {
    let usual = ["apiVersion", "kind", "metadata", "spec", "status"];
    object
        .as_object()
        .is_some_and(|fields| fields.keys().any(|key| !usual.contains(&key.as_str())))
}
