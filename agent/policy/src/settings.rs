//! The install-time choices that bound every policy.

use plimsoll_core::model::{PerResource, Ratio};

/// The default caps, which the CRD enforces too.
pub(super) const CAPS: PerResource<u8> = PerResource { cpu: 3, memory: 2 };
const KATALYST_NAMESPACE: &str = "katalyst-system";

#[derive(clap::Args, Clone, Debug, PartialEq)]
#[group(id = "policy-settings")]
pub struct Settings {
    /// The highest CPU ratio that a policy may ask for
    #[arg(long, value_name = "RATIO", default_value_t = CAPS.cpu.into(), value_parser = cap)]
    pub max_cpu_ratio: f64,
    /// The highest memory ratio that a policy may ask for
    #[arg(long, value_name = "RATIO", default_value_t = CAPS.memory.into(), value_parser = cap)]
    pub max_memory_ratio: f64,
    /// The one namespace in which AdminQoSConfiguration and KatalystCustomConfig count
    #[arg(long, value_name = "NAMESPACE", default_value = KATALYST_NAMESPACE)]
    pub katalyst_namespace: String,
    /// The CPU stop line of nodes that no NodeSchedulingConfig matches [default: off]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub stop_line_cpu: Option<f64>,
    /// The memory stop line of nodes that no NodeSchedulingConfig matches [default: off]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub stop_line_memory: Option<f64>,
}

impl Settings {
    pub fn caps(&self) -> PerResource<Ratio> {
        PerResource {
            cpu: Ratio(self.max_cpu_ratio),
            memory: Ratio(self.max_memory_ratio),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_cpu_ratio: CAPS.cpu.into(),
            max_memory_ratio: CAPS.memory.into(),
            katalyst_namespace: KATALYST_NAMESPACE.into(),
            stop_line_cpu: None,
            stop_line_memory: None,
        }
    }
}

fn cap(text: &str) -> Result<f64, &'static str> {
    let ratio = text
        .parse()
        .ok()
        .filter(|ratio: &f64| ratio.is_finite() && *ratio >= 1.0);
    ratio.ok_or("write a number of at least 1")
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text
        .parse()
        .ok()
        .filter(|percent| (1.0..=100.0).contains(percent));
    percent.ok_or("write a number from 1 to 100")
}
