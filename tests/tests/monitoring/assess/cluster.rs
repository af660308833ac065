//! A made-up cluster: its Nodes and Pods, and the samples that cAdvisor and kube-state-metrics
//! would have given of them.

use std::{collections::BTreeMap, fmt::Write, ops::Range};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub(super) const HOUR: i64 = 3600;
pub(super) const DAY: i64 = 24 * HOUR;
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// A cluster whose nodes have 8 cores and 32 GiB. Times are in seconds before now.
#[derive(Clone)]
pub(super) struct MadeUpCluster {
    pub(super) age: i64,
    pub(super) scrape_interval: i64,
    pub(super) nodes: Vec<Value>,
    pub(super) workloads: Vec<MadeUpWorkload>,
    pub(super) has_kube_state_metrics: bool,
    /// The cores that each node's pods use together, if cAdvisor has that series.
    pub(super) kubepods_cores: Option<f64>,
}

/// Some pods that are alike, and whose use is constant.
#[derive(Clone)]
pub(super) struct MadeUpWorkload {
    pub(super) namespace: &'static str,
    pub(super) kind: &'static str,
    pub(super) name: &'static str,
    pub(super) replicas: usize,
    pub(super) requests: Option<(f64, u64)>,
    pub(super) cores: f64,
    pub(super) mib: u64,
    /// When each generation of the pods began and ended. One that ends at 0 still runs.
    pub(super) generations: Vec<Range<i64>>,
    /// The cluster still has the last generation's pods, although they have finished.
    pub(super) keeps_finished_pods: bool,
    /// The names of its nodes begin with this.
    pub(super) on: &'static str,
    pub(super) node_selector: Value,
    /// Labels of its series, in place of the usual ones. An empty value removes a label.
    pub(super) series_labels: Vec<(&'static str, &'static str)>,
    /// How many series its CPU is split into, as for each core.
    pub(super) cpu_series: usize,
    pub(super) is_in_this_cluster: bool,
}

/// What the servers of a made-up cluster hold.
#[derive(Default)]
pub(super) struct ClusterContents {
    pub(super) pods: Vec<Value>,
    /// The lines of OpenMetrics, by metric.
    samples: BTreeMap<&'static str, String>,
}

impl MadeUpWorkload {
    /// A Deployment that has run throughout, whose pods each request 2 cores and 2 GiB.
    pub(super) fn web(replicas: usize, cores: f64) -> Self {
        Self {
            namespace: "shop",
            kind: "Deployment",
            name: "web",
            replicas,
            requests: Some((2.0, 2)),
            cores,
            mib: 800,
            generations: vec![Range {
                start: i64::MAX,
                end: 0,
            }],
            keeps_finished_pods: false,
            on: "worker",
            node_selector: Value::Null,
            series_labels: Vec::new(),
            cpu_series: 1,
            is_in_this_cluster: true,
        }
    }

    /// Eight pods that run for so many hours each day, and last began 14 hours ago.
    pub(super) fn daily(kind: &'static str, name: &'static str, hours: i64, cores: f64) -> Self {
        let begins = (0..8).rev().map(|day| day * DAY + 14 * HOUR);
        Self {
            kind,
            name,
            requests: Some((3.0, 4)),
            generations: begins.map(|begin| begin..begin - hours * HOUR).collect(),
            ..Self::web(8, cores)
        }
    }

    /// Has the pods replaced so many hours ago.
    pub(super) fn rolled_out(mut self, hours_ago: &[i64]) -> Self {
        let mut edges = vec![i64::MAX];
        edges.extend(hours_ago.iter().map(|hours| hours * HOUR));
        edges.push(0);
        self.generations = edges.windows(2).map(|pair| pair[0]..pair[1]).collect();
        self
    }

