//! Samples the GPU code of a framework, which also identifies the CUDA version that built it.

use cudascout_core::{
    Version,
    formats::{
        FileRange,
        device::{DeviceCode, DeviceCodeError, ModuleGroup},
    },
    host::{Host, HostPath},
    inventory::GpuPackage,
    metadata::library::open_binary,
};

use crate::releases::TORCH_MAGMA_LIBRARY;

/// A build uses one list of targets for nearly all its modules, so a few modules identify it.
const SAMPLE_MODULE_COUNT: usize = 12;
/// The sample size for a library whose first modules contain no kernels.
const EXTENDED_SAMPLE_MODULE_COUNT: usize = 512;

/// Returns the libraries that may have the kernels of `framework`, if its main library does not.
fn get_kernel_libraries(framework: &str) -> &'static [&'static str] {
    match framework {
        "tensorflow" => &[
            "tensorflow/libtensorflow_cc.so.2",
            "tensorflow/python/_pywrap_tensorflow_internal.so",
            "tensorflow/python/_pywrap_tensorflow_internal.pyd",
        ],
        "paddle" => &[
            "paddle/libs/libphi_gpu.so",
            "paddle/libs/libphi_kernel_gpu.so",
            "paddle/base/libpaddle.so",
            "paddle/base/libpaddle.pyd",
            "paddle/fluid/libpaddle.so",
            "paddle/fluid/libpaddle.pyd",
            "paddle/fluid/core_avx.so",
            "paddle/fluid/core_avx.pyd",
            "paddle/libs/libphi.so",
        ],
        _ => &[],
    }
}

/// Sets the GPU code of `framework`, and its CUDA version if no version file or table row gave it.
pub(super) fn read_device_code(
    host: &Host,
    framework: &mut GpuPackage,
    main_library: Option<&HostPath>,
) {
    let libraries = get_kernel_libraries(&framework.name);
    let main_with_kernels =
        main_library.filter(|_| libraries.is_empty() && !framework.needs_runtime_compiler());
    let paths = libraries.iter().map(|library| framework.site_packages.join(library));
    let sample = paths.chain(main_with_kernels.cloned()).find_map(|path| {
        let sample = read_sample(host, &path, SAMPLE_MODULE_COUNT)?;
        let sample = match sample.module_groups.is_empty() && sample.module_count > 0 {
            true => read_sample(host, &path, EXTENDED_SAMPLE_MODULE_COUNT)?,
            false => sample,
        };
        (!sample.module_groups.is_empty()).then_some(sample)
    });
    let built_with = sample.as_ref().and_then(|sample| sample.cuda.clone());
    framework.cuda =
        framework.cuda.take().or(built_with).or_else(|| find_cublas_major(host, main_library?));
    framework.module_groups = sample.map_or_default(|sample| sample.module_groups);
    if framework.name == "torch" {
        let magma_path = framework.site_packages.join("torch/lib").join(TORCH_MAGMA_LIBRARY);
        framework.magma_module_groups =
            read_sample(host, &magma_path, 1).map_or_default(|sample| sample.module_groups);
    }
}

/// Reads the libraries `paths` of one package, largest first. Returns the CUDA version that built
/// the first, and the modules of all: a package can have a library for each GPU generation.
pub(super) fn merge_device_code(
    host: &Host,
    paths: &[HostPath],
) -> (Option<Version>, Vec<ModuleGroup>) {
    let (mut cuda, mut merged_groups) = (None, Vec::<ModuleGroup>::new());
    for code in
        paths.iter().filter_map(|path| read_sample(host, path, EXTENDED_SAMPLE_MODULE_COUNT))
    {
        cuda = cuda.or(code.cuda);
        for group in code.module_groups {
            let mut groups = merged_groups.iter_mut();
            match groups.find(|merged| merged.role == group.role && merged.entries == group.entries)
            {
                Some(merged) => merged.module_count += group.module_count,
                None => merged_groups.push(group),
            }
        }
    }
    (cuda, merged_groups)
}

/// Reads the first `module_count` modules of `path`.
///
/// Records `path` as unchecked if it is unreadable, or is a valid binary with invalid GPU code.
/// The loader rules report an invalid binary.
fn read_sample(host: &Host, path: &HostPath, module_count: usize) -> Option<DeviceCode> {
    let bytes = host.record_error(path, host.open_file(path).and_then(FileRange::from_file))?;
    let record_error = |error: &DeviceCodeError| {
        if host.open_binary(path).is_some() {
            host.record_unchecked(path, error);
        }
    };
    DeviceCode::read_sample(&bytes, module_count).inspect_err(record_error).ok()
}

/// Finds the major version in the name of the cuBLAS that `library` opens with `dlopen`. It equals
/// the CUDA major version.
fn find_cublas_major(host: &Host, library: &HostPath) -> Option<Version> {
    let binary = open_binary(host, library).ok()?;
    let parse_major = |text: &str| {
        Some(Version::leading(text)?.truncated(1)).filter(|cuda| (11..80).contains(&cuda.major()))
    };
    let mut prefixes = ["libcublas.so.", "cublas64_"].into_iter();
    prefixes.find_map(|prefix| binary.get_constant_data().find_after(prefix, parse_major))
}
