//! Works out what a node of each offering would offer to pods, and so its price per core and GiB.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    catalog::Offering, caveats::Caveats, existing_node::ExistingNode, kubelet::ReferenceNode,
    node_pool::NodePool, ranking::RankedOffering, reservation::ReservationProfile,
};
use plimsoll_core::model::{
    Bytes, PerResource, Ratio, Resources,
    names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE},
    quantity,
};
use plimsoll_policy::karpenter::{AddedCapacity, OverlayEffect};
use plimsoll_scheduler::{ExtendedResources, ResourceList};

const LEGACY_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";

/// An offering's row in the plan, and its allocatable as the scheduler would see it.
pub(super) struct SizedOffering {
    /// The row, which does not have its `hosting` yet.
    pub row: RankedOffering,
    pub real_allocatable: ResourceList,
    pub amplified_allocatable: ResourceList,
}

/// Sizes the offerings of one plan.
pub(super) struct OfferingSizer<'a> {
    profile: ReservationProfile,
    amplification: PerResource<Ratio>,
    /// The names of the extended resources that any pod requests.
    requested_resources: BTreeSet<&'a str>,
    reference_nodes: ReferenceNodes<'a>,
    /// The extended capacities that have been computed. One can be long, and most offerings have
    /// the same one.
    capacities: HashMap<CapacitySources, ExtendedCapacity>,
}

impl<'a> OfferingSizer<'a> {
    pub(super) fn new(
        profile: ReservationProfile,
        amplification: PerResource<Ratio>,
        nodes: &'a [ExistingNode],
        requested_resources: BTreeSet<&'a str>,
    ) -> Self {
        Self {
            profile,
            amplification,
            requested_resources,
            reference_nodes: ReferenceNodes::new(nodes),
            capacities: HashMap::new(),
        }
    }

    pub(super) fn size(
        &mut self,
        pool: &NodePool,
        offering: &Offering,
        effect: &OverlayEffect,
        caveats: &mut Caveats,
    ) -> SizedOffering {
        let instance_type = offering.label(INSTANCE_TYPE);
        let reference = self.reference_nodes.find(instance_type, &pool.name);
        let existing_node = reference.map(|reference| reference.node);
        if existing_node.is_none() {
            self.warn_of_guessed_gpus(offering, caveats);
        }

        let capacity = self.extended_capacity(own_resources(offering, existing_node), effect);
        let mut real = pool
            .kubelet
            .allocatable(self.profile, &offering.machine, reference);
        real.memory = real.memory - capacity.huge_pages;
        real.extended = self.requested_among(&capacity);

        let allocatable = real.cpu_and_memory();
        let schedulable = Resources::from_fn(|resource| {
            allocatable.get(resource) * self.amplification[resource].0
        });
        let mut amplified = real.clone();
        amplified.set_cpu_and_memory(schedulable);

        let price = effect.price(offering.list_price);
        let row = RankedOffering {
            instance_type: instance_type.into(),
            capacity_type: offering.label(CAPACITY_TYPE).into(),
            zone: offering.labels.get(ZONE).cloned(),
            node_pool: offering.labels.get(NODE_POOL).cloned(),
            list_price: offering.list_price,
            price,
            priced_by: effect.priced_by.map(|overlay| overlay.name.clone()),
            capacity: capacity.quantities,
            allocatable,
            sized_by: existing_node.map(|node| node.name.clone()),
            schedulable,
            max_pods: real.pods,
            price_per_core: unit_price(price, schedulable.cpu.cores()),
            price_per_gib: unit_price(price, schedulable.memory.gib()),
            hosting: None,
        };
        SizedOffering {
            row,
            real_allocatable: real,
            amplified_allocatable: amplified,
        }
    }

    fn warn_of_guessed_gpus(&self, offering: &Offering, caveats: &mut Caveats) {
        let gpus = offering.gpus;
        let is_guessed = gpus.count > 0 && gpus.manufacturer.is_none();
        if is_guessed && self.requested_resources.contains(gpus.resource_name()) {
            caveats.add(
                offering.label(INSTANCE_TYPE),
                "its GPUs are taken to be NVIDIA's; \
                 if they are AMD's, add the column gpu_manufacturer",
            );
        }
    }

    fn extended_capacity(
        &mut self,
        own_resources: ExtendedResources,
        effect: &OverlayEffect,
    ) -> ExtendedCapacity {
        let sources = CapacitySources {
            own_resources,
            added_capacity_address: Arc::as_ptr(&effect.capacity).addr(),
        };
        let capacity = self
            .capacities
            .entry(sources)
            .or_insert_with_key(|sources| {
                ExtendedCapacity::new(&sources.own_resources, &effect.capacity)
            });
        capacity.clone()
    }

