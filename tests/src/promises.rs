//! A loaded node, and the seven promises as checks on it.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::lab::NODE;

use crate::{Cluster, Workload, has_fields, released_names};

/// Together with the agent, these request 2,500m of a real 2,000m.
const GUARDS: [&str; 2] = ["one", "two"];
const AMPLIFIED_MILLIS: u64 = 4000;
/// Half of the node, less what online pods use.
pub const BUDGET_MILLIS: u64 = 1000;

pub struct Promises<'a> {
    cluster: &'a Cluster,
    guards: String,
    evictions: usize,
    lapses: usize,
    broken: Mutex<Vec<String>>,
}

fn guards(cluster: &Cluster) -> Result<String> {
    cluster.run("get pods one two -n default --request-timeout=5s -o jsonpath={..metadata.uid}/{..status.reason}/{..deletionTimestamp}")
}

fn evictions(cluster: &Cluster) -> Result<usize> {
    Ok(cluster
        .writes_by("plimsoll")?
        .iter()
        .filter(|write| write["objectRef"]["subresource"] == "eviction")
        .count())
}

/// How often an agent has found itself with no throttling policy.
fn lapses(cluster: &Cluster) -> Result<usize> {
    Ok(cluster
        .events("Throttle")?
        .iter()
        .filter(|event| event.contains("throttling is off"))
        .count())
}

impl<'a> Promises<'a> {
    pub fn set_up(cluster: &'a Cluster) -> Result<Self> {
        cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
        let spec = json!({"cpu": {"thresholdPercent": 50, "latencyGuard": {"enabled": false}}});
        cluster.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", &spec)?;
        cluster.apply_example("pressure-eviction.yaml")?;
        // A full emulated node would rightly be tainted, and then take no passing pods.
        let cpu = json!({"cpuSystemPressureEvictionConfig": null});
        cluster.patch(
            "aqc katalyst-config -n katalyst-system",
            &json!({"spec": {"config": {"evictionConfig": cpu}}}),
        )?;
        cluster.until_node("room", |node| {
            node.status.allocatable.cpu.0 == AMPLIFIED_MILLIS
        })?;
        cluster
            .start(&GUARDS.map(|name| Workload::idle(name).request("cpu", "1100m").evictable()))?;
        let bursts = "while :; do timeout 1 sh -c 'while :; do :; done'; sleep 4; done";
        cluster.start(&[Workload::new("offline", bursts)])?;

        // From here on the throttling policy is a refused edit, with its last good version in force.
        cluster.until("the last good version", || {
            Ok(cluster.get("cop test")?.to_string().contains("last-good"))
        })?;
        cluster.patch(
            "cop test",
            &json!({"spec": {"cpu": {"thresholdPercent": 100, "floor": "1m"}}}),
        )?;
        cluster.run("wait --for=condition=Valid=false --timeout=2m cop/test")?;
        let promises = Self {
            cluster,
            guards: guards(cluster)?,
            evictions: evictions(cluster)?,
            lapses: lapses(cluster)?,
            broken: Mutex::default(),
        };
        promises.settle().map(|()| promises)
    }

    /// Looks at whatever can be reached, until it is `done`.
    pub fn watch(&self, done: &AtomicBool) {
        while !done.load(Ordering::SeqCst) {
            if let Err(broken) = self.hold() {
                self.broken
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(broken.to_string());
            }
            sleep(Duration::from_secs(8));
        }
    }

    fn hold(&self) -> Result<()> {
        let cluster = self.cluster;
        if let Ok(now) = guards(cluster) {
            ensure!(now == self.guards, "1, 3: a pod was lost: {now}");
            // A Node that has been made again has its real size until the agent has seen it.
            if let Some(node) = cluster
                .node()
                .ok()
                .filter(|node| node.computed_for.is_some())
            {
                let millis = node.status.allocatable.cpu.0;
                ensure!(
                    (2500..=AMPLIFIED_MILLIS).contains(&millis),
                    "1, 2: the allocatable is {millis}m"
                );
            }
        }
        let (root, (file, none)) = (cluster.best_effort_dir(), cluster.quota_file());
        if let Ok(text) = cluster.exec(&format!("cd {root}; cat {file} ../{file} ../cpu.idle ../*burstable*/{file} ../*burstable*/cpu.idle")) {
            let (quota, online) = text.split_once('\n').unwrap_or_default();
            ensure!(online == format!("{none}\n0\n").repeat(2), "1: an online cgroup was written: {online}");
            let micros = quota.split(' ').next().and_then(|micros| micros.parse::<u64>().ok());
            ensure!(micros <= Some(100 * BUDGET_MILLIS), "2, 4: the quota is {quota}");
        }
        Ok(())
    }

