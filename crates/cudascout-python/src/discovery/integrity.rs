//! Compares the files of each GPU package with its `RECORD`. Files are lost when an installation is
//! interrupted, the disk is full, or a distribution with the same files is uninstalled.

use std::io::ErrorKind;

use cudascout_core::{
    formats::{Binary, BinaryError},
    host::HostPath,
    inventory::{FileDefect, GpuPackage, PackageState, PythonPackages},
    parallel,
};

use super::{
    distribution::{Distribution, Distributions, NativeFile},
    gpu_files::find_named_cuda,
    preload::get_main_library_patterns,
    site_packages::SitePackages,
};
use crate::releases;

/// Parts of the paths of libraries that images delete to save space, and that no import loads.
const OPTIONAL_PATH_PARTS: [&str; 3] = ["test", "tensorrt", "/include/"];
/// The prefixes of the distributions through which a package reaches CUDA.
const LOADER_REQUIREMENTS: [&str; 5] =
    ["cuda-bindings", "cuda-pathfinder", "jax-cuda", "jaxlib", "nvmath-python"];
/// The files other than libraries that a distribution needs, and that scripts delete to save space.
/// `import torch` fails without those of torch, and compiling a kernel without the others.
const REQUIRED_FILES: [(&str, &str); 7] = [
    ("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/bin/ptxas"),
    ("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"),
    ("nvidia-nvvm", "nvidia/cu13/nvvm/libdevice/libdevice.10.bc"),
    ("torch", "torch/bin/torch_shm_manager"),
    ("torch", "torch/testing/__init__.py"),
    ("torch", "torchgen/__init__.py"),
    ("triton", "triton/backends/nvidia/bin/ptxas"),
];
/// The number of Python files that one thread checks at a time.
const MODULE_BATCH_SIZE: usize = 256;
const MISSING_REASON: &str = "it is missing, although the package's RECORD lists it";
const TRUNCATED_REASON: &str = "it is truncated";

/// Sets the `defect` of each of `packages` that has lost a file, and adds the distributions that
/// were not recognized as GPU packages for that reason.
pub(super) fn record_damaged_files(
    distributions: &Distributions<'_>,
    packages: &mut PythonPackages,
) {
    let has_jax = packages.find_framework("jax").is_some();
    for distribution in &distributions.0 {
        let Distribution { site, package, files, .. } = distribution;
        let mut overlapping = packages.overlaps.iter().flat_map(|overlap| &overlap.packages);
        let is_cuda_module = ["cuda-bindings", "cuda-pathfinder"].contains(&&*package.name);
        let is_relevant = !files.is_empty() || is_cuda_module || package.name == "jax";
        // An unpacked image may omit large files, or contain stubs.
        if site.host.is_mounted() || !is_relevant || overlapping.any(|other| other == package) {
            continue;
        }
        let is_framework =
            packages.frameworks.iter().any(|framework| framework.package == *package);
        let mut known = packages.frameworks.iter_mut().chain(&mut packages.other_packages);
        if let Some(known) = known.find(|known| known.package.name == package.name) {
            if known.defect.is_none() && known.package == *package {
                known.defect = find_defect(distribution, &known.name)
                    .or_else(|| find_missing_requirement(distributions, distribution))
                    .or_else(|| {
                        is_framework.then(|| find_lost_module(distribution, &known.name))?
                    });
            }
            continue;
        }
        let is_named_for_cuda = find_named_cuda(&package.name).is_some();
        let is_jax_part = has_jax && (package.name == "jaxlib" || is_named_for_cuda);
        let largest = files.iter().max_by_key(|file| file.size);
        let module = largest.and_then(|file| file.relative_path.split(['/', '.']).next());
        let module = module.unwrap_or("cuda");
        let defect = if package.name.starts_with("nvidia-") {
            // These wheels share `nvidia/__init__.py`, which none of them needs.
            find_wheel_defect(distribution, packages)
                .or_else(|| find_lost_file(distribution, None, FileDefect::Suspect))
        } else if package.name == "triton" {
            let is_used =
                packages.find_framework("torch").is_some_and(|torch| torch.cuda.is_some())
                    && site.host.get_variable("TRITON_PTXAS_PATH").is_none();
            find_lost_file(distribution, Some(module), FileDefect::Suspect).filter(|_| is_used)
        } else if is_cuda_module {
            find_defect(distribution, &package.name.replace('-', "/"))
        } else if is_jax_part {
            find_defect(distribution, module)
                .or_else(|| find_missing_requirement(distributions, distribution))
        } else {
            let is_gpu_package = || is_named_for_cuda || distribution.has_requirement("torch");
            (largest.and_then(|file| check_file(distribution, file)).filter(|_| is_gpu_package()))
                .and_then(|_| find_defect(distribution, module))
        };
        if let Some(defect) = defect {
            let (state, directory) = (PackageState::Installed, site.directory.clone());
            let damaged = GpuPackage::new(module, package.clone(), state, directory);
            packages.other_packages.push(GpuPackage { defect: Some(defect), ..damaged });
        }
    }
}

