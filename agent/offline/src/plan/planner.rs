//! Makes a plan: a ranking of a catalogue's offerings by price, or by what the workloads would
//! cost.
//!
//! Each NodePool gets its own copy of the catalogue, with the pool's labels. Overlays then set
//! prices and extended resources. Every offering that its pool may launch is sized, and its pool's
//! pods are packed on nodes of that size.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{
    catalog::Offering,
    caveats::Caveats,
    existing_node::ExistingNode,
    known_labels::KnownLabels,
    node_pool::{self, NODE_POOL_KIND, NodePool},
    placement::{CandidateNode, Placement},
    promised_capacity::warn_of_missing_capacity,
    ranking::{FleetCost, Hosting, RankBy, RankedOffering},
    reservation::{DEFAULT_MAX_PODS, ReservationProfile},
    sizing::OfferingSizer,
    workloads::{self, AutoscaledReplicas, PodGroup},
};
use plimsoll_core::{
    model::{PerResource, Ratio, names::CAPACITY_TYPE},
    policy::Amplification,
};
use plimsoll_policy::{
    Document, NodeRequirement, Overlay,
    karpenter::{self, CapacityType, OverlayStatus},
};

const MAX_OFFERINGS_IN_ALL_POOLS: usize = 200_000;
const MAX_OVERLAYS: usize = 1000;
/// A node with fewer bytes than this for its pods could not even run its DaemonSets.
const MIN_ALLOCATABLE_MEMORY: u64 = 64 << 20;

/// All that a plan is made from. The public fields are options, which start at their defaults.
pub struct PlanInput {
    pub profile: ReservationProfile,
    pub amplification: Option<Amplification>,
    pub rank_by: RankBy,
    catalog: Vec<Offering>,
    pools: Vec<NodePool>,
    nodes: Vec<ExistingNode>,
    overlays: Vec<Overlay>,
    pod_groups: Vec<PodGroup>,
    /// The warnings that came from reading the objects.
    caveats: Caveats,
}

/// The result of `plimsoll plan types`.
#[derive(Serialize)]
pub struct Plan {
    /// The offerings that the pools may launch, the best first.
    pub offerings: Vec<RankedOffering>,
    pub overlays: Vec<OverlayStatus>,
    /// The amplification that the plan assumes.
    pub ratio: PerResource<Ratio>,
    pub warnings: Vec<String>,
}

impl PlanInput {
    /// Reads the pools, nodes, overlays and workloads among the documents.
    pub fn new(
        catalog: Vec<Offering>,
        documents: &[Document],
        autoscaled_replicas: AutoscaledReplicas,
    ) -> Result<Self> {
        let mut caveats = Caveats::default();
        let pools = NodePool::read_all(documents, &mut caveats)?;

        let mut nodes = Vec::new();
        for document in Document::of_kind(documents, "Node") {
            nodes.push(ExistingNode::from_api(&document.parse()?));
        }

        let pod_groups = workloads::read_pod_groups(documents, autoscaled_replicas, &mut caveats)?;
        Ok(Self {
            profile: ReservationProfile::Eks,
            amplification: None,
            rank_by: RankBy::default(),
            catalog,
            pools,
            nodes,
            overlays: Overlay::among(documents),
            pod_groups,
            caveats,
        })
    }

    /// Whether a plan takes anything from a document that is neither a policy nor an overlay.
    pub fn uses(document: &Document) -> bool {
        let kind = &document.value["kind"];
        kind == NODE_POOL_KIND
            || kind == "Node"
            || node_pool::is_node_class(document)
            || workloads::affects_pods(&document.value)
    }

    pub fn plan(&self) -> Result<Plan> {
        ensure!(
            self.pools.len() * self.catalog.len() <= MAX_OFFERINGS_IN_ALL_POOLS
                && self.overlays.len() <= MAX_OVERLAYS,
            "the limits are {MAX_OFFERINGS_IN_ALL_POOLS} offerings in all pools and \
             {MAX_OVERLAYS} overlays; plan fewer at a time"
        );
        let mut caveats = self.caveats.clone();
        let known_labels = self.known_labels();
        let ratio = self.amplification_ratio();

        // Overlays apply to every offering, even one that its pool would not launch.
        let offerings = self.offerings_of_all_pools();
        let all_labels = offerings.iter().map(|offering| &offering.labels);
        let applied = karpenter::apply_overlays(&self.overlays, all_labels);

        let requested = self.requested_extended_resources();
        let mut sizer = OfferingSizer::new(self.profile, ratio, &self.nodes, requested);
        let mut rows = Vec::new();
        let mut candidates = Vec::new();
        for (pool_index, pool) in self.pools.iter().enumerate() {
            let span = pool_index * self.catalog.len()..(pool_index + 1) * self.catalog.len();
            let pool_offerings = &offerings[span.clone()];
            let pool_effects = &applied.effects[span];

            for index in launchable_offerings(pool, pool_offerings, &known_labels, &mut caveats) {
                let offering = &pool_offerings[index];
                let sized = sizer.size(pool, offering, &pool_effects[index], &mut caveats);
                let allocatable = sized.row.allocatable;
                if allocatable.cpu.0 == 0 || allocatable.memory.0 < MIN_ALLOCATABLE_MEMORY {
                    let caveat =
                        "leaves pods no CPU or memory after its reservations, and is left out";
                    caveats.add(sized.row.instance_type, caveat);
                    continue;
                }
                rows.push(sized.row);
                candidates.push(CandidateNode {
                    pool_index,
                    labels: &offering.labels,
                    real_allocatable: sized.real_allocatable,
                    amplified_allocatable: sized.amplified_allocatable,
                });
            }
        }

        if !self.pod_groups.is_empty() {
            let mut placement = Placement::new(
                &self.pod_groups,
                &self.pools,
                &known_labels,
                &candidates,
                &mut caveats,
            );
            for (row, candidate) in rows.iter_mut().zip(&candidates) {
                row.hosting = Some(hosting_on(candidate, row.price, &mut placement));
            }
        }
        rows.sort_by(|left, right| self.rank_by.compare(left, right));

        let mut warnings = self.input_warnings(&known_labels);
        warnings.extend(caveats.into_lines());
        Ok(Plan {
            offerings: rows,
            overlays: applied.statuses,
            ratio,
            warnings,
        })
    }

