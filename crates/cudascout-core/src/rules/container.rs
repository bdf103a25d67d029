//! Checks that the NVIDIA Container Toolkit starts a container of an image, with a working libcuda.

use std::collections::BTreeSet;

use super::machine::{ERROR_803, ERROR_804};
use crate::{
    Certainty, Diagnostic, Fix, Version,
    diagnostic::Subject,
    inventory::{
        Comparator, ContainerSettings, DRIVER_CAPABILITIES, Driver, DriverLibrary, Gpu, GpuBrand,
        HostCondition, HostConstraint,
    },
    request::RuntimeTarget,
    tables::{architectures, releases},
    text::format_list,
};

crate::declare_rules! {
    /// The driver does not satisfy an `NVIDIA_REQUIRE_*` variable of the image, or its
    /// `CUDA_VERSION`. `docker run --gpus` fails with "nvidia-container-cli: requirement error:
    /// unsatisfied condition".
    CONTAINER_DRIVER_UNSATISFIED {
        id: "container-driver-unsatisfied", code: DriverTooOld, impact: Launch,
        example: "NVIDIA_REQUIRE_CUDA of the image requires cuda>=12.8, and driver 535 supports CUDA up to 12.2",
    }

    /// The GPU does not satisfy an `arch` or `brand` condition in an `NVIDIA_REQUIRE_*` variable of
    /// the image. `docker run --gpus` fails with "requirement error: unsatisfied condition".
    CONTAINER_GPU_UNSATISFIED {
        id: "container-gpu-unsatisfied", code: ArchUnsupported, impact: Launch,
        example: "NVIDIA_REQUIRE_ARCH of the image requires arch>=8.0, which excludes Tesla T4 (compute capability 7.5)",
    }

    /// An `NVIDIA_REQUIRE_*` variable of the image has a syntax error. `docker run --gpus` fails
    /// with "requirement error: invalid expression".
    CONTAINER_CONSTRAINT_INVALID {
        id: "container-constraint-invalid", code: HintInvalid, impact: Launch,
        example: "NVIDIA_REQUIRE_CUDA of the image is not a valid constraint",
    }

    /// `NVIDIA_DRIVER_CAPABILITIES` of the image excludes `compute`, so the container runtime does
    /// not mount libcuda. Programs fail with "libcuda.so.1: cannot open shared object file".
    CONTAINER_WITHOUT_COMPUTE {
        id: "container-without-compute", code: DriverMissing, impact: Load,
        example: "NVIDIA_DRIVER_CAPABILITIES of the image excludes compute, so a container has no libcuda.so.1",
    }

    /// `NVIDIA_DRIVER_CAPABILITIES` of the image has an unknown name, so the container does not
    /// start: "unsupported capabilities found".
    CONTAINER_CAPABILITY_UNKNOWN {
        id: "container-capability-unknown", code: HintInvalid, impact: Launch,
        example: "NVIDIA_DRIVER_CAPABILITIES of the image has the unknown capability \"utilities\"",
    }

    /// A container loads a libcuda of the image that does not support the host's kernel module
    /// (error 803) or GPU (error 804).
    CONTAINER_LIBCUDA_MISMATCH {
        id: "container-libcuda-mismatch", code: DriverMismatch, impact: Launch,
        example: "a container loads the image's libcuda 570.124.06, which does not support GeForce RTX 4090",
    }

    /// A container loads the stub of libcuda from the image instead of the host's library.
    /// Programs fail with "CUDA driver is a stub library" (error 34).
    CONTAINER_LIBCUDA_STUB {
        id: "container-libcuda-stub", code: StubDriver, impact: Launch,
        example: "a container loads the stub /usr/local/cuda/lib64/stubs/libcuda.so.1 instead of the host's libcuda",
    }
}