/// Sets the `defect` of each of `frameworks` that has files and no `RECORD`, as after an
/// interrupted installation, and gives it the name and version that reinstall it.
pub(super) fn record_missing_metadata(
    sites: &[SitePackages<'_>],
    distributions: &Distributions<'_>,
    frameworks: &mut [GpuPackage],
) {
    // Debian, and scripts that make an image smaller, delete the metadata of every distribution.
    let has_records = |site: &SitePackages<'_>| {
        let members = distributions.0.iter().filter(|other| other.site.directory == site.directory);
        let (without, with): (Vec<_>, Vec<_>) = members.partition(|other| other.lacks_record);
        !with.is_empty() && with.len() >= without.len()
    };
    let lacks_metadata = |framework: &GpuPackage| {
        let name = &framework.package.name;
        sites.iter().any(|site| {
            site.directory == framework.site_packages
                && !site.host.is_mounted()
                && !framework.is_installed_by_conda
                && site.has_entry(&framework.name)
                && (!site.has_metadata(name)
                    || distributions.find_by_name(name).is_some_and(|own| own.lacks_record))
                && has_records(site)
        })
    };
    if !frameworks.iter().any(lacks_metadata) {
        return;
    }
    let has_default_torch = frameworks.iter().any(|framework| {
        let version = framework.package.parse_version().filter(|_| framework.name == "torch");
        let build = version.and_then(|version| releases::find_default_build("torch", &version));
        build.is_some_and(|build| Some(build.cuda) == framework.cuda)
    });
    for framework in frameworks.iter_mut().filter(|framework| lacks_metadata(framework)) {
        let GpuPackage { name, package, site_packages, cuda, defect, .. } = framework;
        defect.get_or_insert_with(|| (site_packages.join(name), FileDefect::MissingMetadata));
        if let Some(cuda) = cuda.as_ref().filter(|_| package.name == "cupy") {
            package.name = format!("cupy-cuda{}x", cuda.major());
        }
        // The `version.py` of a wheel from PyPI also has a local label, such as `+cu132`.
        if has_default_torch && name.starts_with("torch") {
            package.version.truncate(package.version.find('+').unwrap_or(usize::MAX));
        }
    }
}

/// Finds a missing or truncated file of `distribution`, whose import name is `module`. The defect
/// is fatal if the import or the main library needs that file.
fn find_defect(distribution: &Distribution<'_>, module: &str) -> Option<(HostPath, FileDefect)> {
    let Distribution { site, package, files, .. } = distribution;
    let required_files = files
        .iter()
        .filter(|file| !OPTIONAL_PATH_PARTS.iter().any(|part| file.relative_path.contains(part)));
    let damaged = required_files.filter_map(|file| Some((file, check_file(distribution, file)?)));
    let damaged = Vec::from_iter(damaged);
    if let Some(lost_file) = find_lost_file(distribution, Some(module), FileDefect::Broken) {
        return Some(lost_file);
    }
    // conda splits one wheel's files among several packages, and keeps the wheel's `RECORD`.
    if damaged.is_empty() || site.is_installed_by_conda(package) {
        return None;
    }
    let main_patterns = get_main_library_patterns(module);
    let linked_names = Vec::from_iter(
        (files.iter())
            .filter(|file| {
                file.is_extension_module() || main_patterns.contains(&&*file.relative_path)
            })
            .filter_map(|file| site.host.open_binary(&distribution.get_path(file)))
            .flat_map(|binary| binary.read_linkage().needed),
    );
    let is_essential = |file: &NativeFile| {
        main_patterns.contains(&&*file.relative_path)
            || linked_names.iter().any(|name| name == file.get_file_name())
    };
    let (file, reason) = damaged.into_iter().min_by_key(|(file, _)| !is_essential(file))?;
    let defect = match is_essential(file) {
        true => FileDefect::Broken(reason.to_owned()),
        false => FileDefect::Suspect(reason.to_owned()),
    };
    Some((distribution.get_path(file), defect))
}

/// Finds the `__init__.py` of `module`, or one of [`REQUIRED_FILES`], if `distribution` has lost it
/// or its content. `create_defect` receives the reason.
fn find_lost_file(
    distribution: &Distribution<'_>,
    module: Option<&str>,
    create_defect: fn(String) -> FileDefect,
) -> Option<(HostPath, FileDefect)> {
    let Distribution { site, package, .. } = distribution;
    let init_file = module.map(|module| format!("{module}/__init__.py"));
    let files = REQUIRED_FILES.iter().filter(|(name, _)| *name == package.name);
    let lost_file =
        init_file.as_deref().into_iter().chain(files.map(|(_, file)| *file)).find_map(|file| {
            let path = site.directory.join(file);
            let reason = match site.host.read_metadata(&path) {
                Err(_) if distribution.is_any_recorded(&[file]) => MISSING_REASON,
                Ok(metadata)
                    if metadata.len() == 0 && distribution.find_recorded_size(&[file])? > 0 =>
                {
                    TRUNCATED_REASON
                }
                Ok(metadata) if file.ends_with("/ptxas") && metadata.lacks_execute_permission => {
                    return Some((path, FileDefect::NotExecutable));
                }
                _ => return None,
            };
            Some((path, create_defect(reason.to_owned())))
        });
    lost_file.filter(|_| !site.is_installed_by_conda(package))
}

