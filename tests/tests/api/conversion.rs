//! Tests of batch conversion beside other webhooks, quotas and autoscalers.
//!
//! Conversion turns a new pod's ordinary requests into `kubernetes.io/batch-*` resources, which
//! makes the pod best-effort. Admission must convert a pod whole, or else leave it alone and name
//! the obstacle in a label. The chart does that either with a MutatingAdmissionPolicy or with the
//! controller's webhook, and the same checks run against both.

use anyhow::{Result, ensure};
use plimsoll_tests::{ApiLab, Injector, POOL_LABEL, Workload};
use serde_json::{Value, json};

use crate::support::conditions_text;

const BATCH_CPU: &str = "kubernetes.io/batch-cpu";
const BATCH_MEMORY: &str = "kubernetes.io/batch-memory";

/// The annotation that names the policy which converted a pod.
const CONVERTED_BY: &str = "plimsoll.dev/batch-converted-by";

/// The label that names the obstacle which kept a pod from being converted.
const NOT_CONVERTED: &str = "plimsoll.dev/batch-not-converted";

/// A part of the key of an annotation that admission uses between its steps, and must remove.
const PENDING_ANNOTATION: &str = "batch-pending";

type Check = fn(&ApiLab) -> Result<()>;

/// The checks by name. They share one installation, so each removes what would disturb the next.
const CHECKS: [(&str, Check); 7] = [
    (
        "sidecars",
        sidecars_are_converted_whenever_they_are_injected,
    ),
    (
        "later requests",
        requests_that_a_later_webhook_sets_are_converted,
    ),
    (
        "obstacles",
        a_pod_that_could_not_run_converted_keeps_its_requests,
    ),
    ("namespaces", no_pod_escapes_a_quota_or_an_autoscaler),
    ("taints", a_pod_must_tolerate_the_batch_nodes),
    ("two policies", the_policy_whose_nodes_fit_converts_the_pod),
    ("units", cores_become_millicores),
];

