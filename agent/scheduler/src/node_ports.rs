//! The `NodePorts` filter: two pods on one node cannot use the same host port.

use k8s_openapi::api::core::v1 as api;

use plimsoll_core::model;

/// The ports that a pod takes on its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct HostPorts(Vec<HostPort>);

/// A port on the node. Its `hostIP` is left out, so it conflicts with the same port on any address.
#[derive(Clone, Debug, PartialEq)]
struct HostPort {
    number: i32,
    protocol: String,
}

impl HostPorts {
    pub(crate) fn from_api(spec: &api::PodSpec) -> Self {
        let mut host_ports = Vec::new();
        for port in model::containers(spec).flat_map(|container| container.ports.iter().flatten()) {
            let number = match port.host_port {
                Some(number) if number > 0 => number,
                // On the host's network, every container port is a host port.
                _ if spec.host_network == Some(true) => port.container_port,
                _ => continue,
            };
            let protocol = port.protocol.as_deref().unwrap_or("TCP").to_owned();
            host_ports.push(HostPort { number, protocol });
        }
        Self(host_ports)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn overlap(&self, other: &Self) -> bool {
        self.0.iter().any(|port| other.0.contains(port))
    }
}
