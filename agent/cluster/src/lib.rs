//! Everything that Plimsoll asks of the Kubernetes API server, and of Prometheus.
//!
//! The agent, the controller and the commands share this crate. It has three parts:
//!
//! - Watches, each of which keeps a [`ReflectorCache`], and single queries. Both are exported here.
//! - [`write`](mod@write), which carries out decisions: changes of a Node, evictions and Events.
//! - [`prometheus`], which fetches the pods' past use.

mod access;
mod agent_pages;
mod autoscaler;
mod components;
mod dynamic;
mod error;
mod failures;
#[cfg(test)]
mod mock_api;
mod nominated;
mod objects;
mod page_access;
mod pause;
mod pods;
mod policies;
mod pools;
pub mod prometheus;
mod proxy;
mod reflector;
mod selectors;
pub mod write;

pub use self::{
    access::{Access, connect, new_client},
    agent_pages::{
        NoAnswer, agent_page_path, get_agent_page, get_brief_status, get_page_with_token,
        get_pod_page,
    },
    autoscaler::{
        AUTOSCALER_NAMESPACE, AutoscalerWatch, autoscaler_patch, autoscaler_runs,
        autoscaler_status_exists, published_autoscaler, watch_autoscaler,
    },
    components::{
        AGENT_PORT, AGENT_SELECTOR, AgentsByNode, DEFAULT_NAMESPACE, controller_replicas,
        find_agent, has_agents, list_agents,
    },
    dynamic::{CRD_KIND, api_resource, dynamic_api, list_documents, to_document},
    error::{api_message, describe_error, has_status, status_code},
    failures::{ApiFailureLog, with_timeout},
    nominated::poll_nominated_requests,
    objects::{ApiObject, for_each_object, merge_patch, merge_patch_status},
    page_access::{PageTokens, ProtectedPage, TokenReviewer},
    pause::{apply_pause, read_pause, watch_pause},
    pods::{is_ready, is_unschedulable, list_cached_pods, read_snapshot},
    policies::{PolicyStatuses, PolicyWatch, watch_crd_field},
    pools::{parse_pools, pools_patch, watch_pools},
    proxy::restart_with_valid_no_proxy,
    reflector::{ReflectorCache, only_value, reflect, reflect_optional_kind, reflect_promptly},
    selectors::{UNBOUND, bound_to, name_selector, watch_by_name, watch_from_cache},
};
