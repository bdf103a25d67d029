//! Resolves the libraries of the inspected files that are on the examined machine, and checks them.

use cudascout_core::{
    Certainty, Code, Diagnostic, Fix,
    diagnostic::Subject,
    discover::python::find_enclosing_environment,
    formats::device::{DeviceCode, FileKind},
    host::{Host, HostPath},
    inventory::{Dependency, Inventory, LoadKind},
    loader::{self, Loader},
    metadata::wheel::find_enclosing_site_directories,
    parallel,
    request::RuntimeTarget,
    rules::{
        FixBuilder,
        loading::{self, ResolvedBinary},
    },
};

use crate::{
    input::{Input, InputKind, ScannedFile},
    inspection::{FileRow, InputGroup, ResolvedLibraries},
    merge::{downgrade_unused_variants, merge_diagnostics},
    rule_catalog::{INSPECTED_FILE_WRONG_PLATFORM, LINKED_DRIVER_LIBRARY_MISSING},
    symbols::check_undefined_symbols,
};

/// Whether any file of `inputs` on the examined machine loads a CUDA library, directly or not.
pub fn has_cuda_dependency(inputs: &[Input], loader: &Loader<'_>, inventory: &Inventory) -> bool {
    (inputs.iter().flat_map(|input| &input.files))
        .filter(|file| file.contents.as_ref().is_ok_and(|code| code.kind == FileKind::Linked))
        .flat_map(|file| &file.path)
        .flat_map(|path| loader::resolve_dependencies(loader, inventory, path))
        .any(|dependency| dependency.find_spec().is_some())
}

/// Finds the virtual or conda environments on `host` that contain `inputs`.
pub fn find_environments(inputs: &[Input], host: &Host) -> Vec<HostPath> {
    let first_paths =
        inputs.iter().filter_map(|input| input.files.iter().find_map(|file| file.path.as_ref()));
    let mut directories = Vec::from_iter(first_paths.map(HostPath::get_parent_or_root));
    directories.dedup();
    let mut environments = Vec::from_iter(directories.iter().filter_map(|directory| {
        find_enclosing_environment(host, &host.canonicalize(directory).ok()?)
    }));
    environments.dedup();
    environments
}

#[derive(Clone, Copy, Debug)]
pub struct LibraryChecker<'a> {
    pub inventory: &'a Inventory,
    /// `None` for a snapshot.
    pub loader: Option<&'a Loader<'a>>,
    pub runtime_target: &'a RuntimeTarget,
}