    /// Picks the extended resources that any pod requests. The others cannot affect placement.
    fn requested_among(&self, capacity: &ExtendedCapacity) -> ExtendedResources {
        let mut resources = ExtendedResources::new();
        for &name in &self.requested_resources {
            if let Some(text) = capacity.quantities.get(name)
                && let Ok(count) = quantity::count(text)
            {
                resources.insert(name.to_owned(), count);
            }
        }
        resources
    }
}

/// Returns `None` if the offering has none of the resource.
fn unit_price(price: f64, units: f64) -> Option<f64> {
    (units > 0.0).then(|| price / units)
}

/// The extended resources that an offering has without overlays: those of an existing node of its
/// type, and the catalogue's GPUs unless that node shows GPUs itself.
fn own_resources(offering: &Offering, existing_node: Option<&ExistingNode>) -> ExtendedResources {
    let mut resources = existing_node
        .map(|node| node.extended.clone())
        .unwrap_or_default();

    let gpus = offering.gpus;
    let node_shows_gpus = resources.keys().any(|name| name.ends_with("/gpu"));
    if gpus.count > 0 && !node_shows_gpus {
        resources
            .entry(gpus.resource_name().into())
            .or_insert(gpus.count);
    }
    resources
}

/// All that an [`ExtendedCapacity`] is computed from.
#[derive(PartialEq, Eq, Hash)]
struct CapacitySources {
    own_resources: ExtendedResources,
    /// Offerings with the same overlays share one [`AddedCapacity`], so its address identifies it.
    added_capacity_address: usize,
}

/// The extended resources of an offering, with those that overlays add.
#[derive(Clone)]
struct ExtendedCapacity {
    /// The quantity of each resource, by name.
    quantities: Arc<BTreeMap<String, String>>,
    /// The memory in huge pages of any size, which ordinary requests cannot use.
    huge_pages: Bytes,
}

impl ExtendedCapacity {
    fn new(own_resources: &ExtendedResources, added: &AddedCapacity) -> Self {
        let mut quantities = BTreeMap::new();
        for (name, count) in own_resources {
            quantities.insert(name.clone(), count.to_string());
        }
        for (name, resource) in added {
            quantities.insert(name.to_string(), resource.quantity.to_owned());
        }

        let huge_pages = quantities
            .iter()
            .filter(|(name, _)| name.starts_with("hugepages-"))
            .filter_map(|(_, amount)| quantity::memory(amount).ok())
            .sum();
        Self {
            quantities: Arc::new(quantities),
            huge_pages,
        }
    }
}

/// The existing node with the least allocatable memory for each instance type.
#[derive(Default)]
struct ReferenceNodes<'a> {
    by_type: BTreeMap<&'a str, &'a ExistingNode>,
    by_pool_and_type: BTreeMap<&'a str, BTreeMap<&'a str, &'a ExistingNode>>,
}

impl<'a> ReferenceNodes<'a> {
    fn new(nodes: &'a [ExistingNode]) -> Self {
        // The smallest nodes come last, so that they replace the others.
        let mut largest_first: Vec<_> = nodes.iter().filter(|node| node.size.is_some()).collect();
        largest_first.sort_by_key(|node| Reverse(node.size.map(|size| size.allocatable.memory)));

        let mut references = Self::default();
        for node in largest_first {
            let labels = &node.labels;
            let Some(instance_type) = labels
                .get(INSTANCE_TYPE)
                .or(labels.get(LEGACY_INSTANCE_TYPE))
            else {
                continue;
            };

            references.by_type.insert(instance_type, node);
            if let Some(pool) = labels.get(NODE_POOL) {
                let of_pool = references.by_pool_and_type.entry(pool).or_default();
                of_pool.insert(instance_type, node);
            }
        }
        references
    }

    /// Finds a node of the instance type, and prefers one of the pool.
    fn find(&self, instance_type: &str, pool: &str) -> Option<ReferenceNode<'a>> {
        let of_type = *self.by_type.get(instance_type)?;
        let of_pool = self.by_pool_and_type.get(pool);
        let in_pool = of_pool.and_then(|nodes| nodes.get(instance_type).copied());

        Some(ReferenceNode {
            node: in_pool.unwrap_or(of_type),
            is_in_pool: in_pool.is_some(),
        })
    }
}
