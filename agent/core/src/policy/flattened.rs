//! The JSON form of a whole [`NodePolicy`] in the agent's `/status`.
//!
//! Clients find the resource rules under `policy`, with `balance` and `protection` beside it. A
//! field with `#[serde(flatten, with = "crate::policy::flattened")]` becomes those three keys.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Balance, NodePolicy, PodProtection, Sourced};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct PolicyKeys {
    balance: Option<Sourced<Balance>>,
    protection: Option<Sourced<PodProtection>>,
    policy: NodePolicy,
}

pub(crate) fn serialize<S: Serializer>(
    policy: &NodePolicy,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let keys = PolicyKeys {
        balance: policy.balance.clone(),
        protection: policy.protection.clone(),
        policy: policy.clone(),
    };
    keys.serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<NodePolicy, D::Error> {
    let keys = PolicyKeys::deserialize(deserializer)?;
    Ok(NodePolicy {
        balance: keys.balance,
        protection: keys.protection,
        ..keys.policy
    })
}
