//! How many nodes of one size some pods need.

use super::demand::{Amounts, Demand};

/// What is left of `node` beside one pod of each DaemonSet, or what one of them lacks.
pub fn beside<'a>(
    node: &Amounts,
    daemons: impl Iterator<Item = &'a Demand>,
) -> Result<Amounts, String> {
    let mut room = node.clone();
    for daemon in daemons {
        fits(daemon, &room)?;
        for (name, amount) in &daemon.requests {
            room.entry(name.clone()).and_modify(|left| *left -= amount);
        }
    }
    Ok(room)
}

pub fn fits(pod: &Demand, room: &Amounts) -> Result<(), String> {
    match pod
        .requests
        .iter()
        .find(|(name, amount)| **amount > room.get(*name).copied().unwrap_or(0))
    {
        Some((name, _)) => Err(format!("too little {name} for {}", pod.name)),
        None => Ok(()),
    }
}

/// First fit, largest first. Each pod must fit `room` alone.
pub fn nodes_for(pods: &[&Demand], room: &Amounts) -> u64 {
    let size = |pod: &Demand| {
        room.keys().map(|name| pod.requests.get(name).copied().unwrap_or(0)).collect()
    };
    let mut groups: Vec<(Vec<u64>, u64)> =
        pods.iter().map(|pod| (size(pod), pod.replicas.unwrap_or(0))).collect();
    let share = |size: &[u64]| {
        size.iter()
            .zip(room.values())
            .map(|(amount, all)| *amount as f64 / (*all).max(1) as f64)
            .fold(0.0, f64::max)
    };
    groups.sort_by(|a, b| share(&b.0).total_cmp(&share(&a.0)));

    let mut nodes = 0;
    loop {
        // Fill one node, then as many more as can be filled in just the same way.
        let (mut left, mut taken) = (Vec::from_iter(room.values().copied()), Vec::new());
        for (index, (size, waiting)) in groups.iter().enumerate() {
            if size.iter().zip(&left).all(|(amount, left)| amount <= left) {
                let count = size
                    .iter()
                    .zip(&left)
                    .filter_map(|(amount, left)| left.checked_div(*amount))
                    .fold(*waiting, u64::min);
                left.iter_mut().zip(size).for_each(|(left, amount)| *left -= count * amount);
                taken.push((index, count));
            }
        }
        let Some(alike) =
            taken.iter().filter_map(|(index, count)| groups[*index].1.checked_div(*count)).min()
        else {
            return nodes;
        };
        taken.into_iter().for_each(|(index, count)| groups[index].1 -= alike * count);
        groups.retain(|group| group.1 > 0);
        nodes += alike;
    }
}
