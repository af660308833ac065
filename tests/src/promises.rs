//! [`Promises`], which loads a node and checks Plimsoll's seven promises on it while a test injects
//! faults.
//!
//! `ARCHITECTURE.md` states the promises in full. A failure's message begins with the numbers of
//! those that were broken:
//!
//! 1. Plimsoll never harms the node.
//! 2. A missing reading never adds load.
//! 3. Plimsoll evicts only what policy allows.
//! 4. A bad policy changes nothing.
//! 5. Throttling goes on while the API server is away.
//! 6. Every action is explained.
//! 7. Plimsoll can be stopped, and leaves cleanly.

use std::{
    mem,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use plimsoll_rig::sibling_binary;
use serde_json::json;
use xtask::lab::NODE;

use crate::{Cluster, QuotaFile, Workload, has_fields, released_names};

/// The names of two idle pods that fit the node only while it is amplified, so that a loss of the
/// amplified size shows as a lost pod.
const CANARIES: [&str; 2] = ["one", "two"];

/// The CPU that the canaries and the agent request together. The node really has 2,000m.
const REQUESTED_MILLIS: u64 = 2500;

/// The node's allocatable CPU at a ratio of 2.
const AMPLIFIED_MILLIS: u64 = 4000;

/// The highest best-effort quota that the policy allows: half of the node. What online pods use is
/// taken off that.
pub const BUDGET_MILLIS: u64 = 1000;

const WATCH_INTERVAL: Duration = Duration::from_secs(8);

/// A node that is amplified, overfull and throttled, with a record of how it was before any fault.
pub struct Promises<'a> {
    cluster: &'a Cluster,
    initial_canary_state: String,
    initial_evictions: usize,
    initial_policy_lapses: usize,
    /// The failures that [`Promises::watch`] has seen since the last report.
    violations: Mutex<Vec<String>>,
}

impl<'a> Promises<'a> {
    /// Applies the policies and starts the pods, and waits until all of them are in force.
    pub fn set_up(cluster: &'a Cluster) -> Result<Self> {
        apply_policies(cluster)?;
        start_pods(cluster)?;
        break_throttling_policy(cluster)?;

        let promises = Self {
            cluster,
            initial_canary_state: canary_state(cluster)?,
            initial_evictions: count_evictions(cluster)?,
            initial_policy_lapses: count_policy_lapses(cluster)?,
            violations: Mutex::default(),
        };
        promises.await_recovery()?;
        Ok(promises)
    }

    /// Checks the node again and again until `done` is set, for a thread beside the faults.
    /// [`Promises::await_recovery`] reports what this finds.
    pub fn watch(&self, done: &AtomicBool) {
        while !done.load(Ordering::SeqCst) {
            if let Err(violation) = self.check_invariants() {
                self.violations().push(violation.to_string());
            }
            sleep(WATCH_INTERVAL);
        }
    }

    /// Waits until the node is as the policies say, and fails if a promise was broken meanwhile.
    pub fn await_recovery(&self) -> Result<()> {
        let cluster = self.cluster;
        cluster.until("all to be well", || self.has_recovered())?;
        self.check_invariants()?;

        let violations = mem::take(&mut *self.violations());
        ensure!(violations.is_empty(), "{violations:?}");
        ensure!(
            count_evictions(cluster)? == self.initial_evictions,
            "3: an eviction was asked for"
        );
        ensure!(
            count_policy_lapses(cluster)? <= self.initial_policy_lapses,
            "4, 5: the policy lapsed"
        );
        Ok(())
    }