#[test]
#[ignore = "needs a lab with no guest"]
fn the_admission_policy_converts_a_pod_whole_or_not_at_all() -> Result<()> {
    run_all_checks("admission=policy")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_webhook_converts_a_pod_whole_or_not_at_all() -> Result<()> {
    run_all_checks("admission=webhook")
}

/// Sets up one node with batch resources and one without, and reports every check that fails.
fn run_all_checks(chart_value: &str) -> Result<()> {
    let lab = ApiLab::installed(&[chart_value])?;
    add_batch_node(&lab, "batch")?;
    lab.add_node("ordinary", "8", "32Gi")?;
    lab.run(&format!(
        "label node ordinary --overwrite {POOL_LABEL}=other"
    ))?;
    let _controller = lab.start_controller()?;
    lab.colocate(&conversion_spec("test-pool"))?;

    let mut failures = Vec::new();
    for (name, check) in CHECKS {
        until_converted(&lab, &worker())?;
        if let Err(error) = check(&lab) {
            failures.push(format!("{name}: {error:#}"));
        }
    }

    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Returns the spec of a `ColocationPolicy` that converts the pods of the namespace `default` for
/// the nodes of `pool`.
fn conversion_spec(pool: &str) -> Value {
    json!({
        "nodeSelector": {"matchLabels": {POOL_LABEL: pool}},
        "batch": {"convert": {"namespaces": ["default"]}},
    })
}

/// Adds a Node that offers 4.2 cores and 16Gi of batch resources, as its agent would publish them.
fn add_batch_node(lab: &ApiLab, name: &str) -> Result<()> {
    lab.add_node(name, "8", "32Gi")?;
    lab.run(&format!("annotate node {name} plimsoll.dev/batch=true"))?;

    let offer = json!({BATCH_CPU: "4200", BATCH_MEMORY: "16Gi"});
    let status = json!({"status": {"capacity": offer, "allocatable": offer}});
    lab.patch(&format!("node {name} --subresource=status"), &status)
}

/// Returns a pod with ordinary requests, which nothing keeps from being converted.
fn worker() -> Workload {
    Workload::idle("work")
        .request("cpu", "2")
        .request("memory", "1Gi")
        .limit("memory", "2Gi")
}

fn is_converted(lab: &ApiLab, pod: &Workload) -> Result<bool> {
    Ok(lab.admitted(pod)?["metadata"]["annotations"][CONVERTED_BY].is_string())
}

fn until_converted(lab: &ApiLab, pod: &Workload) -> Result<()> {
    lab.until("the conversion", || is_converted(lab, pod))
}

fn is_best_effort(pod: &Value) -> bool {
    pod["status"]["qosClass"] == "BestEffort"
}

fn container_resources(pod: &Value, index: usize) -> &Value {
    &pod["spec"]["containers"][index]["resources"]
}

fn policy_status_contains(lab: &ApiLab, text: &str) -> Result<bool> {
    Ok(conditions_text(lab, "colocationpolicy test")?.contains(text))
}

fn sidecars_are_converted_whenever_they_are_injected(lab: &ApiLab) -> Result<()> {
    // By their names, one webhook runs before Plimsoll's and the other after it.
    let earlier = Injector::start(lab, "istio-sidecar-injector")?;
    let later = Injector::start(lab, "vault-agent-injector")?;
    let sidecar = Workload::idle("sidecar")
        .request("cpu", "100m")
        .limit("memory", "128Mi");
    let pod = earlier.injecting(worker(), "proxy", sidecar.clone());
    let pod = later.injecting(pod, "secrets", sidecar);

    let pod = lab.admitted(&pod)?;

    ensure!(is_best_effort(&pod), "{pod}");
    ensure!(
        container_resources(&pod, 0)["limits"][BATCH_MEMORY] == "2Gi",
        "{pod}"
    );
    let converted_sidecar = json!({
        "requests": {"cpu": "0", "memory": "0", BATCH_CPU: "100", BATCH_MEMORY: "128Mi"},
        "limits": {"memory": "0", BATCH_MEMORY: "128Mi"},
    });
    ensure!(*container_resources(&pod, 1) == converted_sidecar, "{pod}");
    ensure!(*container_resources(&pod, 2) == converted_sidecar, "{pod}");

    // The record of the original requests includes the sidecar that came last.
    let annotations = &pod["metadata"]["annotations"];
    let originals = annotations["plimsoll.dev/original-resources"]
        .as_str()
        .unwrap_or_default();
    let originals: Value = originals.parse()?;
    ensure!(
        originals["secrets"]["requests"]["cpu"] == "100m",
        "{originals}"
    );
    ensure!(
        !annotations.to_string().contains(PENDING_ANNOTATION),
        "{annotations}"
    );
    Ok(())
}

fn requests_that_a_later_webhook_sets_are_converted(lab: &ApiLab) -> Result<()> {
    let vpa = Injector::start(lab, "vpa-webhook-config")?;
    let set_request = json!({
        "op": "add",
        "path": "/spec/containers/0/resources/requests/memory",
        "value": "300Mi",
    });

    let pod = lab.admitted(&vpa.patching(worker(), &json!([set_request])))?;
    ensure!(is_best_effort(&pod), "{pod}");
    ensure!(
        container_resources(&pod, 0)["requests"][BATCH_MEMORY] == "300Mi",
        "{pod}"
    );

    // A real VerticalPodAutoscaler also annotates the pod as its own. Such a pod is not converted.
    let claim_pod = json!({
        "op": "add",
        "path": "/metadata/annotations/vpaObservedContainers",
        "value": "main",
    });
    lab.create(&vpa.patching(worker(), &json!([set_request, claim_pod])))?;
    let pod = lab.pod("work")?;
    let unconverted =
        json!({"requests": {"cpu": "2", "memory": "300Mi"}, "limits": {"memory": "2Gi"}});
    ensure!(*container_resources(&pod, 0) == unconverted, "{pod}");
    lab.until("the reason in the status", || {
        policy_status_contains(lab, "a VerticalPodAutoscaler would")
    })?;

    lab.run("delete pod work -n default --force")?;
    Ok(())
}

fn a_pod_that_could_not_run_converted_keeps_its_requests(lab: &ApiLab) -> Result<()> {
    let runtime_class = json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "vm"},
        "handler": "vm",
    });
    lab.apply(&runtime_class.to_string())?;

    let variants = WorkerVariants { lab };
    variants.check_placement_obstacles()?;
    variants.check_resource_obstacles()?;
    variants.check_runtime_obstacles()?;
    lab.run("delete runtimeclass vm")?;

    // Kueue adds its scheduling gate in a webhook.
    let kueue = Injector::start(lab, "queue")?;
    let gates = json!([{"name": "example.com/queue"}]);
    let add_gate = json!([{"op": "add", "path": "/spec/schedulingGates", "value": gates}]);
    let gated = kueue.patching(worker(), &add_gate);
    ensure!(!is_converted(lab, &gated)?, "a gated pod was converted");
    Ok(())
}

