//! Tests that the models follow the rules of the real autoscalers that matter for amplified nodes.

use std::time::Duration;

use plimsoll_core::model::{Bytes, Millicores, NodeSize, Resources, Taint, TaintKeys};
use plimsoll_scheduler::{PodInfo, api_taint};

use super::*;

const STEP: Duration = Duration::from_secs(5);
const ZONE: Zone = Zone(0);
const MACHINE: MachineType = MachineType {
    real: NodeSize {
        capacity: cores(10),
        allocatable: cores(10),
    },
    max_pods: 110,
    price: 1.0,
};

const fn cores(count: u64) -> Resources {
    Resources {
        cpu: Millicores(1000 * count),
        memory: Bytes(0),
    }
}

/// A pool of machines of ten cores, with pods of one core. Nothing boots, drains or schedules.
struct TestPool {
    cluster: Cluster,
    model: AutoscalerModel,
    now: Moment,
    pods: u32,
}

impl TestPool {
    fn new(model: AutoscalerModel) -> Self {
        Self {
            cluster: Cluster::new(Resources::default()),
            model,
            now: Moment::default(),
            pods: 0,
        }
    }

    fn under_karpenter() -> Self {
        let settings = KarpenterSettings {
            machine_types: vec![MACHINE],
            cpu_limit: cores(1000).cpu,
            consolidate_after: Duration::ZERO,
        };
        Self::new(AutoscalerModel::Karpenter(Karpenter::new(settings)))
    }

    fn under_cluster_autoscaler(utilization_threshold: f64) -> Self {
        let settings = ClusterAutoscalerSettings {
            utilization_threshold,
            ..ClusterAutoscalerSettings::new(MACHINE, vec![ZONE])
        };
        let model = ClusterAutoscaler::new(settings, 0);
        Self::new(AutoscalerModel::ClusterAutoscaler(model))
    }

    fn new_pod(&mut self) -> ModelPod {
        self.pods += 1;
        ModelPod {
            id: PodId(self.pods),
            workload: WorkloadId(0),
            info: PodInfo::unconstrained(cores(1)),
            zone: ZONE,
            created: self.now,
        }
    }

    /// Adds a Ready node with this many cores allocatable, and this many pods.
    fn add_node(&mut self, allocatable: u64, pods: usize) -> NodeId {
        let id = self.cluster.order(MACHINE, ZONE, self.now);
        self.cluster.update(id, |node| {
            node.phase = NodePhase::Ready;
            let size = &mut node.info.resources.allocatable;
            size.set_cpu_and_memory(cores(allocatable));
        });

        for _ in 0..pods {
            let pod = self.new_pod();
            self.cluster.bind(pod, id, self.now);
        }
        id
    }

    fn taint(&mut self, id: NodeId, taint: Taint, keys: TaintKeys) {
        self.cluster
            .update(id, |node| node.info.taints.push(api_taint(taint, keys)));
    }

    fn run_minutes(&mut self, minutes: u64) {
        let end = self.now + Duration::from_mins(minutes);
        while self.now < end {
            self.now = self.now + STEP;
            self.model.step(&mut self.cluster, self.now);
        }
    }

    /// Returns how many nodes are ordered for this many new pods.
    fn orders_for(&mut self, pods: usize) -> usize {
        self.run_minutes(2);
        for _ in 0..pods {
            let pod = self.new_pod();
            self.cluster.pending.push(pod);
        }
        self.run_minutes(1);

        let nodes = self.cluster.nodes();
        nodes
            .filter(|node| node.phase == NodePhase::Ordered)
            .count()
    }

    fn is_removing_a_node(&self) -> bool {
        self.cluster.nodes().any(|node| node.removal.is_some())
    }
}

#[test]
fn karpenter_plans_nodes_at_their_real_size_and_cluster_autoscaler_at_a_live_nodes() {
    for (mut pool, expected) in [
        (TestPool::under_karpenter(), 4),
        (TestPool::under_cluster_autoscaler(0.5), 2),
    ] {
        pool.add_node(20, 20);

        assert_eq!(pool.orders_for(40), expected);
    }
}

#[test]
fn cluster_autoscaler_copies_a_taint_to_new_nodes_unless_it_is_a_status_taint() {
    for (keys, expected) in [(TaintKeys::Usual, 0), (TaintKeys::Autoscaler, 1)] {
        let mut pool = TestPool::under_cluster_autoscaler(0.5);
        let node = pool.add_node(10, 6);
        pool.taint(node, Taint::Load, keys);

        assert_eq!(pool.orders_for(1), expected, "{keys:?}");
    }
}

#[test]
fn cluster_autoscaler_removes_only_a_node_that_has_been_under_its_threshold_for_ten_minutes() {
    for (threshold, removes) in [(0.5, false), (0.85, true)] {
        let mut pool = TestPool::under_cluster_autoscaler(threshold);
        for _ in 0..4 {
            pool.add_node(15, 9);
        }

        pool.run_minutes(9);
        assert!(!pool.is_removing_a_node());

        pool.run_minutes(2);
        assert_eq!(pool.is_removing_a_node(), removes, "{threshold}");
    }
}

#[test]
fn karpenter_consolidates_into_amplified_space_unless_even_a_soft_taint_hides_it() {
    for is_busy in [false, true] {
        let mut pool = TestPool::under_karpenter();
        for _ in 0..2 {
            let node = pool.add_node(20, 9);
            if is_busy {
                pool.taint(node, Taint::Busy, TaintKeys::Usual);
            }
        }

        pool.run_minutes(1);

        assert_eq!(pool.is_removing_a_node(), !is_busy);
    }
}

#[test]
fn karpenter_counts_its_limit_in_capacity() {
    let mut pool = TestPool::under_karpenter();
    let node = pool.add_node(10, 10);
    pool.cluster.update(node, |node| node.capacity = cores(980));

    assert_eq!(pool.orders_for(40), 2);
}
