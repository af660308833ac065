//! Joins a catalogue, overlays, reservations, amplification and workloads into one ranking.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    catalog::{Labels, Offering},
    demand::{Amounts, Demand},
    overlays::{self, Effect, Verdict},
    packing,
    reservation::{DEFAULT_MAX_PODS, Profile},
};
use crate::{
    model::{
        Bytes, PerResource, Ratio, Resources,
        names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE},
        quantity,
    },
    policy::{Amplification, Document, Overlay, Requirement},
};

const HOURS_A_MONTH: f64 = 730.0;
const GPU: &str = "nvidia.com/gpu";
const MAX_POOLED_OFFERINGS: usize = 200_000;
const MAX_OVERLAYS: usize = 1000;

/// What matters of Karpenter's `NodePool`.
#[derive(Default)]
pub struct Pool {
    labels: Labels,
    requirements: Vec<Requirement>,
}

impl Pool {
    pub const KIND: &str = "NodePool";

    pub fn read(document: &Document) -> Result<Self> {
        #[derive(Deserialize)]
        struct Parts {
            name: String,
            labels: Option<Labels>,
            requirements: Option<Vec<Requirement>>,
        }
        let (object, template) = (&document.value, &document.value["spec"]["template"]);
        let Parts { name, labels, requirements } = document.parse_part(serde_json::json!({
            "name": object["metadata"]["name"],
            "labels": template["metadata"]["labels"],
            "requirements": template["spec"]["requirements"],
        }))?;
        let labels = labels.into_iter().flatten().chain([(NODE_POOL.into(), name)]).collect();
        Ok(Self { labels, requirements: requirements.unwrap_or_default() })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Order {
    /// The workloads' monthly cost, or without workloads the price of a core
    #[default]
    Cost,
    /// The price of a schedulable core
    Core,
    /// The price of a schedulable GiB
    Gib,
}

pub struct Question {
    pub catalog: Vec<Offering>,
    /// With none, the whole catalogue is one pool.
    pub pools: Vec<Pool>,
    pub overlays: Vec<Overlay>,
    pub profile: Profile,
    pub amplification: Option<Amplification>,
    pub demands: Vec<Demand>,
    pub order: Order,
}

#[derive(Serialize)]
pub struct Plan {
    /// Best first.
    pub offerings: Vec<Ranked>,
    pub overlays: Vec<Verdict>,
    pub ratio: PerResource<Ratio>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ranked {
    pub instance_type: String,
    pub capacity_type: String,
    pub zone: Option<String>,
    pub node_pool: Option<String>,
    pub list_price: f64,
    pub price: f64,
    pub priced_by: Option<String>,
    /// The extended resources.
    pub capacity: BTreeMap<String, String>,
    pub allocatable: Resources,
    /// The allocatable once it is amplified.
    pub schedulable: Resources,
    pub max_pods: u64,
    pub price_per_core: Option<f64>,
    #[serde(rename = "pricePerGiB")]
    pub price_per_gib: Option<f64>,
    /// Absent without workloads.
    pub hosting: Option<Hosting>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Hosting {
    Fits { real: Fleet, amplified: Fleet },
    Cannot { reason: String },
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    pub nodes: u64,
    pub monthly_cost: f64,
}

impl Question {
    pub fn answer(&self) -> Result<Plan> {
        let anonymous = [Pool::default()];
        let pools = if self.pools.is_empty() { &anonymous[..] } else { &self.pools };
        ensure!(
            pools.len() * self.catalog.len() <= MAX_POOLED_OFFERINGS
                && self.overlays.len() <= MAX_OVERLAYS,
            "the limits are {MAX_POOLED_OFFERINGS} offerings in all pools and {MAX_OVERLAYS} overlays; plan fewer at a time"
        );
        let (mut offerings, mut pool_of) = (Vec::new(), Vec::new());
        for (pool, offering) in
            pools.iter().flat_map(|pool| self.catalog.iter().map(move |each| (pool, each)))
        {
            let labels = pool.labels.clone().into_iter().chain(offering.labels.clone()).collect();
            offerings.push(Offering { labels, ..*offering });
            pool_of.push(pool);
        }
        let known_keys: BTreeSet<_> =
            offerings.iter().flat_map(|each| each.labels.keys().map(String::as_str)).collect();
        let (verdicts, effects) = overlays::apply(&self.overlays, &offerings);

        // Overlays are judged on every type, also on those that the pool would never launch.
        let mut ranked = Vec::new();
        for ((offering, effect), pool) in offerings.iter().zip(&effects).zip(pool_of) {
            let allowed = |each: &Requirement| {
                !offering.labels.contains_key(each.key()) || each.matches(&offering.labels)
            };
            if pool.requirements.iter().all(allowed) {
                ranked.push(self.rank(offering, effect, &known_keys));
            }
        }
        ranked.sort_by(|a, b| {
            let (a, b) = (a.key(self.order), b.key(self.order));
            a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        let warnings = self.warnings(&known_keys);
        Ok(Plan { offerings: ranked, overlays: verdicts, ratio: self.ratio(), warnings })
    }

    /// A dynamic ratio is planned at what a node gets before it has any history.
    fn ratio(&self) -> PerResource<Ratio> {
        PerResource::from_fn(|each| {
            let ratio = self.amplification.as_ref().map_or(1.0, |rule| {
                rule.static_ratio[each].0 * rule.target_load[each].map_or(1.0, |target| target.0)
            });
            Ratio(ratio.max(1.0))
        })
    }

    fn rank(&self, offering: &Offering, effect: &Effect, known_keys: &BTreeSet<&str>) -> Ranked {
        let gpus = (offering.gpus > 0).then(|| (GPU.into(), offering.gpus.to_string()));
        let overlaid =
            effect.capacity.iter().filter_map(|(name, by)| by.capacity.get_key_value(*name));
        let overlaid = overlaid.map(|(name, amount)| (name.clone(), amount.clone()));
        let capacity: BTreeMap<String, String> = gpus.into_iter().chain(overlaid).collect();
        let counts =
            capacity.iter().map(|(name, it)| (name.clone(), quantity::count(it).unwrap_or(0)));
        let huge_pages = counts.clone().filter(|(name, _)| name.starts_with("hugepages-"));
        let huge_pages = huge_pages.map(|each| Bytes(each.1)).sum();

        let (breakdown, ratio, price) =
            (self.profile.breakdown(&offering.machine), self.ratio(), effect.price);
        let allocatable =
            breakdown.allocatable() - Resources { memory: huge_pages, ..Resources::default() };
        let schedulable = Resources::from_fn(|each| allocatable.get(each) * ratio[each].0);
        let [real, amplified] = [allocatable, schedulable].map(|size| -> Amounts {
            let standard =
                [("cpu", size.cpu.0), ("memory", size.memory.0), ("pods", breakdown.pods)];
            counts.clone().chain(standard.map(|(name, amount)| (name.into(), amount))).collect()
        });
        let hosting = (!self.demands.is_empty()).then(|| {
            let fleet = |nodes| Fleet { nodes, monthly_cost: nodes as f64 * price * HOURS_A_MONTH };
            match self.nodes(offering, known_keys, [&real, &amplified]) {
                Ok([real, amplified]) => {
                    Hosting::Fits { real: fleet(real), amplified: fleet(amplified) }
                }
                Err(reason) => Hosting::Cannot { reason },
            }
        });
        let price_per = |units: f64| (units > 0.0).then(|| price / units);
        Ranked {
            instance_type: offering.label(INSTANCE_TYPE).into(),
            capacity_type: offering.label(CAPACITY_TYPE).into(),
            zone: offering.labels.get(ZONE).cloned(),
            node_pool: offering.labels.get(NODE_POOL).cloned(),
            list_price: offering.list_price,
            price,
            priced_by: effect.priced_by.map(|overlay| overlay.name.clone()),
            allocatable,
            schedulable,
            max_pods: breakdown.pods,
            price_per_core: price_per(schedulable.cpu.cores()),
            price_per_gib: price_per(schedulable.memory.gib()),
            hosting,
            capacity,
        }
    }

    /// Each pod must fit the real node: amplification makes room for more pods, not for larger ones.
    fn nodes(
        &self,
        offering: &Offering,
        known_keys: &BTreeSet<&str>,
        sizes: [&Amounts; 2],
    ) -> Result<[u64; 2], String> {
        let selects = |demand: &&Demand| demand.selects(&offering.labels, known_keys);
        let (daemons, pods): (Vec<_>, Vec<_>) =
            self.demands.iter().partition(|demand| demand.replicas.is_none());
        if let Some(pod) = pods.iter().find(|pod| !selects(pod)) {
            return Err(format!("{} selects other nodes", pod.name));
        }
        let [real, amplified] =
            sizes.map(|size| packing::beside(size, daemons.iter().copied().filter(selects)));
        let rooms = [real?, amplified?];
        pods.iter().try_for_each(|pod| packing::fits(pod, &rooms[0]))?;
        let real = packing::nodes_for(&pods, &rooms[0]);
        let amplified = (rooms[0] != rooms[1]).then(|| packing::nodes_for(&pods, &rooms[1]));
        Ok([real, amplified.unwrap_or(real).min(real)])
    }

    fn warnings(&self, known_keys: &BTreeSet<&str>) -> Vec<String> {
        let mut warnings = Vec::new();
        for Overlay { name, requirements, not_acted_on, .. } in &self.overlays {
            let keys = requirements.iter().map(Requirement::key);
            for key in keys.filter(|key| !known_keys.contains(key)) {
                warnings.push(format!("overlay {name} selects by {key}, which no offering has; give it with --label or a NodePool"));
            }
            let ignored = |path| format!("overlay {name}: not acted on: {path}");
            warnings.extend(not_acted_on.iter().map(ignored));
        }
        if self.catalog.iter().any(|offering| offering.machine.max_pods.is_none()) {
            warnings.push(format!("types without max_pods count as taking {DEFAULT_MAX_PODS} pods; add the column, or give --max-pods"));
        }
        if self.amplification.is_some() {
            warnings.push(
                "Karpenter's nodes are not amplified by default; for them, annotate the policy plimsoll.dev/amplify-autoscaled=true".into(),
            );
        }
        warnings
    }
}

impl Ranked {
    /// Lesser is better.
    fn key(&self, order: Order) -> (f64, f64) {
        let [core, gib] =
            [self.price_per_core, self.price_per_gib].map(|price| price.unwrap_or(f64::INFINITY));
        match (order, &self.hosting) {
            (_, Some(Hosting::Cannot { .. })) => (f64::INFINITY, core),
            (Order::Cost, Some(Hosting::Fits { amplified, .. })) => (amplified.monthly_cost, core),
            (Order::Gib, _) => (gib, core),
            _ => (core, gib),
        }
    }
}