/// Finds a missing or empty Python file of the package `module` in `distribution`. Which of them
/// an import needs is not known.
fn find_lost_module(
    distribution: &Distribution<'_>,
    module: &str,
) -> Option<(HostPath, FileDefect)> {
    let Distribution { site, package, .. } = distribution;
    if site.is_installed_by_conda(package) {
        return None;
    }
    let mut paths = distribution.list_source_files();
    paths.retain(|path| {
        path.split('/').next() == Some(module)
            && !OPTIONAL_PATH_PARTS.iter().any(|part| path.contains(part))
    });
    let check_module = |path: &String| {
        let path = site.directory.join(path);
        let reason = match site.host.read_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => MISSING_REASON,
            Ok(metadata) if metadata.len() == 0 => TRUNCATED_REASON,
            _ => return None,
        };
        Some((path, FileDefect::Suspect(reason.to_owned())))
    };
    let batches = Vec::from_iter(paths.chunks(MODULE_BATCH_SIZE));
    let results = parallel::map_items(batches, |batch| batch.iter().find_map(check_module));
    results.into_iter().flatten().next()
}

/// Finds a damaged library of an NVIDIA wheel that the loader rules do not report for `packages`.
/// Images delete unused libraries, so a missing one counts only if another library opens it by
/// name, or if all of the wheel's libraries are missing.
fn find_wheel_defect(
    distribution: &Distribution<'_>,
    packages: &PythonPackages,
) -> Option<(HostPath, FileDefect)> {
    let files = &distribution.files;
    let is_reported = |file: &NativeFile| {
        let mut dependencies = packages.iter_packages().flat_map(|package| &package.dependencies);
        dependencies.any(|dependency| {
            dependency.name == file.get_file_name()
                && dependency.resolved.as_ref().is_none_or(|copy| !copy.is_valid())
        })
    };
    let damaged = files.iter().filter_map(|file| Some((file, check_file(distribution, file)?)));
    let damaged = Vec::from_iter(damaged);
    let is_opened_by_name = |name: &str| {
        name.contains("cudnn_") || (name.contains("nvrtc-builtins") && !name.contains(".alt"))
    };
    let (file, defect) = damaged.iter().find_map(|&(file, reason)| match reason {
        // Frameworks preload the libraries of these wheels, and crash on a truncated one.
        TRUNCATED_REASON => Some((file, FileDefect::Broken(reason.to_owned()))),
        _ => (damaged.len() == files.len() || is_opened_by_name(file.get_file_name()))
            .then(|| (file, FileDefect::Suspect(reason.to_owned()))),
    })?;
    (!files.iter().any(is_reported)).then(|| (distribution.get_path(file), defect))
}

/// Finds one of [`LOADER_REQUIREMENTS`] that `distribution` requires, and that is not installed.
fn find_missing_requirement(
    distributions: &Distributions<'_>,
    distribution: &Distribution<'_>,
) -> Option<(HostPath, FileDefect)> {
    let Distribution { site, package, .. } = distribution;
    let missing = distribution.get_requirements().iter().find(|requirement| {
        LOADER_REQUIREMENTS.iter().any(|prefix| requirement.name.starts_with(prefix))
            && !requirement.text.contains(';')
            && distributions.find_by_name(&requirement.name).is_none()
    });
    let missing = missing.filter(|_| !site.is_installed_by_conda(package))?;
    let requirement = missing.name.clone() + &missing.format_specifiers();
    let path = site.find_dist_info_file(package, "METADATA")?;
    Some((path, FileDefect::MissingDependency(requirement)))
}

/// Returns why `file` cannot be loaded. `strip` and `patchelf` change the size of a valid file, so a
/// file that is smaller than recorded is parsed.
fn check_file(distribution: &Distribution<'_>, file: &NativeFile) -> Option<&'static str> {
    let (host, path) = (distribution.site.host, distribution.get_path(file));
    match host.read_metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Some(MISSING_REASON),
        Ok(metadata) if metadata.len() < file.size => {
            let result = Binary::parse(host.open_file(&path).ok()?);
            matches!(result, Err(BinaryError::Truncated | BinaryError::UnknownFormat))
                .then_some(TRUNCATED_REASON)
        }
        _ => None,
    }
}