/// Checks of what admission makes of the [`worker`] pod when one field of its spec is changed.
struct WorkerVariants<'a> {
    lab: &'a ApiLab,
}

impl WorkerVariants<'_> {
    /// Expects that the pod with `value` at `path` is left alone, and labelled with `obstacle`.
    fn expect_obstacle(&self, obstacle: &str, path: &str, value: Value) -> Result<()> {
        let pod = self.admit(path, value)?;
        ensure!(
            pod["metadata"]["labels"][NOT_CONVERTED] == obstacle,
            "{path}: {pod}"
        );
        ensure!(!is_best_effort(&pod), "{path}: {pod}");
        Ok(())
    }

    /// Expects that the pod with `value` at `path` is converted.
    fn expect_conversion(&self, path: &str, value: Value) -> Result<()> {
        let pod = self.admit(path, value)?;
        ensure!(
            pod["metadata"]["labels"][NOT_CONVERTED].is_null(),
            "{path}: {pod}"
        );
        ensure!(is_best_effort(&pod), "{path}: {pod}");
        Ok(())
    }

    fn admit(&self, path: &str, value: Value) -> Result<Value> {
        self.lab
            .admitted(&worker().with(&format!("spec {path}"), value))
    }

    /// Checks the fields that could keep a pod off the nodes that have batch resources.
    fn check_placement_obstacles(&self) -> Result<()> {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

        self.expect_obstacle("NodeName", "nodeName", json!("ordinary"))?;
        let gates = json!([{"name": "example.com/queue"}]);
        self.expect_obstacle("SchedulingGate", "schedulingGates", gates)?;

        self.expect_obstacle("NodeSelector", "nodeSelector", json!({POOL_LABEL: "other"}))?;
        let batch_nodes = json!({POOL_LABEL: "test-pool", "kubernetes.io/os": "linux"});
        self.expect_conversion("nodeSelector", batch_nodes)?;
        let has_gpu = json!({"matchExpressions": [{"key": "gpu", "operator": "Exists"}]});
        let gpu_nodes = json!({REQUIRED: {"nodeSelectorTerms": [has_gpu]}});
        self.expect_obstacle("NodeSelector", "affinity nodeAffinity", gpu_nodes)?;

        let by_host =
            json!({REQUIRED: [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}]});
        self.expect_obstacle("Topology", "affinity podAffinity", by_host.clone())?;
        self.expect_obstacle("Topology", "affinity podAntiAffinity", by_host)?;
        let by_zone =
            json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
        self.expect_obstacle("Topology", "topologySpreadConstraints", by_zone)?;

        let claim = json!([{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]);
        self.expect_obstacle("Topology", "volumes", claim)?;
        self.expect_conversion("volumes", json!([{"name": "a", "emptyDir": {}}]))
    }

    /// Checks requests that the batch nodes cannot meet.
    fn check_resource_obstacles(&self) -> Result<()> {
        let limit = |resource: &str| format!("containers 0 resources limits {resource}");
        self.expect_obstacle("OtherResources", &limit("example.com/gpu"), json!("1"))?;
        self.expect_obstacle("OtherResources", &limit("hugepages-2Mi"), json!("2Mi"))?;
        self.expect_conversion(&limit("ephemeral-storage"), json!("1Gi"))?;

        // The batch node offers 4.2 cores and 16Gi.
        self.expect_obstacle(
            "TooLarge",
            "containers 0 resources requests cpu",
            json!("5"),
        )?;
        let too_much_memory = json!({"limits": {"memory": "17Gi"}});
        self.expect_obstacle("TooLarge", "containers 0 resources", too_much_memory)?;

        // An init container ends before the worker starts, but a sidecar adds to its 2 cores.
        let init_containers = |cpu: &str, restart_policy: Option<&str>| {
            json!([{
                "name": "init",
                "image": "a",
                "restartPolicy": restart_policy,
                "resources": {"requests": {"cpu": cpu}},
            }])
        };
        self.expect_conversion("initContainers", init_containers("4", None))?;
        self.expect_obstacle(
            "TooLarge",
            "initContainers",
            init_containers("3", Some("Always")),
        )
    }

    /// Checks the fields through which the pod's runtime or its program relies on the ordinary
    /// requests and limits.
    fn check_runtime_obstacles(&self) -> Result<()> {
        self.expect_obstacle("RuntimeClass", "runtimeClassName", json!("vm"))?;

        let own_limit = json!({"containerName": "main", "resource": "limits.memory"});
        let variables = json!([{"name": "HEAP", "valueFrom": {"resourceFieldRef": own_limit}}]);
        self.expect_obstacle("DownwardApi", "containers 0 env", variables)?;

        let file = json!({"path": "limit", "resourceFieldRef": own_limit});
        let source = json!({"downwardAPI": {"items": [file]}});
        let volumes = json!([{"name": "a", "projected": {"sources": [source]}}]);
        self.expect_obstacle("DownwardApi", "volumes", volumes)
    }
}

