//! A real Prometheus server for one test, and made-up history to load into it.

use std::{
    fmt::Write,
    fs::{self, File},
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::wait_until;
use serde_json::Value;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
const SAMPLE_INTERVAL_SECONDS: usize = 120;

/// A running Prometheus, which is killed when this is dropped.
pub struct PrometheusServer(Child);

impl PrometheusServer {
    /// Starts Prometheus on `address`, and waits until it is ready.
    ///
    /// `command` must run `prometheus`; the caller picks its network namespace. The data, the log
    /// and the two configuration files go into `folder`.
    pub fn start(
        mut command: Command,
        address: &str,
        folder: &Path,
        config: &Value,
        web_config: &Value,
    ) -> Result<Self> {
        let config_file = folder.join("config.yaml");
        let web_config_file = folder.join("web.yaml");
        let log_file = folder.join("log");
        fs::write(&config_file, config.to_string())?;
        fs::write(&web_config_file, web_config.to_string())?;

        let child = command
            .arg(format!("--config.file={}", config_file.display()))
            .arg(format!("--web.config.file={}", web_config_file.display()))
            .arg(format!(
                "--storage.tsdb.path={}",
                folder.join("data").display()
            ))
            .arg(format!("--web.listen-address={address}"))
            .stderr(File::create(&log_file)?)
            .spawn()?;
        let server = Self(child);

        wait_until("Prometheus to start", STARTUP_TIMEOUT, || {
            Ok(fs::read_to_string(&log_file)?.contains("Server is ready"))
        })
        .with_context(|| fs::read_to_string(&log_file).unwrap_or_default())?;

        Ok(server)
    }
}

impl Drop for PrometheusServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The made-up history of a pod in the namespace `default`, whose usage has been constant.
#[derive(Clone, Copy, Debug)]
pub struct PodHistory<'a> {
    pub name: &'a str,
    pub age_hours: i64,
    pub cores: f64,
    pub memory_mib: u64,
}

/// Writes what cAdvisor would have reported about `pods` into the data of a Prometheus that is
/// later started in `folder`. The samples run up to `end`, in seconds since 1970.
pub fn backfill(folder: &Path, end: i64, pods: &[PodHistory]) -> Result<()> {
    import_samples(folder, &openmetrics_text(end, "", pods)?)
}

/// Does as [`backfill`] does, and gives every series this value of the label `cluster`.
pub fn backfill_cluster(folder: &Path, end: i64, cluster: &str, pods: &[PodHistory]) -> Result<()> {
    let cluster_label = format!("cluster=\"{cluster}\",");
    import_samples(folder, &openmetrics_text(end, &cluster_label, pods)?)
}

/// The two metrics of cAdvisor from which Plimsoll reads a workload's history.
#[derive(Clone, Copy)]
enum CadvisorMetric {
    CpuSeconds,
    WorkingSetBytes,
}

impl CadvisorMetric {
    fn name(self) -> &'static str {
        match self {
            Self::CpuSeconds => "container_cpu_usage_seconds_total",
            Self::WorkingSetBytes => "container_memory_working_set_bytes",
        }
    }

    fn value(self, pod: &PodHistory, age_seconds: i64) -> f64 {
        match self {
            Self::CpuSeconds => pod.cores * age_seconds as f64,
            Self::WorkingSetBytes => (pod.memory_mib << 20) as f64,
        }
    }
}

/// Returns the pods' samples in the OpenMetrics format. Each of the `extra_labels` must end in a
/// comma.
fn openmetrics_text(end: i64, extra_labels: &str, pods: &[PodHistory]) -> Result<String> {
    let mut text = String::new();

    for metric in [CadvisorMetric::CpuSeconds, CadvisorMetric::WorkingSetBytes] {
        for pod in pods {
            let lifetime = pod.age_hours * 3600;
            let started_at = end - lifetime;

            // The pod's own cgroup has no container name, and repeats its containers' usage.
            for container in ["main", ""] {
                let series = format!(
                    r#"{}{{{extra_labels}namespace="default",pod="{}",container="{container}"}}"#,
                    metric.name(),
                    pod.name,
                );
                for age in (0..=lifetime).step_by(SAMPLE_INTERVAL_SECONDS) {
                    writeln!(
                        text,
                        "{series} {} {}",
                        metric.value(pod, age),
                        started_at + age
                    )?;
                }
            }
        }
    }

    text.push_str("# EOF\n");
    Ok(text)
}

/// Turns OpenMetrics text into TSDB blocks under `folder`.
pub fn import_samples(folder: &Path, openmetrics: &str) -> Result<()> {
    fs::write(folder.join("samples"), openmetrics)?;

    let output = Command::new("promtool")
        .args(["tsdb", "create-blocks-from", "--max-block-duration=1000h"])
        .args(["openmetrics", "samples", "data"])
        .current_dir(folder)
        .output()?;

    ensure!(
        output.status.success(),
        "promtool: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