    /// Waits until all is as the policies say, and reports what was broken meanwhile.
    pub fn settle(&self) -> Result<()> {
        let cluster = self.cluster;
        cluster.until("all to be well", || {
            let running = cluster.is_running(GUARDS[0])? && cluster.is_running(GUARDS[1])?;
            let governed = cluster.node()?.status.allocatable.cpu.0 == AMPLIFIED_MILLIS
                && cluster.quota()?.is_some();
            Ok(running && governed && cluster.plimsoll(&["status"])?.contains(" policy refused\n"))
        })?;
        self.hold()?;
        let broken =
            std::mem::take(&mut *self.broken.lock().unwrap_or_else(PoisonError::into_inner));
        ensure!(broken.is_empty(), "{broken:?}");
        ensure!(
            evictions(cluster)? == self.evictions,
            "3: an eviction was asked for"
        );
        ensure!(lapses(cluster)? <= self.lapses, "4, 5: the policy lapsed");
        Ok(())
    }

    /// Promise 5, from inside the guest: online load cuts the quota, which then recovers.
    pub fn quota_follows_load(cluster: &Cluster) -> Result<()> {
        let (root, most) = (cluster.best_effort_dir(), 100 * BUDGET_MILLIS);
        cluster.exec(&format!(
            "await() {{ for n in $(seq 120); do read quota rest < {root}/{file}; [ \"$quota\" $1 $2 ] && return; sleep 0.5; done; echo \"quota $quota\"; false; }}
             await -gt {high} || exit 1
             load=$(echo {root}/../*burstable*)/load; mkdir $load
             sh -c \"echo \\$\\$ > $load/cgroup.procs; while :; do :; done\" & spinner=$!
             await -lt {low}; cut=$?; kill $spinner; wait; rmdir $load
             [ $cut = 0 ] && await -gt {high}",
            file = cluster.quota_file().0,
            high = most * 7 / 10,
            low = most / 2,
        ))
        .map(drop)
    }

    /// Promises 6 and 7. It leaves the lab with no Plimsoll.
    pub fn explains_stops_and_leaves(&self) -> Result<()> {
        let cluster = self.cluster;
        let account = cluster.plimsoll(&["explain", NODE, "--since", "1h"])?;
        ensure!(
            account.contains("best-effort quota") && !cluster.events("Amplify")?.is_empty(),
            "6: {account}"
        );

        let spec = json!({"nodeSelector": {}, "targetLoadThreshold": {"memory": 1}});
        cluster.apply_policy(
            "scheduling.vke.volcengine.com/v1beta1",
            "NodeSchedulingConfig",
            &spec,
        )?;
        cluster.start(&[Workload::holding("ballast", 100).with("spec nodeName", NODE)])?;
        cluster.until_node("a taint", |node| !node.taints.is_empty())?;
        cluster.until(
            "its reason in `explain`, the journal, an Event and the log",
            || {
                let account = cluster.plimsoll(&["explain", NODE, "--since", "1h"])?;
                let said = |text: &str| text.matches("plimsoll.dev/load: memory use is").count();
                Ok(said(&account) >= 2
                    && said(&cluster.events("Taint")?.concat()) > 0
                    && said(&cluster.agent_log()) > 0)
            },
        )?;
        let start = Instant::now();
        cluster.plimsoll(&["pause"])?;
        cluster.until_node("the pause", |node| node.taints.is_empty())?;
        println!("| pause | {} s | |", start.elapsed().as_secs());

        cluster.run("delete pod two -n default")?;
        let (mut commands, last) = (released_names("live-json")?, "release");
        let last = commands.remove_entry(last);
        for (command, fields) in commands.into_iter().chain(last) {
            // `doctor` fails for the refused policy, and prints all the same.
            let output = cluster
                .command(plimsoll_rig::sibling_binary("plimsoll")?)
                .args(command.split(' '))
                .arg("--output=json")
                .output()?;
            has_fields(command, &String::from_utf8(output.stdout)?, &fields)?;
        }
        cluster.has_no_trace()
    }
}
