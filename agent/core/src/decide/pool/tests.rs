//! Tests of a pool's ratio, its reserve and the pace of its rises.

use super::*;
use crate::model::{
    Autoscaler, Bytes, FailureDomain, Millicores, NodeSize, RatioLimit, Share, Survive,
};

const SLOT: SignedDuration = SignedDuration::from_mins(5);
const SLOTS_PER_HOUR: usize = 12;
const REAL: Resources = Resources {
    cpu: Millicores(10_000),
    memory: Bytes(40 << 30),
};

/// An autoscaled pool whose nodes are fully requested, and the controller's record of it.
struct TestPool {
    record: PoolRecord,
    now: Timestamp,
    rule: Amplification,
    nodes: Vec<Node>,
    /// The share of its CPU requests that each node's pods use.
    load_factors: Vec<f64>,
    agents_answer: bool,
    agents_have_history: bool,
    unschedulable: UnschedulablePods,
}

impl TestPool {
    /// The policy aims at 60% of the CPU, at a ratio of up to 3. It leaves memory real.
    fn new(node_count: usize, load_factor: f64) -> Self {
        let size = NodeSize {
            capacity: REAL,
            allocatable: REAL,
        };
        let node = |index: usize| Node {
            name: format!("node-{index}"),
            uid: format!("{index:08x}-0000-0000"),
            real: size,
            status: size,
            ..Node::default()
        };

        let mut rule = Amplification {
            autoscaler: Some(Autoscaler::Karpenter),
            ..Amplification::default()
        };
        rule.static_ratio.cpu = Ratio(3.0);
        rule.target_load.cpu = Some(Share(0.6));
        rule.min_load_factor.cpu = 0.1;

        Self {
            record: PoolRecord::default(),
            now: "2026-03-02T00:00:00Z".parse().unwrap(),
            rule,
            nodes: (0..node_count).map(node).collect(),
            load_factors: vec![load_factor; node_count],
            agents_answer: true,
            agents_have_history: false,
            unschedulable: UnschedulablePods::default(),
        }
    }

    /// A pool of ten nodes that has come to rest at a ratio of 2.
    fn settled() -> Self {
        let mut pool = Self::new(10, 0.3);
        pool.run_hours(30);
        assert_eq!(pool.cpu_ratio(), (2.0, RatioLimit::PeakLoad));
        pool
    }

    fn samples(&self) -> NodeSamples {
        let mut samples = NodeSamples::default();
        if !self.agents_answer {
            samples.unreachable_agents = self.nodes.len();
            return samples;
        }

        for (node, load_factor) in self.nodes.iter().zip(&self.load_factors) {
            let usage = Resources::from_fn(|resource| REAL.get(resource) * load_factor);
            let sample = NodeSample {
                requests: REAL,
                shared_requests: REAL,
                usage,
                predicted_peak: self.agents_have_history.then_some(usage),
                ..NodeSample::default()
            };
            samples.by_node.insert(node.name.clone(), sample);
        }
        samples
    }

    /// Runs one pass of the controller, five minutes after the last.
    fn run_slot(&mut self) {
        self.now += SLOT;
        let samples = self.samples();

        self.record.update(&PoolObservation {
            now: self.now,
            rule: &self.rule,
            nodes: &Vec::from_iter(&self.nodes),
            samples: Some(&samples),
            unschedulable: self.unschedulable,
        });
    }

    fn run_hours(&mut self, hours: usize) {
        for _ in 0..hours * SLOTS_PER_HOUR {
            self.run_slot();
        }
    }

    fn state(&self) -> &PoolState {
        self.record.state().unwrap()
    }

    fn cpu_ratio(&self) -> (f64, RatioLimit) {
        let ratio = self.state().ratio.cpu;
        (ratio.value.0, ratio.limit)
    }
}

#[test]
fn the_ratio_waits_for_a_day_of_history_and_then_rises_by_a_quarter_an_hour() {
    let mut pool = TestPool::new(10, 0.3);

    pool.run_hours(24);
    assert_eq!(pool.cpu_ratio(), (1.0, RatioLimit::ShortHistory));

    for expected in [1.25, 1.5, 1.75] {
        pool.run_hours(1);
        assert_eq!(pool.cpu_ratio(), (expected, RatioLimit::RecentRise));
    }
    pool.run_hours(10);
    assert_eq!(pool.cpu_ratio(), (2.0, RatioLimit::PeakLoad));
}

