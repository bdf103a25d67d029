//! Reads a cargo command, for the build scripts that compile kernels, such as candle's.

use crate::check::setting::Setting;
use cudascout_core::Syntax;
use toml::Value;

use super::{ParsedCommand, ToolDetails};
use crate::check::{
    build_config::{BuildConfig, NvccFallback, ToolkitPart},
    build_tool::BuildTool,
    command_line::SettingLocation,
    reader::CommandReader,
};

/// Crates that compile kernels for the one architecture that `CUDA_COMPUTE_CAP` or nvidia-smi reports.
const KERNEL_BUILDERS: [&str; 3] = ["candle-kernels", "bindgen_cuda", "cudaforge"];

#[derive(Debug)]
pub struct CargoDetails {
    /// A kernel builder is among the enabled dependencies.
    pub needs_compute_capability: bool,
    /// A `CUDA_COMPUTE_CAP` that the kernel builders reject.
    pub invalid_capability: Option<Setting>,
}

pub(super) fn parse_command(reader: CommandReader<'_>) -> Option<ParsedCommand> {
    reader.list_arguments().find(|(_, word)| {
        ["build", "b", "run", "r", "test", "t", "bench", "check", "c", "clippy", "install"]
            .contains(word)
    })?;
    let manifest_path = reader.resolve_path(
        &reader
            .get_option("--manifest-path")
            .map_or("Cargo.toml".to_owned(), |setting| setting.value),
    );
    let manifest = reader.read_toml(&manifest_path);
    let dependencies = manifest.as_ref().map_or_default(list_dependencies);
    let features = ["--features", "-F"]
        .iter()
        .flat_map(|flag| reader.list_option_values(flag))
        .map(|setting| setting.value)
        .collect::<Vec<_>>()
        .join(",");
    let has_feature = |name: &str| features.split([',', ' ', '/']).any(|feature| feature == name);
    let has_cuda_feature = has_feature("cuda") || has_feature("cudnn");
    let always_builds_kernels = dependencies.iter().any(|(name, dependency)| {
        let features = dependency.get("features").and_then(Value::as_array);
        let has_cuda = features
            .is_some_and(|list| list.iter().any(|feature| feature.as_str() == Some("cuda")));
        dependency.get("optional").and_then(Value::as_bool) != Some(true)
            && (KERNEL_BUILDERS.contains(name) || (name.starts_with("candle") && has_cuda))
    });
    // A lock file also lists what optional features would need.
    let lock_paths =
        manifest_path.ancestors().skip(1).map(|directory| directory.join("Cargo.lock"));
    let lock_file = lock_paths
        .filter(|_| has_cuda_feature || always_builds_kernels)
        .find(|path| reader.has_file(path));
    let lock_file = lock_file.and_then(|path| reader.read_toml(&path));
    let is_locked = |name: &str| {
        let packages =
            lock_file.as_ref().and_then(|lock_file| lock_file.get("package")?.as_array());
        packages
            .into_iter()
            .flatten()
            .any(|package| package.get("name").and_then(Value::as_str) == Some(name))
    };
    let depends_on = |prefix: &str| dependencies.iter().any(|(name, _)| name.starts_with(prefix));
    let has_builder = if lock_file.is_some() {
        KERNEL_BUILDERS.into_iter().any(is_locked)
    } else {
        depends_on("candle")
    };
    let needs_compute_capability = always_builds_kernels || (has_cuda_feature && has_builder);
    let build_script = manifest_path.get_parent_or_root().join("build.rs");
    if reader.should_report_unchecked()
        && reader
            .read_optional_file(&build_script)
            .is_some_and(|text| text.contains("nvcc") || text.contains(".cuda("))
    {
        reader
            .report_unchecked_file(&build_script, "it calls nvcc, and Rust code is not evaluated");
    }

    // bindgen_cuda parses an integer. cudaforge also takes `sm_` before it, and `a` or `f` after it.
    let accepts_only_integer = is_locked("bindgen_cuda") && !is_locked("cudaforge");
    let (mut capability, mut invalid_capability) = (None, None);
    if let Some(setting) = reader.get_variable("CUDA_COMPUTE_CAP") {
        let value = setting.value.trim().to_ascii_lowercase().trim_prefix("sm_").to_owned();
        let number = if accepts_only_integer {
            &setting.value
        } else {
            value.strip_suffix(['a', 'f']).unwrap_or(&value)
        };
        match number.parse::<usize>() {
            Ok(_) => capability = Some((Setting { value, ..setting }, Syntax::Cmake)),
            Err(_) => invalid_capability = Some(setting),
        }
    }

    let mut config = BuildConfig::new(Some(BuildTool::Cargo));
    config.may_detect_gpu = needs_compute_capability;
    // cudarc alone loads the driver at run time and compiles nothing.
    config.needs_nvcc = needs_compute_capability
        || (has_cuda_feature && lock_file.is_none() && !depends_on("cudarc"));
    if config.needs_nvcc {
        config.toolkit =
            reader.get_variable("NVCC").filter(|setting| setting.value.contains(['/', '\\']));
        config.toolkit_part = ToolkitPart::Nvcc;
        config.nvcc_fallbacks =
            if ["CUDA_HOME", "CUDA_PATH"].iter().any(|name| reader.get_variable(name).is_some()) {
                &[]
            } else {
                &[NvccFallback::Path, NvccFallback::AnyDefault]
            };
    }
    if has_feature("cudnn") {
        config.require_component("cudnn");
    }
    config.host_compiler = reader.get_variable("NVCC_CCBIN");
    config.host_compiler_location = SettingLocation::Variable("NVCC_CCBIN");
    config.arch_settings.extend(capability);
    let details = CargoDetails { needs_compute_capability, invalid_capability };
    Some(ParsedCommand { config, details: ToolDetails::Cargo(details) })
}

/// Lists the dependencies of `manifest` by package name, including inherited and per-target ones.
fn list_dependencies(manifest: &Value) -> Vec<(&str, &Value)> {
    let targets = manifest
        .get("target")
        .and_then(Value::as_table)
        .into_iter()
        .flat_map(|table| table.values());
    let tables =
        [manifest].into_iter().chain(manifest.get("workspace")).chain(targets).flat_map(|parent| {
            ["dependencies", "build-dependencies", "dev-dependencies"]
                .into_iter()
                .filter_map(|key| parent.get(key)?.as_table())
        });
    let dependencies = tables.flatten().map(|(key, dependency)| {
        (dependency.get("package").and_then(Value::as_str).unwrap_or(key), dependency)
    });
    dependencies.collect()
}
