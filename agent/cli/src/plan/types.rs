//! The `plimsoll plan types` command, which ranks a price list's instance types by what they cost
//! for each core and GiB that pods can really use.
//!
//! An offering is Karpenter's term for one instance type in one zone, on demand or spot.

use std::path::PathBuf;

use anyhow::Result;
use kube::Client;
use plimsoll_cluster::{self as cluster, Access, PolicyWatch};
use plimsoll_core::model::{PerResource, names};
use plimsoll_offline::{
    plan::{
        AutoscaledReplicas, NODE_POOL_KIND, PlanInput, RankBy, ReservationProfile,
        catalog::{self, Offering},
    },
    text::DataFile,
};
use plimsoll_policy::{Document, Overlay, PolicySettings, files};
use serde_json::Value;

use super::types_table::plan_lines;
use crate::{input, output::Output};

const MAX_PODS_WARNING: &str = "--max-pods is only for types that the catalogue gives no limit; \
    for all, give a node class with kubelet.maxPods";
const MEMORY_ESTIMATE_NOTE: &str = "Memory is an estimate, 7.5% under the nominal size before \
    reservations, unless a Node of the type is given.";

#[derive(clap::Args)]
pub(crate) struct TypesOptions {
    /// AWS's offer file, a comparison site's export, or CSV with the columns name, vcpu, memory_mib and on_demand_usd_hr
    #[arg(long, value_name = "CSV")]
    catalog: PathBuf,
    /// NodeOverlays, NodePools, node classes, Nodes, an OvercommitPolicy or NodeOvercommitConfig, and workloads, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also take those from the cluster, and check the overlays against its nodes
    #[arg(long)]
    cluster: bool,
    /// Whose reservations to apply
    #[arg(long, value_enum, default_value = "eks")]
    profile: ReservationProfile,
    /// The pod limit of types that the catalogue gives none
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_pods: Option<u64>,
    /// A label that every node has, for overlays to select by
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Plan for autoscaled workloads at their greatest size
    #[arg(long)]
    max_replicas: bool,
    /// What to rank by
    #[arg(long, value_enum, default_value_t)]
    by: RankBy,
    /// How many offerings to list as text; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: PolicySettings,
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it like team=web")?;
    Ok((key.into(), value.into()))
}

pub(super) async fn run(options: TypesOptions) -> Result<()> {
    let mut catalog = catalog::read(DataFile::open(&options.catalog)?)?;
    let overrides_max_pods = catalog_overrides_max_pods(&catalog, options.max_pods);
    apply_flags(&mut catalog, &options);

    let file_documents = files::read(&options.files)?;
    let file_policies = input::valid_policies(&file_documents, &options.settings)?;
    let mut amplification = input::amplification(&file_policies);

    let mut documents = Vec::new();
    if options.cluster {
        let client = options.access.connect().await?;
        documents = list_cluster_documents(&client).await?;

        let cluster_policies = PolicyWatch::read(&client, options.settings.clone()).await?;
        amplification = amplification.or(input::amplification(&cluster_policies));
    }
    // A file's object replaces the cluster's of the same name, so that a change can be tried.
    documents.extend(file_documents.iter().cloned());

    let replicas = if options.max_replicas {
        AutoscaledReplicas::Maximum
    } else {
        AutoscaledReplicas::Current
    };
    let mut plan_input = PlanInput::new(catalog, &documents, replicas)?;
    plan_input.profile = options.profile;
    plan_input.rank_by = options.by;
    plan_input.amplification = amplification.as_ref().map(|policy| policy.rule.clone());

    let mut plan = plan_input.plan()?;
    if overrides_max_pods {
        plan.warnings.push(MAX_PODS_WARNING.into());
    }
    plan.warnings
        .extend(unused_document_warnings(&file_documents));

    let mut lines = plan_lines(&plan, options.top);
    if let Some(policy) = amplification {
        let PerResource { cpu, memory } = plan.ratio;
        let source = policy.source;
        lines.push(format!(
            "Amplified by {source}: cpu {cpu}, memory {memory}."
        ));
    }
    lines.push(MEMORY_ESTIMATE_NOTE.into());
    for warning in &plan.warnings {
        lines.push(format!("warning: {warning}"));
    }
    options.output.print(&plan, &lines)?;

    // An invalid overlay fails the command only after the plan has shown its status.
    input::valid_overlays(&Overlay::among(&file_documents))
}

/// Returns whether some type has a pod limit of its own that differs from `--max-pods`.
fn catalog_overrides_max_pods(catalog: &[Offering], flag: Option<u64>) -> bool {
    let Some(flag) = flag else {
        return false;
    };
    catalog
        .iter()
        .filter_map(|offering| offering.machine.max_pods)
        .any(|own_limit| own_limit != flag)
}

/// Gives every offering the labels and the default pod limit from the command line.
fn apply_flags(catalog: &mut [Offering], options: &TypesOptions) {
    let os = if options.profile == ReservationProfile::AksLegacyWindows {
        "windows"
    } else {
        "linux"
    };

    for offering in catalog {
        offering.labels.insert(names::OS.into(), os.into());
        offering.labels.extend(options.labels.clone());
        offering.machine.max_pods = offering.machine.max_pods.or(options.max_pods);
    }
}

/// Lists the cluster's objects of every kind that a plan uses.
async fn list_cluster_documents(client: &Client) -> Result<Vec<Document>> {
    let mut documents = Vec::new();

    let node_classes = [
        cluster::api_resource(["karpenter.k8s.aws", "v1", "EC2NodeClass"]),
        cluster::api_resource(["karpenter.azure.com", "v1beta1", "AKSNodeClass"]),
    ];
    for resource in node_classes {
        // The user may lack the right to list these. The plan then warns that a pool's class is missing.
        if let Ok(listed) = cluster::list_documents(client, &resource, "").await {
            documents.extend(listed);
        }
    }

    let required = [
        Overlay::api_resource(),
        cluster::api_resource(["karpenter.sh", "v1", NODE_POOL_KIND]),
        cluster::api_resource(["", "v1", "Node"]),
        cluster::api_resource(["", "v1", "Pod"]),
    ];
    for resource in required {
        documents.extend(cluster::list_documents(client, &resource, "").await?);
    }
    Ok(documents)
}

/// Names each of the user's objects that is neither an input to the plan nor a policy.
fn unused_document_warnings(documents: &[Document]) -> Vec<String> {
    documents
        .iter()
        .filter(|document| !PlanInput::uses(document) && document.skip_reason().is_some())
        .map(describe_unused)
        .collect()
}

/// An operator's object may ask for resources, and leave the pod template to its operator.
fn describe_unused(document: &Document) -> String {
    let name = document.name();
    if has_requests(&document.value["spec"]) {
        format!(
            "{name}: requests CPU or memory but has no pod template, so its pods are not counted; \
             add its StatefulSet or its Pods from the cluster"
        )
    } else {
        format!("{name}: plays no part in a plan")
    }
}

/// Whether any field within `value` has requests or limits of CPU or memory.
fn has_requests(value: &Value) -> bool {
    let names_amount = |list: &Value| !list["cpu"].is_null() || !list["memory"].is_null();
    match value {
        Value::Array(items) => items.iter().any(has_requests),
        Value::Object(fields) => {
            names_amount(&value["requests"])
                || names_amount(&value["limits"])
                || fields.values().any(has_requests)
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => false,
    }
}
