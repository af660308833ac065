//! Detection of another project's node agent, which would fight Plimsoll for the same cgroup files
//! and Node fields. Plimsoll only observes on a node that has one.

use std::path::Path;

use k8s_openapi::api::core::v1 as api;

use super::metadata::MetadataExt;

/// The programs that amplify or throttle. Volcano's image is `vc-agent`.
const AGENT_NAMES: [&str; 5] = [
    "katalyst-agent",
    "volcano-agent",
    "vc-agent",
    "koordlet",
    "crane-agent",
];

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// Whether this pod of a DaemonSet is another project's agent.
///
/// The pod needs both a known name and the privileges to do the job, since any tenant can choose a
/// name. The name is sought in several places, since the DaemonSet's may be that of a Helm release.
pub(super) fn is_other_agent(pod: &api::Pod, daemon_set: &str) -> bool {
    let Some(spec) = &pod.spec else {
        return false;
    };

    let pod_has_agent_name = contains_agent_name(daemon_set)
        || pod
            .labels()
            .values()
            .any(|value| contains_agent_name(value));

    spec.containers.iter().any(|container| {
        let has_agent_name = pod_has_agent_name || container_has_agent_name(container);
        has_agent_name && can_manage_node(spec, container)
    })
}

fn contains_agent_name(text: &str) -> bool {
    AGENT_NAMES.iter().any(|name| text.contains(name))
}

fn container_has_agent_name(container: &api::Container) -> bool {
    let image = container.image.as_deref();
    let program = container.command.iter().flatten().next();

    contains_agent_name(&container.name)
        || image.is_some_and(contains_agent_name)
        || program.is_some_and(|program| contains_agent_name(program))
}

/// Whether the container is privileged, or can write where such an agent has to.
fn can_manage_node(spec: &api::PodSpec, container: &api::Container) -> bool {
    let security_context = container.security_context.as_ref();
    if security_context.is_some_and(|context| context.privileged == Some(true)) {
        return true;
    }

    let mounts = container.volume_mounts.iter().flatten();
    mounts
        .filter(|mount| mount.read_only != Some(true))
        .filter_map(|mount| host_path(spec, mount))
        .any(reaches_cgroups_or_kubelet)
}

/// Returns the path on the host that is behind a mount, if its volume is a `hostPath`.
fn host_path<'a>(spec: &'a api::PodSpec, mount: &api::VolumeMount) -> Option<&'a Path> {
    let mut volumes = spec.volumes.iter().flatten();
    let volume = volumes.find(|volume| volume.name == mount.name)?;
    Some(Path::new(&volume.host_path.as_ref()?.path))
}

/// Volcano's agent and Crane's write the host's `/sys`, and Katalyst's works through kubelet's
/// folder.
fn reaches_cgroups_or_kubelet(host_path: &Path) -> bool {
    let contains_cgroups = Path::new(CGROUP_ROOT).starts_with(host_path);
    let is_within_cgroups = host_path.starts_with(CGROUP_ROOT);
    contains_cgroups || is_within_cgroups || host_path.ends_with("kubelet")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::Pod;

    /// The access to the host that a test's container has.
    #[derive(Clone, Copy, Debug)]
    enum HostAccess {
        None,
        Privileged,
        Writes(&'static str),
        Reads(&'static str),
    }

    fn daemon_set_pod(daemon_set: &str, container_name: &str, access: HostAccess) -> Pod {
        let host_path = match access {
            HostAccess::Writes(path) | HostAccess::Reads(path) => json!({"path": path}),
            HostAccess::None | HostAccess::Privileged => json!(null),
        };
        let read_only = matches!(access, HostAccess::Reads(_));
        let container = json!({
            "name": container_name,
            "volumeMounts": [{"name": "v", "mountPath": "/v", "readOnly": read_only}],
            "securityContext": {"privileged": matches!(access, HostAccess::Privileged)},
        });
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon_set, "uid": "1"});

        let pod = json!({
            "metadata": {"ownerReferences": [owner]},
            "spec": {"containers": [container], "volumes": [{"name": "v", "hostPath": host_path}]},
        });
        Pod::from_api(&serde_json::from_value(pod).unwrap()).unwrap()
    }

    #[test]
    fn a_known_name_with_privileges_is_an_agent_whatever_the_release_is_called() {
        let cases = [
            ("prod-agent", "volcano-agent", HostAccess::Writes("/sys/fs")),
            ("prod-agent", "volcano-agent", HostAccess::Privileged),
            ("koordlet", "main", HostAccess::Privileged),
            ("crane-agent", "main", HostAccess::Writes("/sys")),
            (
                "prod",
                "katalyst-agent",
                HostAccess::Writes("/var/lib/kubelet"),
            ),
        ];

        for (daemon_set, container, access) in cases {
            let pod = daemon_set_pod(daemon_set, container, access);
            assert!(pod.is_other_agent, "{daemon_set} {access:?}");
        }
    }

    #[test]
    fn a_known_name_alone_or_privileges_alone_make_no_agent() {
        let cases = [
            ("koordlet-log-shipper", "koordlet", HostAccess::None),
            (
                "koordlet-log-shipper",
                "main",
                HostAccess::Writes("/var/log"),
            ),
            ("crane-agent", "main", HostAccess::Reads("/sys")),
            ("cilium", "agent", HostAccess::Privileged),
        ];

        for (daemon_set, container, access) in cases {
            let pod = daemon_set_pod(daemon_set, container, access);
            assert!(!pod.is_other_agent, "{daemon_set} {access:?}");
        }
    }
}
