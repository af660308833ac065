//! Batch conversion beside other webhooks, quotas and autoscalers, on both ways of admission.

use anyhow::{Result, ensure};
use plimsoll_tests::{ApiLab, Injector, POOL_LABEL, Workload};
use serde_json::{Value, json};

const CPU: &str = "kubernetes.io/batch-cpu";
const MEMORY: &str = "kubernetes.io/batch-memory";
const CONVERTED: &str = "plimsoll.dev/batch-converted-by";
const NOT_CONVERTED: &str = "plimsoll.dev/batch-not-converted";

type Check = fn(&ApiLab) -> Result<()>;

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
    check_all("admission=policy")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_webhook_converts_a_pod_whole_or_not_at_all() -> Result<()> {
    check_all("admission=webhook")
}

fn check_all(admission: &str) -> Result<()> {
    let lab = ApiLab::installed(&[admission])?;
    add_batch_node(&lab, "batch")?;
    lab.add_node("ordinary", "8", "32Gi")?;
    lab.run(&format!(
        "label node ordinary --overwrite {POOL_LABEL}=other"
    ))?;
    let _controller = lab.start_controller()?;
    lab.colocate(&policy_for("test-pool"))?;

    let mut failures = Vec::new();
    for (name, check) in CHECKS {
        lab.until("the conversion", || is_converted(&lab, &worker()))?;
        if let Err(error) = check(&lab) {
            failures.push(format!("{name}: {error:#}"));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn policy_for(pool: &str) -> Value {
    json!({
        "nodeSelector": {"matchLabels": {POOL_LABEL: pool}},
        "batch": {"convert": {"namespaces": ["default"]}},
    })
}

/// Adds a Node with the offer that its agent would make.
fn add_batch_node(lab: &ApiLab, name: &str) -> Result<()> {
    lab.add_node(name, "8", "32Gi")?;
    lab.run(&format!("annotate node {name} plimsoll.dev/batch=true"))?;
    let offer = json!({CPU: "4200", MEMORY: "16Gi"});
    let status = json!({"status": {"capacity": offer, "allocatable": offer}});
    lab.patch(&format!("node {name} --subresource=status"), &status)
}

fn worker() -> Workload {
    Workload::idle("work")
        .request("cpu", "2")
        .request("memory", "1Gi")
        .limit("memory", "2Gi")
}

fn is_converted(lab: &ApiLab, pod: &Workload) -> Result<bool> {
    Ok(lab.admitted(pod)?["metadata"]["annotations"][CONVERTED].is_string())
}

fn status_says(lab: &ApiLab, text: &str) -> Result<bool> {
    Ok(lab.get("colocationpolicy test")?["status"]["conditions"]
        .to_string()
        .contains(text))
}

fn sidecars_are_converted_whenever_they_are_injected(lab: &ApiLab) -> Result<()> {
    let early = Injector::start(lab, "istio-sidecar-injector")?;
    let late = Injector::start(lab, "vault-agent-injector")?;
    let sidecar = Workload::idle("sidecar")
        .request("cpu", "100m")
        .limit("memory", "128Mi");
    let pod = early.injecting(worker(), "proxy", sidecar.clone());
    let pod = lab.admitted(&late.injecting(pod, "secrets", sidecar))?;

    ensure!(pod["status"]["qosClass"] == "BestEffort", "{pod}");
    let containers = &pod["spec"]["containers"];
    ensure!(
        containers[0]["resources"]["limits"][MEMORY] == "2Gi",
        "{pod}"
    );
    let converted = json!({
        "requests": {"cpu": "0", "memory": "0", CPU: "100", MEMORY: "128Mi"},
        "limits": {"memory": "0", MEMORY: "128Mi"},
    });
    ensure!(
        containers[1]["resources"] == converted && containers[2]["resources"] == converted,
        "{pod}"
    );

    let annotations = &pod["metadata"]["annotations"];
    let originals = annotations["plimsoll.dev/original-resources"]
        .as_str()
        .unwrap_or_default();
    ensure!(
        originals.parse::<Value>()?["secrets"]["requests"]["cpu"] == "100m",
        "{originals}"
    );
    ensure!(
        !annotations.to_string().contains("batch-pending"),
        "{annotations}"
    );
    Ok(())
}

fn requests_that_a_later_webhook_sets_are_converted(lab: &ApiLab) -> Result<()> {
    let vpa = Injector::start(lab, "vpa-webhook-config")?;
    let path = "/spec/containers/0/resources/requests/memory";
    let request = json!({"op": "add", "path": path, "value": "300Mi"});
    let pod = lab.admitted(&vpa.patching(worker(), &json!([request])))?;
    ensure!(pod["status"]["qosClass"] == "BestEffort", "{pod}");
    ensure!(
        pod["spec"]["containers"][0]["resources"]["requests"][MEMORY] == "300Mi",
        "{pod}"
    );

    // A real VerticalPodAutoscaler also says that it manages the pod.
    let path = "/metadata/annotations/vpaObservedContainers";
    let managed = json!([request, {"op": "add", "path": path, "value": "main"}]);
    lab.create(&vpa.patching(worker(), &managed))?;
    let pod = lab.pod("work")?;
    let resources =
        json!({"requests": {"cpu": "2", "memory": "300Mi"}, "limits": {"memory": "2Gi"}});
    ensure!(
        pod["spec"]["containers"][0]["resources"] == resources,
        "{pod}"
    );
    lab.until("the reason in the status", || {
        status_says(lab, "a VerticalPodAutoscaler would")
    })?;
    lab.run("delete pod work -n default --force").map(drop)
}

fn a_pod_that_could_not_run_converted_keeps_its_requests(lab: &ApiLab) -> Result<()> {
    lab.apply(r#"{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}, "handler": "vm"}"#)?;
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let terms = json!([{"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}]);
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}]);
    let spread =
        json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
    let own_limit = json!({"containerName": "main", "resource": "limits.memory"});
    let files =
        json!({"downwardAPI": {"items": [{"path": "limit", "resourceFieldRef": own_limit}]}});
    let init = |cpu: &str, restart: Option<&str>| json!([{"name": "init", "image": "a", "restartPolicy": restart, "resources": {"requests": {"cpu": cpu}}}]);

    let cases = [
        ("nodeName", json!("ordinary"), Some("NodeName")),
        (
            "schedulingGates",
            json!([{"name": "example.com/queue"}]),
            Some("SchedulingGate"),
        ),
        (
            "nodeSelector",
            json!({POOL_LABEL: "other"}),
            Some("NodeSelector"),
        ),
        (
            "nodeSelector",
            json!({POOL_LABEL: "test-pool", "kubernetes.io/os": "linux"}),
            None,
        ),
        (
            "affinity nodeAffinity",
            json!({required: {"nodeSelectorTerms": terms}}),
            Some("NodeSelector"),
        ),
        (
            "affinity podAffinity",
            json!({required: apart}),
            Some("Topology"),
        ),
        (
            "affinity podAntiAffinity",
            json!({required: apart}),
            Some("Topology"),
        ),
        ("topologySpreadConstraints", spread, Some("Topology")),
        (
            "volumes",
            json!([{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]),
            Some("Topology"),
        ),
        ("volumes", json!([{"name": "a", "emptyDir": {}}]), None),
        (
            "containers 0 resources limits example.com/gpu",
            json!("1"),
            Some("OtherResources"),
        ),
        (
            "containers 0 resources limits hugepages-2Mi",
            json!("2Mi"),
            Some("OtherResources"),
        ),
        (
            "containers 0 resources limits ephemeral-storage",
            json!("1Gi"),
            None,
        ),
        (
            "containers 0 resources requests cpu",
            json!("5"),
            Some("TooLarge"),
        ),
        (
            "containers 0 resources",
            json!({"limits": {"memory": "17Gi"}}),
            Some("TooLarge"),
        ),
        ("initContainers", init("4", None), None),
        (
            "initContainers",
            init("3", Some("Always")),
            Some("TooLarge"),
        ),
        ("runtimeClassName", json!("vm"), Some("RuntimeClass")),
        (
            "containers 0 env",
            json!([{"name": "HEAP", "valueFrom": {"resourceFieldRef": own_limit}}]),
            Some("DownwardApi"),
        ),
        (
            "volumes",
            json!([{"name": "a", "projected": {"sources": [files]}}]),
            Some("DownwardApi"),
        ),
    ];
    for (path, value, obstacle) in cases {
        let pod = lab.admitted(&worker().with(&format!("spec {path}"), value))?;
        ensure!(
            pod["metadata"]["labels"][NOT_CONVERTED].as_str() == obstacle,
            "{path}: {pod}"
        );
        ensure!(
            (pod["status"]["qosClass"] == "BestEffort") == obstacle.is_none(),
            "{path}: {pod}"
        );
    }
    lab.run("delete runtimeclass vm")?;

    // Kueue adds its gate in a webhook.
    let queue = Injector::start(lab, "queue")?;
    let gate = json!([{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": "example.com/queue"}]}]);
    ensure!(
        !is_converted(lab, &queue.patching(worker(), &gate))?,
        "a gated pod was converted"
    );
    Ok(())
}

fn no_pod_escapes_a_quota_or_an_autoscaler(lab: &ApiLab) -> Result<()> {
    let apply = |api: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"name": name, "namespace": "default"});
        lab.apply(
            &json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec})
                .to_string(),
        )
    };
    let autoscaler = |target: Value| {
        json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "work"},
            "maxReplicas": 3,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        })
    };

    // These two block nothing, as the return of conversion shows each time.
    let by_value = autoscaler(json!({"type": "AverageValue", "averageValue": "1"}));
    apply(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "harmless",
        by_value,
    )?;
    apply(
        "v1",
        "ResourceQuota",
        "harmless",
        json!({"hard": {"pods": "10"}}),
    )?;

    let by_utilisation = autoscaler(json!({"type": "Utilization", "averageUtilization": 50}));
    for (api, kind, spec) in [
        (
            "v1",
            "ResourceQuota",
            json!({"hard": {"requests.cpu": "10"}}),
        ),
        (
            "v1",
            "ResourceQuota",
            json!({"hard": {"pods": "0"}, "scopes": ["BestEffort"]}),
        ),
        ("autoscaling/v2", "HorizontalPodAutoscaler", by_utilisation),
        (
            "v1",
            "LimitRange",
            json!({"limits": [{"type": "Container", "min": {"cpu": "10m"}}]}),
        ),
    ] {
        apply(api, kind, "test", spec)?;
        lab.until("pods to pass unchanged", || {
            Ok(!is_converted(lab, &worker())?)
        })?;
        ensure!(
            status_says(lab, &format!("a {kind} there"))?,
            "the status does not name the {kind}"
        );

        lab.run(&format!("delete {kind} test -n default"))?;
        lab.until("the conversion", || is_converted(lab, &worker()))?;
    }
    lab.run("delete hpa,resourcequota harmless -n default")
        .map(drop)
}

