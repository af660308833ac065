//! The command-line flags that limit what policies may ask for, or stand in for a missing policy.

use plimsoll_core::model::{PerResource, Ratio};

/// The highest amplification ratios, unless flags set others. The CRD enforces these too.
pub(crate) const DEFAULT_CAPS: PerResource<u8> = PerResource { cpu: 3, memory: 2 };
const DEFAULT_KATALYST_NAMESPACE: &str = "katalyst-system";

// The flags of every command that reads policies. This is no doc comment, since clap would take
// one for the description of those commands.
#[derive(clap::Args, Clone, Debug, PartialEq)]
#[group(id = "policy-settings")]
pub struct PolicySettings {
    /// The highest CPU ratio that a policy may ask for
    #[arg(
        long,
        value_name = "RATIO",
        default_value_t = DEFAULT_CAPS.cpu.into(),
        value_parser = parse_cap
    )]
    pub max_cpu_ratio: f64,
    /// The highest memory ratio that a policy may ask for
    #[arg(
        long,
        value_name = "RATIO",
        default_value_t = DEFAULT_CAPS.memory.into(),
        value_parser = parse_cap
    )]
    pub max_memory_ratio: f64,
    /// The one namespace in which AdminQoSConfiguration and KatalystCustomConfig count
    #[arg(long, value_name = "NAMESPACE", default_value = DEFAULT_KATALYST_NAMESPACE)]
    pub katalyst_namespace: String,
    /// The CPU load that stops new pods, where no NodeSchedulingConfig matches [default: off]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub stop_line_cpu: Option<f64>,
    /// The memory load that stops new pods, where no NodeSchedulingConfig matches [default: off]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub stop_line_memory: Option<f64>,
}

impl PolicySettings {
    /// Returns the highest amplification ratio that a policy may ask for, for each resource.
    pub fn caps(&self) -> PerResource<Ratio> {
        PerResource {
            cpu: Ratio(self.max_cpu_ratio),
            memory: Ratio(self.max_memory_ratio),
        }
    }
}

impl Default for PolicySettings {
    fn default() -> Self {
        Self {
            max_cpu_ratio: DEFAULT_CAPS.cpu.into(),
            max_memory_ratio: DEFAULT_CAPS.memory.into(),
            katalyst_namespace: DEFAULT_KATALYST_NAMESPACE.into(),
            stop_line_cpu: None,
            stop_line_memory: None,
        }
    }
}

fn parse_cap(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(ratio) if ratio.is_finite() && ratio >= 1.0 => Ok(ratio),
        _ => Err("write a number of at least 1"),
    }
}

/// Parses the value of a flag that takes a percentage from 1 to 100.
pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(percent @ 1.0..=100.0) => Ok(percent),
        _ => Err("write a number from 1 to 100"),
    }
}