impl LibraryChecker<'_> {
    /// Resolves the libraries of each of `files`, which are from an input of `kind`.
    pub fn resolve_libraries(
        self,
        kind: &InputKind,
        files: &[ScannedFile],
    ) -> Vec<ResolvedLibraries> {
        if kind.is_wheel() {
            return files.iter().map(|_| ResolvedLibraries::default()).collect();
        }
        parallel::map_items(files, |file| self.resolve_file(kind, file).unwrap_or_default())
    }

    fn resolve_file(self, kind: &InputKind, file: &ScannedFile) -> Option<ResolvedLibraries> {
        let (loader, path) = (self.loader?, file.path.as_ref()?);
        file.contents.as_ref().ok().filter(|code| self.can_load(code))?;
        let (host, is_program) = (loader.get_host(), loader::is_program(loader, path));
        let mut dependencies = loader::resolve_dependencies(loader, self.inventory, path);
        let has_own_driver = self.runtime_target.is_local && !host.is_image();
        dependencies.retain(|dependency| has_own_driver || !dependency.is_driver());
        let is_torch_extension = dependencies.iter().any(|dependency| {
            dependency.resolved.is_none()
                && ["c10", "torch_c"].iter().any(|stem| dependency.name.contains(stem))
        });
        // `import torch` runs before an extension is imported, and loads torch's libraries.
        let is_loaded_by_torch = |dependency: &Dependency| {
            let active_sites =
                self.inventory.python.iter().flat_map(|python| &python.site_directories);
            find_enclosing_site_directories(path).chain(active_sites.cloned()).any(|site| {
                let torch_directory = site.join("torch/lib");
                host.exists(&torch_directory.join(&dependency.name))
                    || (host.exists(&torch_directory)
                        && dependency.unused_copies.iter().any(|copy| copy.path.is_within(&site)))
            })
        };
        // In a directory such as auditwheel's `.libs`, the importing module's RPATH finds siblings.
        let is_sibling = |dependency: &Dependency| {
            *kind == InputKind::Directory
                && !is_program
                && host.exists(&path.get_parent_or_root().join(&dependency.name))
        };
        dependencies.retain(|dependency| {
            dependency.resolved.is_some()
                || !(is_sibling(dependency)
                    || (is_torch_extension && is_loaded_by_torch(dependency)))
        });
        Some(ResolvedLibraries { dependencies, is_program, is_torch_extension })
    }

    /// Checks that the files of `group` load on the examined machine.
    pub fn check_group(self, group: &InputGroup) -> Vec<Diagnostic> {
        let file_diagnostics = group.rows.iter().flat_map(|row| {
            let mut diagnostics = self.check_dependencies(row, &group.kind);
            diagnostics.extend(self.check_driver_library(row));
            diagnostics.extend(check_undefined_symbols(row, self.loader.map(Loader::get_host)));
            diagnostics.into_iter().map(|diagnostic| (&row.file, diagnostic))
        });
        let file_diagnostics = downgrade_unused_variants(group, file_diagnostics.collect());
        let mut diagnostics = match group.kind {
            InputKind::File => {
                file_diagnostics.into_iter().map(|(_, diagnostic)| diagnostic).collect()
            }
            _ => merge_diagnostics(file_diagnostics),
        };
        diagnostics.extend(self.check_platform(group));
        diagnostics
    }

    fn can_load(self, code: &DeviceCode) -> bool {
        code.kind == FileKind::Linked
            && code.platform.is_some_and(|platform| self.inventory.platform.can_load(platform))
    }

    /// Whether the files will run on the examined machine, not on one that `--gpu` describes.
    fn is_for_examined_machine(self) -> bool {
        self.runtime_target.is_local || self.inventory.system.is_mounted
    }

    fn check_dependencies(self, row: &FileRow, kind: &InputKind) -> Vec<Diagnostic> {
        let ResolvedLibraries { ref dependencies, is_program, is_torch_extension } = row.libraries;
        let cuda = row.file.contents.as_ref().ok().and_then(|code| code.cuda.as_ref());
        let binary = ResolvedBinary {
            label: &row.file.display_path,
            dependencies,
            is_program,
            has_assumed_dependencies: false,
            cuda,
        };
        // A torch extension, or a library found in a directory, gets CUDA from the loading process.
        let is_loaded_by_other_code = *kind == InputKind::Directory || is_torch_extension;
        let adjust_certainty = |diagnostic: Diagnostic| {
            let may_be_provided = match diagnostic.rule.code {
                _ if is_program => false,
                Code::LibraryNotFound => is_loaded_by_other_code || !self.is_for_examined_machine(),
                Code::LibraryNotOnLoaderPath => is_loaded_by_other_code,
                _ => false,
            };
            if may_be_provided {
                diagnostic.limit_certainty(Certainty::Possible)
            } else {
                diagnostic
            }
        };
        let diagnostics = loading::check_dependencies(binary, self.inventory);
        diagnostics.into_iter().map(adjust_certainty).collect()
    }

    fn check_driver_library(self, row: &FileRow) -> Option<Diagnostic> {
        let missing_library = row.libraries.dependencies.iter().find(|dependency| {
            dependency.is_driver()
                && dependency.load_kind == LoadKind::Linked
                && dependency.resolved.is_none()
                && dependency.other_versions.is_empty()
        })?;
        // If there is a GPU or a driver, the machine rules report the cause.
        if !self.runtime_target.gpus.is_empty() || self.runtime_target.driver.is_some() {
            return None;
        }
        let (path, system) = (&row.file.display_path, &self.inventory.system);
        let message = format!(
            "{path} does not load on this machine: it links {}, which is part of the NVIDIA driver",
            missing_library.name
        );
        let driver_fix = match system.is_container || system.is_mounted {
            true => Fix::instruct("run it in a container with GPU access: docker run --gpus all"),
            false => FixBuilder::for_inventory(self.inventory).install_driver(None, true),
        };
        let target_fix =
            Fix::instruct("to check it for another machine, name that machine's GPU with --gpu");
        let certainty =
            if row.libraries.is_program { Certainty::Certain } else { Certainty::Possible };
        Some(
            Diagnostic::new(&LINKED_DRIVER_LIBRARY_MISSING, Subject::File(path.clone()), message)
                .limit_certainty(certainty)
                .with_fixes([driver_fix, target_fix]),
        )
    }

    /// Reports `group` if none of its linked files is for the platform of the examined machine.
    /// A directory may contain builds for several platforms.
    fn check_platform(self, group: &InputGroup) -> Option<Diagnostic> {
        // An archive that is found in a directory may be a release for any platform.
        let mut linked_files = (group.rows.iter())
            .filter(|row| !(group.kind == InputKind::Directory && row.file.is_member))
            .filter_map(|row| Some((&row.file.display_path, row.file.contents.as_ref().ok()?)))
            .filter(|(_, code)| code.kind == FileKind::Linked);
        if !self.is_for_examined_machine()
            || linked_files.clone().any(|(_, code)| self.can_load(code))
        {
            return None;
        }
        let ((path, code), platform) = (linked_files.next()?, self.inventory.platform);
        let is_expected_to_run =
            self.inventory.system.is_mounted || !self.runtime_target.gpus.is_empty();
        let certainty = if is_expected_to_run { Certainty::Certain } else { Certainty::Possible };
        let message =
            format!("{path} is built for {}, and this machine is {platform}", code.platform?);
        Some(
            Diagnostic::new(&INSPECTED_FILE_WRONG_PLATFORM, Subject::File(path.clone()), message)
                .limit_certainty(certainty)
                .with_fixes([Fix::instruct(format!("use a build for {platform}"))]),
        )
    }
}