/// Returns an object of the namespace `default`.
fn namespaced_object(api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    })
}

fn resource_quota(name: &str, spec: &Value) -> Value {
    namespaced_object("v1", "ResourceQuota", name, spec)
}

/// Returns a HorizontalPodAutoscaler with this target for CPU.
fn pod_autoscaler(name: &str, cpu_target: &Value) -> Value {
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "work"},
        "maxReplicas": 3,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": cpu_target}}],
    });
    namespaced_object("autoscaling/v2", "HorizontalPodAutoscaler", name, &spec)
}

/// A namespace's pods are not converted while an object there depends on their ordinary requests.
fn no_pod_escapes_a_quota_or_an_autoscaler(lab: &ApiLab) -> Result<()> {
    // These two stay throughout. They block nothing, as the return of conversion shows each time.
    let by_value = json!({"type": "AverageValue", "averageValue": "1"});
    lab.apply(&pod_autoscaler("harmless", &by_value).to_string())?;
    lab.apply(&resource_quota("harmless", &json!({"hard": {"pods": "10"}})).to_string())?;

    let minimum_cpu = json!({"limits": [{"type": "Container", "min": {"cpu": "10m"}}]});
    let blockers = [
        resource_quota("test", &json!({"hard": {"requests.cpu": "10"}})),
        resource_quota(
            "test",
            &json!({"hard": {"pods": "0"}, "scopes": ["BestEffort"]}),
        ),
        pod_autoscaler(
            "test",
            &json!({"type": "Utilization", "averageUtilization": 50}),
        ),
        namespaced_object("v1", "LimitRange", "test", &minimum_cpu),
    ];
    for blocker in blockers {
        let kind = blocker["kind"].as_str().unwrap_or_default();

        lab.apply(&blocker.to_string())?;
        lab.until("pods to pass unchanged", || {
            Ok(!is_converted(lab, &worker())?)
        })?;
        let is_named = policy_status_contains(lab, &format!("a {kind} there"))?;
        ensure!(is_named, "the status does not name the {kind}");

        lab.run(&format!("delete {kind} test -n default"))?;
        until_converted(lab, &worker())?;
    }

    lab.run("delete hpa,resourcequota harmless -n default")?;
    Ok(())
}

