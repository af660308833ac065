//! A real Prometheus, which ends with the test.

use std::{
    fs,
    path::Path,
    process::{Child, Command},
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::Value;

pub struct PrometheusServer(Child);

impl PrometheusServer {
    /// `command` runs `prometheus`, with its data and these two configurations in `folder`.
    pub fn start(
        mut command: Command,
        address: &str,
        folder: &Path,
        config: &Value,
        web: &Value,
    ) -> Result<Self> {
        fs::write(folder.join("config.yaml"), config.to_string())?;
        fs::write(folder.join("web.yaml"), web.to_string())?;
        for (flag, name) in [
            ("config.file", "config.yaml"),
            ("web.config.file", "web.yaml"),
            ("storage.tsdb.path", "data"),
        ] {
            command.arg(format!("--{flag}={}", folder.join(name).display()));
        }
        let log = folder.join("log");
        command
            .arg(format!("--web.listen-address={address}"))
            .stderr(fs::File::create(&log)?);
        let server = Self(command.spawn()?);
        for _ in 0..600 {
            if fs::read_to_string(&log)?.contains("Server is ready") {
                return Ok(server);
            }
            sleep(Duration::from_millis(100));
        }
        bail!("Prometheus did not start: {}", fs::read_to_string(&log)?)
    }
}

impl Drop for PrometheusServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Writes cAdvisor's history into `folder`, up to `end` in seconds since 1970. Each pod has a
/// name, an age in hours, cores and MiB.
pub fn backfill(folder: &Path, end: i64, pods: &[(&str, i64, f64, u64)]) -> Result<()> {
    backfill_cluster(folder, end, "", pods)
}

/// The same, with this value of the label `cluster`. With an empty one there is no such label.
pub fn backfill_cluster(
    folder: &Path,
    end: i64,
    cluster: &str,
    pods: &[(&str, i64, f64, u64)],
) -> Result<()> {
    let cluster = if cluster.is_empty() {
        String::new()
    } else {
        format!("cluster=\"{cluster}\",")
    };
    let mut text = String::new();
    for metric in [
        "container_cpu_usage_seconds_total",
        "container_memory_working_set_bytes",
    ] {
        // The pod's own cgroup has no container's name, and repeats its containers' use.
        for ((pod, hours, cores, mib), container) in
            pods.iter().flat_map(|pod| [(pod, "main"), (pod, "")])
        {
            for age in (0..=hours * 3600).step_by(120) {
                let value = if metric.ends_with("total") {
                    cores * age as f64
                } else {
                    (mib << 20) as f64
                };
                let time = end - hours * 3600 + age;
                text += &format!(
                    "{metric}{{{cluster}namespace=\"default\",pod=\"{pod}\",container=\"{container}\"}} {value} {time}\n"
                );
            }
        }
    }
    fs::write(folder.join("samples"), text + "# EOF\n")?;
    let mut promtool = Command::new("promtool");
    promtool.args([
        "tsdb",
        "create-blocks-from",
        "--max-block-duration=1000h",
        "openmetrics",
        "samples",
        "data",
    ]);
    let output = promtool.current_dir(folder).output()?;
    anyhow::ensure!(
        output.status.success(),
        "promtool: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
