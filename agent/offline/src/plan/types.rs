//! Joins a catalogue, overlays, reservations, amplification and workloads into one ranking.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{
    catalog::Offering,
    demand::{self, Demand},
    hosting::{Candidate, Hosts},
    overlays::{self, Verdict},
    pools::{self, Known, Pool},
    ranking::{Fleet, Hosting, Order, Ranked, Sizer},
    remarks::Remarks,
    reservation::{DEFAULT_MAX_PODS, Profile},
    size::RealNode,
};
use plimsoll_core::{
    model::{PerResource, Ratio, names::CAPACITY_TYPE},
    policy::Amplification,
};
use plimsoll_policy::{Document, Overlay, Requirement};

pub const HOURS_A_MONTH: f64 = 730.0;
const MAX_POOLED_OFFERINGS: usize = 200_000;
const MAX_OVERLAYS: usize = 1000;

pub struct Question {
    pub catalog: Vec<Offering>,
    pools: Vec<Pool>,
    nodes: Vec<RealNode>,
    pub overlays: Vec<Overlay>,
    pub profile: Profile,
    pub amplification: Option<Amplification>,
    demands: Vec<Demand>,
    pub order: Order,
    remarks: Remarks,
}

#[derive(Serialize)]
pub struct Plan {
    /// Best first.
    pub offerings: Vec<Ranked>,
    pub overlays: Vec<Verdict>,
    pub ratio: PerResource<Ratio>,
    pub warnings: Vec<String>,
}

impl Question {
    /// With `at_most`, autoscaled workloads have their greatest size.
    pub fn new(catalog: Vec<Offering>, documents: &[Document], at_most: bool) -> Result<Self> {
        let mut remarks = Remarks::default();
        let nodes = Document::of_kind(documents, "Node").map(|it| Ok(RealNode::of(&it.parse()?)));
        Ok(Self {
            catalog,
            pools: Pool::among(documents, &mut remarks)?,
            nodes: nodes.collect::<Result<_>>()?,
            overlays: Overlay::among(documents),
            profile: Profile::Eks,
            amplification: None,
            demands: demand::among(documents, at_most, &mut remarks)?,
            order: Order::default(),
            remarks,
        })
    }

    pub fn uses(document: &Document) -> bool {
        let is = |kind: &str| document.value["kind"] == kind;
        is(Pool::KIND)
            || is("Node")
            || pools::is_node_class(document)
            || demand::bears_on_pods(&document.value)
    }

