//! What the agent may change on its Node, whatever the policy asks for.

/// The limits that the agent's mode, a release and other agents put on a review.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permissions {
    /// The agent only observes, apart from undoing what it did earlier.
    pub read_only: bool,
    /// Something else writes the Node's size too, so the agent must not even undo its own.
    pub size_is_contested: bool,
    /// Every taint with one of Plimsoll's keys is its own, as on a node that is being released.
    pub owns_all_taints: bool,
}