/// Checks an image with `settings` on the host `target`.
pub fn check_container(settings: &ContainerSettings, target: &RuntimeTarget) -> Vec<Diagnostic> {
    // Constraints apply to the host's own libcuda, which `target` may have replaced.
    let host_driver = target.driver.as_ref().map(|driver| match &driver.version {
        Some(version) if driver.library.as_ref().is_some_and(|library| library.is_compat) => {
            Driver::from_version(version.clone())
        }
        _ => driver.clone(),
    });
    let driver = host_driver.as_ref();
    let mut gpus = Vec::from_iter(target.gpus.iter().map(Some));
    gpus.extend(gpus.is_empty().then_some(None));
    let mut diagnostics = Vec::from_iter(settings.constraints.iter().flat_map(|constraint| {
        gpus.iter().filter_map(move |gpu| check_constraint(constraint, driver, *gpu))
    }));
    if !diagnostics.iter().any(Diagnostic::is_certain) {
        diagnostics.extend(check_library(settings, driver, &target.gpus));
    }
    diagnostics.extend(settings.excludes_compute.then(report_missing_compute));
    diagnostics.extend(settings.unknown_capabilities.iter().map(|name| report_capability(name)));
    diagnostics
}

/// The result of a constraint. `Unknown` if it depends on a property that the user did not name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Satisfied,
    Unsatisfied,
    Unknown,
    Invalid,
}

#[derive(Clone, Copy, Debug)]
struct HostProperties<'a> {
    driver: Option<&'a Driver>,
    gpu: Option<&'a Gpu>,
    brand: Option<GpuBrand>,
}

impl HostProperties<'_> {
    fn evaluate_condition(self, condition: &HostCondition) -> Outcome {
        let compare = |comparator: &Comparator, actual: &Version, expected| {
            comparator.accepts_ordering(actual.cmp(expected))
        };
        let is_satisfied = match condition {
            HostCondition::Invalid => return Outcome::Invalid,
            HostCondition::Cuda(comparator, expected) => (self.driver)
                .and_then(|driver| Some(compare(comparator, driver.cuda.as_ref()?, expected))),
            HostCondition::Driver(comparator, expected) => {
                // `--driver 450` does not decide `driver>=450.80.02`.
                let is_precise = |actual: &&Version| {
                    actual.parts().len() >= expected.parts().len() || !actual.agrees_with(expected)
                };
                let actual = self.driver.and_then(Driver::get_version).filter(is_precise);
                actual.map(|actual| compare(comparator, actual, expected))
            }
            HostCondition::Arch(comparator, expected) => (self.gpu)
                .and_then(|gpu| gpu.capability?.to_string().parse().ok())
                .map(|actual| compare(comparator, &actual, expected)),
            HostCondition::Brand { is_equal, brand } => {
                self.brand.map(|actual| (actual == *brand) == *is_equal)
            }
        };
        match is_satisfied {
            Some(true) => Outcome::Satisfied,
            Some(false) => Outcome::Unsatisfied,
            None => Outcome::Unknown,
        }
    }

    /// Evaluates from left to right, and stops where the container runtime does.
    fn evaluate_constraint(self, constraint: &HostConstraint) -> Outcome {
        let mut result = Outcome::Unsatisfied;
        'alternatives: for alternative in &constraint.alternatives {
            let mut is_known = true;
            for condition in alternative {
                match self.evaluate_condition(condition) {
                    Outcome::Satisfied => {}
                    Outcome::Unknown => is_known = false,
                    Outcome::Unsatisfied => continue 'alternatives,
                    Outcome::Invalid if is_known && result != Outcome::Unknown => {
                        return Outcome::Invalid;
                    }
                    Outcome::Invalid => return Outcome::Unknown,
                }
            }
            if is_known {
                return Outcome::Satisfied;
            }
            result = Outcome::Unknown;
        }
        result
    }
}