    pub fn answer(&self) -> Result<Plan> {
        let (pools, mut remarks) = (&self.pools, self.remarks.clone());
        ensure!(
            pools.len() * self.catalog.len() <= MAX_POOLED_OFFERINGS
                && self.overlays.len() <= MAX_OVERLAYS,
            "the limits are {MAX_POOLED_OFFERINGS} offerings in all pools and {MAX_OVERLAYS} overlays; plan fewer at a time"
        );
        let in_pool = |pool: &Pool, offering: &Offering| {
            let mut labels = offering.labels.clone();
            for (key, value) in &pool.labels {
                labels.entry(key.clone()).or_insert(value.clone());
            }
            Offering {
                labels,
                ..*offering
            }
        };
        let offerings: Vec<_> = pools
            .iter()
            .flat_map(|pool| self.catalog.iter().map(move |it| in_pool(pool, it)))
            .collect();
        let keys = self
            .catalog
            .iter()
            .map(|it| &it.labels)
            .chain(pools.iter().map(|it| &it.labels));
        let mut known = Known(Default::default());
        keys.for_each(|labels| known.0.extend(labels.keys().map(String::as_str)));
        // Overlays are judged on every type, also on those that the pool would never launch.
        let (verdicts, effects) = overlays::apply(&self.overlays, &offerings);

        let (mut ranked, mut candidates, mut sizer) = (
            Vec::new(),
            Vec::new(),
            Sizer::new(
                (self.profile, self.ratio()),
                &self.nodes,
                Hosts::resources(&self.demands),
            ),
        );
        for (pool, of) in pools.iter().enumerate() {
            let all = pool * self.catalog.len()..(pool + 1) * self.catalog.len();
            for index in allowed(of, (&offerings, all.collect()), &known, &mut remarks) {
                let (it, sizes) = sizer.rank(of, &offerings[index], &effects[index], &mut remarks);
                candidates.push(Candidate {
                    pool,
                    labels: &offerings[index].labels,
                    sizes,
                });
                ranked.push(it);
            }
        }
        let hosts = Hosts::new((&self.demands, pools, &known), &candidates, &mut remarks);
        for (it, candidate) in ranked
            .iter_mut()
            .zip(&candidates)
            .filter(|_| !self.demands.is_empty())
        {
            let fleet = |nodes| Fleet {
                nodes,
                monthly_cost: nodes as f64 * it.price * HOURS_A_MONTH,
            };
            it.hosting = Some(match hosts.nodes(candidate) {
                Ok([real, amplified]) => Hosting::Fits {
                    real: fleet(real),
                    amplified: fleet(amplified),
                },
                Err(reason) => Hosting::Cannot { reason },
            });
        }
        ranked.sort_by(|a, b| {
            let (a, b) = (a.key(self.order), b.key(self.order));
            a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        let warnings = self
            .warnings(&known)
            .into_iter()
            .chain(remarks.lines())
            .collect();
        Ok(Plan {
            offerings: ranked,
            overlays: verdicts,
            ratio: self.ratio(),
            warnings,
        })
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

    fn warnings(&self, known: &Known) -> Vec<String> {
        let mut warnings = Vec::new();
        for Overlay {
            name,
            requirements,
            not_acted_on,
            ..
        } in &self.overlays
        {
            let keys = requirements.iter().map(Requirement::key);
            for key in keys.filter(|key| !known.has(key)) {
                warnings.push(format!("overlay {name} selects by {key}, which no offering has; give it with --label or a NodePool"));
            }
            let ignored = |path| format!("overlay {name}: not acted on: {path}");
            warnings.extend(not_acted_on.iter().map(ignored));
        }
        let is_open = self.pools.iter().any(|pool| !pool.kubelet.sets_pod_limit());
        if is_open
            && self
                .catalog
                .iter()
                .any(|offering| offering.machine.max_pods.is_none())
        {
            warnings.push(format!("types without max_pods count as taking {DEFAULT_MAX_PODS} pods; add the column, or give --max-pods"));
        }
        if self.amplification.is_some() {
            warnings.push(
                "Karpenter's nodes are not amplified by default; for them, annotate the policy plimsoll.dev/amplify-autoscaled=true".into(),
            );
        }
        warnings.extend(overlays::broken_promises(&self.overlays, &self.nodes));
        warnings
    }
}

/// Those of the pool's offerings that it may launch.
fn allowed(
    pool: &Pool,
    (all, mut left): (&[Offering], Vec<usize>),
    known: &Known,
    remarks: &mut Remarks,
) -> Vec<usize> {
    let subject = format!("NodePool {}", pool.name);
    for requirement in &pool.requirements {
        let (before, wanted) = (left.len(), requirement.describe());
        let verdict = |index: &usize| known.allows(requirement, &all[*index].labels);
        if left.first().is_some_and(|first| verdict(first).is_none()) {
            remarks.add(
                &subject,
                format!(
                    "{wanted} cannot be judged by the catalogue, and is taken to allow every type"
                ),
            );
        }
        left.retain(|index| verdict(index) != Some(false));
        if left.is_empty() {
            let has_spot = all.iter().any(|it| it.label(CAPACITY_TYPE) == "spot");
            let hint = if requirement.key() == CAPACITY_TYPE && !has_spot {
                "; the catalogue has no spot_usd_hr"
            } else {
                ""
            };
            remarks.add(
                &subject,
                format!("has no type, since {wanted} removed the last {before}{hint}"),
            );
            break;
        }
    }
    left
}