fn a_pod_must_tolerate_the_batch_nodes(lab: &ApiLab) -> Result<()> {
    lab.run("taint node batch dedicated=batch:NoSchedule")?;
    lab.until("the taint to count", || {
        Ok(lab.admitted(&worker())?["metadata"]["labels"][NOT_CONVERTED] == "Taint")
    })?;

    for (toleration, tolerates) in [
        (json!({"key": "dedicated", "value": "batch"}), true),
        (json!({"operator": "Exists"}), true),
        (json!({"key": "dedicated", "value": "web"}), false),
        (
            json!({"key": "dedicated", "operator": "Exists", "effect": "NoExecute"}),
            false,
        ),
    ] {
        let pod = worker().with("spec tolerations", json!([toleration]));
        ensure!(is_converted(lab, &pod)? == tolerates, "{toleration}");
    }
    lab.run("taint node batch dedicated-").map(drop)
}

fn the_policy_whose_nodes_fit_converts_the_pod(lab: &ApiLab) -> Result<()> {
    add_batch_node(lab, "spot")?;
    lab.run(&format!("label node spot --overwrite {POOL_LABEL}=spot"))?;
    let second = json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "ColocationPolicy",
        "metadata": {"name": "spot"}, "spec": policy_for("spot")});
    lab.apply(&second.to_string())?;

    for (pool, policy) in [("spot", "spot"), ("test-pool", "test")] {
        let pod = worker().with("spec nodeSelector", json!({POOL_LABEL: pool}));
        lab.until("the conversion", || is_converted(lab, &pod))?;
        let metadata = &lab.admitted(&pod)?["metadata"];
        ensure!(metadata["annotations"][CONVERTED] == policy, "{metadata}");
        ensure!(metadata["labels"][NOT_CONVERTED].is_null(), "{metadata}");
        ensure!(
            !metadata["annotations"]
                .to_string()
                .contains("batch-pending"),
            "{metadata}"
        );
    }
    lab.run("delete colocationpolicy spot").map(drop)
}

fn cores_become_millicores(lab: &ApiLab) -> Result<()> {
    for (request, limit, expected) in [
        ("1", "4", ["1k", "4k"]),
        ("5m", "500m", ["10", "500"]),
        ("5", "10", ["5", "10"]),
    ] {
        let pod = Workload::idle("own")
            .request(CPU, request)
            .limit(CPU, limit);
        let pod = lab.admitted(&pod.with("metadata namespace", "katalyst-system"))?;
        let resources = &pod["spec"]["containers"][0]["resources"];
        let found = [&resources["requests"][CPU], &resources["limits"][CPU]];
        ensure!(
            found == expected.map(Value::from).each_ref(),
            "{request} and {limit}: {resources}"
        );
    }
    Ok(())
}