    fn known_labels(&self) -> KnownLabels<'_> {
        let mut known_labels = KnownLabels::default();
        for offering in &self.catalog {
            known_labels.add(&offering.labels);
        }
        for pool in &self.pools {
            known_labels.add(&pool.labels);
        }
        known_labels
    }

    /// A dynamic ratio is planned at the value that a node gets before it has any history.
    fn amplification_ratio(&self) -> PerResource<Ratio> {
        PerResource::from_fn(|resource| {
            let Some(rule) = &self.amplification else {
                return Ratio::ONE;
            };
            let target_load = rule.target_load[resource].map_or(1.0, |share| share.0);
            Ratio((rule.static_ratio[resource].0 * target_load).max(1.0))
        })
    }

    /// Repeats the catalogue for each pool, and adds the pool's labels where an offering has none.
    fn offerings_of_all_pools(&self) -> Vec<Offering> {
        let mut offerings = Vec::new();
        for pool in &self.pools {
            for offering in &self.catalog {
                let mut labels = pool.labels.clone();
                labels.extend(offering.labels.clone());
                offerings.push(Offering {
                    labels,
                    ..*offering
                });
            }
        }
        offerings
    }

    fn requested_extended_resources(&self) -> BTreeSet<&str> {
        self.pod_groups
            .iter()
            .flat_map(|group| group.pod.requests.extended.keys())
            .map(String::as_str)
            .collect()
    }

    /// Lists the warnings about the overlays, the catalogue and the policy.
    fn input_warnings(&self, known_labels: &KnownLabels) -> Vec<String> {
        let mut warnings = Vec::new();

        for overlay in &self.overlays {
            let name = &overlay.name;
            for key in overlay.requirements.iter().map(NodeRequirement::key) {
                if !known_labels.contains(key) {
                    warnings.push(format!(
                        "overlay {name} selects by {key}, which no offering has; \
                         give it with --label or a NodePool"
                    ));
                }
            }
            for path in &overlay.not_acted_on {
                warnings.push(format!("overlay {name}: not acted on: {path}"));
            }
        }

        let pool_lacks_limit = self.pools.iter().any(|pool| !pool.kubelet.sets_pod_limit());
        let type_lacks_limit = self
            .catalog
            .iter()
            .any(|offering| offering.machine.max_pods.is_none());
        if pool_lacks_limit && type_lacks_limit {
            warnings.push(format!(
                "types without max_pods count as taking {DEFAULT_MAX_PODS} pods; \
                 add the column, or give --max-pods"
            ));
        }

        if self.amplification.is_some() {
            warnings.push(
                "Karpenter's nodes are not amplified by default; \
                 for them, annotate the policy plimsoll.dev/amplify-autoscaled=true"
                    .into(),
            );
        }

        warnings.extend(warn_of_missing_capacity(&self.overlays, &self.nodes));
        warnings
    }
}

/// Gives the indexes of the pool's offerings that meet all of its requirements.
fn launchable_offerings(
    pool: &NodePool,
    offerings: &[Offering],
    known_labels: &KnownLabels,
    caveats: &mut Caveats,
) -> Vec<usize> {
    let mut remaining: Vec<_> = (0..offerings.len()).collect();

    for requirement in &pool.requirements {
        let description = requirement.describe();
        let evaluate =
            |index: usize| known_labels.pool_allows(requirement, &offerings[index].labels);

        if remaining
            .first()
            .is_some_and(|first| evaluate(*first).is_none())
        {
            let message = format!(
                "{description} cannot be judged by the catalogue, and is taken to allow every type"
            );
            caveats.add(pool.describe(), message);
        }

        let count_before = remaining.len();
        remaining.retain(|index| evaluate(*index).unwrap_or(true));
        if remaining.is_empty() {
            let hint = hint_for_empty_pool(requirement, offerings);
            let message =
                format!("has no type, since {description} removed the last {count_before}{hint}");
            caveats.add(pool.describe(), message);
            break;
        }
    }
    remaining
}

fn hint_for_empty_pool(requirement: &NodeRequirement, offerings: &[Offering]) -> &'static str {
    let is_spot =
        |offering: &Offering| offering.label(CAPACITY_TYPE) == CapacityType::Spot.as_str();
    if requirement.key() == CAPACITY_TYPE && !offerings.iter().any(is_spot) {
        "; the catalogue has no spot_usd_hr"
    } else {
        ""
    }
}

fn hosting_on(candidate: &CandidateNode, hourly_price: f64, placement: &mut Placement) -> Hosting {
    match placement.count_nodes(candidate) {
        Ok(nodes) => Hosting::Fits {
            real: FleetCost::new(nodes.real, hourly_price),
            amplified: FleetCost::new(nodes.amplified, hourly_price),
        },
        Err(obstacle) => Hosting::Cannot {
            reason: obstacle.to_string(),
        },
    }
}