    /// Checks promise 5: online load cuts the best-effort quota, which recovers once the load ends.
    ///
    /// The check is one script in the guest, so it works while the API server is away.
    pub fn quota_follows_load(cluster: &Cluster) -> Result<()> {
        let best_effort = cluster.best_effort_dir();
        let print_quota_and_period = cluster.print_quota_and_period();
        let high = BUDGET_MILLIS * 7 / 10;
        let low = BUDGET_MILLIS / 2;

        // `await` polls for up to a minute until the quota passes a comparison. The load is a
        // spinning shell in a new cgroup among the burstable pods.
        cluster.exec(&format!(
            r#"await() {{
                for n in $(seq 120); do
                    quota=$({print_quota_and_period} | awk '$1 > 0 && $1 != "max" {{print int($1 * 1000 / $2)}}')
                    [ "$quota" $1 $2 ] && return
                    sleep 0.5
                done
                echo "quota $quota"
                false
            }}
            await -gt {high} || exit 1

            load=$(echo {best_effort}/../*burstable*)/load; mkdir $load
            sh -c "echo \$\$ > $load/cgroup.procs; while :; do :; done" & spinner=$!
            await -lt {low}; cut=$?

            kill $spinner; wait; rmdir $load
            [ $cut = 0 ] && await -gt {high}"#
        ))?;
        Ok(())
    }

    /// Checks promises 6 and 7. This ends with `plimsoll release`, so the lab is left without
    /// Plimsoll.
    pub fn explains_stops_and_leaves(&self) -> Result<()> {
        let cluster = self.cluster;

        let explanation = explain_node(cluster)?;
        ensure!(
            explanation.contains("best-effort quota") && !cluster.events("Amplify")?.is_empty(),
            "6: {explanation}"
        );

        provoke_load_taint(cluster)?;
        cluster.until(
            "its reason in `explain`, the journal, an Event and the log",
            || is_load_taint_explained(cluster),
        )?;

        let pause_start = Instant::now();
        cluster.plimsoll(&["pause"])?;
        cluster.until_node("the pause", |node| node.taints.is_empty())?;
        println!("| pause | {} s | |", pause_start.elapsed().as_secs());

        // A release needs the pods to fit the node's real size, so one canary must go.
        cluster.run("delete pod two -n default")?;
        check_json_output_and_release(cluster)?;
        cluster.has_no_trace()
    }

    fn violations(&self) -> MutexGuard<'_, Vec<String>> {
        self.violations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn has_recovered(&self) -> Result<bool> {
        let cluster = self.cluster;
        let canaries_run = cluster.is_running(CANARIES[0])? && cluster.is_running(CANARIES[1])?;
        let is_amplified = cluster.node()?.status.allocatable.cpu.0 == AMPLIFIED_MILLIS;
        let is_enforcing = is_amplified && cluster.quota()?.is_some();

        Ok(canaries_run
            && is_enforcing
            && cluster.plimsoll(&["status"])?.contains(" policy refused\n"))
    }

    /// Checks what must hold at every moment. A fault may have taken away the API server or the
    /// guest, so whatever cannot be reached passes.
    fn check_invariants(&self) -> Result<()> {
        self.check_canaries_and_size()?;
        self.check_cgroups()
    }

    fn check_canaries_and_size(&self) -> Result<()> {
        let Ok(state) = canary_state(self.cluster) else {
            return Ok(());
        };
        ensure!(
            state == self.initial_canary_state,
            "1, 3: a pod was lost: {state}"
        );

        // A Node that has been created again has its real size until the agent has seen it.
        if let Ok(node) = self.cluster.node()
            && node.computed_for.is_some()
        {
            let millis = node.status.allocatable.cpu.0;
            ensure!(
                (REQUESTED_MILLIS..=AMPLIFIED_MILLIS).contains(&millis),
                "1, 2: the allocatable is {millis}m"
            );
        }
        Ok(())
    }

    fn check_cgroups(&self) -> Result<()> {
        let best_effort = self.cluster.best_effort_dir();
        let QuotaFile {
            name: file,
            unlimited,
        } = self.cluster.quota_file();

        // These are the quota and `cpu.idle` of kubepods, and then those of the burstable class.
        let Ok(online) = self.cluster.exec(&format!(
            "cd {best_effort}; \
             cat ../{file} ../cpu.idle ../*burstable*/{file} ../*burstable*/cpu.idle"
        )) else {
            return Ok(());
        };
        let untouched = format!("{unlimited}\n0\n").repeat(2);
        ensure!(
            online == untouched,
            "1: an online cgroup was written: {online}"
        );

        // Having no quota at all passes here. `has_recovered` is what requires one. On cgroup v1 a
        // reading can fall between the writes of the quota and of its period, so it takes two.
        let excessive_quota = || {
            let quota = self.cluster.quota().ok().flatten();
            quota.filter(|millis| *millis > BUDGET_MILLIS)
        };
        if excessive_quota().is_some()
            && let Some(millis) = excessive_quota()
        {
            bail!("2, 4: the quota is {millis}m");
        }
        Ok(())
    }
}