fn a_pod_must_tolerate_the_batch_nodes(lab: &ApiLab) -> Result<()> {
    lab.run("taint node batch dedicated=batch:NoSchedule")?;
    lab.until("the taint to count", || {
        Ok(lab.admitted(&worker())?["metadata"]["labels"][NOT_CONVERTED] == "Taint")
    })?;
    let worker_with = |toleration: &Value| worker().with("spec tolerations", json!([toleration]));

    let exact = json!({"key": "dedicated", "value": "batch"});
    let any_taint = json!({"operator": "Exists"});
    for toleration in [exact, any_taint] {
        ensure!(
            is_converted(lab, &worker_with(&toleration))?,
            "{toleration}"
        );
    }

    let other_value = json!({"key": "dedicated", "value": "web"});
    let other_effect = json!({"key": "dedicated", "operator": "Exists", "effect": "NoExecute"});
    for toleration in [other_value, other_effect] {
        ensure!(
            !is_converted(lab, &worker_with(&toleration))?,
            "{toleration}"
        );
    }

    lab.run("taint node batch dedicated-")?;
    Ok(())
}

/// Two policies cover the namespace. The one whose nodes the pod selects converts it, and the other
/// leaves no trace.
fn the_policy_whose_nodes_fit_converts_the_pod(lab: &ApiLab) -> Result<()> {
    add_batch_node(lab, "spot")?;
    lab.run(&format!("label node spot --overwrite {POOL_LABEL}=spot"))?;
    let second_policy = json!({
        "apiVersion": "plimsoll.dev/v1alpha1",
        "kind": "ColocationPolicy",
        "metadata": {"name": "spot"},
        "spec": conversion_spec("spot"),
    });
    lab.apply(&second_policy.to_string())?;

    for (pool, expected_policy) in [("spot", "spot"), ("test-pool", "test")] {
        let pod = worker().with("spec nodeSelector", json!({POOL_LABEL: pool}));
        until_converted(lab, &pod)?;

        let metadata = &lab.admitted(&pod)?["metadata"];
        let annotations = &metadata["annotations"];
        ensure!(annotations[CONVERTED_BY] == expected_policy, "{metadata}");
        ensure!(metadata["labels"][NOT_CONVERTED].is_null(), "{metadata}");
        ensure!(
            !annotations.to_string().contains(PENDING_ANNOTATION),
            "{metadata}"
        );
    }

    lab.run("delete colocationpolicy spot")?;
    Ok(())
}

/// Batch CPU counts in millicores. A pod that sets it by itself, with a limit under 10, is taken to
/// mean cores, and admission rewrites it even in a namespace that no policy converts.
fn cores_become_millicores(lab: &ApiLab) -> Result<()> {
    // Each case has a request and a limit as written, and then as admitted.
    let cases = [
        // The API server writes 1000 as `1k`.
        (["1", "4"], ["1k", "4k"]),
        // A result under 10 would be read as cores again, so it is raised.
        (["5m", "500m"], ["10", "500"]),
        // This limit is already in millicores.
        (["5", "10"], ["5", "10"]),
    ];

    for ([request, limit], [expected_request, expected_limit]) in cases {
        let pod = Workload::idle("own")
            .request(BATCH_CPU, request)
            .limit(BATCH_CPU, limit)
            .with("metadata namespace", "katalyst-system");

        let pod = lab.admitted(&pod)?;

        let resources = container_resources(&pod, 0);
        let case = format!("{request} and {limit}: {resources}");
        ensure!(
            resources["requests"][BATCH_CPU] == expected_request,
            "{case}"
        );
        ensure!(resources["limits"][BATCH_CPU] == expected_limit, "{case}");
    }
    Ok(())
}
