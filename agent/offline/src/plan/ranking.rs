//! One offering's line in a plan.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::Serialize;

use super::{
    catalog::Offering, demand::Amounts, overlays::Effect, pools::Pool, remarks::Remarks,
    reservation::Profile, size::RealNode,
};
use plimsoll_core::model::{
    Bytes, PerResource, Ratio, Resources,
    names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE},
    quantity,
};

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

/// By resource name, as quantities.
type Extended = BTreeMap<String, String>;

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
    pub capacity: Arc<Extended>,
    pub allocatable: Resources,
    /// The real Node that its size is taken from. Without one it is an estimate.
    pub sized_by: Option<String>,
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

impl Ranked {
    /// Lesser is better.
    pub fn key(&self, order: Order) -> (f64, f64) {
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

/// Works out what each offering holds, and what that costs.
pub struct Sizer<'a> {
    profile: Profile,
    ratio: PerResource<Ratio>,
    /// The resources that pods ask for.
    wanted: BTreeSet<&'a String>,
    /// The smallest real node of each type, and of each type in each pool.
    real: BTreeMap<(&'a str, Option<&'a str>), &'a RealNode>,
    /// By what they are made from. Each may be long, and most are alike.
    extended: HashMap<(*const (), String), (Arc<Extended>, Bytes)>,
}

impl<'a> Sizer<'a> {
    pub fn new(
        (profile, ratio): (Profile, PerResource<Ratio>),
        nodes: &'a [RealNode],
        wanted: BTreeSet<&'a String>,
    ) -> Self {
        let mut nodes: Vec<_> = nodes
            .iter()
            .filter_map(|it| Some((it.size?.allocatable.memory, it)))
            .collect();
        nodes.sort_by_key(|it| std::cmp::Reverse(it.0));
        let keyed = nodes.into_iter().filter_map(|(_, node)| {
            let name = node
                .labels
                .get(INSTANCE_TYPE)
                .or(node.labels.get("beta.kubernetes.io/instance-type"))?;
            Some(
                [None, node.labels.get(NODE_POOL).map(String::as_str)]
                    .map(|pool| ((name.as_str(), pool), node)),
            )
        });
        Self {
            profile,
            ratio,
            wanted,
            real: keyed.flatten().collect(),
            extended: HashMap::new(),
        }
    }

    /// With what it has of the wanted resources, as it is and once amplified.
    pub fn rank(
        &mut self,
        pool: &Pool,
        offering: &Offering,
        effect: &Effect,
        remarks: &mut Remarks,
    ) -> (Ranked, [Amounts; 2]) {
        let (name, gpus) = (offering.label(INSTANCE_TYPE), offering.gpus);
        let in_pool = self
            .real
            .get(&(name, Some(&pool.name)))
            .map(|it| (*it, true));
        let real = in_pool.or_else(|| Some((*self.real.get(&(name, None))?, false)));
        let (node, is_wanted) = (real.map(|it| it.0), |name: &str| {
            self.wanted.iter().any(|it| *it == name)
        });
        if gpus.count > 0 && gpus.maker.is_none() && node.is_none() && is_wanted(gpus.resource()) {
            remarks.add(name, "its GPUs are taken to be NVIDIA's; if they are AMD's, add the column gpu_manufacturer");
        }
        let seen = node.map(|it| it.extended.clone()).unwrap_or_default();
        let has_own = seen.keys().any(|it| it.ends_with("/gpu"));
        let listed = (gpus.count > 0 && !has_own).then(|| (gpus.resource().into(), gpus.count));
        let own: Amounts = listed.into_iter().chain(seen).collect();
        let (capacity, huge_pages) = self
            .extended
            .entry((Arc::as_ptr(&effect.capacity).cast(), format!("{own:?}")))
            .or_insert_with(|| {
                let overlaid = effect
                    .capacity
                    .iter()
                    .map(|(name, (amount, _))| (name.to_string(), amount.to_string()));
                let all: Extended = own
                    .into_iter()
                    .map(|(name, count)| (name, count.to_string()))
                    .chain(overlaid)
                    .collect();
                let huge_pages = all
                    .iter()
                    .filter(|it| it.0.starts_with("hugepages-"))
                    .flat_map(|it| quantity::memory(it.1))
                    .sum();
                (all.into(), huge_pages)
            });

        let (profile, ratio, price) = (self.profile, self.ratio, effect.price);
        let (size, pods) = pool.kubelet.size(profile, &offering.machine, real);
        let allocatable = size
            - Resources {
                memory: *huge_pages,
                ..Resources::default()
            };
        let schedulable = Resources::from_fn(|each| allocatable.get(each) * ratio[each].0);
        let sizes = [allocatable, schedulable].map(|size| -> Amounts {
            let counts = self
                .wanted
                .iter()
                .filter_map(|it| Some((it.to_string(), quantity::count(capacity.get(*it)?).ok()?)));
            let standard = [
                ("cpu", size.cpu.0),
                ("memory", size.memory.0),
                ("pods", pods),
            ];
            counts
                .chain(standard.map(|(name, amount)| (name.into(), amount)))
                .collect()
        });
        let price_per = |units: f64| (units > 0.0).then(|| price / units);
        let ranked = Ranked {
            instance_type: name.into(),
            capacity_type: offering.label(CAPACITY_TYPE).into(),
            zone: offering.labels.get(ZONE).cloned(),
            node_pool: offering.labels.get(NODE_POOL).cloned(),
            list_price: offering.list_price,
            price,
            priced_by: effect.priced_by.map(|overlay| overlay.name.clone()),
            capacity: capacity.clone(),
            allocatable,
            sized_by: node.map(|it| it.name.clone()),
            schedulable,
            max_pods: pods,
            price_per_core: price_per(schedulable.cpu.cores()),
            price_per_gib: price_per(schedulable.memory.gib()),
            hosting: None,
        };
        (ranked, sizes)
    }
}