#[test]
fn agents_that_have_history_spare_the_pool_its_first_day() {
    let mut pool = TestPool::new(10, 0.3);
    pool.agents_have_history = true;

    pool.run_slot();

    assert_eq!(pool.cpu_ratio(), (1.25, RatioLimit::RecentRise));
}

#[test]
fn one_peak_cuts_the_ratio_at_once_and_holds_it_down_for_a_week() {
    let mut pool = TestPool::settled();

    pool.load_factors.fill(0.4);
    pool.run_slot();
    assert_eq!(pool.cpu_ratio(), (1.5, RatioLimit::PeakLoad));

    pool.load_factors.fill(0.3);
    pool.run_hours(7 * 24);
    assert_eq!(pool.cpu_ratio(), (1.5, RatioLimit::PeakLoad));

    pool.run_hours(24);
    assert_eq!(pool.cpu_ratio(), (2.0, RatioLimit::PeakLoad));
}

#[test]
fn no_rise_follows_a_cut_within_a_day() {
    let mut pool = TestPool::settled();
    pool.rule.target_load.cpu = Some(Share(0.45));
    pool.run_slot();

    pool.rule.target_load.cpu = Some(Share(0.6));
    pool.run_hours(23);
    assert_eq!(pool.cpu_ratio(), (1.5, RatioLimit::RecentCut));

    pool.run_hours(3);
    assert_eq!(pool.cpu_ratio(), (2.0, RatioLimit::PeakLoad));
}

#[test]
fn a_pool_at_rest_does_not_rise_by_one_step() {
    for (target, expected) in [(0.62, 2.0), (0.63, 2.1)] {
        let mut pool = TestPool::settled();

        pool.rule.target_load.cpu = Some(Share(target));
        pool.run_hours(3);

        assert_eq!(pool.cpu_ratio(), (expected, RatioLimit::PeakLoad));
    }
}

#[test]
fn a_fifth_of_the_nodes_can_hold_the_ratio_down_and_a_twentieth_cannot() {
    for (hot_nodes, expected) in [
        (4, (1.3, RatioLimit::BusiestNodes)),
        (1, (3.0, RatioLimit::MaxRatio)),
    ] {
        let mut pool = TestPool::new(20, 0.1);
        pool.rule.autoscaler = Some(Autoscaler::ClusterAutoscaler);
        pool.load_factors[..hot_nodes].fill(0.75);

        pool.run_hours(36);

        assert_eq!(pool.cpu_ratio(), expected, "{hot_nodes} hot nodes");
    }
}

#[test]
fn under_karpenter_the_busiest_nodes_hold_down_only_the_ratio_of_new_nodes() {
    let mut pool = TestPool::new(20, 0.1);
    pool.load_factors[..4].fill(0.75);

    pool.run_hours(36);

    assert_eq!(pool.cpu_ratio(), (2.6, RatioLimit::PeakLoad));
    assert_eq!(pool.state().new_node_ratios().cpu, Ratio(1.3));
}

#[test]
fn the_ratio_does_not_rise_while_the_agents_are_silent() {
    let mut pool = TestPool::new(10, 0.3);
    pool.run_hours(24);
    pool.run_slot();

    pool.agents_answer = false;
    pool.run_hours(5);

    assert_eq!(pool.cpu_ratio(), (1.25, RatioLimit::NoRecentSample));
    assert_eq!(pool.state().unreachable_agents, 10);
}

#[test]
fn the_ratio_outlives_the_nodes_and_the_controller() {
    let mut pool = TestPool::settled();

    pool.nodes.clear();
    pool.run_hours(48);
    let stored = serde_json::to_string(&pool.record).unwrap();
    pool.record = serde_json::from_str(&stored).unwrap();
    pool.run_slot();

    assert_eq!(pool.cpu_ratio(), (2.0, RatioLimit::PeakLoad));
}

#[test]
fn a_pool_that_has_lost_its_record_keeps_the_ratio_of_most_of_its_nodes() {
    let mut pool = TestPool::new(5, 0.3);
    for node in &mut pool.nodes[..4] {
        let mut size = node.real;
        size.allocatable.cpu = Millicores(17_500);
        node.amplified = Some(size);
    }

    pool.run_slot();

    assert_eq!(pool.cpu_ratio(), (1.75, RatioLimit::ShortHistory));
}

