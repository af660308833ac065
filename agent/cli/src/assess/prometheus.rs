//! Reads a cluster's recorded history from Prometheus.
//!
//! cAdvisor gives the pods' use. Where the server has them, kube-state-metrics gives the owners and
//! requests of past pods, and the nodes' own series show any use that the pods' do not.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use plimsoll_cluster::prometheus::{
    BulkQuery, Prometheus, RangeSeries, SLOT, Sampling,
    promql::{
        self, CPU_METRIC, MEMORY_METRIC, NAMESPACE_LABELS, NODE_LABELS, NodeSeries, POD_LABELS,
    },
};
use plimsoll_core::{
    decide::HistorySlot,
    model::{Resource, Workload},
};
use plimsoll_offline::{
    assess::{ClusterInventory, RecordedPod, RecordedUsage},
    replay::{MAX_SAMPLES, PodTimeline, UsageSample},
};

use super::progress::Progress;

/// If a slot has fewer samples than this, the scrape interval is measured over a longer time.
const MIN_SAMPLES_TO_MEASURE: f64 = 3.0;
const LONG_PROBE: Duration = Duration::from_hours(1);
/// A rate needs two samples, so its window spans this many scrape intervals if a slot is too short.
const INTERVALS_PER_WINDOW: f64 = 2.25;
/// An interval up to this multiple of a slot still shows each slot's peak.
const MAX_INTERVAL_IN_SLOTS: f64 = 1.1;
/// A pod has not filled a slot in which it has less than this share of the usual samples.
const MAX_SHARE_OF_PARTIAL_SLOT: f64 = 0.75;
/// How much of each slot a pod filled matters only if some pod lived in no more slots than this.
const MAX_SLOTS_OF_SHORT_POD: usize = 3;

/// A Prometheus that is known to have cAdvisor's series.
pub(super) struct UsageSource {
    pub(super) prometheus: Prometheus,
    scrape_interval: Duration,
    /// The latest slot that has ended.
    last_slot: HistorySlot,
}

impl UsageSource {
    /// Fails unless the server has had the series of one cluster's containers in the last hour.
    pub(super) async fn check(prometheus: Prometheus, last_slot: HistorySlot) -> Result<Self> {
        let mut scrape_interval = None;
        for window in [SLOT, LONG_PROBE] {
            let query = |matchers: &str| promql::usual_sample_count(window, matchers);
            let by_cluster = prometheus.probe(query, last_slot).await?;
            prometheus.ensure_one_cluster(&Vec::from_iter(clusters_of(&by_cluster)))?;

            let counts = by_cluster.iter().flat_map(|series| &series.readings);
            let Some(count) = counts.map(|(_, count)| count.max(1.0)).reduce(f64::max) else {
                continue;
            };
            scrape_interval = Some(window.div_f64(count));
            if count >= MIN_SAMPLES_TO_MEASURE {
                break;
            }
        }

        Ok(Self {
            scrape_interval: scrape_interval
                .with_context(|| lack_of(&prometheus, MEMORY_METRIC))?,
            prometheus,
            last_slot,
        })
    }

    /// Reads so many of the latest slots, as far as `inventory` needs them.
    pub(super) async fn read(
        &self,
        steps: usize,
        inventory: &ClusterInventory,
        progress: &Progress,
    ) -> Result<RecordedUsage> {
        let end = HistorySlot(self.last_slot.0 + 1);
        let start = HistorySlot(end.0 - steps as i64);
        let mut reader = UsageReader {
            source: self,
            inventory,
            progress,
            slots: start..end,
            usage: RecordedUsage {
                start,
                steps,
                ..RecordedUsage::default()
            },
        };

        reader.read_pods(Resource::Memory, MEMORY_METRIC).await?;
        reader.read_pods(Resource::Cpu, CPU_METRIC).await?;
        reader.read_partial_slots().await?;
        reader.read_pod_state().await?;
        reader.read_nodes().await?;

        if self.scrape_interval > SLOT.mul_f64(MAX_INTERVAL_IN_SLOTS) {
            reader.usage.doubts.push(format!(
                "the scrape interval of about {} s hides peaks; have cAdvisor scraped every {} s \
                 or more often",
                self.scrape_interval.as_secs(),
                SLOT.as_secs()
            ));
        }
        Ok(reader.usage)
    }

    /// The time over which a rate or a peak is taken.
    fn window(&self) -> Duration {
        if 2 * self.scrape_interval <= SLOT {
            SLOT
        } else {
            self.scrape_interval.mul_f64(INTERVALS_PER_WINDOW)
        }
    }
}

