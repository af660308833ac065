//! The modes in which a Governor can run.

/// How much a Governor may do, whatever the policies ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentMode {
    /// The agent does all that the policies ask for.
    Live,
    /// The agent throttles and taints, but only reports which pod it would evict.
    NoEvictions,
    /// The agent treats every policy as one that only observes.
    DryRun,
    /// The controller or `plimsoll release` stands in for a node's agent, with no policy and no
    /// readings.
    Agentless,
}
