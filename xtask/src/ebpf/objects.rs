//! The list of eBPF objects that are committed to the repository and embedded in the agent.

/// A committed object file, and the binary of the `ebpf/` package that it is built from.
pub(super) struct Object {
    pub binary: &'static str,
    /// The file's path, relative to the root of the checkout.
    pub path: &'static str,
}

pub(super) const OBJECTS: [Object; 2] = [
    // The agent loads this one when it starts.
    Object {
        binary: "plimsoll-ebpf",
        path: "agent/node/ebpf/plimsoll.bpf.o",
    },
    // This one is loaded only while `plimsoll why` traces a pod.
    Object {
        binary: "trace",
        path: "agent/node/ebpf/trace.bpf.o",
    },
];
