//! An instance type's GPUs or other accelerators, and the extended resource that stands for them.

/// The accelerators of one instance type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gpus {
    pub count: u64,
    /// The manufacturer, if the catalogue or the type's name shows it. Otherwise NVIDIA is assumed.
    pub manufacturer: Option<GpuManufacturer>,
}

impl Gpus {
    /// The name of the extended resource by which pods request these accelerators.
    pub(crate) fn resource_name(self) -> &'static str {
        match self.manufacturer {
            Some(GpuManufacturer::Nvidia) | None => "nvidia.com/gpu",
            Some(GpuManufacturer::Amd) => "amd.com/gpu",
            Some(GpuManufacturer::Habana) => "habana.ai/gaudi",
            Some(GpuManufacturer::Aws) => "aws.amazon.com/neuron",
        }
    }

    /// The value of the `gpu-manufacturer` label, or `None` if the node gets no GPU labels, as with
    /// AWS's own accelerators.
    pub(super) fn manufacturer_label(self) -> Option<&'static str> {
        if self.count == 0 {
            return None;
        }
        match self.manufacturer {
            Some(GpuManufacturer::Nvidia) | None => Some("nvidia"),
            Some(GpuManufacturer::Amd) => Some("amd"),
            Some(GpuManufacturer::Habana) => Some("habana"),
            Some(GpuManufacturer::Aws) => None,
        }
    }
}

/// The maker of an accelerator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GpuManufacturer {
    Nvidia,
    Amd,
    Habana,
    Aws,
}

impl GpuManufacturer {
    /// Infers the manufacturer from the catalogue's words for the GPU, and from the type's name.
    pub(super) fn infer(gpu_model: &str, instance_type: &str) -> Option<Self> {
        let model = gpu_model.to_lowercase();
        let name = instance_type.to_lowercase();
        let model_has = |words: &[&str]| words.iter().any(|word| model.contains(word));
        let name_starts =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));

        if model_has(&["nvidia", "tesla"]) {
            return Some(Self::Nvidia);
        }
        if model_has(&["amd", "radeon", "instinct"]) || is_amd_type(&name) {
            return Some(Self::Amd);
        }
        if model_has(&["habana", "gaudi"]) || name_starts(&["dl1."]) {
            return Some(Self::Habana);
        }
        if model_has(&["inferentia", "trainium"]) || name_starts(&["inf", "trn"]) {
            return Some(Self::Aws);
        }

        // The providers' remaining GPU families have NVIDIA's.
        let is_azure_or_google_gpu = name_starts(&["standard_n", "a2-", "a3-", "a4", "g2-", "g4-"]);
        let is_aws_gpu = name_starts(&["g", "p"]) && name.contains('.');
        if is_azure_or_google_gpu || is_aws_gpu {
            return Some(Self::Nvidia);
        }
        None
    }
}

/// Whether an AWS or Azure instance type, in lower case, is known to have AMD's GPUs.
fn is_amd_type(name: &str) -> bool {
    name.starts_with("g4ad.")
        || ["mi300", "v620", "v710"]
            .iter()
            .any(|model| name.contains(model))
        || (name.starts_with("standard_nv") && name.ends_with("as_v4"))
}