fn lack_of(prometheus: &Prometheus, metric: &str) -> String {
    format!(
        "{prometheus} has no recent {metric} with the labels namespace, pod and container; it must \
         scrape kubelet's cAdvisor, and any --prometheus-label must match"
    )
}

fn clusters_of(all_series: &[RangeSeries]) -> BTreeSet<String> {
    let clusters = all_series
        .iter()
        .filter_map(|series| series.label(&["cluster"]));
    clusters.map(str::to_owned).collect()
}

/// Fills a [`RecordedUsage`], one kind of series at a time.
struct UsageReader<'a> {
    source: &'a UsageSource,
    inventory: &'a ClusterInventory,
    progress: &'a Progress,
    slots: Range<HistorySlot>,
    usage: RecordedUsage,
}

impl UsageReader<'_> {
    fn by_pod<'q>(
        &self,
        promql: &'q dyn Fn(Duration, &str) -> String,
        sampling: Sampling,
    ) -> BulkQuery<'q> {
        BulkQuery {
            promql,
            sampling,
            slots: self.slots.clone(),
            series: self.inventory.pod_count(),
            is_by_pod: true,
        }
    }

    async fn read_pods(&mut self, resource: Resource, metric: &str) -> Result<()> {
        let prometheus = &self.source.prometheus;
        let window = self.source.window();
        let promql = |_, matchers: &str| promql::pod_usage(resource, window, matchers);
        let query = self.by_pod(&promql, Sampling::EachSlot);

        let mut clusters = BTreeSet::new();
        let mut has_series = false;
        let add_piece = |all_series: Vec<RangeSeries>, done| {
            self.progress
                .show(&format!("Reading the pods' {resource}"), done);
            has_series |= !all_series.is_empty();
            clusters.extend(clusters_of(&all_series));
            prometheus.ensure_one_cluster(&Vec::from_iter(clusters.iter().cloned()))?;

            for series in &all_series {
                let node = series.label(&NODE_LABELS);
                if let Some((namespace, name)) = pod_of(series)
                    && node.is_none_or(|node| self.inventory.needs_use_on(node))
                {
                    // The newest piece comes first, and names the pod's latest node.
                    let pod = self.usage.pod(namespace, name);
                    pod.node = pod.node.take().or(node.map(str::to_owned));
                    add_readings(&mut pod.timeline, series, resource, self.slots.start);
                }
            }

            ensure!(
                self.usage.sample_count() <= MAX_SAMPLES,
                "the pods have more than the limit of {MAX_SAMPLES} readings; give fewer --days, \
                 or one --pool at a time"
            );
            Ok(())
        };
        prometheus.query_in_pieces(&query, add_piece).await?;

        ensure!(has_series, lack_of(prometheus, metric));
        Ok(())
    }

    /// Finds out for how much of a slot each short pod ran, so that several in turn count as one.
    async fn read_partial_slots(&mut self) -> Result<()> {
        let interval = self.source.scrape_interval;
        let is_short = |pod: &RecordedPod| pod.timeline.sample_count() <= MAX_SLOTS_OF_SHORT_POD;
        if self.source.window() > SLOT || !self.usage.all_pods().any(is_short) {
            return Ok(());
        }

        let limit = MAX_SHARE_OF_PARTIAL_SLOT * SLOT.div_duration_f64(interval);
        let promql = |_, matchers: &str| promql::low_sample_counts(SLOT, limit, matchers);
        let start = self.slots.start;
        self.read_about_pods("short pods", &promql, Sampling::EachSlot, |pod, series| {
            for (slot, count) in &series.readings {
                let seconds = count * interval.as_secs_f64();
                pod.partial_steps
                    .insert(slot.since(start) as usize, seconds as u32);
            }
        })
        .await?;
        Ok(())
    }

    /// Reads what kube-state-metrics has recorded of the pods.
    async fn read_pod_state(&mut self) -> Result<()> {
        let once = Sampling::OncePerPiece;

        let add_owner = |pod: &mut RecordedPod, series: &RangeSeries| {
            let (namespace, name) = pod_of(series).unwrap_or_default();
            let kind = series
                .label(&["owner_kind"])
                .filter(|kind| *kind != "<none>");
            let owner = kind.zip(series.label(&["owner_name"]));
            let workload = owner.and_then(|(kind, name)| Workload::of_owner(namespace, kind, name));
            pod.workload
                .get_or_insert(workload.unwrap_or_else(|| Workload::of_bare_pod(namespace, name)));
        };
        self.read_about_pods("owners", &promql::pod_owners, once, add_owner)
            .await?;

        let add_requests = |pod: &mut RecordedPod, series: &RangeSeries| {
            let requests = pod.requests.get_or_insert_default();
            if let (Some(resource), Some((_, amount))) =
                (series.label(&["resource"]), series.readings.first())
            {
                let highest = requests.entry(resource.into()).or_default();
                *highest = highest.max(*amount);
            }
        };
        let has_requests = self
            .read_about_pods("requests", &promql::pod_requests, once, add_requests)
            .await?;

        // A pod that kube-state-metrics knows, and that has no series of requests, had none.
        for pod in self
            .usage
            .pods
            .values_mut()
            .flat_map(|pods| pods.values_mut())
        {
            if has_requests && pod.workload.is_some() {
                pod.requests.get_or_insert_default();
            }
        }

        let mut named = BTreeSet::new();
        let add_node = |pod: &mut RecordedPod, series: &RangeSeries| {
            let name = pod_of(series).map(|(namespace, name)| format!("{namespace}/{name}"));
            if named.insert(name) {
                pod.node = series.label(&["exported_node", "node"]).map(str::to_owned);
            }
        };
        self.read_about_pods("nodes", &promql::pod_nodes, once, add_node)
            .await?;
        Ok(())
    }

    /// Gives `add` each series of a query that is about a pod with readings. Returns whether the
    /// query had any series.
    async fn read_about_pods(
        &mut self,
        subject: &str,
        promql: &dyn Fn(Duration, &str) -> String,
        sampling: Sampling,
        mut add: impl FnMut(&mut RecordedPod, &RangeSeries),
    ) -> Result<bool> {
        let query = self.by_pod(promql, sampling);
        let mut has_series = false;

        let add_piece = |all_series: Vec<RangeSeries>, done| {
            self.progress
                .show(&format!("Reading the pods' {subject}"), done);
            has_series |= !all_series.is_empty();
            for series in &all_series {
                let pod = pod_of(series)
                    .and_then(|(namespace, name)| self.usage.known_pod(namespace, name));
                if let Some(pod) = pod {
                    add(pod, series);
                }
            }
            Ok(())
        };
        self.source
            .prometheus
            .query_in_pieces(&query, add_piece)
            .await?;
        Ok(has_series)
    }

    /// Reads the nodes' own use, from the most exact kind of series that the server has.
    async fn read_nodes(&mut self) -> Result<()> {
        let Some(kind) = self.find_node_series().await? else {
            return Ok(());
        };
        self.usage.nodes_include_system = kind != NodeSeries::Kubepods;
        let window = self.source.window();

        for resource in Resource::ALL {
            let promql = |_, matchers: &str| kind.usage(resource, window, matchers);
            let query = BulkQuery {
                is_by_pod: false,
                ..self.by_pod(&promql, Sampling::EachSlot)
            };
            let add_piece = |all_series: Vec<RangeSeries>, done| {
                self.progress
                    .show(&format!("Reading the nodes' {resource}"), done);
                for series in &all_series {
                    if let Some(node) = series.label(&NODE_LABELS) {
                        let timeline = self.usage.nodes.entry(node.into()).or_default();
                        add_readings(timeline, series, resource, self.slots.start);
                    }
                }
                Ok(())
            };
            self.source
                .prometheus
                .query_in_pieces(&query, add_piece)
                .await?;
        }
        Ok(())
    }

    async fn find_node_series(&self) -> Result<Option<NodeSeries>> {
        for kind in NodeSeries::ALL {
            for resource in Resource::ALL {
                let query = |matchers: &str| kind.usage(resource, self.source.window(), matchers);
                let series = self
                    .source
                    .prometheus
                    .probe(query, self.source.last_slot)
                    .await?;
                if !series.is_empty() {
                    return Ok(Some(kind));
                }
            }
        }
        Ok(None)
    }
}

/// The namespace and the name of the pod that a series is about.
fn pod_of(series: &RangeSeries) -> Option<(&str, &str)> {
    series
        .label(&NAMESPACE_LABELS)
        .zip(series.label(&POD_LABELS))
}

/// `start` is the slot of the timeline's step 0.
fn add_readings(
    timeline: &mut PodTimeline,
    series: &RangeSeries,
    resource: Resource,
    start: HistorySlot,
) {
    for (slot, used) in &series.readings {
        timeline.add(
            slot.since(start) as usize,
            UsageSample::only(resource, *used),
        );
    }
}
