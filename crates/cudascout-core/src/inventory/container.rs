//! What the NVIDIA Container Toolkit reads from an image when it starts a container.
//!
//! The grammar of constraints is that of `src/cli/dsl.c` in libnvidia-container. The variables are
//! those of `internal/config/image`, and the selection of the compatibility library is that of
//! `cmd/nvidia-cdi-hook/cudacompat`, in nvidia-container-toolkit 1.20.

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{Driver, DriverLibrary, Gpu};
use crate::{Version, tables::releases};

/// The names that the NVIDIA Container Toolkit accepts in `NVIDIA_DRIVER_CAPABILITIES`, besides `all`.
pub const DRIVER_CAPABILITIES: [&str; 7] =
    ["compat32", "compute", "display", "graphics", "ngx", "utility", "video"];

/// The settings of an image that decide whether it starts, and which libcuda it loads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ContainerSettings {
    /// Each must hold for each GPU. Empty if `NVIDIA_DISABLE_REQUIRE` is true.
    pub constraints: Vec<HostConstraint>,
    /// `NVIDIA_DRIVER_CAPABILITIES` excludes `compute`.
    pub excludes_compute: bool,
    /// The names in `NVIDIA_DRIVER_CAPABILITIES` that the container toolkit rejects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_capabilities: Vec<String>,
    /// The libcuda in `/usr/local/cuda/compat`, which the forward-compatibility hook may enable.
    pub compat_library: Option<DriverLibrary>,
    /// The image's own entry point enables `compat_library`, and only if it works, as in NGC images.
    pub is_compat_tested_at_start: bool,
    /// A libcuda on `LD_LIBRARY_PATH`, which precedes the host's.
    pub overriding_library: Option<DriverLibrary>,
    /// A libcuda in the system's directories, where the host's is mounted too.
    pub system_library: Option<DriverLibrary>,
}

/// The value of one `NVIDIA_REQUIRE_*` variable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostConstraint {
    pub variable: String,
    /// The constraint holds if all conditions of any alternative hold.
    pub alternatives: Vec<Vec<HostCondition>>,
}

/// One comparison in a [`HostConstraint`], such as `driver>=535`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostCondition {
    Cuda(Comparator, Version),
    Driver(Comparator, Version),
    /// The compute capability.
    Arch(Comparator, Version),
    Brand {
        is_equal: bool,
        brand: GpuBrand,
    },
    /// The container runtime fails if it reaches this condition.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Comparator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// The product brand that NVML reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuBrand {
    Geforce,
    GeforceRtx,
    Titan,
    TitanRtx,
    Quadro,
    QuadroRtx,
    NvidiaRtx,
    Nvidia,
    Tesla,
    Grid,
    Nvs,
    /// A brand that no GPU name implies, such as that of a virtual GPU.
    #[serde(other)]
    Other,
}

impl ContainerSettings {
    /// Reads the settings that are in the environment `variables` of an image.
    pub fn from_variables(variables: &BTreeMap<String, String>) -> Self {
        let get_variable = |name| variables.get(name).filter(|value| !value.is_empty());
        let is_constraint = |name: &str| {
            name.starts_with("NVIDIA_REQUIRE_") && !name.starts_with("NVIDIA_REQUIRE_JETPACK")
        };
        let mut constraints = Vec::from_iter(
            (variables.iter().filter(|(name, _)| is_constraint(name)))
                .map(|(name, value)| HostConstraint::parse(name, value)),
        );
        // The toolkit calls this a legacy image.
        if get_variable("NVIDIA_REQUIRE_CUDA").is_none()
            && let Some(cuda) = get_variable("CUDA_VERSION").and_then(|text| Version::leading(text))
        {
            let expression = format!("cuda>={}.{}", cuda.major(), cuda.minor());
            constraints.push(HostConstraint::parse("CUDA_VERSION", &expression));
        }
        // These are the true values of Go's `strconv.ParseBool`.
        let is_disabled = get_variable("NVIDIA_DISABLE_REQUIRE")
            .is_some_and(|value| matches!(&**value, "1" | "t" | "T" | "true" | "TRUE" | "True"));
        constraints.retain(|constraint| !is_disabled && !constraint.alternatives.is_empty());
        let capabilities: Vec<_> = get_variable("NVIDIA_DRIVER_CAPABILITIES")
            .map_or_default(|value| value.split(',').map(str::trim).collect());
        let has_all = capabilities.contains(&"all");
        let excludes_compute =
            !capabilities.is_empty() && !has_all && !capabilities.contains(&"compute");
        let unknown_capabilities = (capabilities.into_iter())
            .filter(|name| !has_all && !name.is_empty() && !DRIVER_CAPABILITIES.contains(name))
            .map(str::to_owned)
            .collect();
        Self { constraints, excludes_compute, unknown_capabilities, ..Self::default() }
    }

