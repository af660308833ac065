//! Finds the Services by which the usual installations of Prometheus and its kin are reached.

use std::fmt;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::for_each_object;

/// The namespaces of the usual installations. A Service in one of them is tried first.
const USUAL_NAMESPACES: [&str; 5] = [
    "monitoring",
    "prometheus",
    "observability",
    "cattle-monitoring-system",
    "kube-system",
];
/// No more Services than this are tried.
const MAX_CANDIDATES: usize = 8;

/// A kind of server: what its Service's name has in it, its usual ports, and its API's path.
struct ServerKind {
    name_part: &'static str,
    ports: &'static [i32],
    path: &'static str,
}

/// The kinds of server. Those that keep a longer history come first.
const SERVER_KINDS: [ServerKind; 5] = [
    ServerKind {
        name_part: "thanos-query",
        ports: &[9090, 10902],
        path: "",
    },
    ServerKind {
        name_part: "mimir-query-frontend",
        ports: &[8080],
        path: "/prometheus",
    },
    ServerKind {
        name_part: "vmselect",
        ports: &[8481],
        path: "/select/0/prometheus",
    },
    ServerKind {
        name_part: "vmsingle",
        ports: &[8428, 8429],
        path: "",
    },
    ServerKind {
        name_part: "prometheus",
        ports: &[9090],
        path: "",
    },
];

/// The Services to try if the user may not list them, as namespace, name and port.
const USUAL_SERVICES: [(&str, &str, i32); 4] = [
    ("monitoring", "prometheus-operated", 9090),
    ("monitoring", "prometheus-server", 80),
    ("prometheus", "prometheus-server", 80),
    ("cattle-monitoring-system", "prometheus-operated", 9090),
];

/// A Service that may answer Prometheus's queries.
#[derive(Clone, Debug, PartialEq)]
pub struct PrometheusService {
    namespace: String,
    name: String,
    port: i32,
    path: &'static str,
}

impl PrometheusService {
    /// Returns the likely Services, the likeliest first.
    pub async fn candidates(client: &Client) -> Vec<Self> {
        let mut ranked = Vec::new();
        let services = Api::<Service>::all(client.clone());
        let listed = for_each_object(&services, ListParams::default(), |service| {
            ranked.extend(Self::rank(&service));
        });
        if listed.await.is_err() {
            return USUAL_SERVICES.map(Self::usual).into();
        }

        ranked.sort_by_key(|(rank, _)| *rank);
        let best = ranked.into_iter().take(MAX_CANDIDATES);
        best.map(|(_, service)| service).collect()
    }

    /// The path of its API behind the API server's proxy.
    pub(super) fn proxy_path(&self) -> String {
        let Self {
            namespace,
            name,
            port,
            path,
        } = self;
        format!("/api/v1/namespaces/{namespace}/services/{name}:{port}/proxy{path}")
    }

    fn usual((namespace, name, port): (&str, &str, i32)) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            port,
            path: "",
        }
    }

    /// Returns the Service with its rank, of which the least is the best, if it is of a known kind.
    fn rank(service: &Service) -> Option<((bool, usize), Self)> {
        let name = service.name_any();
        let namespace = service.namespace()?;
        let ports = service.spec.as_ref()?.ports.as_ref()?;

        let mut kinds = SERVER_KINDS.iter().enumerate();
        let (index, kind) = kinds.find(|(_, kind)| name.contains(kind.name_part))?;

        // Exporters and Alertmanager have `prometheus` in their names too, but other ports.
        let is_charts_server = |port: i32| port == 80 && name.ends_with("prometheus-server");
        let mut numbers = ports.iter().map(|port| port.port);
        let port = numbers.find(|port| kind.ports.contains(port) || is_charts_server(*port))?;

        let rank = (!USUAL_NAMESPACES.contains(&namespace.as_str()), index);
        Some((
            rank,
            Self {
                namespace,
                name,
                port,
                path: kind.path,
            },
        ))
    }
}

impl fmt::Display for PrometheusService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Service {}/{}", self.namespace, self.name)
    }
}
