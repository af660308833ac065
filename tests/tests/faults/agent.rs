//! Faults of the agent itself.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, is_long_run};
use serde_json::json;

use crate::Fault;

const STATE: &str = "/var/lib/plimsoll";

pub(crate) const FAULTS: [Fault; 4] = [
    ("The agent is killed again and again", kills),
    (
        "A rolling update, with a damaged state folder",
        damaged_state,
    ),
    ("The state folder is full, then read-only", unwritable_state),
    ("eBPF cannot load", no_ebpf),
];

/// Ends the agent, and waits until its successor is ready.
pub(crate) fn replace(cluster: &Cluster, meanwhile: &str) -> Result<()> {
    let pid = cluster.agent_pid()?;
    cluster.exec(&format!("kill -STOP {pid}; {meanwhile}; kill -KILL {pid}"))?;
    cluster.until("a new agent", || {
        Ok(
            cluster.agent_pid()? != pid
                && cluster.plimsoll(&["status"])?.contains("policy refused"),
        )
    })
}

/// Each gets from no time to 3 s, so some die while they load, and some while they write.
fn kills(cluster: &Cluster) -> Result<String> {
    let kills = if is_long_run() { 50 } else { 8 };
    let script = format!(
        "for n in $(seq {kills}); do until pid=$({}) && [ \"$pid\" != \"$last\" ]; do sleep 0.2; done; \
         sleep $(( n * 7 % 3 )).$(( n * 37 % 10 )); kill -KILL $pid; last=$pid; \
         grep -q max {}/cpu.max && echo lifted; done; true",
        Cluster::FIND_AGENT,
        cluster.best_effort_dir()
    );
    let was_lifted = !cluster.exec(&script)?.is_empty();
    ensure!(
        !cluster.exec(&format!("ls {STATE}"))?.contains("damaged"),
        "a kill damaged the state"
    );
    if !was_lifted {
        return Ok("the quota and the size stayed, and no file was damaged".into());
    }

    // Agents that die before they take the lock can leave the quota to the guard, which lifts it.
    let log = cluster.run("logs -n plimsoll-system daemonset/plimsoll-agent -c burst-guard")?;
    ensure!(
        log.contains("its last best-effort quota is lifted"),
        "the guard did not lift it: {log}"
    );
    Ok("the size stayed, no file was damaged, and the guard lifted the quota meanwhile".into())
}

fn damaged_state(cluster: &Cluster) -> Result<String> {
    let damage = format!(
        "cd {STATE}; for file in state.json history.json journal.jsonl; do head -c 999 /dev/urandom > $file; done"
    );
    replace(cluster, &damage)?;
    let files = cluster.exec(&format!("ls {STATE}"))?;
    ensure!(
        files.contains("state.json.damaged") && files.contains("history.json.damaged"),
        "{files}"
    );
    cluster.run("rollout restart -n plimsoll-system daemonset/plimsoll-agent")?;
    cluster.await_rollout()?;
    Ok("the files were set aside, and the last good policy stayed".into())
}

fn unwritable_state(cluster: &Cluster) -> Result<String> {
    let mut outcome = Ok(());
    for (set_up, complaint) in [
        (
            format!(
                "mount -t tmpfs -o size=4k full {STATE}; head -c 4096 /dev/zero > {STATE}/filler"
            ),
            "No space left",
        ),
        (format!("mount -o remount,ro {STATE}"), "Read-only"),
    ] {
        outcome = outcome.and_then(|()| replace(cluster, &set_up));
        outcome = outcome.and_then(|()| {
            cluster.until("the finding", || Ok(doctor(cluster).contains(complaint)))
        });
    }
    replace(cluster, &format!("umount -l {STATE}"))?;
    outcome.map(|()| "it went on, and `doctor` named the cause".into())
}

/// The refused edit makes it fail.
pub(crate) fn doctor(cluster: &Cluster) -> String {
    cluster
        .plimsoll(&["doctor"])
        .unwrap_or_else(|error| error.to_string())
}

/// A mount over the kernel's BTF makes it a kernel that has none.
fn no_ebpf(cluster: &Cluster) -> Result<String> {
    let change = |name: &str| {
        let volume = json!({"name": "btf", "emptyDir": {}, "$patch": name});
        let mount = json!({"name": "btf", "mountPath": "/sys/kernel/btf", "$patch": name});
        let spec = json!({"volumes": [volume], "containers": [{"name": "agent", "volumeMounts": [mount]}]});
        let patch = json!({"spec": {"template": {"spec": spec}}})
            .to_string()
            .replace("\"$patch\":\"\",", "");
        cluster.run(&format!(
            "patch -n plimsoll-system daemonset/plimsoll-agent -p {patch}"
        ))?;
        cluster.await_rollout()
    };
    change("")?;
    let degraded = cluster.until("a quota from cgroup files", || {
        Ok(cluster.metric("plimsoll_sensor_ebpf", &[])? == 0.0
            && cluster.quota()?.is_some()
            && cluster.plimsoll(&["status"])?.contains("no eBPF"))
    });
    change("delete")?;
    degraded.map(|()| "it throttled from cgroup files, and said so".into())
}