    /// Returns one pod's name, its owner's kind and name, and its labels.
    fn naming(
        &self,
        generation: usize,
        began: i64,
        index: usize,
    ) -> (String, Option<(&str, String)>, Value) {
        let seed = generation * 1000 + self.series_labels.len() * 100;
        let suffix = letters(seed + index, 5);
        let name = self.name;

        match self.kind {
            "Deployment" | "Rollout" => {
                let hash = letters(seed, 10);
                let key = if self.kind == "Rollout" {
                    "rollouts-pod-template-hash"
                } else {
                    "pod-template-hash"
                };
                let mut base = format!("{name}-{hash}-");
                base.truncate(58);
                (
                    base + &suffix,
                    Some(("ReplicaSet", format!("{name}-{hash}"))),
                    json!({key: hash}),
                )
            }
            "CronJob" => {
                let job = format!("{name}-{}", began / 60);
                (format!("{job}-{suffix}"), Some(("Job", job)), json!({}))
            }
            "Pod" => (
                format!("{name}-{}", letters(seed + index, 8)),
                None,
                json!({}),
            ),
            kind => (
                format!("{name}-{suffix}"),
                Some((kind, name.into())),
                json!({}),
            ),
        }
    }
}

/// Writes a number in the alphabet of generated names.
fn letters(mut number: usize, length: usize) -> String {
    let mut text = String::new();
    for _ in 0..length {
        text.push(ALPHABET[number % ALPHABET.len()].into());
        number /= ALPHABET.len();
    }
    text
}

impl MadeUpCluster {
    /// Six workers with eight days of history.
    pub(super) fn new(workloads: Vec<MadeUpWorkload>) -> Self {
        let mut cluster = Self {
            age: 8 * DAY,
            scrape_interval: 120,
            nodes: Vec::new(),
            workloads,
            has_kube_state_metrics: false,
            kubepods_cores: None,
        };
        cluster.add_nodes("worker", 6, &json!({}), &json!({}));
        cluster
    }

    pub(super) fn add_nodes(&mut self, name: &str, count: usize, labels: &Value, spec: &Value) {
        let size = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
        for index in 0..count {
            self.nodes.push(json!({
                "metadata": {"name": format!("{name}-{index}"), "labels": labels},
                "spec": spec,
                "status": {"capacity": size, "allocatable": size},
            }));
        }
    }

