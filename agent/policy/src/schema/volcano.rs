//! The ConfigMap `volcano-agent-configuration`: colocation in Volcano's form.

use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Policy,
    colocation::{
        BATCH_PERCENT, DELAY_TARGET, JITTER_PERCENT, RECOVERY_PERCENT, Rules, THRESHOLD_PERCENT,
    },
    volcano_json::{self, Config, EvictingSection, Sections, ThrottlingSection},
};
use crate::{
    NoteReason, Settings, Target,
    findings::{Findings, Other},
    selector::LabelSelector,
};
use plimsoll_core::{
    model::{PerResource, Resource, Share},
    policy::{
        Batch, Defaulted, Kind, PodProtection, Throttling, Watermarks, protection::BurstSettings,
    },
};

const PATH: &str = "data.colocation-config";
const OPT_IN_LABEL: &str = "volcano.sh/oversubscription";
const TYPES_ANNOTATION: &str = "volcano.sh/oversubscription-types";

#[derive(Deserialize)]
struct Data {
    #[serde(rename = "colocation-config")]
    config: String,
    #[serde(flatten)]
    other: Other,
}

#[derive(Debug)]
pub(crate) struct Volcano {
    global: Sections,
    /// Each entry is already merged over the global sections.
    nodes: Vec<(Option<Selector>, Sections)>,
}

impl Policy for Volcano {
    const KIND: Kind = Kind::ConfigMap;

    fn read(body: &Value, _: &Settings, findings: &mut Findings) -> Option<Self> {
        let data: Data = findings.decode("data", body)?;
        findings.ignore("data", &data.other);
        let json = volcano_json::parse(&data.config);
        let json = json
            .map_err(|why| findings.error(PATH, format!("bad JSON: {why}")))
            .ok()?;
        let config: Config = findings.decode(PATH, &json)?;
        findings.ignore(PATH, &config.other);

        let path = format!("{PATH}.globalConfig");
        let mut global = config.global_config.unwrap_or_else(|| {
            findings.warn(
                &path,
                "missing, which Volcano itself would refuse; write {}",
            );
            Sections::default()
        });
        check(&mut global, &Sections::default(), &path, findings);
        let nodes = config
            .nodes_config
            .iter()
            .enumerate()
            .filter_map(|(index, entry)| {
                let path = format!("{PATH}.nodesConfig[{index}]");
                let mut sections: Sections = findings.decode(&path, entry)?;
                let selector = selector(sections.other.remove("selector")).map_err(|why| {
                    findings.warn(
                        &format!("{path}.selector"),
                        format!("matches no node: {why}"),
                    );
                });
                check(&mut sections, &global, &path, findings);
                Some((selector.ok(), sections))
            });
        let nodes = nodes.collect();
        Some(Self { global, nodes })
    }

    fn matches(&self, _: &Target) -> bool {
        true
    }
}

impl Volcano {
    fn sections(&self, target: &Target) -> &Sections {
        let entry = self
            .nodes
            .iter()
            .rfind(|(selector, _)| target.selected_by(selector.as_ref()));
        entry.map_or(&self.global, |(_, sections)| sections)
    }

    /// A pod must ask for its burst too, so that needs no label on the node.
    pub(crate) fn protection(&self, target: &Target) -> PodProtection {
        let allowed = self
            .sections(target)
            .burst
            .as_ref()
            .filter(|it| it.enable == Some(true));
        let burst = allowed.map(|_| BurstSettings {
            max_share: Share(1.0),
            pods: None,
        });
        PodProtection {
            burst,
            ..PodProtection::default()
        }
    }

    /// The rules for one node, and a remark on each of its annotations that is unusable.
    pub(crate) fn rules(&self, target: &Target) -> (Rules, Vec<NoteReason>) {
        let sections = self.sections(target);
        // Volcano's agent writes out every section by itself, so only the label shows consent. A
        // machine with no labels takes what is written.
        let opted_in = target.label(OPT_IN_LABEL) == Some("true");
        let applies = opted_in || matches!(target, Target::Standalone);
        let oversubscribed = sections
            .batch
            .as_ref()
            .map_or(opted_in, |it| applies && it.enable != Some(false));
        let evicting = (sections.evicting.clone().filter(|_| applies))
            .or_else(|| (opted_in && oversubscribed).then(EvictingSection::default));
        let types = sections
            .batch
            .as_ref()
            .and_then(|section| section.types.as_deref());

        let mut findings = Findings::default();
        let rules = Rules {
            throttling: sections.throttling.as_ref().and_then(throttling),
            batch: oversubscribed
                .then(|| node_batch(types, target, &mut findings))
                .flatten(),
            watermarks: evicting.map(|section| node_watermarks(&section, target, &mut findings)),
        };
        (
            rules,
            findings
                .errors
                .into_iter()
                .map(|why| NoteReason::BadOverride { why })
                .collect(),
        )
    }
}

fn selector(written: Option<Value>) -> Result<Selector, String> {
    let written = written
        .filter(Value::is_object)
        .ok_or("write a selector, or {} for all")?;
    LabelSelector::deserialize(written)
        .map_err(|why| why.to_string())?
        .compile()
}

