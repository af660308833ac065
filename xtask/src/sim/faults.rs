//! Known faults, each as an edit of the decision code, that the simulator must catch.
//!
//! They are written by hand, since a mutation tool makes thousands of changes at a minute each, and
//! these are the ones that would harm a node.

/// One wrong behaviour of the agent.
pub(super) struct Fault {
    pub(super) name: &'static str,
    pub(super) edits: &'static [Edit],
}

/// A replacement of the one occurrence of `good` in a file of `decide`.
pub(super) struct Edit {
    pub(super) file: &'static str,
    pub(super) good: &'static str,
    pub(super) bad: &'static str,
}

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "A burst outlasts CPU pressure",
        edits: &[Edit {
            file: "pods/burst.rs",
            good: "if self.shortage.is_some() || observe ||",
            bad: "if observe ||",
        }],
    },
    Fault {
        name: "A burst does not yield to a lower limit",
        edits: &[Edit {
            file: "pods/burst.rs",
            good: "pod.cpu_limit_is_shrinking || self.yielding_until.contains_key(&pod.cgroup_uid)",
            bad: "false",
        }],
    },
    Fault {
        name: "Cache is reclaimed at any rate",
        edits: &[Edit {
            file: "pods/cache.rs",
            good: ".min(MAX_REQUEST_SECONDS)",
            bad: ".max(9.0)",
        }],
    },
    Fault {
        name: "A pod that sleeps is taken to starve",
        edits: &[Edit {
            file: "pods/waits.rs",
            good: "self.used + self.waiting >= minimum",
            bad: "true",
        }],
    },
    Fault {
        name: "Huge pages are taken for kubelet's threshold",
        edits: &[Edit {
            file: "pressure/memory/headroom.rs",
            good: "limit - self.node.huge_pages",
            bad: "limit",
        }],
    },
    Fault {
        name: "A warm-up is taken for a leak",
        edits: &[Edit {
            file: "pressure/memory/forecast.rs",
            good: "before < memory.request",
            bad: "false",
        }],
    },
    Fault {
        name: "Spill-over to another NUMA node is taken for pressure",
        edits: &[Edit {
            file: "input/numa.rs",
            good: "all_are_short || traps",
            bad: "node.is_short() || traps",
        }],
    },
    Fault {
        name: "A cut races a bind",
        edits: &[
            Edit {
                file: "size/allocatable.rs",
                good: "} else if cut.is_waiting() {",
                bad: "} else if false {",
            },
            Edit {
                file: "size/desired.rs",
                good: "was_tainted && node.taints.contains(&Taint::Load)",
                bad: "true",
            },
        ],
    },
    Fault {
        name: "A rise is made with no taint",
        edits: &[Edit {
            file: "size/allocatable.rs",
            good: "self.resize.write_is_in_flight(now)",
            bad: "false",
        }],
    },
    Fault {
        name: "A missing reading is taken as zero",
        edits: &[Edit {
            file: "input/usage.rs",
            good: "match (self.online_cpu, ",
            bad: "match (self.online_cpu.or(Some(Millicores(0))), ",
        }],
    },
    Fault {
        name: "Throttled best-effort CPU counts as load",
        edits: &[Edit {
            file: "input/usage.rs",
            good: "if best_effort_is_held_back {",
            bad: "if false {",
        }],
    },
    Fault {
        name: "The restart floor is left out",
        edits: &[
            Edit {
                file: "size/breakdown.rs",
                good: "(restart floor)\", floor)",
                bad: "(restart floor)\", 0.0 * floor)",
            },
            Edit {
                file: "size/desired.rs",
                good: "amplified.at_least(requests)",
                bad: "amplified.at_least(Resources::default())",
            },
        ],
    },
    Fault {
        name: "A restart forgets the cooldown",
        edits: &[Edit {
            file: "governor/evictions.rs",
            good: "in &finished {",
            bad: "in finished.iter().take(0) {",
        }],
    },
    Fault {
        name: "An observing agent strips another's taints",
        edits: &[Edit {
            file: "governor/review.rs",
            good: "if permissions.owns_all_taints {",
            bad: "if true {",
        }],
    },
    Fault {
        name: "A DaemonSet's pod may be evicted",
        edits: &[Edit {
            file: "pressure/exemption.rs",
            good: "if pod.daemon_set.is_some() {",
            bad: "if false {",
        }],
    },
    Fault {
        name: "A failed request counts toward the circuit breaker",
        edits: &[Edit {
            file: "pressure/eviction.rs",
            good: "self.unconfirmed.insert(cause, pod);",
            bad: "self.circuit_breaker.record_eviction(cause);",
        }],
    },
    Fault {
        name: "A steady pod goes for another's leak",
        edits: &[Edit {
            file: "pressure/victim.rs",
            good: "if spares_bystanders &&",
            bad: "if false &&",
        }],
    },
    Fault {
        name: "A pod with local data is evicted for CPU",
        edits: &[Edit {
            file: "pressure/exemption.rs",
            good: "pod.has_local_data && !cause.is_emergency()",
            bad: "false",
        }],
    },
    Fault {
        name: "A size stays when its policy observes",
        edits: &[Edit {
            file: "governor/effective_policy.rs",
            good: "lock_held_by_other || view",
            bad: "read_only || view",
        }],
    },
    Fault {
        name: "A figure is put down to a step that did not bind it",
        edits: &[Edit {
            file: "reason/derivation.rs",
            good: "self.deciding_step = self.steps.len();",
            bad: "self.deciding_step = 0;",
        }],
    },
];
