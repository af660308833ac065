//! Faults of the agent itself: its process, its state folder and its eBPF programs.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, NAMESPACE, is_long_run};
use serde_json::{Value, json};

use crate::{Fault, agent_reports_refused_policy};

const STATE_DIR: &str = "/var/lib/plimsoll";

pub(crate) const FAULTS: [Fault; 4] = [
    Fault {
        name: "The agent is killed again and again",
        inject: kill_repeatedly,
    },
    Fault {
        name: "A rolling update, with a damaged state folder",
        inject: damage_state,
    },
    Fault {
        name: "The state folder is full, then read-only",
        inject: make_state_unwritable,
    },
    Fault {
        name: "eBPF cannot load",
        inject: hide_btf,
    },
];

/// Freezes the agent, runs the shell command `meanwhile` in the guest, and kills the agent. Then
/// waits until its successor is ready.
pub(crate) fn replace_agent(cluster: &Cluster, meanwhile: &str) -> Result<()> {
    let pid = cluster.agent_pid()?;
    cluster.exec(&format!("kill -STOP {pid}; {meanwhile}; kill -KILL {pid}"))?;

    cluster.until("a new agent", || {
        Ok(cluster.agent_pid()? != pid && agent_reports_refused_policy(cluster)?)
    })
}

/// Returns what `plimsoll doctor` prints. The command fails here, since `Promises::set_up` makes
/// one policy invalid on purpose.
pub(crate) fn doctor_findings(cluster: &Cluster) -> String {
    cluster
        .plimsoll(&["doctor"])
        .unwrap_or_else(|error| error.to_string())
}

fn kill_repeatedly(cluster: &Cluster) -> Result<String> {
    let kills = if is_long_run() { 50 } else { 8 };
    let find_agent = Cluster::FIND_AGENT;
    let best_effort = cluster.best_effort_dir();

    // Each agent lives for 0 to 3 s, so some die while they load, and some while they write. The
    // script prints a line whenever it finds no quota after a kill.
    let script = format!(
        "for n in $(seq {kills}); do \
             until pid=$({find_agent}) && [ \"$pid\" != \"$last\" ]; do sleep 0.2; done; \
             sleep $(( n * 7 % 3 )).$(( n * 37 % 10 )); \
             kill -KILL $pid; last=$pid; \
             grep -q '^[0-9]' {best_effort}/cpu.max || echo lifted; \
         done"
    );
    let quota_was_lifted = !cluster.exec(&script)?.is_empty();

    // Only the next agent would find a file damaged, and set it aside.
    cluster.until("a new agent", || agent_reports_refused_policy(cluster))?;
    let files = cluster.exec(&format!("ls {STATE_DIR}"))?;
    ensure!(!files.contains("damaged"), "a kill damaged the state");
    if !quota_was_lifted {
        return Ok("the quota and the size stayed, and no file was damaged".into());
    }

    // Agents that die before they take the lock can leave the quota to the guard, a second
    // container in their pod, which lifts it. Nothing else may have done so.
    let log = cluster.run(&format!(
        "logs -n {NAMESPACE} daemonset/plimsoll-agent -c burst-guard"
    ))?;
    ensure!(
        log.contains("its last best-effort quota is lifted"),
        "the guard did not lift it: {log}"
    );
    Ok("the size stayed, no file was damaged, and the guard lifted the quota meanwhile".into())
}

fn damage_state(cluster: &Cluster) -> Result<String> {
    let overwrite_files = format!(
        "cd {STATE_DIR}; for file in state.json history.json journal.jsonl; \
         do head -c 999 /dev/urandom > $file; done"
    );
    replace_agent(cluster, &overwrite_files)?;

    let files = cluster.exec(&format!("ls {STATE_DIR}"))?;
    ensure!(files.contains("state.json.damaged"), "{files}");
    ensure!(files.contains("history.json.damaged"), "{files}");

    cluster.run(&format!(
        "rollout restart -n {NAMESPACE} daemonset/plimsoll-agent"
    ))?;
    cluster.await_rollout()?;
    Ok("the files were set aside, and the last good policy stayed".into())
}

fn make_state_unwritable(cluster: &Cluster) -> Result<String> {
    let mount_full_folder = format!(
        "mount -t tmpfs -o size=4k full {STATE_DIR}; head -c 4096 /dev/zero > {STATE_DIR}/filler"
    );
    let remount_read_only = format!("mount -o remount,ro {STATE_DIR}");
    let until_doctor_reports = |finding: &str| {
        cluster.until("the finding", || {
            Ok(doctor_findings(cluster).contains(finding))
        })
    };

    let checks = || {
        replace_agent(cluster, &mount_full_folder)?;
        until_doctor_reports("No space left")?;

        replace_agent(cluster, &remount_read_only)?;
        until_doctor_reports("Read-only")
    };
    let outcome = checks();

    replace_agent(cluster, &format!("umount -l {STATE_DIR}"))?;
    outcome?;
    Ok("it went on, and `doctor` named the cause".into())
}

/// Mounts an empty folder over the kernel's BTF, so that the agent sees a kernel that has none.
fn hide_btf(cluster: &Cluster) -> Result<String> {
    let mut volume = json!({"name": "btf", "emptyDir": {}});
    let mut mount = json!({"name": "btf", "mountPath": "/sys/kernel/btf"});
    patch_agent_volume(cluster, &volume, &mount)?;

    let outcome = cluster.until("a quota from cgroup files", || {
        Ok(cluster.metric("plimsoll_sensor_ebpf", &[])? == 0.0
            && cluster.quota()?.is_some()
            && cluster.plimsoll(&["status"])?.contains("no eBPF"))
    });

    // In a strategic merge patch, this directive removes an item from its list.
    volume["$patch"] = json!("delete");
    mount["$patch"] = json!("delete");
    patch_agent_volume(cluster, &volume, &mount)?;

    outcome?;
    Ok("it throttled from cgroup files, and said so".into())
}

/// Merges a volume and its mount into the agents' DaemonSet, and waits for the rollout.
fn patch_agent_volume(cluster: &Cluster, volume: &Value, mount: &Value) -> Result<()> {
    let pod_spec = json!({
        "volumes": [volume],
        "containers": [{"name": "agent", "volumeMounts": [mount]}],
    });
    let patch = json!({"spec": {"template": {"spec": pod_spec}}});

    cluster.run(&format!(
        "patch -n {NAMESPACE} daemonset/plimsoll-agent -p {patch}"
    ))?;
    cluster.await_rollout()
}