/// Checks what `own` writes, then merges it over `base` and checks what only the result shows.
fn check(own: &mut Sections, base: &Sections, path: &str, findings: &mut Findings) {
    findings.ignore(path, &own.other);
    if let Some(section) = &own.burst {
        findings.ignore(&format!("{path}.cpuBurstConfig"), &section.other);
    }
    if let Some(section) = &own.throttling {
        let path = format!("{path}.cpuThrottlingConfig");
        findings.ignore(&path, &section.other);
        for (field, value, range) in [
            ("cpuThrottlingThreshold", section.threshold, 1..=100),
            ("cpuJitterLimitPercent", section.jitter, 0..=i32::MAX),
            ("cpuRecoverLimitPercent", section.recovery, 1..=i32::MAX),
        ] {
            if let Some(value) = value {
                findings.within(&format!("{path}.{field}"), value, range);
            }
        }
    }
    if let Some(section) = &own.batch {
        let path = format!("{path}.overSubscriptionConfig");
        findings.ignore(&path, &section.other);
        if let Some(Err(why)) = section.types.as_deref().map(offered) {
            findings.error(&format!("{path}.overSubscriptionTypes"), why);
        }
    }
    let writes_watermarks = own.evicting.is_some();
    own.inherit(base);
    if let Some(section) = own.evicting.as_ref().filter(|_| writes_watermarks) {
        let path = format!("{path}.evictingConfig");
        findings.ignore(&path, &section.other);
        let names = PerResource {
            cpu: "CPU",
            memory: "Memory",
        };
        for resource in Resource::ALL {
            if let Err(why) = ordered(marks(section)[resource]) {
                findings.error(
                    &format!("{path}.evicting{}LowWatermark", names[resource]),
                    why,
                );
            }
        }
    }
}

fn throttling(section: &ThrottlingSection) -> Option<Throttling> {
    let share = |value: Option<i32>, default| Share::from_percent(value.map_or(default, f64::from));
    (section.enable == Some(true)).then(|| Throttling {
        threshold: Some(share(section.threshold, THRESHOLD_PERCENT)),
        // To Volcano a jitter of 0 means the default.
        jitter: share(
            section.jitter.filter(|percent| *percent > 0),
            JITTER_PERCENT,
        ),
        recovery: share(section.recovery, RECOVERY_PERCENT),
        floor: None,
        idle_class: true,
        delay_target: Some(DELAY_TARGET),
        defaulted: Defaulted::default(),
    })
}

fn offered(types: &str) -> Result<PerResource<bool>, String> {
    let names = || types.split(',').filter(|name| !name.is_empty());
    if names().any(|name| name != "cpu" && name != "memory") {
        return Err(format!(
            "{types:?} is unknown; write cpu, memory or cpu,memory"
        ));
    }
    Ok(PerResource::from_fn(|resource| {
        names().any(|name| name == resource.name())
    }))
}

fn node_batch(types: Option<&str>, target: &Target, findings: &mut Findings) -> Option<Batch> {
    let annotated = target.annotation(TYPES_ANNOTATION).and_then(|types| {
        offered(types)
            .map_err(|why| findings.error(TYPES_ANNOTATION, why))
            .ok()
    });
    let offered = annotated.or_else(|| offered(types.unwrap_or("cpu,memory")).ok())?;
    let share = PerResource::from_fn(|it| offered[it].then(|| Share::from_percent(BATCH_PERCENT)));
    (offered.cpu || offered.memory).then_some(Batch { share })
}

/// The low and the high watermark, in percent.
type Marks = (i32, i32);

fn marks(section: &EvictingSection) -> PerResource<Marks> {
    PerResource {
        cpu: (
            section.cpu_low.unwrap_or(30),
            section.cpu_high.unwrap_or(80),
        ),
        memory: (
            section.memory_low.unwrap_or(30),
            section.memory_high.unwrap_or(60),
        ),
    }
}

fn ordered((low, high): Marks) -> Result<Marks, String> {
    if 0 < low && low <= high {
        return Ok((low, high));
    }
    Err(format!(
        "low is {low} and high is {high}; make both positive, and low at most high"
    ))
}

fn node_watermarks(section: &EvictingSection, node: &Target, found: &mut Findings) -> Watermarks {
    let marks = PerResource::from_fn(|resource| {
        let (low, high) = marks(section)[resource];
        let key = |level| format!("volcano.sh/evicting-{resource}-{level}-watermark");
        let mark = |level, configured| match node.annotation(&key(level)) {
            Some(text) => text
                .parse()
                .map_err(|_| format!("{text:?} is no whole percentage")),
            None => Ok(configured),
        };
        let annotated = mark("low", low).and_then(|low| ordered((low, mark("high", high)?)));
        annotated
            .map_err(|why| found.error(&key("*"), why))
            .unwrap_or((low, high))
    });
    Watermarks {
        low: PerResource::from_fn(|resource| Share::from_percent(marks[resource].0.into())),
        high: PerResource::from_fn(|resource| Share::from_percent(marks[resource].1.into())),
    }
}
