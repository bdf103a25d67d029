//! The table of validated variables: the software that reads each, and how it fails.

use cudascout_core::{
    Certainty,
    host::HostPath,
    inventory::{InvalidVariable, VariableFault},
};

use super::{
    allocator,
    context::{Consumer, SettingContext, create_fault},
    network,
};

pub struct VariableSpec {
    pub name: &'static str,
    pub consumer: Consumer,
    /// `Likely` if only some programs use the feature that fails.
    pub certainty: Certainty,
    /// What fails, with the error text that users search for.
    pub effect: &'static str,
    /// Returns the fault of a value, with an empty `name`.
    pub(super) validate: fn(&SettingContext<'_>, &str) -> Option<InvalidVariable>,
}

const ALLOCATOR_EFFECT: &str = "torch aborts, or fails with \"Unrecognized CachingAllocator option\" or a similar error when it first uses the GPU";
const NCCL_LIST_EFFECT: &str =
    "NCCL fails with \"invalid usage\" and \"Unrecognized element token\"";
const FRACTION_EFFECT: &str =
    "JAX fails with \"could not convert string to float\", and falls back to the CPU";
const CACHE_EFFECT: &str = "compiling a kernel fails with \"Not a directory\" or \"File exists\"";

#[rustfmt::skip]
pub const VARIABLES: [VariableSpec; 18] = {
    use Certainty::{Certain, Likely};
    use Consumer::{Nccl, Package, Triton, Xla};
    const fn define(
        name: &'static str,
        consumer: Consumer,
        certainty: Certainty,
        validate: fn(&SettingContext<'_>, &str) -> Option<InvalidVariable>,
        effect: &'static str,
    ) -> VariableSpec {
        VariableSpec { name, consumer, certainty, effect, validate }
    }
    [
        define("PYTORCH_CUDA_ALLOC_CONF", Package("torch"), Certain, allocator::validate_cuda_options, ALLOCATOR_EFFECT),
        define("PYTORCH_ALLOC_CONF", Package("torch"), Certain, allocator::validate_generic_options, ALLOCATOR_EFFECT),
        define("CC", Triton, Likely, validate_program, "Triton and torch.compile run the whole value as one program, and fail with \"No such file or directory\""),
        define("CXX", Package("torch"), Likely, validate_command, "torch.compile fails with \"No working C++ compiler found\", and so does building an extension"),
        define("TRITON_CACHE_DIR", Triton, Likely, validate_directory, CACHE_EFFECT),
        define("TORCHINDUCTOR_CACHE_DIR", Package("torch"), Likely, validate_directory, CACHE_EFFECT),
        define("CUPY_CACHE_DIR", Package("cupy"), Likely, validate_directory, CACHE_EFFECT),
        define("NCCL_SOCKET_IFNAME", Nccl, Certain, network::validate_nccl_interfaces, "NCCL fails with \"Bootstrap : no socket interface found\""),
        define("GLOO_SOCKET_IFNAME", Package("torch"), Likely, network::validate_gloo_interfaces, "torch.distributed and vLLM fail with \"Unable to find address for\""),
        define("NCCL_ALGO", Nccl, Likely, network::validate_nccl_algorithms, NCCL_LIST_EFFECT),
        define("NCCL_PROTO", Nccl, Likely, network::validate_nccl_protocols, NCCL_LIST_EFFECT),
        define("XLA_FLAGS", Xla, Certain, validate_xla_flags, "XLA takes a value without `--` for a file name, and aborts with \"Could not open file\""),
        define("JAX_PLATFORMS", Package("jax"), Certain, validate_jax_platforms, "JAX fails with \"Unable to initialize backend\""),
        define("XLA_PYTHON_CLIENT_ALLOCATOR", Package("jax"), Certain, validate_jax_allocator, "JAX fails with \"XLA_PYTHON_CLIENT_ALLOCATOR env var must be\", and falls back to the CPU"),
        define("XLA_PYTHON_CLIENT_MEM_FRACTION", Package("jax"), Certain, validate_fraction, FRACTION_EFFECT),
        define("XLA_CLIENT_MEM_FRACTION", Package("jax"), Certain, validate_fraction, FRACTION_EFFECT),
        define("CUPY_GPU_MEMORY_LIMIT", Package("cupy"), Certain, validate_memory_limit, "CuPy fails with \"invalid literal for int()\" when it allocates memory"),
        define("BNB_CUDA_VERSION", Package("bitsandbytes"), Certain, validate_bitsandbytes_version, "the GPU functions of bitsandbytes fail with \"CUDA binary not found\""),
    ]
};

fn validate_program(context: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    let is_program = |name: &&str| context.host.find_program(name).is_some();
    // In `ccache gcc` the compiler is last, and in `gcc -pthread` it is the only program.
    let correction = value.split_whitespace().rfind(is_program).map(str::to_owned);
    (!is_program(&value)).then(|| InvalidVariable {
        correction,
        ..create_fault(VariableFault::MissingProgram, value)
    })
}

fn validate_command(context: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    context.host.find_program(value).is_none().then_some(())?;
    validate_program(context, value.split_whitespace().next()?)
}

/// A cache directory is created on demand, unless a file is at its path or at that of an ancestor.
fn validate_directory(context: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    let mut ancestors = context.host.to_absolute_path(value).ancestors();
    let existing: HostPath = ancestors.find(|path| context.host.exists(path))?;
    (!context.host.is_dir(&existing))
        .then(|| create_fault(VariableFault::NotDirectory, existing.as_str()))
}

fn validate_xla_flags(context: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    let host = context.host;
    if value.trim_start().starts_with('-') || host.is_file(&host.to_absolute_path(value)) {
        return None;
    }
    let flags = value.trim().trim_matches(['"', '\'']).trim_prefix("--");
    let correction = flags.starts_with("xla_").then(|| format!("--{flags}"));
    Some(InvalidVariable { correction, ..create_fault(VariableFault::MissingFile, value) })
}

/// A plug-in can register any name, so only a misspelling of a built-in one is a certain fault.
/// So is `gpu`: JAX expands it to `cuda` and `rocm`, and requires both.
fn validate_jax_platforms(_: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    let normalize = |name: &str| name.trim().to_ascii_lowercase();
    let token = value.split(',').find(|name| {
        let normalized = normalize(name);
        normalized == "gpu" || normalized != *name && ["cpu", "cuda", "tpu"].contains(&&*normalized)
    })?;
    let correction =
        Some(Vec::from_iter(value.split(',').map(normalize)).join(",").replace("gpu", "cuda"));
    Some(InvalidVariable { correction, ..create_fault(VariableFault::InvalidValue, token) })
}

fn validate_jax_allocator(context: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    // The installed release lists the allocators that it accepts.
    let path = context.find_package("jax")?.site_packages.join("jaxlib/xla_client.py");
    let source = context.host.read_text(&path, 1 << 20).ok()?;
    let is_accepted = |name: &str| source.contains(&format!("'{name}'"));
    (is_accepted("bfc") && !is_accepted(&value.to_ascii_lowercase()))
        .then(|| create_fault(VariableFault::InvalidValue, value))
}

fn validate_fraction(_: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    value.trim().parse::<f64>().err()?;
    let percentage = value.trim().strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
    let correction = percentage.map(|percentage| (percentage / 100.0).to_string());
    Some(InvalidVariable { correction, ..create_fault(VariableFault::InvalidValue, value) })
}

/// CuPy accepts a number of bytes, or a percentage.
fn validate_memory_limit(_: &SettingContext<'_>, value: &str) -> Option<InvalidVariable> {
    let is_valid = match value.strip_suffix('%') {
        Some(percentage) => percentage.trim().parse::<f64>().is_ok(),
        None => value.trim().replace('_', "").parse::<u64>().is_ok(),
    };
    (!is_valid).then(|| create_fault(VariableFault::InvalidValue, value))
}

fn validate_bitsandbytes_version(
    context: &SettingContext<'_>,
    value: &str,
) -> Option<InvalidVariable> {
    let directory = context.find_package("bitsandbytes")?.site_packages.join("bitsandbytes");
    let stem = format!("libbitsandbytes_cuda{value}");
    let listing = context.host.list_directory(&directory).ok()?;
    (!listing.iter().any(|name| name.rsplit_once('.').is_some_and(|(start, _)| start == stem)))
        .then(|| create_fault(VariableFault::MissingFile, &stem))
}