fn check_constraint(
    constraint: &HostConstraint,
    driver: Option<&Driver>,
    gpu: Option<&Gpu>,
) -> Option<Diagnostic> {
    let properties = HostProperties { driver, gpu, brand: None };
    let brands = gpu.and_then(GpuBrand::list_for_gpu);
    let brands = brands.map_or(vec![None], |brands| brands.iter().copied().map(Some).collect());
    let outcomes = Vec::from_iter(
        (brands.iter())
            .map(|&brand| HostProperties { brand, ..properties }.evaluate_constraint(constraint)),
    );
    let variable = &constraint.variable;
    let subject = Subject::Variable(variable.clone());
    if outcomes.contains(&Outcome::Satisfied) {
        return None;
    } else if outcomes.iter().all(|outcome| *outcome == Outcome::Invalid) {
        let message = format!("{variable} of the image is not a valid constraint");
        return Some(
            Diagnostic::new(&CONTAINER_CONSTRAINT_INVALID, subject, message)
                .with_evidence([
                    "the container fails with \"requirement error: invalid expression\"",
                ])
                .with_fixes([Fix::instruct(format!(
                    "write {variable} as comparisons without spaces, such as cuda>=12.4"
                ))]),
        );
    }
    let first_properties = HostProperties { brand: brands[0], ..properties };
    let condition = (constraint.alternatives.first()?.iter())
        .find(|condition| first_properties.evaluate_condition(condition) == Outcome::Unsatisfied)?;
    let certainty = Certainty::certain_if(!outcomes.contains(&Outcome::Unknown));
    let prefix = format!("{variable} of the image requires {condition}");
    let error = format!(
        "`docker run --gpus` fails with \"requirement error: unsatisfied condition: {condition}\""
    );
    let (message, min_branch) = match condition {
        HostCondition::Cuda(comparator, cuda) => (
            format!("{prefix}, and {} supports CUDA up to {}", driver?, driver?.cuda.as_ref()?),
            (releases::list_all().iter())
                .find(|release| comparator.accepts_ordering(release.cuda.cmp(cuda)))
                .map(|release| release.driver_branch),
        ),
        HostCondition::Driver(comparator, version) => (
            format!("{prefix}, which excludes {}", driver?),
            (*comparator == Comparator::GreaterOrEqual).then(|| version.major()),
        ),
        _ => {
            let message = format!("{prefix}, which excludes {}", gpu?);
            return Some(
                Diagnostic::new(&CONTAINER_GPU_UNSATISFIED, subject, message)
                    .limit_certainty(certainty)
                    .with_evidence([error]),
            );
        }
    };
    let last_branch =
        gpu.and_then(|gpu| architectures::find_by_arch(gpu.capability?)?.last_driver_branch);
    let driver_fix = min_branch
        .filter(|branch| last_branch.is_none_or(|last_branch| *branch <= last_branch))
        .map(|branch| Fix::instruct(format!("install driver {branch} or newer on the host")));
    let image_fix = driver?
        .cuda
        .as_ref()
        .map(|cuda| Fix::instruct(format!("use an image for CUDA {cuda} or older")));
    Some(
        Diagnostic::new(&CONTAINER_DRIVER_UNSATISFIED, subject, message)
            .limit_certainty(certainty)
            .with_evidence([error])
            .with_evidence(describe_exceptions(constraint))
            .with_fixes(image_fix)
            .with_fixes(driver_fix),
    )
}

/// Describes the driver branches that `constraint` accepts for some brands.
fn describe_exceptions(constraint: &HostConstraint) -> Option<String> {
    let conditions = || constraint.alternatives[1..].iter().flatten();
    let branches = BTreeSet::from_iter(conditions().filter_map(|condition| match condition {
        HostCondition::Driver(Comparator::GreaterOrEqual, version) => Some(version.major()),
        _ => None,
    }));
    let geforce = HostCondition::Brand { is_equal: true, brand: GpuBrand::Geforce };
    let has_geforce = conditions().any(|condition| *condition == geforce);
    let gpus = if has_geforce { "" } else { ", on data center and workstation GPUs only" };
    (!branches.is_empty())
        .then(|| format!("it also accepts the driver branches {}{gpus}", format_list(branches)))
}