    /// Returns the libcuda of the image that a container loads instead of that of `host_driver`.
    pub fn find_active_library(
        &self,
        host_driver: &Driver,
        gpus: &[Gpu],
    ) -> Option<&DriverLibrary> {
        let is_enabled = |library: &&DriverLibrary| {
            let Some((version, host_version)) =
                library.version.as_ref().zip(host_driver.version.as_ref())
            else {
                return false;
            };
            let is_newer = match &library.kernel_branches[..] {
                [] => version.major() > host_version.major(),
                branches => {
                    branches.contains(&host_version.major())
                        && version.cmp_shared(host_version).is_gt()
                }
            };
            is_newer && !(self.is_compat_tested_at_start && gpus.iter().any(Gpu::is_consumer))
        };
        self.overriding_library.as_ref().or(self.compat_library.as_ref().filter(is_enabled))
    }

    /// Changes `driver`, that of a host with `gpus`, to what programs in the container use.
    pub fn apply_forward_compatibility(&self, driver: &mut Driver, gpus: &[Gpu]) {
        if let Some(library) = self.find_active_library(driver, gpus)
            && library.is_compat
            && let Some(version) = &library.version
        {
            driver.cuda = releases::get_max_cuda_for_driver(version);
            driver.library = Some(library.clone());
        }
    }

    /// Returns the CUDA release that the constraints require without forward compatibility.
    pub fn get_required_cuda(&self) -> Option<&Version> {
        let conditions = self.constraints.iter().flat_map(|constraint| &constraint.alternatives[0]);
        let versions = conditions.filter_map(|condition| match condition {
            HostCondition::Cuda(Comparator::GreaterOrEqual, version) => Some(version),
            _ => None,
        });
        versions.max()
    }
}

impl HostConstraint {
    /// Parses `expression`, in which a space means "or" and a comma means "and".
    fn parse(variable: &str, expression: &str) -> Self {
        let parse_alternative = |alternative: &str| {
            let conditions = alternative.split(',').filter(|condition| !condition.is_empty());
            conditions
                .map(|condition| HostCondition::parse(condition).unwrap_or(HostCondition::Invalid))
                .collect()
        };
        let alternatives = expression.split(' ').filter(|alternative| !alternative.is_empty());
        Self {
            variable: variable.to_owned(),
            alternatives: alternatives.map(parse_alternative).collect(),
        }
    }
}

impl HostCondition {
    fn parse(text: &str) -> Option<Self> {
        const OPERATOR_CHARACTERS: [char; 4] = ['<', '>', '=', '!'];
        let (property, rest) = text.split_at(text.find(OPERATOR_CHARACTERS)?);
        let value = rest.trim_start_matches(OPERATOR_CHARACTERS);
        let operator = &rest[..rest.len() - value.len()];
        let (comparator, _) = Comparator::ALL.into_iter().find(|(_, text)| *text == operator)?;
        let parse_version = || value.parse().ok();
        Some(match (&*property.to_ascii_lowercase(), comparator) {
            ("cuda", _) => Self::Cuda(comparator, parse_version()?),
            ("driver", _) => Self::Driver(comparator, parse_version()?),
            ("arch", _) => Self::Arch(comparator, parse_version()?),
            ("brand", Comparator::Equal | Comparator::NotEqual) if !value.is_empty() => {
                let brand = serde_json::from_value(value.to_ascii_lowercase().into()).ok()?;
                Self::Brand { is_equal: comparator == Comparator::Equal, brand }
            }
            _ => return None,
        })
    }
}

impl fmt::Display for HostCondition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_operator = |comparator: &Comparator| Comparator::ALL[*comparator as usize].1;
        let (property, comparator, version) = match self {
            Self::Cuda(comparator, version) => ("cuda", comparator, version),
            Self::Driver(comparator, version) => ("driver", comparator, version),
            Self::Arch(comparator, version) => ("arch", comparator, version),
            Self::Brand { is_equal, brand } => {
                let operator = if *is_equal { "=" } else { "!=" };
                return write!(formatter, "brand{operator}{}", format!("{brand:?}").to_lowercase());
            }
            Self::Invalid => return formatter.write_str("an invalid expression"),
        };
        write!(formatter, "{property}{}{version}", format_operator(comparator))
    }
}

impl Comparator {
    const ALL: [(Self, &str); 6] = [
        (Self::Equal, "="),
        (Self::NotEqual, "!="),
        (Self::Less, "<"),
        (Self::LessOrEqual, "<="),
        (Self::Greater, ">"),
        (Self::GreaterOrEqual, ">="),
    ];

    /// Whether the comparison holds for two values whose order is `ordering`.
    pub fn accepts_ordering(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }
}

impl GpuBrand {
    /// Lists the brands that `gpu` may report, which depends on the driver. Returns `None` if only
    /// its compute capability is known.
    pub fn list_for_gpu(gpu: &Gpu) -> Option<&'static [Self]> {
        Some(match gpu.name.trim_prefix("NVIDIA ").split(' ').next()? {
            word if word.starts_with("sm_") => return None,
            "GeForce" | "CMP" => &[Self::Geforce, Self::GeforceRtx],
            "TITAN" => &[Self::Titan, Self::TitanRtx],
            "Quadro" => &[Self::Quadro, Self::QuadroRtx],
            "RTX" | "T400" | "T500" | "T550" | "T600" | "T1000" | "T1200" => {
                &[Self::NvidiaRtx, Self::Nvidia, Self::QuadroRtx]
            }
            "GRID" => &[Self::Grid],
            "NVS" => &[Self::Nvs],
            _ => &[Self::Tesla, Self::Nvidia],
        })
    }
}
