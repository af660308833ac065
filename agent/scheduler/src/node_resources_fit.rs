//! The `NodeResourcesFit` filter: a node's pods must together request no more than its allocatable.

use crate::{
    resource_list::{ResourceList, ResourceName},
    unschedulable::Unschedulable,
};

/// What a node offers to pods, and how much of that its pods have requested.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeResources {
    pub allocatable: ResourceList,
    pub requested: ResourceList,
}

impl NodeResources {
    /// Makes the resources of a node that has no pods.
    pub fn empty(allocatable: ResourceList) -> Self {
        Self {
            allocatable,
            requested: ResourceList::default(),
        }
    }

    /// Checks that the requests fit, and gives the first resource that is insufficient.
    pub fn filter<'a>(&self, requests: &'a ResourceList) -> Result<(), Unschedulable<'a>> {
        match self.insufficient(requests).next() {
            Some(resource) => Err(Unschedulable::Insufficient(resource)),
            None => Ok(()),
        }
    }

    /// Lists every resource that is insufficient, in the order of [`ResourceList::names`].
    pub fn insufficient<'a>(
        &self,
        requests: &'a ResourceList,
    ) -> impl Iterator<Item = ResourceName<'a>> {
        requests
            .names()
            .filter(move |resource| !self.fits(*resource, requests.get(*resource)))
    }

    fn fits(&self, resource: ResourceName, amount: u64) -> bool {
        // A request for none of an extended resource always fits. A node that is overcommitted on
        // CPU or memory takes no pod at all.
        if amount == 0 && matches!(resource, ResourceName::Extended(_)) {
            return true;
        }
        self.requested.get(resource).saturating_add(amount) <= self.allocatable.get(resource)
    }

    /// Counts how many more pods with these requests would fit.
    pub fn max_replicas(&self, requests: &ResourceList) -> u64 {
        if self.filter(requests).is_err() {
            return 0;
        }

        let mut replicas = u64::MAX;
        for resource in requests.names() {
            let allocatable = self.allocatable.get(resource);
            let free = allocatable.saturating_sub(self.requested.get(resource));
            // A resource that is not requested sets no limit.
            if let Some(limit) = free.checked_div(requests.get(resource)) {
                replicas = replicas.min(limit);
            }
        }
        replicas
    }

    /// The part of the allocatable that no pod has requested.
    pub fn free(&self) -> ResourceList {
        let mut free = self.allocatable.clone();
        free.subtract(&self.requested);
        free
    }
}
