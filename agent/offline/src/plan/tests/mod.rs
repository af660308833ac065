//! Tests of planning, from a catalogue and manifests to a plan. This file holds their fixtures.

mod overlays;
mod reservation;
mod workloads;

use serde_json::{Value, json};

use super::{AutoscaledReplicas, Hosting, Plan, PlanInput, RankedOffering, catalog};
use crate::text::DataFile;
use plimsoll_core::model::names::INSTANCE_TYPE;
use plimsoll_policy::Document;

/// Five instance types with six offerings, since only the first is also sold as spot.
const CATALOG: &str = "name,arch,vcpu,memory_mib,max_pods,on_demand_usd_hr,spot_usd_hr
m5.large,amd64,2,8192,29,0.096,0.04
m5.xlarge,amd64,4,16384,58,0.192,
m6i.large,amd64,2,8192,29,0.096,
m6i.xlarge,amd64,4,16384,58,0.192,
m6g.large,arm64,2,8192,29,0.077,";

fn documents(objects: &[Value]) -> Vec<Document> {
    let to_document = |object: &Value| Document {
        origin: "test".into(),
        value: object.clone(),
    };
    objects.iter().map(to_document).collect()
}

fn plan_input(catalog: &str, objects: &[Value]) -> PlanInput {
    let catalog = catalog::read(DataFile::read("test", catalog.as_bytes()).unwrap()).unwrap();
    PlanInput::new(catalog, &documents(objects), AutoscaledReplicas::Current).unwrap()
}

fn plan_with(objects: &[Value]) -> Plan {
    plan_input(CATALOG, objects).plan().unwrap()
}

fn find_offering<'a>(
    plan: &'a Plan,
    instance_type: &str,
    capacity_type: &str,
) -> &'a RankedOffering {
    let is_wanted = |offering: &&RankedOffering| {
        offering.instance_type == instance_type && offering.capacity_type == capacity_type
    };
    plan.offerings.iter().find(is_wanted).unwrap()
}

fn on_demand<'a>(plan: &'a Plan, instance_type: &str) -> &'a RankedOffering {
    find_offering(plan, instance_type, "on-demand")
}

fn spot<'a>(plan: &'a Plan, instance_type: &str) -> &'a RankedOffering {
    find_offering(plan, instance_type, "spot")
}

/// The numbers of real and of amplified nodes that are needed, or why the type cannot host the
/// pods.
fn nodes_needed<'a>(plan: &'a Plan, instance_type: &str) -> Result<[u64; 2], &'a str> {
    match on_demand(plan, instance_type).hosting.as_ref().unwrap() {
        Hosting::Fits { real, amplified } => Ok([real.nodes, amplified.nodes]),
        Hosting::Cannot { reason } => Err(reason),
    }
}

fn label_in(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

fn m5_family() -> Value {
    label_in(INSTANCE_TYPE, &["m5.large", "m5.xlarge"])
}

fn overlay(name: &str, requirements: &[Value], mut spec: Value) -> Value {
    spec["requirements"] = requirements.into();
    json!({
        "apiVersion": "karpenter.sh/v1alpha1",
        "kind": "NodeOverlay",
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// An overlay that gives the m5 family a FUSE device and 100 MiB of huge pages.
fn m5_devices() -> Value {
    let capacity = json!({"smarter-devices/fuse": 1, "hugepages-2Mi": "100Mi"});
    overlay(
        "devices",
        &[m5_family()],
        json!({"weight": 10, "capacity": capacity}),
    )
}
