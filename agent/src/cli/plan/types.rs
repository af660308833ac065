//! `plimsoll plan types`

use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;

use crate::{
    cli::{
        input,
        output::{Output, table},
    },
    cluster::{self, Access, Policies},
    model::{PerResource, names},
    plan::{
        catalog::{self, Offering},
        demand,
        overlays::{RealNode, Verdict, broken_promises},
        reservation::Profile,
        types::{Hosting, Order, Plan, Pool, Question, Ranked},
    },
    policy::{Document, Overlay, Settings, files},
    text::{CsvFile, counted},
};

#[derive(clap::Args)]
pub struct Options {
    /// CSV with the columns name, vcpu, memory_mib and on_demand_usd_hr, and perhaps spot_usd_hr
    #[arg(long, value_name = "CSV")]
    catalog: PathBuf,
    /// NodeOverlays, NodePools, a NodeOvercommitConfig and workloads, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also take those from the cluster, and check the overlays against its nodes
    #[arg(long)]
    cluster: bool,
    /// Whose reservations to apply
    #[arg(long, value_enum, default_value = "eks")]
    profile: Profile,
    /// The pod limit of types that the catalogue gives none
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_pods: Option<u64>,
    /// A label that every node has, for overlays to select by
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// What to rank by
    #[arg(long, value_enum, default_value_t)]
    by: Order,
    /// How many offerings to list as text; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: Settings,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it like team=web")?;
    Ok((key.into(), value.into()))
}

pub async fn run(options: Options) -> Result<()> {
    let catalog = read_catalog(&options)?;
    let from_files = files::read(&options.files)?;
    let mut policy = input::amplification(&input::valid_policies(&from_files, &options.settings)?);
    let mut documents = Vec::new();
    if options.cluster {
        let client = options.access.connect().await?;
        let kinds = [["karpenter.sh", "v1", Pool::KIND], ["", "v1", "Node"], ["", "v1", "Pod"]];
        for kind in [Overlay::api_resource()].into_iter().chain(kinds.map(cluster::resource)) {
            documents.extend(cluster::documents(&client, &kind, "").await?);
        }
        let installed = Policies::read(&client, options.settings.clone()).await?;
        policy = policy.or(input::amplification(&installed));
    }
    // A file's object replaces the cluster's of the same name, so that a change can be tried.
    documents.extend(from_files.iter().cloned());
    let of_kind = |kind| Document::of_kind(&documents, kind);
    let question = Question {
        catalog,
        pools: of_kind(Pool::KIND).map(Pool::read).collect::<Result<_>>()?,
        overlays: Overlay::among(&documents),
        profile: options.profile,
        amplification: policy.as_ref().map(|policy| policy.rule.clone()),
        demands: demand::among(&documents)?,
        order: options.by,
    };
    let mut plan = question.answer()?;
    let nodes: Vec<_> = of_kind("Node").map(real_node).collect::<Result<_>>()?;
    plan.warnings.extend(broken_promises(&question.overlays, &nodes));
    let is_used = |each: &&Document| {
        demand::is_workload(&each.value)
            || [Pool::KIND, "Node"].iter().any(|kind| each.value["kind"] == *kind)
    };
    let unused = from_files.iter().filter(|each| !is_used(each) && each.passed_over().is_some());
    plan.warnings
        .extend(unused.map(|document| format!("{}: plays no part in a plan", document.name())));

    let mut lines = lines(&plan, options.top);
    let PerResource { cpu, memory } = plan.ratio;
    lines.extend(
        policy.map(|it| format!("Amplified by {}: cpu {cpu}, memory {memory}.", it.source)),
    );
    lines.push("Memory is an estimate, 7.5% under the nominal size before reservations.".into());
    lines.extend(plan.warnings.iter().map(|warning| format!("warning: {warning}")));
    options.output.print(&plan, &lines)?;
    input::valid_overlays(&Overlay::among(&from_files))
}

fn read_catalog(options: &Options) -> Result<Vec<Offering>> {
    let mut catalog = catalog::read(&CsvFile::open(&options.catalog)?)?;
    let os = if options.profile == Profile::AksLegacyWindows { "windows" } else { "linux" };
    for offering in &mut catalog {
        offering.labels.insert(names::OS.into(), os.into());
        offering.labels.extend(options.labels.clone());
        offering.machine.max_pods = offering.machine.max_pods.or(options.max_pods);
    }
    Ok(catalog)
}

fn real_node(document: &Document) -> Result<RealNode> {
    let node: api::Node = document.parse()?;
    let capacity = node.status.iter().flat_map(|status| status.capacity.iter().flatten());
    let capacity = capacity.map(|(name, amount)| (name.clone(), amount.0.clone())).collect();
    Ok(RealNode { name: node.name_any(), labels: node.labels().clone(), capacity })
}

fn lines(plan: &Plan, top: usize) -> Vec<String> {
    let shown = if top == 0 { plan.offerings.len() } else { top.min(plan.offerings.len()) };
    let hosts = plan.offerings.iter().any(|each| each.hosting.is_some());
    let fleets = if hosts { "NODES MONTHLY NODES-AMPLIFIED MONTHLY-AMPLIFIED " } else { "" };
    let header = format!("TYPE OFFERING PRICE CORES GIB PER-CORE PER-GIB {fleets}NOTES");
    let mut lines = table(&header, plan.offerings[..shown].iter().map(row));
    if shown < plan.offerings.len() {
        lines.push(format!("and {} more; --top 0 lists all", plan.offerings.len() - shown));
    }
    lines.push(String::new());
    for Verdict { name, ready, message, offerings, .. } in &plan.overlays {
        lines.push(match ready {
            true => {
                format!("Overlay {name} is ready, and matches {}.", counted(*offerings, "offering"))
            }
            false => format!("Overlay {name} is not ready: {message}."),
        });
    }
    lines
}

fn row(ranked: &Ranked) -> Vec<String> {
    let price = |price: Option<f64>| price.map_or("-".into(), |price| format!("{price:.4}"));
    let offering = [Some(&ranked.capacity_type), ranked.zone.as_ref(), ranked.node_pool.as_ref()];
    let mut row = vec![
        ranked.instance_type.clone(),
        offering.into_iter().flatten().cloned().collect::<Vec<_>>().join("/"),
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
                row.extend([fleet.nodes.to_string(), format!("{:.2}", fleet.monthly_cost)]);
            }
        }
        Some(Hosting::Cannot { reason }) => {
            row.extend(["-"; 4].map(String::from));
            notes.push(reason.clone());
        }
        None => {}
    }
    notes.extend(ranked.priced_by.as_ref().map(|overlay| format!("priced by {overlay}")));
    notes.extend(ranked.capacity.iter().map(|(name, amount)| format!("{name}={amount}")));
    row.push(notes.join(", "));
    row
}
