//! Recognises another project's agent, which would fight Plimsoll for the same files and fields.

use super::MetadataExt;
use k8s_openapi::api::core::v1 as api;

/// The programs that amplify or throttle. Volcano's image is `vc-agent`.
const NAMES: [&str; 5] = [
    "katalyst-agent",
    "volcano-agent",
    "vc-agent",
    "koordlet",
    "crane-agent",
];

/// It takes a known name and the rights to do the job, since any tenant can choose a name. The
/// DaemonSet's own may be that of a Helm release.
pub(crate) fn is_other_agent(pod: &api::Pod, daemon_set: &str) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let is_known = |name: &str| NAMES.iter().any(|known| name.contains(known));
    let pod_is_named = is_known(daemon_set) || pod.labels().values().any(|name| is_known(name));
    spec.containers.iter().any(|container| {
        let program = container.command.iter().flatten().next();
        let mut names = [Some(&container.name), container.image.as_ref(), program].into_iter();
        (pod_is_named || names.any(|name| name.is_some_and(|name| is_known(name))))
            && has_rights(spec, container)
    })
}

/// Volcano's agent and Crane's write the host's `/sys`, and Katalyst's works through kubelet's folder.
fn has_rights(spec: &api::PodSpec, container: &api::Container) -> bool {
    let governs = |path: &str| {
        let path = std::path::Path::new(path);
        let cgroups = std::path::Path::new("/sys/fs/cgroup");
        cgroups.starts_with(path) || path.starts_with(cgroups) || path.ends_with("kubelet")
    };
    let writes_host = |mount: &api::VolumeMount| {
        let mut volumes = spec.volumes.iter().flatten();
        let host = volumes
            .find(|volume| volume.name == mount.name)
            .and_then(|it| it.host_path.as_ref());
        mount.read_only != Some(true) && host.is_some_and(|host| governs(&host.path))
    };
    container
        .security_context
        .as_ref()
        .is_some_and(|context| context.privileged == Some(true))
        || container.volume_mounts.iter().flatten().any(writes_host)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::model::Pod;

    /// `rights` is `privileged`, or a path of the host, read-only with a final `:ro`.
    fn is_other_agent(daemon_set: &str, container: &str, rights: &str) -> bool {
        let path = rights.trim_end_matches(":ro");
        let mount = json!({"name": "v", "mountPath": "/v", "readOnly": path != rights});
        let host = if path.starts_with('/') {
            json!({"path": path})
        } else {
            Value::Null
        };
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon_set, "uid": "1"});
        let pod = json!({
            "metadata": {"ownerReferences": [owner]},
            "spec": {
                "containers": [{"name": container, "volumeMounts": [mount], "securityContext": {"privileged": rights == "privileged"}}],
                "volumes": [{"name": "v", "hostPath": host}],
            },
        });
        Pod::from_api(&serde_json::from_value(pod).unwrap())
            .unwrap()
            .is_other_agent
    }

    #[test]
    fn it_takes_a_known_name_and_the_rights_whatever_the_release_is_called() {
        for (daemon_set, container, rights, expected) in [
            ("prod-agent", "volcano-agent", "/sys/fs", true),
            ("prod-agent", "volcano-agent", "privileged", true),
            ("koordlet", "main", "privileged", true),
            ("crane-agent", "main", "/sys", true),
            ("prod", "katalyst-agent", "/var/lib/kubelet", true),
            ("koordlet-log-shipper", "koordlet", "", false),
            ("koordlet-log-shipper", "main", "/var/log", false),
            ("crane-agent", "main", "/sys:ro", false),
            ("cilium", "agent", "privileged", false),
        ] {
            assert_eq!(
                is_other_agent(daemon_set, container, rights),
                expected,
                "{daemon_set} {rights}"
            );
        }
    }
}
