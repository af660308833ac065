//! How many nodes of one size some pods need: first fit, largest first.

/// Pods that are alike.
pub struct Group<'a> {
    /// Its number, and those of the groups that it cannot share a node with, perhaps its own too.
    pub id: usize,
    pub clashes: &'a [usize],
    /// An amount for each resource, in the order of the room's.
    pub size: &'a [u64],
    pub count: u64,
}

/// The least size under each node of a binary tree over the groups, so that a search passes over
/// the groups that cannot fit.
struct Least {
    width: usize,
    leaves: usize,
    amounts: Vec<u64>,
}

impl Least {
    fn set(&mut self, group: usize, size: Option<&[u64]>) {
        let (mut node, width) = (self.leaves + group, self.width);
        (0..width).for_each(|each| {
            self.amounts[node * width + each] = size.map_or(u64::MAX, |it| it[each])
        });
        while node > 1 {
            node /= 2;
            for each in 0..width {
                let [left, right] =
                    [2 * node, 2 * node + 1].map(|child| self.amounts[child * width + each]);
                self.amounts[node * width + each] = left.min(right);
            }
        }
    }

    /// The first group from `from` on that fits, under a node that spans these groups.
    fn first(
        &self,
        left: &[u64],
        from: usize,
        node: usize,
        (start, end): (usize, usize),
    ) -> Option<usize> {
        let mut least = self.amounts[node * self.width..].iter().zip(left);
        if end <= from || least.any(|(amount, left)| amount > left || *amount == u64::MAX) {
            return None;
        } else if end - start == 1 {
            return Some(start);
        }
        let middle = start.midpoint(end);
        (self.first(left, from, 2 * node, (start, middle)))
            .or_else(|| self.first(left, from, 2 * node + 1, (middle, end)))
    }
}

/// Each pod must fit `room` alone.
pub fn nodes_for(mut groups: Vec<Group>, room: &[u64]) -> u64 {
    let share = |it: &Group| {
        let shares = it
            .size
            .iter()
            .zip(room)
            .map(|(amount, all)| *amount as f64 / (*all).max(1) as f64);
        std::cmp::Reverse(shares.fold(0.0, f64::max).to_bits())
    };
    groups.retain(|group| group.count > 0);
    groups.sort_by_cached_key(share);
    let (width, leaves) = (room.len(), groups.len().next_power_of_two());
    let mut least = Least {
        width,
        leaves,
        amounts: vec![u64::MAX; 2 * leaves * width],
    };
    groups
        .iter()
        .enumerate()
        .for_each(|(index, group)| least.set(index, Some(group.size)));
    // For each group, the last round in which it was put on the node.
    let mut present = vec![0; groups.iter().map(|it| it.id + 1).max().unwrap_or(0)];

    let mut nodes = 0u64;
    for round in 1u64.. {
        // Fill one node, then as many more as can be filled in just the same way.
        let (mut left, mut taken, mut from) = (room.to_vec(), Vec::new(), 0);
        while let Some(index) = least.first(&left, from, 1, (0, leaves)) {
            let Group {
                id,
                clashes,
                size,
                count,
            } = groups[index];
            from = index + 1;
            if clashes
                .iter()
                .any(|other| present.get(*other) == Some(&round))
            {
                continue;
            }
            let most = if clashes.contains(&id) { 1 } else { count };
            let count = size
                .iter()
                .zip(&left)
                .filter_map(|(amount, left)| left.checked_div(*amount))
                .fold(most, u64::min);
            left.iter_mut()
                .zip(size)
                .for_each(|(left, amount)| *left -= count * amount);
            present[id] = round;
            taken.push((index, count));
        }
        let Some(alike) = taken
            .iter()
            .map(|(index, count)| groups[*index].count / count)
            .min()
        else {
            break;
        };
        for (index, count) in taken {
            groups[index].count -= alike * count;
            if groups[index].count == 0 {
                least.set(index, None);
            }
        }
        nodes = nodes.saturating_add(alike);
    }
    nodes
}
