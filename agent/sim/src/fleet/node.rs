//! One node of the fleet: its Governor, and readings that are never lost.

use std::{sync::Arc, time::Duration};

use plimsoll_core::{
    decide::{
        Clock, EvictionOrder, EvictionOutcome, Governor, Grant, Input, Mode, NodeReading, Output,
        PodList, PodUsage, Rules, Usage, View, Want,
        input::{News, Runtimes},
    },
    model::{Bytes, Millicores, Node, NodeSize, PerResource, Pod, Resources, Share},
    policy::{Balance, NodePolicy, Source, Sourced, Watermarks},
};

pub(super) struct Member {
    pub governor: Governor,
    /// What the API server holds.
    pub node: Node,
    /// Each with its index among the fleet's pods.
    pub pods: Vec<(usize, Arc<Pod>)>,
    /// The node or its pods have changed since the Governor saw them.
    pub changed: bool,
    rules: Rules,
    runtime: Duration,
}

fn governed<T>(rule: T) -> Sourced<T> {
    Sourced {
        source: Source::Flag("fleet".into()),
        observe: false,
        rule,
    }
}

impl Member {
    pub(super) fn new(name: String, cores: u64, clock: Clock, balance: Option<Balance>) -> Self {
        let allocatable = Resources {
            cpu: Millicores(1000 * cores),
            memory: Bytes(1 << 40),
        };
        let real = NodeSize {
            capacity: allocatable,
            allocatable,
        };
        // They let every pod be evicted, and are too high to evict one themselves.
        let never = PerResource::from_fn(|_| Share(f64::MAX));
        let watermarks = Some(governed(Watermarks {
            high: never,
            low: never,
        }));
        let policy = NodePolicy {
            watermarks,
            balance: balance.map(governed),
            ..NodePolicy::default()
        };
        Self {
            governor: Governor::new(Mode::Live, clock, Default::default(), Default::default()),
            node: Node {
                name,
                real,
                status: real,
                ..Node::default()
            },
            pods: Vec::new(),
            changed: true,
            rules: Rules {
                policy,

                ..Rules::default()
            },
            runtime: Duration::ZERO,
        }
    }

    pub(super) fn requested(&self) -> Millicores {
        self.pods.iter().map(|each| each.1.requests.cpu).sum()
    }

    pub(super) fn load(&self, used: &[Millicores]) -> Millicores {
        self.pods.iter().map(|each| used[each.0]).sum()
    }

    /// One turn, after `elapsed` of each pod's `used`. Gives the eviction that it orders.
    pub(super) fn turn(
        &mut self,
        (clock, elapsed): (Clock, Duration),
        used: &[Millicores],
        mut reserve: impl FnMut(&str, &EvictionOrder) -> Grant,
    ) -> Option<EvictionOrder> {
        self.runtime += elapsed.mul_f64(self.load(used).cores());
        if std::mem::take(&mut self.changed) {
            let pods = PodList::Watched(self.pods.iter().map(|each| each.1.clone()).collect());
            let (node, rules) = (self.node.clone(), self.rules.clone());
            let view = View {
                node,
                pods,
                rules,
                budgeted: true,
                ..View::default()
            };
            self.governor.handle(clock, Input::View(view.into()));
        }
        self.governor.handle(clock, Input::Wake);
        let (mut evicted, none) = (None, Some(Bytes(0)));
        while let Some(output) = self.governor.poll() {
            let answer = match output {
                Output::Read(Want::Cpu { .. }) => {
                    let (at, online, best_effort) = (clock.now, self.runtime, Duration::ZERO);
                    let runtimes = Some(Runtimes {
                        at,
                        online,
                        best_effort,
                    });
                    Input::Cpu(
                        News {
                            runtimes,
                            ..News::default()
                        },
                        None,
                    )
                }
                Output::Read(Want::Node(_)) => {
                    let memory = Usage {
                        online_memory: none,
                        best_effort_memory: none,
                        ..Usage::default()
                    };
                    Input::Node(NodeReading {
                        memory,
                        ..NodeReading::default()
                    })
                }
                Output::Read(Want::Pods { pods, .. }) => {
                    let read = |((pod, marked), (index, _)): ((_, bool), &(usize, _))| PodUsage {
                        cpu: Some(used[*index]),
                        memory: none.filter(|_| marked),
                        ..PodUsage::unread(pod)
                    };
                    Input::Pods(pods.into_iter().zip(&self.pods).map(read).collect())
                }
                Output::Update(Some(it)) if it.intent.taints != self.node.taints => {
                    (self.node.taints, self.changed) = (it.intent.taints, true);
                    continue;
                }
                Output::Reserve(order) => Input::Reserved(reserve(&self.node.name, &order)),
                Output::Evict(order) => {
                    let cause = order.cause;
                    evicted = Some(order);
                    Input::Evicted(cause, EvictionOutcome::Evicted)
                }
                _ => continue,
            };
            self.governor.handle(clock, answer);
        }
        evicted
    }
}