/// Doubles the node's CPU, throttles best-effort pods, and allows evictions under pressure.
fn apply_policies(cluster: &Cluster) -> Result<()> {
    cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    cluster
        .colocate(&json!({"cpu": {"thresholdPercent": 50, "latencyGuard": {"enabled": false}}}))?;

    // The rule for CPU pressure would rightly taint a full emulated node, which would then take
    // none of the short-lived pods that the tests start.
    cluster.apply_eviction_policy(&json!({"cpuSystemPressureEvictionConfig": null}))?;

    cluster.until_node("the amplified size", |node| {
        node.status.allocatable.cpu.0 == AMPLIFIED_MILLIS
    })
}

/// Starts the canaries, and a best-effort pod that spins for one second in five.
fn start_pods(cluster: &Cluster) -> Result<()> {
    let canaries = CANARIES.map(|name| Workload::idle(name).request("cpu", "1100m").evictable());
    cluster.start(&canaries)?;

    let bursts = "while :; do timeout 1 sh -c 'while :; do :; done'; sleep 4; done";
    cluster.start(&[Workload::new("offline", bursts)])
}

/// Makes an invalid edit to the throttling policy. From here on its last good version is in force,
/// so every fault also tests promise 4.
fn break_throttling_policy(cluster: &Cluster) -> Result<()> {
    cluster.until("the last good version", || {
        Ok(cluster.get("cop test")?.to_string().contains("last-good"))
    })?;

    let invalid_edit = json!({"spec": {"cpu": {"thresholdPercent": 100, "floor": "1m"}}});
    cluster.patch("cop test", &invalid_edit)?;
    cluster.run("wait --for=condition=Valid=false --timeout=2m cop/test")?;
    Ok(())
}

/// Returns text that changes if a canary is replaced, is failed by kubelet, or is being deleted.
fn canary_state(cluster: &Cluster) -> Result<String> {
    let names = CANARIES.join(" ");
    cluster.run(&format!(
        "get pods {names} -n default --request-timeout=5s \
         -o jsonpath={{..metadata.uid}}/{{..status.reason}}/{{..deletionTimestamp}}"
    ))
}

/// Counts the evictions that Plimsoll has asked for, whether or not they were granted.
fn count_evictions(cluster: &Cluster) -> Result<usize> {
    let writes = cluster.writes_by("plimsoll")?;
    let evictions = writes
        .iter()
        .filter(|write| write["objectRef"]["subresource"] == "eviction");
    Ok(evictions.count())
}

/// Counts how often an agent has found itself with no throttling policy.
fn count_policy_lapses(cluster: &Cluster) -> Result<usize> {
    let events = cluster.events("Throttle")?;
    let lapses = events
        .iter()
        .filter(|event| event.contains("throttling is off"));
    Ok(lapses.count())
}

fn explain_node(cluster: &Cluster) -> Result<String> {
    cluster.plimsoll(&["explain", NODE, "--since", "1h"])
}

/// Sets a stop line at 1% of memory and crosses it, so that the agent taints the node.
fn provoke_load_taint(cluster: &Cluster) -> Result<()> {
    let stop_line = json!({"nodeSelector": {}, "targetLoadThreshold": {"memory": 1}});
    cluster.apply_policy(
        "scheduling.vke.volcengine.com/v1beta1",
        "NodeSchedulingConfig",
        &stop_line,
    )?;

    cluster.start(&[Workload::holding("ballast", 100).with("spec nodeName", NODE)])?;
    cluster.until_node("a taint", |node| !node.taints.is_empty())
}

fn is_load_taint_explained(cluster: &Cluster) -> Result<bool> {
    let reason = "plimsoll.dev/load: memory use is";

    // `explain` gives the reason once for the node's present state, and once from the journal.
    Ok(explain_node(cluster)?.matches(reason).count() >= 2
        && cluster.events("Taint")?.concat().contains(reason)
        && cluster.agent_log().contains(reason))
}

/// Runs each command whose JSON fields a release has promised, and checks those fields. `release`
/// is among them, and must come last.
fn check_json_output_and_release(cluster: &Cluster) -> Result<()> {
    let mut commands = Vec::from_iter(released_names("live-json")?);
    commands.sort_by_key(|(command, _fields)| *command == "release");

    for (command, fields) in commands {
        // The exit status is ignored: `doctor` fails for the refused policy, and prints all the
        // same.
        let output = cluster
            .command(sibling_binary("plimsoll")?)
            .args(command.split(' '))
            .arg("--output=json")
            .output()?;
        has_fields(command, &String::from_utf8(output.stdout)?, &fields)?;
    }
    Ok(())
}
