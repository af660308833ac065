//! `plimsoll plan types`

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    input,
    output::{Output, table},
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::{Access, PolicyWatch};
use plimsoll_core::{
    model::{PerResource, names},
    text::{abbreviate_list, pluralize},
};
use plimsoll_offline::{
    plan::{
        AutoscaledReplicas, Hosting, NODE_POOL_KIND, Plan, PlanInput, RankBy, RankedOffering,
        ReservationProfile,
        catalog::{self, Offering},
    },
    text::DataFile,
};
use plimsoll_policy::{Overlay, PolicySettings, files, karpenter::OverlayStatus};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// AWS's offer file, a comparison site's export, or CSV with the columns name, vcpu, memory_mib and on_demand_usd_hr
    #[arg(long, value_name = "CSV")]
    catalog: PathBuf,
    /// NodeOverlays, NodePools, node classes, Nodes, a NodeOvercommitConfig and workloads, or - for standard input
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
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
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

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it like team=web")?;
    Ok((key.into(), value.into()))
}

pub(super) async fn run(options: Options) -> Result<()> {
    let (catalog, ignored) = read_catalog(&options)?;
    let from_files = files::read(&options.files)?;
    let mut policy = input::amplification(&input::valid_policies(&from_files, &options.settings)?);
    let mut documents = Vec::new();
    if options.cluster {
        let client = options.access.connect().await?;
        let kinds = [
            ["karpenter.sh", "v1", NODE_POOL_KIND],
            ["", "v1", "Node"],
            ["", "v1", "Pod"],
        ];
        let classes = [
            ["karpenter.k8s.aws", "v1", "EC2NodeClass"],
            ["karpenter.azure.com", "v1beta1", "AKSNodeClass"],
        ];
        for kind in classes.map(cluster::api_resource) {
            // Without the right to read it, a pool says that its class is not given.
            documents.extend(
                cluster::list_documents(&client, &kind, "")
                    .await
                    .unwrap_or_default(),
            );
        }
        for kind in [Overlay::api_resource()]
            .into_iter()
            .chain(kinds.map(cluster::api_resource))
        {
            documents.extend(cluster::list_documents(&client, &kind, "").await?);
        }
        let installed = PolicyWatch::read(&client, options.settings.clone()).await?;
        policy = policy.or(input::amplification(&installed));
    }
    // A file's object replaces the cluster's of the same name, so that a change can be tried.
    documents.extend(from_files.iter().cloned());
    let replicas = if options.max_replicas {
        AutoscaledReplicas::Maximum
    } else {
        AutoscaledReplicas::Current
    };
    let mut plan_input = PlanInput::new(catalog, &documents, replicas)?;
    plan_input.profile = options.profile;
    plan_input.rank_by = options.by;
    plan_input.amplification = policy.as_ref().map(|policy| policy.rule.clone());
    let mut plan = plan_input.plan()?;
    plan.warnings.extend(ignored);
    let unused = from_files
        .iter()
        .filter(|each| !PlanInput::uses(each) && each.skip_reason().is_some());
    plan.warnings
        .extend(unused.map(|document| format!("{}: plays no part in a plan", document.name())));

    let mut lines = lines(&plan, options.top);
    let PerResource { cpu, memory } = plan.ratio;
    lines.extend(
        policy.map(|it| format!("Amplified by {}: cpu {cpu}, memory {memory}.", it.source)),
    );
    lines.push("Memory is an estimate, 7.5% under the nominal size before reservations, unless a Node of the type is given.".into());
    lines.extend(
        plan.warnings
            .iter()
            .map(|warning| format!("warning: {warning}")),
    );
    options.output.print(&plan, &lines)?;
    input::valid_overlays(&Overlay::among(&from_files))
}

/// With a warning if `--max-pods` does not reach every type.
fn read_catalog(options: &Options) -> Result<(Vec<Offering>, Option<String>)> {
    let mut catalog = catalog::read(DataFile::open(&options.catalog)?)?;
    let differs = |it: &Offering| {
        it.machine
            .max_pods
            .zip(options.max_pods)
            .is_some_and(|(own, given)| own != given)
    };
    let ignored = catalog.iter().any(differs).then(|| {
        "--max-pods is only for types that the catalogue gives no limit; for all, give a node class with kubelet.maxPods".into()
    });
    let os = if options.profile == ReservationProfile::AksLegacyWindows {
        "windows"
    } else {
        "linux"
    };
    for offering in &mut catalog {
        offering.labels.insert(names::OS.into(), os.into());
        offering.labels.extend(options.labels.clone());
        offering.machine.max_pods = offering.machine.max_pods.or(options.max_pods);
    }
    Ok((catalog, ignored))
}

fn lines(plan: &Plan, top: usize) -> Vec<String> {
    let shown = if top == 0 {
        plan.offerings.len()
    } else {
        top.min(plan.offerings.len())
    };
    let hosts = plan.offerings.iter().any(|each| each.hosting.is_some());
    let fleets = if hosts {
        "NODES MONTHLY NODES-AMPLIFIED MONTHLY-AMPLIFIED "
    } else {
        ""
    };
    let header = format!("TYPE OFFERING PRICE CORES GIB PER-CORE PER-GIB {fleets}NOTES");
    let mut lines = table(&header, plan.offerings[..shown].iter().map(row));
    if shown < plan.offerings.len() {
        lines.push(format!(
            "and {} more; --top 0 lists all",
            plan.offerings.len() - shown
        ));
    }
    lines.push(String::new());
    for OverlayStatus {
        name,
        ready,
        message,
        offerings,
        ..
    } in &plan.overlays
    {
        lines.push(match ready {
            true => {
                format!(
                    "Overlay {name} is ready, and matches {}.",
                    pluralize(*offerings, "offering")
                )
            }
            false => format!("Overlay {name} is not ready: {message}."),
        });
    }
    lines
}

fn row(ranked: &RankedOffering) -> Vec<String> {
    let price = |price: Option<f64>| price.map_or("-".into(), |price| format!("{price:.4}"));
    let offering = [
        Some(&ranked.capacity_type),
        ranked.zone.as_ref(),
        ranked.node_pool.as_ref(),
    ];
    let mut row = vec![
        ranked.instance_type.clone(),
        offering
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join("/"),
        price(Some(ranked.price)),
        format!("{:.2}", ranked.schedulable.cpu.cores()),
        format!("{:.1}", ranked.schedulable.memory.gib()),
        price(ranked.price_per_core),
        price(ranked.price_per_gib),
    ];
    let mut notes = Vec::new();
    match &ranked.hosting {
        Some(Hosting::Fits { real, amplified }) => {
            for fleet in [real, amplified] {
                row.extend([
                    fleet.nodes.to_string(),
                    format!("{:.2}", fleet.monthly_cost),
                ]);
            }
        }
        Some(Hosting::Cannot { reason }) => {
            row.extend(["-"; 4].map(String::from));
            notes.push(reason.clone());
        }
        None => {}
    }
    notes.extend(
        ranked
            .priced_by
            .as_ref()
            .map(|overlay| format!("priced by {overlay}")),
    );
    notes.extend(
        ranked
            .sized_by
            .as_ref()
            .map(|node| format!("sized by Node {node}")),
    );
    let capacity: Vec<_> = ranked
        .capacity
        .iter()
        .map(|(name, amount)| format!("{name}={amount}"))
        .collect();
    notes.extend((!capacity.is_empty()).then(|| abbreviate_list(&capacity, 5)));
    row.push(notes.join(", "));
    row
}