    /// `now` is a Unix time. The generations' times count from the start of its step.
    pub(super) fn contents(&self, now: i64) -> Result<ClusterContents> {
        let mut contents = ClusterContents::default();
        let step_start = now / 300 * 300;
        let names: Vec<&str> = self
            .nodes
            .iter()
            .filter_map(|node| node["metadata"]["name"].as_str())
            .collect();

        for workload in &self.workloads {
            let nodes: Vec<_> = names
                .iter()
                .filter(|name| name.starts_with(workload.on))
                .collect();
            for (generation, ago) in workload.generations.iter().enumerate() {
                let end = if ago.end == 0 {
                    now
                } else {
                    step_start - ago.end
                };
                let life = step_start - ago.start.min(self.age)..end;
                for index in 0..workload.replicas {
                    let pod = MadeUpPod {
                        workload,
                        generation,
                        index,
                        node: nodes[index % nodes.len()],
                        life: life.clone(),
                    };
                    self.add_pod(&pod, &mut contents)?;
                }
            }
        }

        if let Some(cores) = self.kubepods_cores {
            let life = step_start - self.age..now;
            for node in names {
                let labels = format!(r#"id="/kubepods.slice",node="{node}""#);
                contents.add(
                    "container_cpu_usage_seconds_total",
                    &labels,
                    self.scrapes(&life),
                    |time| cores * (time - life.start) as f64,
                )?;
            }
        }
        Ok(contents)
    }

    fn scrapes(&self, life: &Range<i64>) -> impl Iterator<Item = i64> + Clone {
        // Scrapes come at the same second of each interval, whenever a pod has started.
        let first = life.start + (7 - life.start).rem_euclid(self.scrape_interval);
        (first..life.end).step_by(self.scrape_interval as usize)
    }

    fn add_pod(&self, pod: &MadeUpPod, contents: &mut ClusterContents) -> Result<()> {
        let MadeUpPod {
            workload,
            node,
            life,
            ..
        } = pod;
        let (name, owner, _) = workload.naming(pod.generation, life.start, pod.index);
        let scrapes = self.scrapes(life);

        let is_last = pod.generation + 1 == workload.generations.len();
        if workload.is_in_this_cluster
            && (pod.is_running() || (is_last && workload.keeps_finished_pods))
        {
            contents.pods.push(pod.object()?);
        }

        let mut labels = BTreeMap::from([
            ("namespace", workload.namespace),
            ("pod", &name),
            ("container", "main"),
            ("node", node),
        ]);
        labels.extend(workload.series_labels.iter().copied());
        labels.retain(|_, value| !value.is_empty());
        let labels: Vec<_> = labels
            .iter()
            .map(|(key, value)| format!(r#"{key}="{value}""#))
            .collect();
        let labels = labels.join(",");

        let cores = workload.cores / workload.cpu_series as f64;
        for core in 0..workload.cpu_series {
            let labels = format!(r#"{labels},cpu="cpu{core}""#);
            contents.add(
                "container_cpu_usage_seconds_total",
                &labels,
                scrapes.clone(),
                |time| cores * (time - life.start) as f64,
            )?;
        }
        let bytes = (workload.mib << 20) as f64;
        contents.add(
            "container_memory_working_set_bytes",
            &labels,
            scrapes.clone(),
            |_| bytes,
        )?;

        if self.has_kube_state_metrics {
            let of_pod = format!(r#"namespace="{}",pod="{name}""#, workload.namespace);
            let (kind, owner) = owner.unwrap_or(("<none>", "<none>".into()));
            let owner = format!(r#"{of_pod},owner_kind="{kind}",owner_name="{owner}""#);
            contents.add("kube_pod_owner", &owner, scrapes.clone(), |_| 1.0)?;

            if let Some((cores, _)) = workload.requests {
                let cpu = format!(r#"{of_pod},container="main",resource="cpu""#);
                contents.add(
                    "kube_pod_container_resource_requests",
                    &cpu,
                    scrapes,
                    |_| cores,
                )?;
            }
        }
        Ok(())
    }
}

struct MadeUpPod<'a> {
    workload: &'a MadeUpWorkload,
    generation: usize,
    index: usize,
    node: &'a str,
    /// The Unix times at which it started and ended.
    life: Range<i64>,
}

impl MadeUpPod<'_> {
    fn is_running(&self) -> bool {
        self.workload.generations[self.generation].end == 0
    }

    fn object(&self) -> Result<Value> {
        let workload = self.workload;
        let (name, owner, labels) = workload.naming(self.generation, self.life.start, self.index);
        let reference = |(kind, name)| json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": "u", "controller": true});
        let requests = workload
            .requests
            .map(|(cores, gib)| json!({"cpu": cores.to_string(), "memory": format!("{gib}Gi")}));

        Ok(json!({
            "metadata": {
                "name": name,
                "namespace": workload.namespace,
                "labels": labels,
                "ownerReferences": Vec::from_iter(owner.map(reference)),
            },
            "spec": {
                "nodeName": self.node,
                "nodeSelector": workload.node_selector,
                "containers": [{"name": "main", "resources": {"requests": requests}}],
            },
            "status": {
                "phase": if self.is_running() { "Running" } else { "Succeeded" },
                "startTime": Timestamp::from_second(self.life.start)?,
            },
        }))
    }
}

impl ClusterContents {
    fn add(
        &mut self,
        metric: &'static str,
        labels: &str,
        times: impl Iterator<Item = i64>,
        value: impl Fn(i64) -> f64,
    ) -> Result<()> {
        let lines = self.samples.entry(metric).or_default();
        for time in times {
            writeln!(lines, "{metric}{{{labels}}} {} {time}", value(time))?;
        }
        Ok(())
    }

    pub(super) fn openmetrics(&self) -> String {
        self.samples
            .values()
            .map(String::as_str)
            .chain(["# EOF\n"])
            .collect()
    }
}