/// Checks the libcuda that the image provides in place of the host's.
fn check_library(
    settings: &ContainerSettings,
    driver: Option<&Driver>,
    gpus: &[Gpu],
) -> Option<Diagnostic> {
    let active_library = settings.find_active_library(driver.unwrap_or(&Driver::default()), gpus);
    let library = active_library.or(settings.system_library.as_ref())?;
    let (path, directory) = (&library.path, library.path.get_parent_or_root());
    let is_overriding = settings.overriding_library.is_some();
    let fix = Fix::instruct(match active_library {
        Some(_) if is_overriding => format!("remove {directory} from LD_LIBRARY_PATH in the image"),
        Some(_) => format!("remove {directory} from the image"),
        None => format!("remove {path} from the image: the container runtime mounts the host's"),
    });
    // In the system's directories, the order of `ldconfig` decides.
    let certainty = Certainty::certain_if(active_library.is_some());
    if library.is_stub {
        let message = format!(
            "a container loads the stub {path} instead of the host's libcuda: programs fail with \"CUDA driver is a stub library\" (error 34)"
        );
        // An image for builds loads the stub on purpose.
        let certainty = certainty.max(Certainty::certain_if(driver.is_some() || !gpus.is_empty()));
        return Some(
            Diagnostic::new(&CONTAINER_LIBCUDA_STUB, Subject::Driver, message)
                .limit_certainty(certainty)
                .with_fixes([fix]),
        );
    }
    let (version, host_version) = (library.version.as_ref()?, driver?.version.as_ref()?);
    // Of two libraries in one directory, `ldconfig` selects the newer.
    if active_library.is_none() && version.cmp_shared(host_version).is_le() {
        return None;
    }
    let cause = describe_incompatibility(library, host_version, gpus)?;
    let message = format!("a container loads the image's libcuda {version}, which {cause}");
    let is_from_hook = active_library.is_some() && !is_overriding;
    Some(
        Diagnostic::new(&CONTAINER_LIBCUDA_MISMATCH, Subject::Driver, message)
            .limit_certainty(certainty)
            .with_evidence(is_from_hook.then(|| {
                format!("the NVIDIA Container Toolkit enables {directory}, since it is newer than the host's driver")
            }))
            .with_fixes(is_from_hook.then(|| {
                Fix::instruct(format!("install driver {version} or newer on the host"))
            }))
            .with_fixes([fix]),
    )
}

/// Completes "libcuda, which …" if `library` fails with the kernel module `host_version` or `gpus`.
fn describe_incompatibility(
    library: &DriverLibrary,
    host_version: &Version,
    gpus: &[Gpu],
) -> Option<String> {
    let (ordering, branches) =
        (library.version.as_ref()?.cmp_shared(host_version), &library.kernel_branches);
    let supports_branch = branches.is_empty() || branches.contains(&host_version.major());
    match gpus.iter().find(|gpu| gpu.is_consumer()) {
        _ if ordering.is_eq() => None,
        Some(gpu) if ordering.is_gt() => {
            Some(format!("does not support {}: programs fail with {ERROR_804}", gpu.name))
        }
        None if ordering.is_gt() && library.is_compat && supports_branch => None,
        _ => {
            Some(format!("does not support driver {host_version}: programs fail with {ERROR_803}"))
        }
    }
}

fn report_capability(name: &str) -> Diagnostic {
    const VARIABLE: &str = "NVIDIA_DRIVER_CAPABILITIES";
    let message = format!("{VARIABLE} of the image has the unknown capability {name:?}");
    let instruction = format!(
        "set {VARIABLE} in the image to all, or to some of {}",
        DRIVER_CAPABILITIES.join(",")
    );
    Diagnostic::new(&CONTAINER_CAPABILITY_UNKNOWN, Subject::Variable(VARIABLE.to_owned()), message)
        .limit_certainty(Certainty::Likely)
        .with_evidence(["the container does not start: \"unsupported capabilities found\""])
        .with_fixes([Fix::instruct(instruction)])
}

fn report_missing_compute() -> Diagnostic {
    const VARIABLE: &str = "NVIDIA_DRIVER_CAPABILITIES";
    let message =
        format!("{VARIABLE} of the image excludes compute, so a container has no libcuda.so.1");
    // `docker run` can override the variable, and CDI devices ignore it.
    Diagnostic::new(&CONTAINER_WITHOUT_COMPUTE, Subject::Variable(VARIABLE.to_owned()), message)
        .limit_certainty(Certainty::Likely)
        .with_fixes([Fix::instruct(format!("add compute to {VARIABLE} in the image"))])
}