#[test]
fn a_week_of_5000_nodes_is_stored_in_under_4_kib() {
    let mut pool = TestPool::new(5000, 0.3);

    for _day in 0..9 {
        pool.run_slot();
        pool.now += SignedDuration::from_hours(24);
    }

    let stored = serde_json::to_string(&pool.record).unwrap();
    assert!(stored.len() < 4096, "{} bytes", stored.len());
}

#[test]
fn rises_wait_while_pods_are_pending_but_not_for_ever() {
    let mut pool = TestPool::settled();
    assert!(pool.state().allows_rises_at(pool.now));
    assert!(!pool.state().allows_rises_at(pool.now + SLOT * 2));

    pool.unschedulable.add(SignedDuration::from_secs(10));
    pool.run_hours(1);
    assert!(!pool.state().allows_rises_at(pool.now));

    pool.run_slot();
    assert!(pool.state().allows_rises_at(pool.now));
}

#[test]
fn an_evicted_pod_has_a_destination_only_while_the_autoscaler_can_add_nodes() {
    let mut pool = TestPool::settled();
    assert_eq!(pool.state().largest_free, None);

    pool.unschedulable.add(SignedDuration::from_mins(20));
    pool.run_slot();

    assert_eq!(pool.state().largest_free, Some(Resources::default()));
    assert!(pool.state().most_idle_cpu > Some(Millicores(0)));
}

#[test]
fn the_reserve_for_a_zone_lowers_the_ratio() {
    let mut pool = TestPool::new(10, 0.3);
    pool.rule.survive = Survive::Zone;
    for (index, node) in pool.nodes.iter_mut().enumerate() {
        let zone = (index % 2).to_string();
        node.labels.insert(names::ZONE.into(), zone);
    }

    pool.run_hours(30);

    // The target is 47% in place of 60%.
    assert_eq!(pool.cpu_ratio(), (1.55, RatioLimit::PeakLoad));

    // The zones are uneven for one slot. The reserve that this needs outlasts it by over a day.
    let moved = pool.nodes.pop().unwrap();
    pool.run_slot();
    pool.nodes.push(moved);
    pool.run_hours(36);
    assert_eq!(pool.cpu_ratio(), (1.4, RatioLimit::PeakLoad));

    pool.run_hours(12);
    assert_eq!(pool.cpu_ratio(), (1.55, RatioLimit::PeakLoad));
}

#[test]
fn the_reserve_is_for_the_largest_domain_that_the_pool_can_lose() {
    use FailureDomain::{Node, Zone};

    // Each letter is the zone of one node.
    for (survive, zones, expected) in [
        (Survive::Auto, "abc", Some((Zone, 63.0))),
        (Survive::Auto, "aabc", Some((Zone, 47.0))),
        (Survive::Auto, "aabb", Some((Node, 71.0))),
        (Survive::Auto, "ab", None),
        (Survive::Zone, "aabb", Some((Zone, 47.0))),
        (Survive::Zone, "aaaa", Some((Node, 71.0))),
        (Survive::Node, "abcabcabca", Some((Node, 85.0))),
        (Survive::Node, "a", None),
        (Survive::None, "abc", None),
    ] {
        let share = |index| ReserveShare {
            zone: zones.get(index..=index),
            weight: 1.0,
        };
        let nodes: Vec<_> = (0..zones.len()).map(share).collect();

        let reserve = reserve_for(survive, &nodes);

        let actual = reserve.map(|reserve| (reserve.domain, reserve.max_cpu_target));
        let expected = expected.map(|(domain, percent)| (domain, Share::from_percent(percent)));
        assert_eq!(actual, expected, "{survive:?} in {zones}");
    }
}

#[test]
fn the_turns_are_divided_anew_between_samples_only_once_many_nodes_have_gone() {
    let mut pool = TestPool::new(60, 0.3);
    pool.run_slot();
    let of_sixty_nodes = pool.record.state().unwrap().turns.clone();

    let mut turns_with = |node_count: usize| {
        let state = pool.record.update(&PoolObservation {
            now: pool.now,
            rule: &pool.rule,
            nodes: &Vec::from_iter(&pool.nodes[..node_count]),
            samples: None,
            unschedulable: pool.unschedulable,
        });
        state.turns.clone()
    };

    assert_eq!(turns_with(55), of_sixty_nodes);
    assert_ne!(turns_with(20), of_sixty_nodes);
}
